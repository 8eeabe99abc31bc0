"""The three norms, each a weighted sum of the Euclidean norms of disjoint groups of a matrix V.

The change of couplings is V + Vᵀ. The weights follow the paper in docs/diff.md, which halves it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.errors import InputError

Norm = Literal["l1", "group", "node"]


@dataclass(frozen=True, eq=False)
class Penalty:
    labels: Ints  # each entry's group; group 0 holds the entries that are fixed at zero
    weights: Floats

    @classmethod
    def from_norm(cls, norm: Norm, site_count: int, blocks: Sequence[Sequence[int]] = ()) -> Self:
        """Build the penalty. Under the group norm, a pair outside all blocks is its own group."""
        validate_norm(norm)
        if norm == "node":
            labels = (1 - np.eye(site_count, dtype=np.int64)) * np.arange(1, site_count + 1)
            return cls(labels, np.full(site_count + 1, 0.5))
        labels = np.arange(1, site_count**2 + 1).reshape(site_count, site_count) + len(blocks)
        for label, block in enumerate(blocks if norm == "group" else (), 1):
            labels[np.ix_(block, block)] = label
        used_labels, labels = np.unique(np.triu(labels, 1), return_inverse=True)
        return cls(labels, np.where(used_labels <= len(blocks), math.sqrt(0.5), 1.0))

    def sum_by_group(self, values: Floats) -> Floats:
        sums = np.bincount(self.labels.ravel(), values.ravel(), len(self.weights)).astype(float)
        sums[0] = 0.0
        return sums

    def compute_value(self, matrix: Floats) -> float:
        return float(self.weights @ np.sqrt(self.sum_by_group(matrix**2)))

    def compute_critical_strengths(self, gradient: Floats) -> Floats:
        """Return, for each group, the λ below which ``gradient`` makes it nonzero."""
        return np.sqrt(self.sum_by_group(gradient**2)) / self.weights

    def shrink_groups(self, matrix: Floats, thresholds: Floats | float) -> Floats:
        """Apply the proximal operator. ``thresholds`` is λ times each group's step size."""
        norms = np.sqrt(self.sum_by_group(matrix**2))
        factors = np.maximum(norms - thresholds * self.weights, 0) / np.maximum(norms, 1e-300)
        return np.asarray(matrix * factors[self.labels])

    def studentize_weights(self, variances: Floats) -> Self:
        """Reweight so that at λ = 1, gradient noise with ``variances`` rarely selects a group."""
        max_variances = np.zeros(len(self.weights))
        np.maximum.at(max_variances, self.labels.ravel(), variances.ravel())
        margin = math.sqrt(2 * math.log(len(self.weights) + 1)) - 0.5
        weights = np.sqrt(self.sum_by_group(variances)) + margin * np.sqrt(max_variances)
        return replace(self, weights=np.maximum(weights, 1e-9))


def validate_norm(norm: object) -> None:
    if norm not in get_args(Norm):
        raise InputError(f"The norm {norm!r} is not one of {', '.join(get_args(Norm))}.")
