"""Predictions and surprise scores, against closed forms and simulated outcomes."""

import math
from copy import deepcopy
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest

from streamising import Estimator, InputError
from streamising.model import IsingModel, simulate, tree
from streamising.queries import rate_model


def merge_pulses(**onsets):
    """Return the reports of pulses that last about one unit of time."""
    rng = np.random.default_rng(0)
    rows = [(0.0, site, 0) for site in onsets]
    for site, times in onsets.items():
        rows += [(time, site, 1) for time in times]
        rows += [(time + rng.uniform(0.8, 1.2), site, 0) for time in times]
    return [list(column) for column in zip(*sorted(rows), strict=True)]


@pytest.fixture(scope="module")
def chain_snapshot(tmp_path_factory):
    """A pump starts at random; a valve follows 10 later in 80% of cases, and a fan 5 after that."""
    rng = np.random.default_rng(1)
    pump = (20 + rng.exponential(400, 500)).cumsum()
    valve = pump[rng.random(500) < 0.8] + 10
    valve += rng.uniform(-1, 1, len(valve))
    fan = valve + rng.uniform(4.5, 5.5, len(valve))
    estimator = Estimator()
    estimator.observe_many(*merge_pulses(pump=pump, valve=valve, fan=fan))
    estimator.flush()
    path = tmp_path_factory.mktemp("chain") / "state"
    estimator.save(path)
    return path, pump[-1] + 100


def test_prediction_follows_a_chain_of_triggers(chain_snapshot):
    path, time = chain_snapshot
    estimator = Estimator.load(path)
    idle = estimator.predict_flips(100, time)
    assert idle["pump"] == pytest.approx(1 - math.exp(-100 / 400), abs=0.05)
    assert idle["valve"] == pytest.approx(0.8 * (1 - math.exp(-90 / 400)), abs=0.05)
    estimator.observe(time, "pump", True)
    assert estimator.predict_flips(5)["valve"] < 0.01
    soon, later = estimator.predict_flips(12), estimator.predict_flips("20s")
    assert soon["valve"] == pytest.approx(0.8, abs=0.05) and soon["fan"] < 0.05
    assert later["fan"] == pytest.approx(0.8, abs=0.05)
    assert estimator.predict_flips(3, time + 13)["valve"] < 0.05  # it has failed to follow


@pytest.mark.parametrize("horizon", [400, 800])
def test_a_source_that_flips_repeatedly_gives_one_chance_per_flip(chain_snapshot, horizon):
    path, time = chain_snapshot
    probabilities = Estimator.load(path).predict_flips(horizon, time)
    expected = 1 - math.exp(-0.8 * (horizon - 10) / 400)
    assert probabilities["valve"] == pytest.approx(expected, abs=0.03)
    assert probabilities["valve"] < probabilities["pump"]


def test_flip_without_its_cause_is_surprising(chain_snapshot):
    path, time = chain_snapshot
    estimator = Estimator.load(path)
    estimator.observe_many(
        time + np.array([0, 1, 10, 11]), 2 * ["pump"] + 2 * ["valve"], [1, 0] * 2
    )
    estimator.observe(time + 200, "valve", True)
    *_, expected, _, unexpected = estimator.score_flips(time)
    assert expected.surprise < 0.5 and unexpected.surprise > 8
    assert estimator.score_flips() == estimator.score_flips(time, max_count=1) == [unexpected]


def test_ising_predictions_are_calibrated_and_change_nothing():
    model = IsingModel(range(4), [(0, 1), (1, 2)], [0.8, -0.8])
    times, sites, states = simulate(model, 4000, seed=2)
    estimator, reference, predicted, outcomes = Estimator(), Estimator(), [], []
    starts = np.searchsorted(times, np.arange(2000, 3990, 1.0))
    estimator.observe_many(times[: starts[0]], sites[: starts[0]], states[: starts[0]])
    for time, start, stop in zip(range(2000, 4000), starts, starts[1:], strict=False):
        probabilities = estimator.predict_flips(1, time)
        predicted += [probabilities[site] for site in range(4)]
        outcomes += [site in sites[start:stop] for site in range(4)]
        estimator.observe_many(times[start:stop], sites[start:stop], states[start:stop])
    order = np.argsort(predicted)
    groups = [np.array_split(np.array(values)[order], 4) for values in (predicted, outcomes)]
    means = [[group.mean() for group in values] for values in groups]
    assert means[0] == pytest.approx(means[1], abs=0.04)
    assert means[1][-1] > 2 * means[1][0]
    reference.observe_many(times[:stop], sites[:stop], states[:stop])
    assert reference.predict_flips(1) == pytest.approx(estimator.predict_flips(1))
    assert reference.graph().to_dict() == estimator.graph().to_dict()


def test_prediction_depends_on_the_hour_and_on_the_weekend():
    rng, monday = np.random.default_rng(0), 1_709_510_400
    onsets = np.sort(rng.choice(25 * 8640, 2400, replace=False)) * 10.0
    hours, is_weekday = onsets / 3600 % 24, onsets / 86_400 % 7 < 5
    times, sites, states = merge_pulses(
        desk=onsets[(hours > 8) & (hours < 17) & is_weekday], fridge=np.arange(5, 25 * 86_400, 7000)
    )
    estimator = Estimator()
    estimator.observe_many(monday + np.array(times), sites, states)
    estimator.flush()
    night, day, weekend = (
        estimator.predict_flips("15min", monday + 25 * 86_400 + hour * 3600)["desk"]
        for hour in (3, 8.2, 32.2)
    )
    assert day == pytest.approx(1 - math.exp(-1), abs=0.2)
    assert night < 0.02 and weekend < day / 3


@pytest.mark.parametrize("window", [None, 150])
def test_answers_do_not_depend_on_earlier_queries(window, monkeypatch):
    """The times have ties, and one site appears late. Without a window, few fits are due."""
    times, sites, states = simulate(tree(12, 0.8), 500, seed=0)
    feed = [column[(sites > 0) | (times > 400)] for column in (times.round(1), sites, states)]
    estimator, fit_counts, fit_sites = Estimator(window=window), [], rate_model.fit_sites

    def count_fits(model, sites, stops):
        fit_counts.append(len(sites))
        fit_sites(model, sites, stops)

    def get_answers(estimator):
        return estimator.predict_flips(1), estimator.score_flips(0), estimator.explain_flip(3)

    starts = [0, *range(len(feed[0]) - 600, len(feed[0]) - 60, 90), *range(-60, 0, 5)]
    for index, (start, stop) in enumerate(pairwise([*starts, None])):
        estimator.observe_many(*(column[start:stop] for column in feed))
        if index % 2:
            estimator.flush()
        with monkeypatch.context() as patch:
            patch.setattr(rate_model, "fit_sites", count_fits)
            answers = get_answers(estimator)
        assert repr(answers) == repr(
            get_answers(Estimator.from_snapshot(deepcopy(estimator.snapshot())))
        )
    assert window or np.median(fit_counts[-5:]) < 8


def test_prediction_before_any_decision_and_invalid_arguments():
    estimator, start = Estimator(), datetime(2024, 1, 1)
    with pytest.raises(InputError, match="no reports yet"):
        estimator.predict_flips(1)
    estimator.observe_many([start] * 2, ["a", "b"], [True, None])
    probabilities = estimator.predict_flips(timedelta(minutes=1))
    assert 0 < probabilities["a"] <= 1 and math.isnan(probabilities["b"])
    for arguments, message in [
        ((0,), "horizon must be a positive"),
        ((None,), "horizon must be a positive"),
        ((1, 5.0), "like the reports' times"),
        ((1, start - timedelta(1)), "precedes the latest report"),
    ]:
        with pytest.raises(InputError, match=message):
            estimator.predict_flips(*arguments)
