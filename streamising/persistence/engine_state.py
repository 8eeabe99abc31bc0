"""Converts between the engine's runtime state and its durable schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from msgspec.structs import astuple

from streamising.arrows.arrow_tracker import ArrowTable
from streamising.arrows.triangles import SharedEvent
from streamising.changepoint.change_tracker import ChangeHistory, CouplingChange, ValueRange
from streamising.changepoint.fault_tracker import FaultTracker
from streamising.changepoint.faults import Fault
from streamising.common.settings import Settings
from streamising.common.states import OFF, UNKNOWN
from streamising.engine.state import EngineState
from streamising.eventlog.calendar import Calendar
from streamising.eventlog.log import EventLog
from streamising.hazard.influence import Influence
from streamising.inference.duplicates import DuplicatePair
from streamising.inference.edge_table import EdgeCandidate, EdgeTable, Rejection
from streamising.inference.exclusions import Exclusions
from streamising.inference.pair_tests import PairTestResult
from streamising.inference.site_models import SiteTable
from streamising.inference.tag_groups import TagGroup, TagTable
from streamising.latent.explanation import Driver
from streamising.latent.tracker import DriverTable
from streamising.persistence import schema
from streamising.persistence.monitoring_state import dump_monitoring, load_monitoring
from streamising.regression.dwell_diagnostics import DwellDiagnosis
from streamising.regression.effects import LogRatio
from streamising.regression.fit import FIELD
from streamising.regression.site_model import SiteModel
from streamising.results.trigger import Trigger

Key = TypeVar("Key")
Old = TypeVar("Old")
New = TypeVar("New")


def _map_values(convert: Callable[[Old], New], items: Mapping[Key, Old]) -> dict[Key, New]:
    return {key: convert(value) for key, value in items.items()}


def dump_engine(state: EngineState) -> schema.Engine:
    history, diagnoses = state.changes, state.dwell_diagnoses
    return schema.Engine(
        _dump_log(state.log),
        [_dump_model(model) for model in state.sites.models],
        state.sites.excluded_sites,
        state.sites.regime_starts,
        _dump_edge_table(state.edges, state.exclusions),
        {site: _map_values(_dump_arrow, row) for site, row in state.arrows.influences.items()},
        state.decided_flip_counts,
        state.decided_states,
        [
            schema.DwellDiagnosis(item.site, item.kind, item.state, item.magnitude)
            for item in diagnoses
        ],
        _map_values(_dump_coupling_change, history.coupling_changes),
        _map_values(_dump_range, history.field_ranges),
        _map_values(_dump_range, history.clock_ranges),
        _map_values(_dump_fault, state.faults.active_faults),
        state.faults.longest_durations,
        state.sites.non_ising_sites,
        state.arrows.simultaneous_pairs,
        [_dump_driver(driver) for driver in state.drivers.drivers],
        monitoring=dump_monitoring(state),
        shared_events=[_dump_shared_event(event) for event in state.arrows.shared_events],
    )


def load_engine(stored: schema.Engine, settings: Settings, names: Sequence[object]) -> EngineState:
    """Build the engine from its durable state, and rebuild its caches."""
    models = [_load_model(model) for model in stored.models]
    table = stored.edge_table
    duplicates = _map_values(_load_duplicate, table.duplicates)
    tags = TagTable(_map_values(lambda group: TagGroup(*astuple(group)), table.tag_groups))
    arrows = {site: _map_values(_load_arrow, row) for site, row in stored.arrows.items()}
    shared_events = [SharedEvent(*astuple(event)) for event in stored.shared_events]
    state = EngineState(
        settings=settings,
        log=_load_log(stored.log, settings),
        sites=SiteTable(
            models, stored.excluded_sites, stored.regime_starts, stored.non_ising_sites
        ),
        edges=_load_edge_table(table),
        exclusions=Exclusions(duplicates, table.duplicate_deadlines, table.fault_neighbours, tags),
        arrows=ArrowTable(arrows, stored.simultaneous_pairs, shared_events=shared_events),
        drivers=DriverTable([Driver(*astuple(driver)) for driver in stored.drivers]),
        changes=ChangeHistory(
            coupling_changes=_map_values(_load_coupling_change, stored.coupling_changes),
            field_ranges=_map_values(_load_range, stored.field_ranges),
            clock_ranges=_map_values(_load_range, stored.clock_ranges),
        ),
        faults=FaultTracker(
            active_faults=_map_values(_load_fault, stored.faults),
            longest_durations=stored.fault_durations,
            next_check_position=stored.log.committed if stored.faults else None,
        ),
        dwell_diagnoses=[
            DwellDiagnosis(item.site, item.kind, item.state, item.size)
            for item in stored.dwell_diagnoses
            if item.kind != "stuck"
        ],
        decided_flip_counts=stored.decided_flip_counts,
        decided_states=stored.decided_states,
    )
    state.edge_tracker.set_adjusted_couplings(state.drivers.get_adjusted_links())
    load_monitoring(stored, state)
    state.rebuild_caches(names)
    return state


def _dump_driver(driver: Driver) -> schema.Driver:
    estimates = driver.couplings, driver.mean_dwell, driver.evidence
    flags = driver.has_bursts, driver.is_confirmed
    return schema.Driver(*estimates, driver.clearest_pair, driver.links, *flags)


def _dump_shared_event(event: SharedEvent) -> schema.SharedEvent:
    return schema.SharedEvent(event.couplings, event.max_delay, event.evidence, event.is_confirmed)


def _dump_log(log: EventLog) -> schema.EventLog:
    """Convert a trimmed ``log``, whose buffers contain exactly the retained events."""
    events = log.time_buffer, log.code_buffer, log.start, log.committed, log.ordered
    calendar = None
    if runs := log.calendar:
        calendar = schema.Calendar(runs.run_starts, runs.phase_offsets, runs.units_per_second)
    times = log.start_time, log.committed_time, log.run_end_times, calendar
    counts = log.states, log.flips_added, log.flips_expired, log.evicted_flip_count
    by_site = log.evidence_starts, log.flips_before_start, log.over_quota_flip_counts
    return schema.EventLog(*events, *times, *counts, *by_site)


def _load_log(stored: schema.EventLog, settings: Settings) -> EventLog:
    calendar = stored.calendar
    return EventLog(
        initial_state=OFF if settings.initial else UNKNOWN,
        event_budget=settings.get_event_budget(len(stored.states)),
        time_buffer=stored.times,
        code_buffer=stored.codes,
        buffer_start=stored.start,
        start=stored.start,
        committed=stored.committed,
        ordered=stored.ordered,
        end=stored.start + len(stored.times),
        start_time=stored.start_time,
        committed_time=stored.committed_time,
        run_end_times=stored.run_end_times,
        calendar=Calendar(*astuple(calendar)) if calendar else None,
        states=stored.states,
        flips_added=stored.flips_added,
        flips_expired=stored.flips_expired,
        evicted_flip_count=stored.evicted_flip_count,
        over_quota_flip_counts=stored.over_quota_flip_counts,
        evidence_starts=stored.evidence_starts,
        flips_before_start=stored.flips_before_start,
    )


def _dump_model(model: SiteModel) -> schema.SiteModel:
    regime = model.current_regime
    return schema.SiteModel(
        *(model.link, model.clock, model.field_estimate),
        *(model.sites, model.rate_link, model.is_polled),
        *(model.field_information, model.conditional_variance, model.covariate_scores),
        model.published_interval,
        schema.SiteEstimate(regime.link, regime.clock, regime.field_estimate) if regime else None,
    )


def _load_model(stored: schema.SiteModel) -> SiteModel:
    model = SiteModel(
        sites=stored.sites,
        theta=np.zeros(FIELD + len(stored.sites)),
        rate_link=stored.rate_link,
        is_polled=stored.is_polled,
        field_information=stored.field_information,
        conditional_variance=stored.conditional_variance,
        covariate_scores=stored.covariate_scores,
        published_interval=stored.published_interval,
    )
    model.link, model.clock, model.field_estimate = stored.link, stored.clock, stored.field_estimate
    if estimate := stored.current_regime:
        model.current_regime = regime = replace(model)
        regime.link, regime.clock = estimate.link, estimate.clock
        regime.field_estimate = estimate.field_estimate
    return model


def _dump_edge_table(table: EdgeTable, exclusions: Exclusions) -> schema.EdgeTable:
    return schema.EdgeTable(
        _map_values(_dump_edge, table.candidates),
        {
            pair: schema.Rejection(item.retest_deadline, item.retest_z, item.max_coupling, item.z)
            for pair, item in table.rejections.items()
        },
        table.retraction_counts,
        table.initial_site_count,
        _map_values(_dump_duplicate, exclusions.duplicates),
        exclusions.retest_deadlines,
        {site: _map_values(_dump_edge, edges) for site, edges in table.suspended_edges.items()},
        exclusions.fault_neighbours,
        table.pass_rate,
        table.max_pass_rate,
        _map_values(_dump_tag_group, exclusions.tags.groups),
    )


def _load_edge_table(stored: schema.EdgeTable) -> EdgeTable:
    suspended = stored.suspended_edges
    return EdgeTable(
        candidates=_map_values(_load_edge, stored.edges),
        rejections={
            pair: Rejection(item.retest_deadline, item.reopening_z, item.max_coupling, item.z)
            for pair, item in stored.rejections.items()
        },
        retraction_counts=stored.retraction_counts,
        initial_site_count=stored.initial_site_count,
        suspended_edges={site: _map_values(_load_edge, edges) for site, edges in suspended.items()},
        pass_rate=stored.pass_rate,
        max_pass_rate=stored.max_pass_rate,
    )


def _dump_edge(edge: EdgeCandidate) -> schema.Edge:
    test = edge.test_result
    checks = test.robust_z, test.fits_model, test.inflation, test.drift, test.by_day
    result = schema.PairTest(test.score, test.information, test.usable_flips, test.polled, *checks)
    evidence = edge.score, edge.information, edge.max_evidence, edge.cycle_agreement
    status = edge.retest_deadline, edge.is_confirmed, edge.was_confirmed, edge.published_interval
    return schema.Edge(result, *evidence, *status, edge.coupling_bound, edge.is_noise_artifact)


def _load_edge(stored: schema.Edge) -> EdgeCandidate:
    test = stored.test_result
    checks = test.robust_z, test.fits_model, test.inflation, test.drift, test.seasonal_estimate
    result = PairTestResult(test.score, test.information, test.usable_flips, test.polled, *checks)
    edge = EdgeCandidate(stored.score, stored.information, stored.max_evidence, test_result=result)
    edge.fitted_coupling, edge.fitted_z, edge.cycle_agreement = edge.coupling, edge.z, stored.cycles
    edge.is_confirmed, edge.was_confirmed = stored.confirmed, stored.was_confirmed
    edge.published_interval, edge.coupling_bound = stored.published_interval, stored.coupling_bound
    edge.retest_deadline, edge.is_noise_artifact = stored.retest_deadline, stored.is_noise_artifact
    return edge


def _dump_tag_group(group: TagGroup) -> schema.TagGroup:
    return schema.TagGroup(group.sites, group.is_exclusive, group.successors, group.turnover)


def _dump_duplicate(pair: DuplicatePair) -> schema.Duplicate:
    sites = pair.primary_site, pair.duplicate_site
    return schema.Duplicate(*sites, pair.coupling, pair.error, pair.flip_count)


def _load_duplicate(stored: schema.Duplicate) -> DuplicatePair:
    sites = stored.primary_site, stored.duplicate_site
    return DuplicatePair(*sites, stored.coupling, stored.error, stored.flip_count)


def dump_triggers(triggers: Sequence[Trigger]) -> list[schema.Trigger]:
    return [schema.Trigger(**vars(trigger)) for trigger in triggers]  # its field names are public


def load_triggers(stored: Sequence[schema.Trigger]) -> tuple[Trigger, ...]:
    return tuple(Trigger(*astuple(trigger)) for trigger in stored)


def _dump_arrow(arrow: Influence) -> schema.Arrow:
    on, off = schema.LogRatio(*arrow.on), schema.LogRatio(*arrow.off)
    return schema.Arrow(arrow.is_confirmed, arrow.evidence, on, off, dump_triggers(arrow.triggers))


def _load_arrow(stored: schema.Arrow) -> Influence:
    on, off = LogRatio(*astuple(stored.on)), LogRatio(*astuple(stored.off))
    return Influence(stored.evidence, on, off, load_triggers(stored.triggers), stored.confirmed)


def _dump_coupling_change(change: CouplingChange) -> schema.CouplingChange:
    onset = change.merge_until, change.covariate_count, change.asymmetric_sites
    return schema.CouplingChange(*onset, change.pair_count, change.is_fully_reported)


def _load_coupling_change(stored: schema.CouplingChange) -> CouplingChange:
    onset = stored.merge_until, stored.covariate_count, stored.asymmetric_sites
    return CouplingChange(*onset, stored.pair_count, stored.is_fully_reported)


def _dump_range(values: ValueRange) -> schema.ValueRange:
    return schema.ValueRange(values.low, values.high, values.change_count, values.last_change_time)


def _load_range(stored: schema.ValueRange) -> ValueRange:
    return ValueRange(stored.low, stored.high, stored.change_count, stored.latest_time)


def _dump_fault(fault: Fault) -> schema.Fault:
    model = fault.model_sites, fault.link, fault.theta, fault.clock
    status = fault.rates, fault.detection_position, fault.suppressed_until
    return schema.Fault(fault.kind, fault.site, fault.start_time, *model, *status)


def _load_fault(stored: schema.Fault) -> Fault:
    model = stored.sites, stored.link, stored.coefficients, stored.clock
    fault = Fault(stored.kind, stored.site, stored.start_time, *model, stored.rates)
    fault.detection_position, fault.suppressed_until = stored.position, stored.suppressed_until
    return fault
