"""Turns detected changes into commands for the engine, and reports each change only once.

The methods are generators. They read the state that their commands change, so the caller must apply
each command before it takes the next.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from streamising.changepoint import commands, tuning
from streamising.changepoint.change_test import ChangePoint, Outcome
from streamising.changepoint.detector import ChangeCandidate, ChangeDetector
from streamising.changepoint.fault_tracker import FaultTracker
from streamising.changepoint.faults import Fault
from streamising.common.settings import Settings
from streamising.eventlog.log import EventLog
from streamising.inference.site_models import SiteTable
from streamising.regression.site_model import compute_asymmetry_z, compute_difference_z

DetectedChange = ChangePoint | Fault
TrackerOutput = Iterator[commands.Command | DetectedChange]
"""Commands to apply, and changes to report."""


@dataclass
class CouplingChange:
    """The latest change of a site's couplings."""

    merge_until: float
    """A change before this time is part of the same event."""
    covariate_count: int
    asymmetric_sites: list[int]
    """The covariates whose two directions already disagreed, as for a one-way influence."""
    pair_count: int = 0
    is_fully_reported: bool = False


@dataclass
class ValueRange:
    """The values that a site's field or log clock has had."""

    low: float
    high: float
    change_count: int = 0
    last_change_time: float = 0.0


@dataclass
class ChangeHistory:
    coupling_changes: dict[int, CouplingChange] = field(default_factory=dict)
    field_ranges: dict[int, ValueRange] = field(default_factory=dict)
    clock_ranges: dict[int, ValueRange] = field(default_factory=dict)


@dataclass
class ChangeTracker:
    """The only writer of ``history``. It only reads ``sites`` and ``log``."""

    history: ChangeHistory
    faults: FaultTracker
    sites: SiteTable
    log: EventLog
    settings: Settings

    def evaluate_candidates(
        self,
        detector: ChangeDetector,
        run_test: Callable[[ChangeCandidate], DetectedChange | Outcome],
    ) -> TrackerOutput:
        """Test the detector's candidates, and yield at most one change per neighbourhood."""
        handled_sites, faulty_sites = set[int](), self.faults.active_faults.keys()
        for candidate in [*detector.list_candidates(), *detector.pop_scheduled_candidates()]:
            sites = candidate.site, candidate.partner
            if any(k in handled_sites or k in self.faults.chatter.start_times for k in sites):
                continue
            yield from self._skip_past_chatter(sites)
            result = run_test(candidate)
            if isinstance(result, Outcome) and (
                candidate.is_scheduled or detector.defer_to_schedule(candidate)
            ):
                continue
            if result is Outcome.INCONCLUSIVE:
                detector.start_cooldown(candidate)
            elif isinstance(result, Outcome):
                detector.raise_limits(candidate, above_current=result is Outcome.NOT_ROBUST)
            elif isinstance(result, Fault):
                if result.site not in handled_sites and result.site not in faulty_sites:
                    yield result
                    handled_sites.update(result.model_sites)
            elif not faulty_sites.isdisjoint(result.sites):
                detector.raise_limits(candidate, above_current=False)  # left to the recovery check
            elif result.parameter in ("field", "clock") and self._record_value(result):
                yield commands.StartRegime(result.sites[0], None)
                detector.raise_limits(candidate, above_current=True)
            elif handled_sites.isdisjoint(result.sites):
                yield result
                handled_sites.update(self._list_affected_sites(result))

    def _skip_past_chatter(self, sites: tuple[int, int]) -> TrackerOutput:
        """Start a regime after each site's latest chatter, whose end would look like a change."""
        for site in sites:
            for _, end_time in self.faults.chatter.past_periods.get(site, [])[-1:]:
                if end_time > max(self.sites.regime_starts.get(site, 0.0), self.log.start_time):
                    yield commands.StartRegime(site, end_time)

    def _record_value(self, change: ChangePoint) -> bool:
        """Record a change of a field or clock, and return whether it is a recurring one."""
        ranges, before, after = self.history.field_ranges, change.before, change.after
        if change.parameter == "clock":
            ranges, (before, after) = self.history.clock_ranges, np.log([before, after]).tolist()
        site, window_start = change.sites[0], self.settings.get_window_start(change.change_time)
        if site not in ranges or ranges[site].last_change_time < window_start:
            ranges[site] = ValueRange(before, before)
        values = ranges[site]
        tolerance = (values.high - values.low) / 2 + 2 * change.error
        is_in_range = values.low - tolerance < after < values.high + tolerance
        values.low, values.high = min(values.low, before, after), max(values.high, before, after)
        values.change_count, values.last_change_time = values.change_count + 1, change.change_time
        return is_in_range and values.change_count > tuning.MAX_RECURRING_CHANGES

    def handle_change(self, change: DetectedChange) -> TrackerOutput:
        """Discard the evidence that ``change`` makes stale. The detector must be paused."""
        if isinstance(change, ChangePoint):
            yield from self._handle_change_point(change)
        elif change.end_time is None and change.site in self.faults.active_faults:
            self.faults.update_fault(change)
            yield change
        else:
            yield from self._handle_fault(change)

    def _handle_fault(self, fault: Fault) -> TrackerOutput:
        """Suspend an uninformative sensor with its edges frozen. Relearn any other."""
        site, neighbours = fault.site, self.sites.list_included_sites(fault.model_sites[1:])
        affected_sites, changes = [site, *neighbours], self.history.coupling_changes
        yield commands.ResetDetector(affected_sites)
        time = fault.start_time if fault.end_time is None else fault.end_time
        for k in neighbours:
            changes[k] = CouplingChange(2 * self.log.committed_time - time, 0, [], 0, True)
        if fault.end_time is None:
            fault = self.faults.open_fault(fault, self.log)
        else:
            self.faults.close_fault(site, fault.end_time, self.log)
            changes.pop(site, None)
        yield commands.SetFaultNeighbours(site, neighbours if fault.end_time is None else None)
        if fault.suppressed_until is None:
            yield fault
        if not fault.is_uninformative:
            if fault.end_time != fault.start_time:
                yield commands.ResetEdges(ChangePoint("links", (site,), time), affected_sites)
                yield commands.DropEvidence(affected_sites, time)
        elif fault.end_time is None:
            yield commands.SuspendSensor(site)
        else:
            yield commands.RestoreSensor(site)
            yield commands.DropEvidence(affected_sites, time)

    def _handle_change_point(self, change: ChangePoint) -> TrackerOutput:
        sites, time = self._list_affected_sites(change), change.change_time
        yield commands.ResetDetector(sites)
        if change.parameter in ("field", "clock"):
            yield commands.StartRegime(sites[0], time)
            previous = self.history.coupling_changes.get(sites[0])
            if not (previous and previous.is_fully_reported and time < previous.merge_until):
                yield change
            return
        yield from self._record_coupling_change(change)
        if change.parameter != "links" or self._get_evidence_start(change.sites[0]) < time:
            yield commands.DropEvidence(sites, time)
            yield commands.ResetEdges(change, sites)

    def propagate_changes(self) -> TrackerOutput:
        """Extend earlier changes to sites that could not be shown to share them at the time.

        If the fit since a change contradicts the fit to all flips, the older flips are dropped.
        """
        for site, start_time in list(self.log.evidence_starts.items()):
            previous = self.history.coupling_changes.get(site)
            time = float(np.nextafter(start_time, -np.inf))
            for k in self._list_asymmetric_sites(site):
                is_stale = self._get_evidence_start(k) < start_time
                if is_stale and previous and k not in previous.asymmetric_sites:
                    yield commands.DropEvidence([k], time)
                    changes = self._record_coupling_change(ChangePoint("coupling", (site,), time))
                    yield from (change for change in changes if change.parameter == "links")
        for site, start_time in self.sites.regime_starts.items():
            model = self.sites.models[site]
            if model.current_regime and start_time > self._get_evidence_start(site):
                recent_scores = model.current_regime.covariate_scores.items()
                z = (compute_difference_z(model.covariate_scores[k], s) for k, s in recent_scores)
                if any(value > tuning.STALE_EVIDENCE_Z for value in z):
                    yield commands.DropEvidence([site], start_time)
        if self.log.evidence_starts:
            yield from self._handle_global_change()

    def _handle_global_change(self) -> TrackerOutput:
        """If a third of the sites changed at once, drop the older evidence of the rest too."""
        now, site_count = self.log.committed_time, self.log.site_count
        latest = max(self.log.evidence_starts.values())
        times = [t for t in self.log.evidence_starts.values() if latest - t <= now - latest]
        is_recent = any(c.merge_until > now for c in self.history.coupling_changes.values())
        min_count = max(site_count / 3, tuning.MIN_GLOBAL_CHANGE_SITES)
        if is_recent and min_count <= len(times) < site_count:
            earliest = min(times)
            other_sites = [k for k in range(site_count) if self._get_evidence_start(k) < earliest]
            yield commands.DropEvidence(other_sites, float(np.median(times)))
            for site, fault in self.faults.active_faults.items():
                if not fault.is_uninformative:
                    yield commands.SetFaultNeighbours(site, [])

    def _record_coupling_change(self, change: ChangePoint) -> list[ChangePoint]:
        """Record ``change``, and return what to report: itself, a rewiring, or nothing."""
        records, reported = self.history.coupling_changes, change
        for site in change.sites:
            if site not in records or records[site].merge_until < change.change_time:
                until = 2 * self.log.committed_time - change.change_time
                count = len(self.sites.models[site].sites) - 1
                records[site] = CouplingChange(until, count, self._list_asymmetric_sites(site))
        if any(records[site].is_fully_reported for site in change.sites):
            return []
        for site in change.sites:
            records[site].pair_count += 1
            min_count = max(tuning.REWIRING_PAIR_COUNT, records[site].covariate_count / 2)
            if change.parameter == "links" or records[site].pair_count >= min_count:
                records[site].is_fully_reported = True
                reported = replace(change, parameter="links", sites=(site,))
        return [reported]

    def _get_evidence_start(self, site: int) -> float:
        return self.log.evidence_starts.get(site, -math.inf)

    def _list_asymmetric_sites(self, site: int) -> list[int]:
        models, max_z = self.sites.models, tuning.STALE_EVIDENCE_Z
        model = models[site]
        return [k for k in model.sites[1:] if compute_asymmetry_z(model, models[k]) > max_z]

    def _list_affected_sites(self, change: ChangePoint) -> list[int]:
        if change.parameter != "links":
            return list(change.sites)
        return self.sites.list_included_sites(self.sites.models[change.sites[0]].sites)
