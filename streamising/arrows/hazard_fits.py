"""Decides which sites need a hazard model, and keeps those models up to date.

A site that behaves as in an Ising model is only screened, on its latest flips. It is fitted if the
screen finds a source that its Ising neighbourhood does not account for.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from streamising.arrows import tuning
from streamising.arrows.tag_triggers import (
    describe_tags,
    is_strongest_path,
    merge_successor_triggers,
)
from streamising.common.growth import has_grown
from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.history_cache import HistoryCache, group_by_fraction
from streamising.hazard.influence import Influence, collect_influences
from streamising.hazard.search import HazardSearch
from streamising.inference.edge_table import EdgeTable
from streamising.inference.exclusions import Exclusions
from streamising.inference.site_models import SiteTable
from streamising.regression.site_model import SiteModel, compute_asymmetry_z
from streamising.screening.scope import Scope


@dataclass
class HazardFits:
    influences: dict[int, dict[int, Influence]] = field(default_factory=dict)
    """By target and then by source, for the sites that have a hazard model."""
    turnover: dict[int, int] = field(default_factory=dict)
    """Each site's flips added and expired when it was last screened."""

    def invalidate_sites(self, sites: Iterable[int]) -> None:
        for site in sites:
            self.turnover.pop(site, None)


def compute_arrow_threshold(scope: Scope, edges: EdgeTable, site_count: int, alpha: float) -> float:
    """All ordered pairs share ``alpha`` equally, so the order of first reports has no effect.

    While flips are few and more sites may appear, each pair has the share of the latest one.
    """
    settled_count = site_count if edges.initial_site_count else 0
    return float(scope.compute_log_thresholds(settled_count, site_count, alpha / 2).max(initial=0))


def fits_ising_model(pair: Pair, edges: EdgeTable) -> bool:
    """Return whether the counters describe both sites of a candidate ``pair``."""
    result = edges.candidates[pair].test_result
    # One test in a hundred fails by chance, and then shows no other sign of a bad fit.
    is_harmless = result.inflation < 1.3 and not (
        result.drift or result.by_day or any(result.polled)
    )
    return result.fits_model or (is_harmless and edges.passes_fit_test)


def list_possible_targets(pair: Pair, sites: SiteTable, edges: EdgeTable) -> Collection[int]:
    """Return the sites of ``pair`` that the other may drive one way. It is empty if both directions
    show one and the same Ising coupling.
    """
    a, b = pair
    is_consistent = (
        pair in edges.candidates
        and sites.is_ising_pair(pair)
        and fits_ising_model(pair, edges)
        and compute_asymmetry_z(sites.models[a], sites.models[b]) < tuning.ASYMMETRY_Z
    )
    if not is_consistent:
        return pair
    return [k for k, other in ((a, b), (b, a)) if not _shows_coupling(sites.models[other], k)]


def _shows_coupling(model: SiteModel, covariate: int) -> bool:
    score, information = model.covariate_scores.get(covariate, (0.0, 0.0))
    return score**2 > tuning.MIN_DIRECTION_Z**2 * information


@dataclass
class HazardFitter:
    """The only writer of ``fits``. Valid for one decision."""

    fits: HazardFits
    sites: SiteTable
    edges: EdgeTable
    exclusions: Exclusions
    histories: HistoryCache
    scope: Scope
    alpha: float

    def __post_init__(self) -> None:
        log = self.histories.log
        self._turnover, self._flip_counts = log.turnover.tolist(), log.evidence_flip_counts.tolist()
        self._threshold = compute_arrow_threshold(
            self.scope, self.edges, log.site_count, self.alpha
        )
        self._searches: dict[float, HazardSearch] = {}
        self.renewed_sites: set[int] = set()
        """Those whose new fit has so much more data that their arrows need no hysteresis."""

    def has_grown(self, site: int, growth: float) -> bool:
        if site not in self.fits.turnover:
            return True
        new_count = self._turnover[site] - self.fits.turnover[site]
        return has_grown(new_count, self._flip_counts[site], growth)

    def find_due_sites(self, *, is_flush: bool) -> set[int]:
        sites = range(len(self._turnover))
        if is_flush:
            growths = np.full(len(sites), tuning.ISING_FLUSH_GROWTH)
            growths[list(self.fits.influences)] = tuning.FLUSH_GROWTH
        else:
            counts = np.minimum([self.fits.turnover.get(k, 0) for k in sites], self._flip_counts)
            growths = np.interp(counts, tuning.GROWTH_FLIP_COUNTS, tuning.GROWTHS)
            growths[self._list_explained_sites()] = tuning.GROWTHS[-1]
            if self.histories.log.start:  # with expiry, the data are all new after one window
                is_clamped = np.isin(sites, [*self.fits.influences]) | (
                    not self.sites.is_mostly_ising
                )
                growths = np.where(is_clamped, np.minimum(growths, 1.0), growths)
        due_sites = {
            site for site, growth in enumerate(growths.tolist()) if self.has_grown(site, growth)
        }
        if is_flush or not (self.edges.passes_fit_test and self.sites.is_mostly_ising):
            return due_sites
        ising_sites = [site for site in sites if self._fits_ising_model(site)]
        return due_sites.difference(ising_sites).union(self._select_due_ising_sites(ising_sites))

    def _fits_ising_model(self, site: int) -> bool:
        return site not in self.fits.influences and self.sites.models[site].field_inflation == 1

    def _select_due_ising_sites(self, sites: list[int]) -> list[int]:
        """Indexing a history costs as much as screening all of its sites, so once one of ``sites``
        is due, those that are nearly due join it.
        """
        log = self.histories.log
        old_turnover = np.array([self.fits.turnover.get(site, 0) for site in sites], np.int64)
        counts = np.minimum(old_turnover, log.evidence_flip_counts[sites])
        has_full_power = (counts >= self._get_screen_flip_count()) & (not log.start)
        intervals = np.take(tuning.ISING_GROWTHS, has_full_power) * counts.clip(1)
        progress = (log.turnover[sites] - old_turnover) / intervals
        progress[[site not in self.fits.turnover for site in sites]] = 1.0
        if progress.max(initial=0.0) < 1:
            return []
        return list(compress(sites, progress >= tuning.NEARLY_DUE_FRACTION))

    def _list_explained_sites(self) -> list[int]:
        """Return the sites whose flips mostly follow a clear trigger. Early refits serve to confirm
        arrows soon, so these need none.
        """
        return [
            site
            for site, row in self.fits.influences.items()
            for item in row.values()
            if item.sharp_fraction > 0.5
            and min(item.direct_evidence, item.onset_evidence) >= self._threshold
        ]

    def update_sites(self, sites: Collection[int], required_sites: Collection[int]) -> set[int]:
        """Screen ``sites``, and return those whose influences have been replaced.

        The ``required_sites`` are fitted, whatever the screen finds.
        """
        fits, old_sites = self.fits, self.fits.influences.keys() & sites
        if not self.histories.log.start:
            fitted_sites = fits.turnover.keys() & sites
            self.renewed_sites.update(
                site for site in fitted_sites if self.has_grown(site, tuning.RENEWAL_GROWTH)
            )
        fits.turnover.update((site, self._turnover[site]) for site in sites)
        for site in old_sites:
            del fits.influences[site]
        targets = [k for k in self.sites.list_included_sites(sites) if self._flip_counts[k] > 2]
        due = [k for k in targets if k in required_sites or k in self.sites.non_ising_sites]
        others = set(targets).difference(due)
        for search, group in self._group_sites(others, self._get_screen_flip_count()):
            for site, scores in search.screen_sites(group).items():
                if not (self._is_polled(search, site) or self._explains(site, scores)):
                    due.append(site)
        for search, group in self._group_sites(due, tuning.FIT_FLIP_COUNT):
            covariates = {site: self._list_covariates(site) for site in group}
            rows = search.fit_sites(covariates, self._threshold)
            merge_successor_triggers(rows, self.exclusions.tags.successors)
            influences = collect_influences(rows, len(self._flip_counts), self._threshold)
            for site in group:
                fits.influences[site] = row = influences.get(site, {})
                for source, influence in row.items() if self._is_polled(search, site) else ():
                    influence.triggers = ()
                    if not is_strongest_path(source, row, self.exclusions.tags, self.sites):
                        influence.onset_evidence = 0.0
        return old_sites.union(due)

    def _get_screen_flip_count(self) -> int:
        if not self.sites.is_mostly_ising:
            return tuning.FIT_FLIP_COUNT
        share = tuning.SCREEN_BUDGET // len(self._flip_counts)
        return min(tuning.FIT_FLIP_COUNT, max(share, tuning.MIN_SCREEN_FLIP_COUNT))

    def _list_covariates(self, site: int) -> list[int]:
        """Return the active set, with the siblings of each tag value in the site's model."""
        sites, tags = self.sites.models[site].sites, self.exclusions.tags
        siblings = (sibling for k in sites for sibling in tags.get_siblings(k))
        return list(dict.fromkeys([*sites[1:], *self.sites.list_included_sites(siblings)]))

    def _is_polled(self, search: HazardSearch, site: int) -> bool:
        """Return whether an influence can pass through several sites between two timestamps."""
        return search.has_coarse_ticks(site) and site not in self.sites.non_ising_sites

    def _explains(self, site: int, scores: dict[int, float]) -> bool:
        """Return whether each source is at most two Ising couplings away from ``site``, or is three
        away and has a lower score than a nearer one.
        """
        models, sources = self.sites.models, set(scores)
        neighbours = [
            k
            for k in models[site].sites[1:]
            if not list_possible_targets(order_pair(site, k), self.sites, self.edges)
        ]
        if not sources.isdisjoint(set(models[site].sites).difference(neighbours)):
            return False
        near_sites = set().union(*(models[k].sites for k in neighbours))
        max_score = max((scores[k] for k in sources & near_sites), default=0.0)
        return sources.isdisjoint(self.sites.non_ising_sites) and all(
            scores[k] < max_score and not near_sites.isdisjoint(models[k].sites)
            for k in sources - near_sites
        )

    def _group_sites(
        self, sites: Collection[int], flip_count: int
    ) -> Iterator[tuple[HazardSearch, list[int]]]:
        """Yield searches of recent events, each with the sites that have ``flip_count`` there."""
        histories, log = self.histories, self.histories.log
        limit = 0.5 ** ((max(log.retained_count, 1) - 1) // tuning.MAX_EVENT_COUNT).bit_length()
        # The end of a pulse says little, so sites with regular dwell times get twice the flips.
        counts = {k: flip_count << (k in self.sites.non_ising_sites) for k in sorted(sites)}
        requests = ((k, min(histories.choose_fraction(k, n), limit)) for k, n in counts.items())
        for fraction, group in group_by_fraction(requests).items():
            if fraction not in self._searches:
                is_source = np.ones(log.site_count, np.bool_)
                is_source[[*self.exclusions.get_primary_sites(), *self.edges.suspended_edges]] = (
                    False
                )
                is_listed = self.scope.listed_pair_count is not None
                pairs = self.scope.get_resident_tiles(log.site_count).blocks if is_listed else None
                tags = describe_tags(self.exclusions.tags, log.site_count)
                if (sum(self._searches) + fraction) * log.retained_count > tuning.MAX_EVENT_COUNT:
                    self._searches.clear()
                history = histories.get_history(fraction)
                self._searches[fraction] = HazardSearch(history, is_source, pairs, tags)
            yield self._searches[fraction], group
