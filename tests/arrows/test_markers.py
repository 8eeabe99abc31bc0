"""Sources that predict a target only because they mark a step of an unreported program."""

import numpy as np
from feeds import build_toggle_feed, merge_feeds, run_estimator
from systems import build_pulse_feed

UNIT_COUNT = 6


def simulate_program(seed, cycle_count=150):
    """Three recipes operate the commands 2k in a fixed order. Site 2k + 1 is the feedback of 2k."""
    rng, time = np.random.default_rng(seed), 10.0
    recipes = [
        [(unit, rng.uniform(2, 6), rng.uniform(3, 20)) for unit in rng.permutation(8) % UNIT_COUNT]
        for _ in range(3)
    ]
    commands = [[] for _ in range(UNIT_COUNT)]
    for _ in range(cycle_count):
        time += rng.exponential(30)
        for unit, hold, pause in recipes[rng.integers(3)]:
            commands[unit] += [time, time + hold]
            time += (hold + pause) * rng.uniform(0.98, 1.02)
    feeds = []
    for unit, times in enumerate(commands):
        strokes = rng.uniform(0.5, 1.5) * rng.uniform(0.9, 1.1, len(times))
        for site, flip_times in ((2 * unit, times), (2 * unit + 1, times + strokes)):
            feeds.append(build_toggle_feed(site, flip_times + rng.uniform(0, 0.2, len(times))))
    return merge_feeds(*feeds)


def test_a_program_does_not_fill_the_best_guess_with_markers():
    arrows = run_estimator(*simulate_program(0))[0].graph().arrows
    expected = {(2 * unit, 2 * unit + 1) for unit in range(UNIT_COUNT)}
    assert expected <= {(arrow.source, arrow.target) for arrow in arrows if arrow.confirmed}
    assert sum(not arrow.confirmed for arrow in arrows) <= 3


def test_a_late_and_minor_consequence_of_a_triggered_site_is_confirmed():
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 1e6, 1000)
    second = first + rng.uniform(0.9, 1.1, 1000)
    third = np.r_[second[:300] + rng.uniform(49.9, 50.1, 300), rng.uniform(0, 1e6, 700)]
    feed = build_pulse_feed(np.r_[first, second, third], np.repeat(range(3), 1000), 0.5)
    arrows = run_estimator(*feed)[0].graph().arrows
    assert {(arrow.source, arrow.target) for arrow in arrows if arrow.confirmed} == {(0, 1), (1, 2)}
