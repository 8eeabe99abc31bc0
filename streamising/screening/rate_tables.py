"""Converts the sites' fits to the fixed-point lookup tables of the screen's kernel."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from streamising.common.arrays import Codes, Floats, Singles
from streamising.numerics.ragged import pack_ragged
from streamising.regression.covariate_index import CovariateIndex
from streamising.regression.fit import FIELD, SHIFT, compute_relative_rate
from streamising.regression.site_model import LINKS, SiteModel
from streamising.screening.accumulators import (
    CURVE_RADIUS,
    FRACTION_BITS,
    STEPS_PER_UNIT,
    RateTables,
)

_CURVE_CENTRES = {name: k * (2 * CURVE_RADIUS + 1) + CURVE_RADIUS for k, name in enumerate(LINKS)}


def _to_fixed_point(values: Floats) -> Codes:
    return np.rint(values * (STEPS_PER_UNIT << FRACTION_BITS)).astype(np.int32)


@cache
def _build_curves() -> tuple[Singles, Singles]:
    """Tabulate a flip's weight, and the weight times the rate, by link and by x (H + shift)."""
    fields = np.arange(-CURVE_RADIUS, CURVE_RADIUS + 1) / STEPS_PER_UNIT
    sharpnesses = [link.sharpness for link in LINKS.values()]
    points = [compute_relative_rate(1.0, field, 0.0, k) for k in sharpnesses for field in fields]
    rates, tanh = np.array(points).T
    weights = 1 + tanh
    return weights.astype(np.float32), (weights * rates).astype(np.float32)


def build_rate_tables(models: Sequence[SiteModel]) -> RateTables:
    models = [model.current_regime or model for model in models]
    index = CovariateIndex.from_model_sites([model.sites for model in models], len(models))
    thetas, offsets = pack_ragged([model.theta for model in models])
    coefficients = thetas[offsets[index.model_indices] + FIELD + index.bits]
    shift, is_field = thetas[offsets[:-1] + SHIFT], index.bits == 0
    clocks = np.array([model.clock for model in models])[:, None] * np.exp(np.outer(shift, [-1, 1]))
    signs = np.array([-1, 1], np.float32)
    return RateTables(
        index.offsets.astype(np.int32),
        index.model_indices.astype(np.int32),
        _to_fixed_point(np.where(is_field, 0.0, coefficients)),
        _to_fixed_point(coefficients[is_field] + shift),
        _build_curves(),
        np.array([_CURVE_CENTRES[model.link] for model in models], np.int32),
        # In each state, the residual drifts opposite to the jump of the flip that ends the state.
        (-clocks * signs[::-1]).astype(np.float32),
        signs,
    )
