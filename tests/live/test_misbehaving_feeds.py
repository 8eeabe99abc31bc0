"""Order, clocks and loss in a live feed."""

import json

import numpy as np
import pytest
from feeds import get_edge_pairs, get_true_pairs, simulate_sparse_feed
from pipeline import NOW, Pipeline

from streamising import Estimator
from streamising.wire import batch_message
from streamising.wire.events import Gap


def build_two_site_pipeline(**options) -> Pipeline:
    """Return a pipeline that has observed the sites a and b for 10 time units, with one flip."""
    pipeline = Pipeline()
    for row in ((0, "a", 0), (0, "b", 0), (10, "a", 1)):
        pipeline.send_report(*row, **options)
    return pipeline


def test_a_late_report_corrects_only_an_older_state_and_is_no_flip():
    pipeline = build_two_site_pipeline()
    pipeline.wait_and_flush()
    pipeline.send_report(5, "a", 0)
    pipeline.send_report(5, "b", 1)
    pipeline.send_report(11, "a", 1)
    pipeline.send_report(12, "b", 0)
    counts = pipeline.wait_and_flush()
    assert (counts["late"], counts["corrected"], counts["flips"]) == (2, 1, 2)


def test_retained_messages_set_states_and_are_not_flips():
    pipeline = Pipeline()
    pipeline.send_message("a", "ON", retained=True)
    pipeline.send_message("b", "ON", retained=True)
    pipeline.send_message("a", "OFF", after=5)
    pipeline.send_message("a", "ON", retained=True)
    pipeline.send_message("b", "OFF", after=7)
    assert pipeline.wait_and_flush()["flips"] == 2
    assert pipeline.processor.estimator.pair("a", "b").dwell.tolist() == [[0, 7], [0, 0]]


@pytest.mark.parametrize(
    ("topic", "status_topic", "payload"),
    [
        ("z2m/door/contact", "z2m/door/availability", '{"state": "offline"}'),
        ("z2m/door/contact", "z2m/bridge/state", "offline"),
        ("node/binary_sensor/door/state", "node/status", "offline"),
        ("stat/plug/POWER", "tele/plug/LWT", "Offline"),
        ("shelly/input", "shelly/online", "false"),
        ("ha/lock/door/state", "ha/lock/door/state", "unavailable"),
    ],
)
def test_an_offline_device_is_unknown(topic, status_topic, payload):
    pipeline = Pipeline()
    pipeline.send_message("other", "ON")
    pipeline.send_message(topic, "ON")
    pipeline.send_message(topic, "OFF", after=10)
    pipeline.send_message(status_topic, payload)
    pipeline.send_message(topic, "ON", after=1000)
    pipeline.send_message("other", "OFF", after=5)
    assert pipeline.wait_and_flush()["flips"] == 2
    assert pipeline.get_total_dwell(*pipeline.processor.estimator.sites) == 15


def test_a_retained_state_of_an_offline_device_is_ignored():
    for order in (1, -1):
        pipeline = Pipeline()
        for topic, payload in [("node/status", "offline"), ("node/door", "ON")][::order]:
            pipeline.send_message(topic, payload, retained=True)
        pipeline.send_message("node/door", "OFF", after=5)
        assert pipeline.wait_and_flush()["flips"] == 0


@pytest.mark.parametrize(
    ("qos", "resumed", "dwell", "flip_count"),
    [(1, True, 110, 4), (1, False, 20, 2), (0, True, 20, 2)],
)
def test_downtime_is_dwell_only_if_nothing_can_be_lost(qos, resumed, dwell, flip_count):
    pipeline = build_two_site_pipeline(qos=qos)
    pipeline.process_items(Gap(all_sites=not resumed), after=90)
    for row in ((100, "a", 0), (100, "b", 1), (110, "b", 0)):
        pipeline.send_report(*row, qos=qos)
    assert pipeline.wait_and_flush()["flips"] == flip_count
    tolerance = 10 * (not resumed or not qos)
    assert pipeline.get_total_dwell("a", "b") == pytest.approx(dwell, abs=tolerance)


def test_bursts_of_states_after_gaps_create_no_edges():
    pipeline, rng = Pipeline(), np.random.default_rng(0)
    for _ in range(150):
        pipeline.process_items(Gap(all_sites=True), after=60)
        state = rng.choice(["ON", "OFF"])
        for site in "abcd":
            pipeline.send_message(site, state, after=0.001)
    assert pipeline.wait_and_flush()["flips"] == 0
    assert not pipeline.processor.estimator.graph().likely


@pytest.mark.parametrize(
    ("order", "flip_count", "gap_count"),
    [([0, 1, 2, 3], 6, 0), ([0, 2, 1, 1, 3, 0], 6, 0), ([0, 3, 1, 2], 6, 0), ([0, 2, 3], 2, 1)],
)
def test_sequence_numbers(order, flip_count, gap_count):
    pipeline = Pipeline()
    for number in order:
        times = [number / 2, number / 2 + 0.1]
        batch = batch_message("p", number, "ab", times, [0, 1], [number % 2] * 2)
        pipeline.send_message("plant", batch)
    counts = pipeline.wait_and_flush()
    assert (counts["flips"], counts.get("gaps_in_sequences", 0)) == (flip_count, gap_count)


def test_a_producer_restart_is_accepted_after_a_gap():
    pipeline = Pipeline()
    for sequence, time in ((0, 0), (1, 10), (0, 100), (1, 110)):
        batch = batch_message("p", sequence, "ab", [time] * 2, [0, 1], [sequence] * 2)
        pipeline.send_message("plant", batch)
    assert pipeline.wait_and_flush()["flips"] == 4
    assert pipeline.get_total_dwell("a", "b") == pytest.approx(20)


def test_a_redelivery_counts_once_even_within_one_timestamp():
    pipeline = build_two_site_pipeline()
    for redelivered in (False, True):
        for packet_id, state in ((1, 1), (2, 0)):
            pipeline.send_report(10, "b", state, packet_id=packet_id, redelivered=redelivered)
    assert pipeline.wait_and_flush()["flips"] == 3


@pytest.mark.parametrize("bad_first", [False, True])
@pytest.mark.parametrize("real_time", [False, True])
@pytest.mark.parametrize(
    "clock",
    [lambda t: t - 1.8e9, lambda t: t + 3.2e7, lambda t: t * 1000, lambda t: t + 3600],
    ids=["1970", "next year", "milliseconds", "an hour ahead"],
)
def test_one_wrong_clock_neither_stalls_nor_corrupts_the_feed(clock, real_time, bad_first):
    model, (times, sites, states) = simulate_sparse_feed(750, sites=6)
    pipeline, start = Pipeline(), NOW + 10 if real_time else 1.7e9
    if bad_first:
        pipeline.send_report(clock(start), "bad", 1)
        pipeline.wait_and_flush()
    for index, (time, site, state) in enumerate(zip(start + times, sites, states, strict=True)):
        pipeline.send_report(time, site, state, after=time - pipeline.now if real_time else 0.01)
        if index % 7 == 6:
            pipeline.send_report(clock(time), "bad", index % 2)
    counts, graph = pipeline.wait_and_flush(), pipeline.processor.estimator.graph()
    assert sum(graph.sites[site].flips for site in range(6)) >= len(times) - 6 - 2
    assert get_edge_pairs(graph.edges) == get_true_pairs(model)
    assert graph.clocks[0] == pytest.approx(1, rel=0.3)
    assert counts["held"] <= 1
    # A constant offset is corrected, which takes arrival times that follow the feed's.
    if real_time and abs(clock(start + 1) - clock(start) - 1) < 0.01:
        assert graph.sites["bad"].flips >= len(times) // 7 - 3
    else:
        assert counts.get("late", 0) + counts.get("wrong_clock", 0) > 0.9 * len(times) / 7


def test_a_clock_slightly_ahead_makes_no_other_report_late():
    pipeline = Pipeline()
    for step in range(200):
        site = step % 4
        pipeline.send_report(pipeline.now + 60 * (site == 3), site, step // 4 % 2)
        pipeline.wait_and_flush()
    counts = pipeline.wait_and_flush(70)
    assert (counts["flips"], counts.get("late"), counts["held"]) == (196, None, 0)


def test_long_intervals_and_inactive_sites_lose_nothing():
    pipeline = Pipeline()
    for site in range(20):
        pipeline.send_report(0, site, 0)
    times = np.random.default_rng(0).lognormal(5, 2, 300).cumsum()
    for index, time in enumerate(times):
        pipeline.send_report(time, index % 3, 1 - index // 3 % 2, after=0.02)
    assert pipeline.wait_and_flush()["flips"] == 300


def test_sites_beyond_the_limit_are_counted():
    pipeline = Pipeline(estimator=Estimator(max_sites=2))
    for site in "abcd":
        pipeline.send_report(0, site, 1)
    counts = pipeline.wait_and_flush()
    assert (counts["sites"], counts["too_many_sites"]) == (2, 2)


@pytest.mark.parametrize("skew", [30, 3.2e7, -NOW])
def test_a_device_with_many_sites_counts_as_one_clock(skew):
    pipeline = Pipeline()
    for step in range(60):
        channels = {f"switch:{index}": {"output": step % 2 == 0} for index in range(4)}
        status = {"method": "NotifyStatus", "params": {"ts": pipeline.now + skew, **channels}}
        pipeline.send_message("lamp", "OFF" if step % 2 else "ON")
        pipeline.send_message("shelly/events/rpc", json.dumps(status))
        pipeline.wait_and_flush(4)
    assert pipeline.processor.estimator.graph().sites["lamp"].flips == 59


def test_with_initial_off_no_false_flip_follows_history_or_a_gap():
    estimator = Estimator(initial="off")
    estimator.observe_many([0, 1], ["a", "b"], [1, 1])
    pipeline = Pipeline(estimator=estimator)
    pipeline.send_message("a", "ON")
    pipeline.send_message("b", "ON")
    pipeline.process_items(Gap(all_sites=True), after=100)
    pipeline.send_message("c", "ON", after=1)
    pipeline.send_message("c", "OFF", after=1)
    assert pipeline.wait_and_flush()["flips"] == 3


def test_a_queued_state_is_not_backdated_into_the_outage():
    pipeline = Pipeline()
    for site in "ab":
        pipeline.send_message(site, "ON")
    pipeline.send_report(NOW + 2, "stamped", 1, after=2)
    pipeline.process_items(Gap(all_sites=False), after=3600)
    for site in "ab":
        pipeline.send_message(site, "OFF", queued=True)
    for index in range(2, 60):
        pipeline.send_report(NOW + 60 * index, "stamped", index % 2)
    pipeline.send_message("a", "ON", after=1)
    pipeline.send_message("b", "ON", after=5)
    assert pipeline.wait_and_flush()["flips"] == 60
    assert pipeline.get_total_dwell("a", "b") < 10
