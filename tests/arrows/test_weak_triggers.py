"""Weak triggers among shared activity, and the empirical prior that a feed gives them."""

import math

import numpy as np
import pytest
from feeds import run_estimator
from systems import build_pulse_feed

from streamising.arrows.trigger_prior import compute_prior_gains
from streamising.hazard.influence import Influence
from streamising.regression.effects import LogRatio
from streamising.results.trigger import Trigger

THRESHOLD, ALPHA = 11.5, 0.05


def simulate_shared_activity(seed, ratio, duration=2000):
    """Four rates share a factor that changes every 0.5 s. From 2 to 6 ms after an event of site 0,
    the rate of site 1 is multiplied by ``ratio``.
    """
    rng = np.random.default_rng(seed)
    factors = rng.choice([0.5, 1.0], 2 * duration)
    trains = []
    for site in range(4):
        times = np.sort(rng.uniform(0, duration, 30 * duration))
        probabilities = factors[(2 * times).astype(int)] / 3
        if site == 1:
            counts = np.diff(np.searchsorted(trains[0], times[:, None] - [0.006, 0.002]))[:, 0]
            probabilities *= np.where(counts > 0, ratio, 1.0)
        trains.append(times[rng.random(len(times)) < probabilities])
    times, sites = np.concatenate(trains), np.repeat(range(4), list(map(len, trains)))
    order = np.argsort(times)
    return times[order], sites[order], np.ones(len(times))


@pytest.mark.parametrize("ratio", [0.4, 1.7])
def test_shared_activity_does_not_hide_a_weak_trigger(ratio):
    feed = simulate_shared_activity(0, ratio)
    estimator, updates = run_estimator(*feed, hold=1e-5, initial="off")
    assert {(u.a, u.b) for u in updates if u.kind == "arrow_confirmed"} == {(0, 1)}
    [arrow] = [arrow for arrow in estimator.graph().arrows if arrow.confirmed]
    assert arrow.triggers[0].is_inhibitory == (ratio < 1)
    assert 0.003 < arrow.delay < 0.005


def build_influence(evidence, delay, has_substitute=False):
    trigger = Trigger(True, True, delay, delay / 2, 2 * delay, 0.02, 5000, 0.02)
    tests = {"direct_evidence": evidence, "has_substitute": has_substitute}
    return Influence(evidence, LogRatio(), LogRatio(), (trigger,), **tests)


def find_favoured_sources(weak_influences):
    clear = {source: build_influence(50.0, 0.003) for source in range(100, 160)}
    gains = compute_prior_gains({0: clear | dict(enumerate(weak_influences, 1))}, THRESHOLD, ALPHA)
    return [
        source
        for source, item in enumerate(weak_influences, 1)
        if item.direct_evidence + gains.get((source, 0), 0.0) >= THRESHOLD
    ]


def test_the_prior_favours_only_unambiguous_triggers_with_a_common_delay():
    weak = [(8.0, 0.004), (8.0, 1.0), (8.0, 0.004, True), (3.0, 0.004)]
    assert find_favoured_sources([build_influence(*values) for values in weak]) == [1]


def test_the_error_probabilities_of_favoured_arrows_sum_to_less_than_alpha():
    evidence = np.linspace(9, 5, 100)
    count = len(find_favoured_sources([build_influence(value, 0.003) for value in evidence]))
    # 60 clear links of one class in 16, among the ordered pairs that give the threshold.
    odds = np.exp(evidence) * 60 * 16 / (ALPHA * math.exp(THRESHOLD))
    assert np.sum(1 / odds[:count]) <= ALPHA / 2 < np.sum(1 / odds[: count + 1])


def test_a_rare_trigger_is_found_among_many_sources_that_share_busy_periods():
    rng = np.random.default_rng(0)
    periods = rng.uniform(0, 1e6, 100)
    trains = [np.repeat(periods, 5) + rng.uniform(0, 300, 500) for _ in range(30)]
    rare = rng.uniform(0, 1e6, 12)
    trains[0] = np.r_[trains[0], rare + rng.uniform(0.1, 0.3, 12)]
    codes = np.repeat(range(31), [*map(len, trains), 12])
    arrows = (
        run_estimator(*build_pulse_feed(np.concatenate([*trains, rare]), codes, 0.01))[0]
        .graph()
        .arrows
    )
    assert {(arrow.source, arrow.target) for arrow in arrows if arrow.confirmed} == {(30, 0)}
