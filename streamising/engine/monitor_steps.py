"""Connects the trigger, silence and chatter tests to the rest of the engine.

The tests read events ahead of the commits and need no decision, so an alert has the time of the
event that revealed it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from streamising.changepoint.faults import Fault, FaultKind, build_stuck_fault
from streamising.engine.state import EngineState
from streamising.monitoring import tuning
from streamising.monitoring.chatter_tracker import ChatterTracker
from streamising.monitoring.episodes import PeriodsBySite
from streamising.monitoring.silence_tracker import Silence
from streamising.monitoring.trials import TriggerKey
from streamising.monitoring.trigger_tracker import TriggerChange
from streamising.results.trigger import Trigger

Alert = Silence | TriggerChange | Fault
Other = TypeVar("Other")


def is_ising_system(state: EngineState) -> bool:
    return state.sites.is_mostly_ising and state.edges.passes_fit_test_so_far


def run_monitors(state: EngineState, end: int) -> Iterator[tuple[float, Alert]]:
    """Scan the events up to position ``end``, and yield each alert with its time."""
    log, caches = state.log, state.caches
    start = max(caches.monitored_position, log.start)
    if start >= end:
        return
    log.order_ties(end)
    caches.monitored_position = end
    is_ising = is_ising_system(state)
    idle_factor = tuning.ISING_IDLE_FACTOR if is_ising else tuning.IDLE_FACTOR
    chatter = state.faults.chatter
    alerts: list[tuple[int, Alert]] = []

    def run_other_scans(start: int, end: int, periods: PeriodsBySite) -> None:
        alerts.extend(state.silence_tracker.scan_events(start, end, idle_factor, periods))
        alerts.extend(_scan_triggers(state, start, end, periods))

    if not state.settings.detect_changes:  # silences still give the check ``stuck``
        list(state.silence_tracker.scan_events(start, end, idle_factor, {}))
        return
    # Each scan sees the chatter that is known at its position, so that batching has no effect.
    periods = chatter.list_periods()
    for position, fault in _scan_chatter(state, start, end, is_ising=is_ising):
        run_other_scans(start, position, periods)
        alerts.append((position, fault))
        start, periods = position, chatter.list_periods()
    run_other_scans(start, end, periods)
    for position, alert in sorted(alerts, key=lambda item: item[0]):
        yield log.get_events(position - 1, position)[0].item(), alert


def _scan_triggers(
    state: EngineState, start: int, end: int, chatter: PeriodsBySite
) -> Iterator[tuple[int, TriggerChange]]:
    for position, change in state.trigger_tracker.scan_events(start, end, chatter):
        _publish_trigger(state, change.key, position)
        if not change.is_recurring:
            yield position, change


def _scan_chatter(
    state: EngineState, start: int, end: int, *, is_ising: bool
) -> Iterator[tuple[int, Fault]]:
    """Leave to the change detector the sites where its model can tell chatter from a change."""
    detector, faults = state.caches.detector, state.faults

    def is_tested(site: int) -> bool:
        return not (site in faults.active_faults or (is_ising and detector.is_monitored(site)))

    tracker = ChatterTracker(faults.chatter, detector.chatter_scan, state.log, state.settings.alpha)
    for position, (site, start_time, rate, end_time) in tracker.scan_events(start, end, is_tested):
        model = state.sites.models[site]
        parameters = model.sites, model.rate_link, model.theta, model.clock
        yield position, Fault("chattering", site, start_time, *parameters, (rate, rate), end_time)


def limit_capacity(state: EngineState, capacity: int) -> int:
    """Reduce the number of reports that may be buffered, while any of them may raise an alert."""
    if state.caches.trigger_scan.keys or state.silences.start_times or state.faults.chatter.rates:
        return min(capacity, max(tuning.MAX_BUFFERED_REPORTS, state.log.site_count))
    return capacity


def publish_changed_triggers(state: EngineState) -> None:
    """The hazard model averages over a change, so give the triggers their values since then."""
    for key in state.trigger_regimes:
        _publish_trigger(state, key, state.log.committed)


def _publish_trigger(state: EngineState, key: TriggerKey, position: int) -> None:
    row = state.arrows.influences.get(key.target, {})
    if influence := row.get(key.source):
        triggers: list[Trigger] = []
        is_replaced = False
        for trigger in influence.triggers:
            if trigger.is_inhibitory or (trigger.source_state, trigger.target_state) != key[2:]:
                triggers.append(trigger)
            elif not is_replaced:  # the old and the new delay may have been fitted separately
                triggers.append(state.trigger_tracker.estimate_current(key, trigger, position))
                is_replaced = True
        row[key.source] = replace(influence, triggers=tuple(triggers))


def get_anomaly(state: EngineState, site: int) -> FaultKind | None:
    if site in state.silences.start_times and state.settings.detect_changes:
        return "stuck"
    if site in state.faults.chatter.start_times and state.settings.detect_changes:
        return "chattering"
    fault = state.faults.active_faults.get(site)
    return fault.kind if fault and fault.kind != "stuck" else None


def build_stuck_faults(state: EngineState) -> list[Fault]:
    """Return a fault for each silent site of an Ising system, so that it is excluded."""
    sites, log = state.sites, state.log
    if not (state.settings.detect_changes and state.edges.passes_fit_test_so_far):
        return []
    skipped_sites = sites.non_ising_sites | sites.excluded_sites | state.faults.active_faults.keys()
    return [
        build_stuck_fault(sites.models[site], log.committed_time - start_time, log)
        for site, start_time in state.silences.start_times.items()
        if site not in skipped_sites and sites.models[site].clock and sites.is_mostly_ising
    ]


def report_stuck_faults(state: EngineState, updates: Iterable[Other]) -> Iterator[Other | Silence]:
    """Replace the updates of stuck faults. A silence ends at the next flip, but its sensor stays
    excluded until its readings fit the model again.
    """
    for update in updates:
        if not (isinstance(update, Fault) and update.kind == "stuck"):
            yield update
        elif update.end_time is None and update.site not in state.silences.start_times:
            yield state.silence_tracker.start_silence(update.site, state.log.committed)
