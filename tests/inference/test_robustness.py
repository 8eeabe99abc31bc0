"""Robustness checks, on feeds where the plain likelihood test confirms false edges."""

from dataclasses import replace

import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)

from streamising.model import Schedule, compare, from_edges, simulate, tree


@pytest.mark.parametrize("seed", range(3))
def test_independent_bursts(seed):
    rng = np.random.default_rng(seed)
    feeds = []
    for site in range(15):
        dwell_times = rng.exponential(1, 4000)
        dwell_times[::2] += (rng.random(2000) < 0.04) * rng.lognormal(4, 1.2, 2000)
        dwell_times[1::2] = 0.3
        feeds.append(build_toggle_feed(site, dwell_times.cumsum()[dwell_times.cumsum() < 8000]))
    assert not get_ever_confirmed_pairs(run_estimator(*merge_feeds(*feeds))[1])


@pytest.mark.parametrize("seed", range(3))
def test_a_shared_slow_driver(seed):
    model = from_edges([(0, 1, 0.5), (2, 3, -0.5)], sites=range(12))
    schedule = {t: replace(model, fields=0.9 * np.sin(t / 120)) for t in range(20, 8000, 20)}
    estimator, updates = run_estimator(*simulate(Schedule(model, schedule), 8000, seed=seed))
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(model)
    )


def test_many_weak_common_neighbours():
    model = from_edges([(end, k, 0.22) for end in (0, 1) for k in range(2, 14)], sites=range(14))
    runs = [
        get_ever_confirmed_pairs(run_estimator(*simulate(model, 2500, seed=seed))[1])
        for seed in range(10)
    ]
    assert sum(bool(confirmed_pairs - get_true_pairs(model)) for confirmed_pairs in runs) <= 1
    assert all(len(confirmed_pairs) >= 22 for confirmed_pairs in runs)


def test_two_daily_alarms_that_overlap_for_one_month():
    rng = np.random.default_rng(0)

    def build_alarm_feed(site, hour, hours):
        starts = np.sort(np.r_[rng.uniform(1, 12_000, 25), 24 * np.arange(500, 530) + hour])
        starts = np.r_[starts, rng.uniform(13_000, 14_000, 1), 24_000] + rng.uniform(0, 0.2, 57)
        return build_toggle_feed(site, np.sort(np.r_[starts, starts + hours]))

    unrelated_feed = build_toggle_feed(2, np.sort(rng.uniform(0, 24_000, 500)))
    estimator, updates = run_estimator(
        *merge_feeds(build_alarm_feed(0, 8, 6), build_alarm_feed(1, 9, 2), unrelated_feed)
    )
    assert estimator.pair(0, 1).flips_of_b[1].sum() >= 60
    assert not get_ever_confirmed_pairs(updates)


@pytest.mark.parametrize("gap", [500, 1e6])
def test_a_long_feed_gap_is_not_evidence(gap):
    model, (times, sites, states) = simulate_sparse_feed(4000)
    estimator, updates = run_estimator(times + gap * (times > 2000), sites, states)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)
    assert compare(estimator.graph(), model).covered == len(model.edges)
    assert estimator.counts.silences == 1


def test_a_permanent_slowdown_is_not_treated_as_feed_gaps():
    _, (times, sites, states) = simulate_sparse_feed(4000)
    estimator, _ = run_estimator(np.maximum(times, 1000 * (times - 500) + 500), sites, states)
    assert estimator.counts.silences < 200 < estimator.counts.flips / 50


@pytest.mark.parametrize("jitter", [0.0, 0.03, 0.1, 0.2])
def test_independent_thermostats(jitter):
    rng = np.random.default_rng(0)
    half_periods = 10 if jitter else rng.uniform(9, 11, (10, 1))
    flip_times = rng.uniform(0, 20, (10, 1)) + (
        half_periods * rng.normal(1, jitter, (10, 900))
    ).cumsum(axis=1)
    times, sites, states = merge_feeds(
        *(build_toggle_feed(site, site_times) for site, site_times in enumerate(flip_times))
    )
    is_in_overlap = times < flip_times[:, -1].min()
    assert not get_ever_confirmed_pairs(
        run_estimator(times[is_in_overlap], sites[is_in_overlap], states[is_in_overlap])[1]
    )


@pytest.mark.parametrize("stagger", [0.001, 0.05])
def test_a_scanner_that_polls_its_sites_in_turn(stagger):
    model, poll_times = tree(7, 0.8), np.arange(0, 40_000, 2.0)
    reports = simulate(model, 40_000)
    read_times = [poll_times + stagger * site for site in range(7)]
    feeds = [
        (times, np.full(len(times), k), sample_state_matrix(reports, times)[:, k])
        for k, times in enumerate(read_times)
    ]
    estimator, updates = run_estimator(*merge_feeds(*feeds))
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(model)
    )


def test_outages_of_half_the_sites():
    model, (times, sites, states) = simulate_sparse_feed(8000)
    is_reported = (sites >= 6) | (times % 300 < 200)
    outage_feeds = [
        (np.arange(200, 8000, 300), np.full(26, k), np.full(26, np.nan)) for k in range(6)
    ]
    _, updates = run_estimator(
        *merge_feeds((times[is_reported], sites[is_reported], states[is_reported]), *outage_feeds)
    )
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)


def test_an_edge_below_min_coupling_is_never_confirmed():
    reports = simulate(from_edges([(0, 1, 0.03)]), 400_000)
    assert not get_ever_confirmed_pairs(run_estimator(*reports)[1])
    assert get_ever_confirmed_pairs(run_estimator(*reports, min_coupling=0.01)[1])
