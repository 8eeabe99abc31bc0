"""Measure the error that loops cause in belief propagation."""

import itertools
import math

import numpy as np

from streamising.hidden import Posterior
from streamising.model import lattice

ERROR_RATE = 0.1


def measure_loop_errors(coupling, rng):
    """Compare with enumeration, on a 4 × 4 grid with states and readings drawn from the model."""
    grid = lattice((4, 4), coupling)
    configurations = np.array(list(itertools.product([False, True], repeat=grid.size)))
    spins, (a, b) = 2.0 * configurations - 1, grid.pairs.T
    prior = np.exp((spins[:, a] * spins[:, b]) @ grid.couplings)
    errors, exact_map_count = [], 0
    for true_states in configurations[rng.choice(len(configurations), 100, p=prior / prior.sum())]:
        readings = true_states ^ (rng.random(grid.size) < ERROR_RATE)
        weights = prior * (ERROR_RATE / (1 - ERROR_RATE)) ** (configurations != readings).sum(
            axis=1
        )
        posterior = Posterior(grid, readings, error_rate=ERROR_RATE)
        errors.append(
            np.abs(posterior.marginals().probabilities - weights @ configurations / weights.sum())
        )
        is_map = (configurations == posterior.likeliest().on).all(axis=1)
        exact_map_count += math.isclose(weights[is_map][0], weights.max())
    print(
        f"4 x 4 grid, coupling {coupling}: mean marginal error {np.mean(errors):.4f}, "
        f"maximum {np.max(errors):.4f}; exact MAP state in {exact_map_count} of 100"
    )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for coupling in (0.2, 0.4, 0.8):
        measure_loop_errors(coupling, rng)
