"""The only module in which tests access an estimator's private attributes."""

from types import SimpleNamespace


def get_engine_state(estimator):
    return estimator._pipeline.state


def get_internals(estimator):
    """Return an object with the estimator's log, counters, screen, models and cycles."""
    state = get_engine_state(estimator)
    parts = {"log": state.log, "screen": state.caches.screen, "models": state.sites.models}
    return SimpleNamespace(**parts, **vars(state.caches.statistics))


def limit_cycle_sites(monkeypatch, site_count):
    monkeypatch.setattr("streamising.inference.sufficient_statistics.MAX_CYCLE_SITES", site_count)
