"""The path from reports to updates: validate, buffer, filter, encode, decide and publish."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamising.common.arrays import Floats, Ints, States
from streamising.common.settings import Settings
from streamising.common.states import UNKNOWN
from streamising.common.types import MAX_TIME, Site, Time
from streamising.engine import tuning
from streamising.engine.graph_builder import build_graph
from streamising.engine.scheduler import Decision, DecisionScheduler
from streamising.engine.snapshot import Snapshot
from streamising.engine.update_builder import build_update
from streamising.errors import InputError
from streamising.eventlog.calendar import Calendar
from streamising.ingest.filters import ReportArrays
from streamising.ingest.frames import (
    Frame,
    is_frame,
    read_frame,
    split_report_frame,
    split_state_frame,
)
from streamising.ingest.settings import convert_durations, read_settings
from streamising.ingest.state_tables import read_state_table
from streamising.ingest.tag_reports import SiteReports, TagReader
from streamising.ingest.timeline import TimeKind, read_time, read_times
from streamising.ingest.validation import (
    INVALID,
    Sites,
    State,
    find_state,
    flatten_column,
    get_length,
    read_state,
)
from streamising.numerics.gc_control import suspend_gc
from streamising.parsing.tags import format_value_site
from streamising.queries.answers import Answers
from streamising.queries.rate_model import RateModel
from streamising.results.counts import Counts
from streamising.results.graph import Graph
from streamising.results.update import Update

_MIN_TIME = -math.inf  # computed once, for the speed of observe


class ReportPipeline:
    """``Estimator`` documents the methods that it delegates here."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.state, self.encoder = snapshot.state, snapshot.encoder
        self._scheduler = DecisionScheduler(snapshot.state, snapshot.schedule)
        self._filters, self._pending_updates = snapshot.filters, snapshot.pending_updates
        self.timeline, self._change_updates = snapshot.timeline, snapshot.change_updates
        self._graph: Graph | None = None
        self._rate_model = RateModel()
        # Single reports, flattened as time, site and state. They are processed when the capacity is
        # used up or the time is reached, because only then can a decision be due.
        self._buffer: list[float] = []
        self._buffer_capacity, self._buffer_deadline = 0, math.inf
        self.durations_in_seconds: set[str] = set()
        """The settings that must be converted once the first time shows the unit of the times."""
        self.state.resume(self.encoder.names)
        if not self.state.log.calendar:
            self._update_calendar()

    def take_snapshot(self, *, with_remote: bool) -> Snapshot:
        self.process_buffer()
        state = self.state.get_storable_copy(with_remote=with_remote)
        parts = self.encoder, self._scheduler.schedule, self.timeline, self._filters
        return Snapshot(state, *parts, self._pending_updates, self._change_updates)

    def observe(self, time: Time, site: Site, state: State) -> list[Update]:
        timeline = self.timeline
        kind: TimeKind = "numbers"
        if type(time) is not float:
            time, kind = read_time(time)
        if not (_MIN_TIME < timeline.latest_time <= time < MAX_TIME and kind == timeline.kind):
            return self._observe_as_batch(time, kind, site, state)  # a run's start, or an error
        try:
            index, code = self.encoder.site_indices[site], read_state(state)
        except (KeyError, TypeError, InputError):
            return self._observe_other_name(time, kind, site, state)
        timeline.latest_time = time
        self._buffer += time, index, code
        self._buffer_capacity -= 1
        if self._buffer_capacity > 0 and time < self._buffer_deadline:
            return []
        return self._pop_updates()

    def _observe_other_name(
        self, time: float, kind: TimeKind, name: Site, value: State
    ) -> list[Update]:
        """Process a report of a tag, of a new site, or with an invalid state."""
        encoder, settings = self.encoder, self.state.settings
        code, value_sites = find_state(value), encoder.tags.value_sites.get(str(name))
        reports: Sequence[tuple[Site, State]]
        if value_sites and value is not None and format_value_site(name, value) in value_sites:
            reports = encoder.tags.expand_report(name, None if code == UNKNOWN else value)
        elif value_sites is None and code != INVALID and not settings.is_tag(name):
            encoder.add_site(name, settings.site_limit)
            reports = [(name, value)]
        else:
            return self._observe_as_batch(time, kind, name, value)
        for site, state in reports:
            self._buffer += time, encoder.site_indices[site], read_state(state)
        self.timeline.latest_time = time
        self._buffer_capacity -= len(reports)
        is_due = self._buffer_capacity <= 0 or time >= self._buffer_deadline
        return self._pop_updates() if is_due else []

    def _observe_as_batch(
        self, time: float, kind: TimeKind, site: Site, state: State
    ) -> list[Update]:
        column = np.empty(1, object)
        column[0] = state
        try:
            reader = TagReader(self.encoder, self.state.settings, allows_integers=False)
            reports = reader.read_reports([site], column)
            return self._observe_reports(np.array([time]), kind, reports, reader)
        except InputError as error:
            raise type(error)(f"Report of {site!r}: {error.problem}") from None

    def observe_many(self, times: Any, sites: Any, states: Any) -> list[Update]:
        if has_frame := sites is None and states is None:
            times, sites, states = split_report_frame(times)
        counts = list(map(get_length, (times, sites, states), ("times", "sites", "states")))
        if len(set(counts)) > 1:
            raise InputError(
                "There are {} times, {} sites and {} states. ".format(*counts)
                + "Pass one of each for every report."
            )
        if not counts[0]:
            return []
        reader = TagReader(self.encoder, self.state.settings, allows_integers=has_frame)
        reports = reader.read_reports(sites, flatten_column(states))
        return self._observe_reports(*read_times(times), reports, reader)

    def _observe_reports(
        self, times: Floats, kind: TimeKind, reports: SiteReports, reader: TagReader, width: int = 1
    ) -> list[Update]:
        """Each of ``times`` belongs to ``width`` input reports."""
        self.timeline.validate_times(times, kind)
        (sites, states, input_indices), size = reports, self._get_chunk_size()
        if input_indices is not None:
            times = times[input_indices // width]
        if not len(times):  # only unknown values of tags that have no site yet
            return []
        try:
            updates, codes, site_indices = self._begin_batch(times, kind, sites)
        except InputError as error:
            if input_indices is None or error.index is None:
                raise
            raise type(error)(error.problem, int(input_indices[error.index]) // width) from None
        self.encoder.tags = reader.expander
        for start in range(0, len(times), size):
            rows = slice(start, start + size)
            updates += self._process_reports(times[rows], codes[rows], site_indices, states[rows])
        return updates

    def observe_states(self, times: Any, matrix: Any, sites: Sites | None) -> list[Update]:
        if matrix is None:
            times, matrix = split_state_frame(times)
        elif is_frame(matrix):
            matrix = read_frame(matrix)
        row_count = get_length(times, "times")
        if not row_count and not get_length(matrix, "matrix"):
            return []
        reader = TagReader(self.encoder, self.state.settings, isinstance(matrix, Frame))
        reports, width = read_state_table(matrix, row_count, sites, reader)
        seconds, kind = read_times(times)
        if reports.input_indices is not None:
            return self._observe_reports(seconds, kind, reports, reader, width)
        self.timeline.validate_times(seconds, kind)
        updates, codes, site_indices = self._begin_batch(seconds, kind, reports.sites)
        size = max(1, self._get_chunk_size() // width)
        for start in range(0, row_count, size):
            rows, row_times = reports.states[start : start + size], seconds[start : start + size]
            flat_times, flat_codes = np.repeat(row_times, width), np.tile(codes, len(rows))
            updates += self._process_reports(flat_times, flat_codes, site_indices, rows.ravel())
        return updates

    def _get_chunk_size(self) -> int:
        return min(tuning.MAX_ENCODE_SIZE, self.state.settings.max_flips or tuning.MAX_ENCODE_SIZE)

    def _begin_batch(
        self, times: Floats, kind: TimeKind, sites: Sites
    ) -> tuple[list[Update], Ints, Ints]:
        """Add the sites. Return earlier updates, the site codes, and each code's site index."""
        timeline, settings = self.timeline, self.state.settings
        if self.durations_in_seconds:
            settings = convert_durations(settings, self.durations_in_seconds, float(times[0]))
        codes, site_indices = self.encoder.add_sites(sites, settings.site_limit)
        if settings is not self.state.settings:
            self._configure(settings)
        updates, self.durations_in_seconds = self._pop_updates(), set()
        if timeline.latest_time == -math.inf:
            # The previous run ends only now, so that a flush in between still sees its states.
            self._scheduler.end_run(timeline.now, self.encoder.reset_states())
            timeline.begin_run(float(times[0]), kind)
            self._update_calendar()
        timeline.latest_time = float(times[-1])
        return updates, codes, site_indices

    def _update_calendar(self) -> None:
        units_per_second = float(round(1 / self.timeline.seconds_per_unit))
        if self.timeline.is_wall_clock or units_per_second > 1:
            calendar = self.state.log.calendar or Calendar(units_per_second=units_per_second)
            self.state.log.calendar = calendar
            calendar.begin_run(self.timeline.offset, self.timeline.origin)

    def _pop_updates(self) -> list[Update]:
        self.process_buffer()
        updates, self._pending_updates = self._pending_updates, []
        return updates

    def process_buffer(self) -> None:
        """Process the buffered single reports. A later call returns their updates."""
        if self._buffer:
            times, sites, states = np.array(self._buffer).reshape(-1, 3).T
            self._buffer, site_indices = [], np.arange(len(self.encoder.names))
            sites, states = sites.astype(np.int64), states.astype(np.int8)
            self._pending_updates += self._process_reports(times, sites, site_indices, states)

    def _process_reports(
        self, times: Floats, codes: Ints, site_indices: Ints, states: States
    ) -> list[Update]:
        settings = self.state.settings
        if not (settings.debounce or settings.hold):
            return self._encode_and_decide(times, codes, site_indices, states)
        reports, names = (times, site_indices[codes], states), self.encoder.names
        return self._process_filtered(self._filters.filter_reports(reports, settings, names))

    def _process_filtered(self, reports: ReportArrays) -> list[Update]:
        times, sites, states = reports
        self._buffer_capacity = 0
        if not len(times):
            return []
        updates = self._encode_and_decide(times, sites, np.arange(len(self.encoder.names)), states)
        self._buffer_capacity = self._filters.get_safe_capacity(self._buffer_capacity)
        return updates

    def _encode_and_decide(
        self, times: Floats, codes: Ints, site_indices: Ints, states: States
    ) -> list[Update]:
        self.state.match_sites(self.encoder.names)
        times = self.timeline.join_times(times)
        heartbeat = (self.state.settings.window or math.inf) / 8
        for events in self.encoder.encode_reports(times, codes, site_indices, states, heartbeat):
            self.state.append_events(*events)
        updates = self._run_due_decisions(self.timeline.now)
        self._buffer_capacity = self._scheduler.get_capacity()
        self._buffer_deadline = self.timeline.to_user_seconds(self._scheduler.schedule.next_time)
        return updates

    def _release_deferred(self) -> list[Update]:
        for events in self.encoder.encode_deferred():
            self.state.append_events(*events)
        return self._run_due_decisions(self.timeline.now)

    def _run_due_decisions(self, now: float) -> list[Update]:
        updates = []
        for decision in self._scheduler.iter_decisions(now):
            updates += self._publish_decision(decision)
        return updates

    @suspend_gc()
    def _publish_decision(self, decision: Decision) -> list[Update]:
        self._graph, time = None, self.timeline.record_decision(decision[0])
        names, alpha = self.encoder.names, self.state.settings.alpha
        updates = [build_update(u, time, self.timeline, names, alpha) for u in decision[1]]
        self._change_updates += [update for update in updates if update.change or update.anomaly]
        del self._change_updates[: -tuning.MAX_CHANGE_UPDATES]
        return updates

    def end_run(self) -> list[Update]:
        updates = self._pop_updates()
        updates += self._process_filtered(self._filters.end_run(self.state.settings))
        updates += self._release_deferred() + self._run_due_decisions(math.inf)
        self.timeline.latest_time = -math.inf
        self.encoder.tags.current_sites.clear()
        return updates

    def flush(self, *, ongoing: bool) -> list[Update]:
        updates = self._pop_updates()
        if not ongoing:
            updates += self._process_filtered(self._filters.release_pending(self.state.settings))
        updates += self._release_deferred()
        for alert in self._scheduler.iter_alerts(self.state.log.end):
            updates += self._publish_decision(alert)
        if decision := self._scheduler.flush(self.timeline.now):
            updates += self._publish_decision(decision)
        self._buffer_capacity = 0
        return updates

    def change_settings(self, arguments: dict[str, Any], changes: dict[str, Any]) -> None:
        settings, names_with_unit = read_settings(arguments | changes, self.timeline.origin)
        self._configure(settings)
        if not self.timeline.run_count:
            self.durations_in_seconds = self.durations_in_seconds - set(changes) | names_with_unit

    def _configure(self, settings: Settings) -> None:
        self.process_buffer()
        old_settings = self.state.settings
        self.state.configure(settings, self.encoder.names)
        self._scheduler.invalidate_flush()
        if settings.filter_settings != old_settings.filter_settings:
            reports = self._filters.interrupt(old_settings, self.timeline.latest_time)
            self._pending_updates += self._process_filtered(reports)
        self._buffer_capacity = 0

    def get_graph(self) -> Graph:
        if self._graph is None:
            self.state.match_sites(self.encoder.names)
            graph = build_graph(self.state, self.encoder.names, self.timeline)
            self._graph = replace(graph, events=tuple(self._change_updates))
        return self._graph

    def prepare_answers(self) -> Answers:
        """Bring the rate model up to the latest report. Only queries pay for it."""
        self.process_buffer()
        if not self.timeline.run_count:
            raise InputError("There are no reports yet. Observe some before you ask about flips.")
        graph, log, encoder = self.get_graph(), self.state.log, self.encoder
        self._rate_model.update(graph, log, encoder.site_indices, encoder.peek_deferred())
        return Answers(self._rate_model, self.timeline, encoder.names, encoder.site_indices)

    def get_counts(self) -> Counts:
        self.process_buffer()
        encoder, filters = self.encoder, self._filters
        filtered = filters.bounce_count, filters.pending_count, filters.merged_count
        report_count = encoder.report_count + sum(filtered) - filters.expired_count
        totals = report_count, len(encoder.names), encoder.flip_count, encoder.repeat_count
        losses = encoder.gap_count, self.state.log.evicted_flip_count
        over_quota = sorted(self.state.log.over_quota_flip_counts.items(), key=lambda x: -x[1])
        return Counts(
            *(*totals, self.timeline.run_count, *losses, *filtered, filters.expired_count),
            forgotten_by_site={encoder.names[site]: count for site, count in over_quota},
        )
