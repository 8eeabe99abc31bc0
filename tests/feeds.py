"""Report feeds and helpers that several test files share."""

from dataclasses import replace

import numpy as np

from streamising import Estimator
from streamising.model import Schedule, random_regular, simulate


def build_sparse_model(sites=12, coupling=0.5, seed=0, **settings):
    return random_regular(sites, 3, coupling, seed=seed, **settings).with_random_signs(seed)


def simulate_sparse_feed(duration=1500, seed=0, **settings):
    model = build_sparse_model(seed=seed, **settings)
    return model, simulate(model, duration, seed=seed)


def simulate_rewired_feed(site_count, duration=2000):
    """Simulate for twice ``duration``. At ``duration``, one edge is replaced by another."""
    model = build_sparse_model(site_count)
    a = model.pairs[0, 0]
    b = next(k for k in range(a + 1, site_count) if frozenset((a, k)) not in get_true_pairs(model))
    rewired_model = replace(model, pairs=[(a, b), *model.pairs[1:]])
    return simulate(Schedule(model, {duration: rewired_model}), 2 * duration, seed=0)


def run_estimator(times, sites, states, **settings):
    """Return a flushed estimator that has observed the reports, and all its updates."""
    estimator = Estimator(**settings)
    return estimator, estimator.observe_many(times, sites, states) + estimator.flush()


def get_edge_pairs(edges):
    return {frozenset((edge.a, edge.b)) for edge in edges}


def get_true_pairs(model):
    return {frozenset((a, b)) for a, b, _ in model.edges}


def get_ever_confirmed_pairs(updates):
    return get_edge_pairs(update for update in updates if update.kind == "confirmed")


def merge_feeds(*feeds):
    times, sites, states = (np.concatenate(column) for column in zip(*feeds, strict=True))
    order = np.argsort(times, kind="stable")
    return times[order], sites[order], states[order]


def build_toggle_feed(site, flip_times):
    """Return the reports of a site that is off at time 0 and flips at ``flip_times``."""
    times = np.append(0.0, flip_times)
    return times, np.full(len(times), site), np.arange(len(times)) % 2


def sample_state_matrix(reports, sample_times):
    """Return a matrix of states, with a row for each sample time and a column for each site."""
    times, sites, states = reports
    columns = []
    for site in np.unique(sites):
        is_site = sites == site
        columns.append(states[is_site][np.searchsorted(times[is_site], sample_times, "right") - 1])
    return np.column_stack(columns)
