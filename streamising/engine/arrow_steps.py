"""The steps of one decision at which the hazard models meet the Ising model."""

from collections.abc import Collection

from streamising.arrows.arrow_tracker import ArrowTracker, IndexedArrowUpdate
from streamising.arrows.detours import has_detour
from streamising.arrows.hazard_fits import HazardFitter, list_possible_targets
from streamising.arrows.tuning import MISFIT_GROWTH
from streamising.common.pairs import Pair
from streamising.engine.state import EngineState
from streamising.inference.edge_criteria import EdgeCriteria


class ArrowSteps:
    def __init__(self, state: EngineState) -> None:
        self._state, fits, scope = state, state.caches.hazard_fits, state.caches.screen.scope
        tables = state.edges, state.exclusions
        self._fitter = HazardFitter(
            fits, state.sites, *tables, state.histories, scope, state.settings.alpha
        )
        inputs = fits, state.site_models, *tables, scope, state.settings
        self._tracker = ArrowTracker(
            state.arrows, *inputs, self._fitter.renewed_sites, state.drivers.find_explanation
        )
        self._refitted_sites: set[int] = set()

    def classify_sites(self) -> bool:
        """Take in new dwell diagnoses. Return whether any sites flip simultaneously."""
        state = self._state
        if state.last_diagnosis_position != state.log.committed:
            return False
        self._update_site_classes()
        return self._tracker.update_ties()

    def refit_due_sites(self, *, is_flush: bool) -> None:
        self._refit_sites(self._fitter.find_due_sites(is_flush=is_flush))

    def find_direct_pairs(self) -> set[Pair]:
        return self._tracker.find_direct_pairs()

    def has_other_explanation(self, pair: Pair) -> bool:
        """Return whether a driver, a trigger or an indirect path describes a pair, not a coupling.

        Between two polls, an influence can pass through several sites and link all of them.
        """
        if self._state.drivers.find_explanation(pair):
            return True
        if self._tracker.acts_by_trigger(*pair) or self._tracker.acts_by_trigger(*pair[::-1]):
            return True
        influences = self._state.caches.hazard_fits.influences
        if not all(self._state.sites.models[k].is_polled and k in influences for k in pair):
            return False
        return has_detour(influences, *pair) and has_detour(influences, *pair[::-1])

    def refit_misfitting_sites(self, criteria: EdgeCriteria) -> None:
        """Before an edge that fits badly is confirmed, see whether a trigger explains the pair."""
        sites, edges = self._state.sites, self._state.edges
        due_pairs = criteria.select_due_pairs(
            pair for pair, edge in edges.candidates.items() if not edge.is_confirmed
        )
        misfits = {k for pair in due_pairs for k in list_possible_targets(pair, sites, edges)}
        polled_sites = {site for site in misfits if sites.models[site].is_polled}
        stale_sites = {site for site in misfits if self._fitter.has_grown(site, MISFIT_GROWTH)}
        self._refit_sites(
            stale_sites | (polled_sites - self._fitter.fits.influences.keys()), polled_sites
        )

    def update_arrows(self, sites: set[int], *, is_flush: bool) -> list[IndexedArrowUpdate]:
        unfitted_sites = (
            self._tracker.find_required_sites() - self._state.caches.hazard_fits.influences.keys()
        )
        self._refit_sites(unfitted_sites - self._state.sites.excluded_sites)
        return self._tracker.update_arrows(sites | self._refitted_sites, is_flush=is_flush)

    def _refit_sites(self, sites: Collection[int], required_sites: Collection[int] = ()) -> None:
        if sites:
            required_sites = self._tracker.find_required_sites().union(required_sites)
            self._refitted_sites |= self._fitter.update_sites(sites, required_sites)
            self._update_site_classes()

    def _update_site_classes(self) -> None:
        state = self._state
        sites = self._tracker.find_non_ising_sites(state.dwell_diagnoses)
        sites |= state.exclusions.tags.value_sites
        self._refitted_sites |= sites ^ state.sites.non_ising_sites
        state.site_models.set_non_ising_sites(sites)
