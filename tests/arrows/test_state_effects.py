"""The direction and the size of influences that act while a source is on."""

import json

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    get_ever_confirmed_pairs,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)
from systems import build_pulse_feed, simulate_spike_trains, simulate_switching_system

from streamising import Estimator

RATIOS = {(0, 1): (6, 1), (1, 2): (1, 0.3), (3, 4): (2.5, 2.5), (5, 6): (2, 0.5), (6, 5): (3, 1)}
WIRING = {(0, 1): 1.5, (0, 2): 1.5, (0, 3): 1.2, (3, 4): 1.5, (5, 6): -2.0, (7, 6): 1.2}


def get_directed_pairs(arrows):
    return {(arrow.source, arrow.target) for arrow in arrows}


def get_ever_confirmed_arrows(updates):
    return get_directed_pairs(
        update.arrow for update in updates if update.kind == "arrow_confirmed"
    )


def get_true_arrows(model):
    return {pair for a, b, _ in model.edges for pair in ((a, b), (b, a))}


@pytest.fixture(scope="module")
def directed_result():
    return run_estimator(*simulate_switching_system(8, 3000, RATIOS))


def test_one_way_and_rate_scaling_influences_are_estimated(directed_result):
    estimator, updates = directed_result
    arrows = [arrow for arrow in estimator.graph().arrows if arrow.confirmed]
    assert get_ever_confirmed_arrows(updates) == get_directed_pairs(arrows) == set(RATIOS)
    for arrow in arrows:
        on, off = RATIOS[arrow.source, arrow.target]
        assert arrow.on_low < on < arrow.on_high < 2 * arrow.on_low
        assert arrow.off_low < off < arrow.off_high < 2 * arrow.off_low


def test_an_arrow_is_reported_as_text_and_as_json(directed_result):
    estimator, updates = directed_result
    arrows = json.loads(json.dumps(estimator.graph().to_dict()))["arrows"]
    [record] = [arrow for arrow in arrows if (arrow["source"], arrow["target"]) == (0, 1)]
    assert record["effect"] == f"while 0 is on, 1 turns on {record['on_ratio']:.2g} times as often"
    update = next(update for update in updates if update.kind == "arrow_confirmed").to_dict()
    assert (update["a"], update["b"]) == (update["arrow"]["source"], update["arrow"]["target"])


def test_an_unsigned_graph_reports_only_sizes_and_directions(directed_result):
    estimator, updates = directed_result
    graph = estimator.graph().unsigned()
    assert get_directed_pairs(arrow for arrow in graph.arrows if arrow.confirmed) == set(RATIOS)
    assert not any(" is on" in arrow.effect for arrow in graph.arrows)
    assert min(graph.fields.values()) >= 0 and min(edge.coupling for edge in graph.edges) > 0
    assert all((update.unsigned().field or 0) >= 0 for update in updates)


def test_an_ising_edge_is_two_arrows():
    model, feed = simulate_sparse_feed(3000)
    estimator, updates = run_estimator(*feed)
    assert get_ever_confirmed_arrows(updates) == get_true_arrows(model)
    assert not estimator.graph().checks


def test_polling_adds_no_arrows_to_second_neighbours():
    model, feed = simulate_sparse_feed(12_000, coupling=0.6)
    estimator, poll_times = Estimator(), np.arange(12_000.0)
    updates = (
        estimator.observe_states(poll_times, sample_state_matrix(feed, poll_times))
        + estimator.flush()
    )
    assert get_ever_confirmed_arrows(updates) == get_true_arrows(model)


def test_scan_order_is_not_mistaken_for_direction():
    fork_ratios = {(0, k): (5, 0.2) for k in (1, 2, 3)}
    poll_times, order = np.arange(20_000.0), np.arange(4)[::-1]
    readings = sample_state_matrix(simulate_switching_system(4, 20_000, fork_ratios), poll_times)[
        :, order
    ].ravel()
    times = (poll_times[:, None] + np.arange(4) / 1000).ravel()
    estimator, updates = run_estimator(times, np.tile(order, len(poll_times)), readings)
    assert get_ever_confirmed_arrows(updates) == set(fork_ratios)
    assert get_edge_pairs(estimator.graph().edges) == set(map(frozenset, fork_ratios))


def test_a_chain_of_delayed_triggers_has_no_shortcuts():
    rng = np.random.default_rng(0)
    events = [rng.uniform(0, 500_000, 5000)]
    for _ in range(3):
        propagated = events[-1][rng.random(len(events[-1])) < 0.7]
        delayed = propagated + rng.uniform(0.2, 0.8, len(propagated))
        events.append(np.append(delayed, rng.uniform(0, 500_000, 1500)))
    codes = np.repeat(range(4), list(map(len, events)))
    _, updates = run_estimator(*build_pulse_feed(np.concatenate(events), codes, 1.0))
    assert get_ever_confirmed_arrows(updates) == {(0, 1), (1, 2), (2, 3)}
    assert not get_ever_confirmed_pairs(updates)


def test_an_arrow_that_leaves_the_window_is_retracted():
    estimator = Estimator(window=1500)
    estimator.observe_many(*simulate_switching_system(3, 2000, {(0, 1): (4, 4)}))
    estimator.new_run()
    updates = (
        estimator.observe_many(*simulate_switching_system(3, 3000, seed=1)) + estimator.flush()
    )
    assert [(u.kind, u.a, u.b) for u in updates if u.arrow] == [("arrow_retracted", 0, 1)]
    assert not estimator.graph().arrows


@pytest.mark.parametrize(("memory", "hold"), [(0.01, 0.01), (0.02, 0.005)])
def test_the_wiring_of_bursting_neurons_is_recovered(memory, hold):
    _, updates = run_estimator(
        *build_pulse_feed(*simulate_spike_trains(WIRING, 9, 600, memory=memory), hold)
    )
    assert get_ever_confirmed_arrows(updates) == set(WIRING)
    assert get_ever_confirmed_pairs(updates) <= set(map(frozenset, WIRING))


def test_a_slow_shared_driver_gives_no_arrows():
    feed = simulate_switching_system(8, 6000, drive=lambda times: np.sin(times / 60)[:, None])
    assert not get_ever_confirmed_arrows(run_estimator(*feed)[1])
