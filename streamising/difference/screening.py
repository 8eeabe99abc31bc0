"""Partial correlations of the states: a fast screen of all pairs that only proposes candidates."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, States
from streamising.difference.inputs import compute_site_means
from streamising.difference.recordings import RecordingPair
from streamising.difference.tuning import CANDIDATE_Z, MAX_CANDIDATE_COUNT, NEIGHBOUR_Z
from streamising.regression.covariate_index import MAX_COVARIATES


class _PartialCorrelations(NamedTuple):
    values: Floats
    variances: Floats  # the sampling variance of each value
    conditional_variances: Floats  # the variance of each site's state, given all the others


def _compute_partial_correlations(spins: States) -> _PartialCorrelations:
    row_count, is_known = max(len(spins), 1), spins != 0
    centred = spins - compute_site_means(spins, is_known)
    centred *= is_known  # imputes the site's mean for unknown states
    covariance = (centred.T @ centred).astype(float) / row_count
    variances = np.diag(covariance) + 1 / row_count
    # The ridge keeps the matrix invertible for duplicate sites, constant sites and short tables.
    precision = np.linalg.inv(covariance + np.diag(variances * (len(variances) / row_count + 1e-4)))
    scale = np.sqrt(np.diag(precision))
    correlations = np.eye(len(scale)) - precision / np.outer(scale, scale)
    sample_sizes = np.count_nonzero(spins[1:] * spins[:-1] < 0, axis=0) / variances
    pair_sample_sizes = np.clip(np.add.outer(sample_sizes, sample_sizes), 1, row_count)
    return _PartialCorrelations(correlations, 1 / pair_sample_sizes, scale**-2)


class CorrelationScreen:
    def __init__(self, recordings: RecordingPair) -> None:
        before, after = sides = [_compute_partial_correlations(r.spins) for r in recordings]
        self.site_count = len(before.values)
        self.conditional_variances = [side.conditional_variances for side in sides]
        self._max_z = np.maximum(*(abs(side.values) / np.sqrt(side.variances) for side in sides))
        change_errors = np.sqrt(before.variances + after.variances)
        self._change_z = abs(before.values - after.values) / change_errors
        # The union of the active sets that were learned from flips.
        self._adjacency = recordings[0].adjacency | recordings[1].adjacency

    def add_candidates(self, estimate: Floats) -> None:
        """Add the pairs that another estimator selected, ranked by the size of ``estimate``."""
        sizes = abs(estimate) / max(abs(estimate).max(), 1e-300)
        # A selected block includes all of its pairs, most of them with negligible sizes.
        self._change_z = np.maximum(self._change_z, (sizes > 0.25) * (CANDIDATE_Z + sizes))

    def select_model_sites(self, site: int, capacity: int, required: list[int]) -> list[int]:
        """Return ``site``, its mandatory covariates, and correlated sites up to ``capacity``."""
        candidates = _rank_above(self._change_z[site], CANDIDATE_Z)[:MAX_CANDIDATE_COUNT]
        ranked = [site, *required, *candidates]
        ranked += _rank_above(self._adjacency[site] * (1 + self._max_z[site]), 0)
        size = max(len(set(ranked)), capacity + 1 + max(0, len(candidates) - 2))
        ranked += _rank_above(self._max_z[site], NEIGHBOUR_Z)
        return list(dict.fromkeys(ranked))[: min(size, MAX_COVARIATES + 1)]


def _rank_above(values: Floats, threshold: float) -> list[int]:
    order = np.argsort(-values, kind="stable")
    return list(order[values[order] > threshold].tolist())
