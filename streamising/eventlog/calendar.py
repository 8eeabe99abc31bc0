"""The time of day and of the week on the joined time axis, where runs are concatenated."""

from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Floats, Ints

DAY = 86_400.0
WEEK = 7 * DAY


def classify_days(times: Floats, *, in_any_zone: bool) -> Ints:
    """Return equal labels for times with the same expected daily pattern. Time 0 is a Thursday.

    The classes are weekday and weekend. With ``in_any_zone``, only times that are a weekday in
    every time zone share a class, and the rest have one class for each day of the week.
    """
    days = (times / DAY + 3) % 7
    if in_any_zone:
        return np.where((days > 0.5) & (days < 4.5), 7, days).astype(np.int64)
    return (days >= 5).astype(np.int64)


@dataclass
class Calendar:
    """The start of each run with wall-clock times, and the offset that restores its phase."""

    run_starts: list[float] = field(default_factory=list)
    phase_offsets: list[float] = field(default_factory=list)
    units_per_second: float = 1.0
    """Above 1 for epoch milliseconds, microseconds and nanoseconds."""

    @property
    def day_length(self) -> float:
        return DAY * self.units_per_second

    def begin_run(self, start: float, wall_clock: float) -> None:
        previous_offset = self.phase_offsets[-1] if self.phase_offsets else 0.0
        self.run_starts.append(start)
        step = (wall_clock - start - previous_offset) % (WEEK * self.units_per_second)
        self.phase_offsets.append(previous_offset + step)

    def evict_runs_before(self, time: float) -> None:
        while self.run_starts[1:] and self.run_starts[1] < time:
            del self.run_starts[0], self.phase_offsets[0]

    def get_phase_offsets(self, times: Floats) -> Floats:
        """Return what to add to each time so that its remainder modulo a day is the time of day."""
        run_indices = np.maximum(np.searchsorted(self.run_starts, times, "right") - 1, 0)
        return np.array(self.phase_offsets)[run_indices]

    def to_phase_seconds(self, times: Floats) -> Floats:
        """Convert ``times`` to seconds whose remainder modulo ``WEEK`` is the time of the week."""
        return (times + self.get_phase_offsets(times)) / self.units_per_second
