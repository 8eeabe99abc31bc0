"""Measure the fraction of windows in which a false edge is confirmed.

Each system runs for 50 successive windows, with ten flushes per window in addition to the
estimator's own decisions. Exits with 1 if any system's rate is above alpha.
"""

import argparse
import sys

import numpy as np

from streamising import Estimator
from streamising.model import IsingModel, Metropolis, lattice, random_regular, simulate

WINDOW_COUNT, FLUSHES_PER_WINDOW, ALPHA = 50, 10, 0.05
SYSTEMS = {
    "60 independent sites": lambda rng: IsingModel(60, [], 0.0, fields=rng.uniform(-1, 1, 60)),
    "50 sites of degree 3": lambda rng: random_regular(50, 3, seed=rng).with_random_signs(rng),
    "the same, Metropolis": lambda rng: random_regular(50, 3, seed=rng, dynamics=Metropolis()),
    "6 x 6 lattice at 0.4": lambda rng: lattice((6, 6), 0.4, periodic=True),
}


def count_false_windows(model, window, rng):
    """Return the number of windows with a false confirmation, and the final recall of edges."""
    true_edges = {frozenset(edge[:2]) for edge in model.edges}
    times, sites, states = simulate(model, WINDOW_COUNT * window, seed=rng)
    boundaries = np.searchsorted(
        times, np.linspace(0, WINDOW_COUNT * window, WINDOW_COUNT * FLUSHES_PER_WINDOW + 1)
    )
    estimator, false_windows = Estimator(window, ALPHA), set()
    for chunk in map(slice, boundaries, boundaries[1:]):
        updates = (
            estimator.observe_many(times[chunk], sites[chunk], states[chunk]) + estimator.flush()
        )
        for update in updates:
            if update.kind == "confirmed" and frozenset((update.a, update.b)) not in true_edges:
                false_windows.add(update.time // window)
    final_edges = {frozenset((edge.a, edge.b)) for edge in estimator.graph().edges}
    return len(false_windows), len(final_edges & true_edges) / len(
        true_edges
    ) if true_edges else 1.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--window", type=float, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, max_rate = np.random.default_rng(options.seed), 0.0
    for name, build_model in SYSTEMS.items():
        runs = [
            count_false_windows(build_model(rng), options.window, rng) for _ in range(options.runs)
        ]
        false_count, window_count = sum(count for count, _ in runs), options.runs * WINDOW_COUNT
        mean_recall = np.mean([recall for _, recall in runs])
        print(
            f"{name}: {false_count} of {window_count} windows; recall {mean_recall:.1%}", flush=True
        )
        max_rate = max(max_rate, false_count / window_count)
    return max_rate > ALPHA


if __name__ == "__main__":
    sys.exit(main())
