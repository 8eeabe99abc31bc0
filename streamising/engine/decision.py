"""The steps of one decision: apply changes, fit, select active sets, update edges and arrows."""

import math
from dataclasses import replace
from functools import partial

from streamising.arrows.arrow_tracker import IndexedArrowUpdate
from streamising.changepoint import commands
from streamising.changepoint.change_test import ChangePointTest, Outcome
from streamising.changepoint.change_tracker import DetectedChange, TrackerOutput
from streamising.changepoint.detector import ChangeCandidate
from streamising.common.pairs import Pair
from streamising.engine import monitor_steps
from streamising.engine.arrow_steps import ArrowSteps
from streamising.engine.cause_updates import (
    ExplainedRetraction,
    IndexedCauseUpdate,
    explain_retraction,
    iter_cause_updates,
    list_causes,
)
from streamising.engine.state import EngineState
from streamising.inference.cycle_evidence import compute_cycle_evidence
from streamising.inference.edge_criteria import EdgeCriteria
from streamising.inference.edge_tracker import IndexedUpdate
from streamising.inference.missing_sites import MissingSiteAdjustment
from streamising.inference.selection import ActiveSetSelector
from streamising.inference.tuning import LARGE_SITE_COUNT, MIN_FOLLOWED_FRACTION
from streamising.latent.tracker import DriverTracker
from streamising.numerics.gc_control import suspend_gc
from streamising.regression.dwell_diagnostics import diagnose_dwells

EngineUpdate = (
    DetectedChange | IndexedUpdate | IndexedArrowUpdate | IndexedCauseUpdate | ExplainedRetraction
) | monitor_steps.Alert


@suspend_gc()
def run_decision(
    state: EngineState, changes: list[DetectedChange], *, is_flush: bool
) -> list[EngineUpdate]:
    """Decide on all committed events. At a flush, no work is deferred to a later decision."""
    state.caches.detector.swap_baselines(state.caches.screen)
    has_new_tags = _update_tags(state)
    updates = _apply_changes(state, changes, needs_diagnosis=is_flush or has_new_tags)
    updates += _refit_sites(state, is_flush)
    arrow_steps = ArrowSteps(state)
    if arrow_steps.classify_sites():
        updates += _update_exclusions(state)
    arrow_steps.refit_due_sites(is_flush=is_flush)
    updates += _select_active_sets(state, arrow_steps.find_direct_pairs(), is_flush)
    _apply_cycle_evidence(state)
    old_causes, cause_index = list_causes(state), len(updates)
    drivers = _build_driver_tracker(state, is_flush)
    drivers.update_drivers()
    adjustment = MissingSiteAdjustment(state.sites, state.edges, state.histories)
    state.edge_tracker.set_evidence(adjustment.estimate_couplings())

    inputs = state.edges, state.sites, state.histories, state.caches.screen, state.settings
    criteria = EdgeCriteria(*inputs, arrow_steps.has_other_explanation)
    arrow_steps.refit_misfitting_sites(criteria)
    updates += _update_edges(state, criteria, adjustment, drivers)
    arrow_updates = arrow_steps.update_arrows(_find_retracted_sites(updates), is_flush=is_flush)
    updates[cause_index:cause_index] = iter_cause_updates(old_causes, list_causes(state))

    monitor_steps.publish_changed_triggers(state)
    state.resume_detector()
    state.decided_flip_counts, state.decided_states = state.log.flip_counts, state.log.states.copy()
    return [explain_retraction(state, update) or update for update in (*updates, *arrow_updates)]


def confirm_changes(state: EngineState) -> list[DetectedChange]:
    """Run the exact test on the detector's candidates, and return the changes that pass."""
    detector, prior = state.caches.detector, state.compute_change_prior()
    has_new_partner = partial(detector.has_new_partner, state.caches.screen)

    def run_test(candidate: ChangeCandidate) -> DetectedChange | Outcome:
        inputs = state.sites, state.edges, state.histories, state.settings.min_coupling
        return ChangePointTest(candidate, prior, *inputs, has_new_partner).run()

    results = _apply_commands(state, state.change_tracker.evaluate_candidates(detector, run_test))
    return [result for result in results if isinstance(result, DetectedChange)]


def _apply_commands(state: EngineState, outputs: TrackerOutput) -> list[EngineUpdate]:
    """Apply each command through the owner of its state, and return the updates to report."""
    updates: list[EngineUpdate] = []
    for output in outputs:
        match output:
            case commands.DropEvidence(sites, time):
                state.log.set_evidence_start(sites, time)
                state.histories.clear()
                state.caches.screen.reset_sites(sites)
                state.site_models.invalidate_counts(sites)
                state.caches.hazard_fits.invalidate_sites(sites)
            case commands.StartRegime(site, start_time):
                state.site_models.start_regime(site, start_time)
            case commands.ResetDetector(sites):
                state.caches.detector.reset_sites(state.caches.screen, sites)
            case commands.ResetEdges(change, sites):
                state.edge_tracker.clear_rejections(set(sites))
                estimate = change.after, change.error
                updates += state.edge_tracker.reset_pairs(set(change.sites), *estimate)
            case commands.SetFaultNeighbours(site, neighbours):
                state.exclusion_tracker.set_fault_neighbours(site, neighbours)
            case commands.SuspendSensor(site):
                state.edge_tracker.suspend_site(site)
            case commands.RestoreSensor(site):
                state.exclusion_tracker.restore_site(site)
            case _:
                updates.append(output)
    return updates


def _update_tags(state: EngineState) -> bool:
    """Test which sites are the values of one tag, and return whether any tag changed."""
    sites = state.exclusions.tags.update_groups(state.sites_by_tag.values(), state.histories)
    if sites:
        fits = state.caches.hazard_fits
        targets = [target for target, row in fits.influences.items() if not sites.isdisjoint(row)]
        fits.invalidate_sites([*sites, *targets])
    return bool(sites)


def _apply_changes(
    state: EngineState, changes: list[DetectedChange], *, needs_diagnosis: bool
) -> list[EngineUpdate]:
    log, tracker, updates = state.log, state.change_tracker, []
    for change in changes:
        updates += _apply_commands(state, tracker.handle_change(change))
    updates += _apply_commands(state, tracker.propagate_changes())
    growth = 0.0 if needs_diagnosis else 0.3 if log.site_count <= LARGE_SITE_COUNT else 0.6
    if log.committed - state.last_diagnosis_position >= growth * log.retained_count:
        tags = state.exclusions.tags  # the time between two visits to a value is no dwell time
        state.dwell_diagnoses = [
            item
            for item in diagnose_dwells(log, state.sites.models)
            if item.site not in tags.value_sites and item.site not in tags.primary_sites
        ]
        state.last_diagnosis_position = log.committed
    for fault in monitor_steps.build_stuck_faults(state):
        updates += _apply_commands(state, tracker.handle_change(fault))
    state.site_models.commit_changes()
    return list(monitor_steps.report_stuck_faults(state, updates))


def _refit_sites(state: EngineState, is_flush: bool) -> list[IndexedUpdate]:
    statistics, settings = state.caches.statistics, state.settings
    state.edge_tracker.allocate_alpha()
    state.screen_updater.decay_scores()
    state.site_models.refit_stale_sites(is_flush=is_flush)
    statistics.adapt_cycles(state.log, state.sites.models, settings)
    return _update_exclusions(state)


def _select_active_sets(
    state: EngineState, direct_pairs: set[Pair], is_flush: bool
) -> list[IndexedUpdate]:
    cycles = state.caches.statistics.cycles if state.settings.method == "cycles" else None
    inputs = state.site_models, state.screen_updater, state.edges, state.exclusions, state.settings
    ActiveSetSelector(*inputs, cycles, direct_pairs).select_covariates(is_flush=is_flush)
    updates = _update_exclusions(state)
    state.screen_updater.load_models()
    return updates


def _update_exclusions(state: EngineState) -> list[IndexedUpdate]:
    context_sites = [site for site in state.context_sites if site < state.log.site_count]
    tie_fractions = state.arrows.simultaneous_pairs.items()
    tied_pairs = [pair for pair, both in tie_fractions if min(both) >= MIN_FOLLOWED_FRACTION]
    updates = state.exclusion_tracker.update_exclusions(context_sites, tied_pairs)
    state.screen_updater.set_primary_sites(state.exclusions.get_primary_sites())
    return updates


def _apply_cycle_evidence(state: EngineState) -> None:
    statistics, settings = state.caches.statistics, state.settings
    candidates = state.edges.candidates
    statistics.recount_changed_cycles(candidates, state.histories)
    if statistics.cycles and settings.method == "cycles":
        tables = ((m.sites, statistics.get_table(m, state.histories)) for m in state.sites.models)
        evidence, fields = compute_cycle_evidence(tables, candidates, statistics.cycles, settings)
        state.edge_tracker.set_evidence(evidence)
        state.site_models.set_field_estimates(fields)
    state.edge_tracker.set_cycle_agreement(statistics.cycles if settings.method == "both" else None)


def _build_driver_tracker(state: EngineState, is_flush: bool) -> DriverTracker:
    pair_count = state.caches.screen.scope.count_pairs(state.log.site_count)
    threshold = math.log(max(pair_count, 1) / state.settings.alpha)
    inputs = state.sites, state.edges, state.histories, threshold, is_flush
    return DriverTracker(state.drivers, *inputs)


def _update_edges(
    state: EngineState,
    criteria: EdgeCriteria,
    adjustment: MissingSiteAdjustment,
    drivers: DriverTracker,
) -> list[IndexedUpdate]:
    due_pairs, models = criteria.select_due_pairs(state.edges.candidates), state.sites.models
    results = adjustment.run_pair_tests(due_pairs)
    state.site_models.record_polling(results)
    edges = state.edges.candidates
    new_edges = [
        pair
        for pair in state.drivers.deferred_pairs & results.keys()
        if not (edges[pair].is_confirmed or edges[pair].is_noise_artifact)
        and criteria.passes_robustness_checks(pair, replace(edges[pair], test_result=results[pair]))
    ]
    drivers.examine_new_edges(new_edges)
    state.edge_tracker.set_adjusted_couplings(state.drivers.get_adjusted_links())
    for pair in list(filter(state.drivers.find_explanation, results)):
        if not edges[pair].is_confirmed:
            del results[pair]
    updates = state.edge_tracker.update_edges(criteria, results)
    return updates + state.edge_tracker.update_fields(models)


def _find_retracted_sites(updates: list[EngineUpdate]) -> set[int]:
    retractions = (u for u in updates if isinstance(u, IndexedUpdate) and u.kind == "retracted")
    return {site for update in retractions for site in update.sites}
