"""Simulated point events with known arrows."""

import heapq
import math
from typing import NamedTuple

import numpy as np


class EventFeed(NamedTuple):
    times: np.ndarray
    sites: np.ndarray
    true_arrows: set[tuple[int, int]]


def merge_trains(trains, true_arrows):
    """Merge ``trains``, the event times of each site, into one feed in time order."""
    times = np.concatenate(trains)
    sites = np.repeat(np.arange(len(trains)), [len(train) for train in trains])
    order = np.argsort(times, kind="stable")
    return EventFeed(times[order], sites[order], true_arrows)


def simulate_cascade(site_count=20, duration=100_000.0, seed=0):
    """Simulate an acyclic graph in which an event triggers each child with a fixed probability.

    The median delays are log-uniform from 0.05 to 20 s. Each site also has spontaneous events.
    """
    rng, trains, true_arrows = np.random.default_rng(seed), [], set()
    for target in range(site_count):
        chunks = [rng.uniform(0, duration, rng.poisson(duration / 400))]
        parent_count = 0 if target < 3 else rng.integers(1, 3)
        for source in rng.permutation(target)[:parent_count].tolist():
            causes = trains[source][rng.random(len(trains[source])) < rng.uniform(0.3, 0.8)]
            delay = math.exp(rng.uniform(math.log(0.05), math.log(20)))
            chunks.append(causes + delay * rng.lognormal(0, 0.15, len(causes)))
            true_arrows.add((source, target))
        train = np.concatenate(chunks)
        trains.append(train[train < duration])
    return merge_trains(trains, true_arrows)


def simulate_spike_network(site_count=20, duration=600.0, seed=0):
    """Simulate recurrent units at about 8 Hz, with a 2 ms refractory period, by thinning.

    Each unit has three inputs. A spike multiplies its target's rate for 5 ms, after a latency of
    1 to 3 ms: by 2.5 to 5, or by 0.15 if the source is in the inhibitory fifth of the units.
    """
    rng, max_rate = np.random.default_rng(seed), 120.0
    outputs, true_arrows = [[] for _ in range(site_count)], set()
    for target in range(site_count):
        for source in rng.permutation(np.delete(np.arange(site_count), target))[:3].tolist():
            factor = 0.15 if source < site_count // 5 else rng.uniform(2.5, 5)
            outputs[source].append((target, rng.uniform(0.001, 0.003), factor))
            true_arrows.add((source, target))
    rates, trains = rng.uniform(4, 8, site_count).tolist(), [[] for _ in range(site_count)]
    count = rng.poisson(max_rate * site_count * duration)
    times, sites = np.sort(rng.uniform(0, duration, count)), rng.integers(site_count, size=count)
    rate_changes = []
    for time, site, level in zip(times, sites, rng.uniform(0, max_rate, count), strict=True):
        while rate_changes and rate_changes[0][0] <= time:
            _, target, factor = heapq.heappop(rate_changes)
            rates[target] *= factor
        if level < rates[site] and not (trains[site] and time < trains[site][-1] + 0.002):
            trains[site].append(time)
            for target, latency, factor in outputs[site]:
                heapq.heappush(rate_changes, (time + latency, target, factor))
                heapq.heappush(rate_changes, (time + latency + 0.005, target, 1 / factor))
    return merge_trains(trains, true_arrows)
