"""Converts a decision's updates from site indices to the user's site names and times."""

import math
from collections.abc import Sequence
from dataclasses import replace

from streamising.arrows.arrow_tracker import IndexedArrowUpdate
from streamising.changepoint.change_test import ChangePoint
from streamising.changepoint.faults import Fault
from streamising.common.types import Site, Time
from streamising.engine.cause_updates import Cause, ExplainedRetraction, IndexedCauseUpdate
from streamising.engine.decision import EngineUpdate
from streamising.hazard.influence import Influence
from streamising.ingest.timeline import Timeline
from streamising.latent.explanation import Driver
from streamising.monitoring.silence_tracker import Silence
from streamising.monitoring.trigger_tracker import TriggerChange
from streamising.regression import evidence
from streamising.regression.effects import LogRatio
from streamising.results.arrow import Arrow
from streamising.results.latent_cause import CauseKind, LatentCause
from streamising.results.update import Anomaly, Change, Update


def build_arrow(
    source: Site, target: Site, influence: Influence, alpha: float, timeline: Timeline
) -> Arrow:
    on, off = (_compute_ratio_interval(ratio, alpha) for ratio in (influence.on, influence.off))
    status = influence.is_confirmed, influence.evidence
    return Arrow(source, target, *status, *on, *off, influence.triggers, timeline.seconds_per_unit)


def build_latent_cause(cause: Cause, names: Sequence[Site], timeline: Timeline) -> LatentCause:
    sites, couplings = tuple(names[k] for k in cause.couplings), tuple(cause.couplings.values())
    time_scale = cause.mean_dwell if isinstance(cause, Driver) else cause.max_delay
    kind: CauseKind = "state" if isinstance(cause, Driver) else "event"
    values = time_scale, cause.evidence, timeline.seconds_per_unit
    return LatentCause(sites, couplings, *values, kind, cause.is_confirmed)


def _compute_ratio_interval(ratio: LogRatio, alpha: float) -> tuple[float, float, float]:
    if ratio.error == math.inf:
        return math.nan, 0.0, math.inf
    value, radius = ratio.value, ratio.compute_radius(alpha)
    return math.exp(value), math.exp(value - radius), math.exp(min(value + radius, 700.0))


def _build_change_update(
    point: ChangePoint, time: Time, timeline: Timeline, sites: list[Site], alpha: float
) -> Update:
    since, is_earlier = (
        timeline.to_user_time(point.change_time),
        point.change_time < timeline.offset,
    )
    change = Change(point.parameter, since, in_earlier_run=bool(is_earlier))
    if point.parameter == "links":
        return Update("changed", time, site=sites[0], change=change)
    value, radius = point.after, evidence.compute_interval_radius(point.error**-2, alpha)
    low, high = value - radius, value + radius
    if point.parameter == "clock":
        low, high = value / math.exp(radius), value * math.exp(radius)
    change = replace(change, before=point.before, after=value)
    if point.parameter == "coupling":
        a, b = sites
        return Update("changed", time, a, b, coupling=value, low=low, high=high, change=change)
    field = value if point.parameter == "field" else None
    return Update("changed", time, site=sites[0], field=field, low=low, high=high, change=change)


def _build_trigger_update(
    update: TriggerChange, time: Time, timeline: Timeline, names: Sequence[Site]
) -> Update:
    (before, after, low, high, _, count), key = update.comparison, update.key
    since, states = timeline.to_user_time(update.change_time), (key.source_state, key.target_state)
    unit, is_earlier = float(timeline.seconds_per_unit), bool(update.change_time < timeline.offset)
    change = Change(update.parameter, since, before, after, *states, count, unit, is_earlier)
    a, b = names[key.source], names[key.target]
    return Update("changed", time, a, b, low=low, high=high, change=change)


def _build_anomaly(update: Silence | Fault, time: Time, timeline: Timeline) -> Anomaly:
    since, is_earlier = (
        timeline.to_user_time(update.start_time),
        bool(update.start_time < timeline.offset),
    )
    if isinstance(update, Silence):
        until, seconds = (
            time if update.has_ended else None,
            update.duration * timeline.seconds_per_unit,
        )
        return Anomaly("stuck", since, until, seconds, is_earlier and not update.has_ended)
    if update.end_time is None:
        return Anomaly(update.kind, since, in_earlier_run=is_earlier)
    until, is_earlier = (
        timeline.to_user_time(update.end_time),
        bool(update.end_time < timeline.offset),
    )
    return Anomaly(update.kind, since, until, in_earlier_run=is_earlier)


def build_update(
    update: EngineUpdate, time: Time, timeline: Timeline, names: Sequence[Site], alpha: float
) -> Update:
    if isinstance(update, IndexedCauseUpdate):
        cause = build_latent_cause(update.cause, names, timeline)
        return Update(update.kind, time, latent_cause=cause)
    if isinstance(update, ExplainedRetraction):
        cause = build_latent_cause(update.cause, names, timeline)
        return replace(
            build_update(update.update, time, timeline, names, alpha), latent_cause=cause
        )
    if isinstance(update, TriggerChange):
        return _build_trigger_update(update, time, timeline, names)
    if isinstance(update, Silence | Fault):
        anomaly = _build_anomaly(update, time, timeline)
        return Update("anomaly", time, site=names[update.site], anomaly=anomaly)
    if isinstance(update, IndexedArrowUpdate):
        a, b = names[update.source], names[update.target]
        arrow = build_arrow(a, b, update.influence, alpha, timeline)
        return Update(update.kind, time, a, b, arrow=arrow)
    sites = [names[site] for site in update.sites]
    if isinstance(update, ChangePoint):
        return _build_change_update(update, time, timeline, sites, alpha)
    kind, _, value, low, high, cycles = update
    if len(sites) == 1:
        return Update(kind, time, site=sites[0], field=value, low=low, high=high)
    return Update(kind, time, sites[0], sites[1], coupling=value, low=low, high=high, cycles=cycles)
