"""Queued row updates give the same scores as updates in event order."""

import numpy as np

from streamising.eventlog.log import FLIP_BIT, OLD_SHIFT, SITE_SHIFT, EventSlice
from streamising.regression.site_model import SiteModel
from streamising.screening import tiles
from streamising.screening.pair_screen import PairScreen
from streamising.screening.scope import Scope
from streamising.screening.tuning import MAX_QUEUE_SIZE

SITE_COUNT = 40


def compute_rows(events):
    models = [SiteModel([site], clock=1.0) for site in range(SITE_COUNT)]
    for model in models[1:]:  # site 0 is a hub, whose events fill the queue fastest
        model.add_covariate(0)
        model.theta[-1] = 0.3
    screen = PairScreen(Scope(1 << 30))
    screen.set_models(models, [])
    screen.set_states(np.zeros(SITE_COUNT, np.int8))
    screen.add_events(events)
    screen.finalize_scores()
    values = screen.get_rows(np.arange(SITE_COUNT)).values
    return values.reshape(2, SITE_COUNT, -1)[..., :SITE_COUNT]


def test_scores_are_identical_when_the_queue_fills_several_times(monkeypatch):
    sites = np.random.default_rng(0).integers(SITE_COUNT, size=MAX_QUEUE_SIZE)
    states = np.zeros_like(sites)
    for site in range(SITE_COUNT):
        states[np.flatnonzero(sites == site)[::2]] = 1
    codes = sites << SITE_SHIFT | FLIP_BIT | (1 - states) << OLD_SHIFT | states
    times = np.arange(len(sites)) / 20
    events = EventSlice(times, codes.astype(np.int32), 0.0, times[-1])
    expected = compute_rows(events)
    monkeypatch.setattr(tiles, "SIDE", 16)
    assert expected.any() and np.array_equal(compute_rows(events), expected)
