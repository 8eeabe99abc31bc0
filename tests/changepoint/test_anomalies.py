"""Detection of sensor faults, and learning from noisy sensors."""

import runpy
from pathlib import Path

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
)

from streamising import Estimator
from streamising.model import from_edges, simulate, tree

_SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "anomaly_delay.py"))
FAULTS, inject_fault = _SCRIPT["FAULTS"], _SCRIPT["inject_fault"]
MODEL, SITE = build_sparse_model(20), 7


def simulate_fault(fault, end=6500, **interval):
    return inject_fault(simulate(MODEL, end), SITE, fault, np.random.default_rng(1), **interval)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_once_with_its_start_and_end(fault):
    estimator, updates = run_estimator(*simulate_fault(fault))
    start, end = estimator.graph().events
    assert {start.site, end.site} == {SITE} and start.kind == end.kind == "anomaly"
    assert start.anomaly.what == end.anomaly.what == fault and start.anomaly.until is None
    assert start.anomaly.since == pytest.approx(3000, abs=100) and start.time < 3500
    assert end.anomaly.until == pytest.approx(5000, abs=100) and end.time < 5500
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(MODEL)
    )
    retractions = [update for update in updates if update.kind.endswith("retracted")]
    assert fault in ("cut loose", "inverted") or not retractions
    for edge in estimator.graph().edges:
        assert 0.35 < abs(edge.coupling) < 0.65


@pytest.mark.parametrize("fault", FAULTS)
def test_a_permanent_fault_never_links_the_neighbours(fault):
    feed = simulate_fault(fault, 30_000, stop=30_000)  # the sensor flips back at the last instant
    estimator, updates = run_estimator(*(column[feed[0] < 30_000] for column in feed))
    graph = estimator.graph()
    assert len(graph.events) == 1 and graph.sites[SITE].anomaly == fault
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(MODEL)
    arrow_pairs = {frozenset((a.source, a.target)) for a in graph.arrows if a.confirmed}
    assert arrow_pairs <= get_true_pairs(MODEL)
    site_edges = [edge for edge in graph.edges if SITE in (edge.a, edge.b)]
    assert len(site_edges) == (0 if fault == "cut loose" else 3)


def test_a_fault_survives_a_restart_and_the_window(tmp_path):
    times, sites, states = simulate_fault("stuck", 9000, stop=8000)
    uninterrupted, expected = run_estimator(times, sites, states, window=2500)
    estimator, updates = Estimator(window=2500), []
    for indices in np.array_split(np.arange(len(times)), 9):
        updates += estimator.observe_many(times[indices], sites[indices], states[indices])
        estimator.save(tmp_path / "saved")
        estimator = Estimator.load(tmp_path / "saved")
    assert repr(updates + estimator.flush()) == repr(expected)
    assert len(uninterrupted.graph().events) == 2 and get_edge_pairs(
        uninterrupted.graph().edges
    ) == get_true_pairs(MODEL)


@pytest.mark.parametrize("order", [("stuck", "chattering"), ("chattering", "stuck")])
def test_a_fault_that_follows_another_is_reported_too(order):
    feed = simulate_fault(order[0], 9000, stop=5000)
    feed = inject_fault(feed, SITE, order[1], np.random.default_rng(2), start=5000, stop=7000)
    estimator, updates = run_estimator(*feed)
    anomalies = [update.anomaly for update in estimator.graph().events]
    assert [item.what for item in anomalies if item.until is None] == list(order)
    end_times = {item.what: item.until for item in anomalies if item.until}
    assert len(anomalies) == 4 and end_times["chattering"] == pytest.approx(7000, abs=150)
    assert end_times["stuck"] == pytest.approx(5000 if order[0] == "stuck" else 7000, abs=20)
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(MODEL)
    )


def test_a_recurring_fault_is_reported_twice_and_when_it_becomes_permanent():
    feed, rng = simulate(MODEL, 20_000), np.random.default_rng(0)
    for start, stop in [*((k, k + 500) for k in range(2000, 16_000, 1500)), (17_500, 20_000)]:
        feed = inject_fault(feed, SITE, "stuck", rng, start, stop)
    events = run_estimator(*feed)[0].graph().events
    assert [update.anomaly.until is None for update in events] == [True, False] * 2 + [True]
    assert events[-1].anomaly.since == pytest.approx(17_500, abs=100)


def test_an_early_stuck_sensor_is_reported():
    estimator, updates = run_estimator(*simulate_fault("stuck", 8000, start=450, stop=8000))
    assert [update.site for update in estimator.graph().events] == [SITE]
    assert get_ever_confirmed_pairs(updates) <= get_true_pairs(MODEL)


def test_a_stuck_sensor_without_neighbours_is_reported():
    flip_times = np.random.default_rng(0).exponential(1, (3, 2000)).cumsum(axis=1)
    feeds = (
        build_toggle_feed(k, row[row < (1800 if k else 1000)]) for k, row in enumerate(flip_times)
    )
    feed = merge_feeds(*feeds)
    [update] = run_estimator(*feed)[0].graph().events
    assert update.sentence.startswith("anomaly: 0 has seemed stuck since about time ")


def test_chatter_of_a_site_that_is_mostly_off_is_reported_and_soon_cleared():
    rng = np.random.default_rng(1)
    periods = ([3000, 10], 400), ([5, 5], 300), ([3000, 10], 20)
    door_times = np.concatenate([rng.exponential(means, (n, 2)) for means, n in periods]).cumsum()
    other_times = np.sort(rng.uniform(0, door_times[-1], (3, 11_000)))
    feeds = (build_toggle_feed(k, times) for k, times in enumerate([door_times, *other_times]))
    start, end = run_estimator(*merge_feeds(*feeds))[0].graph().events
    assert (start.site, start.anomaly.what) == (end.site, end.anomaly.what) == (0, "chattering")
    assert end.anomaly.until == pytest.approx(door_times[1399], abs=100)
    assert end.time - end.anomaly.until < 2.5 * (end.anomaly.until - start.anomaly.since)


def test_a_weak_edge_in_a_noise_free_triangle_is_confirmed():
    model = from_edges([(0, 1, 0.8), (1, 2, 0.8), (0, 2, 0.2)])
    assert get_ever_confirmed_pairs(run_estimator(*simulate(model, 8000))[1]) == get_true_pairs(
        model
    )


@pytest.mark.parametrize(
    ("model", "glitch_length"), [(MODEL, 0.3), (MODEL, 2.0), (tree(7, 1.0), 1.0)]
)
def test_five_percent_wrong_readings_cause_no_false_edge(model, glitch_length):
    rng, (times, sites, states) = np.random.default_rng(0), simulate(model, 4000)
    feeds = []
    for site in model.sites:
        glitch_times = rng.exponential([19 * glitch_length, glitch_length], (900, 2)).cumsum()
        flip_times = times[sites == site][0 if states[sites == site][0] else 1 :]
        feeds.append(
            build_toggle_feed(
                site, np.sort(np.append(flip_times, glitch_times[glitch_times < 4000]))
            )
        )
    estimator, updates = run_estimator(*merge_feeds(*feeds))
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)
    assert not estimator.graph().events
