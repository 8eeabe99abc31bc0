"""Decides when a decision is due. The schedule counts events, so batching has no effect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamising.changepoint.change_tracker import DetectedChange
from streamising.common.arrays import Codes
from streamising.engine import tuning
from streamising.engine.decision import EngineUpdate, confirm_changes, run_decision
from streamising.engine.monitor_steps import limit_capacity, run_monitors
from streamising.engine.state import EngineState
from streamising.inference.edge_tracker import IndexedUpdate
from streamising.inference.tuning import LARGE_SITE_COUNT

Decision = tuple[float, list[EngineUpdate]]
"""The time of a decision, and its updates."""


@dataclass
class DecisionSchedule:
    """Positions are those of the event log."""

    next_position: int = tuning.MIN_DECISION_INTERVAL
    next_time: float = math.inf
    """The time by which the window has moved enough to decide, however few the events."""
    last_flush: tuple[int, float] | None = None
    """The position and time of the latest flush."""
    last_change_position: int = 0
    """Decisions are more frequent after a change."""


class DecisionScheduler:
    def __init__(self, state: EngineState, schedule: DecisionSchedule) -> None:
        self._state, self._log, self.schedule = state, state.log, schedule

    def get_capacity(self) -> int:
        """Return how many more events can be appended before any work is due."""
        position = self._get_due_position()
        position = min(position, self._state.get_next_evaluation() or position)
        return limit_capacity(self._state, position - self._log.end)

    def _get_due_position(self) -> int:
        log, schedule, size = self._log, self.schedule, 0
        if log.site_count <= LARGE_SITE_COUNT:
            size = min(tuning.MAX_COMMIT_SIZE, (schedule.next_position - log.committed) // 2)
        size = max(size, tuning.MIN_COMMIT_SIZE, tuning.COMMIT_SIZE_PER_SITE * log.site_count)
        position = min(schedule.next_position, log.committed + size)
        position = min(position, self._state.faults.next_check_position or position)
        end = self._find_position(schedule.next_time) if schedule.next_time < math.inf else log.end
        if end < log.end:
            position = min(position, end + 1)
        return max(position, log.committed + 1)

    def _find_position(self, time: float) -> int:
        """Return the position of the first uncommitted event at or after ``time``."""
        log = self._log
        return log.committed + int(np.searchsorted(log.get_events(log.committed, log.end)[0], time))

    def _find_tie(self, position: int, now: float) -> tuple[int, float] | None:
        """Return the end and time of the tie with the event before ``position``, if complete."""
        log, limit = self._log, position + tuning.MAX_TIE_LENGTH
        if position > log.end:
            return None
        times = log.get_events(position - 1, min(log.end, limit))[0]
        time = float(times[0])
        end = position - 1 + int(np.searchsorted(times, time, "right"))
        return None if time == now and end < limit else (end, time)

    def _find_open_tie(self, now: float) -> int:
        """Return the start of the log's last tie, which deferred reports or a gap may extend."""
        log = self._log
        if now == math.inf or log.end == log.committed:
            return log.end
        return self._find_position(log.get_events(log.end - 1, log.end)[0].item())

    def iter_alerts(self, position: int) -> Iterator[Decision]:
        """Run the trigger and silence tests up to ``position``."""
        return ((time, [alert]) for time, alert in run_monitors(self._state, position))

    def iter_decisions(self, now: float) -> Iterator[Decision]:
        """Process events, and yield the due alerts and decisions. ``now`` is the newest time."""
        state, log, schedule = self._state, self._log, self.schedule
        while True:
            position = self._get_due_position()
            tie = self._find_tie(position, now)
            complete_position = tie[0] if tie else self._find_position(now)
            crossing = state.run_detector(min(position, complete_position), complete_position)
            if crossing:
                tie = self._find_tie(crossing, now) or tie
            if not tie:
                yield from self.iter_alerts(min(position, self._find_open_tie(now)))
                return
            yield from self.iter_alerts(min(tie[0], complete_position))
            site_count, time = log.site_count, tie[1]
            state.commit_events(min(tie[0], complete_position), time)
            if log.site_count > site_count > 0:  # however stable the rest is, new sites are unknown
                interval = self._clip_interval(int(tuning.GROWTH * log.retained_count))
                schedule.next_position = min(schedule.next_position, log.committed + interval)
            changes = confirm_changes(state) if crossing else []
            if log.committed >= (state.faults.next_check_position or math.inf):
                changes = [*state.faults.check_recovery(state.histories, state.edges), *changes]
            if changes or log.committed >= schedule.next_position or time >= schedule.next_time:
                yield time, self._decide(changes, is_flush=False)

    def end_run(self, now: float, reset_codes: Codes) -> None:
        """Log the events that reset the sites, apart from either run's events at time ``now``."""
        log = self._log
        if log.end:
            log.run_end_times = log.run_end_times[1], now
            self._state.commit_events(log.end, now)
            self._state.append_events(np.full(len(reset_codes), now), reset_codes)
            self._state.commit_events(log.end, now)

    def flush(self, now: float) -> Decision | None:
        """Decide on all events, unless nothing has changed since the last flush."""
        state, end = self._state, self._log.end
        if not end or (state.last_diagnosis_position and self.schedule.last_flush == (end, now)):
            return None
        state.commit_events(end, now)
        self.schedule.last_flush = end, now
        changes = state.faults.check_recovery(state.histories, state.edges)
        return now, self._decide(changes, is_flush=True)

    def invalidate_flush(self) -> None:
        self.schedule.last_flush = None

    def _decide(self, changes: list[DetectedChange], *, is_flush: bool) -> list[EngineUpdate]:
        state, log, schedule = self._state, self._log, self.schedule
        updates = run_decision(state, changes, is_flush=is_flush)
        if changes and log.evidence_starts:
            times = log.get_events(log.start, log.committed)[0]
            index = int(np.searchsorted(times, max(log.evidence_starts.values())))
            schedule.last_change_position = log.start + index
        has_new_status = any(isinstance(u, IndexedUpdate) and u.kind != "refined" for u in updates)
        is_mature = log.retained_count > tuning.STABLE_FLIPS_PER_SITE * log.site_count
        is_stable = is_mature and state.edges.passes_fit_test and not (has_new_status or changes)
        is_idle = is_stable and self._can_idle()
        interval = self._compute_interval(is_stable=is_stable, is_idle=is_idle)
        schedule.next_position, schedule.next_time = log.committed + interval, math.inf
        if (window := state.settings.window) and state.edges.list_edges():
            fraction = 1.0 if is_idle else tuning.MAX_WINDOW_FRACTION
            schedule.next_time = log.committed_time + fraction * window
        return updates

    def _can_idle(self) -> bool:
        """Return whether the next decision can wait for as many events again as are retained."""
        state = self._state
        if state.log.start and not state.settings.detect_changes:
            return False
        edges = state.edges.candidates.values()
        return not any(edge.z > tuning.PROMISING_Z for edge in edges if not edge.is_confirmed)

    def _compute_interval(self, *, is_stable: bool, is_idle: bool) -> int:
        """Return the events until the next decision: more where it costs much or gains little."""
        state, log, edges = self._state, self._log, self._state.edges
        growth, change_age = tuning.GROWTH, log.committed - self.schedule.last_change_position
        is_costly = log.site_count > tuning.MEDIUM_SITE_COUNT or edges.is_dense(log.site_count)
        if state.caches.screen.scope.is_blockwise(log.site_count):
            growth = tuning.BLOCKWISE_GROWTH
        elif is_stable:
            growth = tuning.STABLE_GROWTH
        elif is_costly and edges.passes_fit_test:
            growth = tuning.MEDIUM_GROWTH
        if is_idle or (state.settings.candidates and log.site_count >= tuning.HUGE_SITE_COUNT):
            return self._clip_interval(min(log.retained_count, change_age))
        return self._clip_interval(min(int(growth * log.retained_count), change_age // 2))

    def _clip_interval(self, interval: int) -> int:
        site_count = self._log.site_count
        size_class = 1 + (site_count > tuning.MEDIUM_SITE_COUNT) + (site_count > LARGE_SITE_COUNT)
        low = tuning.MIN_INTERVAL_PER_SITE * size_class * site_count
        high = tuning.MAX_INTERVAL_PER_SITE * site_count
        return max(min(interval, high), low, tuning.MIN_DECISION_INTERVAL)
