"""Keeps the pair screen in step with the event log and the site models."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import EventSlice
from streamising.inference import tuning
from streamising.regression.site_model import SiteModel
from streamising.screening import tiles
from streamising.screening.detector_kernel import DetectorState
from streamising.screening.pair_screen import PairScreen


@dataclass
class ScreenProgress:
    """How current the screen's scores are. Positions are those of the event log."""

    decayed_range: tuple[int, int] = (0, 0)
    """The retained positions when the scores were last decayed."""
    screened_until: tuple[int, float] | None = None
    """The position and time that the screen has reached, if it is past the committed events."""
    last_sweep_position: int = 0
    """Where all pairs were last screened blockwise."""
    last_rescore_position: int = 0
    model_size_at_rescore: int = 0
    model_changes_since_rescore: int = 0
    unscreened_flip_counts: dict[int, int] = field(default_factory=dict)
    """Each site's flips that the scores lack: it had no fit yet, or a covariate was unknown."""
    needs_rescore: bool = False


@dataclass
class ScreenUpdater:
    """The only writer of ``progress``."""

    screen: PairScreen
    progress: ScreenProgress
    models: Sequence[SiteModel]
    excluded_sites: Collection[int]
    histories: HistoryCache

    def get_cursor(self) -> tuple[int, float]:
        """Return the log position and the time up to which events are screened."""
        log = self.histories.log
        return self.progress.screened_until or (log.committed, log.committed_time)

    def run_detector(
        self, events: EventSlice, detector: DetectorState, position: int, interval: int
    ) -> int:
        """Screen the ``events`` after the cursor, and return the position reached.

        The detector is evaluated at ``position``, and then every ``interval`` events.
        """
        start = self.get_cursor()[0]
        count = self.screen.run_detector(events, detector, (position - start, interval))
        self.progress.screened_until = start + count, float(events.times[count - 1])
        return start + count

    def reset_cursor(self) -> None:
        """Continue from the end of the committed events."""
        self.progress.screened_until = None
        self.screen.set_states(self.histories.log.states)

    def load_models(self) -> None:
        models = [model.marginal or model for model in self.models]
        self.screen.set_models(models, self.excluded_sites)

    def record_model_changes(self, change_count: int) -> None:
        self.progress.model_changes_since_rescore += change_count

    def record_unscreened_flips(self, site: int, flip_count: int) -> None:
        if flip_count >= tuning.FLUSH_RESCORE_FLIPS:
            self.progress.unscreened_flip_counts[site] = flip_count

    def record_site_eviction(self) -> None:
        """Request a rescore, at most once per turnover of the log: the events of a site above its
        quota decay the scores of the other sites, whose events are still retained.
        """
        log = self.histories.log
        if log.committed - self.progress.last_rescore_position >= log.retained_count:
            self.request_rescore()

    def request_rescore(self) -> None:
        self.progress.needs_rescore = True

    def set_primary_sites(self, primary_sites: dict[int, int]) -> None:
        """Give each primary site the candidate pairs of its duplicates."""
        scope = self.screen.scope
        if scope.listed_pair_count and primary_sites != scope.primary_sites:
            scope.primary_sites = primary_sites
            self.request_rescore()
            self.screen.distribute_tiles()

    def decay_scores(self) -> None:
        """Finalize the scores for reading, and decay them by the log's turnover."""
        log, (start, end) = self.histories.log, self.progress.decayed_range
        age = tuning.DECAY_RATE_BY_GROWTH * (log.committed - end)
        age += tuning.DECAY_RATE_BY_EXPIRY * (log.start - start)
        self.screen.decay_scores(math.exp(-age / max(log.retained_count, 1)))
        self.progress.decayed_range = log.start, log.committed

    def refresh_scores(self, *, is_flush: bool) -> None:
        """Load the current fits, and rescore if much of the scores came from poorer ones."""
        log, progress = self.histories.log, self.progress
        self.load_models()
        is_cheap = log.retained_count * max(log.site_count, 200) <= tuning.CHEAP_RESCORE_COST
        have_many_changed = 8 * progress.model_changes_since_rescore >= log.site_count
        has_doubled = 2 * (log.committed - progress.last_rescore_position) >= log.retained_count
        # Covariates that come and go by chance leave the total size unchanged.
        model_size = sum(len(model.sites) for model in self.models)
        has_grown = 4 * abs(model_size - progress.model_size_at_rescore) >= model_size
        flip_counts, unscreened = log.flip_counts, progress.unscreened_flip_counts
        unscreened = {k: count for k, count in unscreened.items() if 4 * count > flip_counts[k]}
        progress.unscreened_flip_counts = unscreened
        limit = tuning.FLUSH_RESCORE_FLIPS if is_flush else tuning.DECISION_RESCORE_FLIPS
        is_required = progress.needs_rescore or max(unscreened.values(), default=0) >= limit
        if is_required or (is_cheap and have_many_changed) or (has_doubled and has_grown):
            self.rescore()

    def rescore(self) -> None:
        """Recompute the scores from all retained events, with the loaded fits."""
        self.screen.rescore(self.histories.get_history())
        progress = self.progress
        progress.last_rescore_position = self.histories.log.committed
        progress.model_size_at_rescore = sum(len(model.sites) for model in self.models)
        progress.model_changes_since_rescore, progress.unscreened_flip_counts = 0, {}
        progress.needs_rescore = False

    def iter_screens(self) -> Iterator[PairScreen]:
        """Yield finalized screens that together cover all pairs. Each is valid until the next."""
        screen, log = self.screen, self.histories.log
        new_event_count = log.committed - self.progress.last_sweep_position
        if not screen.scope.is_blockwise(log.site_count):
            yield screen
        elif not 0 < new_event_count < tuning.SWEEP_GROWTH_FRACTION * log.retained_count:
            self.progress.last_sweep_position = log.committed
            for pass_tiles in tiles.iter_passes(log.site_count, screen.scope.memory_bytes):
                yield screen.rebuild(pass_tiles, self.histories.get_history())
