"""The filters ahead of the encoder: ``hold`` turns point events into pulses, and then ``debounce``
drops states that are too short.

Only report times advance the filters' timers, so the result does not depend on batch boundaries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints, States
from streamising.common.settings import Settings
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.common.types import Site
from streamising.numerics.jit import kernel

ReportArrays = tuple[Floats, Ints, States]
"""Times, site indices and states."""

# In floating point 0.3 - 0.2 < 0.1, but such a state must pass a debounce of 0.1.
_RELATIVE_TOLERANCE = 2 * float(np.finfo(float).eps)


@kernel
def _generate_pulses(
    reports: ReportArrays, active_count: int, hold: float, is_held: Flags
) -> tuple[ReportArrays, Ints, int]:
    """Apply ``hold``. The first ``active_count`` reports are the latest on of each active pulse.

    Return the output reports, the input rows of the pulses still active, and the merged count.
    """
    times, sites, states = reports
    capacity = 2 * len(times)
    new_times, new_sites = np.empty(capacity), np.empty(capacity, np.int64)
    new_states = np.empty(capacity, np.int8)
    last_on_rows = np.full(len(is_held), -1)
    last_on_rows[sites[:active_count]] = np.arange(active_count)
    count = oldest = merged_count = 0
    for k in range(active_count, len(times)):
        while times[oldest] + hold < times[k]:
            if last_on_rows[sites[oldest]] == oldest:
                last_on_rows[sites[oldest]] = -1
                new_times[count], new_sites[count] = times[oldest] + hold, sites[oldest]
                new_states[count] = OFF
                count += 1
            oldest += 1
        site, state = sites[k], states[k]
        extends_pulse = state == ON and last_on_rows[site] >= 0
        last_on_rows[site] = k if state == ON and is_held[site] else -1
        merged_count += extends_pulse
        if not extends_pulse:
            new_times[count], new_sites[count], new_states[count] = times[k], site, state
            count += 1
    output = new_times[:count], new_sites[:count], new_states[:count]
    return output, np.sort(last_on_rows[last_on_rows >= 0]), merged_count


@kernel
def _debounce_reports(
    reports: ReportArrays, debounce: float, now: float, last_reported: States, last_accepted: States
) -> Flags:
    """Return whether each report is accepted, for the prefix that no report after ``now`` affects.

    Update each site's state in ``last_reported`` and, if the report is accepted, ``last_accepted``.
    """
    times, sites, states = reports
    # Only a flip ends a state: one that is followed by unknown may have continued.
    end_times, next_rows = np.full(len(times), np.inf), np.full(len(last_reported), -1)
    for k in range(len(times) - 1, -1, -1):
        next_row, next_rows[sites[k]] = next_rows[sites[k]], k
        if next_row >= 0 and states[next_row] == states[k]:
            end_times[k] = end_times[next_row]
        elif next_row >= 0 and states[next_row] + states[k] == OFF + ON:
            end_times[k] = times[next_row]
    is_accepted = np.empty(len(times), np.bool_)
    for k in range(len(times)):
        if times[k] + debounce > now:
            return is_accepted[:k]
        site, state = sites[k], states[k]
        if state == last_reported[site]:
            is_accepted[k] = state == last_accepted[site]
        else:
            tolerance = min(_RELATIVE_TOLERANCE * (abs(times[k]) + debounce), debounce / 2)
            is_stable = end_times[k] - times[k] >= debounce - tolerance
            is_accepted[k] = state != last_accepted[site] and is_stable
        last_reported[site] = state
        if is_accepted[k]:
            last_accepted[site] = state
    return is_accepted


def _create_empty_reports() -> ReportArrays:
    return np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int8)


def _concatenate_reports(first: ReportArrays, second: ReportArrays) -> ReportArrays:
    join = np.concatenate
    return join([first[0], second[0]]), join([first[1], second[1]]), join([first[2], second[2]])


def _select_reports(reports: ReportArrays, rows: Ints) -> ReportArrays:
    return reports[0][rows], reports[1][rows], reports[2][rows]


@dataclass
class ReportFilters:
    active_pulses: ReportArrays = field(default_factory=_create_empty_reports)
    """The latest on report of each site with an active pulse, oldest first."""
    pending: ReportArrays = field(default_factory=_create_empty_reports)
    """Reports that may still turn out to be bounces, and all later reports."""
    is_held: Flags = field(default_factory=lambda: np.zeros(0, np.bool_))
    last_reported_states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    last_accepted_states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    bounce_count: int = 0
    merged_count: int = 0
    expired_count: int = 0

    @property
    def pending_count(self) -> int:
        return len(self.pending[0])

    def get_safe_capacity(self, output_count: int) -> int:
        """Return a lower bound on the input reports needed to produce ``output_count`` reports."""
        return (output_count - self.pending_count - len(self.active_pulses[0])) // 2

    def filter_reports(
        self, reports: ReportArrays, settings: Settings, names: Sequence[Site]
    ) -> ReportArrays:
        """Filter the run's next ``reports``, and return those that are final, in time order."""
        now = float(reports[0][-1])
        if new_names := names[len(self.is_held) :]:
            self.is_held = np.append(self.is_held, list(map(settings.is_held, new_names)))
            unknown = np.full(len(new_names), UNKNOWN, np.int8)
            self.last_reported_states = np.append(self.last_reported_states, unknown)
            self.last_accepted_states = np.append(self.last_accepted_states, unknown)
        if settings.hold:
            input_count = len(reports[0])
            combined = _concatenate_reports(self.active_pulses, reports)
            reports, active_rows, merged_count = _generate_pulses(
                combined, len(self.active_pulses[0]), float(settings.hold), self.is_held
            )
            self.active_pulses = _select_reports(combined, active_rows)
            self.merged_count += merged_count
            self.expired_count += len(reports[0]) + merged_count - input_count
        if not settings.debounce:
            return reports
        self.pending = _concatenate_reports(self.pending, reports)
        return self.release_pending(settings, now)

    def release_pending(self, settings: Settings, now: float = math.inf) -> ReportArrays:
        """Return the accepted pending reports. By default, assume that the last states persist."""
        if not (settings.debounce and self.pending_count):
            return _create_empty_reports()
        reports, last_states = self.pending, (self.last_reported_states, self.last_accepted_states)
        is_accepted = _debounce_reports(reports, float(settings.debounce), now, *last_states)
        self.pending = _select_reports(reports, np.arange(len(is_accepted), len(reports[0])))
        self.bounce_count += len(is_accepted) - int(is_accepted.sum())
        return _select_reports(reports, np.flatnonzero(is_accepted))

    def end_run(self, settings: Settings) -> ReportArrays:
        """Release the pending reports and reset all sites. Active pulses get no off report."""
        reports = self.release_pending(settings)
        self.active_pulses, self.is_held = _create_empty_reports(), self.is_held[:0]
        self.last_reported_states = self.last_reported_states[:0]
        self.last_accepted_states = self.last_accepted_states[:0]
        return reports

    def interrupt(self, settings: Settings, now: float) -> ReportArrays:
        """Reset before a settings change. Held sites become unknown, or they could stay on."""
        sites = self.active_pulses[1]
        self.expired_count += len(sites)
        unknown_reports = np.full(len(sites), now), sites, np.full(len(sites), UNKNOWN, np.int8)
        return _concatenate_reports(self.end_run(settings), unknown_reports)
