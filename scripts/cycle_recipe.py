"""Recover a six-site system with the paper's squares, followed by Algorithm 2.

Sites 0-1-2 are a path, 3-4 an isolated edge, and 5 is isolated; all couplings are 0.8. Degree 8
stores 180M flips, which takes about 5 GB.
"""

import argparse
import sys

from streamising import Estimator
from streamising.model import compare, from_edges, simulate_chunks

MODEL = from_edges([(0, 1, 0.8), (1, 2, 0.8), (3, 4, 0.8)], sites=range(6))
# Span, duration, and the exact rate of the statistic on the edge from the path's centre.
RECIPES = {"degree5": (1.0, 4e6, 1.55278e-4), "degree8": (3.0, 1e8, 1.16076e-5)}


def is_recovered(statistic, seed):
    span, duration, exact_rate = RECIPES[statistic]
    estimator = Estimator(method="cycles", statistic=statistic, span=span, max_flips=2**28)
    for chunk in simulate_chunks(MODEL, duration, seed=seed):
        estimator.observe_many(*chunk)
    estimator.flush()
    comparison = compare(estimator.graph(), MODEL)
    path_cycles, isolated_cycles = estimator.pair(1, 0).cycles, estimator.pair(3, 4).cycles
    first, second, third = list(path_cycles.counts.values())[:3]
    print(
        f"{statistic}, seed {seed}: {len(comparison.found)} of 3 edges, {len(comparison.false)} "
        f"false; Z/T {(first - 2 * second + third) / duration:.3g} (exact {exact_rate:.3g}); "
        f"z {path_cycles.z:.1f} on the path, {isolated_cycles.z:.1f} on the isolated edge",
        flush=True,
    )
    return not comparison.missed and not comparison.false


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("statistic", choices=RECIPES)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    recovered_count = sum(is_recovered(options.statistic, seed) for seed in range(options.runs))
    print(f"Exact in {recovered_count} of {options.runs} runs")
    sys.exit(recovered_count < options.runs)
