"""Decides when drivers are sought and refitted, and which links they explain."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from streamising.common.groups import is_same_group
from streamising.common.growth import has_grown
from streamising.common.pairs import Pair
from streamising.eventlog.history_cache import HistoryCache, compute_history_fraction
from streamising.inference.edge_table import EdgeTable
from streamising.inference.pair_tests import run_pair_tests
from streamising.inference.site_models import SiteTable
from streamising.latent import tuning
from streamising.latent.explanation import Driver, DriverSearch
from streamising.latent.hypothesis import Estimate
from streamising.latent.memory_test import measure_memory
from streamising.latent.polled_driver import find_polled_driver
from streamising.latent.polled_triangles import PolledTriangles


@dataclass
class DriverTable:
    drivers: list[Driver] = field(default_factory=list)
    fit_turnovers: dict[int, int] = field(default_factory=dict)
    """Each site's flips added and expired when a driver was last fitted to it."""
    test_deadlines: dict[Pair, tuple[int, int]] = field(default_factory=dict)
    """Those of a pair's two sites, at which a decision and a flush repeat its memory test."""
    wasted_cost: int = 0
    """Of the fits that found nothing."""
    deferred_pairs: set[Pair] = field(default_factory=set)
    """Those that are examined again once they are confirmed, with more effort or information."""

    def find_explanation(self, pair: Pair) -> Driver | None:
        """Return a driver that explains the ordered ``pair``, or has members in it and has not
        examined it yet.
        """
        for driver in self.drivers:
            is_inner = pair[0] in driver.couplings and pair[1] in driver.couplings
            if driver.links.get(pair) is None and (is_inner or pair in driver.links):
                return driver
        return None

    def get_adjusted_links(self) -> dict[Pair, Estimate]:
        """Return the couplings between two members of a driver, which the counters overestimate."""
        return {
            pair: estimate
            for driver in self.drivers
            for pair, estimate in driver.links.items()
            if estimate and driver.couplings.keys() >= set(pair)
        }


@dataclass
class DriverTracker:
    """The only writer of ``table``. Valid for one decision."""

    table: DriverTable
    sites: SiteTable
    edges: EdgeTable
    histories: HistoryCache
    threshold: float
    """The evidence that confirms an edge."""
    is_flush: bool

    def __post_init__(self) -> None:
        log = self.histories.log
        self._turnover, self._flip_counts = log.turnover.tolist(), log.evidence_flip_counts.tolist()
        excluded_sites = self.sites.excluded_sites | self.sites.non_ising_sites
        # The likelihood needs known covariates, and the order of flips, which a polled site lacks.
        models = list(enumerate(self.sites.models))
        self._is_eligible = [k not in excluded_sites and not model.marginal for k, model in models]
        self._polled_sites = {site for site, model in models if model.link == "polled"}
        self._min_z = math.sqrt(2 * self.threshold)
        self._new_edges: set[Pair] = set()
        self._resumed_pairs: set[Pair] = set()
        self._budget = tuning.INITIAL_BUDGET + tuning.BUDGET_PER_FLIP * sum(self._turnover)

    @cached_property
    def _pair_z(self) -> dict[Pair, float]:
        """The z of each pair that is significant or confirmed."""
        return {
            pair: edge.fitted_z
            for pair, edge in self.edges.candidates.items()
            if (edge.is_confirmed or edge.fitted_z > self._min_z) and self._are_eligible(pair)
        }

    def update_drivers(self) -> None:
        for driver in list(self.table.drivers):
            if driver in self.table.drivers and self._is_stale(driver):
                self._remove_driver(driver)
                if driver.is_confirmed and self._are_eligible(driver.clearest_pair):
                    self._fit_driver(driver.clearest_pair, 1.0, driver)
        self._examine_pairs(self._pair_z)
        # One a decision bounds the cost where most pairs share bursts.
        for pair, z in self._rejected_z.items():
            if self._has_budget() and self._needs_fit(pair, tuning.TEST_GROWTH):
                self._fit_driver(pair, _compute_share(z))
                break

    def examine_new_edges(self, pairs: Collection[Pair]) -> None:
        """Run the deferred fits of the ``pairs`` that are about to be confirmed.

        A polled pair waits for its test for a measurement error, which is part of confirming it.
        """
        self._new_edges = {
            pair
            for pair in pairs
            if self._are_eligible(pair) and self._polled_sites.isdisjoint(pair)
        }
        pair_z = {pair: self.edges.candidates[pair].fitted_z for pair in sorted(self._new_edges)}
        if pair_z:
            self._examine_pairs(pair_z)

    def _has_budget(self) -> bool:
        return self.table.wasted_cost < self._budget

    def _is_confirmed(self, pair: Pair) -> bool:
        edge = self.edges.candidates.get(pair)
        return pair in self._new_edges or bool(edge and edge.is_confirmed)

    def _is_significant(self, pair: Pair) -> bool:
        return pair in self.edges.candidates and self.edges.candidates[pair].fitted_z > self._min_z

    def _remove_driver(self, driver: Driver) -> None:
        """The links of an ambiguous group are due for a test, which may form it again."""
        self.table.drivers.remove(driver)
        for pair in () if driver.is_confirmed else driver.links:
            self.table.test_deadlines.pop(pair, None)

    def _are_eligible(self, pair: Pair) -> bool:
        return self._is_eligible[pair[0]] and self._is_eligible[pair[1]]

    @cached_property
    def _rejected_z(self) -> dict[Pair, float]:
        """Significant pairs that failed a robustness check, as under a slow cause, by falling z."""
        rejections = self.edges.rejections.items()
        pairs = sorted((-item.z, pair) for pair, item in rejections if item.z > self._min_z)
        return {pair: -value for value, pair in pairs if self._are_eligible(pair)}

    def _list_partners(self, site: int) -> list[int]:
        rejected = (k for pair in self._rejected_z if site in pair for k in pair)
        partners = *self.sites.models[site].sites, *rejected
        return [k for k in partners if self._is_eligible[k] and k not in self._polled_sites]

    def _is_examined(self, pair: Pair) -> bool:
        drivers = self.table.drivers
        return any(pair in item.links or item.couplings.keys() >= set(pair) for item in drivers)

    def _needs_fit(self, pair: Pair, growth: float) -> bool:
        turnover = sum(self.table.fit_turnovers.get(site, 0) for site in pair)
        is_due = pair in self._resumed_pairs or self._has_grown(pair, turnover, growth)
        return is_due and not self._is_examined(pair)

    def _list_seeds(self, pair: Pair) -> dict[int, float]:
        """Return initial couplings to a driver, for the pair and for each common neighbour whose
        two couplings have signs that one driver would give.
        """
        (a, b), edge = pair, self.edges.candidates.get(pair)
        coupling = edge.fitted_coupling if edge else self._estimate_coupling(pair)
        size = min(max(math.sqrt(abs(coupling)), 0.5), 1.0)
        seeds = {a: size, b: math.copysign(size, coupling)}
        at_a, at_b = (self.sites.models[site].covariate_scores for site in pair)
        for site in sorted(at_a.keys() & at_b.keys()):
            if self._is_eligible[site] and at_a[site][0] * at_b[site][0] * coupling > 0:
                seeds[site] = math.copysign(size, at_a[site][0])
        return seeds

    def _has_grown(self, sites: Collection[int], turnover: int, growth: float) -> bool:
        growth = min(growth, tuning.FLUSH_GROWTH) if self.is_flush else growth
        new_count = sum(self._turnover[site] for site in sites) - turnover
        return has_grown(new_count, sum(self._flip_counts[k] for k in sites), growth)

    def _is_stale(self, driver: Driver) -> bool:
        members = driver.couplings.keys()
        turnover = sum(self.table.fit_turnovers.get(site, 0) for site in members)
        # A new link between two members can wait, because it is withheld until it is examined.
        has_new_link = any(
            p not in driver.links and len(members & set(p)) == 1 for p in self._pair_z
        )
        is_polled = not self._polled_sites.isdisjoint(members)  # its fit examines no outer link
        growth = tuning.NEW_LINK_GROWTH if has_new_link and not is_polled else tuning.FIT_GROWTH
        return self._has_grown(members, turnover, growth)

    def _choose_fraction(self, pair: Pair, share: float) -> float:
        """Return a fraction of the log with this ``share`` of the pair's flips, up to a limit."""
        flip_count = min(self._flip_counts[site] for site in pair)
        required_count = min(flip_count * share, tuning.MAX_FLIP_COUNT)
        return compute_history_fraction(int(required_count) + 1, flip_count)

    def _resume_pairs(self, pairs: Iterable[Pair]) -> None:
        """Make the tests and fits of the deferred ``pairs`` due, if they are confirmed."""
        table = self.table
        table.deferred_pairs &= self.edges.candidates.keys()
        for pair in filter(self._is_confirmed, table.deferred_pairs.intersection(pairs)):
            table.deferred_pairs.remove(pair)
            table.test_deadlines.pop(pair, None)
            self._resumed_pairs.add(pair)

    def _schedule_tests(self, pair_z: Mapping[Pair, float]) -> dict[Pair, float]:
        """Return the pairs whose test is due, each with the fraction of the log that it reads."""
        deadlines, fractions = self.table.test_deadlines, {}
        for pair in deadlines.keys() - self.edges.candidates.keys():
            del deadlines[pair]
        for pair, z in pair_z.items():
            # A flush does not defer the tests that lacked power.
            regular, at_flush = deadlines.get(pair, (0, 0))
            turnover = self._turnover[pair[0]] + self._turnover[pair[1]]
            if turnover >= (at_flush if self.is_flush else regular):
                growths = tuning.TEST_GROWTH, tuning.FLUSH_GROWTH
                if z > tuning.TEST_EDGE_Z:
                    growths = tuning.POWERED_TEST_GROWTH, tuning.POWERED_TEST_GROWTH
                count = self._flip_counts[pair[0]] + self._flip_counts[pair[1]]
                deadlines[pair] = (
                    turnover + int(growths[0] * count),
                    turnover + int(growths[1] * count),
                )
                fractions[pair] = self._choose_fraction(pair, _compute_share(z))
        return fractions

    def _examine_pairs(self, pair_z: Mapping[Pair, float]) -> None:
        """Run the memory tests that are due, and fit a driver to the flagged pairs, worst first."""
        self._resume_pairs(pair_z)
        fractions = self._schedule_tests(pair_z)
        for pair in [pair for pair in fractions if not self._polled_sites.isdisjoint(pair)]:
            del fractions[pair]
            if not self._is_examined(pair):
                if not self._is_confirmed(pair) and self._count_triangles(pair):
                    self.table.deferred_pairs.add(pair)
                self._fit_driver(pair, 1.0)
        triangle_count = 0
        min_memory = math.log(max(len(self._pair_z), 1) / tuning.NULL_FIT_COUNT)
        memories = self._measure_memory(fractions, min_memory)
        for pair in sorted(fractions, key=lambda pair: (-memories[pair], pair)):
            has_memory, share = memories[pair] > min_memory, fractions[pair]
            # Bursts can hide the memory, or overstate it and so the power of a small share.
            is_misfit = not self.edges.candidates[pair].test_result.fits_model
            is_confirmed = self._is_confirmed(pair)
            if (has_memory or is_misfit) and not is_confirmed:
                self.table.deferred_pairs.add(pair)
            if not self._needs_fit(pair, tuning.FIT_GROWTH):
                continue
            if has_memory:
                pilot_share = share * tuning.PILOT_MEMORY / memories[pair]
                if is_confirmed or self._has_budget():
                    self._fit_driver(pair, max(pilot_share, share * is_confirmed))
            elif is_misfit and is_confirmed and self._has_budget():
                self._fit_driver(pair, share)
            elif triangle_count < tuning.MAX_TRIANGLE_FITS and self._has_driver_signs(pair):
                triangle_count += 1
                self._fit_driver(pair, share)

    def _measure_memory(self, fractions: dict[Pair, float], minimum: float) -> dict[Pair, float]:
        """Repeat a result that is suggestive, but below ``minimum``, with larger ``fractions``."""
        memories = measure_memory(fractions, self.sites.models, self.histories)
        larger_fractions = {
            pair: fraction
            for pair, memory in memories.items()
            if tuning.SUGGESTIVE_MEMORY < memory <= minimum
            and (fraction := min(4 * fractions[pair], self._choose_fraction(pair, 1.0)))
            > fractions[pair]
        }
        fractions |= larger_fractions
        return memories | measure_memory(larger_fractions, self.sites.models, self.histories)

    def _count_triangles(self, pair: Pair) -> int:
        a, b = (self.sites.models[site].covariate_scores for site in pair)
        return sum(self._is_eligible[k] for k in a.keys() & b.keys())

    def _has_driver_signs(self, pair: Pair) -> bool:
        """A fast driver leaves little memory, and so does one that many members reveal.

        It gives its signs to nearly all of the pair's triangles. Chance gives them to half.
        Without a budget, the same must hold for many triangles at the pair's sites.
        """
        min_count = tuning.MIN_SIGN_FRACTION * self._count_triangles(pair)
        if not (min_count and len(self._list_seeds(pair)) - len(pair) > min_count):
            return False
        if self._has_budget():
            return True
        is_balanced = [
            scores[b][0] * scores[c][0] * self.sites.models[b].covariate_scores[c][0] > 0
            for scores in (self.sites.models[site].covariate_scores for site in pair)
            for b, c in combinations(scores, 2)
            if c in self.sites.models[b].covariate_scores
        ]
        count = max(len(is_balanced), tuning.MIN_BALANCED_COUNT)
        return sum(is_balanced) > tuning.MIN_SIGN_FRACTION * count

    def _estimate_coupling(self, pair: Pair) -> float:
        return run_pair_tests([pair], self.sites.models, self.histories, math.inf)[pair].coupling

    def _fit_driver(self, pair: Pair, share: float, previous: Driver | None = None) -> None:
        """Fit a new driver with a ``share`` of the pair's flips, or refit the ``previous`` one."""
        table, is_polled = self.table, not self._polled_sites.isdisjoint(pair)
        table.fit_turnovers.update((site, self._turnover[site]) for site in pair)
        if min(self._flip_counts[site] for site in pair) < tuning.MIN_FLIP_COUNT:
            return
        driver = (
            self._search_polls(pair) if is_polled else self._search_flips(pair, share, previous)
        )
        if driver:
            for other in list(table.drivers):
                if _replaces(driver, other):
                    self._remove_driver(other)
            table.drivers.append(driver)
            table.fit_turnovers.update((k, self._turnover[k]) for k in driver.couplings)

    def _search_polls(self, pair: Pair) -> Driver | None:
        history = self.histories.get_history(self._choose_fraction(pair, 1.0))
        if driver := find_polled_driver(history, self.sites.models, pair, self.threshold):
            return driver
        sites = {site for site in self._polled_sites if self._is_eligible[site]}
        triangles = PolledTriangles(self.edges.candidates, self.sites.models, sites)
        return triangles.find_ambiguous_driver(history, pair)

    def _search_flips(self, pair: Pair, share: float, previous: Driver | None) -> Driver | None:
        """If the ``share`` of the flips shows a driver, fit with all of them.

        Bursts are costly, so they are modelled only where an edge is or was at stake.
        """
        seeds = previous.couplings if previous else self._list_seeds(pair)
        self.table.fit_turnovers.update((site, self._turnover[site]) for site in seeds)
        driver, allows_bursts = (
            previous,
            previous.has_bursts if previous else self._is_confirmed(pair),
        )
        for fraction in sorted({self._choose_fraction(pair, value) for value in (share, 1.0)}):
            inputs = self.histories.get_history(fraction), self.sites.models, self._list_partners
            search = DriverSearch(
                *inputs,
                self.threshold,
                pair,
                self._is_significant,
                allows_bursts,
                self._has_budget(),
            )
            sites = (k for k in seeds if self._is_eligible[k] and k not in self._polled_sites)
            mean_dwell = driver.mean_dwell if driver else None
            if not (driver := search.find_driver({k: seeds[k] for k in sites}, mean_dwell)):
                self.table.wasted_cost += search.cost
                return None
            seeds = driver.couplings
        return driver


def _replaces(new: Driver, old: Driver) -> bool:
    """An ambiguous group replaces only those that it contains."""
    if new.is_confirmed:
        return is_same_group(new.couplings, old.couplings)
    return not old.is_confirmed and old.couplings.keys() <= new.couplings.keys()


def _compute_share(z: float) -> float:
    """Return the share of its flips that gives an edge with this ``z`` enough power."""
    return (tuning.TEST_EDGE_Z / max(z, 1.0)) ** 2
