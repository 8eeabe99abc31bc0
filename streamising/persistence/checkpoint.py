"""Converts between an estimator's snapshot and the two sections of a checkpoint."""

import hashlib
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from msgspec.structs import asdict, astuple

from streamising.common.settings import Settings
from streamising.engine.scheduler import DecisionSchedule
from streamising.engine.snapshot import Snapshot
from streamising.engine.state import EngineState
from streamising.ingest.encoder import Encoder
from streamising.ingest.filters import ReportFilters
from streamising.ingest.resumptions import ResumptionDetector
from streamising.ingest.timeline import Timeline
from streamising.parsing.tags import TagExpander
from streamising.persistence import schema, schema_v3
from streamising.persistence.archive import Checkpoint, open_checkpoint, write_checkpoint
from streamising.persistence.engine_state import (
    dump_engine,
    dump_triggers,
    load_engine,
    load_triggers,
)
from streamising.results.arrow import Arrow
from streamising.results.latent_cause import LatentCause
from streamising.results.update import Anomaly, Change, Update

# Increment this with any change to the updates that a feed produces, or to the meaning of a cache.
ALGORITHM_REVISION = 5
_KIND = "estimator"


class Cache(NamedTuple):
    """The cache section: the engine's runtime objects, stored by field name."""

    state: EngineState
    schedule: DecisionSchedule


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    write_sections(path, _KIND, dump_snapshot(snapshot), snapshot)


def write_sections(path: Path, kind: str, durable: object, snapshot: Snapshot) -> None:
    """Write a checkpoint with the section ``durable``, and the cache section of ``snapshot``."""
    cache = Cache(snapshot.state, snapshot.schedule)
    write_checkpoint(path, kind, durable, cache, compute_algorithm_version())


def read_snapshot(path: Path) -> Snapshot:
    with open_checkpoint(path, _KIND) as checkpoint:
        if checkpoint.format_version == 3:
            durable = checkpoint.decode_section("state", schema_v3.Estimator).migrate()
        else:
            durable = checkpoint.decode_section("durable", schema.Estimator)
        cache = read_cache(checkpoint)
    return load_snapshot(durable, cache)


def read_cache(checkpoint: Checkpoint) -> Cache | None:
    """Return the cache section, or None if another algorithm version wrote it."""
    is_current = checkpoint.algorithm_version == compute_algorithm_version()
    return checkpoint.decode_section("cache", Cache) if is_current else None


def compute_algorithm_version() -> str:
    """Return the revision, with a digest of the runtime field names that key the cache."""
    return f"{ALGORITHM_REVISION}-{compute_type_digest(Cache)}"


@lru_cache
def compute_type_digest(annotation: Any, parents: tuple[Any, ...] = ()) -> str:
    """Hash the field names and types that ``annotation`` contains at any depth."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in parents:
        return "recursive"
    if is_dataclass(annotation) or hasattr(annotation, "_fields"):
        hints = get_type_hints(annotation)
        names, arguments = [*hints], (*hints.values(),)
    else:
        names = [getattr(origin, "__name__", repr(origin))]
        # The annotation of an array's shape differs between NumPy versions.
        arguments = arguments[-1:] if origin is np.ndarray else arguments
    names += [compute_type_digest(argument, (*parents, annotation)) for argument in arguments]
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def dump_snapshot(snapshot: Snapshot) -> schema.Estimator:
    timeline, encoder, filters = snapshot.timeline, snapshot.encoder, snapshot.filters
    times = timeline.latest_time, timeline.origin, timeline.offset, timeline.now
    counts = encoder.report_count, encoder.flip_count, encoder.repeat_count, encoder.gap_count
    detector = encoder.resumptions
    resumptions = detector.site_table, detector.statistics, detector.deferred
    tags = encoder.tags.value_sites, encoder.tags.current_sites
    settings = snapshot.state.settings  # its field names are the public keyword arguments
    queues = filters.active_pulses, filters.pending, filters.is_held
    states = filters.last_reported_states, filters.last_accepted_states
    return schema.Estimator(
        schema.Settings(
            **{field.name: getattr(settings, field.name) for field in fields(settings)}
        ),
        schema.Timeline(timeline.kind, *times, timeline.run_count, timeline.last_decision),
        schema.Encoder(
            encoder.names, encoder.current_states, encoder.rate_state, *counts, resumptions, *tags
        ),
        schema.Filters(
            *queues, *states, filters.bounce_count, filters.merged_count, filters.expired_count
        ),
        dump_engine(snapshot.state),
        [dump_update(update) for update in snapshot.pending_updates],
        [dump_update(update) for update in snapshot.change_updates],
    )


def load_snapshot(stored: schema.Estimator, cache: Cache | None) -> Snapshot:
    """Without ``cache``, build the engine from the durable state and rebuild its caches."""
    settings = Settings(**asdict(stored.settings))
    names = stored.encoder.names
    state, schedule = cache or (load_engine(stored.engine, settings, names), DecisionSchedule())
    encoder = Encoder(
        initial_state=state.log.initial_state,
        names=names,
        current_states=stored.encoder.states,
        rate_state=stored.encoder.rate_state,
        report_count=stored.encoder.report_count,
        flip_count=stored.encoder.flip_count,
        repeat_count=stored.encoder.repeat_count,
        gap_count=stored.encoder.gap_count,
        resumptions=ResumptionDetector(*stored.encoder.resumptions or ()),
        tags=TagExpander(stored.encoder.value_sites, stored.encoder.current_value_sites),
    )
    timeline = Timeline(
        kind=stored.timeline.kind,
        latest_time=stored.timeline.latest_time,
        origin=stored.timeline.origin,
        offset=stored.timeline.offset,
        now=stored.timeline.now,
        run_count=stored.timeline.run_count,
        last_decision=stored.timeline.last_decision,
    )
    filters = ReportFilters(
        active_pulses=stored.filters.pulses,
        pending=stored.filters.pending,
        is_held=stored.filters.is_held,
        last_reported_states=stored.filters.reported_states,
        last_accepted_states=stored.filters.accepted_states,
        bounce_count=stored.filters.bounce_count,
        merged_count=stored.filters.merged_count,
        expired_count=stored.filters.expired_count,
    )
    unreported, events = ([*map(load_update, rows)] for rows in (stored.unreported, stored.events))
    return Snapshot(state, encoder, schedule, timeline, filters, unreported, events)


def dump_update(update: Update) -> schema.Update:
    arrow, change, anomaly, stored_arrow = update.arrow, update.change, update.anomaly, None
    if arrow:
        status = arrow.source, arrow.target, arrow.confirmed, arrow.evidence
        on = arrow.on_ratio, arrow.on_low, arrow.on_high
        off = arrow.off_ratio, arrow.off_low, arrow.off_high
        timing = dump_triggers(arrow.triggers), arrow.seconds_per_unit
        stored_arrow = schema.UpdateArrow(*status, *on, *off, *timing)
    return schema.Update(
        *(update.kind, update.time, update.a, update.b, update.site),
        *(update.coupling, update.field, update.low, update.high, update.cycles),
        stored_arrow,
        schema.Change(**vars(change)) if change else None,
        schema.Anomaly(**vars(anomaly)) if anomaly else None,
        schema.LatentCause(**vars(update.latent_cause)) if update.latent_cause else None,
    )


def load_update(stored: schema.Update) -> Update:
    # The argument order of these public classes is fixed, and the schema has the same order.
    *values, arrow, change, anomaly, cause = astuple(stored)
    details = (Arrow, arrow), (Change, change), (Anomaly, anomaly), (LatentCause, cause)
    for result_class, detail in details:
        values.append(detail and result_class(*astuple(detail)))
    update = Update(*values)
    if update.arrow:
        return replace(update, arrow=replace(update.arrow, triggers=load_triggers(arrow.triggers)))
    return update
