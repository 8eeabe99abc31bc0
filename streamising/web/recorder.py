"""The state that the page shows. The learning thread writes it and the server thread reads it."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streamising.common.types import Time
from streamising.errors import InputError
from streamising.estimator import Estimator
from streamising.ingest.validation import CodedSites, Sites
from streamising.queries.flip_log import FlipLog, Run
from streamising.results.activity import Activity
from streamising.results.graph import Graph
from streamising.results.update import Update
from streamising.web.history import LinkHistory
from streamising.web.history_file import HistoryFile
from streamising.web.tuning import (
    MAX_EVENT_COUNT,
    RATE_WINDOW_SECONDS,
    SAMPLE_BASE_SECONDS,
    SAMPLE_TIME_FRACTION,
)

if TYPE_CHECKING:
    from streamising.live import Watcher

Phase = Literal["starting", "live", "no broker", "reading", "finished"]


@dataclass(frozen=True)
class TimeSettings:
    zone: str | None = None
    """The IANA name of the zone in which to show times, or None for the viewer's."""
    in_utc: bool = False
    """Whether datetimes without a zone are in UTC, as a log reader gives zoned times."""
    end_time: Time | None = None
    """The end of a log. With several runs, it can be later than the last run's ``graph.time``."""


@dataclass(frozen=True)
class Sample:
    graph: Graph = field(default_factory=Graph)
    counts: Mapping[str, Any] = field(default_factory=dict)
    activity: Activity = field(default_factory=Activity)
    history: LinkHistory = field(default_factory=LinkHistory)
    alpha: float = 0.05
    has_signs: bool = True
    input_summary: Sequence[str] = ()
    time_settings: TimeSettings = field(default_factory=TimeSettings)
    flips: FlipLog | None = None
    event_runs: Sequence[int | None] = ()
    """The run in which each of ``graph.events`` was detected, if it is known."""


class Recorder:
    """With ``history_file``, the first sample continues the history that the file contains."""

    def __init__(
        self, title: str, time_zone: str | None = None, history_file: HistoryFile | None = None
    ) -> None:
        self._history_file, self._runs = history_file, dict[int, Run]()
        self._event_runs: dict[Update, int] = {}
        self.title, self.time_settings = title, TimeSettings(time_zone)
        self.get_phase: Callable[[], Phase] = lambda: "starting"
        self.has_signs = True
        self.latest = Sample()
        self.lag: float | None = None
        self._recorded_graph: Graph | None = None
        self._start_time, self._total_cost, self._last_cost = time.monotonic(), 0.0, 0.0
        self._timed_flip_counts: deque[tuple[float, int]] = deque(maxlen=256)
        self._last_report_time: float | None = None

    def record_sample(
        self, estimator: Estimator, counts: Mapping[str, Any], input_summary: Sequence[str] = ()
    ) -> None:
        """Replace ``latest``. Call this only from the thread that uses ``estimator``."""
        previous, now = self.latest, time.monotonic()
        graph, history = previous.graph, previous.history
        if self._history_file and self._recorded_graph is None:
            history, runs = self._history_file.read_history(estimator)
            self._runs = {run.timeline.run_count: run for run in runs}
        self.record_run(estimator)
        flips = estimator.copy_flips(MAX_EVENT_COUNT)
        self._evict_runs(flips.log.start_time)
        if estimator.graph() is not self._recorded_graph:
            self._recorded_graph = estimator.graph()
            graph = self._recorded_graph if self.has_signs else self._recorded_graph.unsigned()
            history = history.with_decision(graph, counts["flips"])
        self._timed_flip_counts.append((now, counts["flips"]))
        activity, alpha = estimator.get_activity(), estimator.settings["alpha"]
        # A decision without new reports, or on stored reports, does not measure the feed's lag.
        if "reports" in previous.counts and counts.get("reports", 0) > previous.counts["reports"]:
            self._last_report_time, self.lag = now, activity.lag
        self.latest = Sample(
            graph,
            counts,
            activity,
            history,
            alpha,
            self.has_signs,
            input_summary,
            self.time_settings,
            replace(flips, runs=tuple(self._runs.values())),
            [self._event_runs.get(event) for event in flips.graph.events],
        )

    def record_events(self, estimator: Estimator, updates: list[Update]) -> list[Update]:
        """Keep the run in which each event among ``updates`` was detected. Return ``updates``."""
        if events := [update for update in updates if update.change or update.anomaly]:
            self._event_runs |= dict.fromkeys(events, estimator.counts.runs)
        return updates

    def record_run(self, estimator: Estimator) -> None:
        """Keep the times of the latest run, which the estimator discards when the next begins."""
        if (run := estimator.get_run()).timeline.run_count:
            self._runs[run.timeline.run_count] = run

    def _evict_runs(self, start_time: float) -> None:
        """Drop the runs that ended before ``start_time``, on the joined axis."""
        self._runs = {k: run for k, run in self._runs.items() if run.timeline.now >= start_time}

    def save_history(self, history_file: HistoryFile) -> None:
        if self.latest.flips:
            history_file.write_history(self.latest.history, self.latest.flips)

    def record_within_budget(self, estimator: Estimator) -> None:
        """Record a new decision, unless recording has exhausted its time budget."""
        now = time.monotonic()
        budget = SAMPLE_BASE_SECONDS + SAMPLE_TIME_FRACTION * (now - self._start_time)
        if self._total_cost <= budget and estimator.graph() is not self._recorded_graph:
            self.record_sample(estimator, asdict(estimator.counts))
            cost = time.monotonic() - now
            # A single slow sample is due to JIT compilation and does not predict the next.
            self._total_cost += min(cost, 4 * self._last_cost)
            self._last_cost = cost

    def attach_watcher(self, watcher: "Watcher") -> None:
        """Record every timed decision of ``watcher``, which limits them to 10% of its time."""

        def get_watcher_phase() -> Phase:
            if watcher.subscribed.is_set():
                return "live"
            return "no broker" if watcher.input else "starting"

        def record_decision(estimator: Estimator, counts: Mapping[str, Any]) -> None:
            self.record_sample(estimator, counts)
            if self._history_file and self._history_file.is_write_due:
                self.save_history(self._history_file)

        watcher.on_decision, self.get_phase = record_decision, get_watcher_phase

    def set_log_times(self, *, in_utc: bool, end_time: Time | None = None) -> None:
        self.time_settings = replace(self.time_settings, in_utc=in_utc, end_time=end_time)

    def mark_finished(self) -> None:
        self.get_phase = lambda: "finished"

    @property
    def flip_rate(self) -> float:
        """The recent number of flips per second."""
        now, points = time.monotonic(), list(self._timed_flip_counts)
        if len(points) < 2:
            return 0.0
        # A large system has long decision intervals, which must not be read as a stopped feed.
        window = max(RATE_WINDOW_SECONDS, 2 * (points[-1][0] - points[-2][0]))
        recent_count = sum(point_time > now - window for point_time, _ in points)
        first_time, first_count = points[-min(recent_count + 1, len(points))]
        last_time, last_count = points[-1]
        return (last_count - first_count) / max(last_time - first_time, 1e-3)

    @property
    def idle_seconds(self) -> float | None:
        """The time since the last report, or None before the first."""
        return None if self._last_report_time is None else time.monotonic() - self._last_report_time


class RecordedEstimator(Estimator):
    """Records after each chunk of a batch, because one batch can span all of a log's decisions."""

    def __init__(self, recorder: Recorder, **settings: Any) -> None:
        super().__init__(**settings)
        self._recorder = recorder
        recorder.get_phase = lambda: "reading"

    def new_run(self) -> list[Update]:
        updates = super().new_run()
        self._recorder.record_run(self)
        return self._recorder.record_events(self, updates)

    def flush(self, *, ongoing: bool = False) -> list[Update]:
        return self._recorder.record_events(self, super().flush(ongoing=ongoing))

    def observe_many(
        self, times: Any, sites: Sites | None = None, states: Any = None
    ) -> list[Update]:
        if not isinstance(sites, CodedSites):
            return super().observe_many(times, sites, states)
        times, states = np.asarray(times), np.asarray(states)
        updates, start = [], 0
        while start < len(sites):
            chunk = slice(start, start + max(256, self.counts.reports // 8))
            chunk_sites = CodedSites(sites.names, sites.codes[chunk])
            try:
                chunk_updates = super().observe_many(times[chunk], chunk_sites, states[chunk])
            except InputError as error:
                if error.index is None:
                    raise
                raise type(error)(error.problem, start + error.index) from None
            updates += self._recorder.record_events(self, chunk_updates)
            self._recorder.record_within_budget(self)
            start = chunk.stop
        return updates
