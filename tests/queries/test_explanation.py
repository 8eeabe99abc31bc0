"""Root causes of flips and floods, from Python and from the command line."""

import json
from copy import deepcopy
from datetime import datetime, timedelta

import numpy as np
import pytest
from log_reading import format_csv

from streamising import Estimator, InputError
from streamising.cli import main

ALARMS = [f"alarm {index}" for index in range(10)]
TRIP_COUNT = 30


def build_plant():
    """A trip raises a relay, which raises all alarms. One signal is routine, and two are silent."""
    rng = np.random.default_rng(3)
    trips = (2000 + rng.exponential(20_000, TRIP_COUNT)).cumsum()
    onsets = {"trip": trips, "relay": trips + rng.uniform(2, 6, TRIP_COUNT)}
    for index, site in enumerate(ALARMS):
        onsets[site] = onsets["relay"] + (3 + index) * rng.uniform(0.95, 1.05, TRIP_COUNT)
    onsets["routine"] = np.sort(rng.choice(int(trips[-1] / 100), 1500, replace=False)) * 100.0 + 1
    rows = [(0.0, site, 0) for site in [*onsets, "sensor", "siren"]]
    for site, times in onsets.items():
        rows += [(time, site, 1) for time in times]
        rows += [(time + rng.uniform(30, 90), site, 0) for time in times]
    return sorted(rows), trips


ROWS, TRIPS = build_plant()


@pytest.fixture(scope="module")
def plant():
    estimator = Estimator()
    estimator.observe_many(*map(list, zip(*ROWS, strict=True)))
    estimator.flush()
    return estimator


def test_chain_leads_back_to_the_trip(plant):
    explanation = plant.explain_flip("alarm 0", TRIPS[7] + 20)
    assert [step.site for step in explanation.chain] == ["trip", "relay", "alarm 0"]
    root = explanation.root_causes[0]
    assert (root.site, root.time, root.state) == ("trip", pytest.approx(TRIPS[7]), True)
    assert 0.9 < root.probability <= sum(c.probability for c in explanation.root_causes) < 1 + 1e-6
    assert (
        "because trip turned on" in explanation.sentence
        and "by way of relay" in explanation.sentence
    )


def test_spontaneous_flips_are_their_own_roots(plant):
    for time in TRIPS:
        for site in ("trip", "routine"):
            assert plant.explain_flip(site, time + 25).root_causes[0].site == site


def test_flood_is_one_incident(plant):
    incident = plant.explain_flood(TRIPS[7] - 60)
    assert incident.first_out.site == incident.root_causes[0].site == "trip"
    assert {flip.site for flip in incident.consequences} == {"relay", *ALARMS}
    assert plant.explain_flood(TRIPS[7] - 1000) is None


def test_cause_that_was_never_seen_ranks_first(plant):
    estimator, time = Estimator.from_snapshot(deepcopy(plant.snapshot())), ROWS[-1][0] + 500
    estimator.observe_many(time + np.array([0, 1, 2]), ["sensor", "routine", "siren"], [1, 1, 1])
    explanation = estimator.explain_flip("siren")
    assert [(step.site, step.link) for step in explanation.chain] == [
        ("sensor", None),
        ("siren", "unseen"),
    ]
    assert "Not every link" in explanation.sentence


def explain_last_alarm(cases):
    """Each case maps sites to their onsets, and is 5,000 after the previous one."""
    rows = [(0.0, site, 0) for site in sorted({site for case in cases for site in case})]
    for index, case in enumerate(cases, 1):
        rows += [(5000 * index + onset, site, 1) for site, onset in case.items()]
        rows += [(5000 * index + 900 + 7 * onset, site, 0) for site, onset in case.items()]
    estimator = Estimator()
    estimator.observe_many(*map(list, zip(*sorted(rows), strict=True)))
    estimator.flush()
    return estimator.explain_flip("alarm", 5000 * len(cases) + 100)


def test_precedents_outweigh_a_closer_flip():
    faults = [{"filter": 0, "alarm": delay} for delay in (20, 21, 19)]
    cases = [*faults, {"door": 0}, {"door": 0}, {"filter": 0, "door": 19.5, "alarm": 20}]
    root = explain_last_alarm(cases).root_causes[0]
    assert root.site == "filter" and root.probability > 0.9


def test_a_flip_that_is_rarely_followed_is_only_the_occasion():
    failures = [{"command": 0, "feedback": 1 + k / 50, "alarm": 3} for k in range(4)]
    assert explain_last_alarm(failures).root_causes[0].site == "command"
    assert explain_last_alarm(30 * [{"command": 0}] + failures).root_causes[0].site == "feedback"


def test_a_trigger_is_the_cause_although_its_target_is_usually_on_already():
    rng = np.random.default_rng(0)
    arrivals = (1500 + rng.exponential(3000, 80)).cumsum()
    motions = arrivals[:, None] + (5 + rng.exponential(20, (80, 12))).cumsum(axis=1)
    rows = [(0.0, "motion", 0), (0.0, "light", 0)]
    rows += [(time + end, "motion", 1 - end) for time in motions.ravel() for end in (0, 1)]
    rows += [(time + rng.uniform(0.3, 0.6), "light", 1) for time in motions[:, 0]]
    rows += [(time + rng.uniform(60, 300), "light", 0) for time in motions[:, -1]]
    estimator = Estimator()
    estimator.observe_many(*map(list, zip(*sorted(rows), strict=True)))
    estimator.flush()
    assert estimator.explain_flip("light", motions[-1, 0] + 1).root_causes[0].site == "motion"


def test_missing_site_and_missing_flip_are_errors(plant):
    with pytest.raises(InputError, match=r"no site 'trap'.*'trip'"):
        plant.explain_flip("trap")
    for arguments in (("siren",), ("trip", TRIPS[0] - 1)):
        with pytest.raises(InputError, match="no retained flip"):
            plant.explain_flip(*arguments)


def test_commands(tmp_path, capsys):
    def to_date(seconds):
        return datetime(2024, 5, 1) + timedelta(seconds=seconds)

    def run_command(command, *options):
        status = main([command, str(path), "--timezone", "Asia/Tokyo", *options])
        return status, "".join(capsys.readouterr())

    path, time = tmp_path / "log.csv", str(to_date(TRIPS[20] + 20))
    path.write_text(format_csv("time,site,state", [(to_date(t), *rest) for t, *rest in ROWS]))
    _, output = run_command("explain", "--at", time, "--site", "alarm 0", "--json")
    assert [step["site"] for step in json.loads(output)["chain"]] == ["trip", "relay", "alarm 0"]
    assert "First out: trip. Likely root: trip turned on" in run_command("explain", "--at", time)[1]
    time = str(to_date(TRIPS[20] + 1))
    prediction = json.loads(run_command("predict", "--at", time, "--horizon", "6s", "--json")[1])
    assert prediction["probabilities"]["relay"] > 0.9 > 0.1 > prediction["probabilities"]["siren"]
    status, output = run_command("explain", "--at", "5")
    assert status == 1 and "must be a date" in output


@pytest.mark.parametrize("initial", ["off", None])
def test_the_last_flip_of_a_run_is_not_part_of_the_next_run(initial):
    estimator = Estimator(initial=initial)
    estimator.observe_many([0, 0, 0, 9000], ["sensor", "siren", "door", "sensor"], [0, 0, 0, 1])
    estimator.new_run()
    estimator.observe_many([0, 0, 0, 1], ["siren", "door", "door", "siren"], [0, 0, 1, 1])
    assert [flip.site for flip in estimator.score_flips(since=0)] == ["door", "siren"]
    assert {cause.site for cause in estimator.explain_flip("siren").root_causes} == {
        "door",
        "siren",
    }
    with pytest.raises(InputError, match="no retained flip in this run"):
        estimator.explain_flip("sensor")
