"""The state of the pairs that have been tested."""

import math
from dataclasses import dataclass, field

from streamising.common.pairs import Pair, order_pair
from streamising.cycles.counts import Agreement
from streamising.eventlog.log import EventLog
from streamising.inference import tuning
from streamising.inference.pair_tests import PairTestResult, Scored
from streamising.regression.counters import MAX_TABLE_BITS
from streamising.regression.evidence import compute_interval_radius, compute_log_evidence

Deadline = tuple[int, int]
"""Flip counts of a pair's two sites. It is due when either site reaches its count."""


def compute_deadline(log: EventLog, pair: Pair, growth: float) -> Deadline:
    """Return the deadline at which the pair's data will have grown by the fraction ``growth``."""
    deadline = []
    for site in pair:
        dropped_count = max(log.flips_expired.item(site), log.flips_before_start.get(site, 0))
        deadline.append(int((1 + growth) * log.flips_added.item(site) - growth * dropped_count) + 1)
    return deadline[0], deadline[1]


def is_due(log: EventLog, pair: Pair, deadline: Deadline) -> bool:
    flip_counts = log.flips_added
    return flip_counts.item(pair[0]) >= deadline[0] or flip_counts.item(pair[1]) >= deadline[1]


@dataclass
class PairEvidence(Scored):
    """The evidence for an edge under the configured method."""

    score: float
    information: float
    max_evidence: float = math.inf
    """The log evidence of the cycle statistic, where that must reach the threshold too."""


@dataclass(kw_only=True)
class EdgeCandidate(PairEvidence):
    """A pair that is in the active set of one or both of its sites."""

    test_result: PairTestResult
    fitted_coupling: float = 0.0
    fitted_z: float = 0.0
    """With ``fitted_coupling``: the likelihood fit, which selects active sets for every method."""
    cycle_agreement: Agreement | None = None
    retest_deadline: Deadline | None = (0, 0)
    """``None`` once the outcome is certain."""
    is_confirmed: bool = False
    was_confirmed: bool = False
    published_interval: tuple[float, float] = (0.0, 0.0)
    coupling_bound: float = 0.0
    """The strongest claim since confirmation: the end of an interval that is nearer to zero."""
    is_noise_artifact: bool = False
    """Whether a noisy sensor between the two sites may account for the whole edge."""
    given_driver: tuple[float, float] | None = None
    """The coupling and its error, if an unreported cause drives both sites."""

    @classmethod
    def from_result(cls, result: PairTestResult) -> "EdgeCandidate":
        return cls(result.score, result.information, test_result=result)

    def set_fit(self, score: float, information: float) -> None:
        self.score, self.information, self.max_evidence = score, information, math.inf
        self.fitted_coupling, self.fitted_z = self.coupling, self.z

    @property
    def model_evidence(self) -> float:
        return min(compute_log_evidence(self.score, self.information), self.max_evidence)

    @property
    def evidence(self) -> float:
        """The log evidence. After a failed fit test or robustness check, only its robust part."""
        if self.test_result.fits_model and self.test_result.robust_z >= tuning.REMOVAL_Z:
            return self.model_evidence
        factor = min(1.0, self.test_result.robust_z / max(self.test_result.z, 1e-9)) ** 2
        log_evidence = compute_log_evidence(self.score * factor, self.information * factor)
        return min(log_evidence, self.max_evidence)

    @property
    def reported_coupling(self) -> float:
        adjusted = self.given_driver or self.test_result.by_day
        return adjusted[0] if adjusted else self.coupling

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        result = self.test_result
        if adjusted := self.given_driver or result.by_day:
            radius = compute_interval_radius(adjusted[1] ** -2, alpha)
            return self.reported_coupling - radius, self.reported_coupling + radius
        radius = compute_interval_radius(self.information / result.inflation, alpha)
        drift = 0.0 if result.fits_model else result.drift
        return self.coupling + min(drift, 0) - radius, self.coupling + max(drift, 0) + radius


@dataclass
class Rejection:
    retest_deadline: Deadline
    retest_z: float
    """The z in the screen at which the pair is retested before its deadline."""
    max_coupling: float
    """An upper bound on the edge's strength if a robustness check rejected it, and otherwise 0."""
    z: float = 0.0
    """Before the robustness checks."""


@dataclass
class EdgeTable:
    """``ActiveSetSelector`` adds, refits and rejects pairs. ``EdgeTracker`` writes their status."""

    candidates: dict[Pair, EdgeCandidate] = field(default_factory=dict)
    rejections: dict[Pair, Rejection] = field(default_factory=dict)
    retraction_counts: dict[Pair, int] = field(default_factory=dict)
    initial_site_count: int = 0
    """The number of sites when alpha was allocated to their pairs; 0 before that."""
    suspended_edges: dict[int, dict[Pair, EdgeCandidate]] = field(default_factory=dict)
    """The edges of each excluded faulty sensor, frozen until it recovers."""
    pass_rate: float = 0.0
    """A moving average over about 100 pair tests: those that fit the model and were robust."""
    max_pass_rate: float = 0.0
    """``pass_rate`` if every test had passed, which is less than 1 while there have been few."""

    def record_test(self, result: PairTestResult) -> None:
        has_passed = result.fits_model and result.selection_z > 0.6 * min(result.z, 6.0)
        self.pass_rate += (has_passed - self.pass_rate) / 100
        self.max_pass_rate += (1 - self.max_pass_rate) / 100

    @property
    def passes_fit_test_so_far(self) -> bool:
        return self.pass_rate >= 0.5 * self.max_pass_rate

    @property
    def passes_fit_test(self) -> bool:
        return self.pass_rate > 0.8

    def can_defer_tests(self, site_count: int) -> bool:
        """Return whether pair tests are costly, and pass so often that they can wait until the
        confirmation.
        """
        is_costly = site_count > tuning.LARGE_SITE_COUNT or self.is_dense(site_count)
        return is_costly and self.passes_fit_test

    def is_dense(self, site_count: int) -> bool:
        """Return whether the mean active set is too large for a count table."""
        return 2 * len(self.candidates) > (MAX_TABLE_BITS - 1) * site_count

    def is_edge(self, a: int, b: int) -> bool:
        candidate = self.candidates.get(order_pair(a, b))
        return candidate is not None and candidate.is_confirmed

    def list_edges(self) -> list[Pair]:
        return [pair for pair, candidate in self.candidates.items() if candidate.is_confirmed]
