"""An estimator continues from its durable state alone."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from feeds import build_sparse_model, get_edge_pairs, get_true_pairs, merge_feeds
from internals import get_internals

from streamising import Estimator
from streamising.engine.state import EngineCaches
from streamising.model import Schedule, simulate

MODEL = build_sparse_model(20)
FIRST_EDGE, SECOND_EDGE = MODEL.edges[0][:2], MODEL.edges[-1][:2]
STUCK_SITE, PRIMARY_SITE = sorted(set(MODEL.sites) - {*FIRST_EDGE, *SECOND_EDGE})[-2:]
REBUILD_TIME, DUPLICATE_SITE = 4200, 20
CANDIDATES = [(a, b) for a, b, _ in MODEL.edges] + [(PRIMARY_SITE, DUPLICATE_SITE)]


def remove_edges(*edges):
    keep = [edge[:2] not in edges for edge in MODEL.edges]
    return replace(MODEL, pairs=MODEL.pairs[keep], couplings=MODEL.couplings[keep])


@pytest.fixture(scope="module")
def feed_halves():
    """One edge breaks on each side of REBUILD_TIME, and a sensor is stuck across it."""
    changes = {3000: remove_edges(FIRST_EDGE), 6500: remove_edges(FIRST_EDGE, SECOND_EDGE)}
    times, sites, states = simulate(Schedule(MODEL, changes), 8000, seed=0)
    is_kept = (sites != STUCK_SITE) | (times < 3600) | (times > 5000)
    is_primary = sites == PRIMARY_SITE
    duplicate = times[is_primary], np.full(is_primary.sum(), DUPLICATE_SITE), states[is_primary]
    feed = merge_feeds((times[is_kept], sites[is_kept], states[is_kept]), duplicate)
    is_early = feed[0] < REBUILD_TIME
    return [column[is_early] for column in feed], [column[~is_early] for column in feed]


def rebuild_estimator(estimator):
    snapshot = estimator.snapshot()
    snapshot = deepcopy(replace(snapshot, state=replace(snapshot.state, caches=EngineCaches())))
    snapshot.state.rebuild_caches(snapshot.encoder.names)
    return Estimator.from_snapshot(snapshot)


def list_status_changes(updates):
    return sorted(
        (u.kind, repr(u.a), repr(u.b), repr(u.site)) for u in updates if u.kind != "refined"
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"window": 2500}, {"method": "both"}, {"candidates": CANDIDATES}, {"max_flips": 20_000}],
)
def test_rebuilding_keeps_the_graph_and_later_updates(feed_halves, settings):
    original = Estimator(**settings)
    original.observe_many(*feed_halves[0])
    graph = original.graph()
    assert [update.kind for update in graph.events] == ["changed", "anomaly"]
    assert graph.sites[STUCK_SITE].anomaly == "stuck"

    rebuilt = rebuild_estimator(original)
    assert repr(rebuilt.graph().to_dict()) == repr(graph.to_dict())
    assert rebuilt.counts == original.counts
    expected_counts = get_internals(original).counters.counts[:, :2]
    assert get_internals(rebuilt).counters.counts[:, :2] == pytest.approx(expected_counts, abs=1e-6)

    updates, expected = (e.observe_many(*feed_halves[1]) + e.flush() for e in (rebuilt, original))
    assert list_status_changes(updates) == list_status_changes(expected)
    recovery, change = rebuilt.graph().events[2:]
    assert recovery.anomaly.until == pytest.approx(5000, abs=100)
    assert (change.a, change.b) == SECOND_EDGE and change.time < 7200
    expected_pairs = get_true_pairs(remove_edges(FIRST_EDGE, SECOND_EDGE))
    assert get_edge_pairs(rebuilt.graph().edges) == expected_pairs | {frozenset(CANDIDATES[-1])}


def test_the_first_decision_after_a_rebuild_repeats_no_update(feed_halves):
    estimator = Estimator(window=2500)
    estimator.observe_many(*feed_halves[0])
    estimator.flush()
    rebuilt = rebuild_estimator(estimator)
    assert rebuilt.flush() == []
    assert rebuilt.observe(*(column[0] for column in feed_halves[1])) + rebuilt.flush() == []
    assert rebuilt.graph().time > estimator.graph().time


@pytest.mark.parametrize("report_count", [0, 5, 300])
def test_rebuilding_before_any_edge_is_known(report_count):
    feed, estimator = simulate(MODEL, 2000, seed=0), Estimator()
    estimator.observe_many(*(column[:report_count] for column in feed))
    rebuilt = rebuild_estimator(estimator)
    rebuilt.observe_many(*(column[report_count:] for column in feed))
    assert get_edge_pairs(rebuilt.graph().edges) == get_true_pairs(MODEL)
