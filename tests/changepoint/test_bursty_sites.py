"""Change detection at sites whose clock rates alternate between bursts and pauses."""

from functools import cache

import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    get_ever_confirmed_pairs,
    merge_feeds,
    run_estimator,
)

from streamising import Estimator

SITE_COUNT, CHANGE_TIME, COUPLING = 6, 5000, 0.8
OLD_PAIRS, NEW_PAIRS = ((0, 1), (2, 3), (4, 5)), ((1, 2), (0, 3), (4, 5))


@cache
def simulate_bursty_feed(old_pairs, new_pairs, *, seed=0, end=11_000, burst_length=10):
    """Simulate Glauber dynamics whose coupled pairs change at ``CHANGE_TIME``.

    Each site's clock rate is 4 in 20% of the intervals of ``burst_length``, and otherwise 0.1.
    """
    rng = np.random.default_rng(seed)
    is_burst = rng.random((end // burst_length, SITE_COUNT)) < 0.2
    counts = rng.poisson(np.where(is_burst, 4.0, 0.1) * burst_length)
    intervals, sites = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), SITE_COUNT)
    times = (intervals + rng.random(len(sites))) * burst_length
    order, couplings = np.argsort(times), np.zeros((2, SITE_COUNT, SITE_COUNT))
    for matrix, pairs in zip(couplings, (old_pairs, new_pairs), strict=True):
        for a, b in pairs:
            matrix[a, b] = matrix[b, a] = COUPLING
    spins, reports = -np.ones(SITE_COUNT), [(0.0, site, 0) for site in range(SITE_COUNT)]
    thresholds = rng.logistic(size=len(times))
    for time, site, threshold in zip(times[order], sites[order], thresholds, strict=True):
        is_on = 2 * couplings[int(time > CHANGE_TIME), site] @ spins > threshold
        if is_on != (spins[site] > 0):
            spins[site] *= -1
            reports.append((time, site, int(is_on)))
    return tuple(np.array(column) for column in zip(*reports, strict=True))


def build_pair_set(pairs):
    return {frozenset(pair) for pair in pairs}


@pytest.mark.parametrize("seed", range(2))
def test_moved_links_are_reported_retracted_and_relearned(seed):
    estimator, updates = run_estimator(*simulate_bursty_feed(OLD_PAIRS, NEW_PAIRS, seed=seed))
    graph, old_pairs, new_pairs = estimator.graph(), *map(build_pair_set, (OLD_PAIRS, NEW_PAIRS))
    assert get_ever_confirmed_pairs(updates) == old_pairs | new_pairs
    assert get_edge_pairs(graph.edges) == new_pairs
    assert {frozenset((a.source, a.target)) for a in graph.arrows if a.confirmed} <= new_pairs
    assert graph.events and get_edge_pairs(graph.events) <= old_pairs ^ new_pairs
    for update in graph.events:
        assert update.change.since == pytest.approx(CHANGE_TIME, abs=500)
        assert update.low < COUPLING * (frozenset((update.a, update.b)) in new_pairs) < update.high


def test_a_new_link_is_reported():
    estimator, _ = run_estimator(*simulate_bursty_feed(OLD_PAIRS[1:], OLD_PAIRS))
    [update] = estimator.graph().events
    assert {update.a, update.b} == {0, 1} and "appeared" in update.sentence
    assert get_edge_pairs(estimator.graph().edges) == build_pair_set(OLD_PAIRS)


@pytest.mark.parametrize("burst_length", [2, 10, 40])
def test_stationary_bursts_cause_no_change_or_anomaly(burst_length):
    feed = simulate_bursty_feed(OLD_PAIRS, OLD_PAIRS, end=8000, burst_length=burst_length)
    assert not run_estimator(*feed)[0].graph().events


def test_the_pause_after_a_first_burst_is_not_a_stuck_sensor():
    for seed in range(20):
        feed = simulate_bursty_feed((), (), seed=seed, end=300)
        assert not run_estimator(*feed)[0].graph().events


def test_scheduled_tests_do_not_depend_on_batches_or_on_a_restart(tmp_path):
    times, sites, states = simulate_bursty_feed(OLD_PAIRS, NEW_PAIRS, seed=0)
    uninterrupted, expected = run_estimator(times, sites, states)
    estimator, updates = Estimator(), []
    for batch_index, indices in enumerate(np.array_split(np.arange(len(times)), 97)):
        updates += estimator.observe_many(times[indices], sites[indices], states[indices])
        if batch_index % 12 == 0:
            estimator.save(tmp_path / "saved")
            estimator = Estimator.load(tmp_path / "saved")
    assert repr(updates + estimator.flush()) == repr(expected)
    assert repr(estimator.graph()) == repr(uninterrupted.graph())


def test_a_long_burst_of_ordinary_cycles_is_not_chatter():
    rng, feeds = np.random.default_rng(1), []
    for site in range(4):
        sizes = 2 * (1 + 5 * rng.pareto(1.5, 150)).astype(int)
        starts = rng.uniform(0, 750, len(sizes))
        gaps = (rng.exponential(0.005, size) for size in sizes)
        bursts = [start + row.cumsum() for start, row in zip(starts, gaps, strict=True)]
        feeds.append(build_toggle_feed(site, np.sort(np.concatenate(bursts))))
    assert not run_estimator(*merge_feeds(*feeds))[0].graph().events
