"""The effect of a source's state on one of a target's rates, as the counters show it."""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.numerics.jit import kernel
from streamising.regression.counters import MAX_TABLE_BITS
from streamising.regression.evidence import compute_interval_radius
from streamising.regression.fit import compute_rates_and_slopes
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.tables import DWELL, FLIPS, CountTable
from streamising.regression.tuning import COUPLING_RIDGE, LOG_RATIO_PRIOR_SCALE


class LogRatio(NamedTuple):
    """The log of a rate while the source is on, over that rate while it is off."""

    value: float = 0.0
    error: float = math.inf
    max_bias: float = 0.0
    """Widens the interval. Only arrows from a version 3 checkpoint have one."""

    @property
    def evidence(self) -> float:
        """The log Bayes factor against no effect."""
        spread = (LOG_RATIO_PRIOR_SCALE / self.error) ** 2
        return ((self.value / self.error) ** 2 * spread / (1 + spread) - math.log1p(spread)) / 2

    def compute_radius(self, alpha: float) -> float:
        return compute_interval_radius(self.error**-2, alpha, LOG_RATIO_PRIOR_SCALE) + self.max_bias


@kernel
def _pool_ratios(counts: Floats, width: int) -> Floats:
    """Return Mantel and Haenszel's log ratio and its error, by covariate and by state left.

    They pool the pairs of cells that differ in that covariate alone.
    """
    results = np.zeros((width - 1, 2, 2))
    for bit in range(1, width):
        for state in range(2):
            numerator = denominator = variance = 0.0
            for off in range(state, len(counts), 2):
                on = off | 1 << bit
                if on != off and counts[on, DWELL] > 0 and counts[off, DWELL] > 0:
                    fraction = counts[on, DWELL] / (counts[on, DWELL] + counts[off, DWELL])
                    numerator += counts[on, FLIPS] * (1 - fraction)
                    denominator += counts[off, FLIPS] * fraction
                    variance += (counts[on, FLIPS] + counts[off, FLIPS]) * fraction * (1 - fraction)
            results[bit - 1, state, 1] = np.inf
            if variance > 1e-9:
                # A pseudo-count keeps the ratio finite where one side has no flip.
                numerator, denominator = numerator + 0.1, denominator + 0.1
                results[bit - 1, state, 0] = math.log(numerator / denominator)
                results[bit - 1, state, 1] = math.sqrt(variance / numerator / denominator)
    return results


def compute_log_ratios(model: SiteModel, table: CountTable) -> list[tuple[LogRatio, LogRatio]]:
    """Return each covariate's effects on turning on and on turning off.

    If the ``table`` has too many cells for them to occur in pairs, the couplings imply the effects.
    """
    if len(model.sites) <= MAX_TABLE_BITS:
        rows = _pool_ratios(table.counts, len(model.sites)).tolist()
        return [(LogRatio(*on), LogRatio(*off)) for on, off in rows]
    rates, slopes = compute_rates_and_slopes(table, model.theta, LINKS[model.link])
    expected, states = rates * table.counts[:, DWELL], table.configs & 1
    totals = np.maximum(np.bincount(states, expected, 2), 1e-300)
    factors, ratios = (2 * np.bincount(states, expected * slopes, 2) / totals).tolist(), []
    for source in model.sites[1:]:
        score, information = model.covariate_scores[source]
        variance = 1 / (information + COUPLING_RIDGE)
        error = math.sqrt(2 * variance)  # each rate has half of the flips
        on, off = (LogRatio(score * variance * k, error * abs(k) or math.inf) for k in factors)
        ratios.append((on, off))
    return ratios
