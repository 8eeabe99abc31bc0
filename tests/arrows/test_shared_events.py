"""Sites that follow one unreported event after different delays."""

import numpy as np
import pytest
from feeds import run_estimator
from systems import build_pulse_feed

from streamising import Estimator
from streamising.persistence import checkpoint


def simulate_consequences(delays, is_reported=False, probability=0.6):
    """Site k follows each event after ``delays[k]``. The event is the last site, if reported."""
    rng = np.random.default_rng(0)
    events = rng.uniform(0, 1e6, 400)
    trains = [
        (events + delay * rng.uniform(0.8, 1.2, 400))[rng.random(400) < probability]
        for delay in delays
    ] + [events] * is_reported
    codes = np.repeat(range(len(trains)), list(map(len, trains)))
    return build_pulse_feed(np.concatenate(trains), codes, 0.5)


def list_confirmed_links(graph):
    return {(arrow.source, arrow.target) for arrow in graph.arrows if arrow.confirmed}


def list_ambiguous_groups(graph):
    return [set(check.sites) for check in graph.checks if check.kind == "ambiguous"]


@pytest.mark.parametrize("delays", [(2, 5, 10, 18), (2, 10, 10.5)])
def test_the_event_is_named_and_its_consequences_have_no_arrow(delays):
    estimator, updates = run_estimator(*simulate_consequences(delays))
    graph = estimator.graph()
    [cause] = graph.latent_causes
    assert (cause.kind, set(cause.sites)) == ("event", set(range(len(delays))))
    assert cause.signs == (1,) * len(delays)
    assert cause.time_scale == pytest.approx(delays[-1] - delays[0], rel=0.15)
    announcements = [update for update in updates if update.kind.startswith("latent_cause")]
    assert announcements[-1].latent_cause.sites == cause.sites
    assert "which follow it up to" in announcements[-1].sentence
    assert not list_confirmed_links(graph) and not list_ambiguous_groups(graph)


def test_a_reported_event_keeps_its_arrows():
    graph = run_estimator(*simulate_consequences((2, 5, 10, 10.5), is_reported=True))[0].graph()
    assert list_confirmed_links(graph) == {(4, site) for site in range(4)}
    assert not graph.latent_causes and not list_ambiguous_groups(graph)


@pytest.mark.parametrize("delays", [(2, 6, 18), (10, 11.5)])
def test_a_pattern_that_triggers_could_give_is_ambiguous(delays):
    graph = run_estimator(*simulate_consequences(delays))[0].graph()
    assert list_ambiguous_groups(graph) == [set(range(len(delays)))]
    assert not graph.latent_causes and not list_confirmed_links(graph)


def test_the_retraction_of_an_arrow_names_the_event():
    _, updates = run_estimator(*simulate_consequences((2, 5, 10, 18), probability=0.85))
    sentences = [update.sentence for update in updates if update.kind == "arrow_retracted"]
    assert any(", because something unreported" in sentence for sentence in sentences)


@pytest.mark.parametrize("keeps_caches", [True, False])
def test_an_event_outlasts_a_checkpoint(keeps_caches, tmp_path, monkeypatch):
    original, _ = run_estimator(*simulate_consequences((2, 5, 10, 18)))
    original.save(tmp_path / "saved")
    if not keeps_caches:
        monkeypatch.setattr(checkpoint, "ALGORITHM_REVISION", -1)
    estimator = Estimator.load(tmp_path / "saved")
    assert estimator.graph().latent_causes == original.graph().latent_causes != ()
    assert not [update for update in estimator.flush() if update.latent_cause]
