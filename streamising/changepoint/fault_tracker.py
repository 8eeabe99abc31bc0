"""The registry of active sensor faults, and the schedule of their recovery checks."""

from dataclasses import dataclass, field, replace

from streamising.changepoint import tuning
from streamising.changepoint.change_test import ChangePoint
from streamising.changepoint.faults import Fault, find_chatter, find_recovery_time
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import EventLog
from streamising.inference.edge_table import EdgeTable
from streamising.monitoring.chatter_tracker import ChatterTable


@dataclass
class FaultTracker:
    active_faults: dict[int, Fault] = field(default_factory=dict)
    longest_durations: dict[int, list[float]] = field(default_factory=dict)
    """Of each sensor's past faults, in ascending order."""
    next_check_position: int | None = None
    chatter: ChatterTable = field(default_factory=ChatterTable)
    """The chatter that is found without an Ising model. ``ChatterTracker`` writes it."""

    def check_recovery(
        self, histories: HistoryCache, edges: EdgeTable
    ) -> list[ChangePoint | Fault]:
        """Return the faults that ended, are no longer suppressed, or proved to be another kind."""
        changes: list[ChangePoint | Fault] = []
        now = histories.log.committed_time
        for site, fault in self.active_faults.items():
            if (end_time := find_recovery_time(fault, histories)) is not None:
                changes.append(replace(fault, end_time=end_time))
            elif fault.kind == "stuck" and (chatter := find_chatter(fault, histories)):
                changes.append(chatter)
            elif fault.suppressed_until is not None and fault.suppressed_until < now:
                changes.append(fault)
            elif not fault.is_uninformative and _has_new_edge(fault, edges):
                changes.append(replace(fault, end_time=fault.start_time))
                changes.append(ChangePoint("links", (site,), fault.start_time))
        self._schedule_recovery_check(histories.log)
        return changes

    def open_fault(self, fault: Fault, log: EventLog) -> Fault:
        """Register and return ``fault``. A sensor's third or later fault starts suppressed."""
        durations = self.longest_durations.get(fault.site, [])
        if len(durations) == tuning.FAULT_HISTORY_LENGTH:
            fault = replace(fault, suppressed_until=fault.start_time + 2 * durations[-1])
        self.active_faults[fault.site] = replace(fault, detection_position=log.committed)
        self._schedule_recovery_check(log)
        return fault

    def update_fault(self, fault: Fault) -> None:
        """Replace the site's active fault with ``fault``, and end its suppression."""
        self.active_faults[fault.site] = replace(fault, suppressed_until=None)

    def close_fault(self, site: int, end_time: float, log: EventLog) -> None:
        """Remove the active fault of ``site`` and record its duration."""
        fault = self.active_faults.pop(site)
        durations = [*self.longest_durations.get(site, []), end_time - fault.start_time]
        self.longest_durations[site] = sorted(durations)[-tuning.FAULT_HISTORY_LENGTH :]
        self._schedule_recovery_check(log)

    def _schedule_recovery_check(self, log: EventLog) -> None:
        shortest, longest = (count * log.site_count for count in tuning.RECOVERY_CHECK_INTERVALS)
        ages = [log.committed - fault.detection_position for fault in self.active_faults.values()]
        interval = min(max(min(ages, default=0) // 16, shortest), longest)
        self.next_check_position = log.committed + interval if ages else None


def _has_new_edge(fault: Fault, edges: EdgeTable) -> bool:
    old_sites = set(fault.model_sites)
    return any(fault.site in pair and not old_sites.issuperset(pair) for pair in edges.list_edges())
