"""The amount of work that an Ising system causes."""

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    run_estimator,
    simulate_sparse_feed,
)
from internals import get_internals

from streamising.arrows import hazard_fits
from streamising.engine import scheduler
from streamising.model import IsingModel, simulate


def record_calls(monkeypatch, module, name, describe_call):
    """Return a list that receives ``describe_call`` of each call's first argument."""
    function, calls = getattr(module, name), []

    def record_call(first, *arguments, **keywords):
        calls.append(describe_call(first))
        return function(first, *arguments, **keywords)

    monkeypatch.setattr(module, name, record_call)
    return calls


def test_a_slow_neighbour_is_a_covariate_before_its_edge_can_be_confirmed():
    model = IsingModel(3, [(0, 1), (1, 2)], 0.6, clocks=[0.004, 1.0, 1.0])
    estimator, updates = run_estimator(*simulate(model, 3000, seed=0))
    assert get_ever_confirmed_pairs(updates) == {frozenset((1, 2))}
    busy_model = get_internals(estimator).models[1]
    assert sorted(busy_model.sites) == [0, 1, 2]
    assert busy_model.field_inflation == 1


@pytest.mark.parametrize(("detect_changes", "expected_interval"), [(True, 2000), (False, 800)])
def test_a_stable_window_is_decided_less_often_while_changes_are_detected(
    monkeypatch, detect_changes, expected_interval
):
    times = record_calls(monkeypatch, scheduler, "run_decision", lambda x: x.log.committed_time)
    model, reports = simulate_sparse_feed(14_000, sites=50)
    estimator, _ = run_estimator(*reports, window=2000, detect_changes=detect_changes)
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(model)
    intervals = np.diff([time for time in times if time > 4000])
    assert np.median(intervals) == pytest.approx(expected_interval, rel=0.05)


def test_the_sites_of_a_window_are_screened_for_triggers_together(monkeypatch):
    times = record_calls(monkeypatch, hazard_fits, "HazardSearch", lambda x: x.end_time)
    _, reports = simulate_sparse_feed(32_000, sites=40, clocks=np.geomspace(1, 3, 40))
    run_estimator(*reports, window=1000)
    assert 3 <= len({time for time in times if 4000 < time < 31_000}) <= 6
