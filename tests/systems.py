"""Systems that are not Ising models, simulated with none of the package's code."""

import numpy as np
from feeds import build_toggle_feed, merge_feeds
from numba import njit

DAY = 86_400.0
MONDAY = 1_704_067_200.0


@njit(cache=True)
def _simulate_by_thinning(rng, log_rates, log_ratios, drive, step, max_rate):
    site_count = log_rates.shape[1]
    states, rows, now = np.zeros(site_count, np.float64), [(0.0, 0.0, 0.0)], 0.0
    while True:
        now += rng.standard_exponential() / (site_count * max_rate)
        if now >= step * len(drive):
            return np.array(rows[1:])
        site = int(rng.random() * site_count)
        state = int(states[site])
        log_rate = log_rates[state, site] + (1 - 2 * state) * drive[int(now / step), site]
        for source in range(site_count):
            log_rate += log_ratios[state, source, site] * states[source]
        if rng.random() * max_rate < np.exp(log_rate):
            states[site] = 1 - state
            rows.append((now, float(site), states[site]))


def simulate_switching_system(sites, duration, ratios=None, *, rate=1.0, drive=None, seed=0):
    """Simulate sites with directed effects.

    ``ratios[source, target]`` multiply the target's on-rate and off-rate while the source is on.
    ``drive(times)`` returns a log-rate bias towards on, for each time and site.
    """
    log_ratios = np.zeros((2, sites, sites))
    for (source, target), on_off_ratios in (ratios or {}).items():
        log_ratios[:, source, target] = np.log(on_off_ratios)
    grid = np.linspace(0, duration, 50_000, endpoint=False)
    biases = np.zeros((len(grid), sites)) + (drive(grid) if drive else 0)
    max_rate = rate * np.exp(log_ratios.clip(min=0).sum(axis=1).max() + np.abs(biases).max())
    log_rates = np.full((2, sites), np.log(rate))
    rng = np.random.default_rng(seed)
    rows = _simulate_by_thinning(rng, log_rates, log_ratios, biases, grid[1], max_rate)
    start = np.zeros(sites), np.arange(sites), np.zeros(sites)
    return merge_feeds(start, (rows[:, 0], rows[:, 1].astype(int), rows[:, 2]))


def simulate_household(days, ratios=None, *, weekends=False, sites=10, seed=0):
    """Simulate sensors with about ten flips a day and common busy hours, in epoch seconds."""

    def drive(times):
        hours = times / 3600 % 24
        is_busy = ((hours > 6.5) & (hours < 8.5)) | ((hours > 17) & (hours < 22.5))
        if weekends:
            is_busy = np.where(times // DAY % 7 >= 5, (hours > 9) & (hours < 17), is_busy)
        return np.where(is_busy, 1.2, -1.2)[:, None]

    times, codes, states = simulate_switching_system(
        sites, days * DAY, ratios, rate=14 / DAY, drive=drive, seed=seed
    )
    return times + MONDAY, codes, states


@njit(cache=True)
def _simulate_spikes(rng, weights, base_rates, steps, decay, burst):
    """Simulate in steps of 1 ms, with a synaptic delay of 2 ms and a refractory period of 3 ms."""
    neuron_count = len(weights)
    drive, self_drive = np.zeros(neuron_count), np.zeros(neuron_count)
    last_spike = np.full(neuron_count, -9)
    delayed, rows = np.zeros((2, neuron_count)), [(0.0, 0)]
    for step in range(steps):
        for k in range(neuron_count):
            drive[k] = drive[k] * decay + delayed[step % 2, k]
            self_drive[k], delayed[step % 2, k] = self_drive[k] * 0.967, 0.0
        for k in range(neuron_count):
            rate = min(base_rates[k] * np.exp(drive[k] + burst * min(self_drive[k], 1.0)), 150.0)
            if step - last_spike[k] > 3 and rng.random() < rate / 1000:
                last_spike[k], self_drive[k] = step, self_drive[k] + 1
                rows.append(((step + rng.random()) / 1000, k))
                for target in range(neuron_count):
                    delayed[step % 2, target] += weights[k, target]
    return rows[1:]


def simulate_spike_trains(synapses, neuron_count, seconds, *, memory=0.01, burst=1.0, seed=0):
    """Return spike times and neurons. A spike adds its weight to a log rate, which then decays."""
    rng, weights = np.random.default_rng(seed), np.zeros((neuron_count, neuron_count))
    for pair, weight in synapses.items():
        weights[pair] = weight
    rates, decay = rng.uniform(3, 8, neuron_count), np.exp(-0.001 / memory)
    times, codes = np.array(_simulate_spikes(rng, weights, rates, 1000 * seconds, decay, burst)).T
    return times, codes.astype(int)


def build_pulse_feed(times, codes, hold):
    feeds = []
    for site in np.unique(codes):
        site_times = np.sort(times[codes == site])
        is_gap = np.diff(site_times) > hold
        starts = site_times[np.append(True, is_gap)]
        ends = site_times[np.append(is_gap, True)] + hold
        feeds.append(build_toggle_feed(site, np.column_stack([starts, ends]).ravel()))
    return merge_feeds(*feeds)
