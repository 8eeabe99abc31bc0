"""A score test of whether a pair's past states predict its flips, given the present states."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.pairs import Pair
from streamising.eventlog.history_cache import HistoryCache, group_by_fraction
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import (
    IndexedHistory,
    Segments,
    gather_segments,
    get_evidence_start,
    index_history,
)
from streamising.inference.tuning import SEGMENTS_PER_JOB
from streamising.latent.tuning import TRACE_TIMES
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import Ragged, pack_ragged, pack_ragged_ints, split_by_cost
from streamising.numerics.simd import add_row, add_signs, find_lowest_bit, pad_width
from streamising.numerics.threads import run_parallel
from streamising.regression import fit
from streamising.regression.design_matrix import dot, invert_with_ridge
from streamising.regression.site_model import LINK_NUMBERS, SiteModel, get_link
from streamising.regression.tables import tabulate_segments

_TRACE_COUNT, _TRACE_TIMES = len(TRACE_TIMES), np.array(TRACE_TIMES)


@inner_kernel
def _sum_scores(
    segments: Segments, rates: Floats, slopes: Floats, width: int, mean_dwell: float
) -> tuple[Floats, Floats]:
    """Return the score and information of the states, and then of the traces of each state.

    A trace is the difference between an average of past states and the present one. Within a
    segment it decays by 1 / (1 + t / τ)², which needs no exponential.
    """
    size, previous = (1 + _TRACE_COUNT) * width, segments.configs[0]
    # By trace and bit. The last row of ``drifts`` is for the states.
    traces = np.zeros((_TRACE_COUNT, pad_width(width)))
    drifts = np.zeros((_TRACE_COUNT + 1, pad_width(width)))
    values, information = np.zeros((1, pad_width(size))), np.zeros((size, pad_width(size)))
    score = np.zeros(size)
    for k in range(len(rates)):
        config, duration = segments.configs[k], segments.durations[k]
        drift, changed_bits = -slopes[k] * rates[k] * duration, previous ^ config
        while changed_bits:
            bit = find_lowest_bit(changed_bits)
            changed_bits &= changed_bits - 1
            for trace in range(_TRACE_COUNT):
                traces[trace, np.uint32(bit)] += 2.0 * (previous >> bit & 1) - 1
        add_signs(drifts, _TRACE_COUNT, config | 1, drift)
        for trace in range(_TRACE_COUNT):
            time_constant = _TRACE_TIMES[trace] * mean_dwell
            factor = time_constant / (time_constant + duration)
            add_row(drifts, trace, traces, trace, drift * factor)
            add_row(traces, trace, traces, trace, factor * factor - 1)
        previous = config
        if segments.flipped[k]:
            for bit in range(width):
                values[0, bit] = slopes[k] * (2.0 * ((config | 1) >> bit & 1) - 1)
                for trace in range(_TRACE_COUNT):
                    values[0, width + _TRACE_COUNT * bit + trace] = slopes[k] * traces[trace, bit]
            for row in range(size):
                score[row] += values[0, row]
                add_row(information, row, values, 0, values[0, row])
    for bit in range(width):
        score[bit] += drifts[_TRACE_COUNT, bit]
        for trace in range(_TRACE_COUNT):
            score[width + _TRACE_COUNT * bit + trace] += drifts[trace, bit]
    return score, information


@kernel
def _test_sites(
    history: IndexedHistory,
    sites: Ragged[np.int64],
    thetas: Ragged[np.float64],
    settings: Ints,
    job: tuple[int, int],
    statistics: Floats,
) -> None:
    """Fill in a chi-square for the traces of each of ``sites``, which are active sets.

    A row of ``settings`` has a target's link and the start of its evidence.
    """
    for k in range(job[0], job[1]):
        first, width = sites[1][k], sites[1][k + 1] - sites[1][k]
        segments = gather_segments(history, sites[0][first : first + width], settings[k, 1])
        table, cells = tabulate_segments(segments, width)
        totals, link = fit.compute_totals(table), get_link(settings[k, 0])
        if not totals.flips:
            continue
        theta = fit.fit_model(table, thetas[0][thetas[1][k] : thetas[1][k + 1]], link, 0).theta
        clock = fit.compute_clock(theta, totals)
        cell_rates, cell_slopes, _ = fit.compute_rates(table.configs, theta, link.sharpness, clock)
        rates, slopes = np.empty(len(cells)), np.empty(len(cells))
        for index in range(len(cells)):
            rates[index], slopes[index] = cell_rates[cells[index]], cell_slopes[cells[index]]
        mean_dwell = totals.dwell / totals.flips
        score, information = _sum_scores(segments, rates, slopes, width, mean_dwell)
        covariance = invert_with_ridge(information, np.full(len(score), 1.0))
        for bit in range(width):
            start, end = width + _TRACE_COUNT * bit, width + _TRACE_COUNT * (bit + 1)
            effects, block = np.empty(_TRACE_COUNT), covariance[start:end, start:end].copy()
            for trace in range(_TRACE_COUNT):
                effects[trace] = dot(covariance[start + trace], score)
            precision = invert_with_ridge(block, np.full(_TRACE_COUNT, 1e-12))
            for trace in range(_TRACE_COUNT):
                statistics[first + bit] += effects[trace] * dot(precision[trace], effects)


def measure_memory(
    fractions: Mapping[Pair, float], models: Sequence[SiteModel], histories: HistoryCache
) -> dict[Pair, float]:
    """Return −log p for the effect of each pair's traces on each other, given their own traces.

    The test reads at least the pair's fraction of the retained events.
    """
    site_fractions: dict[int, float] = {}
    for pair, fraction in fractions.items():
        for site in pair:
            site_fractions[site] = max(site_fractions.get(site, 0.0), fraction)
    by_site: dict[int, dict[int, float]] = {}
    for fraction, targets in group_by_fraction(site_fractions.items()).items():
        group, costs = [models[k] for k in targets], histories.get_history(fraction).event_counts
        for results in histories.run_batches(_test_group, fraction, group, costs[targets]):
            by_site |= results
    halves = {(a, b): (by_site[a].get(b, 0.0) + by_site[b].get(a, 0.0)) / 2 for a, b in fractions}
    # The tail of a chi-square with six degrees of freedom.
    return {pair: half - math.log1p(abs(half) + half**2 / 2) for pair, half in halves.items()}


def _test_group(history: EventHistory, models: list[SiteModel]) -> dict[int, dict[int, float]]:
    active_sets = [model.sites for model in models]
    sites, thetas = pack_ragged_ints(active_sets), pack_ragged([model.theta for model in models])
    settings = [
        (LINK_NUMBERS[m.rate_link], get_evidence_start(history, m.sites[0])) for m in models
    ]
    inputs = index_history(history, active_sets), sites, thetas, np.array(settings)
    statistics = np.zeros(len(sites[0]))
    segment_counts = np.add.reduceat(history.event_counts[sites[0]], sites[1][:-1])
    jobs = split_by_cost(segment_counts, SEGMENTS_PER_JOB)
    run_parallel(lambda job: _test_sites(*inputs, job, statistics), jobs)
    values = iter(statistics.tolist())
    return {row[0]: dict(zip(row, values, strict=False)) for row in active_sets}
