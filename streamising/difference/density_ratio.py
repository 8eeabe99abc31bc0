"""The direct estimator's loss: how well an exponential tilt of one sample reproduces the other."""

import math

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.difference.tuning import MAX_FLOAT64_CELLS


class DensityRatioLoss:
    """log mean exp s(y) − mean s(x), for y in the reference and x in the target.

    The tilt is s(x) = xᵀVx + bᵀx. The parameters form one matrix: V, then b as the last column.
    With ``fit_fields``, states are centred on the target's means. That only reparametrises b, and
    makes it nearly independent of V.
    """

    def __init__(self, reference: np.ndarray, target: np.ndarray, *, fit_fields: bool) -> None:
        dtype = np.float64 if reference.size <= MAX_FLOAT64_CELLS else np.float32
        self.row_count, self.site_count = reference.shape
        self._fit_fields, self.epsilon = fit_fields, float(np.finfo(dtype).eps)
        self.centre = target.mean(axis=0, dtype=float) * fit_fields
        # Each site's values are contiguous, so that selecting a few sites is fast.
        self._reference, self._target = (
            np.ascontiguousarray(table.T, dtype) - self.centre.astype(dtype)[:, None]
            for table in (reference, target)
        )
        self._target_weights = np.full(len(target), 1 / len(target))
        self._target_moments = _compute_moments(self._target, self._target_weights)
        self.second_moments = (self._reference @ self._reference.T).astype(float) / self.row_count
        self.lower_bound = -math.log(self.row_count)
        """An objective value below this proves that the objective has no minimum."""

    def compute_tilts(self, parameters: Floats) -> Floats:
        """Return s(y) for each row of the reference. All-zero columns are skipped."""
        spins, columns = self._reference, np.flatnonzero(parameters[:, :-1].any(axis=0))
        sums = parameters.T[[*columns, -1]].astype(spins.dtype) @ spins
        return np.asarray(np.einsum("ij,ij->j", sums[:-1], spins[columns]) + sums[-1], float)

    def compute_value(self, parameters: Floats, tilts: Floats) -> float:
        max_tilt, target_mean = tilts.max(), (parameters * self._target_moments).sum()
        return float(max_tilt + np.log(np.exp(tilts - max_tilt).mean()) - target_mean)

    def compute_gradient(self, tilts: Floats, columns: Ints | None = None) -> Floats:
        """Return the gradient for b and ``columns`` of V (by default all), with zeros elsewhere."""
        spins, weights = self._reference, softmax(tilts)
        if columns is None:
            gradient = _compute_moments(spins, weights) - self._target_moments
        else:
            weighted = np.empty((len(columns) + 1, self.row_count), spins.dtype)
            weighted[-1] = weights
            np.multiply(spins[columns], weighted[-1], out=weighted[:-1])
            indices, gradient = [*columns, -1], np.zeros_like(self._target_moments)
            gradient[:, indices] = (weighted @ spins.T).T - self._target_moments[:, indices]
        gradient[:, -1] *= self._fit_fields
        return gradient

    def estimate_gradient_variances(self, tilts: Floats, max_block_count: int) -> Floats:
        """Estimate the variance of each entry of V's gradient, from consecutive blocks of rows."""
        variances: Floats = np.zeros((self.site_count, self.site_count))
        samples = (self._reference, softmax(tilts)), (self._target, self._target_weights)
        for spins, weights in samples:
            total, squares, cross = np.zeros((3, *variances.shape))
            count, squared_weights = min(max_block_count, len(weights)), 0.0
            blocks = np.array_split(spins, count, axis=1), np.array_split(weights, count)
            for block_spins, block_weights in zip(*blocks, strict=True):
                moments = _compute_moments(block_spins, block_weights)[:, :-1]
                total += moments
                squares += moments**2
                cross += moments * block_weights.sum()
                squared_weights += block_weights.sum() ** 2
            deviations = np.maximum(squares - 2 * cross * total + squared_weights * total**2, 0)
            # The last term covers products so rare that no block shows their variance.
            variances += deviations / max(1 - squared_weights, 1 / count) + (weights @ weights) ** 2
        return variances


def softmax(tilts: Floats) -> Floats:
    # Weights that are denormal in single precision would slow every product.
    weights: Floats = np.exp(np.maximum(tilts - tilts.max(), -50))
    weights /= weights.sum()
    return weights


def _compute_moments(spins: np.ndarray, weights: Floats) -> Floats:
    """Return the weighted sum of xxᵀ, with the weighted sum of x as the last column."""
    root_weights = np.sqrt(weights).astype(spins.dtype)
    scaled = spins * root_weights
    return np.column_stack([scaled @ scaled.T, scaled @ root_weights]).astype(float)
