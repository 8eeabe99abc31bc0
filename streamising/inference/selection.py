"""Forward-backward selection of the active sets: the screen proposes pairs, exact tests accept
them, and weak covariates are removed.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from statistics import NormalDist

from streamising.common.pairs import Pair
from streamising.common.settings import Settings
from streamising.cycles.counts import CycleCounts
from streamising.inference import tuning
from streamising.inference.edge_table import (
    EdgeCandidate,
    EdgeTable,
    Rejection,
    compute_deadline,
    is_due,
)
from streamising.inference.exclusions import Exclusions
from streamising.inference.pair_tests import PairTestResult, run_pair_tests
from streamising.inference.screen_queries import propose_pairs
from streamising.inference.screen_updater import ScreenUpdater
from streamising.inference.site_models import SiteModels
from streamising.regression import evidence
from streamising.regression.covariate_index import MAX_COVARIATES
from streamising.screening.scores import ProposalLimits


@dataclass
class ActiveSetSelector:
    """Valid for one decision."""

    site_models: SiteModels
    screen_updater: ScreenUpdater
    edges: EdgeTable
    exclusions: Exclusions
    settings: Settings
    cycles: CycleCounts | None
    """If given, the cycle counts propose pairs too."""
    direct_pairs: set[Pair]
    """Pairs in which a site that is not Ising drives one that is, and so must be its covariate."""

    def __post_init__(self) -> None:
        self._log, self._sites = self.site_models.histories.log, self.site_models.table
        site_count, scope = self._log.site_count, self.screen_updater.screen.scope
        pair_count = scope.count_pairs(site_count)
        self._entry_z = max(3.0, scope.compute_null_max_z(site_count))
        self._significant_z = math.sqrt(2 * math.log(pair_count / self.settings.alpha) + 4)
        null_probability = max(tuning.MAX_NULL_PROPOSALS, site_count / 8) / pair_count
        self._min_proposal_z = -NormalDist().inv_cdf(min(null_probability, 1.0) / 2)

    def select_covariates(self, *, is_flush: bool) -> None:
        candidates, rejections = self.edges.candidates, self.edges.rejections
        for pair in [p for p in rejections if is_due(self._log, p, rejections[p].retest_deadline)]:
            del rejections[pair]
        self._prune_pairs(candidates)
        has_ising_sites = len(self._sites.non_ising_sites) < self._log.site_count
        for _ in range(tuning.MAX_SWEEP_COUNT * has_ising_sites):
            self.screen_updater.refresh_scores(is_flush=is_flush)
            proposals, previous_count = self._propose_pairs(is_flush), len(candidates)
            self._test_proposals(proposals)
            accepted_count = len(candidates) - previous_count
            if not self.site_models.commit_changes():
                break
            self._prune_pairs(())
            is_long = len(proposals) > tuning.MAX_NULL_PROPOSALS
            if is_long and accepted_count < tuning.MIN_ACCEPTED_FRACTION * len(proposals):
                break
            # In a large system, the next decision finds what one sweep misses.
            if not is_flush and self.edges.can_defer_tests(self._log.site_count):
                break

    def _propose_pairs(self, is_flush: bool) -> dict[Pair, float]:
        slack, log = tuning.SCREEN_Z_SLACK * (1 if is_flush else 0.4), self._log
        is_mature = log.retained_count > tuning.MATURE_FLIPS_PER_SITE * log.site_count
        if not is_flush and self.edges.passes_fit_test and is_mature:
            slack = -tuning.SCREEN_Z_SLACK
        limits = ProposalLimits(
            max(self._entry_z - slack, self._min_proposal_z),
            self._significant_z - tuning.SCREEN_Z_SLACK,
            tuning.MIN_TENTATIVE_COUPLING,
            self.settings.min_coupling / 2,
        )
        min_z = {pair: rejection.retest_z for pair, rejection in self.edges.rejections.items()}
        model_sites = [model.sites for model in self._sites.models]
        for a, b in self.edges.candidates:
            if a in model_sites[b] and b in model_sites[a]:
                min_z[a, b] = math.inf
        screens = self.screen_updater.iter_screens()
        proposals = propose_pairs(screens, limits, min_z, tuning.PROPOSALS_PER_SITE)
        if self.cycles:
            best_pairs = self.cycles.find_best_partners(self._significant_z, list(min_z))
            is_allowed = self.screen_updater.screen.scope.get_allowed_mask(list(best_pairs))
            proposals = dict(compress(best_pairs.items(), is_allowed)) | proposals
        is_included = self._sites.excluded_sites.isdisjoint
        return {p: z for p, z in proposals.items() if is_included(p) and self._is_eligible(p)}

    def _is_eligible(self, pair: Pair) -> bool:
        # A non-Ising site has no edges, but can be the covariate that separates two Ising sites.
        is_useful = self._sites.is_ising_pair(pair) or pair in self.direct_pairs
        is_useful |= self._sites.is_mostly_ising and not self._sites.non_ising_sites >= set(pair)
        if not self.exclusions.tags.value_sites.isdisjoint(pair):
            is_useful = not self._sites.non_ising_sites >= set(pair)
        return is_useful and not self.exclusions.is_confounded_by_fault(pair)

    def _test_proposals(self, proposals: dict[Pair, float]) -> None:
        """Test in rounds, so that each pair is conditioned on its sites' earlier additions."""
        remaining, models, size = list(proposals), self._sites.models, tuning.PILOT_TEST_COUNT
        marginal_models = self._sites.list_marginal_models()
        while remaining and not self.edges.can_defer_tests(len(models)):
            batch, remaining = split_disjoint_pairs(remaining)
            if len(models) > tuning.LARGE_SITE_COUNT and not self.edges.candidates:
                batch, remaining = batch[:size], batch[size:] + remaining
            histories = self.site_models.histories
            results = run_pair_tests(batch, marginal_models, histories, self._entry_z)
            self.site_models.record_polling(results)
            for pair, result in results.items():
                if result.z >= self._entry_z:
                    self.edges.record_test(result)
                self._apply_result(pair, result, proposals[pair])
        # The rest enter untested. The next fit prunes them, and each is tested before confirmation.
        for a, b in remaining:
            if (z := proposals[a, b]) >= self._entry_z:
                flip_counts = models[a].usable_flip_count, models[b].usable_flip_count
                result = PairTestResult(z, 0.0, flip_counts, (False, False), robust_z=z)
                self._apply_result((a, b), result, z)

    def _apply_result(self, pair: Pair, result: PairTestResult, screen_z: float) -> None:
        if result.selection_z >= self._entry_z and self._exceeds_min_coupling(result):
            for target, source in (pair, pair[::-1]):
                model = self._sites.models[target]
                if target in self.exclusions.tags.value_sites:
                    continue  # its own flips would keep all collinear values in the active set
                if source not in model.sites and len(model.sites) <= MAX_COVARIATES:
                    self.site_models.add_covariate(target, source)
        end_count = self._sites.has_covariate(*pair) + self._sites.has_covariate(*pair[::-1])
        if end_count and pair not in self.edges.candidates:
            self.edges.candidates[pair] = EdgeCandidate.from_result(result)
        if end_count < 2:
            self._reject_pair(pair, result, result.z, screen_z)

    def _exceeds_min_coupling(self, result: PairTestResult) -> bool:
        return abs(result.coupling) >= 0.6 * self.settings.min_coupling

    def _reject_pair(self, pair: Pair, result: PairTestResult, z: float, screen_z: float) -> None:
        """Skip the pair until its data has grown enough to change the outcome."""
        max_coupling, has_expiry = 0.0, self._log.start > 0
        if z >= self._entry_z:
            z = result.robust_z if self._exceeds_min_coupling(result) else 0.0
            information = result.information / result.inflation
            radius = evidence.compute_interval_radius(information, self.settings.alpha)
            max_coupling = abs(result.coupling + result.drift) + radius
        # A pair that failed a robustness check would be proposed every time, so it waits longest.
        max_growth = 3.0 if max_coupling and not has_expiry else 1.0
        growth = min(max_growth, max(0.08, max_growth * (self._entry_z - z) ** 2 / 4))
        is_screen_only = screen_z > self._significant_z and z < tuning.REMOVAL_Z
        if is_screen_only and has_expiry and not max_coupling:
            growth = 0.1  # the screen favours recent flips: expiring ones may mask a new edge
        retest_z = max(self._significant_z, (1 + max_growth / 2) * screen_z)
        deadline = compute_deadline(self._log, pair, growth)
        self.edges.rejections[pair] = Rejection(deadline, retest_z, max_coupling, result.z)

    def _prune_pairs(self, pairs: Iterable[Pair]) -> None:
        """Remove the weak among ``pairs`` and the refitted pairs: weakest first, one per site."""
        candidates = self.edges.candidates
        unchecked = {pair for pair in pairs if not candidates[pair].is_confirmed}
        is_limited = self.edges.can_defer_tests(self._log.site_count)
        rounds_left = tuning.LARGE_PRUNING_ROUNDS if is_limited else math.inf
        while True:
            for pair, score, information in self.site_models.pop_refitted_pairs():
                candidates[pair].set_fit(score, information)
                unchecked.add(pair)
            if (rounds_left := rounds_left - 1) < 0:
                return
            weak_pairs = [pair for pair in sorted(unchecked) if self._should_remove(pair)]
            unchecked = set(weak_pairs)
            weak_pairs.sort(key=lambda pair: candidates[pair].fitted_z)
            for pair in split_disjoint_pairs(weak_pairs)[0]:
                candidate = candidates.pop(pair)
                self._reject_pair(pair, candidate.test_result, candidate.fitted_z, 0.0)
                for target, source in (pair, pair[::-1]):
                    if self._sites.has_covariate(target, source):
                        self.site_models.remove_covariate(target, source)
            if not self.site_models.commit_changes():
                return

    def _should_remove(self, pair: Pair) -> bool:
        candidate = self.edges.candidates.get(pair)
        if candidate is None or candidate.is_confirmed:
            return False
        if self._may_confound(pair, candidate):
            return False
        return (
            not self._is_eligible(pair)
            or abs(candidate.fitted_coupling) < 0.4 * self.settings.min_coupling
            or min(candidate.fitted_z, candidate.test_result.selection_z) < tuning.REMOVAL_Z
        )

    def _may_confound(self, pair: Pair, candidate: EdgeCandidate) -> bool:
        """Return whether one site is a missing covariate of the other, and the data cannot rule
        out a coupling that would link the other site to the missing site's neighbours.
        """
        (a, b), models = pair, self._sites.models
        if a not in models[b].missing_sites and b not in models[a].missing_sites:
            return False
        if candidate.was_confirmed:  # it may have held while the site was unknown
            return True
        max_coupling = abs(candidate.coupling) + tuning.CLEARANCE_Z * candidate.error
        return candidate.information > 0 and max_coupling**2 >= self.settings.min_coupling


def split_disjoint_pairs(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Split ``pairs`` into those that come first at both of their sites, and the rest."""
    seen_sites: set[int] = set()
    first_pairs, other_pairs = list[Pair](), list[Pair]()
    for pair in pairs:
        (first_pairs if seen_sites.isdisjoint(pair) else other_pairs).append(pair)
        seen_sites.update(pair)
    return first_pairs, other_pairs
