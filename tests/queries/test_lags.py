"""Histograms of lags, against the values that generated the flips."""

from dataclasses import replace

import numpy as np
import pytest
from trigger_examples import INHIBITION, simulate_pump_and_valve

from streamising import Estimator
from streamising.model import from_edges, simulate
from streamising.queries.lags import build_lag_histograms


def build_histograms(*reports, **changes):
    """Return the histograms of the arrow from site 0 to site 1, with ``changes`` to that arrow."""
    estimator = Estimator()
    estimator.observe_many(*reports)
    estimator.flush()
    flips = estimator.copy_flips(10**6)
    estimator.observe(1e9, estimator.sites[0], None)  # must not reach the copy
    [arrow] = [arrow for arrow in flips.graph.arrows if arrow.source == estimator.sites[0]]
    return list(build_lag_histograms(flips, replace(arrow, **changes), 0, 1))


def test_each_trigger_has_its_peak_and_a_fit_of_the_same_size():
    histograms = build_histograms(*zip(*simulate_pump_and_valve(), strict=True))
    assert {item.target_state for item in histograms} == {True, False}
    for item in histograms:
        width = item.max_lag / len(item.counts)
        centres = width * (np.arange(len(item.counts)) + 0.5)
        for values in (item.counts, item.fit):
            assert values.sum() == pytest.approx(200, abs=3)
            mean_lag = np.average(centres, weights=values)
            assert mean_lag == pytest.approx(2.0 if item.target_state else 0.5, abs=0.03)
        assert item.baseline.sum() < 1


def test_a_state_effect_fits_the_counts_and_differs_from_the_baseline_by_its_coupling():
    [item] = build_histograms(*simulate(from_edges([("a", "b", 0.5)]), 8000))
    ratio = np.exp(1.0 if item.target_state else -1.0)
    assert item.fit.sum() == pytest.approx(item.counts.sum(), rel=0.12)
    assert item.counts.sum() / item.baseline.sum() == pytest.approx(ratio, rel=0.15)


def test_an_inhibition_lowers_the_fit_only_within_its_lags():
    trigger = replace(INHIBITION, delay_low=1.0, delay=2.0, delay_high=3.0)
    reports = simulate(from_edges([("a", "b", 0.5)]), 2000)
    [item] = build_histograms(*reports, triggers=(trigger,))
    edges = np.linspace(0, item.max_lag, len(item.counts) + 1).round(6)
    expected = np.where((edges[:-1] >= 1) & (edges[1:] <= 3), trigger.rate_ratio, 1)
    assert item.fit == pytest.approx(expected * item.baseline)
