"""The counters and cycle counts, kept in step with the event log."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from streamising.common.pairs import Pair
from streamising.common.settings import MAX_CYCLE_SITES, Settings
from streamising.cycles.counts import CycleCounts
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import EventLog, EventSlice
from streamising.eventlog.segments import index_history, read_segments
from streamising.inference import tuning
from streamising.numerics.threads import run_parallel
from streamising.regression.counters import MAX_TABLE_BITS, Counters
from streamising.regression.site_model import SiteModel
from streamising.regression.tables import CountTable, tabulate_segments

TableJob = Callable[[list[SiteModel], list[CountTable]], None]


@dataclass
class SufficientStatistics:
    counters: Counters = field(default_factory=Counters)
    cycles: CycleCounts | None = None

    def update_counts(self, log: EventLog, added: EventSlice, expired: EventSlice) -> None:
        self.counters.enqueue_events(added, expired)
        if log.site_count > MAX_CYCLE_SITES:
            self.cycles = None
        if self.cycles:
            self.cycles.synchronize(log)

    def recount_sites(self, sites: Set[int], histories: HistoryCache) -> None:
        """Recount the tables that contain one of ``sites``, and the cycles, after events moved."""
        log, model_sites = histories.log, self.counters.model_sites
        affected = {row[0]: row for row in model_sites if not sites.isdisjoint(row)}
        self.counters.recount(affected, histories.get_history())
        histories.clear()  # the log may expire events before the next read
        if self.cycles:
            self.cycles.counts[:], self.cycles.counted_range = 0.0, (log.start, log.start)
            self.cycles.synchronize(log)

    def adapt_cycles(self, log: EventLog, models: Sequence[SiteModel], settings: Settings) -> None:
        """Keep the cycle counts that ``settings`` require, at a span that suits the flip rates."""
        if settings.method == "likelihood" or log.site_count > MAX_CYCLE_SITES:
            self.cycles = None
            return
        if not self.cycles or self.cycles.name != settings.statistic:
            self.cycles = CycleCounts(settings.statistic)
        self.cycles.adapt_span(log, models, settings.span)

    def recount_changed_cycles(self, pairs: Iterable[Pair], histories: HistoryCache) -> None:
        """Recount the cycles of those ``pairs`` whose two sites both dropped older evidence."""
        log = histories.log
        if self.cycles and (log.evidence_starts or self.cycles.recounted_pairs):
            changed_pairs = [pair for pair in pairs if log.evidence_starts.keys() >= set(pair)]
            fraction = min(1.0, tuning.MAX_CYCLE_RECOUNT_EVENTS / log.retained_count)
            self.cycles.recount(histories.get_history(fraction), changed_pairs)

    def get_table(self, model: SiteModel, histories: HistoryCache) -> CountTable:
        """Return the model's count table. One too large for the counters is read from the log."""
        if len(model.sites) <= MAX_TABLE_BITS:
            return self.counters.get_table(model.sites[0])
        segments = read_segments(histories.get_history(), model.sites)
        return tabulate_segments(segments, len(model.sites))[0]

    def process_tables(
        self, models: Sequence[SiteModel], histories: HistoryCache, job: TableJob
    ) -> None:
        """Call ``job`` with batches of ``models`` and their count tables, on any thread."""
        small_models = [model for model in models if len(model.sites) <= MAX_TABLE_BITS]
        size = tuning.TABLE_BATCH_SIZE
        batches = [small_models[k : k + size] for k in range(0, len(small_models), size)]
        large_models = [model for model in models if len(model.sites) > MAX_TABLE_BITS]
        # Both once, before the threads need them.
        if small_models:
            self.counters.finish_counting()
        if large_models:
            index_history(histories.get_history())
        batches += ([model] for model in large_models)
        run_parallel(
            lambda batch: job(batch, [self.get_table(m, histories) for m in batch]), batches
        )
