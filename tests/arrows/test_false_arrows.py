"""Feeds in which an unlinked site predicts the target almost as well as a cause would."""

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator
from systems import build_pulse_feed

from streamising import Estimator


def merge_pulses(trains, hold):
    codes = np.repeat(range(len(trains)), list(map(len, trains)))
    return build_pulse_feed(np.concatenate(trains), codes, hold)


def list_confirmed_links(estimator):
    return {(arrow.source, arrow.target) for arrow in estimator.graph().arrows if arrow.confirmed}


@pytest.mark.parametrize("period_count", [100, 1000])
@pytest.mark.parametrize("seed", [0, 1])
def test_sites_with_one_period_and_different_phases_have_no_arrow(seed, period_count):
    rng, period, trains = np.random.default_rng(seed), 1800, []
    for site in range(4):
        times = rng.uniform(0, period_count * period, 8000)
        is_busy = (times / period - 0.07 * site) % 1 < 0.15
        trains.append(times[is_busy | (rng.random(len(times)) < 0.02)])
    assert not list_confirmed_links(run_estimator(*merge_pulses(trains, 1.0))[0])


def simulate_chains(rng, count, chain_count=4):
    """Site 3k + 1 follows site 3k on and off, and site 3k + 2 follows that one."""
    feeds = []
    for chain in range(chain_count):
        starts = np.cumsum(70 + rng.exponential(1300, count))
        times = np.column_stack([starts, starts + rng.uniform(20, 50, count)]).ravel()
        for site in range(3 * chain, 3 * chain + 3):
            feeds.append(build_toggle_feed(site, times))
            times = times + rng.uniform(2, 9) * rng.lognormal(0, 0.1, len(times))
    times, sites, states = merge_feeds(*feeds)
    is_kept = times < min(feed[0][-1] for feed in feeds)
    return times[is_kept], sites[is_kept], states[is_kept]


def test_short_chains_rarely_get_a_shortcut_however_often_they_are_flushed():
    false_count = true_count = 0
    for seed in range(20):
        feed, estimator, updates = simulate_chains(np.random.default_rng(seed), 30), Estimator(), []
        for start in range(0, len(feed[0]), 64):
            updates += estimator.observe_many(*(column[start : start + 64] for column in feed))
            updates += estimator.flush()
        links = {(update.a, update.b) for update in updates if update.kind == "arrow_confirmed"}
        false_count += any(target != source + 1 or target % 3 == 0 for source, target in links)
        true_count += len(list_confirmed_links(estimator))
    assert false_count <= 1
    assert true_count > 0.6 * 20 * 8


def test_causes_that_are_known_at_different_times_are_all_found():
    """No flip of site 3 is at a time when all of its causes are known."""
    rng, feeds, effects = np.random.default_rng(0), [], []
    for site in range(3):
        start, end = 1e5 * site, 1e5 * (site + 1)
        times = np.sort(rng.uniform(start + 10, end - 10, 100))
        times = times[np.diff(times, prepend=0) > 5]
        flips = np.column_stack([times, times + 0.5]).ravel()
        states = np.r_[0, np.tile([1, 0], len(times)), np.nan]
        feeds.append((np.r_[start, flips, end], np.full(len(states), site), states))
        effects.append(flips + np.repeat(rng.uniform(1.8, 2.2, len(times)), 2))
    feed = merge_feeds(*feeds, build_toggle_feed(3, np.concatenate(effects)))
    assert list_confirmed_links(run_estimator(*feed)[0]) == {(0, 3), (1, 3), (2, 3)}
