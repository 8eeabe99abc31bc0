"""The composition of all inference state: its durable parts, its caches and their writers."""

import math
from bisect import insort
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from streamising.arrows.arrow_tracker import ArrowTable
from streamising.arrows.hazard_fits import HazardFits
from streamising.changepoint.change_tracker import ChangeHistory, ChangeTracker
from streamising.changepoint.detector import ChangeDetector, ChangePrior, compute_prior
from streamising.changepoint.fault_tracker import FaultTracker
from streamising.common.arrays import Codes, Floats, Ints, States
from streamising.common.settings import Settings, matches_any_pattern
from streamising.common.states import OFF, UNKNOWN
from streamising.errors import InputError
from streamising.eventlog.eviction import compute_site_limits, evict_site_events
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.history_jobs import LocalJobRunner
from streamising.eventlog.log import EventLog, EventSlice
from streamising.inference.edge_table import EdgeTable
from streamising.inference.edge_tracker import EdgeTracker
from streamising.inference.exclusions import Exclusions, ExclusionTracker
from streamising.inference.screen_updater import ScreenProgress, ScreenUpdater
from streamising.inference.site_models import SiteModels, SiteTable
from streamising.inference.sufficient_statistics import SufficientStatistics
from streamising.latent.tracker import DriverTable
from streamising.monitoring.silence_tracker import SilenceScan, SilenceTable, SilenceTracker
from streamising.monitoring.trials import TriggerKey
from streamising.monitoring.trigger_tracker import TriggerRegime, TriggerScan, TriggerTracker
from streamising.parsing.tags import parse_tag_name
from streamising.regression.dwell_diagnostics import DwellDiagnosis
from streamising.screening.pair_screen import PairScreen
from streamising.screening.scope import CandidatePairIndex, Scope
from streamising.screening.shard_pool import ShardPoolFactory


@dataclass
class EngineCaches:
    """What ``EngineState.rebuild_caches`` can recompute from the durable state."""

    screen: PairScreen = field(default_factory=PairScreen)
    screen_progress: ScreenProgress = field(default_factory=ScreenProgress)
    statistics: SufficientStatistics = field(default_factory=SufficientStatistics)
    detector: ChangeDetector = field(default_factory=ChangeDetector)
    silence_scan: SilenceScan = field(default_factory=SilenceScan)
    trigger_scan: TriggerScan = field(default_factory=TriggerScan)
    monitored_position: int = 0
    hazard_fits: HazardFits = field(default_factory=HazardFits)


@dataclass
class EngineState:
    """``caches`` derives from the other fields. Attributes that are not fields are never stored."""

    settings: Settings
    log: EventLog
    sites: SiteTable = field(default_factory=SiteTable)
    edges: EdgeTable = field(default_factory=EdgeTable)
    exclusions: Exclusions = field(default_factory=Exclusions)
    arrows: ArrowTable = field(default_factory=ArrowTable)
    drivers: DriverTable = field(default_factory=DriverTable)
    changes: ChangeHistory = field(default_factory=ChangeHistory)
    faults: FaultTracker = field(default_factory=FaultTracker)
    silences: SilenceTable = field(default_factory=SilenceTable)
    trigger_regimes: dict[TriggerKey, TriggerRegime] = field(default_factory=dict)
    dwell_diagnoses: list[DwellDiagnosis] = field(default_factory=list)
    last_diagnosis_position: int = 0
    decided_flip_counts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    decided_states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    """With ``decided_flip_counts``: the sites as they were at the latest decision."""
    caches: EngineCaches = field(default_factory=EngineCaches)

    @classmethod
    def from_settings(cls, settings: Settings) -> "EngineState":
        log = EventLog(OFF if settings.initial else UNKNOWN, settings.get_event_budget(0))
        return cls(settings, log, caches=EngineCaches(PairScreen(Scope.from_settings(settings))))

    def __post_init__(self) -> None:
        self._create_writers()

    def _create_writers(self) -> None:
        """Create the objects that maintain the fields. Call after replacing settings or caches."""
        log, sites, caches = self.log, self.sites, self.caches
        screen, progress = caches.screen, caches.screen_progress
        self.histories = HistoryCache(log, screen.pool.remote_factory)
        self.screen_updater = ScreenUpdater(
            screen, progress, sites.models, sites.excluded_sites, self.histories
        )
        self.site_models = SiteModels(sites, caches.statistics, self.histories, self.screen_updater)
        self.edge_tracker = EdgeTracker(self.edges, log, self.settings.alpha)
        self.exclusion_tracker = ExclusionTracker(
            self.exclusions, self.site_models, self.edge_tracker
        )
        self.change_tracker = ChangeTracker(self.changes, self.faults, sites, log, self.settings)
        alpha = self.settings.alpha
        self.silence_tracker = SilenceTracker(self.silences, caches.silence_scan, log, alpha)
        self.trigger_tracker = TriggerTracker(self.trigger_regimes, caches.trigger_scan, log, alpha)
        self.pair_index: CandidatePairIndex | None = None
        self.context_sites: list[int] = []
        self.sites_by_tag: dict[str, list[int]] = {}
        self._matched_site_count = 0

    def match_sites(self, site_names: Sequence[object]) -> None:
        """Match the new ``site_names`` against the ``candidates`` and ``context`` settings, and
        group those of the form TAG=VALUE by tag, in alphabetical order.
        """
        new_sites = range(self._matched_site_count, len(site_names))
        self._matched_site_count = len(site_names)
        for site in new_sites:
            if tag := parse_tag_name(str(site_names[site])):
                insort(
                    self.sites_by_tag.setdefault(tag, []), site, key=lambda k: str(site_names[k])
                )
        if self.settings.candidates is not None:
            self.pair_index = self.pair_index or CandidatePairIndex(self.settings.candidates)
            if new_sites:
                self.caches.screen.scope.pairs = self.pair_index.match_sites(site_names)
        if patterns := self.settings.context:
            self.context_sites += [
                k for k in new_sites if matches_any_pattern(site_names[k], patterns)
            ]

    def resume(self, site_names: Sequence[object]) -> None:
        """Recompute what is never stored. Call this before a loaded state is used."""
        self.match_sites(site_names)
        if self.sites.models:
            self.screen_updater.load_models()
        if not self.caches.screen_progress.screened_until:
            self.screen_updater.reset_cursor()

    def rebuild_caches(self, site_names: Sequence[object]) -> None:
        """Replace ``caches`` with ones recomputed from the retained events and the active sets.

        No durable state changes, so the graph stays the same and the next decision emits only
        differences. ``site_names`` are needed to resolve the ``candidates`` setting.
        """
        log, models = self.log, self.sites.models
        screen = PairScreen(Scope.from_settings(self.settings))
        screen.pool.remote_factory = self.caches.screen.pool.remote_factory
        self.caches = EngineCaches(screen, ScreenProgress((log.start, log.committed)))
        self.caches.monitored_position = max(log.committed, log.ordered)
        self._create_writers()
        self.screen_updater.set_primary_sites(self.exclusions.get_primary_sites())
        self.resume(site_names)
        if models:
            statistics, history = self.caches.statistics, self.histories.get_history()
            statistics.counters.recount({model.sites[0]: model.sites for model in models}, history)
            self.site_models.rebuild_coefficients()
            statistics.adapt_cycles(log, models, self.settings)
            self.screen_updater.rescore()
            self.resume_detector()

    def get_storable_copy(self, *, with_remote: bool) -> "EngineState":
        """Return a copy with no spare capacity or pending work. It shares this state's arrays."""
        self.caches.statistics.counters.finish_counting()
        screen = self.caches.screen
        if with_remote:
            screen = copy(screen)
            screen.pool = screen.pool.gather_shards()
        caches = replace(self.caches, screen=screen)
        return replace(self, log=self.log.get_trimmed_copy(), caches=caches)

    def configure(self, settings: Settings, site_names: Sequence[object]) -> None:
        old = self.settings
        if settings.initial != old.initial:
            raise InputError(
                f"The flips so far were read with initial={old.initial!r}, so that setting cannot "
                "change. Keep it, or start with a new estimator or store."
            )
        if settings.site_limit < self.log.site_count:
            raise InputError(
                f"There are {self.log.site_count:,} sites already, and these settings allow "
                f"{settings.site_limit:,}."
            )
        self.settings, self.caches.screen.scope = settings, Scope.from_settings(settings)
        self._create_writers()
        self.site_models.invalidate_fits()
        self.caches.hazard_fits.invalidate_sites(range(self.log.site_count))
        if (settings.candidates, settings.pair_memory) != (old.candidates, old.pair_memory):
            self.screen_updater.request_rescore()
        self.match_sites(site_names)
        self.caches.screen.distribute_tiles()
        if not settings.detect_changes:
            self.caches.detector = ChangeDetector()

    def set_cluster(self, cluster: ShardPoolFactory | None) -> None:
        self.caches.screen.pool.remote_factory = cluster
        self.histories.runner = cluster or LocalJobRunner()
        self.caches.screen.distribute_tiles()

    def append_events(self, times: Floats, codes: Codes) -> None:
        if self.log.needs_reallocation(len(times)):
            self.caches.statistics.counters.finish_counting()  # it reads the buffer that will move
        self.log.append_events(times, codes)

    def commit_events(self, position: int, now: float) -> None:
        """Commit the log up to ``position``, expire old events, and update the caches."""
        log, statistics, states = self.log, self.caches.statistics, self.log.states.copy()
        if self.sites.models:
            self.caches.screen.add_events(self._read_unscreened_events(position, now))
        added = log.commit_events(position, now)
        log.event_budget = self.settings.get_event_budget(log.site_count)
        self.histories.clear()
        if log.site_count > len(states):
            states = log.pad_states(states, log.site_count)
            statistics.counters.add_sites(states, log.start_time, added.start_time)
            self.site_models.add_new_sites()
        self.screen_updater.reset_cursor()
        window_start = self.settings.get_window_start(now)
        if site_limits := compute_site_limits(log, window_start):
            statistics.update_counts(log, added, log.get_empty_slice(log.start_time))
            self._evict_site_events(site_limits)
            added = log.get_empty_slice(now)
        statistics.update_counts(log, added, log.expire_events(window_start))

    def _evict_site_events(self, site_limits: dict[int, int]) -> None:
        """Reduce sites to ``site_limits`` events, and recount whatever included their events."""
        statistics = self.caches.statistics
        statistics.counters.finish_counting()  # it reads the events that will move
        evict_site_events(self.log, site_limits)
        self.histories.clear()
        statistics.recount_sites(site_limits.keys(), self.histories)
        self.screen_updater.record_site_eviction()

    def _read_unscreened_events(self, position: int, now: float) -> EventSlice:
        """Return the events to screen next. The counters catch up in the background meanwhile."""
        start, start_time = self.screen_updater.get_cursor()
        self.log.order_ties(position)
        self.caches.statistics.counters.start_counting()
        return EventSlice(*self.log.get_events(start, position), start_time, now)

    def get_next_evaluation(self) -> int | None:
        """Return the log position of the change detector's next evaluation, if it is running."""
        interval = self.caches.detector.evaluation_interval
        position = self.screen_updater.get_cursor()[0]
        return (position // interval + 1) * interval if interval else None

    def run_detector(self, position: int, complete_position: int) -> int | None:
        """Screen events towards ``position``, and return where a change candidate arose, if any.

        All ties before ``complete_position`` are complete, so their order can be fixed.
        """
        detector = self.caches.detector
        while (next_position := self.get_next_evaluation()) and next_position <= position:
            self.log.order_ties(complete_position)
            events = self._read_unscreened_events(position, math.nan)
            reached_position = self.screen_updater.run_detector(
                events, detector.kernel_state, next_position, detector.evaluation_interval
            )
            if detector.has_candidates:
                return reached_position
        return None

    def compute_change_prior(self) -> ChangePrior:
        pair_count = self.caches.screen.scope.count_pairs(self.log.site_count)
        return compute_prior(self.log, len(self.edges.list_edges()), pair_count, self.settings)

    def resume_detector(self) -> None:
        arrows = self.arrows.influences if self.settings.detect_changes else {}
        self.trigger_tracker.set_triggers(arrows, self.caches.monitored_position)
        if self.settings.detect_changes:
            edges, prior = self.edges.list_edges(), self.compute_change_prior()
            self.caches.detector.resume(self.caches.screen, self.log, self.sites, edges, prior)
