"""The numerical part of the pair tests, in two parallel passes.

The first pass tests each direction of each pair. Directions with the same active set share its
segments and its full fit. Each keeps only its score terms, summed over the pair's intervals, in
which neither of the two sites changes. The second pass sums both directions over common blocks.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import (
    IndexedHistory,
    Segments,
    gather_segments,
    get_evidence_start,
    index_history,
)
from streamising.inference.tuning import INTERVALS_PER_JOB, SEGMENTS_PER_JOB, TIED_FLIPS_SHARPNESS
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import (
    Ragged,
    compute_offsets,
    pack_ragged,
    pack_ragged_ints,
    split_by_cost,
)
from streamising.numerics.threads import run_parallel
from streamising.regression import block_variance, fit, sampling_diagnostics, strata
from streamising.regression.design_matrix import compute_linear_predictor, dot
from streamising.regression.fit import FIELD
from streamising.regression.site_model import (
    LINK_NUMBERS,
    POLLED,
    SiteModel,
    get_link,
    has_coarse_times,
)
from streamising.regression.tables import tabulate_segments

DirectedPair = tuple[int, int]
"""A target, and the source whose coupling is tested."""
ModelsBySite = Sequence[SiteModel] | Mapping[int, SiteModel]

# For each active set: its sites, its target's parameters and link, and the start of its evidence.
_PackedModels = tuple[Ragged[np.int64], Ragged[np.float64], Ints, Ints]


class _IntervalBuffers(NamedTuple):
    """The first three arrays have one item per direction. ``offsets`` indexes the others."""

    offsets: Ints
    interval_counts: Ints
    block_counts: Ints
    positions: Codes
    stratified_terms: Floats
    unstratified_terms: Floats
    block_ends: Codes
    observed_fractions: Floats


class DirectedTestStatistics(NamedTuple):
    """One direction's result. Without information, the fields from ``lack_of_fit_z`` are 0."""

    score: float
    information: float
    flip_count: float
    is_polled: float
    is_dwell_only: float
    """Whether the target was fitted to its dwell times alone."""
    segment_count: float
    lack_of_fit_z: float
    variance: float
    """The model variance of the stratified score."""
    excess_variance: float
    score_at_fit: float
    information_at_fit: float
    """Like ``score_at_fit``, it is stratified and evaluated at the full fit."""


class BlockStatistics(NamedTuple):
    """A pair's stratified score, and the statistics of its time blocks."""

    score: float
    block_z: float
    period_z: float
    unstratified_variance: float


@inner_kernel
def _store_intervals(
    segments: Segments,
    source_bit: int,
    terms: Floats,
    unstratified_terms: Floats,
    buffers: _IntervalBuffers,
    direction: int,
) -> None:
    """Sum the segments' score terms over the pair's intervals, and group those into blocks."""
    offsets, interval_counts, block_counts, positions, sums, unstratified_sums = buffers[:6]
    block_ends = buffers.block_ends
    offset, capacity = offsets[direction], offsets[direction + 1] - offsets[direction]
    configs, durations = np.empty(capacity, np.int64), np.empty(capacity)
    interval = previous_config = -1
    duration = total = unstratified_total = 0.0
    for k in range(len(terms)):
        config = segments.configs[k] & 1 | (segments.configs[k] >> source_bit & 1) << 1
        is_unchanged = config == previous_config
        interval, previous_config = interval + (config != previous_config), config
        duration = duration * is_unchanged + segments.durations[k]
        total = total * is_unchanged + terms[k]
        unstratified_total = unstratified_total * is_unchanged + unstratified_terms[k]
        configs[np.uint64(interval)], durations[np.uint64(interval)] = config, duration
        index = np.uint64(offset + interval)
        positions[index] = segments.positions[k]
        sums[index], unstratified_sums[index] = total, unstratified_total
    interval_counts[direction] = count = interval + 1
    pair = Segments(configs[:count], durations[:count], segments.flipped[:0], positions[offset:])
    cycle_count = 3 * sampling_diagnostics.estimate_coherence_cycles(pair)
    block_counts[direction] = block_variance.find_block_ends(pair, cycle_count, block_ends[offset:])


@inner_kernel
def _compute_residuals(
    segments: Segments, cells: Codes, rates: Floats, slopes: Floats, sample_rate: float
) -> Floats:
    """Return each segment's term in the field's score; from dwell times, if ``sample_rate``."""
    residuals = np.empty(len(cells))
    for k in range(len(cells)):
        cell, duration = np.uint32(cells[k]), segments.durations[k]
        if sample_rate:
            slope = 4.0 * (segments.configs[k] & 1) - 2 + slopes[cell]
            residuals[k] = sample_rate * slope * duration
        else:
            residuals[k] = slopes[cell] * (segments.flipped[k] - rates[cell] * duration)
    return residuals


@kernel
def _test_directions(
    history: IndexedHistory,
    models: _PackedModels,
    source_bits: Ragged[np.int64],
    model_range: tuple[int, int],
    statistics: Floats,
    buffers: _IntervalBuffers,
) -> None:
    """Fill a row of ``statistics`` for each item of ``source_bits``, which has a list per model."""
    (sites, site_offsets), (thetas, theta_offsets), links, evidence_starts = models
    for k in range(model_range[0], model_range[1]):
        width = site_offsets[k + 1] - site_offsets[k]
        active_set = sites[site_offsets[k] : site_offsets[k + 1]]
        segments = gather_segments(history, active_set, evidence_starts[k])
        table, cells = tabulate_segments(segments, width)
        totals = fit.compute_totals(table)
        is_polled = sampling_diagnostics.is_polled(segments, width - 1)
        link = get_link(POLLED if is_polled or has_coarse_times(totals, width - 1) else links[k])
        initial_theta = np.zeros(FIELD + width)
        for column in range(theta_offsets[k + 1] - theta_offsets[k]):
            initial_theta[column] = thetas[theta_offsets[k] + column]
        full_fit = fit.fit_model(table, initial_theta, link, 0)

        configs, clock = table.configs, fit.compute_clock(full_fit.theta, totals)
        rates, slopes, _ = fit.compute_rates(configs, full_fit.theta, link.sharpness, clock)
        sample_rate = fit.estimate_sample_rate(totals) if link.dwell_only else 0.0
        residuals = _compute_residuals(segments, cells, rates, slopes, sample_rate)
        sharpness = TIED_FLIPS_SHARPNESS if link.dwell_only else link.sharpness
        if link.dwell_only:
            rates, slopes, _ = fit.compute_rates(configs, full_fit.theta, sharpness, clock)
        fitted_strata = strata.build_strata(segments, cells, rates)
        score, information = strata.compute_stratified_score(
            segments, cells, fitted_strata, configs, slopes, width
        )

        for direction in range(source_bits[1][k], source_bits[1][k + 1]):
            source_bit, row = source_bits[0][direction], statistics[direction]
            null_fit = fit.fit_null_model(table, full_fit, link, source_bit)
            row[0], row[1] = fit.compute_ratio_evidence(full_fit, null_fit, source_bit)
            row[2], row[3], row[4], row[5] = totals.flips, is_polled, link.dwell_only, len(cells)
            if not row[1]:
                continue
            contrast = fit.residualize_column(information, width, source_bit)
            # Evaluate at the null fit, where a chance coincidence cannot shrink the variance.
            clock = fit.compute_clock(null_fit.theta, totals)
            rates, effects, _ = fit.compute_rates(configs, null_fit.theta, sharpness, clock)
            source_residuals = compute_linear_predictor(configs, contrast)
            for cell in range(len(effects)):
                effects[cell] *= source_residuals[cell]
            null_strata = strata.build_strata(segments, cells, rates)
            terms, row[7], row[8] = strata.compute_contrasts(segments, cells, null_strata, effects)
            row[6], row[9] = fitted_strata.lack_of_fit_z, dot(contrast, score)
            row[10] = dot(contrast, information[source_bit])

            source_residuals = compute_linear_predictor(
                configs, fit.residualize_column(full_fit.information, width, source_bit)
            )
            unstratified_terms = np.empty(len(cells))
            for segment in range(len(cells)):
                source_residual = source_residuals[np.uint32(cells[segment])]
                unstratified_terms[segment] = residuals[segment] * source_residual
            _store_intervals(segments, source_bit, terms, unstratified_terms, buffers, direction)
            offset = buffers.offsets[direction]
            block_ends = buffers.block_ends[offset : offset + buffers.block_counts[direction]]
            fractions = buffers.observed_fractions[offset:]
            block_variance.compute_observed_fractions(segments, history[0], block_ends, fractions)


@kernel
def _sum_blocks(
    buffers: _IntervalBuffers, pairs: Ints, active_times: Floats, grid_step: int, statistics: Floats
) -> None:
    """Fill ``statistics`` with a row of ``BlockStatistics`` for each row of ``pairs``.

    A row of ``pairs`` has the direction that defines the blocks, then the other direction or −1.
    ``active_times`` has the active time at every ``grid_step`` positions.
    """
    offsets, interval_counts, block_counts, positions, terms, unstratified_terms = buffers[:6]
    all_ends, fractions = buffers[6:]
    for k in range(len(pairs)):
        count, block_ends = block_counts[pairs[k, 0]], all_ends[offsets[pairs[k, 0]] :]
        sums, unstratified_sums, times = np.zeros(count), np.zeros(count), np.empty(count)
        for column in range(1 + (pairs[k, 1] >= 0)):
            start = offsets[pairs[k, column]]
            end = start + interval_counts[pairs[k, column]]
            block_variance.add_to_blocks(terms[start:end], positions[start:], block_ends, sums)
            block_variance.add_to_blocks(
                unstratified_terms[start:end], positions[start:], block_ends, unstratified_sums
            )
        for block in range(count):
            grid_position = min(block_ends[block] / grid_step, len(active_times) - 1.0)
            index = int(grid_position)
            before, after = active_times[index], active_times[min(index + 1, len(active_times) - 1)]
            times[block] = before + (after - before) * (grid_position - index)
            statistics[k, 0] += sums[block]
        statistics[k, 1] = block_variance.compute_block_variance(sums)[0]
        statistics[k, 2] = block_variance.compute_period_z(
            sums, times, fractions[offsets[pairs[k, 0]] :]
        )
        statistics[k, 3] = block_variance.compute_block_variance(unstratified_sums)[1]


def _allocate_buffers(directions: list[DirectedPair], history: EventHistory) -> _IntervalBuffers:
    offsets = compute_offsets(history.event_counts[np.array(directions)].sum(axis=1) + 1)
    counts, terms = np.zeros((2, len(directions)), np.int64), np.empty((3, offsets[-1]))
    positions, ends = np.empty((2, offsets[-1]), np.int32)
    return _IntervalBuffers(
        offsets, counts[0], counts[1], positions, terms[0], terms[1], ends, terms[2]
    )


class PairTestBatch:
    def __init__(
        self,
        active_sets: dict[DirectedPair, tuple[int, ...]],
        models: ModelsBySite,
        history: EventHistory,
    ) -> None:
        """Run the first pass. Each of ``active_sets`` starts with the target and has the source."""
        groups: dict[tuple[int, ...], list[DirectedPair]] = {}
        for direction, active_set in active_sets.items():
            groups.setdefault(active_set, []).append(direction)
        directions = [direction for group in groups.values() for direction in group]
        self._history, self._buffers = history, _allocate_buffers(directions, history)
        self._indices = {direction: index for index, direction in enumerate(directions)}
        source_bits = pack_ragged_ints(
            [[key.index(source) for _, source in group] for key, group in groups.items()]
        )
        sites, targets = pack_ragged_ints(list(groups)), [active_set[0] for active_set in groups]
        packed: _PackedModels = (
            sites,
            pack_ragged([models[site].theta for site in targets]),
            np.array([LINK_NUMBERS[models[site].rate_link] for site in targets]),
            np.array([get_evidence_start(history, site) for site in targets]),
        )
        rows = np.zeros((len(directions), len(DirectedTestStatistics._fields)))
        indexed = index_history(history, list(groups))
        segment_counts = np.add.reduceat(history.event_counts[sites[0]], sites[1][:-1])
        run_parallel(
            lambda job: _test_directions(indexed, packed, source_bits, job, rows, self._buffers),
            split_by_cost(segment_counts * np.diff(source_bits[1]), SEGMENTS_PER_JOB),
        )
        statistics = map(DirectedTestStatistics._make, rows.tolist())
        self.statistics = dict(zip(directions, statistics, strict=True))

    def compute_block_statistics(
        self, pairs: Sequence[Sequence[DirectedPair]]
    ) -> list[BlockStatistics]:
        """Run the second pass. Each of ``pairs`` is its one or two directions with information.

        The direction with more segments defines the blocks.
        """
        if not pairs:
            return []
        indices = np.full((len(pairs), 2), -1)
        rows = np.zeros((len(pairs), len(BlockStatistics._fields)))
        for k, directions in enumerate(pairs):
            first, last = self.statistics[directions[0]], self.statistics[directions[-1]]
            is_reversed = last.segment_count > first.segment_count
            for column, direction in enumerate(directions[::-1] if is_reversed else directions):
                indices[k, column] = self._indices[direction]
        grid, active_times = self._history.active_time_grid
        grid_step = int(grid[1]) if len(grid) > 1 else 1
        costs = self._buffers.interval_counts[indices[:, 0]]
        run_parallel(
            lambda job: _sum_blocks(
                self._buffers, indices[job], active_times, grid_step, rows[job]
            ),
            [slice(*bounds) for bounds in split_by_cost(costs, INTERVALS_PER_JOB)],
        )
        return list(map(BlockStatistics._make, rows.tolist()))
