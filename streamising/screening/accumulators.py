"""The kernel that updates the scores of all pairs for each event.

The score of source j on target i is ∫ y_j dM_i. M_i is site i's residual: its flips minus its
fitted rate, weighted by the slope of the log rate. y_j is site j's last known spin minus its first.
M_i is piecewise linear, so after integration by parts each flip of j costs one row update.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Codes, Floats, Ints, Singles
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.log import FLIP_BIT, OLD_SHIFT, SITE_SHIFT, STATE_MASK
from streamising.numerics.jit import inline_kernel, inner_kernel
from streamising.numerics.simd import (
    FLOAT32_LANES,
    find_aligned_index,
    prefetch,
    subtract_linear_terms,
)
from streamising.screening.row_updates import UpdateQueue, apply_row_updates
from streamising.screening.tiles import Patches
from streamising.screening.tuning import MAX_QUEUE_SIZE, PREFETCH_DISTANCE, REBASE_INTERVAL

# The rate curves are lookup tables with this resolution in the field, and this many steps each way.
STEPS_PER_UNIT, CURVE_RADIUS = 32, 256
# Fields are fixed-point numbers, in steps of the curves, with this many fraction bits.
FRACTION_BITS = 10
SPIN_BY_STATE = np.array([-1, 1, 0, 0])

# Rows of the per-site sums. AREA is ∫ y dt. VARIANCE decays twice as fast as the other rows.
RESIDUAL, AREA, SENSITIVITY, VARIANCE, FLIPS, OBSERVED_TIME = range(6)
# The kernel's state for one site, packed so that one memory access loads all of it.
_SITE_DTYPE = np.dtype(
    [(name, np.int32) for name in ("field", "spin", "curve", "unknown")]
    + [("clock", np.float32), ("padding", np.float32), ("clocks", np.float32, 2)]
)

Events = tuple[Floats, Codes, float, float]
"""Times, codes, and the start and end of the period that they cover."""
KernelBuffers = tuple[NDArray[Any], Singles, Singles, UpdateQueue]
"""Each site's record, the level and slope of its residual, and the queue of row updates. The queue
has no capacity if rows are updated at once.
"""


class RateTables(NamedTuple):
    """The data with which the kernel tracks each site's fitted rate as the states change."""

    link_offsets: Codes
    link_targets: Codes
    couplings: Codes
    """For each link k in ``link_offsets[s]:link_offsets[s + 1]``, site s adds its spin times
    ``couplings[k]`` to the field of ``link_targets[k]``."""
    base_fields: Codes
    curves: tuple[Singles, Singles]
    curve_centres: Codes
    clocks: Singles
    """Each site's clock while off and while on, with the sign of its residual's drift."""
    signs: Singles
    """The sign of the residual's jump at a flip into each state."""


class SiteTotals(NamedTuple):
    """The running sums of each site, and the score of each link. See ``PairScreen``."""

    level: Singles
    known_spins: Floats
    sums: Floats
    spins: Ints
    link_scores: Singles


class ShardScores(NamedTuple):
    """The scores of one shard, indexed by patch, source and target."""

    patches: Patches
    scores: Singles
    baseline: Singles
    """The scores minus their recent increments. Empty unless all pairs are monitored."""


@inline_kernel
def _get_curve_index(field: int, centre: int) -> np.uint64:
    step = field + (1 << FRACTION_BITS - 1) >> FRACTION_BITS
    return np.uint64(centre + max(-CURVE_RADIUS, min(CURVE_RADIUS, step)))


@inline_kernel
def _prefetch_sites(
    codes: Codes, k: int, rates: RateTables, totals: SiteTotals, shard: ShardScores, records: Any
) -> None:
    """Prefetch in three stages, each for the next. With candidate pairs, the sites' data can be far
    larger than the CPU cache.
    """
    site_count, link_offsets, patch_offsets = len(records), rates.link_offsets, shard.patches[0]
    site = codes[k + 3 * PREFETCH_DISTANCE] >> SITE_SHIFT
    prefetch(link_offsets, site)
    prefetch(patch_offsets, site)
    for row in range(2):
        prefetch(totals.known_spins, row * site_count + site)
    for row in range(AREA, FLIPS + 1):
        prefetch(totals.sums, row * site_count + site)
    site = min(codes[k + 2 * PREFETCH_DISTANCE] >> SITE_SHIFT, site_count - 1)
    for is_last in range(2):
        prefetch(shard.patches.targets, patch_offsets[site + is_last] - is_last)
        prefetch(shard.scores, patch_offsets[site + is_last] - is_last)
    prefetch(rates.link_targets, link_offsets[site])
    prefetch(rates.couplings, link_offsets[site])
    prefetch(totals.link_scores, link_offsets[site])
    site = min(codes[k + PREFETCH_DISTANCE] >> SITE_SHIFT, site_count - 1)
    for link in range(link_offsets[site], link_offsets[site + 1]):
        prefetch(records, rates.link_targets[link])


@inner_kernel
def create_buffers(rates: RateTables, totals: SiteTotals, scores: Singles) -> KernelBuffers:
    site_count, spins, side = len(totals.spins), totals.spins, scores.shape[1]
    records = np.empty(site_count, _SITE_DTYPE)
    width = (site_count // FLOAT32_LANES + 1) * FLOAT32_LANES
    buffer = np.zeros(2 * width + FLOAT32_LANES, np.float32)
    start = find_aligned_index(buffer)
    level, slope = buffer[start:], buffer[start + width :]
    for k in range(site_count):
        record = records[k]
        record["field"], record["spin"] = rates.base_fields[k], spins[k]
        record["curve"], record["unknown"] = rates.curve_centres[k], 0
        record["clocks"][0], record["clocks"][1] = rates.clocks[k, 0], rates.clocks[k, 1]
    for site in range(site_count):
        for link in range(rates.link_offsets[site], rates.link_offsets[site + 1]):
            records[rates.link_targets[link]]["field"] += rates.couplings[link] * spins[site]
            records[rates.link_targets[link]]["unknown"] += spins[site] == 0
    for k in range(site_count):
        record = records[k]
        record["clock"] = record["clocks"][int(spins[k] > 0)] * (record["unknown"] == 0)
        drift = rates.curves[1][_get_curve_index(spins[k] * record["field"], record["curve"])]
        level[k], slope[k] = totals.level[k], record["clock"] * drift
    capacity = max(MAX_QUEUE_SIZE, 4 * site_count) * (1 < side < site_count and len(scores) > 0)
    queue = np.empty(capacity, np.int32), np.empty((capacity, 2), np.float32)
    return records, level, slope, queue


@inline_kernel
def _enqueue(keys: Codes, values: Singles, count: int, key: Any, a: Any, b: Any) -> int:
    index = np.uint64(count)
    keys[index], values[index, 0], values[index, 1] = key, a, b
    return count + 1


@inner_kernel
def accumulate_events(
    events: Events,
    rates: RateTables,
    totals: SiteTotals,
    shard: ShardScores,
    buffers: KernelBuffers,
) -> None:
    times, codes, origin, end_time = events
    link_offsets, link_targets, couplings, _, (weights, drifts), _, _, signs = rates
    _, known_spins, sums, spins, link_scores = totals
    (patch_offsets, patch_targets, _), scores, _ = shard
    records, level, slope, (keys, values) = buffers
    site_count, side = len(spins), scores.shape[1]
    for k in range(site_count):
        sums[AREA, k] += (known_spins[1, k] - known_spins[0, k]) * (end_time - origin)
        sums[OBSERVED_TIME, k] += (records[k]["unknown"] == 0) * (end_time - origin)
    rebase_interval = max(REBASE_INTERVAL, site_count)
    start, queue_size, is_queued, has_scores = 0, 0, len(keys) > 0, len(scores) > 0
    while True:
        end = rebase_end = min((start // rebase_interval + 1) * rebase_interval, len(times))
        if is_queued:
            for k in range(site_count):
                queue_size = _enqueue(keys, values, queue_size, 2 * k, level[k], slope[k])
            end, free_count = start, len(keys) - queue_size
            while end < rebase_end and free_count > 2 * site_count:
                source_site = min(codes[np.uint64(end)] >> SITE_SHIFT, site_count - 1)
                free_count -= 1 + link_offsets[source_site + 1] - link_offsets[source_site]
                end += 1
        for k in range(start, end):
            code, time = codes[np.uint64(k)], times[np.uint64(k)]
            if code >> SITE_SHIFT >= site_count:
                continue
            site, elapsed = np.uint64(code >> SITE_SHIFT), np.float32(time - origin)
            source, old, new = records[site], (code >> OLD_SHIFT) & STATE_MASK, code & STATE_MASK
            spin, step = SPIN_BY_STATE[new], SPIN_BY_STATE[new] - SPIN_BY_STATE[old]
            first_link, end_link = link_offsets[site], link_offsets[site + np.uint64(1)]
            links, delta = range(np.uint64(first_link), np.uint64(end_link)), np.float32(step)
            if not code & FLIP_BIT or known_spins[0, site] == 0:
                if known_spins[0, site] == 0 and new != UNKNOWN:
                    first_spin = SPIN_BY_STATE[old] if old != UNKNOWN else spin
                    known_spins[0, site] = known_spins[1, site] = first_spin
                delta = np.float32((spin - known_spins[1, site]) * (new != UNKNOWN))
            known_spins[1, site] += delta
            sums[AREA, site] += delta * (end_time - time)
            if side == 1:
                first_patch, end_patch = patch_offsets[site], patch_offsets[site + np.uint64(1)]
                for patch in range(np.uint64(first_patch), np.uint64(end_patch)):
                    j = np.uint64(patch_targets[patch])
                    scores[patch, 0, 0] -= delta * (level[j] + slope[j] * elapsed)
                if k + 3 * PREFETCH_DISTANCE < end:
                    _prefetch_sites(codes, k, rates, totals, shard, records)
            elif is_queued:
                key = 2 * np.int64(site) + 1
                queue_size = _enqueue(keys, values, queue_size, key, delta, elapsed)
            elif has_scores:
                offset = np.int64(site) * side
                subtract_linear_terms(scores, offset, level, slope, 0, site_count, delta, elapsed)
            if not code & FLIP_BIT:
                for link in links:
                    j = np.uint64(link_targets[link])
                    target = records[j]
                    sums[OBSERVED_TIME, j] -= (target["unknown"] == 0) * (end_time - time)
                    target["unknown"] += (new == UNKNOWN) - (old == UNKNOWN)
                    is_known = target["unknown"] == 0
                    sums[OBSERVED_TIME, j] += is_known * (end_time - time)
                    target["clock"] = target["clocks"][int(target["spin"] > 0)] * is_known
            elif source["unknown"] == 0:
                index = _get_curve_index(-spin * source["field"], source["curve"])
                jump = signs[np.uint64(new)] * weights[index]
                sums[SENSITIVITY, site] += jump * jump
                sums[VARIANCE, site] += jump * jump
                sums[FLIPS, site] += 1
                level[site] += jump
            source["spin"], clock = spin, source["clocks"][np.uint64(new & ON)]
            source["clock"] = clock * np.float32(source["unknown"] == 0)
            for link in links:
                j = np.uint64(link_targets[link])
                target = records[j]
                field = target["field"] = target["field"] + step * couplings[link]
                index = _get_curve_index(target["spin"] * field, target["curve"])
                drift, residual = target["clock"] * drifts[index], level[j] + slope[j] * elapsed
                level[j] += (slope[j] - drift) * elapsed
                slope[j] = drift
                link_scores[link] -= delta * residual
                if is_queued:
                    key = 2 * np.int64(j)
                    queue_size = _enqueue(keys, values, queue_size, key, level[j], drift)
        if end == rebase_end:
            time = times[end] if end < len(times) else end_time
            for k in range(site_count):
                level[k] += slope[k] * np.float32(time - origin)
            origin = time
        start = end
        if is_queued and (end == len(times) or len(keys) - queue_size <= 3 * site_count):
            apply_row_updates((keys, values), queue_size, shard.patches, scores)
            queue_size = 0
        if end == len(times):
            break
    for k in range(site_count):
        totals.level[k], spins[k] = level[k], records[k]["spin"]
