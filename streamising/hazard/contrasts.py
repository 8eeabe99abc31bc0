"""Tests that a term's effect is local to its lags, and begins only after the source's transition.

Activity that two sites share, such as a burst or a busy hour, raises the rate smoothly at all
nearby lags, negative ones included. These tests compare only nearby lags, so it cancels. Each
gives two log likelihood ratios: the local contrast and the onset contrast.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.hazard.integrals import Integrals, evaluate_integrals
from streamising.hazard.lag_kernel import FIRST, HEIGHT, LAST
from streamising.hazard.lag_pairs import LagPairs, sort_indices
from streamising.hazard.poisson import compute_contrast
from streamising.hazard.tuning import FLANK_FACTOR, SHIFT_CYCLES, STEP_COST
from streamising.numerics.jit import inner_kernel

# Nats. A window with these contrasts exceeds any threshold, so no other need be tried.
_AMPLE_CONTRAST = 60.0
# The resolution of an autocorrelogram, and the events from which its lags are measured.
_PERIOD_BIN_COUNT, _PERIOD_SAMPLE_SIZE = 128, 1024


class Null(NamedTuple):
    """The fit without the source, and the ``day`` and ``longest_period`` of the feed."""

    integrals: Integrals
    day: float
    longest_period: float


@inner_kernel
def _count_window(null: Null, times: Floats, low: float, high: float) -> Floats:
    """Return the observed and the expected flips at these lags after each of ``times``."""
    sums = evaluate_integrals(null.integrals, times, high)
    _add_sums(sums, evaluate_integrals(null.integrals, times, low), -1.0)
    return sums


@inner_kernel
def _add_sums(sums: Floats, other: Floats, factor: float) -> None:
    for row in range(2):
        for k in range(sums.shape[1]):
            sums[row, k] += factor * other[row, k]


@inner_kernel
def _compare(
    times: Floats, window: Floats, control: Floats, span: float
) -> tuple[float, float, float]:
    """Return the signed contrast of two sets of lags, their log rate ratio, and the dispersion.

    The dispersion is the number of flips in which the evidence comes, within blocks of length
    ``span``. The contrast is divided by it, so that one burst counts once.
    """
    count = mass = other_count = other_mass = 0.0
    for k in range(len(times)):
        count, mass = count + window[0, k], mass + window[1, k]
        other_count, other_mass = other_count + control[0, k], other_mass + control[1, k]
    if min(mass, other_mass) <= 0:
        return 0.0, 0.0, 1.0
    fraction, squares, residual, start = mass / (mass + other_mass), 0.0, 0.0, times[0]
    for k in range(len(times)):
        if times[k] > start + span:
            squares, residual, start = squares + residual**2, 0.0, times[k]
        if window[1, k] + control[1, k] > 0:
            own_fraction = window[1, k] / (window[1, k] + control[1, k])
            residual += window[0, k] - own_fraction * (window[0, k] + control[0, k])
    variance = max(
        count * (1 - fraction) ** 2 + other_count * fraction**2,
        (count + other_count) * fraction * (1 - fraction),
    )
    dispersion = max((squares + residual**2) / max(variance, 1e-9), 1.0)
    log_ratio = math.log((count + 0.5) / (other_count + 0.5) * other_mass / mass)
    contrast = compute_contrast(count, mass, other_count, other_mass)
    return contrast / dispersion, log_ratio, dispersion


@inner_kernel
def _estimate_shift(times: Floats) -> float:
    """Return the median duration of SHIFT_CYCLES cycles of the source, or 0.

    It is the mean of two durations, because any one would map an event exactly onto another.
    """
    spans = np.empty(max(len(times) - SHIFT_CYCLES, 0))
    for k in range(len(spans)):
        spans[k] = times[k + SHIFT_CYCLES] - times[k]
    order, middle = sort_indices(spans), len(spans) // 2
    return float(spans[order[middle - 1]] + spans[order[middle]]) / 2 if middle else 0.0


@inner_kernel
def _estimate_period(times: Floats, max_lag: float) -> float:
    """Return the lag of the highest peak in the autocorrelogram of ``times``, or 0.

    The peak at lag zero, which bursts give, is skipped. So is one that is less than half above the
    mean, or within four standard deviations of it.
    """
    counts, scale = np.zeros(_PERIOD_BIN_COUNT), _PERIOD_BIN_COUNT / max_lag
    total = 0.0
    for first in range(0, len(times), 1 + len(times) // _PERIOD_SAMPLE_SIZE):
        for k in range(first + 1, len(times)):
            position = (times[k] - times[first]) * scale
            if not position < _PERIOD_BIN_COUNT:
                break
            counts[int(position)] += 1
            total += 1
    mean, has_dipped, period, best_excess = total / _PERIOD_BIN_COUNT, False, 0.0, 0.0
    min_height, height = max(1.5 * mean, (math.sqrt(mean) + 2) ** 2), 0.0
    excess = weighted_sum = 0.0
    for column in range(_PERIOD_BIN_COUNT):
        if counts[column] > mean and has_dipped:
            excess, height = excess + counts[column] - mean, max(height, counts[column])
            weighted_sum += (counts[column] - mean) * (column + 0.5)
        elif counts[column] <= mean:
            if excess > best_excess and height > min_height:
                period, best_excess = weighted_sum / excess / scale, excess
            has_dipped, excess, weighted_sum, height = True, 0.0, 0.0, 0.0
    return period


@inner_kernel
def _list_shifts(times: Floats, high: float, day: float) -> Floats:
    """Return some cycles of the source, its periods within and beyond the flanks, and a day."""
    shifts = np.full(4, day)
    shifts[0] = _estimate_shift(times)
    for k in (1, 2):
        shifts[k] = _estimate_period(times, FLANK_FACTOR**k * high)
    return shifts


@inner_kernel
def contrast_window(
    null: Null, times: Floats, low: float, high: float, sign: float, is_state: bool
) -> tuple[float, float, float]:
    """Return both contrasts of an excess (``sign`` 1) or a deficit (−1), and their dispersion.

    The local contrast is with wide flanks. The onset contrast is the smallest of those with the
    preceding lags, and with the same lags some cycles, one period or a day away. A state has no
    flanks, so only the jump in the hazard rules out a slow common cause, and is its local contrast.
    """
    window = _count_window(null, times, low, high)
    flanks = _count_window(null, times, -FLANK_FACTOR * high, FLANK_FACTOR * high)
    _add_sums(flanks, window, -1.0)
    local, effect, dispersion = _compare(times, window, flanks, high)
    # With enough flips, the slope of a smooth peak is significant too. But it is small.
    min_jump, before = min(sign * effect / 2, math.log(2)), _count_window(null, times, -high, low)
    contrast, jump, _ = _compare(times, window, before, 2 * high)
    onset = sign * contrast * (sign * jump >= min_jump)
    # If the effect also shows before the source's transition, or recurs, only the jump counts.
    is_early = sign * _compare(times, before, flanks, high)[0] > 1
    is_early &= sign * (effect - jump) > sign * effect / 4
    shifts = _list_shifts(times, high, null.day) if onset > 0 else times[:0]
    for shift in shifts:
        if onset > 0 and high - low < shift < null.longest_period:
            shifted = _count_window(null, times, low - shift, high - shift)
            _add_sums(shifted, _count_window(null, times, low + shift, high + shift), 1.0)
            contrast, jump, _ = _compare(times, shifted, flanks, high)
            if sign * contrast > STEP_COST and sign * jump > sign * effect / 4:  # the effect recurs
                contrast, jump, _ = _compare(times, window, shifted, high)
                onset = min(onset, sign * contrast * (sign * jump >= min_jump))
                is_early |= shift != shifts[0]
    local = onset if is_state else sign * local
    # If both flip once, in a varying order, the hazard rises with the lag but the counts do not.
    for k in range(len(times)):
        window[1, k], before[1, k] = high - low, high + low
    contrast, jump, _ = _compare(times, window, before, 2 * high)
    onset = min(onset, sign * contrast * (sign * jump >= min_jump / 2))
    if sign < 0 < low:
        # After a shared burst the background expects too many flips, but the counts do not rise.
        later = _count_window(null, times, high, FLANK_FACTOR * high)
        for k in range(len(times)):
            later[1, k] = (FLANK_FACTOR - 1) * high
        onset = min(onset, -_compare(times, window, later, high)[0])
    local = min(local, onset + 2 * STEP_COST if is_early else np.inf)
    return local, max(onset, 0.0), dispersion


@inner_kernel
def _extend_run(steps: Floats, index: int, direction: int) -> int:
    """Return the last of the adjoining steps that are at least as high as step ``index``."""
    end = index
    while 0 <= end + direction < len(steps):
        earlier = min(end, end + direction)
        is_joined = steps[earlier, LAST] == steps[earlier + 1, FIRST]
        if not is_joined or steps[end + direction, HEIGHT] < steps[index, HEIGHT]:
            break
        end += direction
    return end


@inner_kernel
def contrast_kernel(
    null: Null, pairs: LagPairs, steps: Floats, times: Floats
) -> tuple[float, float]:
    """Return the contrasts of the kernel's best peak, less the code length of one window."""
    best_local = best_onset = 0.0
    for k in range(len(steps)):
        if min(best_local, 2 * best_onset) > _AMPLE_CONTRAST:
            break
        first, last = _extend_run(steps, k, -1), _extend_run(steps, k, 1)
        low, high = (
            pairs.lags[int(steps[first, FIRST])],
            pairs.lags[int(steps[last, LAST]) - 1],
        )
        local, onset, _ = contrast_window(
            null, times, low * (1 - 1e-4), high * (1 + 1e-4), 1.0, False
        )
        # The narrower a window, the more there were to choose from.
        count = min(steps[last, LAST] - steps[first, FIRST], 4.0)
        local -= 2 * STEP_COST + math.log(count * high / (high * (1 + 2e-4) - low))
        if min(local, 2 * onset) >= min(best_local, 2 * best_onset):
            best_local, best_onset = local, onset
    return best_local, best_onset
