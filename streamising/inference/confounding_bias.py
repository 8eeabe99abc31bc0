"""The omitted-variable bias from weak common neighbours, which together can mimic an edge before
any of them is significant.

They add about Σ_k A_ak A_bk to the coupling of a and b. For a factor that is not yet in an active
set, the screen has a noisy z.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.inference.tuning import (
    CONFOUNDER_COUNT,
    CONFOUNDER_SQUARED_Z,
    MAX_BIAS_ERROR,
    MIN_CONFOUNDER_ODDS,
)
from streamising.numerics.jit import inner_kernel, kernel
from streamising.screening.pair_screen import ScoreRows


class PendingEdges(NamedTuple):
    """Pairs that are about to be confirmed."""

    pairs: Ints
    couplings: Floats
    error_factors: Floats
    """The factor by which the screen underestimates each pair's standard errors."""


@inner_kernel
def _compute_posterior(z: float, prior_odds: float) -> float:
    """Return the probability that a coupling with this ``z`` is not zero."""
    signal = CONFOUNDER_SQUARED_Z
    null_ratio = math.sqrt(1 + signal) * math.exp(-signal / (1 + signal) * z * z / 2)
    return prior_odds / (prior_odds + null_ratio)


@inner_kernel
def _compute_min_z(prior_odds: float) -> float:
    """Return the z below which a partner among many sites is almost surely noise, or 0."""
    signal = CONFOUNDER_SQUARED_Z
    ratio = math.sqrt(1 + signal) * MIN_CONFOUNDER_ODDS / prior_odds
    squared_z = 2 * (1 + signal) / signal * math.log(ratio)
    return math.sqrt(squared_z) if squared_z > 4 else 0.0


@kernel
def accumulate_bias(
    edges: PendingEdges,
    rows: ScoreRows,
    active_sets: tuple[Ints, Ints, Floats],
    partner_counts: Ints,
    chunk_offsets: Ints,
    biases: Floats,
) -> None:
    """Add to ``biases`` the part of each coupling that the partners in ``rows`` account for.

    ``active_sets`` holds each model's offset, then all models' sites and coefficients.
    ``partner_counts`` is the number of possible neighbours of each site. The chunks of site k in
    ``rows`` start at ``chunk_offsets[k]``.
    """
    (offsets, model_sites, coefficients), width = active_sets, rows.values.shape[2]
    z_values, errors, first_partners = rows.values[0], rows.values[1], rows.first_partners
    model_counts = np.zeros(len(partner_counts) + width, np.int8)
    for index in range(len(edges.pairs)):
        pair = edges.pairs[index, 0], edges.pairs[index, 1]
        coupling, factor = edges.couplings[index], edges.error_factors[index]
        odds = min(1.0, CONFOUNDER_COUNT / max(partner_counts[pair[0]], partner_counts[pair[1]], 1))
        sign, min_z = math.copysign(1.0, coupling), _compute_min_z(odds)
        for end in range(2):
            for link in range(offsets[pair[end]], offsets[pair[end] + 1]):
                model_counts[model_sites[link]] += 1
        # A covariate of one site only is adjusted for there, and biases the other site's half.
        for end in range(2):
            for link in range(offsets[pair[end]], offsets[pair[end] + 1]):
                k, other = model_sites[link], pair[1 - end]
                for chunk in range(chunk_offsets[other], chunk_offsets[other + 1]):
                    column = k - first_partners[chunk]
                    if 0 <= column < width and model_counts[k] == 1:
                        z = z_values[chunk, column] / factor
                        error = min(errors[chunk, column] * factor, MAX_BIAS_ERROR)
                        estimate = z * error * _compute_posterior(z, odds)
                        biases[index] += sign * math.tanh(coefficients[link]) * estimate / 2
        # Otherwise rotate the two z by 45°: one is then large if k mimics the edge, the other if
        # k masks it, and under the null they are alike. Site k's flips see a and b as correlated.
        correlation = math.tanh(abs(coupling)) / 2
        mimic_norm = 1 / math.sqrt(2 * (1 + correlation)) / factor
        mask_norm = 1 / math.sqrt(2 * (1 - correlation)) / factor
        min_sum, chunk_b, end_b = (
            min_z / mask_norm,
            chunk_offsets[pair[1]],
            chunk_offsets[pair[1] + 1],
        )
        for chunk_a in range(chunk_offsets[pair[0]], chunk_offsets[pair[0] + 1]):
            start = first_partners[chunk_a]
            while chunk_b < end_b and first_partners[chunk_b] < start:
                chunk_b += 1
            if chunk_b == end_b or first_partners[chunk_b] != start:
                continue
            for column in range(width):
                z_a, z_b = z_values[chunk_a, column], z_values[chunk_b, column]
                if abs(z_a) + abs(z_b) <= min_sum or model_counts[start + column]:
                    continue
                variance = errors[chunk_a, column] * errors[chunk_b, column] * factor**2
                for direction, norm in ((1.0, mimic_norm), (-1.0, mask_norm)):
                    z = abs(z_a + direction * sign * z_b) * norm
                    if z > min_z:
                        size = min(variance, MAX_BIAS_ERROR**2) / 2 * min(z * z, 16.0)
                        biases[index] += direction * size * _compute_posterior(z, odds)
        for end in range(2):
            for link in range(offsets[pair[end]], offsets[pair[end] + 1]):
                model_counts[model_sites[link]] = 0
