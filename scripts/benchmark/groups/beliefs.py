"""Belief propagation and the tree model. scripts/belief_errors.py measures the errors on loops."""

import math

import numpy as np

from benchmark.case import Case
from benchmark.inputs import ScaledNumber
from benchmark.measurement import measure_block, time_call
from streamising.hidden import Network, Posterior, TreeModel, cayley_tree
from streamising.model import lattice

COUPLING, ERROR_RATE, MIN_SITE_COUNT = 0.8, 0.1, 100


def build_chain(site_count, _):
    return cayley_tree(1, site_count - 1, COUPLING, half=True)


def build_binary_tree(site_count, _):
    return cayley_tree(2, round(math.log2(site_count / 3)), COUPLING)


def build_shuffled_tree(site_count, rng):
    children = np.arange(1, site_count)
    pairs = np.column_stack([rng.integers(children), children])
    return Network(site_count, rng.permutation(site_count)[pairs], COUPLING)


def build_square_grid(site_count, _):
    return Network.of(lattice((math.isqrt(site_count),) * 2, COUPLING / 2))


def measure_propagation(build_network, site_count):
    rng, warm_up_posterior = np.random.default_rng(0), Posterior(lattice((2, 2)))
    warm_up_posterior.marginals(), warm_up_posterior.likeliest()  # JIT warm-up
    network = build_network(max(round(site_count), MIN_SITE_COUNT), rng)
    readings = rng.random(network.size) < ERROR_RATE  # every true state is off
    with measure_block(network.size) as result:
        posterior, seconds = time_call(Posterior, network, readings, error_rate=ERROR_RATE)
        result.notes = f"`Posterior` {seconds:.2f} s"
        for method in (posterior.marginals, posterior.likeliest):
            estimate, seconds = time_call(method)
            result.record_pause(seconds)
            result.notes += f"; `{method.__name__}` {seconds:.2f} s, sweeps {estimate.sweeps}"
            result.notes += "" if estimate.converged else ", not converged"
    return result


def measure_gibbs_measures():
    notes = []
    with measure_block() as result:
        for arguments in ((2, 0.1, 2, 2), (2, 3), (100, 1e6)):
            measures, seconds = time_call(TreeModel(*arguments).gibbs_measures)
            notes.append(f"`TreeModel{arguments}`: {len(measures)} in {seconds:.3f} s")
    result.notes = "; ".join(notes)
    return result


CASES = {
    "chain": Case(measure_propagation, build_chain, ScaledNumber(1e6)),
    "cayley-tree": Case(measure_propagation, build_binary_tree, ScaledNumber(1e6)),
    "shuffled-tree": Case(measure_propagation, build_shuffled_tree, ScaledNumber(1e6)),
    "square-grid": Case(measure_propagation, build_square_grid, ScaledNumber(1e6)),
    "gibbs-measures": Case(measure_gibbs_measures),
}
