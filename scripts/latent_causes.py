"""Measure how often an unreported cause is named, and how often one is named that does not exist.

Each run hides one site of a sparse Ising system, or none.
"""

import argparse
from dataclasses import replace

import numpy as np

from streamising import Estimator
from streamising.model import random_regular, simulate

SITE_COUNT, DURATION = 20, 10_000


def run_case(degree: int, hidden_clock: float | None, seed: int) -> tuple[bool, bool, bool]:
    """Return whether the true cause is named, another one ever is, and a false edge remains."""
    model = random_regular(SITE_COUNT, degree, 0.6, seed=seed).with_random_signs(seed)
    model = replace(model, clocks=np.r_[hidden_clock or 1.0, np.ones(SITE_COUNT - 1)])
    times, sites, states = simulate(model, DURATION, seed=seed)
    rows, estimator = (sites > 0) | (hidden_clock is None), Estimator()
    updates = estimator.observe_many(times[rows], sites[rows], states[rows]) + estimator.flush()
    pairs, graph = {frozenset((a, b)) for a, b, _ in model.edges}, estimator.graph()
    driven = {max(pair) for pair in pairs if 0 in pair and hidden_clock}
    announced = (update.latent_cause for update in updates if update.kind == "latent_cause")
    return (
        any(set(cause.sites) == driven for cause in graph.latent_causes),
        any(len(driven.intersection(cause.sites)) < 2 for cause in announced),
        any(frozenset((edge.a, edge.b)) not in pairs for edge in graph.edges),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    run_count = parser.parse_args().runs
    print("degree  hidden clock  cause named  false cause  false edge")
    for degree, clock in ((3, None), (5, None), (3, 0.1), (3, 1.0), (3, 5.0), (5, 1.0)):
        counts = np.sum([run_case(degree, clock, seed) for seed in range(run_count)], axis=0)
        print(f"{degree:6}  {clock or '-':>12}", *(f"{count:12}" for count in counts), flush=True)


if __name__ == "__main__":
    main()
