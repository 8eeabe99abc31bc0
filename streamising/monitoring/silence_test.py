"""Tests whether a site has been silent for longer than its history and the other sites explain.

Time is counted in bursts of the other sites: one starts whenever a different one of them flips. The
sequence of bursts is the same whether or not the tested sensor works, so the test conditions on all
of it. The probability p that the site flips between the starts of a burst and of the next one is a
product of factors: for the burst's site, for that and the next site, for those and the previous
one, for the time between the starts in powers of two, for the hour, and for weekday or weekend.

A silence's size is the sum of −log(1 − p): its expected number of flips. The current silence is
part of the fit, so circumstances that have not occurred before add little to its size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints
from streamising.common.states import UNKNOWN
from streamising.eventlog.calendar import DAY, Calendar, classify_days
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, STATE_MASK
from streamising.monitoring import tuning
from streamising.monitoring.tail_limit import compute_tail_limit
from streamising.monitoring.time_of_day import classify_hours
from streamising.numerics.jit import kernel

# The rows of a table of bursts. The last is whether the tested site flipped before the next burst.
_EVENT, _SITE, _PAIR, _ENDS_SILENCE = range(4)
_PAIR_MASK, _EXPONENT_MASK = (1 << 14) - 1, 63
_SWEEP_COUNT = 3
_log_gamma = np.vectorize(math.lgamma)


class SilenceResult(NamedTuple):
    expected_count: float
    """The size of the current silence."""
    limit: float
    """The size that is significant, or infinity if there are too few earlier silences."""
    largest_size: float = math.inf
    """The largest size so far, including the current one."""
    companions: tuple[tuple[int, float], ...] = ()
    """The sites whose bursts predict most of the site's flips, and the mean size of a burst."""


@kernel
def _list_bursts(codes: Codes, site: int, table: Codes) -> int:
    """Fill in the bursts after the first flip of ``site``, while it is known, and count them."""
    count, is_known, has_flipped, burst_site = 0, False, False, site
    for event in range(len(codes)):
        other, is_flip = codes[event] >> SITE_SHIFT, codes[event] & FLIP_BIT != 0
        if other == site:
            is_known, has_flipped = codes[event] & STATE_MASK != UNKNOWN, has_flipped or is_flip
            if is_flip and count:
                table[_ENDS_SILENCE, count - 1] = True
        elif is_flip and is_known and has_flipped and other != burst_site:
            if count:
                table[_PAIR, count - 1] = (127 * burst_site + other) & _PAIR_MASK
            table[_EVENT, count], table[_SITE, count], table[_PAIR, count] = event, other, 0
            table[_ENDS_SILENCE, count] = False
            count, burst_site = count + 1, other
    return count


@kernel
def _fit_probabilities(levels: Ints, is_flip: Flags, prior: float) -> Floats:
    """Fit a product of one factor for each row of ``levels``, by iterative proportional fitting."""
    probabilities = np.full(len(is_flip), is_flip.sum() / len(is_flip))
    factors = np.ones((len(levels), levels.max() + 1))
    for _ in range(_SWEEP_COUNT):
        for row in range(len(levels)):
            level_count = levels[row].max() + 1
            observed, expected = np.full(level_count, prior), prior * factors[row, :level_count]
            for burst in range(len(is_flip)):
                observed[levels[row, burst]] += is_flip[burst]
                expected[levels[row, burst]] += probabilities[burst]
            for level in range(level_count):
                observed[level] /= expected[level]
                factors[row, level] *= observed[level]
            for burst in range(len(is_flip)):
                probabilities[burst] *= observed[levels[row, burst]]
    return probabilities


def _compute_day_limit(
    seconds: Floats, is_flip: Flags, probabilities: Floats, day_sizes: Floats, threshold: float
) -> float:
    """Return roughly the size at which quiet days no longer explain a silence of ``day_sizes``.

    Each day has an independent gamma factor, so its flip count is negative binomial. The factor's
    shape is averaged over its posterior, given the earlier days that the other arrays describe.
    """
    days = np.unique(seconds // DAY, return_inverse=True)[1]
    observed, expected = np.bincount(days, is_flip), np.bincount(days, probabilities)
    expected *= observed.sum() / expected.sum()
    shapes = np.array(tuning.DAY_FACTOR_SHAPES)[:, None]
    terms = _log_gamma(observed + shapes) - _log_gamma(shapes) - observed * np.log(shapes)
    log_weights = (terms - (observed + shapes) * np.log1p(expected / shapes)).sum(axis=1)
    log_probabilities = -(shapes * np.log1p(day_sizes / shapes)).sum(axis=1)
    evidence = np.logaddexp.reduce(log_weights) - np.logaddexp.reduce(
        log_weights + log_probabilities
    )
    threshold += math.log(24 * len(observed))  # a quiet day may start at any hour
    return float(day_sizes.sum() * threshold / evidence) if evidence > 0 else math.inf


def _select_companions(sites: Codes, probabilities: Floats) -> tuple[tuple[int, float], ...]:
    flip_counts, burst_counts = np.bincount(sites, probabilities), np.bincount(sites)
    order = np.argsort(-flip_counts, kind="stable")[: tuning.COMPANION_COUNT].tolist()
    return tuple(
        (k, -math.log1p(-flip_counts[k] / burst_counts[k])) for k in order if burst_counts[k]
    )


def measure_silence(
    events: tuple[Floats, Codes],
    site: int,
    calendar: Calendar | None,
    excluded_periods: Sequence[tuple[float, float]],
    threshold: float,
) -> SilenceResult:
    """Compare the current silence of ``site`` with its earlier ones, in O(events)."""
    table = np.empty((_ENDS_SILENCE + 1, len(events[1])), np.int32)
    table = table[:, : _list_bursts(events[1], site, table)]
    times = events[0][table[_EVENT]]
    for start, end in excluded_periods:
        is_kept = (times < start) | (times > end)
        times, table = times[is_kept], table[:, is_kept]
    is_flip = table[_ENDS_SILENCE] != 0
    end_indices = np.flatnonzero(is_flip)
    if len(end_indices) <= tuning.TAIL_COUNT:
        return SilenceResult(0.0, math.inf)
    active_duration = times[end_indices[-1]] - times[0]
    if calendar and active_duration <= calendar.day_length / 2 < events[0][-1] - events[0][0]:
        return SilenceResult(0.0, math.inf)  # one period of use does not show its usual pauses
    durations = np.frexp(np.diff(times, append=events[0][-1]))[1] & _EXPONENT_MASK
    triples = (131 * np.roll(table[_PAIR], 1) + table[_PAIR]) & _PAIR_MASK
    levels, seconds = [table[_SITE], durations, table[_PAIR], triples], None
    if calendar and active_duration > calendar.day_length / 2:
        seconds = calendar.to_phase_seconds(times)
        levels[1:1] = classify_hours(seconds), classify_days(seconds, in_any_zone=False)
    probabilities = _fit_probabilities(np.array(levels, np.int64), is_flip, tuning.FACTOR_PRIOR)
    probabilities = np.minimum(probabilities, tuning.MAX_FLIP_PROBABILITY)
    sizes = -np.log1p(-probabilities) * ~is_flip
    totals = sizes.cumsum()
    past_sizes = np.diff(totals[end_indices], prepend=0.0)
    size = float(totals[-1] - totals[end_indices[-1]])
    limit = compute_tail_limit(past_sizes, threshold)
    if seconds is not None:
        past, current = slice(end_indices[-1] + 1), slice(end_indices[-1] + 1, None)
        days = ((seconds[current] - seconds[past][-1]) // DAY).clip(0).astype(np.int64)
        day_sizes = np.bincount(days, sizes[current]).astype(float)
        history = seconds[past], is_flip[past], probabilities[past]
        limit = max(limit, _compute_day_limit(*history, day_sizes, threshold))
    companions = _select_companions(table[_SITE], probabilities)
    return SilenceResult(size, limit, max(float(past_sizes.max()), size), companions)
