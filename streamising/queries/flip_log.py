"""A copy of the latest events, which another thread can query while the estimator continues."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.log import SITE_SHIFT, EventLog
from streamising.ingest.timeline import Timeline
from streamising.results.graph import Graph


@dataclass(frozen=True)
class Run:
    """One run, as far as it has been observed."""

    timeline: Timeline
    end_position: int
    """The position in the event log after the run's latest event."""


@dataclass(frozen=True)
class RunSlice:
    timeline: Timeline
    """Its ``run_count`` is 0 for runs whose times are not known. They keep the joined axis."""
    start: int
    stop: int
    """The run's events are those from index ``start`` up to ``stop``."""


@dataclass(frozen=True)
class FlipLog:
    """Times are on the joined axis, and sites are indices into ``graph.sites``."""

    graph: Graph
    log: EventLog
    runs: tuple[Run, ...]
    """In order, ending with the current run. Any earlier run may be missing."""

    @property
    def times(self) -> Floats:
        return self.log.time_buffer

    @property
    def codes(self) -> Codes:
        return self.log.code_buffer

    @cached_property
    def run_slices(self) -> list[RunSlice]:
        """The runs that have events. Together they cover all events."""
        slices, previous = [], Run(Timeline(), 0)
        for run in map(_extend_run, self.runs, [*self.runs[1:], None]):
            start = self._find_end_index(previous)
            if run.timeline.run_count > previous.timeline.run_count + 1:
                offset, stop = previous.timeline.now, self.times.searchsorted(run.timeline.offset)
                timeline = Timeline(origin=offset, offset=offset, now=run.timeline.offset)
                slices.append(RunSlice(timeline, start, start := max(start, int(stop))))
            slices.append(RunSlice(run.timeline, start, self._find_end_index(run)))
            previous = run
        return [item for item in slices if item.start < item.stop]

    def find_runs(self, events: ArrayLike) -> Ints:
        """Return the index in ``run_slices`` of each of the event indices ``events``."""
        return np.asarray(self._run_bounds[0].searchsorted(np.asarray(events), "right"))

    def find_run_ends(self, events: Ints) -> Floats:
        """Return the time up to which the run of each of ``events`` is included."""
        return self._run_bounds[1][self.find_runs(events)]

    @cached_property
    def _run_bounds(self) -> tuple[Ints, Floats]:
        ends = np.minimum([run.timeline.now for run in self.run_slices], self.log.committed_time)
        return np.array([run.stop for run in self.run_slices]), ends

    def get_site_events(self, site: int) -> Ints:
        """Return the indices of the events of ``site``."""
        return self._events_by_site[site]

    @cached_property
    def _events_by_site(self) -> Sequence[Ints]:
        sites = self.codes >> SITE_SHIFT
        order = np.argsort(sites, kind="stable")
        offsets = sites[order].searchsorted(np.arange(len(self.graph.sites) + 1))
        return [order[start:stop] for start, stop in pairwise(offsets)]

    def _find_end_index(self, run: Run) -> int:
        """A run ends at the time at which the next begins, so its position breaks the tie."""
        if run.timeline is self.runs[-1].timeline:
            return len(self.times)
        time = run.timeline.now
        bounds = self.times.searchsorted(time, "left"), self.times.searchsorted(time, "right")
        return int(np.clip(run.end_position - self.log.start, *bounds))


def _extend_run(run: Run, next_run: Run | None) -> Run:
    """Let ``run`` last until its successor begins, in case it was last observed before its end."""
    if next_run is None or next_run.timeline.run_count != run.timeline.run_count + 1:
        return run
    return replace(run, timeline=replace(run.timeline, now=next_run.timeline.offset))


def copy_latest_events(log: EventLog, max_count: int) -> EventLog:
    """Return a log of the latest ``max_count`` committed events. Later events do not change it."""
    start = max(log.start, log.committed - max_count)
    times, codes = log.get_events(start, log.committed)
    return replace(
        log,
        start=start,
        end=log.committed,
        start_time=float(times[0]) if start > log.start else log.start_time,
        states=log.states.copy(),
        flips_added=log.flips_added.copy(),
        flips_expired=log.flips_expired.copy(),
        buffer_start=start,
        time_buffer=times.copy(),
        code_buffer=codes.copy(),
        calendar=deepcopy(log.calendar),
        evidence_starts=dict(log.evidence_starts),
    )
