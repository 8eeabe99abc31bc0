"""The values of θ at which the number of Gibbs measures changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamising.errors import InputError
from streamising.hidden.network import validate_integer
from streamising.hidden.tree_model import TreeModel
from streamising.hidden.tuning import THRESHOLD_PRECISION


@dataclass(frozen=True)
class Threshold:
    """A value of θ, and the number of measures just below and just above it."""

    theta: float
    below: int
    above: int


def phase_thresholds(k: int) -> list[Threshold]:
    """Return the thresholds for a = b = c = 1, in closed form. A chain (k = 1) has none."""
    if validate_integer(k, 1, "k") == 1:
        return []
    return [Threshold((k - 1) / (k + 1), 3, 1), Threshold((k + 1) / (k - 1), 1, 3)]


def scan_thresholds(model: TreeModel, low: float, high: float, steps: int = 24) -> list[Threshold]:
    """Find the thresholds from θ = ``low`` to ``high``, for the model's k, a, b and c.

    Measures are counted on a geometric grid, and each change in the count is bisected. Two changes
    that cancel within one step are missed.
    """

    def count_measures(theta: float) -> int:
        return len(replace(model, theta=theta).gibbs_measures())

    def bisect_range(start: float, below: int, end: float, above: int) -> Iterator[Threshold]:
        if below == above:
            return
        midpoint = math.sqrt(start * end)
        if end / start - 1 < THRESHOLD_PRECISION:
            yield Threshold(midpoint, below, above)
            return
        midpoint_count = count_measures(midpoint)
        yield from bisect_range(start, below, midpoint, midpoint_count)
        yield from bisect_range(midpoint, midpoint_count, end, above)

    if not 0 < low < high < math.inf:
        raise InputError(f"The scan range is {low} to {high}. Use two increasing positive numbers.")
    grid = np.geomspace(low, high, validate_integer(steps, 1, "steps") + 1).tolist()
    counts = [count_measures(theta) for theta in grid]
    thresholds: list[Threshold] = []
    for step in range(steps):
        for threshold in bisect_range(grid[step], counts[step], grid[step + 1], counts[step + 1]):
            # A count evaluated exactly at a threshold splits that threshold in two.
            if thresholds and threshold.theta / thresholds[-1].theta - 1 < 2 * THRESHOLD_PRECISION:
                threshold = replace(threshold, below=thresholds.pop().below)
            if threshold.below != threshold.above:
                thresholds.append(threshold)
    return thresholds
