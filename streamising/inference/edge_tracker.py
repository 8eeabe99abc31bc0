"""The state machine that confirms, refines and retracts edges."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from streamising.common.pairs import Pair
from streamising.cycles.counts import Agreement, CycleCounts
from streamising.eventlog.log import EventLog
from streamising.inference import tuning
from streamising.inference.edge_criteria import EdgeCriteria
from streamising.inference.edge_table import (
    EdgeCandidate,
    EdgeTable,
    PairEvidence,
    compute_deadline,
)
from streamising.inference.pair_tests import PairTestResult
from streamising.regression.site_model import SiteModel
from streamising.regression.tuning import ALLOCATION_FLIPS_PER_SITE

UpdateKind = Literal["confirmed", "retracted", "refined"]


class IndexedUpdate(NamedTuple):
    """An update of a pair's coupling or of one site's field, with sites as indices."""

    kind: UpdateKind
    sites: tuple[int, ...]
    value: float
    low: float
    high: float
    cycle_agreement: Agreement | None = None


def _is_refinement(published: tuple[float, float], value: float, low: float, high: float) -> bool:
    """Return whether an interval is half as wide as the ``published`` one, or has moved off it."""
    has_narrowed = 2 * (high - low) <= published[1] - published[0]
    has_moved = not published[0] <= value <= published[1]
    return has_narrowed or (has_moved and not low <= sum(published) / 2 <= high)


@dataclass
class EdgeTracker:
    """The only writer of edge status, published intervals, retraction counts and alpha shares."""

    edges: EdgeTable
    log: EventLog
    alpha: float

    def allocate_alpha(self) -> None:
        """Fix the sites whose pairs get most of alpha, once there are enough flips."""
        is_due_for_allocation = (
            self.log.flips_added.sum() >= ALLOCATION_FLIPS_PER_SITE * self.log.site_count
        )
        if is_due_for_allocation and not self.edges.initial_site_count:
            self.edges.initial_site_count = self.log.site_count

    def set_evidence(self, pair_evidence: Mapping[Pair, PairEvidence]) -> None:
        for pair, result in pair_evidence.items():
            candidate = self.edges.candidates[pair]
            candidate.score, candidate.information = result.score, result.information
            candidate.max_evidence = result.max_evidence

    def set_cycle_agreement(self, cycles: CycleCounts | None) -> None:
        for pair, candidate in self.edges.candidates.items():
            agreement = cycles.classify_agreement(pair, candidate.coupling) if cycles else None
            candidate.cycle_agreement = agreement

    def set_adjusted_couplings(self, estimates: Mapping[Pair, tuple[float, float]]) -> None:
        for pair, candidate in self.edges.candidates.items():
            candidate.given_driver = estimates.get(pair)

    def update_edges(
        self, criteria: EdgeCriteria, results: Mapping[Pair, PairTestResult]
    ) -> list[IndexedUpdate]:
        """Apply ``criteria`` to every candidate, given the ``results`` of the due pair tests."""
        updates = []
        for pair, edge in sorted(self.edges.candidates.items()):
            kind, is_tested = None, pair in results
            if is_tested:
                edge.test_result = results[pair]
                self.edges.record_test(results[pair])
            if edge.is_confirmed:
                kind = self._review_edge(pair, edge, criteria, is_tested)
            elif is_tested:
                kind = self._try_confirm(pair, edge, criteria)
            if is_tested:
                self._schedule_retest(pair, edge, criteria.compute_threshold_z(pair))
            if kind:
                edge.published_interval = edge.compute_interval(self.alpha)
                estimate = edge.reported_coupling, *edge.published_interval
                updates.append(IndexedUpdate(kind, pair, *estimate, edge.cycle_agreement))
        return updates

    def _try_confirm(
        self, pair: Pair, edge: EdgeCandidate, criteria: EdgeCriteria
    ) -> UpdateKind | None:
        edge.is_noise_artifact = criteria.detect_noise_artifact(pair, edge)
        if not criteria.passes_robustness_checks(pair, edge) or edge.is_noise_artifact:
            return None
        edge.is_confirmed = edge.was_confirmed = True
        edge.coupling_bound = min(edge.compute_interval(self.alpha), key=abs)
        return "confirmed"

    def _review_edge(
        self, pair: Pair, edge: EdgeCandidate, criteria: EdgeCriteria, is_tested: bool
    ) -> UpdateKind | None:
        edge.is_noise_artifact = is_tested and criteria.detect_noise_artifact(pair, edge)
        if edge.is_noise_artifact or criteria.should_retract(pair, edge, is_tested):
            edge.is_confirmed, edge.retest_deadline = False, compute_deadline(self.log, pair, 0.25)
            counts = self.edges.retraction_counts
            counts[pair] = counts.pop(pair, 0) + 1
            if len(counts) > 10 * self.log.site_count:
                del counts[next(iter(counts))]  # the least recently retracted pair
            return "retracted"
        (low, high), bound = edge.compute_interval(self.alpha), edge.coupling_bound
        edge.coupling_bound = max(bound, low) if bound > 0 else min(bound, high)
        is_refined = _is_refinement(edge.published_interval, edge.reported_coupling, low, high)
        return "refined" if is_refined else None

    def _schedule_retest(self, pair: Pair, edge: EdgeCandidate, threshold_z: float) -> None:
        result, growth = edge.test_result, None
        margin = result.confirming_z / threshold_z
        is_certain = result.fits_model and self.edges.passes_fit_test
        if edge.is_noise_artifact:
            growth = 0.5
        elif not edge.is_confirmed:
            growth = min(0.5, max(0.05, 1 - margin))
        elif not is_certain and (margin < 1.5 or result.by_day):
            growth = 3.0 if result.fits_model else 1.0
        edge.retest_deadline = compute_deadline(self.log, pair, growth) if growth else None

    def update_fields(self, models: Iterable[SiteModel]) -> list[IndexedUpdate]:
        updates = []
        for site, model in enumerate(models):
            value, low, high = model.get_field_interval(self.alpha)
            is_narrow = high - low <= tuning.MAX_PUBLISHED_WIDTH
            if is_narrow and _is_refinement(model.published_interval, value, low, high):
                model.published_interval = low, high
                updates.append(IndexedUpdate("refined", (site,), value, low, high))
        return updates

    def clear_rejections(self, sites: set[int]) -> None:
        for pair in [pair for pair in self.edges.rejections if not sites.isdisjoint(pair)]:
            del self.edges.rejections[pair]

    def reset_pairs(self, sites: set[int], coupling: float, error: float) -> list[IndexedUpdate]:
        """Restart the tests of the pairs that contain all ``sites``, whose ``coupling`` is new.

        An edge that only changed its strength stays confirmed. A NaN ``coupling`` retracts all.
        """
        updates = []
        for pair, edge in self.edges.candidates.items():
            if not sites.issubset(pair):
                continue
            edge.retest_deadline = 0, 0
            edge.coupling_bound = float(np.sign(edge.coupling_bound)) * 1e-3
            self.edges.retraction_counts.pop(pair, None)
            if edge.is_confirmed and not coupling * np.sign(edge.coupling) > 4 * error:
                edge.is_confirmed = edge.was_confirmed = False
                updates.append(self._build_retraction(pair, edge))
        return updates

    def remove_pairs(self, sites: set[int], duplicates: Container[Pair]) -> list[IndexedUpdate]:
        """Remove the candidates at ``sites``, and retract or suspend the confirmed ones.

        The edges of ``duplicates`` are not retracted, because they remain in the graph.
        """
        updates, candidates = [], self.edges.candidates
        for pair in [pair for pair in candidates if not sites.isdisjoint(pair)]:
            edge = candidates.pop(pair)
            if edge.is_confirmed and pair not in duplicates and not self._try_suspend(pair, edge):
                updates.append(self._build_retraction(pair, edge))
        return updates

    def suspend_site(self, site: int) -> None:
        """Make ``remove_pairs`` keep the edges of ``site`` until ``restore_edges``."""
        self.edges.suspended_edges[site] = {}

    def restore_edges(self, site: int) -> Iterator[Pair]:
        """Restore and yield the suspended edges of ``site`` whose other site is not faulty."""
        for pair, edge in self.edges.suspended_edges.pop(site).items():
            if not self._try_suspend(pair, edge):
                self.edges.candidates[pair] = edge
                yield pair

    def _try_suspend(self, pair: Pair, edge: EdgeCandidate) -> bool:
        for site in pair:
            if site in self.edges.suspended_edges:
                self.edges.suspended_edges[site][pair] = edge
                return True
        return False

    def _build_retraction(self, pair: Pair, edge: EdgeCandidate) -> IndexedUpdate:
        interval = edge.compute_interval(self.alpha)
        return IndexedUpdate("retracted", pair, edge.reported_coupling, *interval)
