"""The retained events, arranged for the screen and for the fit."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventHistory
from streamising.hazard.dwells import Dwells, describe_sites
from streamising.hazard.periods import Periods, separate_dwells
from streamising.hazard.tuning import ACTIVITY_STEP
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import compute_offsets
from streamising.regression.sampling_diagnostics import estimate_tick

ACTIVITY_LEVEL_COUNT = 32


class Transitions(NamedTuple):
    offsets: Ints
    times: Floats
    """The flips of transition k are ``times[offsets[k]:offsets[k + 1]]``."""
    dwells: Dwells
    is_tied: Flags
    """For each dwell: whether another site may have caused its flip within the same tick."""
    phases: Floats
    """For each dwell: a hash in [0, 1) of its period of observation, or 0 if there is only one."""
    ticks: Floats
    """The resolution of each site's timestamps, or 0."""
    is_informative: Flags
    """For each transition. The end of a pulse of fixed length says no more than its start."""
    activity_times: Floats
    activity_levels: Ints
    """The rate of all flips before each of ``activity_times``, in half octaves; 0 if unknown."""
    day: float
    """The length of a day, or 0 if the times have no time of day."""
    duration: float
    longest_period: float
    """The longest shift that can stay within observed time."""


@kernel
def _measure_activity(times: Floats, codes: Codes, is_informative: Flags) -> Floats:
    """Return the time of every ACTIVITY_STEP-th flip, and the duration of the two steps before it.

    The count restarts, with a duration of 0, at every event that is not a flip.
    """
    results, count, flip_count = np.empty((2, len(times))), 0, 0
    for k in range(len(times)):
        if not codes[k] & FLIP_BIT:
            flip_count = 0
        elif is_informative[2 * (codes[k] >> SITE_SHIFT) + (codes[k] & ON)]:
            flip_count += 1
        else:
            continue
        if flip_count % ACTIVITY_STEP == 0:
            start = results[0, count - 2] if flip_count > 2 * ACTIVITY_STEP else times[k]
            results[0, count], results[1, count] = times[k], times[k] - start
            count += 1
    return results[:, :count]


def _quantize_activity(times: Floats, durations: Floats) -> tuple[Floats, Ints]:
    levels, is_known = np.zeros(len(times), np.int64), durations > 0
    if is_known.any():
        half_octaves = 2 * np.log2(np.median(durations[is_known]) / durations[is_known])
        middle = ACTIVITY_LEVEL_COUNT / 2
        levels[is_known] = np.clip(middle + half_octaves, 1, ACTIVITY_LEVEL_COUNT - 1)
    is_change = np.diff(levels, prepend=0) != 0
    return times[is_change], levels[is_change]


def _hash_periods(dwells: Dwells, periods: Periods, tick: float) -> Floats:
    """Hash the dwell times of each period, so that the order of periods has no effect."""
    if not tick or len(periods.starts) < 2:
        return np.zeros(len(dwells.ends))
    indices = np.searchsorted(periods.starts[1:], dwells.observed_since, "right")
    tick_counts = np.floor((dwells.ends - dwells.starts) / tick + 1 / np.pi)
    return np.asarray(np.bincount(indices, np.sqrt(tick_counts + np.pi))[indices] % 1, float)


def build_transitions(history: EventHistory, dwells: Dwells, periods: Periods) -> Transitions:
    """Arrange a ``history``, and shift its ``dwells`` in place."""
    gaps = np.diff(history.times[-(1 << 17) :])
    gaps = np.sort(gaps[gaps > 0])
    # Epoch seconds are rounded to 2e-7, and so are the differences between them.
    rounding = min(1e-6, 1e-4 * np.median(gaps)) + 1e-15 * history.end_time if len(gaps) else 0.0
    ticks, is_pulse = describe_sites(dwells, rounding)
    is_informative = np.column_stack([~is_pulse, np.ones_like(is_pulse)]).ravel()
    times, levels = _quantize_activity(
        *_measure_activity(history.times, history.codes, is_informative)
    )
    ticks = np.maximum(ticks, estimate_tick(gaps[:: 1 + len(gaps) // 4096], rounding))
    phases = _hash_periods(dwells, periods, ticks.max())
    separate_dwells(dwells, periods)
    return Transitions(
        compute_offsets(dwells.ends_with_flip)[dwells.offsets],
        dwells.ends[dwells.ends_with_flip],
        dwells,
        np.zeros(len(dwells.ends), np.bool_),
        phases,
        ticks,
        is_informative,
        periods.shift_starts(times),
        levels,
        history.calendar.day_length if history.calendar else 0.0,
        float(periods.lengths.sum()),
        np.inf if history.calendar else float(periods.lengths.max()),
    )


@inner_kernel
def get_flip_times(feed: Transitions, transition: int) -> Floats:
    return feed.times[feed.offsets[transition] : feed.offsets[transition + 1]]
