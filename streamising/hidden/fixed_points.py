"""Finds every fixed point of the recursion by interval branch and prune.

The search starts from a box that contains the range of the map, and discards only boxes that
provably contain no fixed point. Each factor and each conditional probability of the recursion is a
ratio of linear functions of (u, v, w), so its extrema over a box lie at the corners.
"""

import itertools

import numpy as np

from streamising.common.arrays import Floats
from streamising.errors import LimitError
from streamising.hidden.recursion import Recursion
from streamising.hidden.tuning import MAX_BOX_COUNT, MERGE_DISTANCE, MIN_BOX_WIDTH

_CORNERS = np.array(list(itertools.product([False, True], repeat=3)))


def find_fixed_points(recursion: Recursion) -> list[tuple[Floats, bool]]:
    """Return each fixed point, and whether it is proved to be a single solution."""
    if recursion.k == 1:
        return [(_compute_perron_point(recursion), True)]
    radius = 2 * recursion.k * abs(recursion.log_theta) + 1
    low, high = recursion.log_noise[None] - radius, recursion.log_noise[None] + radius
    centres = []
    while len(low):
        if len(low) > MAX_BOX_COUNT:
            raise LimitError(
                "The equations are too close to singular to separate their solutions. Move theta, "
                "a, b or c slightly towards 1."
            )
        low, high = _contract_boxes(recursion, low, high)
        is_small = (high - low).max(axis=1) < MIN_BOX_WIDTH
        if is_small.any():  # a box that has just become small has not been tested at that width
            small_boxes = _contract_boxes(recursion, low[is_small], high[is_small])
            centres.append(np.mean(small_boxes, axis=0))
        low, high = _bisect_boxes(low[~is_small], high[~is_small])
    return [_refine_cluster(recursion, cluster) for cluster in _cluster_points(np.vstack(centres))]


def _compute_perron_point(recursion: Recursion) -> Floats:
    """Solve the case k = 1, whose solution is the positive eigenvector of a positive matrix."""
    power = np.append(0, recursion.log_noise)[:, None] + recursion.log_edge_weights
    for _ in range(100):  # unlike eig, repeated squaring keeps the precision of tiny components
        power = np.logaddexp.reduce(power[:, :, None] + power[None], axis=1)
        power -= power.max()
    point: Floats = power[1:, 0] - power[0, 0]
    return point


def _contract_boxes(recursion: Recursion, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return smaller and fewer boxes that contain the same fixed points."""
    newton_low, newton_high, image_low, image_high = _compute_enclosures(recursion, low, high)
    low = np.maximum.reduce([low, newton_low, image_low])
    high = np.minimum.reduce([high, newton_high, image_high])
    is_nonempty = (low <= high).all(axis=1)
    return low[is_nonempty], high[is_nonempty]


def _compute_enclosures(recursion: Recursion, low: Floats, high: Floats) -> tuple[Floats, ...]:
    """Bound the fixed points in each box twice: by Krawczyk's operator, and by the map's image."""
    k, centre, radius = recursion.k, (low + high) / 2, (high - low) / 2
    rounding = 8 * np.finfo(float).eps * (k + np.abs(centre).max(axis=1, keepdims=True))
    rounding = rounding + 8 * np.finfo(float).eps * np.abs(recursion.log_noise)
    factors, probabilities = recursion.compute_child_terms(np.where(_CORNERS[:, None], high, low))
    image = recursion.log_noise + k * factors

    # The Jacobian of x − F(x) stays within jacobian ± jacobian_radius.
    minimum, maximum = probabilities.min(axis=0)[..., 1:], probabilities.max(axis=0)[..., 1:]
    midpoint, half_width = (maximum + minimum) / 2, (maximum - minimum) / 2
    jacobian = np.eye(3) - k * (midpoint[:, 1:] - midpoint[:, :1])
    jacobian_radius = k * (half_width[:, 1:] + half_width[:, :1])
    residual = centre - recursion.apply_map(centre)[0]
    error = _matvec(jacobian_radius, radius) + rounding

    left, singular_values, right = np.linalg.svd(jacobian)
    inverse = right.mT / np.maximum(singular_values, 1e-14)[:, None] @ left.mT
    newton_point = centre - _matvec(inverse, residual)
    inversion_error = np.abs(np.eye(3) - inverse @ jacobian)
    newton_radius = _matvec(inversion_error, radius) + _matvec(np.abs(inverse), error)
    # Near a threshold the inverse diverges, but each singular direction can still exclude a box.
    max_residual = _matvec(np.abs(left.mT @ jacobian), radius) + _matvec(np.abs(left.mT), error)
    newton_radius[(np.abs(_matvec(left.mT, residual)) > max_residual).any(axis=1)] = -np.inf
    image_box = image.min(axis=0) - k * rounding, image.max(axis=0) + k * rounding
    return newton_point - newton_radius, newton_point + newton_radius, *image_box


def _matvec(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _bisect_boxes(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    is_widest = np.arange(3) == (high - low).argmax(axis=1)[:, None]
    centre = (low + high) / 2
    split_low, split_high = np.where(is_widest, centre, low), np.where(is_widest, centre, high)
    return np.vstack([low, split_low]), np.vstack([split_high, high])


def _cluster_points(points: Floats) -> list[Floats]:
    """Split ``points`` at every gap wider than ``MERGE_DISTANCE`` in any coordinate."""
    for axis in range(3):
        points = points[points[:, axis].argsort()]
        if (gaps := np.flatnonzero(np.diff(points[:, axis]) > MERGE_DISTANCE)).size:
            subsets = np.split(points, gaps + 1)
            return [cluster for subset in subsets for cluster in _cluster_points(subset)]
    return [points]


def _refine_cluster(recursion: Recursion, cluster: Floats) -> tuple[Floats, bool]:
    low = cluster.min(axis=0, keepdims=True) - MIN_BOX_WIDTH
    high = cluster.max(axis=0, keepdims=True) + MIN_BOX_WIDTH
    point = (low[0] + high[0]) / 2
    newton_low, newton_high, _, _ = _compute_enclosures(recursion, low, high)
    # Krawczyk's test: a box that maps into its own interior contains exactly one solution.
    is_unique = ((low < newton_low) & (newton_low <= newton_high) & (newton_high < high)).all()
    for _ in range(3 if is_unique else 0):
        image, jacobian = recursion.apply_map(point)
        point -= np.linalg.solve(np.eye(3) - jacobian, point - image)
    return point, bool(is_unique)
