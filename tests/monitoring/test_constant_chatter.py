"""The check of sites that chatter throughout a feed."""

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator

DURATION, MONDAY = 100_000, 1_709_510_400


def list_chatter_checks(rng, busy_times, other_flip_count, origin=MONDAY):
    flip_times = [busy_times, *rng.uniform(0, DURATION, (5, other_flip_count))]
    feeds = (build_toggle_feed(k, np.sort(times)) for k, times in enumerate(flip_times))
    times, sites, states = merge_feeds(*feeds)
    graph = run_estimator(origin + times, sites, states)[0].graph()
    return [check for check in graph.checks if check.kind == "chattering"]


def test_a_site_that_chatters_from_the_start_fails_a_check():
    rng = np.random.default_rng(0)
    [check] = list_chatter_checks(rng, rng.uniform(0, DURATION, 2000), 20)
    assert check.sites == (0,) and "2,000 of 2,100 flips" in check.finding


def test_a_fast_site_of_an_ising_system_without_wall_clock_times_does_not_chatter():
    rng = np.random.default_rng(0)
    assert not list_chatter_checks(rng, rng.uniform(0, DURATION, 2000), 20, origin=0)


@pytest.mark.parametrize(("is_heartbeat", "other_flip_count"), [(True, 20), (False, 1000)])
def test_a_heartbeat_and_a_busy_feed_do_not_chatter(is_heartbeat, other_flip_count):
    rng = np.random.default_rng(0)
    times = np.arange(1.0, 10_000, 5) if is_heartbeat else rng.uniform(0, DURATION, 2000)
    assert not list_chatter_checks(rng, times, other_flip_count)


def test_a_reported_episode_that_has_ended_leaves_no_check():
    rng = np.random.default_rng(0)
    times = np.r_[rng.uniform(0, DURATION, 1000), rng.uniform(50_000, 51_000, 4000)]
    assert not list_chatter_checks(rng, times, 100)
