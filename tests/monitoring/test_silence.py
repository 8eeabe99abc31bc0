"""Silent sensors in a home, where activity is bursty and pauses every night."""

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator

from streamising import Estimator
from streamising.common.formatting import format_elapsed, format_time
from streamising.eventlog.calendar import Calendar
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring.silence_test import measure_silence

DAY, HOUR, MONDAY = 86_400, 3600, 1_709_510_400
ROOM_COUNT, DAY_COUNT, DEAD_ROOM, DEAD_PERIOD = 4, 14, 1, (9 * DAY, 12 * DAY)


def simulate_home(dead_period=(0, 0), absence=(0, 0)):
    """A resident visits rooms by day. Two appliances run at all hours, and one site flips twice."""
    rng, pulse_times = np.random.default_rng(0), [[] for _ in range(ROOM_COUNT)]
    for day in range(DAY_COUNT):
        time = day * DAY + 7 * HOUR
        while time < day * DAY + 23 * HOUR and not absence[0] <= time < absence[1]:
            room = rng.integers(ROOM_COUNT)
            times = time + (5 + rng.lognormal(4, 1, rng.geometric(0.5))).cumsum()
            if room != DEAD_ROOM or not dead_period[0] <= time < dead_period[1]:
                pulse_times[room].extend(times)
            time = times[-1] + rng.exponential(300)
    flip_times = [(np.array(times)[:, None] + [0, 2]).ravel() for times in pulse_times]
    flip_times += [np.sort(rng.uniform(0, DAY_COUNT * DAY, 500)) for _ in range(2)]
    flip_times.append([DAY, DAY + 60])
    times, sites, states = merge_feeds(*map(build_toggle_feed, range(len(flip_times)), flip_times))
    return MONDAY + times, sites, states


@pytest.fixture(scope="module")
def faulty_feed():
    return simulate_home(DEAD_PERIOD)


@pytest.fixture(scope="module")
def expected_updates(faulty_feed):
    return run_estimator(*faulty_feed)[1]


def test_a_dead_sensor_is_reported_that_day_and_cleared_by_its_first_flip(
    faulty_feed, expected_updates
):
    start, end = (update for update in expected_updates if update.anomaly or update.change)
    times = faulty_feed[0][faulty_feed[1] == DEAD_ROOM]
    index = np.searchsorted(times, MONDAY + DEAD_PERIOD[0] + 6 * HOUR)
    assert start.site == end.site == DEAD_ROOM and start.anomaly.since == times[index - 1]
    assert 7 * HOUR < start.time - MONDAY - DEAD_PERIOD[0] < 18 * HOUR
    assert end.time == end.anomaly.until == times[index]
    duration = format_elapsed(times[index] - times[index - 1])
    assert end.sentence.endswith(f"(no flip for {duration})")


def test_a_silence_does_not_depend_on_batches_or_on_a_restart(
    faulty_feed, expected_updates, tmp_path
):
    estimator, updates, statuses = Estimator(), [], set()
    for index, batch in enumerate(zip(*(np.array_split(c, 99) for c in faulty_feed), strict=True)):
        updates += estimator.observe_many(*batch)
        if index % 11 == 0:
            estimator.save(tmp_path / "saved")
            estimator = Estimator.load(tmp_path / "saved")
            graph = estimator.graph()
            stuck_sites = tuple(check.sites[0] for check in graph.checks if check.kind == "stuck")
            statuses.add((stuck_sites, tuple(k for k, site in graph.sites.items() if site.anomaly)))
    assert repr(updates + estimator.flush()) == repr(expected_updates)
    assert statuses == {((), ()), ((DEAD_ROOM,), (DEAD_ROOM,))}


def test_a_sensor_on_the_only_route_between_two_others_is_reported_after_few_passages():
    """A resident sometimes stays in two distant rooms for longer than detection may take."""
    rng, room, rooms = np.random.default_rng(0), 0, []
    for step in range(2400):
        rooms += [room, *[4, 3] * 50] if room == 3 and step % 400 < 20 < 2000 - step else [room]
        room = rng.choice([k for k in (room - 1, room + 1) if 0 <= k < 5])
    times, rooms = rng.uniform(5, 60, len(rooms)).cumsum(), np.array(rooms)
    fault_time = times[-300]
    is_reported = (rooms != 1) | (times < fault_time)
    feed = times[is_reported], rooms[is_reported], np.ones(is_reported.sum())
    [update] = run_estimator(*feed, hold=1, initial="off")[0].graph().events
    assert update.site == 1 and fault_time < update.time < times[-150]


def test_earlier_chatter_does_not_delay_the_report(faulty_feed, expected_updates):
    times, sites, states = faulty_feed
    is_dead_room, rng = sites == DEAD_ROOM, np.random.default_rng(0)
    chatter_times = MONDAY + 5 * DAY + rng.uniform(8, 20, 20_000) * HOUR
    flip_times = np.sort(np.r_[times[is_dead_room][1:], chatter_times]) - MONDAY
    other_feed = times[~is_dead_room] - MONDAY, sites[~is_dead_room], states[~is_dead_room]
    times, sites, states = merge_feeds(other_feed, build_toggle_feed(DEAD_ROOM, flip_times))
    events = run_estimator(MONDAY + times, sites, states)[0].graph().events
    assert [update.anomaly.what for update in events] == 2 * ["chattering"] + 2 * ["stuck"]
    assert events[2].time < next(u.time for u in expected_updates if u.anomaly) + 3 * HOUR


def test_nights_an_absence_and_a_rare_signal_raise_no_alert():
    graph = run_estimator(*simulate_home(absence=(9 * DAY, DAY_COUNT * DAY)))[0].graph()
    assert not graph.events and "stuck" not in {check.kind for check in graph.checks}


@pytest.mark.parametrize(
    ("day_counts", "silent_day_count", "is_significant"),
    [(12 * [60], 1, True), (3 * [5, 30, 60, 145], 1, False), (3 * [5, 30, 60, 145], 5, True)],
)
def test_a_site_with_irregular_days_must_be_silent_for_several(
    day_counts, silent_day_count, is_significant
):
    """Two other sites alternate 1,440 times a day."""
    rng = np.random.default_rng(0)
    own_times = [DAY * (day + rng.random(count)) for day, count in enumerate(day_counts)]
    other_times = np.arange(0, (len(day_counts) + silent_day_count) * DAY, 60.0)
    times = np.concatenate([other_times, *own_times])
    sites = np.r_[1 + np.arange(len(other_times)) % 2, np.zeros(sum(day_counts), int)]
    order = times.argsort()
    events = times[order], (sites[order] << SITE_SHIFT | FLIP_BIT).astype(np.int32)
    result = measure_silence(events, 0, Calendar([0.0], [0.0]), [], np.log(3 / 0.05))
    assert (result.expected_count > result.limit) == is_significant


@pytest.mark.parametrize(("silent_hours", "is_significant"), [(1, True), (48, False)])
def test_an_appliance_that_was_used_once_is_not_stuck_days_later(silent_hours, is_significant):
    """Two other sites alternate once a minute."""
    own_times = np.random.default_rng(0).uniform(0, 2 * HOUR, 200)
    other_times = np.arange(0, (2 + silent_hours) * HOUR, 60.0)
    times = np.r_[other_times, own_times]
    sites = np.r_[1 + np.arange(len(other_times)) % 2, np.zeros(len(own_times), int)]
    order = times.argsort()
    events = times[order], (sites[order] << SITE_SHIFT | FLIP_BIT).astype(np.int32)
    result = measure_silence(events, 0, Calendar([0.0], [0.0]), [], np.log(3 / 0.05))
    assert (result.expected_count > result.limit) == is_significant


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(45, "45 s"), (720, "12 min"), (3599, "1 h 0 min"), (1.028e5, "28 h 33 min")],
)
def test_durations_are_in_hours_and_minutes(seconds, expected):
    assert format_elapsed(seconds) == expected


def test_a_silence_that_began_in_an_earlier_run_says_so(faulty_feed):
    estimator = Estimator(initial="off")
    is_early = faulty_feed[0] < MONDAY + DEAD_PERIOD[0] + 8 * HOUR
    for rows in (is_early, ~is_early):
        estimator.observe_many(*(column[rows] for column in faulty_feed))
        estimator.new_run()
    start, end = estimator.graph().events
    assert start.anomaly.in_earlier_run and not end.anomaly.in_earlier_run
    assert "has seemed stuck since an earlier run" in start.sentence


@pytest.mark.parametrize("units_per_second", [10**3, 10**6, 10**9])
def test_epoch_times_in_any_unit_are_shown_as_dates(units_per_second):
    assert format_time((MONDAY + 61) * units_per_second) == format_time(MONDAY + 61)
