"""The interval of a field is widened only where the site does not fit the model."""

import numpy as np
import pytest
from feeds import build_toggle_feed, merge_feeds, run_estimator, simulate_sparse_feed
from internals import get_internals


@pytest.mark.parametrize("method", ["likelihood", "cycles"])
def test_field_intervals_of_bursty_sites_cover_the_truth(method):
    rng, feeds, pulse_count = np.random.default_rng(0), [], 1000
    for site in range(20):
        off_durations = rng.exponential(np.where(rng.random(pulse_count) < 0.05, 60, 0.5))
        durations = np.c_[off_durations, rng.exponential(0.5, pulse_count)].ravel()
        feeds.append(build_toggle_feed(site, durations.cumsum()[durations.cumsum() < 2500]))
    expected = np.log(0.5 / (0.05 * 60 + 0.95 * 0.5)) / 2
    summaries = run_estimator(*merge_feeds(*feeds), method=method)[0].graph().sites.values()
    assert sum(item.low < expected < item.high for item in summaries) >= 19
    assert np.median([item.high - item.low for item in summaries]) < 1


def test_field_intervals_of_an_ising_system_are_not_widened():
    models = get_internals(run_estimator(*simulate_sparse_feed(3000)[1])[0]).models
    assert [model.field_inflation for model in models] == [1] * 12
