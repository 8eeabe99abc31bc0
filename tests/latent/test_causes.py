"""Unreported causes, through the public interface."""

import csv
import json
from dataclasses import replace

import networkx
import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)
from internals import get_engine_state, get_internals
from systems import simulate_switching_system

from streamising import Estimator
from streamising.cli import main
from streamising.denoising import Readings, denoise
from streamising.latent import tuning
from streamising.latent.driver_fit import DriverModel, Regression
from streamising.latent.group_events import GroupEvents
from streamising.model import Metropolis, Schedule, from_edges, simulate
from streamising.persistence import checkpoint
from streamising.regression.fit import RateLink

HIDDEN = 100


def build_model(couplings, links=(), clock=0.1, **settings):
    """Each list in ``couplings`` has (site, coupling) pairs, and is one unreported Ising site."""
    edges = [(HIDDEN + k, *item) for k, items in enumerate(couplings) for item in items]
    sites = sorted({site for edge in (*edges, *links) for site in edge[:2]})
    clocks = [clock if site >= HIDDEN else 1.0 for site in sites]
    return from_edges([*edges, *links], sites, clocks=clocks, **settings)


def simulate_visible(model, duration=6000, seed=0):
    times, codes, states = simulate(model, duration, seed=seed)
    sites = np.array(getattr(model, "first", model).sites)[codes]
    return times[sites < HIDDEN], sites[sites < HIDDEN], states[sites < HIDDEN]


def simulate_polls(model, poll_period=1.0, duration=10_000):
    return poll_feed(simulate_visible(model, duration), np.arange(1, duration, poll_period))


def poll_feed(feed, poll_times):
    states = sample_state_matrix(feed, poll_times)
    sites = np.tile(range(states.shape[1]), len(poll_times))
    return np.repeat(poll_times, states.shape[1]), sites, states.ravel()


def simulate_one_way_driver(couplings, mean_dwell, duration):
    """Return the reports, and the number of the driver's flips."""
    switches = np.random.default_rng(1).exponential(mean_dwell, 10_000).cumsum()

    def compute_drive(times):
        return np.outer(np.searchsorted(switches, times) % 2 * 2 - 1, couplings)

    feed = simulate_switching_system(len(couplings), duration, drive=compute_drive)
    return feed, np.searchsorted(switches, duration)


def get_linked_pairs(graph):
    arrows = {frozenset((arrow.source, arrow.target)) for arrow in graph.arrows if arrow.confirmed}
    return get_edge_pairs(graph.edges) | arrows


@pytest.fixture(scope="module")
def driven_feed():
    return simulate_visible(build_model([[(0, 0.8), (1, 0.8), (2, -0.8)]], [(2, 3, 0.5)], 0.3))


@pytest.fixture(scope="module")
def driven_result(driven_feed):
    return run_estimator(*driven_feed)


def test_a_driver_replaces_the_links_among_its_sites(driven_result):
    graph = driven_result[0].graph()
    [cause] = graph.latent_causes
    assert (cause.sites, cause.signs) == ((0, 1, 2), (1, 1, -1))
    assert cause.couplings == pytest.approx((0.8, 0.8, -0.8), abs=0.12)
    assert get_linked_pairs(graph) == get_edge_pairs(graph.likely) == {frozenset((2, 3))}


def test_updates_announce_the_driver_and_explain_the_retractions():
    _, updates = run_estimator(*simulate_one_way_driver([0.8, 0.8], 4, 12_000)[0])
    sentences = {update.kind: update.sentence for update in updates}
    assert sentences["latent_cause"].startswith("latent cause: something unreported drives 0 and 1")
    assert sentences["retracted"].endswith(", because something unreported drives 0 and 1")


@pytest.mark.parametrize("mean_dwell", [2, 30, 300])
def test_the_time_scale_of_a_one_way_driver_is_estimated(mean_dwell):
    feed, switch_count = simulate_one_way_driver([0.8, 0.8, 0.8, 0.8, 0], mean_dwell, 4000)
    graph = run_estimator(*feed)[0].graph()
    [cause] = graph.latent_causes
    assert cause.sites == (0, 1, 2, 3)
    assert cause.time_scale == pytest.approx(4000 / switch_count, rel=0.25)
    assert not get_linked_pairs(graph)


@pytest.mark.parametrize("site_count", [2, 5])
def test_a_link_between_two_driven_sites_keeps_its_own_coupling(site_count):
    model = build_model([[(site, 0.7) for site in range(site_count)]], [(0, 1, 0.5)])
    graph = run_estimator(*simulate_visible(model, 12_000))[0].graph()
    assert get_linked_pairs(graph) == {frozenset((0, 1))}
    assert graph.edges[0].low < 0.5 < graph.edges[0].high
    assert [cause.sites for cause in graph.latent_causes] == [tuple(range(site_count))]


@pytest.mark.parametrize("settings", [{"method": "cycles"}, {"method": "both"}, {}])
def test_two_drivers_are_told_apart_with_every_method(settings):
    groups = [[(site, 0.8) for site in sites] for sites in ((0, 1, 2), (3, 4))]
    feed = simulate_visible(build_model(groups, dynamics=Metropolis()))
    graph = run_estimator(*feed, **settings)[0].graph()
    assert {cause.sites for cause in graph.latent_causes} == {(0, 1, 2), (3, 4)}
    assert not get_linked_pairs(graph)


def test_a_large_group_is_found_from_its_dense_weak_links():
    model = build_model([[(site, 0.5) for site in range(12)]], clock=10.0)
    graph = run_estimator(*simulate_visible(model, 2500))[0].graph()
    assert [cause.sites for cause in graph.latent_causes] == [tuple(range(12))]
    assert not get_linked_pairs(graph)


@pytest.mark.parametrize("seed", range(3))
def test_a_fully_reported_system_has_no_driver(seed):
    _, updates = run_estimator(*simulate_sparse_feed(4000, seed)[1])
    assert not [update for update in updates if update.latent_cause]


def test_separate_bursts_of_two_linked_sites_are_no_driver():
    rng, model = np.random.default_rng(0), from_edges([(0, 1, 0.8)])
    periods = {10.0 * k: replace(model, clocks=rng.choice([0.1, 0.1, 4], 2)) for k in range(1, 400)}
    estimator, updates = run_estimator(*simulate(Schedule(model, periods), 4000))
    assert not [update for update in updates if update.latent_cause]
    assert get_linked_pairs(estimator.graph()) == {frozenset((0, 1))}


@pytest.mark.parametrize("mean_durations", [(20, 2), (5, 0.2)])
def test_glitches_of_two_linked_sensors_are_no_driver(mean_durations):
    rng, feeds = np.random.default_rng(0), []
    times, sites, _ = simulate(from_edges([(0, 1, 1.0)]), 10_000, start=[0, 0])
    for site in range(2):
        glitches = rng.exponential(mean_durations, (3000, 2)).cumsum()
        flip_times = np.sort(np.r_[times[sites == site][1:], glitches[glitches < 10_000]])
        feeds.append(build_toggle_feed(site, flip_times))
    graph = run_estimator(*merge_feeds(*feeds))[0].graph()
    assert not graph.latent_causes
    assert get_linked_pairs(graph) == {frozenset((0, 1))}


def test_a_driver_that_leaves_the_window_is_retracted(driven_feed):
    times, sites, states = simulate(from_edges([(0, 1, 0.5), (2, 3, 0.5)]), 8000)
    feed = merge_feeds(driven_feed, (times + 6000, sites, states))
    estimator, updates = run_estimator(*feed, window=3000)
    kinds = [update.kind for update in updates if update.kind.startswith("latent")]
    assert (kinds[0], kinds[-1]) == ("latent_cause", "latent_cause_retracted")
    assert get_linked_pairs(estimator.graph()) == {frozenset((0, 1)), frozenset((2, 3))}


def test_batching_and_a_checkpoint_do_not_change_the_updates(driven_feed, driven_result, tmp_path):
    estimator, updates = Estimator(), []
    for rows in np.array_split(np.arange(len(driven_feed[0])), 5):
        updates += estimator.observe_many(*(column[rows] for column in driven_feed))
        estimator.save(tmp_path / "saved")
        estimator = Estimator.load(tmp_path / "saved")
    updates += estimator.flush()
    assert [u.to_dict() for u in updates] == [u.to_dict() for u in driven_result[1]]


def test_a_driver_outlasts_a_rebuild_of_the_caches(driven_result, tmp_path, monkeypatch):
    driven_result[0].save(tmp_path / "saved")
    monkeypatch.setattr(checkpoint, "ALGORITHM_REVISION", -1)
    estimator, expected = Estimator.load(tmp_path / "saved"), driven_result[0].graph()
    assert estimator.graph().latent_causes == expected.latent_causes
    assert not [update for update in estimator.flush() if update.latent_cause]
    assert get_linked_pairs(estimator.graph()) == get_linked_pairs(expected)


def test_the_terminal_json_and_exports_name_the_driver(driven_feed, tmp_path, capsys):
    names = np.array(["=a", "b", "c", "d"])[driven_feed[1]]
    with (log := tmp_path / "log.csv").open("w", newline="") as file:
        rows = zip(driven_feed[0], names, driven_feed[2].astype(int), strict=True)
        csv.writer(file).writerows([("time", "site", "state"), *rows])
    paths = {suffix: tmp_path / f"out.{suffix}" for suffix in ("csv", "dot", "graphml", "svg")}
    main(["replay", str(log), *(f"--export={path}" for path in paths.values())])
    assert "Something unreported drives =a, b and c (c in" in capsys.readouterr().out
    summary = "something unreported drives =a, b and c"
    assert summary in paths["csv"].read_text() and summary in paths["dot"].read_text()
    assert "Something unreported drives =a · b · c" in paths["svg"].read_text()
    nodes = networkx.read_graphml(paths["graphml"]).nodes
    assert nodes["c"]["latent_coupling"] < 0 and "latent_cause" not in nodes["d"]
    main(["replay", str(log), "--json"])
    [cause] = json.loads(capsys.readouterr().out)["latent_causes"]
    assert (cause["sites"], cause["signs"]) == (["=a", "b", "c"], [1, 1, -1])


def test_denoising_leaves_driven_sensors_alone():
    model = build_model([[(0, 0.8), (1, 0.8)]], [(1, 2, 0.5)], clock=0.07)
    result = denoise(Readings.of(simulate_visible(model)))
    assert [sensor.changed_share for sensor in result.sensors] == [0.0, 0.0, 0.0]


def test_a_private_driver_has_the_same_likelihood_on_its_own_intervals():
    times, sites, states = simulate_sparse_feed(100, sites=6)[1]
    states = np.where((sites == 1) & (times > 40) & (times < 50), np.nan, states)
    history = get_internals(run_estimator(times, sites, states)[0]).log.get_history(1.0)
    group_events = GroupEvents(history, {0: [1], 2: [3, 4, 5]})
    own_events, results = group_events.restrict_to(0, [1]), []
    for events in (group_events, own_events):
        own, driver = (Regression(events, *a, RateLink(1.0)) for a in ((0, [1]), (None, [])))
        start = {0: np.array([0.0, 0.0, 0.1, 0.3, 0.8]), None: np.zeros(3)}
        results.append(DriverModel(events, {0: own, None: driver}).run_em(start, -np.inf))
    assert 2 * len(own_events.durations) < len(group_events.durations)
    assert results[0].log_likelihood == pytest.approx(results[1].log_likelihood, abs=1e-6)


@pytest.mark.parametrize("poll_period", [0.3, 1.0])
def test_a_slow_cause_of_polled_sites_is_named_and_leaves_no_edge(poll_period):
    model = build_model([[(0, 0.8), (1, 0.8), (2, -0.8)]], [(3, 4, 0.5)], clock=0.05)
    graph = run_estimator(*simulate_polls(model, poll_period))[0].graph()
    [cause] = graph.latent_causes
    assert (cause.sites, cause.signs) == ((0, 1, 2), (1, 1, -1))
    # Glauber dynamics at a clock of 0.05 dwell for 40, and longer when the sites act in return.
    assert 40 < cause.time_scale < 400
    assert get_edge_pairs(edge for edge in graph.edges if edge.confirmed) == {frozenset((3, 4))}


@pytest.mark.parametrize("couplings", [[0.8, 0.8, -0.8], [1.3, 0.8, 0.5], [0.8] * 6])
def test_a_fast_cause_of_polled_sites_is_ambiguous_and_leaves_no_link(couplings, tmp_path):
    feed = poll_feed(simulate_one_way_driver(couplings, 2, 8000)[0], np.arange(1.0, 8000))
    estimator, updates = run_estimator(*feed)
    estimator.save(tmp_path / "saved")
    graph = Estimator.load(tmp_path / "saved").graph()
    assert not get_linked_pairs(graph) and not graph.latent_causes
    groups = [check.sites for check in graph.checks if check.kind == "ambiguous"]
    assert groups[-1] == tuple(range(len(couplings)))
    assert all("may drive" in update.sentence for update in updates if update.latent_cause)


def test_a_polled_triangle_that_passes_on_influence_is_confirmed():
    pairs = [(0, 1), (1, 2), (0, 2), (0, 3), (1, 4), (2, 5)]
    feed = simulate_polls(from_edges([(*pair, 0.5) for pair in pairs]))
    graph = run_estimator(*feed)[0].graph()
    assert get_edge_pairs(graph.edges) == set(map(frozenset, pairs))
    assert not graph.latent_causes


def simulate_bursty_members(duration):
    """Sites 0, 1 and 2 share a driver, and each has a clock that is at times 40 times faster."""
    rng, model = np.random.default_rng(0), build_model([[(site, 0.6) for site in range(3)]])
    periods = {
        float(time): replace(model, clocks=[*rng.choice([0.1, 0.1, 0.1, 4], 3), 0.2])
        for time in range(10, duration, 10)
    }
    return simulate_visible(Schedule(model, periods), duration)


def test_a_driver_is_found_among_sites_with_bursts_of_their_own():
    graph = run_estimator(*simulate_bursty_members(12_000))[0].graph()
    assert [cause.sites for cause in graph.latent_causes] == [(0, 1, 2)]
    assert not get_linked_pairs(graph)


def test_without_a_budget_only_an_edge_at_stake_starts_a_fit(driven_feed, monkeypatch):
    monkeypatch.setattr(tuning, "INITIAL_BUDGET", 0)
    monkeypatch.setattr(tuning, "BUDGET_PER_FLIP", 0)
    estimator, _ = run_estimator(*simulate_sparse_feed(500)[1])
    assert get_engine_state(estimator).drivers.wasted_cost == 0
    graph = run_estimator(*driven_feed)[0].graph()
    assert get_linked_pairs(graph) == {frozenset((2, 3))}
