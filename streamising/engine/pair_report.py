"""The counts, evidence and cycle statistic of one pair of sites."""

import math
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.pairs import Pair, order_pair
from streamising.common.types import Site
from streamising.cycles.counts import compute_default_span
from streamising.cycles.patterns import STATISTICS, compute_statistic, count_pair_patterns
from streamising.engine.state import EngineState
from streamising.errors import InputError
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import iter_segments
from streamising.inference.edge_table import EdgeCandidate
from streamising.inference.pair_tests import run_pair_test_batch
from streamising.ingest.encoder import Encoder
from streamising.regression.site_model import SiteModel
from streamising.regression.tables import DWELL, FLIPS, tabulate_segments


@dataclass(frozen=True)
class CycleReport:
    statistic: str
    span: float
    counts: dict[str, int]
    """The count of each pattern, keyed by its sequence of the letters a and b."""
    total: float
    """Z: the signed sum, or n₁ − 2 n₂ + n₃, over both orders of the pair."""
    size: float
    variance: float
    z: float


@dataclass(frozen=True, eq=False)
class PairReport:
    """The tables are indexed ``[state of a, state of b]``, with 0 for off and 1 for on."""

    a: Site
    b: Site
    dwell: Floats
    """Time spent in each joint state."""
    flips_of_a: Ints
    """Flips out of each joint state."""
    flips_of_b: Ints
    coupling: float
    """The direct coupling, given both sites' other neighbours."""
    low: float
    high: float
    evidence: float
    """The log evidence for an edge."""
    needed: float
    """The log evidence at which it can be confirmed."""
    confirmed: bool
    cycles: CycleReport


def build_pair_report(
    state: EngineState, encoder: Encoder, names: tuple[Site, Site], now: float
) -> PairReport:
    pair, settings = _get_site_indices(encoder, *names), state.settings
    history = state.log.peek_history(settings.get_window_start(now), now)
    counts = np.zeros((2, 4, 3))
    for end, segments in enumerate(iter_segments(history, [pair, pair[::-1]])):
        table = tabulate_segments(segments, 2)[0]
        counts[end, table.configs] = table.counts
    # Bit 0 of a configuration is the target's state, and varies fastest.
    counts_a, counts_b = counts[0].reshape(2, 2, 3).swapaxes(0, 1), counts[1].reshape(2, 2, 3)

    site_count, models, key = len(history.initial_states), state.sites.models, order_pair(*pair)
    models = models + [SiteModel([site]) for site in range(len(models), site_count)]
    edge = EdgeCandidate.from_result(run_pair_test_batch([key], models, history, 1.0, 0.0)[key])
    thresholds = state.caches.screen.scope.compute_log_thresholds(
        state.edges.initial_site_count, site_count, settings.alpha
    )
    return PairReport(
        *names,
        counts_a[..., DWELL],
        counts_a[..., FLIPS].astype(np.int64),
        counts_b[..., FLIPS].astype(np.int64),
        edge.coupling,
        *(edge.compute_interval(settings.alpha) if edge.information else (-math.inf, math.inf)),
        edge.evidence,
        float(thresholds[key[1]]),
        state.edges.is_edge(*pair),
        _build_cycle_report(state, history, pair),
    )


def _get_site_indices(encoder: Encoder, a: Site, b: Site) -> Pair:
    for site in (a, b):
        if site not in encoder.site_indices:
            raise InputError(
                f"The site {site!r} has not reported. graph().sites lists those that have."
            )
    if a == b:
        raise InputError(f"A pair needs two different sites, not {a!r} twice.")
    pair = encoder.site_indices[a], encoder.site_indices[b]
    if not all(map(encoder.has_logged, pair)):
        raise InputError(
            f"The reports of {a!r} or {b!r} are still being debounced. Call flush first."
        )
    return pair


def _build_cycle_report(state: EngineState, history: EventHistory, pair: Pair) -> CycleReport:
    name, cycles = state.settings.statistic, state.caches.statistics.cycles
    statistic, models = STATISTICS[name], state.sites.models
    is_counted = cycles is not None and cycles.name == name
    default_span = cycles.span if cycles and is_counted else compute_default_span(statistic, models)
    span = state.settings.span or default_span
    counts = count_pair_patterns(statistic, span, history.get_pair_events(pair), pair)
    total, size, variance = compute_statistic(statistic, *(counts[0, 1] + counts[1, 0]).tolist())
    if statistic.is_signed:
        pattern_counts = {"ba": int(counts[0, 1, 1]), "ab": int(counts[1, 0, 1])}
    else:
        pattern_counts = {
            pattern.translate(str.maketrans("ij", letters)): int(count)
            for letters, row in (("ab", counts[0, 1]), ("ba", counts[1, 0]))
            for pattern, count in zip(statistic.patterns, row, strict=True)
        }
    z = total / math.sqrt(variance) if variance else 0.0
    return CycleReport(name, span, pattern_counts, total, size, variance, z)
