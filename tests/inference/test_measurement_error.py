"""Edges that close a triangle through an imperfectly observed site."""

import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
)
from systems import simulate_switching_system

from streamising import Estimator
from streamising.inference.edge_table import EdgeCandidate
from streamising.inference.pair_tests import PairTestResult
from streamising.inference.site_models import SiteTable
from streamising.inference.triangles import TriangleFinder
from streamising.model import from_edges, simulate
from streamising.regression.site_model import SiteModel

CHAIN = from_edges([(0, 1, 0.7), (1, 2, 0.7)])
TRIANGLE = from_edges([(0, 1, 0.6), (1, 2, 0.6), (0, 2, 0.25)])


def run_polled_estimator(reports, poll_times):
    estimator = Estimator()
    updates = estimator.observe_states(poll_times, sample_state_matrix(reports, poll_times))
    return estimator, updates + estimator.flush()


def run_glitching_estimator(model, lengths):
    """The reading of site 1 is right and wrong in turn, for the ``lengths``."""
    times, sites, states = simulate(model, 10_000, seed=0)
    flip_times = np.append(times[sites == 1][0 if states[sites == 1][0] else 1 :], lengths.cumsum())
    readings = build_toggle_feed(1, np.sort(flip_times[flip_times < 10_000]))
    other_reports = times[sites != 1], sites[sites != 1], states[sites != 1]
    return run_estimator(*merge_feeds(other_reports, readings))


def get_ambiguous_sites(estimator):
    return [check.sites for check in estimator.graph().checks if check.kind == "ambiguous"]


@pytest.mark.parametrize(
    ("glitch_length", "expected_checks"),
    # The strata already reject the longest glitches, as a slow common cause.
    [(0.3, [(0, 2, 1)]), (3.0, [(0, 2, 1)]), (20.0, [])],
)
def test_glitches_do_not_link_a_sensors_neighbours(glitch_length, expected_checks):
    lengths = np.random.default_rng(0).exponential([9 * glitch_length, glitch_length], (4000, 2))
    estimator, updates = run_glitching_estimator(CHAIN, lengths)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(CHAIN)
    assert get_ambiguous_sites(estimator) == expected_checks


@pytest.mark.parametrize("interval", [2.0, 6.0])
def test_polled_targets_of_one_source_are_not_linked(interval):
    ratios = {(0, 1): (5, 0.2), (0, 2): (5, 0.2)}
    reports = simulate_switching_system(3, 20_000 * interval, ratios)
    estimator, updates = run_polled_estimator(reports, interval * np.arange(20_000))
    assert get_ever_confirmed_pairs(updates) == set(map(frozenset, ratios))
    assert get_ambiguous_sites(estimator) == [(1, 2, 0)]


def test_a_weak_triangle_is_confirmed_if_polls_show_that_it_is_reversible():
    estimator, _ = run_polled_estimator(simulate(TRIANGLE, 20_000, seed=0), np.arange(20_000.0))
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(TRIANGLE)
    assert not get_ambiguous_sites(estimator)


def test_a_weak_triangle_is_ambiguous_if_polls_are_independent():
    reports = simulate(TRIANGLE, 200_000, seed=0)
    estimator, _ = run_polled_estimator(reports, np.arange(0.0, 200_000, 40))
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(CHAIN)
    assert get_ambiguous_sites(estimator) == [(0, 2, 1)]


def test_a_very_noisy_sensor_does_not_link_its_strongly_coupled_neighbours():
    lengths = np.random.default_rng(0).exponential([2.85, 0.5], (4000, 2))  # 15% wrong readings
    estimator, _ = run_glitching_estimator(from_edges([(0, 1, 1.0), (1, 2, 1.0)]), lengths)
    assert frozenset((0, 2)) not in get_edge_pairs(
        e for e in estimator.graph().edges if e.confirmed
    )
    assert (0, 2, 1) in get_ambiguous_sites(estimator)


def list_mediators(other_legs, other_coupling, *, has_all_pairs=True, is_polled=False):
    """Site 0 is the sensor. Its legs to the tested pair, sites 1 and 2, are 0.2."""
    couplings = np.full((6, 6), other_coupling)
    couplings[0] = couplings[:, 0] = [0, 0.2, 0.2, *[other_legs] * 3]
    couplings[1, 2] = couplings[2, 1] = 0.15
    models = []
    for site, row in enumerate(couplings.tolist()):
        scores = {k: (1e4 * value, 1e4) for k, value in enumerate(row) if value and k != site}
        models.append(SiteModel([site, *scores], covariate_scores=scores, is_polled=is_polled))
        models[-1].field_information, models[-1].conditional_variance = 1e4, 1.0
    edge = EdgeCandidate.from_result(PairTestResult(3e3, 2e4, (1000, 1000), (False, False)))
    triangles = TriangleFinder(SiteTable(models), has_all_pairs).iter_triangles((1, 2), edge)
    return [triangle.sites[0] for triangle in triangles]


@pytest.mark.parametrize(
    ("other_legs", "other_coupling", "is_possible"),
    [
        (0.25, 0.0, False),
        (0.25, -0.2, False),
        (0.25, 0.2, True),
        (0.16, 0.0, False),
        (0.05, 0.0, True),
    ],
)
def test_a_large_error_needs_links_among_the_clear_neighbours_of_the_sensor(
    other_legs, other_coupling, is_possible
):
    assert (0 in list_mediators(other_legs, other_coupling)) == is_possible
    assert 0 in list_mediators(other_legs, other_coupling, is_polled=True)
    assert 0 in list_mediators(other_legs, other_coupling, has_all_pairs=False)
