"""Each transition's rate apart from its triggers: a product of factors for age, level and hour.

The age is the time since the site's latest event, and the level is the rounded sum of its sources'
state effects. All factors are step functions, so they fit any flip rule and any dwell times.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.calendar import DAY, Calendar, classify_days
from streamising.numerics.jit import inline_kernel, scalar_kernel
from streamising.queries.links import Links
from streamising.queries.tuning import AGE_BIN_COUNT, LEVEL_COUNT, MAX_PRECEDENT_COUNT

HOURS_PER_DAY, HOURS_PER_WEEK = 24, 168


class Clock(NamedTuple):
    """A ``Calendar`` for kernels."""

    run_starts: Floats
    phase_offsets: Floats
    hour_length: float
    hour_classes: Ints
    """For each hour of the week, its hour of the day, plus 24 at weekends."""
    class_count: int
    """1 if the times are not wall-clock times."""


class Rates(NamedTuple):
    """Each array has a row for each transition. Counts and times cover the fitted events."""

    age_limits: Floats
    """The end of each range of ages. The last range in use, and those after it, end at infinity."""
    age_rates: Floats
    level_factors: Floats
    hour_factors: Floats
    """By whether the age is long, and by hour class. A burst runs at the same pace at any hour."""
    first_long_ranges: Ints
    """The first range of ages that ends after the mean dwell time."""
    flip_counts: Floats
    exposures: Floats
    """The time in which the transition was possible."""
    surprising_flips: Codes
    """The event indices of the flips with the lowest hazards, from the lowest up."""
    surprising_hazards: Floats
    """Their hazards, and then infinity."""

    @staticmethod
    def allocate(transition_count: int, hour_class_count: int) -> "Rates":
        return Rates(
            np.empty((transition_count, AGE_BIN_COUNT)),
            np.empty((transition_count, AGE_BIN_COUNT)),
            np.empty((transition_count, LEVEL_COUNT)),
            np.empty((transition_count, 2, hour_class_count)),
            np.empty(transition_count, np.int64),
            np.empty(transition_count),
            np.empty(transition_count),
            np.empty((transition_count, MAX_PRECEDENT_COUNT), np.int32),
            np.empty((transition_count, MAX_PRECEDENT_COUNT)),
        )


def build_clock(calendar: Calendar | None) -> Clock:
    if calendar is None or not calendar.run_starts:
        return Clock(np.zeros(1), np.zeros(1), np.inf, np.zeros(1, np.int64), 1)
    hours = np.arange(HOURS_PER_WEEK)
    is_weekend = classify_days((hours + 0.5) * DAY / HOURS_PER_DAY, in_any_zone=False)
    return Clock(
        np.array(calendar.run_starts, float),
        np.array(calendar.phase_offsets, float),
        calendar.day_length / HOURS_PER_DAY,
        hours % HOURS_PER_DAY + HOURS_PER_DAY * is_weekend,
        2 * HOURS_PER_DAY,
    )


@inline_kernel
def locate_hour(clock: Clock, time: float) -> tuple[int, float]:
    """Return the class of the hour that contains ``time``, and the time at which that hour ends."""
    if clock.class_count == 1:
        return 0, np.inf
    run, end = 0, len(clock.run_starts)
    while end - run > 1:
        middle = (run + end) >> 1
        run, end = (middle, end) if clock.run_starts[middle] <= time else (run, middle)
    # The margin keeps the end of an hour, after rounding, out of that hour.
    hour = int((time + clock.phase_offsets[run]) / clock.hour_length + 1e-6)
    end_time = (hour + 1) * clock.hour_length - clock.phase_offsets[run]
    return clock.hour_classes[hour % HOURS_PER_WEEK], end_time


@inline_kernel
def find_age_range(age_limits: Floats, transition: int, age: float) -> int:
    age_range = 0
    while age_limits[transition, age_range] < age:
        age_range += 1
    return age_range


@scalar_kernel
def round_level(field: float, level_step: float) -> int:
    return min(max(int(field / level_step + LEVEL_COUNT / 2), 0), LEVEL_COUNT - 1)


@inline_kernel
def get_level_factor(links: Links, rates: Rates, transition: int, field: float) -> float:
    return float(rates.level_factors[transition, round_level(field, links.level_steps[transition])])
