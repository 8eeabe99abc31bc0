"""Tests for a changed coupling or field: an approximate scan of all sites, then exact tests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.common.pairs import Pair, order_pair
from streamising.common.progress import ProgressCallback
from streamising.difference import tuning
from streamising.difference.block_variance import estimate_sum_variance
from streamising.difference.joint_fit import JointFit, SiteLikelihood
from streamising.difference.recordings import RecordingPair
from streamising.difference.screening import CorrelationScreen
from streamising.regression.block_variance import convert_t_to_z
from streamising.regression.fit import FIELD
from streamising.regression.site_model import LINKS

_DWELL_LINKS = [LINKS["polled"]] * 2


class _SiteEvidence(NamedTuple):
    """One site's evidence for one change. Scores and variances are evaluated at the null fit."""

    estimates: Floats  # before and after
    information: float
    ratio_z: float  # the signed root of the likelihood-ratio statistic
    score: float
    block_scores: Floats
    model_variances: Floats  # per side, the variance of the score that the model predicts
    dwell_counts: list[float]
    is_dwell_only: bool


class ChangeTestResult(NamedTuple):
    before: float
    after: float
    error: float
    z: float  # never negative

    @property
    def difference(self) -> float:
        return self.after - self.before


class ChangeScan(NamedTuple):
    """Model-based statistics of all pairs, used only to shortlist. The diagonal holds fields."""

    z: Floats
    sizes: Floats
    errors: Floats  # the approximate standard error of a change


def _iter_fits(
    recordings: RecordingPair, models: Sequence[list[int]], progress: ProgressCallback
) -> Iterator[JointFit]:
    all_segments = (recording.iter_segments(models) for recording in recordings)
    for index, (sites, *segments) in enumerate(zip(models, *all_segments, strict=True)):
        progress(index / len(models))
        names = [recording.link_names[sites[0]] for recording in recordings]
        sides = [
            SiteLikelihood(segments[k], len(sites), recordings[k].position_count) for k in (0, 1)
        ]
        yield JointFit(sides, _DWELL_LINKS if "polled" in names else [LINKS[n] for n in names])


def scan_changes(
    recordings: RecordingPair, screen: CorrelationScreen, progress: ProgressCallback
) -> ChangeScan:
    count = screen.site_count
    models = [screen.select_model_sites(k, tuning.SCAN_COVARIATE_COUNT, []) for k in range(count)]
    scores, informations, variances = np.zeros((3, count, count))
    field_informations = np.zeros((2, count))
    for sites, fit in zip(models, _iter_fits(recordings, models, progress), strict=True):
        contrasts = fit.contrasts
        information = 1 / ((contrasts @ fit.optimum.covariance) * contrasts).sum(axis=1)
        informations[sites[0], sites] = information
        scores[sites[0], sites] = information * (contrasts @ fit.optimum.theta.ravel())
        field_informations[:, sites[0]] = [_estimate_field_information(fit, k) for k in (0, 1)]
    pair_informations = informations + informations.T
    sizes = abs(scores + scores.T) / np.maximum(pair_informations, 1e-300)
    z = sizes * np.sqrt(pair_informations)
    # If only one site of a pair has the other as a covariate, its information counts for both.
    z[(informations == 0) | (informations.T == 0)] *= math.sqrt(2)
    for directed in map(np.outer, field_informations, screen.conditional_variances):
        variances += 1 / np.maximum(directed + directed.T, 1e-12)
    return ChangeScan(z, sizes, np.sqrt(variances))


def _estimate_field_information(fit: JointFit, side: int) -> float:
    """Return the information on a site's field, discounted for autocorrelation."""
    information, theta = fit.optimum.informations[side], fit.optimum.theta[side]
    direction = 1.0 * (np.arange(fit.size) == FIELD)
    rate_precision = information[:FIELD, :FIELD] + np.eye(FIELD)
    direction[:FIELD] = -np.linalg.solve(rate_precision, information[FIELD, :FIELD])
    nominal = float(direction @ information @ direction)
    blocks = fit.sides[side].compute_block_scores(theta, fit.links[side], direction)
    return nominal**2 / max(estimate_sum_variance(blocks)[0], nominal, 1e-300)


def run_change_tests(
    recordings: RecordingPair,
    screen: CorrelationScreen,
    pairs: Sequence[Pair],
    progress: ProgressCallback,
) -> dict[Pair, ChangeTestResult]:
    """Test each pair, with all other couplings, the fields and the clocks free to differ."""
    partners: dict[int, list[int]] = defaultdict(list)
    for a, b in pairs:
        partners[a].append(b)
        if a != b:
            partners[b].append(a)
    capacity = tuning.TEST_COVARIATE_COUNT
    models = [screen.select_model_sites(site, capacity, partners[site]) for site in partners]
    evidence: dict[Pair, list[tuple[_SiteEvidence, _SiteEvidence]]] = defaultdict(list)
    for sites, fit in zip(models, _iter_fits(recordings, models, progress), strict=True):
        dwell_fit = fit if fit.links is _DWELL_LINKS else JointFit(fit.sides, _DWELL_LINKS)
        for covariate, partner in enumerate(sites):
            if partner in partners[sites[0]]:
                primary = _compute_evidence(fit, covariate)
                dwell = primary if dwell_fit is fit else _compute_evidence(dwell_fit, covariate)
                evidence[order_pair(sites[0], partner)].append((primary, dwell))
    return {
        pair: _apply_dwell_check(*map(_combine_evidence, zip(*pair_evidence, strict=True)))
        for pair, pair_evidence in evidence.items()
    }


def _compute_evidence(fit: JointFit, covariate: int) -> _SiteEvidence:
    contrast, full, null = fit.contrasts[covariate], fit.optimum, fit.fit_null(covariate)
    direction = null.covariance @ contrast
    direction /= contrast @ direction
    directions, estimates = direction.reshape(2, -1), full.theta[:, FIELD + covariate]
    gain = max(full.log_posterior - null.log_posterior, 0)
    blocks = map(SiteLikelihood.compute_block_scores, fit.sides, null.theta, fit.links, directions)
    return _SiteEvidence(
        estimates,
        float(1 / (contrast @ full.covariance @ contrast)),
        math.copysign(math.sqrt(2 * gain), estimates[1] - estimates[0]),
        float(direction @ null.score),
        np.array(list(blocks)),
        np.array([directions[k] @ null.informations[k] @ directions[k] for k in (0, 1)]),
        [side.effective_dwell_count for side in fit.sides],
        fit.links is _DWELL_LINKS,
    )


def _combine_evidence(sites: Sequence[_SiteEvidence]) -> ChangeTestResult:
    """Use the smaller of the likelihood-ratio and score statistics: each fails on rare events."""
    weights = np.array([site.information for site in sites])
    before, after = np.average([site.estimates for site in sites], axis=0, weights=weights).tolist()
    nominal = np.maximum(np.sum([site.model_variances for site in sites], axis=0), 1e-12)
    blocks = np.sum([site.block_scores for site in sites], axis=0)
    is_dwell_only = all(site.is_dwell_only for site in sites)
    limits = tuning.DWELL_VARIANCE_LIMITS if is_dwell_only else tuning.FLIP_VARIANCE_LIMITS
    min_inflation, min_block_count = limits
    measured, degrees = np.array([estimate_sum_variance(b, min_block_count) for b in blocks]).T
    # A few long dwell times give few degrees of freedom, however many blocks they span.
    degrees = np.minimum(degrees, np.max([site.dwell_counts for site in sites], axis=0))
    # A short recording may have missed the bursts that the long one shows.
    pooled_inflation = np.average(measured / nominal, weights=1 / nominal)
    variances = np.maximum(measured, nominal * max(pooled_inflation, min_inflation))
    inflation = float(variances.sum() / nominal.sum())
    ratio_z = np.sqrt(weights / weights.sum() / inflation) @ [site.ratio_z for site in sites]
    score_z = sum(site.score for site in sites) / math.sqrt(variances.sum())
    sign = math.copysign(1, after - before)
    t_statistic = max(0.0, min(sign * float(ratio_z), sign * score_z))
    z = convert_t_to_z(t_statistic, variances.sum() ** 2 / (variances**2 / degrees).sum())
    return ChangeTestResult(before, after, math.sqrt(inflation / weights.sum()), z)


def _apply_dwell_check(result: ChangeTestResult, dwell: ChangeTestResult) -> ChangeTestResult:
    """Require the dwell times to agree: a misspecified rate function biases only the flip fit."""
    agrees = dwell.difference * result.difference > tuning.DWELL_FRACTION * result.difference**2
    return result._replace(z=min(result.z, dwell.z / tuning.DWELL_FRACTION) if agrees else 0.0)
