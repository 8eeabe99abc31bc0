"""Links are learned while a neighbour or a context site is unknown, and no false ones."""

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
)
from internals import get_engine_state

from streamising import Estimator
from streamising.model import IsingModel, simulate

# Sites 0 and 1 are hubs. The weak edge (2, 4) joins a neighbour of each.
TWO_HUBS = [(0, 2, 0.6), (0, 3, 0.6), (1, 4, 0.6), (1, 5, 0.6), (2, 4, 0.2)]
STAR = [(0, k, 0.6) for k in range(1, 5)] + [(k, k + 4, 0.6) for k in range(1, 5)]


def simulate_outage(edges, unknown_sites, start_time, duration=6000, seed=0):
    """Return the true pairs, and a feed in which ``unknown_sites`` stop at ``start_time``."""
    pairs, couplings = [edge[:2] for edge in edges], [edge[2] for edge in edges]
    model = IsingModel(int(np.max(pairs)) + 1, pairs, couplings)
    reports = simulate(model, duration, seed=seed)
    is_reported = ~np.isin(reports.sites, unknown_sites) | (reports.times < start_time)
    markers = [([start_time], [site], [np.nan]) for site in unknown_sites]
    return get_true_pairs(model), merge_feeds([column[is_reported] for column in reports], *markers)


@pytest.mark.parametrize("seed", range(3))
def test_a_briefly_known_hub_gets_its_edges_and_links_none_of_its_neighbours(seed):
    expected, feed = simulate_outage(STAR, [0], 400, seed=seed)
    assert get_ever_confirmed_pairs(run_estimator(*feed)[1]) == expected


def test_neighbours_stay_unlinked_after_the_hub_has_left_the_window():
    expected, feed = simulate_outage(STAR, [0], 800)
    estimator, updates = run_estimator(*feed, window=1500)
    assert get_ever_confirmed_pairs(updates) == expected
    assert get_edge_pairs(estimator.graph().edges) == {pair for pair in expected if 0 not in pair}


def test_an_edge_is_learned_while_both_of_its_sites_have_an_unknown_neighbour():
    expected, feed = simulate_outage(TWO_HUBS, [0, 1], 400)
    estimator, updates = run_estimator(*feed)
    assert get_ever_confirmed_pairs(updates) == expected
    [edge] = [edge for edge in estimator.graph().edges if {edge.a, edge.b} == {2, 4}]
    assert edge.low < 0.2 < edge.high < edge.low + 0.2


def test_an_edge_between_two_neighbours_is_estimated_given_the_unknown_site():
    _, feed = simulate_outage([(0, 1, 0.6), (0, 2, 0.6), (1, 2, 0.4)], [0], 1200)
    [edge] = [edge for edge in run_estimator(*feed)[0].graph().edges if {edge.a, edge.b} == {1, 2}]
    assert edge.low < 0.4 < edge.high < 0.65  # omitting site 0 adds 0.3


def test_an_edge_is_learned_while_a_context_site_is_unknown():
    _, feed = simulate_outage([(0, 1, 0.8), (0, 2, 0.8), (3, 4, 0.15)], [0], 200)
    assert get_ever_confirmed_pairs(run_estimator(*feed, context=[0])[1]) == {frozenset((3, 4))}


def test_learning_resumes_exactly_from_a_checkpoint_and_survives_a_cache_rebuild(tmp_path):
    expected, feed = simulate_outage(TWO_HUBS, [0, 1], 400)
    estimator = Estimator()
    updates = estimator.observe_many(*(column[:3000] for column in feed))
    estimator.save(tmp_path / "state")
    resumed, rest = Estimator.load(tmp_path / "state"), [column[3000:] for column in feed]
    assert updates + resumed.observe_many(*rest) + resumed.flush() == run_estimator(*feed)[1]
    get_engine_state(estimator).rebuild_caches(estimator.sites)
    updates += estimator.observe_many(*rest) + estimator.flush()
    assert get_ever_confirmed_pairs(updates) == expected
