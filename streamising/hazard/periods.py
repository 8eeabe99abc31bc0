"""Moves periods of uninterrupted observation apart, so that no lag reaches from one into another.

The result then does not depend on the order of runs. Times with a time of day are put in phase
instead, so that the same time on another day can be found.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.eventlog.calendar import Calendar
from streamising.hazard.dwells import Dwells
from streamising.hazard.tuning import FLANK_FACTOR


class Periods(NamedTuple):
    starts: Floats
    lengths: Floats
    shifts: Floats

    def shift_starts(self, times: Floats) -> Floats:
        """Shift ``times``. One on a boundary belongs to the later period."""
        return times + self.shifts[np.searchsorted(self.starts[1:], times, "right")]

    def shift_ends(self, times: Floats) -> Floats:
        return times + self.shifts[np.searchsorted(self.starts[1:], times, "left")]


def merge_intervals(starts: Floats, ends: Floats) -> Floats:
    """Return (start, end) rows that cover the intervals. Those that only touch stay apart."""
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    is_first = np.append(True, starts[1:] >= ends[:-1])[: len(starts)]
    return np.column_stack([starts[is_first], ends[np.roll(is_first, -1)]])


def find_periods(dwells: Dwells, calendar: Calendar | None) -> Periods:
    is_last = ~dwells.ends_with_flip | np.append(np.diff(dwells.observed_since) != 0, True)
    starts, ends = merge_intervals(dwells.observed_since[is_last], dwells.ends[is_last]).T
    lengths = ends - starts
    if calendar:
        return Periods(starts, lengths, calendar.get_phase_offsets(starts))
    gaps = (FLANK_FACTOR + 1) * np.maximum(lengths[1:], lengths[:-1])
    return Periods(starts, lengths, np.append(0.0, gaps.cumsum()))


def separate_dwells(dwells: Dwells, periods: Periods) -> None:
    if periods.shifts.any():
        indices = np.searchsorted(periods.starts[1:], dwells.observed_since, "right")
        for times in (dwells.starts, dwells.ends, dwells.observed_since):
            times += periods.shifts[indices]
