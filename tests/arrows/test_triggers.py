"""Arrows that a transition sets off, with their delays, through the public interface."""

from itertools import pairwise

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator
from systems import build_pulse_feed

from streamising import Estimator

EVENTS = {"hold": 1e-4, "initial": "off"}


def follow_events(rng, times, delay, probability=1.0):
    causes = times[rng.random(len(times)) < probability]
    return causes + delay * rng.uniform(0.9, 1.1, len(causes))


def merge_trains(*trains):
    times, sites = np.concatenate(trains), np.repeat(range(len(trains)), list(map(len, trains)))
    order = np.argsort(times, kind="stable")
    return times[order], sites[order], np.ones(len(times))


def simulate_chain(delays, count=300, mean_gap=1000.0, seed=0):
    """Each site follows the previous one in four cases of five, and has events of its own."""
    rng, duration = np.random.default_rng(seed), count * mean_gap
    trains = [rng.uniform(0, duration, count)]
    for delay in delays:
        own_events = rng.uniform(0, duration, count // 5)
        trains.append(np.r_[follow_events(rng, trains[-1], delay, 0.8), own_events])
    return trains


def simulate_cycles(rng, count):
    return np.cumsum(20 + rng.exponential(40, 2 * count))


def get_confirmed_arrows(estimator):
    return {(a.source, a.target): a for a in estimator.graph().arrows if a.confirmed}


def get_ever_confirmed_links(updates):
    """Return arrows as tuples, and edges as sets."""
    return {(u.a, u.b) for u in updates if u.kind == "arrow_confirmed"} | {
        frozenset((u.a, u.b)) for u in updates if u.kind == "confirmed"
    }


def test_delays_from_milliseconds_to_an_hour_are_found_in_one_feed():
    delays = (0.005, 3600.0, 30.0, 0.4)
    feed = merge_trains(*simulate_chain(delays, mean_gap=50_000))
    estimator, updates = run_estimator(*feed, **EVENTS)
    arrows = get_confirmed_arrows(estimator)
    assert get_ever_confirmed_links(updates) == set(arrows) == set(pairwise(range(5)))
    for source, delay in enumerate(delays):
        trigger = arrows[source, source + 1].triggers[0]
        assert (trigger.source_state, trigger.target_state) == (True, True)
        expected = pytest.approx([0.91 * delay, delay, 1.09 * delay], rel=0.03)
        assert [trigger.delay_low, trigger.delay, trigger.delay_high] == expected
        assert [trigger.probability, trigger.explained_fraction] == pytest.approx(
            [0.8] * 2, abs=0.08
        )


def test_a_command_and_its_feedback_are_two_triggers_and_no_duplicate():
    rng = np.random.default_rng(0)
    command = simulate_cycles(rng, 200)
    feedback = command + np.tile([2.0, 0.5], 200) * rng.uniform(0.95, 1.05, 400)
    feed = merge_feeds(build_toggle_feed(0, command), build_toggle_feed(1, feedback))
    estimator, updates = run_estimator(*feed)
    assert get_ever_confirmed_links(updates) == {(0, 1)}
    assert sorted(get_confirmed_arrows(estimator)[0, 1].effects)[:2] == [
        "1 turns off 0.50 s (0.48 to 0.52) after 0 turns off, in 100% of 200 cases",
        "1 turns on 2.0 s (1.9 to 2.1) after 0 turns on, in 100% of 200 cases",
    ]
    assert "copies" not in {check.kind for check in estimator.graph().checks}


def test_a_sequence_of_steps_is_a_ring_of_arrows_without_edges():
    rng = np.random.default_rng(0)
    starts = np.cumsum(np.tile([4.0, 9.0, 2.0, 6.0, 12.0, 3.0], 300) + rng.uniform(-0.5, 0.5, 1800))
    ends = starts + rng.uniform(0.5, 1.0, 1800)
    steps = [build_toggle_feed(k, np.c_[starts, ends][k::6].ravel()) for k in range(6)]
    estimator, updates = run_estimator(*merge_feeds(*steps))
    ring = {(k, (k + 1) % 6) for k in range(6)}
    assert get_ever_confirmed_links(updates) == set(get_confirmed_arrows(estimator)) == ring


def test_two_consequences_of_one_cause_are_not_linked():
    rng = np.random.default_rng(0)
    cause = rng.uniform(0, 1e6, 1000)
    effects = [follow_events(rng, cause, delay, 0.8) for delay in (1.0, 3.0)]
    _, updates = run_estimator(*merge_trains(cause, *effects), **EVENTS)
    assert get_ever_confirmed_links(updates) == {(0, 1), (0, 2)}


def test_an_inhibitory_trigger_has_a_rate_ratio():
    rng = np.random.default_rng(0)
    source, target = np.sort(rng.uniform(0, 1000, (2, 8000)))
    latest = source[np.searchsorted(source, target - 0.004) - 1]
    target = target[(target - latest > 0.016) | (rng.random(8000) < 0.2)]
    estimator, updates = run_estimator(*merge_trains(source, target), **EVENTS)
    assert get_ever_confirmed_links(updates) == {(0, 1)}
    trigger = get_confirmed_arrows(estimator)[0, 1].triggers[0]
    assert 0.004 < trigger.delay < 0.016 and 0.15 < trigger.rate_ratio < 0.4


@pytest.mark.parametrize("seed", range(4))
def test_a_dozen_tight_coincidences_confirm_an_arrow(seed):
    rng = np.random.default_rng(seed)
    cause, others = rng.uniform(0, 1e7, 12), rng.uniform(0, 1e7, (8, 40))
    feed = merge_trains(cause, follow_events(rng, cause, 5.0), *others)
    assert get_ever_confirmed_links(run_estimator(*feed, **EVENTS)[1]) == {(0, 1)}


def test_ten_trips_give_mostly_the_right_best_guess():
    """An early alarm that joins every trip predicts the later ones as well as the trip does."""
    expected, scores = {(0, k) for k in range(1, 21)}, []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        trips = np.cumsum(1000 + rng.exponential(80_000, 10))
        raises = trips + rng.uniform(1, 20, (20, 1)) * rng.uniform(0.7, 1.3, (20, 10))
        resets = trips + rng.uniform(200, 400, 10)
        intervals = np.stack([raises, resets + rng.uniform(5, 120, (20, 10))], axis=2)
        sites = [np.c_[trips, resets], *(rows[rng.random(10) < 0.8] for rows in intervals)]
        feeds = (build_toggle_feed(k, rows.ravel()) for k, rows in enumerate(sites))
        estimator, updates = run_estimator(*merge_feeds(*feeds))
        found = {(arrow.source, arrow.target) for arrow in estimator.graph().arrows}
        assert get_ever_confirmed_links(updates) <= expected
        scores.append(2 * len(found & expected) / (len(found) + len(expected)))
    assert np.mean(scores) >= 0.7, scores


@pytest.mark.parametrize("seed", range(3))
def test_a_delay_below_the_tick_gives_no_arrow_that_skips_a_site(seed):
    trains = [np.floor(train) for train in simulate_chain((20.0, 0.2, 5.0), 1000, seed=seed)]
    _, updates = run_estimator(*merge_trains(*trains), **EVENTS)
    assert get_ever_confirmed_links(updates) == {(0, 1), (1, 2), (2, 3)}


def test_sites_that_always_share_a_timestamp_get_no_direction():
    rng = np.random.default_rng(0)
    first = np.floor(rng.uniform(0, 1e6, 500))
    second = np.r_[first[:400], np.floor(rng.uniform(0, 1e6, 200))]
    estimator, updates = run_estimator(*merge_trains(first, second), **EVENTS)
    assert not get_ever_confirmed_links(updates)
    assert "simultaneous" in {check.kind for check in estimator.graph().checks}


def test_independent_sites_that_share_bursts_get_no_link():
    rng = np.random.default_rng(0)
    bursts = rng.uniform(0, 1e6, 300)
    starts = [np.repeat(bursts, rng.poisson(3, 300)) for _ in range(8)]
    trains = [times + rng.normal(0, 20, len(times)) for times in starts]
    assert not get_ever_confirmed_links(run_estimator(*merge_trains(*trains), **EVENTS)[1])


def test_the_order_of_runs_does_not_change_the_arrows():
    runs, results = [merge_trains(*simulate_chain((2.0, 0.1), 40, seed=k)) for k in range(6)], []
    for ordered_runs in (runs, runs[::-1]):
        estimator = Estimator(**EVENTS)
        for run in ordered_runs:
            estimator.observe_many(*run)
            estimator.new_run()
        estimator.flush()
        results.append({pair: a.delay for pair, a in get_confirmed_arrows(estimator).items()})
    assert results[0] == pytest.approx(results[1], rel=1e-3) and len(results[0]) == 2


def test_batching_and_a_checkpoint_do_not_change_any_result(tmp_path):
    feed = merge_trains(*simulate_chain((2.0, 30.0)))
    expected, expected_updates = run_estimator(*feed, **EVENTS)
    estimator, updates = Estimator(**EVENTS), []
    for start in range(0, len(feed[0]), 97):
        updates += estimator.observe_many(*(column[start : start + 97] for column in feed))
        estimator.save(tmp_path / "state")
        estimator = Estimator.load(tmp_path / "state")
    assert repr(updates + estimator.flush()) == repr(expected_updates)
    assert repr(estimator.graph().arrows) == repr(expected.graph().arrows)
    assert len(get_confirmed_arrows(estimator)) == 2


def test_a_trigger_that_leaves_the_window_is_retracted():
    rng = np.random.default_rng(0)
    cause = rng.uniform(0, 4e5, 1200)
    effect = np.r_[follow_events(rng, cause[cause < 1e5], 2.0), rng.uniform(1e5, 4e5, 900)]
    _, updates = run_estimator(*merge_trains(cause, effect), window=1e5, **EVENTS)
    assert [(u.kind, u.a, u.b) for u in updates if u.arrow] == [
        ("arrow_confirmed", 0, 1),
        ("arrow_retracted", 0, 1),
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"candidates": [(0, 1), (3, 2)]}, {(0, 1), (2, 3)}), ({"context": [1]}, {(1, 2), (2, 3)})],
)
def test_candidates_and_context_limit_the_arrows(settings, expected):
    feed = merge_trains(*simulate_chain((2.0, 30.0, 0.5)))
    assert get_ever_confirmed_links(run_estimator(*feed, **settings, **EVENTS)[1]) == expected


@pytest.mark.parametrize("outage_end", [4e5, 7e5, np.inf])
def test_a_source_that_is_unknown_for_a_time_leaves_no_shortcut(outage_end):
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 1e6, 1000)
    middle = follow_events(rng, first, 2.0, 0.8)
    last = follow_events(rng, middle, 3.0, 0.7)
    codes = np.repeat(range(3), [len(first), len(middle), len(last)])
    times, sites, states = build_pulse_feed(np.r_[first, middle, last], codes, 0.5)
    is_kept = (sites != 1) | (times < 2e5) | (times > outage_end)
    outage = np.array([2e5]), np.array([1]), np.array([np.nan])
    feed = merge_feeds((times[is_kept], sites[is_kept], states[is_kept]), outage)
    assert set(get_confirmed_arrows(run_estimator(*feed)[0])) == {(0, 1), (1, 2)}


@pytest.mark.parametrize("mean_gap", [100.0, 100_000.0])
@pytest.mark.parametrize("units_per_second", [1, 1000])
def test_wall_clock_times_give_the_same_arrows(mean_gap, units_per_second):
    times, sites, states = merge_trains(*simulate_chain((5.0, 12.0), mean_gap=mean_gap))
    epoch_times = (1.7e9 + times) * units_per_second
    estimator, updates = run_estimator(epoch_times, sites, states, hold=0.5, initial="off")
    arrows = get_confirmed_arrows(estimator)
    assert get_ever_confirmed_links(updates) == set(arrows) == {(0, 1), (1, 2)}
    assert arrows[0, 1].delay == pytest.approx(5 * units_per_second, rel=0.03)
    assert arrows[0, 1].effect.startswith("1 turns on 5.0 s (")


@pytest.mark.parametrize("delays", [(2.0, 20.0), (0.1, 60.0)])
def test_both_peaks_of_a_delay_are_found(delays):
    rng = np.random.default_rng(0)
    cause = rng.uniform(0, 4e5, 400)
    effect = cause + rng.choice(delays, 400) * rng.uniform(0.98, 1.02, 400)
    estimator, _ = run_estimator(*merge_trains(cause, effect), **EVENTS)
    [trigger] = get_confirmed_arrows(estimator)[0, 1].triggers
    assert [trigger.delay_low, trigger.delay_high] == pytest.approx(delays, rel=0.03)
    assert trigger.probability > 0.95


def test_epoch_seconds_with_three_decimals_give_no_spurious_triggers():
    rng = np.random.default_rng(0)
    first = simulate_cycles(rng, 400)
    second = first + 5 * rng.uniform(0.95, 1.05, 800)
    signals = first, second, simulate_cycles(rng, 400), simulate_cycles(rng, 400)
    times, sites, states = merge_feeds(*(build_toggle_feed(*item) for item in enumerate(signals)))
    estimator, _ = run_estimator(np.round(1.7e9 + times, 3), sites, states)
    [arrow] = estimator.graph().arrows
    assert (arrow.source, arrow.target, arrow.confirmed, len(arrow.triggers)) == (0, 1, True, 2)
