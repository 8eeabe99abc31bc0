"""Detection of the time and the location of a change."""

from dataclasses import replace
from datetime import datetime, timedelta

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
from internals import get_internals
from systems import simulate_household, simulate_switching_system

from streamising import Estimator
from streamising.eventlog.segments import iter_segments
from streamising.model import Schedule, from_matrix, simulate
from streamising.regression.tables import tabulate_segments

CHANGE_TIME = 3000
MODEL = build_sparse_model(20)
A, B, COUPLING = MODEL.edges[0]
NON_NEIGHBOUR = next(
    k for k in MODEL.sites if k != A and frozenset((A, k)) not in get_true_pairs(MODEL)
)


def build_changed_model(couplings, **settings):
    matrix = np.zeros((20, 20))
    for (a, b), coupling in ({(a, b): c for a, b, c in MODEL.edges} | couplings).items():
        matrix[a, b] = matrix[b, a] = coupling
    return from_matrix(matrix, **settings)


def simulate_change(after, end=5500, change_time=CHANGE_TIME, seed=0):
    return simulate(Schedule(MODEL, {change_time: after}), end, seed=seed)


def list_changes(updates):
    return [update for update in updates if update.kind == "changed"]


@pytest.mark.parametrize("method", ["likelihood", "both"])
@pytest.mark.parametrize(
    ("b", "before", "after", "verb"),
    [
        (B, COUPLING, 0.0, "broke"),
        (B, COUPLING, -COUPLING, "reversed"),
        (B, COUPLING, 2.2 * COUPLING, "grew"),
        (NON_NEIGHBOUR, 0.0, 0.5, "appeared"),
    ],
)
def test_a_changed_coupling_is_reported_once_and_the_graph_is_corrected(
    b, before, after, verb, method
):
    model = build_changed_model({(A, b): after})
    estimator, updates = run_estimator(*simulate_change(model), method=method)
    [update] = list_changes(updates)
    assert {update.a, update.b} == {A, b} and verb in update.sentence
    assert CHANGE_TIME < update.time < CHANGE_TIME + 600
    assert update.change.since == pytest.approx(CHANGE_TIME, abs=120)
    assert update.change.before == pytest.approx(before, abs=0.12)
    assert update.low < after < update.high
    graph = estimator.graph()
    assert graph.events == (update,) and get_edge_pairs(graph.edges) == get_true_pairs(model)
    for edge in graph.edges:
        assert edge.cycles != "disagree"
        assert {edge.a, edge.b} != {A, b} or edge.low < after < edge.high


def test_the_delay_does_not_grow_with_the_history():
    model = build_changed_model({(A, B): 0.0})
    [update] = list_changes(run_estimator(*simulate_change(model, 101_000, change_time=100_000))[1])
    assert update.time < 100_700


def test_a_small_change_is_detected_on_a_longer_scale():
    model = build_changed_model({(A, B): 0.7 * COUPLING})
    [update] = list_changes(run_estimator(*simulate_change(model, 40_000, change_time=25_000))[1])
    assert {update.a, update.b} == {A, B} and "weakened" in update.sentence


@pytest.mark.parametrize(("parameter", "value"), [("field", 0.8), ("clock", 3.0)])
def test_a_changed_field_or_clock_keeps_the_evidence(parameter, value):
    values = np.full(20, float(parameter == "clock"))
    values[A] = value
    estimator, updates = run_estimator(
        *simulate_change(build_changed_model({}, **{parameter + "s": values}))
    )
    [update] = list_changes(updates)
    assert (update.site, update.a, update.change.what) == (A, None, parameter)
    assert update.low < value < update.high
    graph = estimator.graph()
    assert getattr(graph.sites[A], parameter) == pytest.approx(value, rel=0.2)
    assert not [update for update in updates if update.kind == "retracted"]
    widths = [edge.high - edge.low for edge in graph.edges]
    assert max(widths) < 1.4 * np.median(widths)


@pytest.mark.parametrize("seed", range(3))
def test_a_rewired_site_is_reported_as_that_site(seed):
    removed_edges = {(a, b): 0.0 for a, b, _ in MODEL.edges if A in (a, b)}
    new_neighbours = [
        k for k in MODEL.sites if k != A and not {(A, k), (k, A)} & removed_edges.keys()
    ][:3]
    model = build_changed_model(removed_edges | {(A, k): 0.5 for k in new_neighbours})
    estimator, updates = run_estimator(*simulate_change(model, seed=seed))
    events = [update for update in updates if update.kind in ("changed", "anomaly")]
    assert len(events) <= 3 and events[-1].site == A
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(model)


def test_rewiring_everything_confirms_no_false_edge():
    after = build_sparse_model(20, seed=5)
    estimator, updates = run_estimator(*simulate_change(after, 6000))
    assert get_ever_confirmed_pairs(updates) <= get_true_pairs(MODEL) | get_true_pairs(after)
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(after)


def test_a_stationary_system_reports_no_change():
    assert (
        sum(
            bool(list_changes(run_estimator(*simulate(MODEL, 20_000, seed=k))[1]))
            for k in range(10)
        )
        <= 1
    )


def test_a_flip_of_a_slow_neighbour_is_not_a_field_change():
    clocks = np.geomspace(0.05, 10, 20)
    models = (build_sparse_model(20, seed=k, clocks=clocks) for k in range(8))
    assert (
        sum(bool(list_changes(run_estimator(*simulate(model, 3000))[1])) for model in models) <= 1
    )


@pytest.mark.parametrize(("period", "pause"), [(100, 30), (10, 10)])
def test_pauses_of_the_whole_feed_are_not_changes(period, pause):
    times, sites, states = simulate(MODEL, 6000)
    times = times + pause * np.searchsorted(np.arange(CHANGE_TIME, 6000, period), times)
    graph = run_estimator(times, sites, states)[0].graph()
    assert not graph.events and get_edge_pairs(graph.edges) == get_true_pairs(MODEL)


def test_a_change_is_reported_despite_pauses_of_the_whole_feed():
    times, sites, states = simulate_change(build_changed_model({(A, B): -COUPLING}))
    times = times + 30 * np.searchsorted(np.arange(2000, 5500, 100), times)
    [update] = list_changes(run_estimator(times, sites, states)[1])
    assert (update.a, update.b, update.change.what) == (A, B, "coupling")


def test_bursts_and_seasonality_are_not_edge_changes():
    rng = np.random.default_rng(0)
    gaps = rng.exponential(1, (6, 4000)) * np.where(rng.random((6, 4000)) < 0.03, 100, 1)
    bursty_feed = merge_feeds(*(build_toggle_feed(k, row.cumsum()) for k, row in enumerate(gaps)))
    assert not [u for u in list_changes(run_estimator(*bursty_feed)[1]) if u.site is None]
    assert not list_changes(run_estimator(*simulate_household(100, sites=5))[1])
    periodic_feed = simulate_switching_system(
        3, 40_000, drive=lambda times: np.sin(times / 300)[:, None]
    )
    events = list_changes(run_estimator(*periodic_feed)[1])
    assert all(update.site is not None and update.time < 12_000 for update in events)


def test_changes_do_not_depend_on_batches_or_on_a_restart(tmp_path):
    feed = simulate_change(build_changed_model({(A, B): 0.0}, fields=[0] * 19 + [1]))
    times, sites, states = feed[0].round(2), *feed[1:]
    uninterrupted, expected = run_estimator(times, sites, states, window=2500)
    estimator, updates = Estimator(window=2500), []
    for batch_index, indices in enumerate(np.array_split(np.arange(len(times)), 211)):
        updates += estimator.observe_many(times[indices], sites[indices], states[indices])
        if batch_index % 20 == 0:
            estimator.save(tmp_path / "saved")
            estimator = Estimator.load(tmp_path / "saved")
    assert len(list_changes(expected)) == 2
    assert repr(updates + estimator.flush()) == repr(expected)
    assert repr(estimator.graph()) == repr(uninterrupted.graph())


@pytest.mark.parametrize("end", [4000, 5200, 6000])
def test_the_counters_exclude_stale_events_as_the_window_moves(end):
    estimator, _ = run_estimator(
        *simulate_change(build_changed_model({(A, B): 0.0}), end), window=2500
    )
    internals = get_internals(estimator)
    history = internals.log.get_history()
    for site, model in enumerate(internals.models):
        start = history.evidence_starts.get(site, history.start_time)
        counts = internals.counters.get_table(site).counts
        assert counts[:, 1].sum() == pytest.approx(history.end_time - start)
        is_evidence = (history.codes >> 5 == site) & (history.times > start)
        assert counts[:, 0].sum() == is_evidence.sum()
        [segments] = iter_segments(history, [model.sites])
        assert (
            tabulate_segments(segments, len(model.sites))[0].counts[:, 0].sum()
            >= is_evidence.sum() - 1
        )
    assert bool(history.evidence_starts) == (end < 5500)


def test_the_change_time_has_the_type_of_the_report_times():
    times, sites, states = simulate_change(build_changed_model({(A, B): -COUPLING}), 3500)
    start = datetime(2024, 5, 6, 13)
    [update] = list_changes(
        run_estimator([start + timedelta(seconds=t) for t in times], sites, states)[1]
    )
    assert abs(update.change.since - start - timedelta(seconds=CHANGE_TIME)) < timedelta(seconds=60)
    assert update.to_dict()["change"]["since"].startswith("2024-05-06T13:")
    assert update.unsigned().change.before > 0 > update.unsigned().coupling
    assert replace(update, time=start).sentence == update.sentence
