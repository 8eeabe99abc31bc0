"""Gaps of a logger that reports the current states when it resumes."""

import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)

from streamising import Estimator
from streamising.model import from_edges, simulate

SITE_COUNT, PERIOD_COUNT = 10, 300
MODEL = from_edges([(0, 1, 0.6), (2, 3, -0.6)], sites=range(SITE_COUNT))


def build_logger_feed(on=5.0, off=15.0, jitter=0.0, step=0.0, poll=0.0, tick=0.0):
    """Return the reports of a logger that records for ``on`` and then stops for ``off``."""
    factors = np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, (PERIOD_COUNT, 2))
    bounds = np.append(0.0, (factors * [on, off]).cumsum())
    reports, feeds = simulate(MODEL, bounds[-1], seed=0), []
    for site in range(SITE_COUNT):
        times = np.arange(0, bounds[-1], poll) if poll else reports[0][reports[1] == site]
        is_recorded = np.searchsorted(bounds, times, "right") % 2 == 1
        times = np.union1d(times[is_recorded], bounds[:-1:2] + step * site)
        states = sample_state_matrix(reports, times)[:, site]
        times = np.floor(times / tick) * tick if tick else times
        feeds.append((times, np.full(len(times), site), states))
    return merge_feeds(*feeds)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"jitter": 0.8},
        {"step": 0.001},
        {"poll": 0.125},
        {"tick": 0.125},
    ],
    ids=str,
)
def test_logger_gaps_cause_no_false_link(options):
    estimator, updates = run_estimator(*build_logger_feed(**options))
    arrows = [update.arrow for update in updates if update.kind == "arrow_confirmed"]
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(MODEL)
    assert {frozenset((arrow.source, arrow.target)) for arrow in arrows} <= get_true_pairs(MODEL)
    assert estimator.counts.silences == pytest.approx(PERIOD_COUNT, abs=10)


@pytest.mark.parametrize("options", [{"step": 0.001}, {"poll": 0.125}], ids=str)
def test_gaps_do_not_depend_on_batching_or_checkpoints(options, tmp_path):
    feed = [column[:4000] for column in build_logger_feed(**options)]
    expected, expected_updates = run_estimator(*feed)
    estimator, updates = Estimator(), []
    for start in range(0, 4000, 7):
        updates += estimator.observe_many(*(column[start : start + 7] for column in feed))
        if 700 <= start < 750:
            estimator.save(tmp_path / "checkpoint")
            estimator = Estimator.load(tmp_path / "checkpoint")
    assert updates + estimator.flush() == expected_updates
    assert estimator.counts == expected.counts


@pytest.mark.parametrize("tick", [1e-9, 0.5])
def test_heartbeats_are_not_resumptions(tick):
    times, sites, states = reports = simulate(MODEL, 1000, seed=0)
    heartbeat_times = np.arange(1.0, 1000)
    columns = sample_state_matrix(reports, heartbeat_times).T
    heartbeats = [(heartbeat_times, np.full(999, k), column) for k, column in enumerate(columns)]
    times, sites, states = merge_feeds((times, sites, states), *heartbeats)
    estimator, _ = run_estimator(np.floor(times / tick) * tick, sites, states)
    assert estimator.counts.silences == 0


def test_polled_sites_beside_a_timed_site_keep_their_flips():
    times, sites, _ = reports = simulate(MODEL, 1000, seed=0)
    feeds = []
    for site in range(SITE_COUNT):
        read_times = np.union1d(np.arange(0.0, 1000, 5), times[sites == site] if site == 0 else [])
        states = sample_state_matrix(reports, read_times)[:, site]
        feeds.append((read_times, np.full(len(states), site), states))
    estimator, _ = run_estimator(*merge_feeds(*feeds))
    assert estimator.counts.flips == sum(np.count_nonzero(np.diff(feed[2])) for feed in feeds)


def test_simultaneous_alarms_after_a_silence_are_flips():
    rng, trip_times = np.random.default_rng(0), 100.0 * np.arange(1, 50)
    feeds = [
        build_toggle_feed(site, np.sort(np.append(trip_times, trip_times + rng.uniform(1, 9, 49))))
        for site in range(SITE_COUNT)
    ]
    estimator, _ = run_estimator(*merge_feeds(*feeds))
    assert estimator.counts.flips == 2 * 49 * SITE_COUNT


def test_duplicated_messages_are_no_snapshots():
    reports = simulate_sparse_feed(2000, sites=6)[1]
    repeats = np.random.default_rng(0).choice([1, 1, 1, 2, 4, 7], len(reports.times))
    counts = run_estimator(*(np.repeat(column, repeats) for column in reports))[0].counts
    assert (counts.flips, counts.silences) == (len(reports.times) - 6, 0)


def test_floods_of_mixed_polarity_lose_no_flips():
    rng = np.random.default_rng(0)
    starts, feeds = np.cumsum(rng.integers(500, 5000, 300)), []
    for site in range(12):
        raises = starts[rng.random(300) < 0.5]
        flip_times = np.c_[raises, raises + rng.integers(5, 200, len(raises))].ravel()
        times, sites, states = build_toggle_feed(site, flip_times)
        feeds.append((times, sites, states ^ site % 2))
    feed = merge_feeds(*feeds)
    assert run_estimator(*feed)[0].counts.flips == len(feed[0]) - 12
