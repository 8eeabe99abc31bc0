"""Simulated sensor glitches, and exact inference by enumeration of all configurations."""

import numpy as np

from streamising.model import Metropolis, SimulatedReports


def merge_reports(chunks):
    times, sites, states = map(np.concatenate, zip(*chunks, strict=True))
    order = np.argsort(times, kind="stable")
    return SimulatedReports(times[order], sites[order], states[order])


def add_glitches(truth, onsets, recovery, seed=0):
    """Invert the states for random intervals. ``onsets`` is one rate, or one per site."""
    rng, chunks = np.random.default_rng(seed), []
    end_time, site_count = truth.times[-1], truth.sites.max() + 1
    for site, onset in enumerate(np.broadcast_to(onsets, site_count)):
        is_site = truth.sites == site
        gaps = rng.exponential(1 / (onset or 1e-30), int(2 * end_time * onset) + 30)
        switch_times = np.c_[gaps, rng.exponential(1 / recovery, len(gaps))].cumsum()
        times = np.sort(np.r_[truth.times[is_site], switch_times[switch_times < end_time]])
        states = (truth.states[is_site][0] + np.arange(len(times))) % 2
        chunks.append((times, np.full(len(times), site), states))
    return merge_reports(chunks)


def sample_on_grid(reports, grid):
    """Return the states at the times in ``grid``, with one row per site."""
    times, sites, states = reports
    return np.array(
        [
            states[sites == site][np.searchsorted(times[sites == site], grid, "right") - 1]
            for site in range(sites.max() + 1)
        ]
    )


def compute_error_ratio(truth, noisy, cleaned):
    """Return the time for which ``cleaned`` is incorrect, divided by that for ``noisy``."""
    grid = np.linspace(0, truth.times[-1], 50_000)
    true_states = sample_on_grid(truth, grid)
    cleaned_reports = cleaned.times, np.array(cleaned.names)[cleaned.sites], cleaned.states
    cleaned_error = np.mean(sample_on_grid(cleaned_reports, grid) != true_states)
    return cleaned_error / np.mean(sample_on_grid(noisy, grid) != true_states)


def compute_exact_posteriors(model, reports):
    """Return the filtered and smoothed probabilities that a site is on just after its flip."""
    ising, site_count = model.ising, model.ising.size
    configs = np.arange(2**site_count)
    bits = configs[:, None] >> np.arange(site_count) & 1
    spins = 2 * bits - 1
    odds = np.exp(-2 * spins * (spins @ ising.coupling_matrix() + ising.fields))
    is_metropolis = isinstance(ising.dynamics, Metropolis)
    flip_rates = ising.clocks * (np.minimum(odds, 1) if is_metropolis else odds / (1 + odds))
    error_rates = map(model.get_error_rates, ising.sites)
    onsets, recoveries = np.array([[rates.onset, rates.recovery] for rates in error_rates]).T
    readings, steps = np.array(reports.states[:site_count]), []
    forward = [np.where(bits == readings, recoveries, onsets).prod(axis=1)]
    gaps = np.diff(reports.times[site_count - 1 :])
    for gap, site in zip(gaps, reports.sites[site_count:], strict=True):
        switch_rates = np.where(bits == readings, onsets, recoveries)
        step = np.diag(switch_rates[:, site])
        step[configs, configs ^ 1 << site] = flip_rates[:, site]
        steps.append(np.exp(-gap * (flip_rates + switch_rates).sum(axis=1))[:, None] * step)
        forward.append(forward[-1] @ steps[-1] / (forward[-1] @ steps[-1]).sum())
        readings[site] ^= 1
    backward = [np.ones(len(configs))]
    for step in reversed(steps):
        backward.append(step @ backward[-1] / (step @ backward[-1]).sum())
    filtered = np.array(forward[1:])
    smoothed = filtered * backward[-2::-1]
    is_on = bits.T[reports.sites[site_count:]]
    return (filtered * is_on).sum(axis=1), (smoothed * is_on).sum(axis=1) / smoothed.sum(axis=1)
