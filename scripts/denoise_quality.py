"""Measure denoising, the noise-aware fit and the live filter, on simulated glitching sensors."""

import sys
import time
from pathlib import Path

import numpy as np

from streamising.denoising import BeliefFilter, Readings, denoise
from streamising.model import Metropolis, lattice, random_regular, simulate, tree

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from glitches import add_glitches, compute_error_ratio, sample_on_grid

TREE = tree(7, 1.0)
FIELDS = np.random.default_rng(0).uniform(-0.3, 0.3, 100)
SPARSE = random_regular(100, 3, 0.4, fields=FIELDS).with_random_signs()
# Each value is (model, duration, glitch onset rates, recovery rate).
SYSTEMS = {
    "Tree of 7, coupling 1": (TREE, 5000, 0.05, 0.5),
    "The same, short glitches": (TREE, 5000, 0.2, 5.0),
    "The same, long glitches": (TREE, 5000, 0.01, 0.1),
    "The same, two sensors of 7": (TREE, 5000, [0, 0.05, 0, 0, 0, 0.05, 0], 0.5),
    "The same, Metropolis": (tree(7, 1.0, dynamics=Metropolis()), 5000, 0.05, 0.5),
    "6 × 6 torus, coupling 0.4": (lattice((6, 6), 0.4, periodic=True), 4000, 0.05, 0.5),
    "100 sites, degree 3, ±0.4": (SPARSE, 4000, 0.5 / 19, 0.5),
}


def compute_filter_error_ratio(model, truth, noisy):
    """Return the equivalent of ``compute_error_ratio`` for the filter's most probable states."""
    grid, belief_filter, beliefs = np.linspace(1, truth.times[-1], 3000), BeliefFilter(model), []
    boundaries = np.r_[0, np.searchsorted(noisy.times, grid, "right")]
    for grid_time, start, stop in zip(grid, boundaries, boundaries[1:], strict=False):
        belief_filter.observe_many(*(column[start:stop] for column in noisy))
        beliefs.append(list(belief_filter.beliefs(grid_time).values()))
    true_states = sample_on_grid(truth, grid)
    return np.mean((np.array(beliefs).T > 0.5) != true_states) / np.mean(
        sample_on_grid(noisy, grid) != true_states
    )


def measure_system(name, ising, duration, onsets, recovery):
    truth = simulate(ising, duration, seed=1)
    noisy = add_glitches(truth, onsets, recovery, seed=2)
    readings, couplings = Readings.of(noisy), ising.coupling_matrix()
    start_time, graph = time.process_time(), readings.graph()
    result, seconds = denoise(readings, graph), time.process_time() - start_time
    noise_free_result = denoise(Readings.of(truth))
    fits = graph.coupling_matrix(likely=True), result.model.ising.coupling_matrix()
    print(
        f"| {name} | {np.mean(np.divide(onsets, np.add(onsets, recovery))):.1%}",
        f"{compute_error_ratio(truth, noisy, result.cleaned):.2f}",
        f"{compute_filter_error_ratio(result.model, truth, noisy):.2f}",
        " → ".join(f"{np.abs(fit - couplings)[couplings != 0].max():.2f}" for fit in fits),
        " → ".join(str(np.count_nonzero(fit[couplings == 0]) // 2) for fit in fits),
        f"{np.mean([sensor.changed_share for sensor in noise_free_result.sensors]):.2%}",
        f"{seconds:.1f} |",
        sep=" | ",
        flush=True,
    )


if __name__ == "__main__":
    denoise(Readings.of(add_glitches(simulate(TREE, 1000), 0.05, 0.5)))  # JIT warm-up
    print(
        "| System | Error rate | Residual | Residual, live | Max coupling error | False edges "
        "| Changed without noise | Seconds |"
    )
    print("|---" * 8 + "|")
    for name, system in SYSTEMS.items():
        measure_system(name, *system)
