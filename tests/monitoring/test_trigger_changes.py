"""Changes of a trigger's delay and probability, live and in ``diff``."""

import json
from dataclasses import replace

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator

from streamising import Estimator, diff
from streamising.cli.output.diff import print_difference
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring import trigger_scan
from streamising.monitoring.trials import TriggerKey, Window, build_row
from streamising.persistence.checkpoint import dump_snapshot, load_snapshot

CYCLE_COUNT, FAULT_CYCLE, MONDAY = 500, 300, 1_709_510_400
IS_LATE = np.arange(CYCLE_COUNT) >= FAULT_CYCLE


def simulate_valve(delays=2.0, probabilities=1.0, cycle_length=120, seed=0):
    """Return a feed in which a valve opens after a pump starts, and the pump's start times."""
    rng = np.random.default_rng(seed)
    pump_times = (15 + rng.exponential(cycle_length / 2 - 15, (CYCLE_COUNT, 2))).cumsum()
    start_times, stop_times = pump_times.reshape(-1, 2).T
    if callable(probabilities):
        probabilities = probabilities(start_times)
    jitter = rng.uniform(0.95, 1.05, (2, CYCLE_COUNT))
    valve_times = np.c_[start_times + delays * jitter[0], stop_times + jitter[1]]
    valve_times = valve_times[rng.random(CYCLE_COUNT) < probabilities].ravel()
    times, sites, states = merge_feeds(*map(build_toggle_feed, (0, 1), (pump_times, valve_times)))
    return (times, np.array(["pump", "valve"])[sites], states), start_times


def get_opening_trigger(estimator):
    [arrow] = (arrow for arrow in estimator.graph().arrows if arrow.confirmed)
    [trigger] = (trigger for trigger in arrow.triggers if trigger.target_state)
    return trigger


@pytest.mark.parametrize("delay", [3.0, 1.2, 9.0])
def test_a_changed_delay_is_reported_once_and_published(delay):
    feed, start_times = simulate_valve(np.where(IS_LATE, delay, 2.0))
    estimator, _ = run_estimator(*feed)
    [update] = estimator.graph().events
    assert update.sentence.startswith("changed: valve now follows pump after ")
    assert "was 2.0 s (valve turns on after pump turns on)" in update.sentence
    assert update.change.after == pytest.approx(delay, rel=0.05)
    assert update.change.since == pytest.approx(start_times[FAULT_CYCLE], abs=300)
    assert update.time < start_times[FAULT_CYCLE + 8]
    assert json.loads(json.dumps(update.to_dict()))["change"]["what"] == "delay"
    assert "turns on" not in update.unsigned().sentence
    trigger = get_opening_trigger(estimator)
    assert trigger.delay == pytest.approx(delay, rel=0.02) and trigger.probability > 0.98


@pytest.mark.parametrize(("before", "after"), [(1.0, 0.85), (0.9, 0.3), (0.4, 0.95)])
def test_a_changed_probability_is_reported_once_and_published(before, after):
    estimator, _ = run_estimator(*simulate_valve(probabilities=np.where(IS_LATE, after, before))[0])
    [update] = estimator.graph().events
    assert update.change.what == "probability" and update.low < after < update.high
    assert update.change.before == pytest.approx(before, abs=0.06)
    assert get_opening_trigger(estimator).probability == pytest.approx(after, abs=0.07)


def test_a_steady_or_wandering_trigger_raises_no_alert():
    wandering_delays = 2 + 0.5 * np.sin(np.arange(CYCLE_COUNT) / 3)
    for seed, delays in enumerate([2.0, 2.0, wandering_delays]):
        assert not run_estimator(*simulate_valve(delays, 0.8, seed=seed)[0])[0].graph().events


def test_a_daily_pattern_is_not_a_change():
    (times, *reports), _ = simulate_valve(
        probabilities=lambda times: np.where(times % 86_400 < 6 * 3600, 0.1, 1.0), cycle_length=800
    )
    assert not run_estimator(MONDAY + times, *reports)[0].graph().events


@pytest.mark.parametrize(("before", "after", "count"), [(0.08, 0.4, 0), (0.3, 1, 1), (0.4, 0, 1)])
def test_a_rise_at_wall_clock_times_must_make_the_response_usual(before, after, count):
    (times, *reports), _ = simulate_valve(2.0, np.where(IS_LATE, after, before), cycle_length=800)
    assert len(run_estimator(MONDAY + times, *reports)[0].graph().events) == count


def test_alerts_do_not_depend_on_batches_or_on_a_restart(tmp_path):
    feed, _ = simulate_valve(np.where(IS_LATE, 3.0, 2.0), 0.9)
    reference, expected = run_estimator(*feed)
    estimator, updates = Estimator(), []
    for index, row in enumerate(zip(*(column.tolist() for column in feed), strict=True)):
        updates += estimator.observe(*row)
        if index % 290 == 0:
            estimator.save(tmp_path / "saved")
            estimator = Estimator.load(tmp_path / "saved")
    assert repr(updates + estimator.flush()) == repr(expected)
    assert repr(estimator.graph().to_dict()) == repr(reference.graph().to_dict())
    assert len(reference.graph().events) == 1


def test_a_change_is_not_repeated_after_the_caches_are_rebuilt():
    feed, start_times = simulate_valve(np.where(IS_LATE, 3.0, 2.0))
    is_early, estimator = feed[0] < start_times[FAULT_CYCLE + 50], Estimator()
    estimator.observe_many(*(column[is_early] for column in feed))
    rebuilt = Estimator.from_snapshot(load_snapshot(dump_snapshot(estimator.snapshot()), None))
    rebuilt.observe_many(*(column[~is_early] for column in feed))
    rebuilt.flush()
    assert rebuilt.graph().events == estimator.graph().events != ()
    assert get_opening_trigger(rebuilt).delay == pytest.approx(3.0, rel=0.02)


@pytest.mark.parametrize("probability", [0.05, 0.5, 0.97])
def test_martingales_rarely_reach_one_over_alpha_without_a_change(probability):
    rng, run_count, alpha, crossed_count = np.random.default_rng(0), 300, 0.1, 0
    cycle_codes = np.array([1, 1 << SITE_SHIFT | 1, 1 << SITE_SHIFT, 0], np.int32) | FLIP_BIT
    for _ in range(run_count):
        times, is_reported = (
            100.0 * np.arange(1000)[:, None] + [0, 0, 30, 40],
            np.ones((1000, 4), bool),
        )
        times[:, 1] += np.ceil(rng.uniform(0, 5, 1000))
        is_reported[:, 1:3] = rng.random((1000, 1)) < probability
        codes = np.tile(cycle_codes, (1000, 1))[is_reported]
        rows = build_row(TriggerKey(0, 1, True, True), Window(8, 20))[None]
        scan_inputs = trigger_scan.create_state(rows), trigger_scan.index_sites(rows)
        is_due = np.zeros((1, 4), np.int32)
        limits = np.full(4, 4 / alpha)
        trigger_scan.scan_events(times[is_reported], codes, *scan_inputs, limits, is_due)
        crossed_count += is_due.any()
    assert crossed_count <= alpha * run_count


def test_diff_reports_a_changed_delay_and_probability(capsys):
    before, after = simulate_valve()[0], simulate_valve(3.0, 0.9, seed=1)[0]
    result = diff(before, after)
    delay, probability = result.triggers
    assert delay.sentence.startswith("valve now follows pump after 3.0 s, was 2.0 s")
    assert probability.before == 1 and probability.low < 0.9 < probability.high
    assert json.loads(json.dumps(result.to_dict()))["triggers"][0]["sentence"] == delay.sentence
    print_difference(replace(result, triggers=[delay]), ["old", "new"], [], 30, with_path=False)
    assert "1 trigger change" in capsys.readouterr().out


def test_diff_finds_no_change_between_two_units_of_time():
    (times, *reports), _ = simulate_valve(probabilities=0.8, seed=1)
    assert not diff(
        simulate_valve(probabilities=0.8)[0], (1e3 * (MONDAY + times), *reports)
    ).triggers
