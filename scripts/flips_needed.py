"""Measure how many flips each method needs to confirm exactly the true graph."""

import argparse
import math
from statistics import median

from streamising import Estimator
from streamising.model import compare, from_edges, lattice, random_regular, simulate_chunks

SYSTEMS = {
    "path of 3, 0.8": from_edges([(0, 1, 0.8), (1, 2, 0.8)]),
    "ring of 4, 0.4": lattice((1, 4), 0.4, periodic=True),
    "20 sites, degree 3, ±0.4": random_regular(20, 3).with_random_signs(),
}
METHODS = {"likelihood": {}} | {
    name: {"method": "cycles", "statistic": name}
    for name in ("s2", "degree5", "degree8", "degree8-grid")
}


def measure_flips_needed(model, settings, seed, max_flip_count):
    """Return the first flip count with an exact graph, checking after each increase of 20%."""
    estimator, flip_count, next_check = Estimator(max_flips=2**28, **settings), 0, 50
    for columns in simulate_chunks(model, seed=seed):
        while len(columns[0]):
            remaining = next_check - flip_count
            estimator.observe_many(*(column[:remaining] for column in columns))
            flip_count, columns = (
                flip_count + len(columns[0][:remaining]),
                [column[remaining:] for column in columns],
            )
            if flip_count == next_check:
                estimator.flush()
                comparison = compare(estimator.graph(), model)
                if not comparison.missed and not comparison.false:
                    return flip_count
                next_check = math.ceil(1.2 * flip_count)
        if flip_count > max_flip_count:
            return math.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--most", type=float, default=1e8, help="maximum flip count per run")
    options = parser.parse_args()
    for method, settings in METHODS.items():
        for system, model in SYSTEMS.items():
            flip_counts = []
            # Once half of the runs exceed the limit, the median is infinite.
            while (
                len(flip_counts) < options.runs and 2 * flip_counts.count(math.inf) < options.runs
            ):
                flip_counts.append(
                    measure_flips_needed(model, settings, len(flip_counts), options.most)
                )
            print(f"{method}, {system}: {median(flip_counts):,}", flush=True)
