"""Recovery of known systems, with valid intervals and consistent updates."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from feeds import (
    build_sparse_model,
    build_toggle_feed,
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)

from streamising import Estimator
from streamising.model import (
    Glauber,
    Metropolis,
    Schedule,
    compare,
    from_edges,
    lattice,
    simulate,
)


def assert_graph_matches(graph, model, tolerance):
    comparison = compare(graph, model)
    assert not comparison.missed
    assert not comparison.false
    assert comparison.largest_error < tolerance
    assert comparison.covered >= 0.95 * len(model.edges)


@pytest.mark.parametrize(
    ("dynamics", "dynamics_name", "max_rate"),
    [
        (Glauber(), "glauber", 1.0),
        (Metropolis(), "metropolis", 1.0),
        (Metropolis(0.8, 0.2), "metropolis, two rates", 0.4),
    ],
)
def test_couplings_fields_clocks_and_dynamics(dynamics, dynamics_name, max_rate):
    rng = np.random.default_rng(0)
    fields, clocks = rng.uniform(-0.4, 0.4, 20), rng.uniform(0.5, 3, 20)
    model, reports = simulate_sparse_feed(
        20_000, sites=20, fields=fields, clocks=clocks, dynamics=dynamics
    )
    graph = run_estimator(*reports)[0].graph()
    assert_graph_matches(graph, model, 0.06)
    sites = [graph.sites[k] for k in range(20)]
    assert sum(site.low <= h <= site.high for site, h in zip(sites, fields, strict=True)) >= 19
    assert [site.clock for site in sites] == pytest.approx(max_rate * clocks, rel=0.15)
    assert {site.dynamics for site in sites} == {dynamics_name}


def test_a_lattice_near_criticality():
    model = lattice((5, 5), 0.42, periodic=True)
    assert_graph_matches(run_estimator(*simulate(model, 5000))[0].graph(), model, 0.15)


def test_degree_30():
    model = from_edges([(0, k, 0.25 * (-1) ** k) for k in range(1, 31)])
    assert_graph_matches(run_estimator(*simulate(model, 4000))[0].graph(), model, 0.1)


def test_many_short_runs_are_pooled():
    model, estimator = build_sparse_model(), Estimator()
    for seed in range(100):
        estimator.observe_many(*simulate(model, 20, seed=seed))
        estimator.new_run()
    estimator.flush()
    assert_graph_matches(estimator.graph(), model, 0.12)


@pytest.mark.parametrize("interval", [1.0, 15.0])
def test_polled_configurations(interval):
    model, reports = simulate_sparse_feed(60_000, coupling=0.6)
    poll_times, estimator = np.arange(0, 60_000, interval), Estimator()
    updates = (
        estimator.observe_states(poll_times, sample_state_matrix(reports, poll_times))
        + estimator.flush()
    )
    assert_graph_matches(estimator.graph(), model, 0.1)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)


def test_a_late_site_is_linked_and_what_it_explains_is_retracted():
    model, (times, sites, states) = simulate_sparse_feed(12_000)
    is_reported = (sites != 0) | (times > 8000)
    estimator, updates = run_estimator(times[is_reported], sites[is_reported], states[is_reported])
    assert_graph_matches(estimator.graph(), model, 0.1)
    assert not get_edge_pairs(u for u in updates if u.kind == "retracted") & get_true_pairs(model)


def test_constant_sites_are_reported_as_undersampled():
    model, reports = simulate_sparse_feed()
    graph = run_estimator(*merge_feeds(reports, ([0, 900], [20, 21], [1, np.nan])))[0].graph()
    assert_graph_matches(graph, model, 0.15)
    assert graph.undersampled == (20, 21)
    assert math.isnan(graph.fields[20])
    assert json.loads(json.dumps(graph.to_dict(), allow_nan=False))["fields"]["20"] is None


@pytest.mark.parametrize("window", [None, 1500])
def test_an_unknown_sensor_is_reported_and_induces_no_edge_among_its_neighbours(window):
    model, (times, sites, states) = simulate_sparse_feed(15_000)
    is_reported = (sites != 0) | (times < 2000)
    reports = merge_feeds(
        (times[is_reported], sites[is_reported], states[is_reported]), ([2000], [0], [np.nan])
    )
    estimator, updates = run_estimator(*reports, window=window)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)
    waiting_sites = {site for site, s in estimator.graph().sites.items() if s.waiting_for == (0,)}
    assert waiting_sites == {b for a, b, _ in model.edges if a == 0}


def test_a_duplicated_sensor_does_not_change_the_graph():
    model, (times, sites, states) = simulate_sparse_feed(8000)
    site_rows = sites == 3
    reports = merge_feeds(
        (times, sites, states), (times[site_rows], sites[site_rows] + 9, states[site_rows])
    )
    edge_pairs = get_edge_pairs(run_estimator(*reports)[0].graph().edges)
    merged = {frozenset(3 if site == 12 else site for site in pair) for pair in edge_pairs}
    assert merged == get_true_pairs(model) | {frozenset([3])}


def test_a_window_follows_a_rewired_system():
    after = build_sparse_model(seed=2)
    reports = simulate(Schedule(build_sparse_model(seed=1), {3000: after}), 4700)
    assert_graph_matches(run_estimator(*reports, window=1500)[0].graph(), after, 0.13)


def test_replaying_the_updates_reproduces_the_graph():
    reports = simulate(
        Schedule(build_sparse_model(seed=1), {3000: build_sparse_model(seed=2)}), 6000
    )
    estimator, updates = run_estimator(*reports, window=1500)
    confirmed_pairs = set()
    updates = [update for update in updates if update.kind in ("confirmed", "retracted", "refined")]
    for update in updates:
        assert update.low <= (update.field if update.a is None else update.coupling) <= update.high
        if update.a is not None:
            pair = frozenset((update.a, update.b))
            assert (pair in confirmed_pairs) == (update.kind != "confirmed")
            confirmed_pairs ^= {pair} if update.kind != "refined" else set()
    assert confirmed_pairs == get_edge_pairs(estimator.graph().edges)
    assert {update.kind for update in updates} == {"confirmed", "retracted", "refined"}
    assert [update.time for update in updates] == sorted(update.time for update in updates)


def test_refinements_halve_the_interval():
    _, updates = run_estimator(*simulate(from_edges([(0, 1, 0.5)]), 100_000))
    widths = np.array([update.high - update.low for update in updates if update.coupling])
    assert len(widths) >= 4
    assert np.all(widths[1:] <= widths[:-1] / 2)


def test_edges_near_their_threshold_do_not_oscillate():
    model = from_edges([(2 * k, 2 * k + 1, 0.1 + 0.02 * k) for k in range(6)])
    _, updates = run_estimator(*simulate(model, 50_000), window=1000)
    confirmations = Counter(update.a for update in updates if update.kind == "confirmed")
    assert len(confirmations) >= 5
    assert max(confirmations.values()) <= 2


def test_hiding_bounds_every_unconfirmed_edge_and_shrinks():
    strengths = np.geomspace(0.06, 0.8, 12)
    model = from_edges([(2 * k, 2 * k + 1, a) for k, a in enumerate(strengths.tolist())])
    times, sites, states = simulate(model, 6400)
    bounds = []
    for end in (400, 1600, 6400):
        graph = run_estimator(times[times < end], sites[times < end], states[times < end])[
            0
        ].graph()
        missed = [coupling for *_, coupling in compare(graph, model).missed]
        assert not graph.undersampled
        assert max(missed, default=0) < graph.hiding
        bounds.append(graph.hiding)
    assert bounds[2] < 0.6 * bounds[1] < 0.36 * bounds[0]


def test_exports_and_pair_agree_with_the_graph():
    model, reports = simulate_sparse_feed()
    estimator, _ = run_estimator(*reports)
    graph = estimator.graph()
    assert graph.coupling_matrix() == pytest.approx(model.coupling_matrix(), abs=0.15)
    network, edge = graph.to_networkx(), graph.edges[0]
    assert set(map(frozenset, network.edges)) == get_true_pairs(model)
    assert network.edges[edge.a, edge.b]["coupling"] == edge.coupling
    report = estimator.pair(edge.b, edge.a)
    assert report.confirmed
    assert report.evidence > report.needed
    assert report.coupling == pytest.approx(edge.coupling, abs=0.01)


def test_a_site_with_only_zero_length_pulses_is_undersampled():
    model, reports = simulate_sparse_feed()
    graph = run_estimator(
        *merge_feeds(reports, build_toggle_feed(12, np.repeat(np.arange(1, 1500, 7.0), 2)))
    )[0].graph()
    assert_graph_matches(graph, model, 0.15)
    assert graph.undersampled == (12,)
    assert graph.hiding < 0.5


def test_edges_leave_the_window_on_a_feed_of_only_repeats():
    model, reports = simulate_sparse_feed()
    estimator, _ = run_estimator(*reports, window=1000)
    site, state, updates = int(reports.sites[-1]), int(reports.states[-1]), []
    for time in range(1500, 3500, 5):
        updates += estimator.observe(time, site, state)
    assert get_edge_pairs(u for u in updates if u.kind == "retracted") == get_true_pairs(model)
    assert not estimator.graph().edges


@pytest.mark.parametrize("join_time", [6500, 8000, 9500])
def test_sites_that_join_a_stable_system_are_screened_at_the_flush(join_time):
    times, sites, states = simulate(from_edges([(0, 1, 0.8)]), 10_000 - join_time)
    feed = merge_feeds(
        simulate_sparse_feed(10_000, sites=70)[1], (times + join_time, sites + 70, states)
    )
    assert frozenset((70, 71)) in get_edge_pairs(run_estimator(*feed)[0].graph().edges)
