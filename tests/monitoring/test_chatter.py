"""Chatter of sensors that follow no Ising model."""

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator

from streamising import Estimator
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring.chatter_test import find_chatter
from streamising.persistence import checkpoint

HOUR, MONDAY = 3600, 1_709_510_400
START, END, DURATION = 40 * HOUR, 41 * HOUR, 48 * HOUR
ROOM_COUNT, SMOKE_ALARM = 3, 3


def simulate_flip_times():
    """A resident visits rooms, whose sensors pulse about once a minute. An alarm sounds once."""
    rng, time, pulse_times = np.random.default_rng(0), 0.0, [[] for _ in range(ROOM_COUNT)]
    while time < DURATION:
        times = time + (15 + rng.exponential(45, rng.geometric(0.3))).cumsum()
        pulse_times[rng.integers(ROOM_COUNT)].extend(times)
        time = times[-1] + rng.exponential(200)
    return [*((np.array(row)[:, None] + [0, 10]).ravel() for row in pulse_times), [HOUR, HOUR + 60]]


def simulate_chatter(site):
    flip_times, chatter_times = simulate_flip_times(), np.random.default_rng(1).random(1200)
    flip_times[site] = np.sort(np.r_[flip_times[site], START + (END - START) * chatter_times])
    times, sites, states = merge_feeds(*map(build_toggle_feed, range(len(flip_times)), flip_times))
    return MONDAY + times, sites, states


def find_chatter_in(flip_times, site, flip_count=64):
    times = np.concatenate(flip_times)
    sites = np.repeat(np.arange(len(flip_times)), list(map(len, flip_times)))
    order = times.argsort()[: np.count_nonzero(times <= flip_times[site][-1])]
    codes = (sites[order] << SITE_SHIFT | FLIP_BIT).astype(np.int32)
    return find_chatter((times[order], codes), site, flip_count, [], np.log(4 / 0.05))


@pytest.mark.parametrize("site", [1, SMOKE_ALARM])
def test_an_hour_of_chatter_is_reported_and_cleared_within_minutes(site):
    start, end = run_estimator(*simulate_chatter(site))[0].graph().events
    assert (start.site, start.anomaly.what) == (end.site, end.anomaly.what) == (site, "chattering")
    assert start.anomaly.since - MONDAY == pytest.approx(START, abs=60)
    assert end.anomaly.until - MONDAY == pytest.approx(END, abs=60)
    assert start.time - MONDAY < START + 300 and end.time - MONDAY < END + 900


def test_chatter_does_not_depend_on_batches_and_survives_an_upgrade(tmp_path, monkeypatch):
    feed, estimator, statuses = simulate_chatter(1), Estimator(), []
    expected_events = run_estimator(*feed)[0].graph().events
    for batch in zip(*(np.array_split(column, 7) for column in feed), strict=True):
        estimator.observe_many(*batch)
        estimator.save(tmp_path / "saved")
        if batch[0][0] < expected_events[0].time < batch[0][-1]:
            estimator.save(tmp_path / "chattering")
            remaining_reports = [column[feed[0] > batch[0][-1]] for column in feed]
        estimator = Estimator.load(tmp_path / "saved")
        statuses.append(estimator.graph().sites[1].anomaly)
    assert estimator.graph().events == expected_events
    assert "chattering" in statuses and statuses[-1] is None
    monkeypatch.setattr(checkpoint, "ALGORITHM_REVISION", -1)
    upgraded = Estimator.load(tmp_path / "chattering")
    upgraded.observe_many(*remaining_reports)
    assert upgraded.graph().events == expected_events


def test_intermittent_chatter_is_one_episode_until_its_last_burst():
    flip_times, rng = simulate_flip_times(), np.random.default_rng(1)
    bursts = START + 600 * np.arange(20)[:, None] + rng.uniform(0, 30, (20, 100))
    flip_times[1] = np.sort(np.r_[flip_times[1], bursts.ravel()])
    feed = merge_feeds(*map(build_toggle_feed, range(len(flip_times)), flip_times))
    *_, resumed, end = events = run_estimator(*feed)[0].graph().events
    assert len(events) == 4 and resumed.anomaly.since == pytest.approx(START, abs=60)
    assert end.anomaly.until == pytest.approx(bursts.max(), abs=60)
    assert end.time < bursts.max() + HOUR


@pytest.mark.parametrize("site", [1, SMOKE_ALARM])
@pytest.mark.parametrize(("gap", "is_chatter"), [(3, True), (20, False)])
def test_a_long_series_of_ordinary_cycles_is_not_chatter(site, gap, is_chatter):
    flip_times = simulate_flip_times()
    flip_times[site] = np.r_[flip_times[site], DURATION + HOUR + gap * np.arange(512)]
    assert bool(find_chatter_in(flip_times, site, 512)) == is_chatter


@pytest.mark.parametrize(("fast_site_count", "is_chatter"), [(1, True), (4, False)])
def test_a_speedup_of_the_whole_feed_is_not_chatter(fast_site_count, is_chatter):
    gaps = np.random.default_rng(0).exponential(1, (4, 2200))
    gaps[:, 2000:] /= np.where(np.arange(4) < fast_site_count, 30, 1)[:, None]
    flip_times = gaps.cumsum(axis=1)
    assert bool(find_chatter_in(list(flip_times - flip_times[:, [1999]] + 3000), 0)) == is_chatter


def test_a_chattering_source_does_not_change_its_trigger():
    rng = np.random.default_rng(0)
    pump = (100 + rng.exponential(200, 500)).cumsum()
    chatter = rng.uniform(pump[400] + 50, pump[401] + 3 * HOUR, 3000)
    flip_times = np.r_[pump, pump + 40, chatter], np.r_[pump + rng.uniform(1, 2, 500), pump + 50]
    feeds = (build_toggle_feed(k, np.sort(times)) for k, times in enumerate(flip_times))
    events = run_estimator(*merge_feeds(*feeds))[0].graph().events
    assert [(update.kind, update.site) for update in events] == [("anomaly", 0)] * 2
