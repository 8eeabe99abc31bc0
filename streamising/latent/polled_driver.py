"""Finds a slow driver of polled sites, whose flips have no order for the exact likelihood.

Directly linked sites are a Markov chain however they are polled. A driver that is slower than its
sites shows in their past: each one's average predicts the other's next poll, given all present
states.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from streamising.common.arrays import Floats
from streamising.common.pairs import Pair
from streamising.eventlog.log import EventHistory
from streamising.latent import tuning
from streamising.latent.explanation import Driver
from streamising.latent.polled_samples import (
    MAX_SITE_COUNT,
    SAMPLES_PER_FLIP,
    average_past,
    sample_states,
)
from streamising.regression.site_model import SiteModel


def _measure_memory(samples: Floats, first: int, second: int) -> float:
    """Return the log likelihood that the two sites' pasts add to each other's next sample.

    It is 0 unless both add a good part of what the present state does, with its sign. A delayed
    link acts in one direction, and a distant neighbour weakly.
    """
    pasts = [average_past(samples[k]) for k in (first, second)]
    design, targets = np.vstack([pasts[::-1], samples])[:, :-1], samples[[first, second], 1:]
    covariance = np.linalg.inv(design @ design.T + np.eye(len(design)))
    effects = targets @ design.T @ covariance
    variances = (targets - effects @ design).var(axis=1) * covariance.diagonal()[:2]
    past_effects = effects.diagonal() * np.sign(samples[first] @ samples[second])
    present_effects = np.abs(effects[[0, 1], [2 + second, 2 + first]])
    if (past_effects <= tuning.MIN_REMAINING_FRACTION * present_effects).any():
        return 0.0
    return float((past_effects**2 / variances).min())


def _estimate_mean_dwell(first: Floats, second: Floats) -> float:
    """The sites' covariance decays as the driver's, within half of its mean dwell time."""
    spectra = np.fft.rfft([first, second], 2 * len(first))
    covariances = np.fft.irfft((spectra[0] * spectra[1].conj()).real)[: len(first)]
    return 2.0 * int(np.argmax(covariances / covariances[0] < 1 / math.e))


def find_polled_driver(
    history: EventHistory, models: Sequence[SiteModel], pair: Pair, threshold: float
) -> Driver | None:
    """Return the driver of ``pair`` and its neighbours, if its evidence reaches ``threshold``."""
    neighbours = (k for site in pair for k in models[site].sites)
    sites = list(dict.fromkeys([*pair, *neighbours]))[:MAX_SITE_COUNT]
    samples, step = sample_states(history, sites)
    if samples.shape[1] < SAMPLES_PER_FLIP * tuning.MIN_FLIP_COUNT:
        return None
    if (evidence := _measure_memory(samples, 0, 1)) < threshold:
        return None
    rows = [0, 1] + [
        k
        for k in range(2, len(sites))
        if _measure_memory(samples, 0, k) + _measure_memory(samples, 1, k) >= threshold
    ]
    # With one factor, the correlation of two sites is the product of theirs with the driver.
    correlations = np.atleast_2d(np.corrcoef(samples[rows]))[0]
    loading = math.sqrt(abs(correlations[1]))
    couplings = np.arctanh(np.append(loading, correlations[1:] / loading).clip(-0.99, 0.99))
    couplings *= math.copysign(1.0, couplings.sum())
    members = dict(sorted(zip([sites[k] for k in rows], couplings.tolist(), strict=True)))
    mean_dwell = step * _estimate_mean_dwell(samples[0], samples[1])
    return Driver(members, mean_dwell, evidence, pair, dict.fromkeys(combinations(members, 2)))
