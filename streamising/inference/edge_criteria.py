"""The rules by which an edge is tested, confirmed and retracted. They change no state."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from streamising.common.pairs import Pair
from streamising.common.settings import Settings
from streamising.eventlog.history_cache import HistoryCache
from streamising.inference import tuning
from streamising.inference.confounding_bias import PendingEdges
from streamising.inference.edge_table import EdgeCandidate, EdgeTable, is_due
from streamising.inference.measurement_error import may_be_induced
from streamising.inference.screen_queries import estimate_confounding_bias
from streamising.inference.site_models import SiteTable
from streamising.inference.triangles import TriangleFinder
from streamising.regression import evidence
from streamising.screening.pair_screen import PairScreen


@dataclass
class EdgeCriteria:
    """Valid for one decision."""

    edges: EdgeTable
    sites: SiteTable
    histories: HistoryCache
    screen: PairScreen
    settings: Settings
    has_other_explanation: Callable[[Pair], bool]
    """Whether the hazard models show that a trigger or an indirect path explains a pair."""

    def __post_init__(self) -> None:
        self._log_thresholds: list[float] = self.screen.scope.compute_log_thresholds(
            self.edges.initial_site_count, len(self.sites.models), self.settings.alpha
        ).tolist()
        self._is_blocked: dict[Pair, bool] = {}
        self._triangles = TriangleFinder(self.sites, self.screen.scope.listed_pair_count is None)

    def select_due_pairs(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return the ``pairs`` that need a test, to be confirmed or to stay confirmed."""
        edges, models = self.edges.candidates, self.sites.models
        due_pairs = [pair for pair in pairs if self._needs_test(pair, edges[pair])]
        new_pairs = [p for p in due_pairs if not (edges[p].is_confirmed or p in self._is_blocked)]
        if new_pairs:
            couplings = np.array([edges[pair].coupling for pair in new_pairs])
            # The screen's errors assume the model, so they need the pair's variance inflation.
            error_factors = np.sqrt([edges[pair].test_result.inflation for pair in new_pairs])
            pending = PendingEdges(np.reshape(new_pairs, (-1, 2)), couplings, error_factors)
            biases = estimate_confounding_bias(pending, self.screen, models, self.histories)
            allowed = self.screen.scope.get_allowed_mask(new_pairs).tolist()
            for pair, bias, is_allowed in zip(new_pairs, biases.tolist(), allowed, strict=True):
                self._is_blocked[pair] = not is_allowed or self._may_be_confounded(pair, bias)
        return [pair for pair in due_pairs if not self._is_blocked.get(pair)]

    def compute_threshold_z(self, pair: Pair) -> float:
        """Return the pair's threshold on the scale of z, for the robustness checks."""
        information = max(self.edges.candidates[pair].test_result.information, 100.0)
        return evidence.compute_threshold_z(self._log_thresholds[pair[1]], information)

    def _needs_test(self, pair: Pair, candidate: EdgeCandidate) -> bool:
        deadline = candidate.retest_deadline
        is_retest_due = deadline is not None and is_due(self.histories.log, pair, deadline)
        if candidate.is_confirmed and self.sites.is_ising_pair(pair):
            tested_coupling = candidate.test_result.coupling or 1e-9
            has_moved = abs(candidate.coupling / tested_coupling - 1) > 0.5
            return is_retest_due or has_moved or self._needs_triangle_review(pair, candidate)
        if not (is_retest_due and candidate.model_evidence >= self._log_thresholds[pair[1]]):
            return False
        penalty = tuning.RETRACTION_PENALTY_Z * min(self.edges.retraction_counts.get(pair, 0), 2)
        min_strength = abs(candidate.coupling) - tuning.CLEARANCE_Z * candidate.error
        return (
            candidate.z >= (self.compute_threshold_z(pair) + penalty if penalty else 0.0)
            and min_strength >= self.settings.min_coupling
            and self.sites.is_ising_pair(pair)
            and not self.has_other_explanation(pair)
        )

    def _needs_triangle_review(self, pair: Pair, edge: EdgeCandidate) -> bool:
        """Early on, an induced edge may seem stronger than a true one, or be selected before it."""
        first, second = self.sites.models[pair[0]], self.sites.models[pair[1]]
        if len(set(first.sites).intersection(second.sites)) <= len(pair):
            return False
        flip_count = max(first.usable_flip_count, second.usable_flip_count)
        tested_counts = edge.test_result.usable_flips
        has_doubled = flip_count > 2 * max(tested_counts)
        can_gain_power = min(tested_counts) < tuning.NOISE_TEST_FLIP_COUNT
        return has_doubled and can_gain_power and any(self._triangles.iter_triangles(pair, edge))

    def _may_be_confounded(self, pair: Pair, bias: float) -> bool:
        candidate = self.edges.candidates[pair]
        bias_factor = tuning.BIAS_FACTORS[candidate.test_result.fits_model]
        unbiased_fraction = 1 - bias * bias_factor / abs(candidate.coupling)
        return bias > 0 and candidate.z * unbiased_fraction < self.compute_threshold_z(pair)

    def detect_noise_artifact(self, pair: Pair, edge: EdgeCandidate) -> bool:
        """Return whether an imperfectly observed third site may account for the whole edge."""
        return any(
            may_be_induced(triangle, self.sites, self.histories, is_confirmed=edge.is_confirmed)
            for triangle in self._triangles.iter_triangles(pair, edge)
        )

    def passes_robustness_checks(self, pair: Pair, candidate: EdgeCandidate) -> bool:
        result, (low, high) = candidate.test_result, candidate.compute_interval(self.settings.alpha)
        log_evidence = evidence.compute_log_evidence(result.score, result.information)
        return (
            result.confirming_z >= self.compute_threshold_z(pair)
            and log_evidence >= self._log_thresholds[pair[1]] - 1
            and (result.coupling + result.drift) / candidate.coupling >= 0.5
            and low * high > 0
        )

    def should_retract(self, pair: Pair, edge: EdgeCandidate, is_tested: bool) -> bool:
        """Return whether the data contradict a confirmed edge, or its evidence has left the window.

        Falling below the threshold is not enough, or an edge near it would oscillate.
        """
        result, error, bound = edge.test_result, edge.error, abs(edge.coupling_bound)
        if not self.sites.is_ising_pair(pair) or self.has_other_explanation(pair):
            return True
        if is_tested and 2 * result.robust_z < min(self.compute_threshold_z(pair), result.z - 1):
            return True
        strength = math.copysign(1, edge.coupling_bound) * edge.coupling
        if edge.model_evidence >= self._log_thresholds[pair[1]] / 2:
            return strength < self.settings.min_coupling / 2
        is_relearning = self.histories.log.evidence_starts.keys() >= set(pair)
        if is_relearning and edge.information < tuning.MIN_RELEARNED_INFORMATION:
            return strength + 3 * error < bound
        if self.settings.window is None:
            return strength + error < bound
        # Each window is an independent sample, so the margin for noise is wider.
        return strength + 3 * error < bound or strength < tuning.WINDOW_RETRACTION_Z * error
