"""The state machine that confirms and retracts arrows.

An arrow along an Ising edge is read from the target's counters. Any other comes from the target's
hazard model.
"""

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Literal, NamedTuple

from streamising.arrows import tuning
from streamising.arrows.detours import has_detour
from streamising.arrows.hazard_fits import HazardFits, compute_arrow_threshold, fits_ising_model
from streamising.arrows.markers import MarkerTests
from streamising.arrows.ties import find_simultaneous_pairs
from streamising.arrows.triangles import SharedEvent, find_shared_events
from streamising.arrows.trigger_prior import compute_prior_gains
from streamising.common.pairs import Pair, order_pair
from streamising.common.settings import Settings
from streamising.hazard.influence import Influence
from streamising.inference.edge_table import EdgeTable
from streamising.inference.exclusions import Exclusions
from streamising.inference.site_models import SiteModels
from streamising.inference.tuning import CLEARANCE_Z
from streamising.regression.dwell_diagnostics import DwellDiagnosis
from streamising.regression.effects import compute_log_ratios
from streamising.regression.site_model import SiteModel
from streamising.regression.tables import CountTable
from streamising.screening.scope import Scope


class IndexedArrowUpdate(NamedTuple):
    kind: Literal["arrow_confirmed", "arrow_retracted"]
    source: int
    target: int
    influence: Influence


@dataclass
class ArrowTable:
    influences: dict[int, dict[int, Influence]] = field(default_factory=dict)
    """The confirmed arrows and the candidates for the best guess, by target and then by source."""
    simultaneous_pairs: dict[Pair, tuple[float, float]] = field(default_factory=dict)
    """The fraction of each site's flips that has a timestamp of the other's."""
    next_turnover: dict[int, float] = field(default_factory=dict)
    """The turnover of each site's flips at which its counters are read again."""
    shared_events: list[SharedEvent] = field(default_factory=list)
    """The unreported events. No arrow among the sites of one is confirmed."""

    def find_shared_event(self, pair: Pair) -> SharedEvent | None:
        events = (event for event in self.shared_events if event.couplings.keys() >= set(pair))
        return next(events, None)


@dataclass
class ArrowTracker:
    """The only writer of ``arrows``. Valid for one decision."""

    arrows: ArrowTable
    fits: HazardFits
    site_models: SiteModels
    edges: EdgeTable
    exclusions: Exclusions
    scope: Scope
    settings: Settings
    renewed_sites: Container[int]
    """The targets whose arrows get no hysteresis in the hazard model's tests."""
    find_driver: Callable[[Pair], object]
    """Returns the unreported cause that explains a pair, if there is one."""

    def __post_init__(self) -> None:
        self._log, self._sites = self.site_models.histories.log, self.site_models.table
        self._threshold = compute_arrow_threshold(
            self.scope, self.edges, self._log.site_count, self.settings.alpha
        )
        self._onset_threshold = math.inf
        self._markers = MarkerTests(self.fits.influences, self._threshold, self.edges.is_edge)
        self._prior_gains: dict[tuple[int, int], float] = {}

    def find_required_sites(self) -> set[int]:
        """Return the sites whose arrows the counters cannot confirm: those with an edge that fits
        badly, and the targets of confirmed arrows without an edge.
        """
        edges = self.edges.list_edges()
        sites = {k for pair in edges if not fits_ising_model(pair, self.edges) for k in pair}
        if value_sites := self.exclusions.tags.value_sites:  # they have no edges
            sites |= {k for pair in self.edges.candidates if value_sites & set(pair) for k in pair}
        links = {*edges, *((b, a) for a, b in edges)}
        return sites | {
            target
            for target, row in self.arrows.influences.items()
            for source, influence in row.items()
            if influence.is_confirmed and (source, target) not in links
        }

    def find_non_ising_sites(self, diagnoses: Iterable[DwellDiagnosis]) -> set[int]:
        """Return the sites that keep regular dwell times, or that flip because of a trigger."""
        flip_counts, sites = self._log.flip_counts, set()
        for diagnosis in diagnoses:
            if diagnosis.is_clearly_regular(flip_counts.item(diagnosis.site), tuning.REGULAR_Z):
                sites.add(diagnosis.site)
        # After the caches were rebuilt, a site keeps its class until it has been fitted again.
        sites |= (
            self._sites.non_ising_sites - self.fits.influences.keys() - self.fits.turnover.keys()
        )
        for target, row in self.fits.influences.items():
            for source, influence in row.items():
                # A sharp kernel shows that there is a trigger, even if its source is uncertain.
                is_triggered = influence.sharp_fraction >= tuning.MIN_TRIGGERED_FRACTION
                if is_triggered and self.acts_by_trigger(source, target):
                    sites.add(target)
        return sites

    def acts_by_trigger(self, source: int, target: int) -> bool:
        """Return whether the source clearly acts by its transitions rather than by its state."""
        influence = self.fits.influences.get(target, {}).get(source)
        if not influence or influence.evidence < self._threshold:
            return False
        min_fraction = tuning.MIN_TRIGGERED_FRACTION if influence.has_state_effect else 0.0
        return influence.sharp_fraction > min_fraction

    def find_direct_pairs(self) -> set[Pair]:
        """Return the pairs in which one site's hazard model needs the other."""
        return {
            order_pair(source, target)
            for target, row in self.fits.influences.items()
            for source, influence in row.items()
            if influence.is_needed
            and influence.evidence >= self._threshold
            and target not in self._sites.non_ising_sites
        }

    def update_ties(self) -> bool:
        """Find the simultaneous pairs, and return whether there are any."""
        pairs = find_simultaneous_pairs(self._log, self._sites.non_ising_sites)
        self.arrows.simultaneous_pairs = pairs
        return bool(pairs)

    def update_arrows(self, sites: Collection[int], *, is_flush: bool) -> list[IndexedArrowUpdate]:
        """Update the arrows into ``sites``, and into those whose counters have changed enough."""
        turnover, flip_counts = self._log.turnover.tolist(), self._log.evidence_flip_counts.tolist()
        deadlines, rows = self.arrows.next_turnover, dict[int, dict[int, Influence]]()
        sites = {*sites, *self._update_shared_events()}
        targets = [
            site
            for site, count in enumerate(turnover)
            if is_flush or site in sites or count >= deadlines.get(site, tuning.TABLE_FLIP_COUNT)
        ]

        def read_tables(models: list[SiteModel], tables: list[CountTable]) -> None:
            for model, table in zip(models, tables, strict=True):
                ratios = zip(model.sites[1:], compute_log_ratios(model, table), strict=True)
                row = {k: Influence(on.evidence + off.evidence, on, off) for k, (on, off) in ratios}
                rows[model.sites[0]] = row

        ising_targets = [site for site in targets if site not in self._sites.non_ising_sites]
        self.site_models.process_tables(ising_targets, read_tables)
        self._update_onset_threshold()
        self._prior_gains = compute_prior_gains(
            self.fits.influences, self._threshold, self.settings.alpha
        )
        updates: list[IndexedArrowUpdate] = []
        for target in targets:
            updates += self._update_target(target, rows.get(target, {}))
            is_final = all(item.is_confirmed for item in self.arrows.influences[target].values())
            growth = tuning.FINAL_TABLE_GROWTH if is_final else tuning.OPEN_TABLE_GROWTH
            deadlines[target] = turnover[target] + growth * flip_counts[target] + 1
        return updates

    def _update_shared_events(self) -> set[int]:
        """Return the targets of the links that were or are withheld for a shared event."""
        fits, old_events = self.fits, self.arrows.shared_events
        # After the caches were rebuilt, an event remains until its sites have been fitted again.
        events = find_shared_events(fits.influences, self._threshold) + [
            event
            for event in old_events
            if not any(site in fits.turnover or site in fits.influences for site in event.couplings)
        ]
        links = (link for event in old_events + events for link in permutations(event.couplings, 2))
        self.arrows.shared_events, rows = events, self.arrows.influences
        return {b for a, b in links if a in rows.get(b, ())}

    def _update_onset_threshold(self) -> None:
        """Only the pairs that are linked at all can be linked in the wrong direction."""
        link_count = sum(
            influence.direct_evidence >= self._threshold
            for row in self.fits.influences.values()
            for influence in row.values()
        )
        self._onset_threshold = math.log(max(link_count, 1) / self.settings.alpha)

    def _update_target(
        self, target: int, counted: dict[int, Influence]
    ) -> Iterator[IndexedArrowUpdate]:
        old_row, fitted = (
            self.arrows.influences.get(target, {}),
            self.fits.influences.get(target, {}),
        )
        row = {}
        for source in sorted({*old_row, *fitted, *counted}):
            old = old_row.get(source)
            new = self._evaluate_arrow(source, target, fitted.get(source), counted.get(source))
            if old and old.is_confirmed and not (new and new.is_confirmed):
                if self._is_frozen(source, target):
                    new = old
                else:
                    last = new or replace(old, is_confirmed=False)
                    yield IndexedArrowUpdate("arrow_retracted", source, target, last)
            elif new and new.is_confirmed and not (old and old.is_confirmed):
                yield IndexedArrowUpdate("arrow_confirmed", source, target, new)
            if new:
                row[source] = new
        self.arrows.influences[target] = row

    def _evaluate_arrow(
        self, source: int, target: int, fitted: Influence | None, counted: Influence | None
    ) -> Influence | None:
        if self.exclusions.tags.are_siblings((source, target)):
            return None
        if source in self.exclusions.tags.value_sites:
            counted = None  # the counters may condition on its collinear siblings
        is_confirmable = fitted and self._passes_hazard_tests(source, target, fitted)
        if self.find_driver(order_pair(source, target)):
            # A driver explains a state effect. If it relays influence, the delays are exponential.
            triggers = fitted.triggers[:1] if fitted and not fitted.has_state_effect else ()
            has_delay = any(trigger.delay_low > trigger.delay / 2 for trigger in triggers)
            if not ((has_delay and is_confirmable) or self.acts_by_trigger(source, target)):
                return None
        if fitted and is_confirmable:
            if counted and not fitted.triggers:  # the counters give both ratios
                fitted = replace(fitted, on=counted.on, off=counted.off)
            if fitted.triggers or self._is_significant(fitted, source, target):
                return replace(fitted, is_confirmed=True)
        if counted and source in self._sites.non_ising_sites:
            counted = None
        if counted and self._passes_table_tests(source, target, counted):
            counted.is_confirmed = True
            return counted
        if not fitted:
            size = max(abs(counted.on.value), abs(counted.off.value)) if counted else 0.0
            return counted if size >= 2 * self.settings.min_coupling else None
        ratios = fitted if fitted.has_state_effect or not counted else counted
        state_effect = Influence(fitted.evidence, ratios.on, ratios.off, is_confirmed=True)
        if self._is_half_of_edge(source, target, state_effect):
            return state_effect
        reverse = self.fits.influences.get(source, {}).get(target)
        if reverse and fitted.evidence < tuning.MIN_REVERSE_FRACTION * reverse.evidence:
            return None
        return None if self._markers.can_be_marker(source, target) else fitted

    def _get_hysteresis(self, source: int, target: int) -> float:
        old = self.arrows.influences.get(target, {}).get(source)
        return tuning.RETRACTION_FRACTION if old and old.is_confirmed else 1.0

    def _passes_hazard_tests(self, source: int, target: int, influence: Influence) -> bool:
        factor = 1.0 if target in self.renewed_sites else self._get_hysteresis(source, target)
        pair = order_pair(source, target)
        candidate = self.edges.candidates.get(pair)
        prior_gain = self._prior_gains.get((source, target), 0.0)
        return (
            influence.direct_evidence >= factor * (self._threshold - prior_gain)
            and influence.onset_evidence >= factor * (self._onset_threshold - prior_gain)
            and not self.arrows.find_shared_event(pair)
            and self._markers.allows_confirmation(source, target, factor)
            and not self.exclusions.is_confounded_by_fault(pair)
            and not (candidate and candidate.is_noise_artifact)
            and not has_detour(
                self.fits.influences,
                source,
                target,
                factor * tuning.MAX_LEAK_FRACTION,
                self.exclusions.tags.get_siblings(target),
            )
        )

    def _passes_table_tests(self, source: int, target: int, influence: Influence) -> bool:
        factor, pair = self._get_hysteresis(source, target), order_pair(source, target)
        return (
            self.edges.is_edge(source, target)
            and fits_ising_model(pair, self.edges)
            and influence.evidence >= factor**4 * self._threshold
            and self._is_significant(influence, source, target)
        )

    def _is_half_of_edge(self, source: int, target: int, influence: Influence) -> bool:
        """An edge's robustness checks replace the onset test, which a reversible pair fails."""
        reverse = self.fits.influences.get(source, {}).get(target)
        threshold = self._get_hysteresis(source, target) * self._threshold
        return (
            self.edges.is_edge(source, target)
            and influence.evidence >= threshold
            and not (
                reverse and influence.evidence < tuning.MIN_REVERSE_FRACTION**2 * reverse.evidence
            )
            and self._is_significant(influence, source, target)
        )

    def _is_significant(self, influence: Influence, source: int, target: int) -> bool:
        """Return whether a ratio's interval excludes 1, and the ratio is large enough to matter."""
        minimum = 2 * self.settings.min_coupling
        z = CLEARANCE_Z * (self._get_hysteresis(source, target) == 1)
        for ratio in (influence.on, influence.off):
            size = abs(ratio.value)
            if size >= minimum + z * ratio.error and size > ratio.compute_radius(
                self.settings.alpha
            ):
                return True
        return False

    def _is_frozen(self, source: int, target: int) -> bool:
        """Return whether there are no data to review an arrow by: a sensor is faulty, or the
        target's evidence was dropped a short while ago and the edge is still confirmed.
        """
        if source in self.edges.suspended_edges or target in self.edges.suspended_edges:
            return True
        if target not in self._log.evidence_starts or not self.edges.is_edge(source, target):
            return False
        new_count = self._log.flips_added[target] - self._log.flips_before_start[target]
        return bool(new_count < tuning.RELEARNING_FLIP_COUNT)
