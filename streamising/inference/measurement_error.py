"""The test for an edge that only closes a triangle through an imperfectly observed site.

If a mediator's reading is not the state that acts on its two neighbours, each neighbour carries
information on that state, which looks like a weaker edge between them. The distribution of states
cannot tell the two systems apart, but their dynamics can:

- A sensor with glitches acts less on its neighbours while its reading is probably wrong.
- A polled site with one-way influence acts through its states between polls, and leads in time.

Each test computes the effect that would account for the whole edge, and compares it with none.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventHistory
from streamising.eventlog.segments import read_segments
from streamising.inference import tuning
from streamising.inference.glitch_filter import GlitchRates, compute_glitch_score
from streamising.inference.site_models import SiteTable
from streamising.inference.triangles import Triangle
from streamising.regression import fit
from streamising.regression.fit import FIELD
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.tables import DWELL, tabulate_segments

_MAX_CONFIG_BITS = 62


class ErrorTest(NamedTuple):
    z: float
    expected_z: float
    """If the error accounts for the whole edge."""


def _compute_log_evidence(tests: Iterable[ErrorTest]) -> float:
    """Return the log likelihood ratio of an error to none, averaged over ``tests`` and sizes."""
    z, expected_z = np.array(list(tests)).T
    means = np.outer(tuning.ERROR_EFFECT_FRACTIONS, expected_z)
    return float(np.logaddexp.reduce(means * (z - means / 2), axis=None) - math.log(means.size))


def may_be_induced(
    triangle: Triangle, sites: SiteTable, histories: HistoryCache, *, is_confirmed: bool
) -> bool:
    """Return whether the data show an error that explains the edge, or cannot yet exclude one."""
    pair = triangle.sites[1:]
    fraction = max(histories.choose_fraction(site, tuning.NOISE_TEST_FLIP_COUNT) for site in pair)
    history = histories.get_history(fraction)
    start_time = max(history.evidence_starts.get(site, -math.inf) for site in triangle.sites)
    history = history.with_evidence_starts({triangle.sites[0]: start_time})
    threshold = -tuning.ERROR_LOG_ODDS if triangle.is_testable else tuning.ERROR_LOG_ODDS
    threshold += is_confirmed * tuning.ERROR_HYSTERESIS
    if triangle.is_polled and _compute_log_evidence(_test_reversal(triangle, history)) > threshold:
        return True
    models = [sites.models[site] for site in triangle.sites]
    # Glitches that show less than the edge itself would need nearly deterministic true couplings.
    min_z, tests = triangle.z * math.sqrt(fraction), _test_glitches(triangle, models, history)
    return _compute_log_evidence(ErrorTest(z, max(mean, min_z)) for z, mean in tests) > threshold


def _test_glitches(
    triangle: Triangle, models: list[SiteModel], history: EventHistory
) -> Iterator[ErrorTest]:
    """Yield a score test for glitches of the mediator, for each of several mean durations."""
    covariates = (site for model in models for site in model.sites[1:])
    sites = list(dict.fromkeys([*triangle.sites, *covariates]))[:_MAX_CONFIG_BITS]
    segments = read_segments(history, sites)
    (configs, counts), cells = tabulate_segments(segments, len(sites))
    codes = np.append(history.codes, 0)[segments.positions]
    flipped_bits = np.full(len(codes), -1)
    for bit, site in enumerate(triangle.sites):
        flipped_bits[(codes >> SITE_SHIFT == site) & (codes & FLIP_BIT != 0)] = bit

    # Without the edge, the correlations of the true state are those of the reading, disattenuated.
    reliability = 1 - min(max(triangle.unreliability, 1e-3), tuning.MAX_UNRELIABILITY)
    correlations = np.array(triangle.correlations[:2]) / math.sqrt(reliability)
    error_rate, couplings = (1 - math.sqrt(reliability)) / 2, np.zeros((3, 3))
    limit = tuning.MAX_TRUE_CORRELATION
    couplings[0, 1:] = couplings[1:, 0] = np.arctanh(correlations.clip(-limit, limit))
    dwell_times, probabilities = counts[:, DWELL], np.array([1 - error_rate, error_rate])
    flip_counts = np.bincount(flipped_bits + 1, minlength=4)[1:]
    if not (flip_counts.all() and dwell_times.any()):
        yield ErrorTest(0.0, 0.0)
        return
    fitted_rates, true_rates = np.empty((3, len(configs))), np.empty((2, 3, len(configs)))
    for bit, model in enumerate(models):
        model_configs = _select_model_bits(model, sites, configs)
        fitted = _compute_relative_rates(model, model.theta, model_configs)
        fitted_rates[bit] = fitted * flip_counts[bit] / (fitted @ dwell_times)
        theta = model.theta.copy()
        for site, coupling in zip(triangle.sites, couplings[bit].tolist(), strict=True):
            if site in model.sites[1:]:
                theta[FIELD + model.sites.index(site)] = coupling
        masks = 0, (1 << model.sites.index(sites[0]) if sites[0] in model.sites else 0)
        true = np.array([_compute_relative_rates(model, theta, model_configs ^ k) for k in masks])
        true_rates[:, bit] = true * flip_counts[bit] / (probabilities @ true @ dwell_times)
    for glitch_fraction in tuning.GLITCH_FLIP_FRACTIONS:
        glitch_rate = glitch_fraction * flip_counts[0] / dwell_times.sum() / 2
        scales = np.array([1 - glitch_fraction, 1.0, 1.0])[:, None]
        rates = GlitchRates(fitted_rates, true_rates * scales, *glitch_rate / probabilities)
        score, variance = compute_glitch_score(segments, cells, flipped_bits, rates)
        yield ErrorTest(score / math.sqrt(variance or 1.0), math.sqrt(variance))


def _select_model_bits(model: SiteModel, sites: list[int], configs: Ints) -> Ints:
    """Convert ``configs`` of ``sites`` to configurations of the sites of ``model``."""
    model_configs = np.zeros_like(configs)
    for bit, site in enumerate(model.sites):
        if site in sites:
            model_configs |= (configs >> sites.index(site) & 1) << bit
    return model_configs


def _compute_relative_rates(model: SiteModel, theta: Floats, configs: Ints) -> Floats:
    """Return the flip rate of ``model`` for a clock of 1."""
    return fit.compute_rates(configs, theta, LINKS[model.link].sharpness, 1.0)[0]


def _test_reversal(triangle: Triangle, history: EventHistory) -> Iterator[ErrorTest]:
    """Yield a test for one-way influence along both legs, for each of their four orientations.

    A reversible system has the same covariance whether the mediator leads or lags. With one-way
    influence, the difference over the sum is about the unreliability, at one relaxation time.
    """
    segments = read_segments(history, triangle.sites)
    states = segments.configs >> np.arange(3)[:, None] & 1
    end_times, flip_counts = segments.durations.cumsum(), np.count_nonzero(np.diff(states), axis=1)
    on_fractions = states @ segments.durations / (segments.durations.sum() or 1.0)
    if not (state_variances := on_fractions * (1 - on_fractions)).min() > 0:
        yield ErrorTest(0.0, 0.0)
        return
    sample_count = min((flip_counts / (2 * state_variances)).max(), tuning.MAX_LAG_SAMPLE_COUNT)
    sample_times = (np.arange(int(sample_count)) + 0.5) * end_times[-1] / sample_count
    samples = states[:, np.searchsorted(end_times, sample_times)] - on_fractions[:, None]
    leading, lagging = samples[0, :-1] * samples[1:, 1:], samples[0, 1:] * samples[1:, :-1]
    errors = np.sqrt(np.square(leading - lagging).sum(axis=1)).clip(1e-9)
    z = (leading - lagging).sum(axis=1) / errors
    covariance_z = (np.sign(triangle.correlations[:2]) * (leading + lagging).sum(axis=1)) / errors
    expected_z = triangle.unreliability * (covariance_z - tuning.CLEARANCE_Z).clip(0)
    norm = math.hypot(*expected_z)
    weights = expected_z / norm if norm else np.zeros(2)
    for signs in product((-1, 1), repeat=2):
        yield ErrorTest(float(z * weights @ signs), norm)
