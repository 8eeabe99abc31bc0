"""The public interface: reports in, updates and graphs out. It only delegates to the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from streamising.common.settings import DEFAULT_PAIR_MEMORY
from streamising.common.states import OFF, ON
from streamising.common.types import Site, Time
from streamising.engine.activity import build_activity
from streamising.engine.pair_report import PairReport, build_pair_report
from streamising.engine.pipeline import ReportPipeline
from streamising.engine.snapshot import Snapshot
from streamising.engine.state import EngineState
from streamising.eventlog.log import EventHistory
from streamising.ingest.encoder import Encoder
from streamising.ingest.frames import DataFrame
from streamising.ingest.settings import read_duration, read_settings
from streamising.ingest.validation import Sites, State
from streamising.persistence.checkpoint import read_snapshot, write_snapshot
from streamising.queries.flip_log import FlipLog, Run, copy_latest_events
from streamising.queries.tuning import FLOOD_ALARM_COUNT
from streamising.results.activity import Activity
from streamising.results.counts import Counts
from streamising.results.explanation import Explanation, Flip, Incident
from streamising.results.graph import Graph
from streamising.results.update import Update
from streamising.screening.shard_pool import ShardPoolFactory

Duration = float | timedelta | str
Times = ArrayLike | Sequence[Time]


class Estimator:
    """Learns which sites directly influence each other, from reports of their states.

    Args:
        window: Use only this much of the past, in the unit of the times (seconds for datetimes),
            or as a timedelta or text such as ``"1h"``.
        alpha: The probability of confirming any false edge during one window, or during the whole
            run if there is no window.
        method: ``"likelihood"`` needs the fewest flips. ``"cycles"`` assumes no form for the flip
            rates. ``"both"`` uses the likelihood, and reports whether the cycles agree.
        statistic: The cycle statistic.
        span: The maximum duration of a cycle pattern. By default it follows the flip rates.
        initial: ``"off"`` starts every site off in each run, as for alarms. Otherwise a site is
            unknown until it first reports.
        min_coupling: Weaker edges are never confirmed.
        max_flips: The memory budget. Beyond this many flips, the oldest are evicted. The default
            is 2**24, or 1,024 per site if that is more.
        max_sites: A report that would exceed this number of sites is rejected. The sites in
            ``candidates`` are allowed in addition.
        debounce: A state that lasts less than this is dropped.
        hold: For point events: a site turns off this long after its latest on report.
        hold_sites: Patterns of the sites to which ``hold`` applies. The default is all sites.
        context: Names or patterns of sites, such as a shift or a mode, that are covariates of all
            other sites and are not modelled themselves.
        detect_changes: Report changes and faulty sensors, and drop the evidence that they outdate.
        candidates: The pairs of sites that could be linked, such as a plant's topology. The default
            is all pairs.
        pair_memory: The memory budget for the scores of all pairs, in bytes. A system that needs
            more is screened blockwise.
        tags: Names or patterns of signals with several discrete values. Each value becomes a site
            such as ``mode=auto``. Most such signals are recognised without this setting.

    >>> Estimator().observe(0.5, "pump", True)  # one report proves nothing
    []
    """

    def __init__(
        self,
        window: Duration | None = None,
        alpha: float = 0.05,
        method: Literal["likelihood", "cycles", "both"] = "likelihood",
        *,
        initial: Literal["off"] | None = None,
        min_coupling: float = 0.05,
        max_flips: int | None = None,
        max_sites: int = 20_000,
        statistic: Literal["s2", "degree5", "degree8", "degree8-grid"] = "s2",
        span: Duration | None = None,
        debounce: Duration | None = None,
        hold: Duration | None = None,
        hold_sites: Sequence[str] = (),
        context: Sequence[Site] = (),
        detect_changes: bool = True,
        candidates: Iterable[Sequence[Site]] | None = None,
        pair_memory: int = DEFAULT_PAIR_MEMORY,
        tags: Sequence[Site] = (),
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        settings, durations_in_seconds = read_settings(arguments)
        state = EngineState.from_settings(settings)
        self._pipeline = ReportPipeline(Snapshot(state, Encoder(state.log.initial_state)))
        self._pipeline.durations_in_seconds = durations_in_seconds

    def observe(self, time: Time, site: Site, state: State) -> list[Update]:
        """Process one report, that ``site`` has ``state`` from ``time`` on. Return new updates."""
        return self._pipeline.observe(time, site, state)

    def observe_many(
        self,
        times: Times | DataFrame,
        sites: Sites | None = None,
        states: ArrayLike | Sequence[State] | None = None,
    ) -> list[Update]:
        """Process reports in time order. If any is invalid, raise an error and change nothing.

        The only argument may be a data frame with the columns ``time``, ``site`` and ``state``.
        """
        return self._pipeline.observe_many(times, sites, states)

    def observe_states(
        self,
        times: Times | DataFrame,
        matrix: ArrayLike | DataFrame | None = None,
        sites: Sites | None = None,
    ) -> list[Update]:
        """Process one configuration per row. The columns are ``sites``, or 0, 1, 2, ...

        A data frame supplies the names of its columns and, if it is the only argument, the times:
        from its column ``time``, or else from its index.
        """
        return self._pipeline.observe_states(times, matrix, sites)

    def new_run(self) -> list[Update]:
        """Start an independent recording of the same system. Its times may restart."""
        return self._pipeline.end_run()

    def flush(self, *, ongoing: bool = False) -> list[Update]:
        """Decide now on all reports. With ``ongoing``, those that may be bounces stay pending."""
        return self._pipeline.flush(ongoing=ongoing)

    def graph(self) -> Graph:
        """Return the graph of the latest decision. Call ``flush`` first to include all reports."""
        return self._pipeline.get_graph()

    def pair(self, a: Site, b: Site) -> PairReport:
        """Compute the counts and evidence of any two sites from all retained reports."""
        pipeline = self._pipeline
        pipeline.process_buffer()
        return build_pair_report(pipeline.state, pipeline.encoder, (a, b), pipeline.timeline.now)

    def predict_flips(self, horizon: Duration, time: Time | None = None) -> dict[Site, float]:
        """Return each site's probability of a flip within ``horizon`` after ``time``.

        ``time`` defaults to that of the latest report, and no report may lie between the two. The
        probability is NaN while a site's state is unknown.
        """
        answers = self._pipeline.prepare_answers()
        length, _ = read_duration(horizon, "horizon", answers.timeline.origin)
        return answers.predict_flips(length, time)

    def score_flips(self, since: Time | None = None, max_count: int | None = None) -> list[Flip]:
        """Return this run's flips from ``since`` on, in time order, each with its surprise.

        ``since`` defaults to the time of the latest report. ``max_count`` keeps only the
        most surprising flips.
        """
        return self._pipeline.prepare_answers().score_flips(since, max_count)

    def explain_flip(self, site: Site, time: Time | None = None) -> Explanation:
        """Return the chain of causes of the latest flip of ``site`` up to ``time``, in this run."""
        return self._pipeline.prepare_answers().explain_flip(site, time)

    def explain_flood(
        self, time: Time | None = None, min_alarm_count: int = FLOOD_ALARM_COUNT
    ) -> Incident | None:
        """Explain the flood within ten minutes of ``time``, or return None if there is none."""
        return self._pipeline.prepare_answers().explain_flood(time, min_alarm_count)

    def get_activity(self) -> Activity:
        """Return each site's committed state, and the lag of the feed."""
        self._pipeline.process_buffer()
        return build_activity(self._pipeline.state.log, self._pipeline.timeline)

    def get_run(self) -> Run:
        """Return the times of the latest run. The estimator keeps none of an earlier one."""
        self._pipeline.process_buffer()
        return Run(replace(self._pipeline.timeline), self._pipeline.state.log.end)

    def copy_flips(self, max_count: int) -> FlipLog:
        """Copy the graph and the latest ``max_count`` events that it includes."""
        runs = (self.get_run(),)
        return FlipLog(self.graph(), copy_latest_events(self._pipeline.state.log, max_count), runs)

    def get_states(self) -> dict[Site, bool]:
        """Return the latest state of each site whose state is known."""
        self._pipeline.process_buffer()
        states = zip(self.sites, self._pipeline.encoder.current_states.tolist(), strict=False)
        return {site: state == ON for site, state in states if state in (OFF, ON)}

    def get_history(self) -> EventHistory:
        """Return the events of the latest ``flush``, valid until the next report is observed."""
        return self._pipeline.state.log.get_history()

    def get_covariates(self) -> list[list[int]]:
        """Return each site's covariates, as indices into ``sites``."""
        return [model.sites[1:] for model in self._pipeline.state.sites.models]

    def snapshot(self, *, with_remote: bool = True) -> Snapshot:
        """Return the state that ``from_snapshot`` resumes, valid until the estimator is next used.

        Without ``with_remote``, a cluster's scores are not fetched, so it cannot be resumed.
        """
        return self._pipeline.take_snapshot(with_remote=with_remote)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        estimator = cls.__new__(cls)
        estimator._pipeline = ReportPipeline(snapshot)
        return estimator

    def save(self, path: str | Path) -> None:
        """Write the whole state to ``path``, which is replaced atomically."""
        write_snapshot(Path(path), self.snapshot())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return an estimator that continues exactly as the saved one would have."""
        return cls.from_snapshot(read_snapshot(Path(path)))

    def configure(self, **changes: Any) -> None:
        """Change settings from the next decision on. Evicted flips are not restored."""
        self._pipeline.change_settings(self.settings, changes)

    def run_on(self, cluster: ShardPoolFactory | None) -> None:
        """Move the screen and the pair tests to a ``Cluster``, or back. No result changes."""
        self._pipeline.state.set_cluster(cluster)

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor arguments of an estimator with the same settings."""
        settings = self._pipeline.state.settings
        return {field.name: getattr(settings, field.name) for field in fields(settings)}

    def holds(self, site: Site) -> bool:
        """Return whether ``hold`` applies to ``site``."""
        return self._pipeline.state.settings.is_held(site)

    @property
    def site_limit(self) -> int:
        """``max_sites``, or less if the method supports fewer."""
        return self._pipeline.state.settings.site_limit

    @property
    def sites(self) -> Sequence[Site]:
        """Every site that has reported, in order of appearance."""
        return tuple(self._pipeline.encoder.names)

    @property
    def counts(self) -> Counts:
        return self._pipeline.get_counts()
