"""Builds the ``Graph`` of the latest decision, with the user's site names."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.common.states import UNKNOWN
from streamising.common.types import Site
from streamising.engine import tuning
from streamising.engine.cause_updates import list_causes
from streamising.engine.model_checks import run_model_checks
from streamising.engine.monitor_steps import get_anomaly
from streamising.engine.state import EngineState
from streamising.engine.update_builder import build_arrow, build_latent_cause
from streamising.inference.tuning import CLEARANCE_Z
from streamising.ingest.timeline import Timeline
from streamising.numerics.gc_control import suspend_gc
from streamising.regression import evidence
from streamising.regression.site_model import SiteModel
from streamising.results.arrow import Arrow
from streamising.results.graph import Edge, Graph, SiteSummary


@suspend_gc()
def build_graph(state: EngineState, names: Sequence[Site], timeline: Timeline) -> Graph:
    if (time := timeline.decision_time) is None:
        return Graph()
    alpha, flip_counts = state.settings.alpha, state.decided_flip_counts.tolist()
    models, is_unknown = state.sites.models[: len(flip_counts)], state.decided_states == UNKNOWN
    bounds, is_well_sampled = _bound_missing_edges(state, models)
    summaries = {}
    for site, model in enumerate(models):
        summaries[names[site]] = SiteSummary(
            names[site],
            flip_counts[site],
            *model.get_field_interval(alpha),
            model.max_rate or math.nan,
            model.link,
            float(bounds[site]),
            tuple(names[k] for k in model.sites if is_unknown[k] > is_unknown[site]),
            get_anomaly(state, site),
        )
    pair_count = state.caches.screen.scope.count_pairs(len(models))
    undersampled = state.sites.list_included_sites(np.flatnonzero(~is_well_sampled).tolist())
    return Graph(
        time,
        tuple(sorted(_iter_likely_edges(state, names, pair_count), key=lambda e: -e.evidence)),
        summaries,
        float(bounds[is_well_sampled].max()) if is_well_sampled.sum() > 1 else math.inf,
        tuple(names[site] for site in undersampled),
        tuple(_iter_likely_arrows(state, names, pair_count, timeline)),
        run_model_checks(state, names, timeline),
        latent_causes=tuple(
            build_latent_cause(cause, names, timeline) for cause in list_causes(state)
        ),
    )


def _iter_likely_edges(
    state: EngineState, names: Sequence[Site], pair_count: int
) -> Iterator[Edge]:
    alpha = state.settings.alpha
    for duplicate in state.exclusions.duplicates.values():
        (a, b), interval = duplicate.pair, duplicate.compute_interval(alpha)
        yield Edge(names[a], names[b], duplicate.coupling, *interval, duplicate.evidence, True)
    candidates = dict(ChainMap(state.edges.candidates, *state.edges.suspended_edges.values()))
    log_evidence = {
        pair: edge.evidence
        for pair, edge in candidates.items()
        if edge.is_confirmed
        or (
            abs(edge.coupling) >= state.settings.min_coupling
            and state.sites.is_ising_pair(pair)
            and not state.drivers.find_explanation(pair)
        )
    }
    confirmed_pairs = {pair for pair in log_evidence if candidates[pair].is_confirmed}
    for a, b in evidence.select_likely(log_evidence, confirmed_pairs, pair_count):
        edge = candidates[a, b]
        values = edge.reported_coupling, *edge.compute_interval(alpha), edge.evidence
        yield Edge(names[a], names[b], *values, edge.is_confirmed, edge.cycle_agreement)


def _iter_likely_arrows(
    state: EngineState, names: Sequence[Site], pair_count: int, timeline: Timeline
) -> Iterator[Arrow]:
    rows = state.arrows.influences.items()
    influences = {(source, k): item for k, row in rows for source, item in row.items()}
    log_evidence = {link: item.evidence for link, item in influences.items()}
    confirmed_links = {link for link, item in influences.items() if item.is_confirmed}
    for a, b in evidence.select_likely(log_evidence, confirmed_links, 2 * pair_count):
        yield build_arrow(names[a], names[b], influences[a, b], state.settings.alpha, timeline)


def _bound_missing_edges(state: EngineState, models: list[SiteModel]) -> tuple[Floats, Flags]:
    """Return how strong an unconfirmed edge could be at each site, and which are well sampled.

    A pair's information is at least each site's information on its own field, times the other
    site's variance conditional on its neighbours.
    """
    edges, settings, scope = state.edges, state.settings, state.caches.screen.scope
    informations = np.array([model.field_information for model in models])
    variances = np.array([model.conditional_variance for model in models])
    thresholds = scope.compute_log_thresholds(edges.initial_site_count, len(models), settings.alpha)

    def compute_bound(log_threshold: float, information: float) -> float:
        if information <= 0:
            return math.inf
        error = 1 / math.sqrt(information)
        min_significant = evidence.compute_threshold_z(log_threshold, information) * error
        min_confirmable = max(min_significant, settings.min_coupling + CLEARANCE_Z * error)
        return min_confirmable + tuning.POWER_Z * error

    def compute_bounds(partner_information: float, partner_variance: float) -> Floats:
        pair_informations = informations * partner_variance + variances * partner_information
        return np.array(list(map(compute_bound, thresholds.tolist(), pair_informations.tolist())))

    informations[list(state.sites.excluded_sites)] = 0.0
    is_active = informations > 0
    if not is_active.any():
        return np.full(len(models), math.inf), is_active
    bounds = compute_bounds(np.median(informations[is_active]), np.median(variances[is_active]))
    is_well_sampled = is_active & (bounds <= tuning.UNDERSAMPLED_COUPLING)
    if is_well_sampled.any():
        worst_partner = informations[is_well_sampled].min(), variances[is_well_sampled].min()
        bounds = np.maximum(bounds, compute_bounds(*worst_partner))
    pair_bounds = [(pair, rejection.max_coupling) for pair, rejection in edges.rejections.items()]
    for pair, edge in edges.candidates.items():
        if not edge.is_confirmed:
            pair_bounds.append((pair, max(map(abs, edge.compute_interval(settings.alpha)))))
    for (a, b), bound in pair_bounds:
        for site, partner in ((a, b), (b, a)):
            if is_well_sampled[partner]:
                bounds[site] = max(bounds[site], bound)
    return bounds, is_well_sampled
