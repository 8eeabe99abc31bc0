"""Detects polling and periodicity from a site's dwell times."""

import math

import numpy as np

from streamising.common.arrays import Floats
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import inner_kernel, kernel
from streamising.regression import tuning


@kernel
def read_recent_dwells(segments: Segments, bit: int) -> Floats:
    """Return the latest complete dwell times of the site at ``bit``, newest first."""
    dwells, count, duration = np.empty(tuning.DWELL_SAMPLE_SIZE + 1), 0, 0.0
    for k in range(len(segments.configs) - 1, 0, -1):
        duration += segments.durations[k]
        if (segments.configs[k] ^ segments.configs[k - 1]) >> bit & 1:
            dwells[count], duration = duration, 0.0
            count += 1
            if count == len(dwells):
                break
    return dwells[1 : max(count, 1)]


@inner_kernel
def _select_smallest(values: Floats, start: int, step: int, count: int) -> Floats:
    """Return ``sorted(values[start::step])[:count]``. This compiles faster than a sort."""
    smallest = np.empty(count)
    for index in range(count):
        smallest[index] = np.inf
    for k in range(start, len(values), step):
        index = count - 1
        if values[k] < smallest[index]:
            while index and values[k] < smallest[index - 1]:
                smallest[index], index = smallest[index - 1], index - 1
            smallest[index] = values[k]
    return smallest


@inner_kernel
def _has_mode_at_minimum(dwells: Floats) -> bool:
    """Return whether the shortest dwell times cluster at one value. This detects a scanner that
    reads its sites sequentially, and so produces no tied timestamps.
    """
    cycle_count = len(dwells) // 2
    if cycle_count < 10:
        return False
    low, high, count = np.inf, 0.0, 1 + max(2, int(cycle_count * tuning.SINGLE_POLL_FRACTION))
    for state in range(2):
        shortest = _select_smallest(dwells[: 2 * cycle_count], state, 2, count)
        low, high = min(low, shortest[cycle_count // 50]), max(high, shortest[-1])
    return high < 1.15 * low


@kernel
def estimate_poll_period(dwells: Floats) -> float:
    """Return the period of which the shortest dwell times are integer multiples, or zero."""
    if len(dwells) < 24:
        return 0.0
    smallest = _select_smallest(dwells, 0, 1, 24)
    shortest, longest = smallest[1], smallest[23]
    for divisor in range(1, 7 * (shortest > 0)):
        period, alignment, count = shortest / divisor, 0.0, 0
        for dwell in dwells:
            # Dwell times of the minimum length may come from a timer, so they are excluded.
            if 1.1 * shortest < dwell <= max(longest, 5.5 * shortest):
                alignment, count = alignment + math.cos(2 * math.pi * dwell / period), count + 1
        if alignment > 0.9 * count and count >= 10:
            return float(period)
    return 0.0


@inner_kernel
def is_polled(segments: Segments, covariate_count: int) -> bool:
    """Detect slow polling, or fast polling with covariates that often flip in the same scan."""
    dwells = read_recent_dwells(segments, 0)
    if _has_mode_at_minimum(dwells):
        return True
    period, flip_count, same_scan_count = estimate_poll_period(dwells), 0, 0
    for k in range(len(segments.configs) * (period > 0)):
        flip_count += segments.flipped[k]
        same_scan_count += segments.flipped[k] and 0 < segments.durations[k] < period / 2
    return same_scan_count > 2 + tuning.SAME_SCAN_FRACTION * covariate_count * flip_count


@inner_kernel
def _estimate_jitter(dwells: Floats) -> float:
    """Return the phase variance added per cycle, in cycles². Outliers are clipped at ½ cycle."""
    min_variance = np.inf
    # Jitter around a fixed schedule does not accumulate, which shows over several cycles.
    for cycle_count in (1, 4):
        step, total, count = 2 * cycle_count, 0.0, 0
        for start in range(0, len(dwells) - 2 * step + 1, 2):
            newer = older = 0.0
            for k in range(start, start + step):
                newer, older = newer + dwells[k], older + dwells[k + step]
            phase_shift = 2 * cycle_count * (newer - older) / max(newer + older, 1e-300)
            total, count = total + min(phase_shift * phase_shift / step, 0.25), count + 1
        if count > 2:
            min_variance = min(min_variance, total / count)
    return min_variance


@inner_kernel
def estimate_coherence_cycles(segments: Segments) -> float:
    """Return how many cycles two independent sites with this pair's jitter would stay in phase."""
    jitter = _estimate_jitter(read_recent_dwells(segments, 0))
    jitter += _estimate_jitter(read_recent_dwells(segments, 1))
    return 1 / (math.pi**2 * max(jitter, 1e-9))


@inner_kernel
def _fits_lattice(durations: Floats, tick: float, max_multiple: float) -> bool:
    """Several multiples must occur, since durations of one length fit a lattice by chance."""
    alignment, count, multiple_count, previous = 0.0, 0, 0, 1.0
    for duration in durations:
        multiple = duration / tick
        if 1.5 < multiple < max_multiple:
            alignment, count = alignment + math.cos(2 * math.pi * multiple), count + 1
            multiple_count, previous = multiple_count + (multiple > previous + 0.5), multiple
    return count >= 8 and multiple_count >= 4 and alignment > 0.9 * count


@inner_kernel
def _is_truncated_geometric(durations: Floats, tick: float, rounding: float) -> bool:
    """Return whether ever fewer durations last 1, 2, 3 ticks, as in short periods of polling."""
    counts = np.zeros(6, np.int64)
    for duration in durations:
        if duration < np.inf:
            multiple = np.rint(duration / tick)
            if multiple >= len(counts) - 1 or abs(duration - multiple * tick) > 4 * rounding:
                return False
            counts[int(multiple)] += 1
    return bool(counts[1] > counts[2] > counts[3] > counts[4])


@kernel
def estimate_tick(durations: Floats, rounding: float) -> float:
    """Return the step of which the sorted ``durations`` are all multiples, or zero.

    A lattice with jitter shows in the shortest durations, and an exact one in their smallest
    difference above ``rounding``. Infinite durations are padding.
    """
    step, distinct_count, count = np.inf, 0, 0
    while count + 1 < len(durations) and durations[count + 1] < np.inf:
        difference, count = durations[count + 1] - durations[count], count + 1
        if difference > rounding:
            step, distinct_count = min(step, difference), distinct_count + 1
    if distinct_count >= 2 and _is_truncated_geometric(durations, step, rounding):
        return float(step)
    if distinct_count < 3:
        return 0.0
    shortest = durations[count // 50]
    if shortest > rounding and _fits_lattice(durations, shortest, 8.0):
        return float(shortest)
    return step if _fits_lattice(durations, step, 1000.0) else 0.0
