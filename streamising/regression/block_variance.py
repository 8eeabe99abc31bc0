"""Model-free estimate of the variance of a pair's score, from its sums over time blocks."""

import math

import numpy as np

from streamising.common.arrays import Codes, Floats
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import inner_kernel, kernel
from streamising.regression.tuning import MAX_BLOCK_COUNT, MIN_BLOCK_COUNT

_MAX_POSITION = np.iinfo(np.int32).max


@inner_kernel
def _convert_squared_t(squared_t: float, degrees_of_freedom: float) -> float:
    return math.sqrt((degrees_of_freedom - 0.5) * math.log1p(squared_t / degrees_of_freedom))


@kernel
def convert_t_to_z(t_statistic: float, degrees_of_freedom: float) -> float:
    """Return the normal deviate with about the tail probability of ``t_statistic``."""
    return math.copysign(_convert_squared_t(t_statistic**2, degrees_of_freedom), t_statistic)


@inner_kernel
def find_block_ends(segments: Segments, min_cycles: float, block_ends: Codes) -> int:
    """Split a pair's segments into blocks of whole cycles of its slower site. Write each block's
    last log position to ``block_ends``, and return the block count.
    """
    target_flips = source_flips = 0
    for k in range(1, len(segments.configs)):
        changed_bits = segments.configs[k] ^ segments.configs[k - 1]
        target_flips += changed_bits & 1
        source_flips += changed_bits >> 1
    bit, flip_count = (0, target_flips) if target_flips <= source_flips else (1, source_flips)
    flips_per_block = 2 * (1 + max(flip_count // (2 * MAX_BLOCK_COUNT), int(min_cycles)))
    block_count, remaining_flips = 0, flips_per_block
    for k in range(1, len(segments.configs)):
        remaining_flips -= (segments.configs[k] ^ segments.configs[k - 1]) >> bit & 1
        block_ends[block_count] = segments.positions[k - 1]
        block_count += remaining_flips == 0
        remaining_flips += flips_per_block * (remaining_flips == 0)
    block_ends[block_count] = _MAX_POSITION
    return block_count + 1


@inner_kernel
def add_to_blocks(terms: Floats, positions: Codes, block_ends: Codes, block_sums: Floats) -> None:
    block = 0
    for k in range(len(terms)):
        while positions[k] > block_ends[block]:
            block += 1
        block_sums[block] += terms[k]


@inner_kernel
def compute_observed_fractions(
    segments: Segments, times: Floats, block_ends: Codes, fractions: Floats
) -> None:
    """Write to ``fractions`` the part of each block's duration that ``segments`` cover.

    The first and the last block are open-ended, and get 1.
    """
    durations = np.zeros(len(block_ends))
    add_to_blocks(segments.durations, segments.positions, block_ends, durations)
    for block in range(len(block_ends)):
        fractions[block] = 1.0
        if 0 < block < len(block_ends) - 1:
            elapsed = times[block_ends[block]] - times[block_ends[block - 1]]
            fractions[block] = durations[block] / elapsed if elapsed > 0 else 1.0


@inner_kernel
def _compute_z_and_variance(block_sums: Floats, degrees_factor: float) -> tuple[float, float]:
    """Return |z| and the variance of the total. ``degrees_factor`` scales degrees of freedom."""
    count, total, squares = len(block_sums), 0.0, 0.0
    for block_sum in block_sums:
        total += block_sum
        squares += block_sum * block_sum
    if count < 2 or squares == 0:
        return 0.0, 0.0
    variance = max(squares - total * total / count, 1e-3 * squares) * count / (count - 1)
    return _convert_squared_t(total * total / variance, degrees_factor * (count - 1)), variance


@kernel
def compute_block_variance(block_sums: Floats) -> tuple[float, float]:
    """Return the total's minimum |z| and maximum variance as blocks are merged four at a time."""
    min_z, max_variance = _compute_z_and_variance(block_sums, 1.0)
    block_count = len(block_sums)
    while block_count > MIN_BLOCK_COUNT:
        block_count = max(block_count // 4, MIN_BLOCK_COUNT)
        merged_sums = np.zeros(block_count)
        for k in range(len(block_sums)):
            merged_sums[k * block_count // len(block_sums)] += block_sums[k]
        # Merged blocks are only a cross-check, so their small count is penalised less.
        z, variance = _compute_z_and_variance(merged_sums, 3.0)
        min_z, max_variance = min(min_z, z), max(max_variance, variance)
    return min_z, max_variance


@inner_kernel
def compute_period_z(block_sums: Floats, end_times: Floats, observed_fractions: Floats) -> float:
    """Return |z| over periods of equal observed time. It is low if one has all the evidence.

    Two alarms that each fire daily for the same month agree on thirty days, but coincide once.
    """
    period_sums, last = np.zeros(MIN_BLOCK_COUNT), max(len(block_sums) - 2, 0)
    observed_times = np.zeros(last + 1)
    for k in range(1, last + 1):
        step = (end_times[k] - end_times[k - 1]) * observed_fractions[k]
        observed_times[k] = observed_times[k - 1] + step
    for k in range(len(block_sums)):
        fraction = observed_times[min(k, last)] / max(observed_times[last], 1e-300)
        period_sums[min(int(fraction * MIN_BLOCK_COUNT), MIN_BLOCK_COUNT - 1)] += block_sums[k]
    return _compute_z_and_variance(period_sums, 3.0)[0]
