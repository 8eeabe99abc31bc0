"""Chooses between the direct links of some sites and a driver that they share."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Floats
from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.log import EventHistory
from streamising.latent import tuning
from streamising.latent.driver_fit import DriverFit, DriverModel, Regression
from streamising.latent.group_events import GroupEvents
from streamising.latent.hypothesis import Estimate, Hypothesis
from streamising.regression.fit import CLOCK, FIELD, RateLink
from streamising.regression.site_model import LINKS, SiteModel


@dataclass
class Driver:
    couplings: dict[int, float]
    """To each member site. The driver's state is defined so that their sum is not negative."""
    mean_dwell: float
    evidence: float
    clearest_pair: Pair
    """The most significant of the links that it explains."""
    links: dict[Pair, Estimate | None]
    """The members' links that were examined: the estimate given the driver, or ``None`` if the
    driver explains the link."""
    has_bursts: bool = False
    """Whether its fit modelled the bursts of any site."""
    is_confirmed: bool = True
    """Otherwise links would give the same data, and ``couplings`` are only signs."""


@dataclass
class DriverSearch:
    history: EventHistory
    models: Sequence[SiteModel]
    list_partners: Callable[[int], list[int]]
    """Returns the sites that may share a driver with a site."""
    threshold: float
    """The evidence that a driver needs, and that a link needs against one."""
    pair: Pair
    """A link to examine, even if it is in no active set."""
    is_significant: Callable[[Pair], bool]
    """Whether a link is significant on all flips. The fit of a large group reads only a few."""
    allows_bursts: bool
    """Whether the hypotheses include each site's own bursts."""
    has_budget: bool
    """Whether a group with bursts, whose fits are the costliest, is extended to its partners."""
    cost: int = field(default=0, init=False)
    """The intervals that the fits have read, summed over their sites."""
    _private_gains: dict[tuple[int, int], float] = field(default_factory=dict, init=False)

    def find_driver(self, seeds: Mapping[int, float], mean_dwell: float | None) -> Driver | None:
        """Fit a driver from its initial couplings to the ``seeds``, and extend it to partners."""
        targets = list(dict.fromkeys([*self.pair, *seeds]))[: tuning.MAX_TARGET_COUNT]
        seed_count = len(targets)
        while True:
            direct, full = self._fit_hypotheses(targets, seeds, mean_dwell)
            couplings = {site: full.result.get_driver_coupling(site) for site in targets}
            seeds = {k: w for k, w in couplings.items() if abs(w) > tuning.MIN_DRIVER_COUPLING}
            # A few members of a large group may show the driver before it replaces their links.
            sign = (
                math.prod(seeds.get(k, 0.0) for k in self.pair) * direct.estimate_link(self.pair)[0]
            )
            is_partial = len(seeds) > 2 and len(targets) == seed_count and sign > 0
            if not (is_partial or self._weakens_link(direct, full, seeds)):
                return None
            if full.model.events.clock_factors and _is_one_site(seeds.values()):
                return None
            # The driver is charged one nat for each of its parameters.
            baseline = (
                direct.result.log_likelihood + len(targets) + len(full.result.fits[None].theta)
            )
            for site in seeds:
                if full.result.log_likelihood - baseline > self.threshold:
                    baseline += self._measure_private_gain(direct, full, site)
            if not full.result.log_likelihood - baseline > self.threshold:
                return None
            sensors = sorted(seeds, key=direct.sum_couplings)[-tuning.MAX_NOISY_COUNT :]
            if direct.can_reach_with_noise(sensors, full.result.log_likelihood + self.threshold):
                return None
            partners = (k for site in seeds for k in self.list_partners(site))
            extended = list(dict.fromkeys([*targets, *partners]))[: tuning.MAX_TARGET_COUNT]
            is_too_costly = bool(full.model.events.clock_factors) and not self.has_budget
            if len(extended) == len(targets) or is_too_costly:
                return self._select_links(direct, full, seeds, baseline)
            targets, mean_dwell = extended, full.result.mean_dwell

    def _weakens_link(self, direct: Hypothesis, full: Hypothesis, members: Collection[int]) -> bool:
        """A driver that contests no significant link among its ``members`` changes no result."""
        pairs = {
            order_pair(a, b) for a in members for b in self._list_covariates(a) if b in members
        }
        for pair in pairs:
            coupling, error = direct.estimate_link(pair)
            is_clear = abs(coupling) > tuning.MIN_CONTESTED_Z * error
            if is_clear and full.estimate_link(pair)[0] / coupling < tuning.MAX_CONTESTED_FRACTION:
                return True
        return False

    def _measure_private_gain(self, direct: Hypothesis, full: Hypothesis, site: int) -> float:
        """Reuse the gain from a smaller group, if that fit read the same flips of ``site``."""
        key = site, len(direct.model.regressions[site].cells.flips)
        if key not in self._private_gains:
            self._private_gains[key] = direct.measure_private_gain(site, full.result)
        return self._private_gains[key]

    def _list_covariates(self, site: int) -> list[int]:
        sites = dict.fromkeys([*self.models[site].sites, *(self.pair if site in self.pair else ())])
        return list(sites)[1:]

    def _fit_hypotheses(
        self, targets: list[int], seeds: Mapping[int, float], mean_dwell: float | None
    ) -> tuple[Hypothesis, Hypothesis]:
        """Fit all links, without and with a driver whose ``mean_dwell`` may be known."""
        active_sets = {site: self._list_covariates(site) for site in targets}
        events = GroupEvents(self.history, active_sets)
        by_strength = sorted(seeds.keys() & targets, key=lambda site: (-abs(seeds[site]), site))
        strongest = by_strength[: tuning.MAX_FEEDBACK_COUNT]
        regressions: dict[int | None, Regression] = {
            site: Regression(events, site, covariates, LINKS[self.models[site].rate_link])
            for site, covariates in active_sets.items()
        }
        regressions[None] = Regression(events, None, strongest, RateLink(1.0))
        model = DriverModel(events, regressions)
        direct = model.fit_without_driver()
        if self.allows_bursts and model.add_bursts(direct):
            direct = model.fit_without_driver()
        self.cost += len(targets) * (len(events.durations) + tuning.FIT_OVERHEAD)
        # Start with a driver in place of the links.
        thetas: dict[int | None, Floats] = {None: np.zeros(FIELD + 1 + len(strongest))}
        for site, covariates in active_sets.items():
            thetas[site] = theta = direct.fits[site].theta.copy()
            theta[FIELD + 1 : -1] *= [not (site in seeds and k in seeds) for k in covariates]
            theta[-1] = seeds.get(site, 0.0)
        flip_count = min(len(regressions[site].cells.flips) for site in strongest) + 1
        clocks = [speed * flip_count / events.total_duration for speed in tuning.INITIAL_SPEEDS]
        fits, minimum = list[DriverFit](), direct.log_likelihood + self.threshold + len(targets)
        for clock in [2 / mean_dwell] if mean_dwell else clocks:
            thetas[None][CLOCK] = math.log(clock)
            fits.append(model.run_em(thetas, max([minimum, *(f.log_likelihood for f in fits)])))
        full = max(fits, key=lambda item: item.log_likelihood)
        best_model, thetas = model, {site: fit.theta for site, fit in full.fits.items()}
        if mean_dwell and (best_model := model.choose_link(thetas, self.threshold)) is not model:
            other = best_model.fit_without_driver()
            direct = max(direct, other, key=lambda item: item.log_likelihood)
            model, full = (
                best_model if direct is other else model,
                best_model.run_em(thetas, minimum),
            )
        return Hypothesis(model, direct), Hypothesis(best_model, full)

    def _select_links(
        self, direct: Hypothesis, full: Hypothesis, members: Mapping[int, float], baseline: float
    ) -> Driver | None:
        """Remove the members' links that the driver explains, and keep it if one was clear."""
        pairs = {order_pair(site, k) for site in members for k in self._list_covariates(site)}
        min_z, before = math.sqrt(2 * self.threshold), {p: direct.estimate_link(p) for p in pairs}
        after = {pair: full.estimate_link(pair) for pair in pairs}
        fractions = {pair: after[pair][0] / (before[pair][0] or math.inf) for pair in pairs}
        kept = {
            pair
            for pair, (coupling, error) in after.items()
            if abs(coupling) > min_z * error and fractions[pair] > tuning.MIN_REMAINING_FRACTION
        }
        inner_pairs = {pair for pair in pairs if members.keys() >= set(pair)}
        contested = {p for p in inner_pairs if fractions[p] < tuning.MAX_CONTESTED_FRACTION}
        # Among several members, a driver that only weakens links may be imitating their glitches.
        removed = {p for p in contested if len(members) == 2 or p not in kept or fractions[p] < 0.5}
        z = {pair: abs(before[pair][0]) / before[pair][1] for pair in removed}
        by_clarity = sorted(z, key=lambda pair: (-z[pair], pair))
        clear_pairs = [pair for pair in by_clarity if z[pair] > min_z or self.is_significant(pair)]
        if not any(not _has_short_path(pair, kept - z.keys()) for pair in clear_pairs):
            return None
        best, errors = full.remove_links(pairs - kept) if pairs - kept else full, {}
        # Wald's test takes the driver's path as known. That fails where the two compete.
        for pair in sorted(contested & kept, key=lambda p: (abs(after[p][0]), p)):
            trial = best.remove_links({pair}, best.result.log_likelihood - self.threshold)
            if (loss := best.result.log_likelihood - trial.result.log_likelihood) < self.threshold:
                best, kept = trial, kept - {pair}
            else:
                shift = abs(before[pair][0] - after[pair][0]) * tuning.DRIVER_SHARE_ERROR
                errors[pair] = max(abs(after[pair][0]) / math.sqrt(2 * loss), shift)
        clear_pairs = [p for p in clear_pairs if not _has_short_path(p, kept)]
        clear_pairs = [pair for pair in clear_pairs if len(members) == 2 or pair not in kept]
        evidence = best.result.log_likelihood - baseline
        if not clear_pairs or evidence < self.threshold:
            return None
        couplings = _list_members(best, min_z, {*clear_pairs[0]})
        links: dict[Pair, Estimate | None] = {}
        for pair in sorted(p for p in pairs if not couplings.keys().isdisjoint(p)):
            coupling, error = best.estimate_link(pair)
            links[pair] = (coupling, max(error, errors.get(pair, 0.0))) if pair in kept else None
        has_bursts = bool(best.model.events.clock_factors)
        return Driver(
            couplings, best.result.mean_dwell, evidence, clear_pairs[0], links, has_bursts
        )


def _is_one_site(couplings: Collection[float]) -> bool:
    """Return whether one member copies the driver, and all others barely depend on it.

    The driver then describes that site's own dynamics, where two rates of its clock do not.
    """
    *_, second, first = sorted(map(abs, couplings))
    return first > tuning.COPY_COUPLING and math.tanh(second) < tuning.MIN_REMAINING_FRACTION


def _has_short_path(pair: Pair, links: set[Pair]) -> bool:
    """Return whether two or three ``links`` join the pair.

    A site on that path which is observed with errors would act like a driver.
    """
    first, second = ({k for link in links if site in link for k in link} for site in pair)
    first, second = first - set(pair), second - set(pair)
    return any(a == b or order_pair(a, b) in links for a in first for b in second)


def _list_members(hypothesis: Hypothesis, min_z: float, known: set[int]) -> dict[int, float]:
    couplings = {}
    for site in sorted(k for k in hypothesis.result.fits if k is not None):
        coupling = hypothesis.result.get_driver_coupling(site)
        error = math.sqrt(hypothesis.result.fits[site].covariance[-1, -1])
        if site in known or abs(coupling) > max(tuning.MIN_DRIVER_COUPLING, min_z * error):
            couplings[site] = coupling
    sign = math.copysign(1.0, sum(couplings.values()))
    return {site: sign * coupling for site, coupling in couplings.items()}
