"""Reports where the data depart from an Ising model, and how that affects the result."""

import math
from collections.abc import Iterator, Mapping, Sequence

from streamising.arrows.triangles import SharedEvent
from streamising.common.formatting import format_names, format_time
from streamising.common.types import Site
from streamising.engine import tuning
from streamising.engine.cause_updates import Cause, list_causes
from streamising.engine.monitor_steps import is_ising_system
from streamising.engine.state import EngineState
from streamising.inference.edge_table import EdgeTable
from streamising.inference.site_models import SiteTable
from streamising.inference.triangles import TriangleFinder
from streamising.ingest.timeline import Timeline
from streamising.monitoring.constant_chatter import find_chattering_sites
from streamising.regression.dwell_diagnostics import DwellDiagnosis
from streamising.regression.site_model import SiteModel, compute_asymmetry_z
from streamising.results.check import Check
from streamising.screening.scope import CandidatePairIndex


def run_model_checks(
    state: EngineState, names: Sequence[Site], timeline: Timeline
) -> tuple[Check, ...]:
    checks: list[Check] = []
    if state.pair_index:
        checks += _check_candidates(state.pair_index, names[: len(state.decided_flip_counts)])
    for site, duplicate in state.exclusions.duplicates.items():
        checks.append(_describe_duplicate(names[duplicate.primary_site], names[site]))
    repeating_sites = state.exclusions.get_primary_sites().keys()
    for (a, b), fractions in state.arrows.simultaneous_pairs.items():
        if repeating_sites.isdisjoint((a, b)) and not state.exclusions.tags.are_siblings((a, b)):
            checks.append(_describe_ties(names[a], names[b], fractions))
    checks += _check_constant_chatter(state, names, timeline)
    checks += (_describe_dwells(d, names[d.site]) for d in state.dwell_diagnoses)
    checks += _check_silences(state.silences.start_times, names, timeline)
    checks += _check_triangles(state.edges, state.sites, names)
    checks += (_describe_ambiguous_cause(c, names) for c in list_causes(state, is_confirmed=False))
    return *checks, *_check_symmetry(state.edges, state.sites.models, names, state.settings.alpha)


def _check_candidates(pair_index: CandidatePairIndex, names: Sequence[Site]) -> Iterator[Check]:
    sites = tuple(names[site] for site in pair_index.find_unlisted_sites(len(names)))
    problems = [f"No candidate pair includes {format_names(sites, 5)}."] if sites else []
    # A name that is misspelt in only one of its pairs leaves no site unlisted.
    if absent := pair_index.find_absent_names():
        problems.append(f"The candidates name {format_names(absent, 5)}, which never reported.")
    if problems:
        effect = "Unlisted pairs are not tested. An omitted edge can cause false edges nearby."
        yield Check("unlisted", sites, " ".join(problems), effect)


def _describe_duplicate(primary: Site, duplicate: Site) -> Check:
    effect = "They count as one signal: one edge joins them, and the first has all other edges."
    return Check("copies", (primary, duplicate), f"{duplicate} duplicates {primary}.", effect)


def _describe_ties(a: Site, b: Site, fractions: tuple[float, float]) -> Check:
    rarer, other = (a, b) if fractions[0] >= fractions[1] else (b, a)
    problem = (
        f"{max(fractions):.0%} of the flips of {rarer} have the timestamp of a flip of {other}."
    )
    effect = "They are linked or share a cause. Equal timestamps do not show a direction."
    return Check("simultaneous", (a, b), problem, effect)


def _check_constant_chatter(
    state: EngineState, names: Sequence[Site], timeline: Timeline
) -> Iterator[Check]:
    if is_ising_system(state) and not timeline.is_wall_clock:
        return  # the unit of time is arbitrary, and the model allows any clock
    counts, faults = state.decided_flip_counts, state.faults
    bouncing_sites = {d.site for d in state.dwell_diagnoses if d.kind == "chattering"}
    for site in find_chattering_sites(state.log, counts, timeline.seconds_per_unit):
        has_recovered = site in faults.longest_durations or faults.chatter.list_excluded_periods(
            site
        )
        if not (has_recovered or site in bouncing_sites):
            share = f"{counts[site]:,} of {counts.sum():,} flips"
            problem = f"{names[site]} chatters: it has {share}, some in rapid bursts."
            effect = "Check for a missing deadband or a loose contact, or set debounce."
            yield Check("chattering", (names[site],), problem, effect)


def _describe_dwells(diagnosis: DwellDiagnosis, site: Site) -> Check:
    size = diagnosis.magnitude
    if diagnosis.kind == "chattering":
        problem = f"{site} chatters: {size:.0%} of its cycles are very short."
        effect = "Its couplings are underestimated. If this is contact bounce, set debounce."
        return Check("chattering", (site,), problem, effect)
    if diagnosis.kind == "regular":
        shape, effect = "regular", "Like a timer, it gets no edges once that is clear."
    else:
        shape, effect = "variable", "It flips in bursts, so its couplings are approximate."
    problem = f"{site} has dwell times far more {shape} than an Ising model predicts."
    return Check("not_exponential", (site,), problem, f"{effect} Its arrows allow for this.")


def _check_silences(
    start_times: Mapping[int, float], names: Sequence[Site], timeline: Timeline
) -> Iterator[Check]:
    for site, start_time in sorted(start_times.items()):
        since = format_time(timeline.to_user_time(start_time))
        if start_time < timeline.offset:
            since = "an earlier run"
        problem = f"{names[site]} has not flipped since {since}, far longer than usual."
        effect = "If its sensor failed, its links may weaken and its neighbours may seem linked."
        yield Check("stuck", (names[site],), problem, effect)


def _check_triangles(edges: EdgeTable, sites: SiteTable, names: Sequence[Site]) -> Iterator[Check]:
    finder = TriangleFinder(sites, has_all_pairs=False)
    for pair, edge in sorted(
        item for item in edges.candidates.items() if item[1].is_noise_artifact
    ):
        if triangles := list(finder.iter_triangles(pair, edge)):
            triangle = max(triangles, key=lambda item: abs(item.legs[0] * item.legs[1]))
            mediator, a, b = (names[site] for site in triangle.sites)
            cause = "changes between polls" if triangle.is_polled else "has wrong readings"
            problem = f"{a} and {b} are weakly linked, or only seem so because {mediator} {cause}."
            effect = "Their link is not confirmed unless the timing of the flips excludes that."
            yield Check("ambiguous", (a, b, mediator), problem, effect)


def _describe_ambiguous_cause(cause: Cause, names: Sequence[Site]) -> Check:
    sites = tuple(names[site] for site in cause.couplings)
    if isinstance(cause, SharedEvent):
        problem = f"{format_names(sites, 5)} may follow one event that is not always reported."
        effect = "Triggers among them would give nearly the same data, and none is confirmed."
    else:
        problem = f"{format_names(sites, 5)} are linked, or something unreported drives them."
        effect = "Their polls do not show which, so no link is confirmed. Report each change."
    return Check("ambiguous", sites, problem, effect)


def _check_symmetry(
    edges: EdgeTable, models: list[SiteModel], names: Sequence[Site], alpha: float
) -> Iterator[Check]:
    pairs = edges.list_edges()
    threshold = math.sqrt(2 * math.log((len(pairs) + 1) / alpha)) + 1
    for a, b in pairs:
        edge, z = edges.candidates[a, b], compute_asymmetry_z(models[a], models[b])
        is_large = 2 * z * edge.error > tuning.MIN_ASYMMETRY * abs(edge.coupling)
        if is_large and z > threshold * math.sqrt(edge.test_result.inflation):
            problem = f"The coupling between {names[a]} and {names[b]} is asymmetric."
            effect = "The estimate is an average of the two directions. Use the arrows instead."
            yield Check("not_reversible", (names[a], names[b]), problem, effect)
