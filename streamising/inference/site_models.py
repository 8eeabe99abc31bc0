"""Every site's active set and fit, and the schedule on which they are refitted."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.history_cache import HistoryCache, SegmentJob
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import Segments, read_segments
from streamising.inference import tuning
from streamising.inference.pair_tests import PairTestResult
from streamising.inference.screen_updater import ScreenUpdater
from streamising.inference.sufficient_statistics import SufficientStatistics, TableJob
from streamising.regression.counters import MAX_TABLE_BITS
from streamising.regression.field_variance import estimate_field_inflation
from streamising.regression.marginal_model import fit_marginal_model
from streamising.regression.site_model import SiteModel, choose_links, compare_links, refit_models
from streamising.regression.tables import tabulate_segments
from streamising.regression.tuning import MIN_USABLE_FRACTION


@dataclass
class SiteTable:
    models: list[SiteModel] = field(default_factory=list)
    excluded_sites: set[int] = field(default_factory=set)
    """Sites that are not regression targets: context sites, duplicates and faulty sensors."""
    regime_starts: dict[int, float] = field(default_factory=dict)
    """The time at which each site's field or clock last changed."""
    non_ising_sites: set[int] = field(default_factory=set)
    """Sites whose flips an Ising model does not describe. They have arrows, and no edges."""
    refitted_sites: set[int] = field(default_factory=set)
    """Sites whose latest fit has not been copied to the edge table yet."""

    def has_covariate(self, target: int, source: int) -> bool:
        return source in self.models[target].sites

    def is_ising_pair(self, pair: Pair) -> bool:
        return self.non_ising_sites.isdisjoint(pair)

    @property
    def is_mostly_ising(self) -> bool:
        return 2 * len(self.non_ising_sites) <= len(self.models)

    def list_marginal_models(self) -> list[SiteModel]:
        """Return each site's model without its missing covariates."""
        return [model.marginal or model for model in self.models]

    def list_included_sites(self, sites: Iterable[int]) -> list[int]:
        return [site for site in sites if site not in self.excluded_sites]


class SiteModels:
    """Maintains a ``SiteTable``. Changes to active sets take effect at ``commit_changes``."""

    def __init__(
        self,
        table: SiteTable,
        statistics: SufficientStatistics,
        histories: HistoryCache,
        screen_updater: ScreenUpdater,
    ) -> None:
        self.table, self.models, self.histories = table, table.models, histories
        self._statistics, self._screen_updater = statistics, screen_updater
        self._log = histories.log
        self._changed_sites: set[int] = set()

    def add_new_sites(self) -> None:
        """Create an empty model for each site that is new in the log."""
        new_sites = range(len(self.models), self._log.site_count)
        self.models += [SiteModel([site]) for site in new_sites]
        self._screen_updater.record_model_changes(len(new_sites))
        self._screen_updater.load_models()

    def add_covariate(self, target: int, source: int) -> None:
        self.models[target].add_covariate(source)
        self._changed_sites.add(target)

    def remove_covariate(self, target: int, source: int) -> None:
        self.models[target].remove_covariate(source)
        self._changed_sites.add(target)

    def toggle_exclusion(self, sites: set[int]) -> None:
        self.table.excluded_sites ^= sites

    def set_non_ising_sites(self, sites: set[int]) -> None:
        self.table.non_ising_sites = sites

    def invalidate_counts(self, sites: Iterable[int]) -> None:
        self._changed_sites.update(sites)

    def invalidate_fits(self) -> None:
        for model in self.models:
            model.refit_deadline = 0, 0

    def rebuild_coefficients(self) -> None:
        """Recompute the parts of each fit that are not durable, keeping the published estimates."""
        fits = [replace(model) for model in self.models]
        self._statistics.process_tables(fits, self.histories, refit_models)
        for site_model, fit in zip(self.models, fits, strict=True):
            for model in filter(None, (site_model, site_model.current_regime)):
                model.theta, model.usable_flip_count = fit.theta, fit.usable_flip_count
                model.flip_rate, model.shorter_mean_dwell = fit.flip_rate, fit.shorter_mean_dwell
        for site, flip_count in enumerate(self._log.evidence_flip_counts.tolist()):
            self._refit_marginal_model(site, flip_count)

    def start_regime(self, site: int, time: float | None) -> None:
        """Estimate the site's field and clock from its flips after ``time``, or from all flips."""
        self.models[site].refit_deadline = 0, 0
        self.table.regime_starts[site] = -math.inf if time is None else time

    def record_polling(self, results: Mapping[Pair, PairTestResult]) -> None:
        for (a, b), result in results.items():
            self.models[a].is_polled, self.models[b].is_polled = result.polled

    def set_field_estimates(self, estimates: Iterable[tuple[float, float] | None]) -> None:
        for model, estimate in zip(self.models, estimates, strict=True):
            model.set_field_estimate(estimate)

    def process_tables(self, sites: Iterable[int], job: TableJob) -> None:
        self._statistics.process_tables([self.models[site] for site in sites], self.histories, job)

    def commit_changes(self) -> bool:
        """Recount and refit the sites that changed, and return whether there were any."""
        sites = sorted(self._changed_sites)
        if sites:
            model_sites = {site: self.models[site].sites for site in sites}
            self._statistics.counters.recount(model_sites, self.histories.get_history())
            self._refit_sites(sites)
            self._screen_updater.record_model_changes(len(sites))
            self._changed_sites.clear()
        return bool(sites)

    def refit_stale_sites(self, *, is_flush: bool) -> None:
        """Refit the sites whose data has changed enough, or all sites at a flush."""
        log = self._log
        turnover, flip_counts = log.turnover.tolist(), log.evidence_flip_counts.tolist()
        stale_sites = [
            site
            for site, model in enumerate(self.models)
            if is_flush
            or turnover[site] >= model.refit_deadline[0]
            or log.committed >= model.refit_deadline[1]
        ]
        due_sites = [
            k for k in stale_sites if turnover[k] >= self.models[k].link_comparison_deadline
        ]
        self._compare_links(due_sites)
        if due_sites:
            stale_sites = sorted({*stale_sites, *choose_links(self.models)})
        misfitting_sites = [k for k in stale_sites if self.models[k].field_inflation > 1]
        testable_sites = [k for k in due_sites if flip_counts[k] >= tuning.FIT_TEST_FLIP_COUNT]
        self._update_field_inflations({*testable_sites, *misfitting_sites})
        for site in due_sites:
            model, interval = self.models[site], tuning.LINK_COMPARISON_GROWTH * flip_counts[site]
            is_settled = (
                flip_counts[site] >= tuning.FIELD_TEST_FLIP_COUNT and model.field_inflation == 1
            )
            is_cheap = self._has_table(site) and log.site_count <= tuning.LARGE_SITE_COUNT
            if is_cheap and not is_settled:
                interval = min(interval, turnover[site])
            model.link_comparison_deadline = turnover[site] + interval + 1
        self._refit_sites(stale_sites)

    def _has_table(self, site: int) -> bool:
        return len(self.models[site].sites) <= MAX_TABLE_BITS

    def _compare_links(self, sites: list[int]) -> None:
        """A site without a count table must read the log, so it uses only its latest flips."""

        def compare_on_segments(
            model_sites: list[int], segments: Segments, _: EventHistory
        ) -> None:
            table = tabulate_segments(segments, len(model_sites))[0]
            compare_links([self.models[model_sites[0]]], [table])

        self.process_tables(filter(self._has_table, sites), compare_links)
        large_sites = [site for site in sites if not self._has_table(site)]
        self._process_segments(large_sites, tuning.FIELD_TEST_FLIP_COUNT, compare_on_segments)

    def _process_segments(self, sites: Iterable[int], flip_count: int, job: SegmentJob) -> None:
        """Call ``job`` with the segments of each site's latest ``flip_count`` or more flips."""
        fractions = ((site, self.histories.choose_fraction(site, flip_count)) for site in sites)
        requests = ((self.models[site].sites, fraction) for site, fraction in fractions)
        self.histories.process_segments(requests, job)

    def _update_field_inflations(self, sites: set[int]) -> None:
        """Test the fit of ``sites`` on their latest flips. Measure the misfits on many more."""

        def update_inflation(model_sites: list[int], segments: Segments, _: EventHistory) -> None:
            model = self.models[model_sites[0]]
            model.field_inflation = estimate_field_inflation(
                model, segments, tuning.MAX_LACK_OF_FIT_Z
            )

        fitting_sites = [k for k in sites if self.models[k].field_inflation == 1]
        self._process_segments(fitting_sites, tuning.FIELD_TEST_FLIP_COUNT, update_inflation)
        misfitting_sites = [k for k in sites if self.models[k].field_inflation > 1]
        self._process_segments(misfitting_sites, tuning.PAIR_TEST_FLIP_COUNT, update_inflation)

    def _refit_sites(self, sites: Sequence[int]) -> None:
        log = self._log
        turnover, flip_counts = log.turnover.tolist(), log.evidence_flip_counts.tolist()
        unfitted_sites = [site for site in sites if not self.models[site].clock]
        self.process_tables(sites, refit_models)
        for site in unfitted_sites:
            if self.models[site].clock:
                self._screen_updater.record_unscreened_flips(site, flip_counts[site])
        self.table.refitted_sites.update(sites)
        position, retained_count = log.committed, log.retained_count
        for site in sites:
            model, fraction = self.models[site], tuning.STALE_FRACTION_WITH_TABLE
            if not self._has_table(site) or model.is_conclusive:
                fraction = tuning.STALE_FRACTION_WITHOUT_TABLE
            stale_turnover = turnover[site] + fraction * flip_counts[site] + 1
            model.refit_deadline = stale_turnover, position + 2 * fraction * retained_count
            self._refit_marginal_model(site, flip_counts[site])
            if site in self.table.regime_starts:
                self._refit_current_regime(site, turnover[site])

    def _refit_marginal_model(self, site: int, flip_count: int) -> None:
        model = self.models[site]
        previous, model.marginal = model.marginal, None
        if len(model.sites) > 1 and model.usable_flip_count < MIN_USABLE_FRACTION * flip_count:
            model.marginal = fit_marginal_model(model, self.histories.get_history())
        if model.marginal and not previous:
            self._screen_updater.record_unscreened_flips(site, flip_count - model.usable_flip_count)

    def _refit_current_regime(self, site: int, turnover: int) -> None:
        log, model, start_time = self._log, self.models[site], self.table.regime_starts[site]
        model.current_regime = None
        if start_time <= max(log.start_time, log.evidence_starts.get(site, -math.inf)):
            del self.table.regime_starts[site]
            return
        fraction = self.histories.choose_fraction(site, tuning.REGIME_FLIP_COUNT)
        history = self.histories.get_history(fraction).with_evidence_starts({site: start_time})
        segments = read_segments(history, model.sites)
        model.current_regime = regime = replace(model, marginal=None)
        refit_models([regime], [tabulate_segments(segments, len(model.sites))[0]])
        stale_at = turnover + tuning.STALE_FRACTION_WITHOUT_TABLE * regime.usable_flip_count + 1
        model.refit_deadline = min(model.refit_deadline[0], stale_at), model.refit_deadline[1]

    def pop_refitted_pairs(self) -> Iterator[tuple[Pair, float, float]]:
        """Yield each pair refitted since the last call, with its total score and information."""
        refitted_sites, self.table.refitted_sites = self.table.refitted_sites, set()
        for target in sorted(refitted_sites):
            model = self.models[target]
            for source in model.covariate_scores:
                if source in self.table.excluded_sites:
                    continue
                score, information = model.get_fit_of(source).covariate_scores[source]
                reverse = self.models[source].get_fit_of(target).covariate_scores.get(target)
                if reverse is None:
                    yield order_pair(target, source), score, information
                elif target < source or source not in refitted_sites:
                    yield order_pair(target, source), score + reverse[0], information + reverse[1]
