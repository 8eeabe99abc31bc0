"""Hidden and observed spins on a Cayley tree, and their translation-invariant Gibbs measures."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Floats
from streamising.errors import InputError, LimitError
from streamising.hidden.fixed_points import find_fixed_points
from streamising.hidden.network import validate_integer
from streamising.hidden.recursion import Recursion
from streamising.hidden.tuning import MAX_K, MAX_NOISE_RATIO, MAX_THETA

# The order of the states of an edge's two ends, in laws and tables.
SPIN_PAIRS = ((1, 1), (-1, 1), (1, -1), (-1, -1))


@dataclass(frozen=True)
class GibbsMeasure:
    """One solution (u, v, w): the weights of (hidden, observed) = (−,+), (+,−), (+,+) at a site."""

    theta: float
    log_weights: tuple[float, ...]
    stable: bool
    """Whether nearby boundary fields converge to this solution from level to level."""
    critical: bool
    """Whether solutions merge here, so that rounding error leaves their number undetermined."""

    @property
    def weights(self) -> tuple[float, ...]:
        """(u, v, w). Beyond the range of a float they become 0 or infinity."""
        with np.errstate(over="ignore"):
            return tuple(np.exp(self.log_weights).tolist())

    def edge_law(self, observed: tuple[int, int]) -> dict[tuple[int, int], float]:
        """Return the probability of each hidden pair on an edge, given its two observed spins."""
        if tuple(observed) not in SPIN_PAIRS:
            raise InputError(f"observed is {observed!r}. Pass two values, each 1 or -1.")
        site_logs = dict(zip(sorted(SPIN_PAIRS), (0, *self.log_weights), strict=True))
        log_law = [
            (s == t) * math.log(self.theta) + site_logs[s, observed[0]] + site_logs[t, observed[1]]
            for s, t in SPIN_PAIRS
        ]
        law = np.exp(np.array(log_law) - max(log_law))
        return dict(zip(SPIN_PAIRS, (law / law.sum()).tolist(), strict=True))


@dataclass(frozen=True)
class TreeModel:
    """Every site has k + 1 neighbours, and θ = exp(2βJ).

    a, b and c are the weights of (hidden, observed) = (−,+), (+,−) and (+,+), relative to (−,−).
    """

    k: int
    theta: float
    a: float = 1.0
    b: float = 1.0
    c: float = 1.0

    def __post_init__(self) -> None:
        if validate_integer(self.k, 1, "k") > MAX_K:
            raise LimitError(f"k is {self.k}. Use {MAX_K} or less.")
        for name in ("theta", "a", "b", "c"):
            value, limit = getattr(self, name), MAX_THETA if name == "theta" else MAX_NOISE_RATIO
            if not 1 / limit <= value <= limit:
                raise InputError(f"{name} is {value}. Use {1 / limit:g} to {limit:g}.")

    @classmethod
    def from_error_rates(cls, k: int, coupling: float, false_on: float, false_off: float) -> Self:
        """Build the model with βJ = ``coupling`` and a sensor's probabilities as site weights."""
        for rate in (false_on, false_off):
            if not 0 < rate < 1:
                raise InputError(f"An error rate is {rate}. Use a number above 0 and below 1.")
        if not abs(coupling) <= (limit := math.log(MAX_THETA) / 2):
            raise InputError(f"coupling is {coupling}. Use -{limit:.1f} to {limit:.1f}.")
        a, b, c = (weight / (1 - false_on) for weight in (false_on, false_off, 1 - false_off))
        return cls(k, math.exp(2 * coupling), a, b, c)

    def boundary_fields(self, children: ArrayLike) -> Floats:
        """Compute a site's (z₋₊, z₊₋, z₊₊) from one such row for each of any number of children.

        Leading axes index multiple sites, such as a whole level of the tree.
        """
        fields = np.asarray(children, dtype=np.float64)
        if fields.ndim < 2 or fields.shape[-1] != 3:
            raise InputError(f"children has shape {fields.shape}. Pass a row of 3 for each child.")
        if (invalid := fields[~(np.isfinite(fields) & (fields > 0))]).size:
            raise InputError(f"A boundary field is {invalid[0]}. Use finite positive numbers.")
        recursion = self._build_recursion()
        factors, _ = recursion.compute_child_terms(np.log(fields) + recursion.log_noise)
        parent: Floats = np.exp(factors.sum(axis=-2))
        return parent

    def gibbs_measures(self) -> list[GibbsMeasure]:
        """Find all translation-invariant splitting Gibbs measures, sorted by w and then by u."""
        recursion = self._build_recursion()
        measures = []
        for point, is_unique in find_fixed_points(recursion):
            spectral_radius = np.abs(np.linalg.eigvals(recursion.apply_map(point)[1])).max()
            is_stable = self.k == 1 or (is_unique and bool(spectral_radius < 1))
            log_weights = tuple(point.tolist())
            measures.append(GibbsMeasure(self.theta, log_weights, is_stable, not is_unique))
        return sorted(measures, key=lambda item: (round(item.log_weights[2], 6), item.log_weights))

    def _build_recursion(self) -> Recursion:
        return Recursion(self.k, math.log(self.theta), np.log([self.a, self.b, self.c]))
