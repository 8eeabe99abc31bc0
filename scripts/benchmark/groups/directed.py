"""The estimator and a cross-correlogram on the same point events, scored by directed F1."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.stats import poisson
from trigger_feeds import simulate_cascade, simulate_spike_network

from benchmark.case import Case, format_accuracy
from benchmark.measurement import measure_block
from streamising import Estimator

ALPHA = 0.05
HOLD = 1e-4  # Seconds. Far below the gaps between one site's events, in both feeds.


@dataclass(frozen=True)
class FeedRecipe:
    simulate: object
    duration: float

    def build(self, cache):
        return self.simulate(duration=self.duration * cache.scale)


def find_estimator_arrows(times, sites, _lag_range):
    """Return the confirmed arrows. The estimator is not given the range of the lags."""
    estimator = Estimator(alpha=ALPHA, hold=HOLD, initial="off")
    estimator.observe_many(times, sites, np.ones(len(times), bool))
    estimator.flush()
    return {(arrow.source, arrow.target) for arrow in estimator.graph().arrows if arrow.confirmed}


def find_correlogram_arrows(times, sites, lag_range):
    """Return the pairs with an excess or a deficit of target events at some positive lag.

    The bins are one octave wide and span ``lag_range``. Each count has a two-sided Poisson test
    against the target's mean rate, with a Bonferroni correction over pairs and bins.
    """
    trains = {site: times[sites == site] for site in np.unique(sites).tolist()}
    bin_count = int(np.ceil(np.log2(lag_range[1] / lag_range[0])))
    bin_edges = lag_range[0] * 2.0 ** np.arange(bin_count + 1)
    pairs = list(permutations(trains, 2))
    counts, expected = np.zeros((2, len(pairs), bin_count))
    for index, (source, target) in enumerate(pairs):
        cumulative = np.searchsorted(trains[target], bin_edges[:, None] + trains[source])
        counts[index] = np.diff(cumulative.sum(axis=1))
        target_rate = len(trains[target]) / np.ptp(times)
        expected[index] = len(trains[source]) * target_rate * np.diff(bin_edges)
    p_values = 2 * np.minimum(poisson.sf(counts - 1, expected), poisson.cdf(counts, expected))
    return {pairs[k] for k in np.flatnonzero(p_values.min(axis=1) < ALPHA / p_values.size)}


def measure_tool(feed, find_arrows, lag_range):
    warm_up_count = len(feed.times) // 4  # Loads the compiled kernels outside the measurement.
    find_arrows(feed.times[:warm_up_count], feed.sites[:warm_up_count], lag_range)
    with measure_block(int(feed.sites.max()) + 1, len(feed.times)) as result:
        arrows = find_arrows(feed.times, feed.sites, lag_range)
    result.score(arrows, feed.true_arrows)
    result.notes = f"Directed: {format_accuracy(arrows, feed.true_arrows)}"
    return result


# Each feed, and the range of its true lags in seconds.
FEEDS = {
    "cascade": (FeedRecipe(simulate_cascade, 100_000), (0.025, 25.6)),
    "spikes": (FeedRecipe(simulate_spike_network, 600), (0.001, 0.008)),
}
TOOLS = {"streamising": find_estimator_arrows, "correlogram": find_correlogram_arrows}
CASES = {
    f"{feed_name}-{tool_name}": Case(measure_tool, recipe, find_arrows, lag_range)
    for feed_name, (recipe, lag_range) in FEEDS.items()
    for tool_name, find_arrows in TOOLS.items()
}
