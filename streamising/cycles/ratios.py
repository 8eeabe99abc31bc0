"""Couplings and fields from ratios of N_x rates, assuming only that the chain is reversible.

With r = N / T the flip rate in a cell, and the other covariates held fixed,
    A_ij = ¼ log[r(−,+) r(+,−) / (r(+,+) r(−,−))], where the signs are x_i and x_j, and
    h_i = ½ log[r(−) / r(+)] − Σ A_ij x_j.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.cycles.tuning import MIN_CELL_FLIPS
from streamising.numerics.jit import inner_kernel, kernel
from streamising.regression.tables import DWELL, FLIPS, CountTable


@inner_kernel
def _match_configs(configs: Ints, bit: int) -> Ints:
    """Return the index pairs (off, on) of the sorted ``configs`` that differ only in ``bit``."""
    matches, count, on = np.empty((len(configs), 2), np.int64), 0, 0
    for off in range(len(configs)):
        on_config = configs[off] | 1 << bit
        if on_config != configs[off]:
            while on < len(configs) - 1 and configs[on] < on_config:
                on += 1
            if configs[on] == on_config:
                matches[count, 0], matches[count, 1], count = off, on, count + 1
    return matches[:count]


class RateRatios(NamedTuple):
    evidence: Floats
    """Each covariate's score and information, pooled over all populated subcubes."""
    mean_field: float
    """The weighted mean of H = h + Σ A x over the covariate configurations with enough flips."""
    mean_spins: Floats
    information: float

    def estimate_field(self, couplings: Floats, errors: Floats) -> tuple[float, float] | None:
        """Return h and its standard error, given the couplings and their standard errors."""
        if not self.information:
            return None
        variance = 1 / self.information + self.mean_spins**2 @ errors**2
        return self.mean_field - float(self.mean_spins @ couplings), math.sqrt(variance)


@kernel
def _pool_ratios(configs: Ints, counts: Floats, covariate_count: int) -> RateRatios:
    matches = _match_configs(configs, 0)
    off_configs, fields = np.empty(len(matches), np.int64), np.empty(len(matches))
    variances, mean_spins = np.empty(len(matches)), np.zeros(covariate_count)
    mean_field = information = 0.0
    for k in range(len(matches)):
        off, on = counts[matches[k, 0]], counts[matches[k, 1]]
        off_configs[k] = configs[matches[k, 0]]
        fields[k] = math.log(off[FLIPS] / off[DWELL] * on[DWELL] / on[FLIPS]) / 2
        variances[k] = (1 / off[FLIPS] + 1 / on[FLIPS]) / 4
        information += 1 / variances[k]
        fraction = 1 / variances[k] / information
        mean_field += fraction * (fields[k] - mean_field)
        for j in range(covariate_count):
            mean_spins[j] += fraction * (2 * (off_configs[k] >> j + 1 & 1) - 1 - mean_spins[j])
    evidence = np.zeros((covariate_count, 2))
    for j in range(covariate_count):
        for low, high in _match_configs(off_configs, j + 1):
            weight = 4 / (variances[low] + variances[high])
            evidence[j, 0] += weight * (fields[high] - fields[low]) / 2
            evidence[j, 1] += weight
    return RateRatios(evidence, mean_field, mean_spins, information)


def compute_rate_ratios(table: CountTable, covariate_count: int) -> RateRatios:
    configs, counts = table
    cells = np.flatnonzero((counts[:, FLIPS] >= MIN_CELL_FLIPS) & (counts[:, DWELL] > 0))
    cells = cells[configs[cells].argsort()]
    return _pool_ratios(configs[cells], counts[cells], covariate_count)


def compute_conditional_gap(table: CountTable, covariate: int) -> float:
    """Return P(x = + | covariate is +) − P(x = + | covariate is −), from time-averaged states."""
    joint_states = table.configs & 1 | (table.configs >> covariate & 1) << 1
    joint_dwells = np.bincount(joint_states, table.counts[:, DWELL], minlength=4).reshape(2, 2)
    probabilities = joint_dwells[:, 1] / np.maximum(joint_dwells.sum(axis=1), 1e-300)
    return float(probabilities[1] - probabilities[0])
