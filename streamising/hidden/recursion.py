"""The map from a site's weights to its parent's, in logarithms.

A site has four joint states (hidden, observed): (−,−), (−,+), (+,−), (+,+). The first has weight 1,
so a point is the logs of the other three. Leading array axes index multiple points.
"""

from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Floats

# (s s' − σ σ') / 2: the power of θ in the weight of an edge between two joint states.
_THETA_POWERS = np.array([[0, 1, -1, 0], [1, 0, 0, -1], [-1, 0, 0, 1], [0, -1, 1, 0]])


@dataclass(frozen=True, eq=False)
class Recursion:
    """The right-hand side of the fixed-point equations for (u, v, w)."""

    k: int
    log_theta: float
    log_noise: Floats
    """The logs of a, b and c."""

    @property
    def log_edge_weights(self) -> Floats:
        """The log edge weights, with the parent's joint state as row and the child's as column."""
        return self.log_theta * _THETA_POWERS.astype(np.float64)

    def compute_child_terms(self, points: Floats) -> tuple[Floats, Floats]:
        """Return a child's term in log z, and its state probabilities given each parent state."""
        padded = np.concatenate([np.zeros_like(points[..., :1]), points], axis=-1)
        padded -= padded.max(axis=-1, keepdims=True)
        terms = np.exp(padded)[..., None, :] * np.exp(self.log_edge_weights)
        sums = terms.sum(axis=-1)
        return np.log(sums[..., 1:] / sums[..., :1]), terms / sums[..., None]

    def apply_map(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the parent's point if all k children have ``points``, and the Jacobian."""
        factor, probabilities = self.compute_child_terms(points)
        child_jacobian = probabilities[..., 1:, 1:] - probabilities[..., :1, 1:]
        return self.log_noise + self.k * factor, self.k * child_jacobian
