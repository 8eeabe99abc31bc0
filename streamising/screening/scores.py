"""The kernels that finalize the screen's scores and convert them to z statistics."""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints, Singles
from streamising.numerics.jit import inline_kernel, inner_kernel, kernel
from streamising.screening.tiles import Patches

Proposals = tuple[Ints, Ints, Floats]
"""Parallel arrays of sites, proposed partners and |z|."""
_Index = int | np.uint64


class ProposalLimits(NamedTuple):
    """The thresholds that a pair must pass to be proposed."""

    min_z: float
    significant_z: float
    min_tentative_coupling: float
    """The minimum coupling for a z up to ``significant_z``."""
    min_coupling: float
    """The minimum coupling for a z above ``significant_z``."""


@kernel
def add_boundary_terms(patches: Patches, scores: Singles, offsets: Singles, level: Singles) -> None:
    """Complete the integration by parts. Spin ``offsets`` and ``level`` must fill whole blocks."""
    side = scores.shape[1]
    for block in range(len(patches.offsets) - 1):
        for patch in range(patches.offsets[block], patches.offsets[block + 1]):
            target_levels = level[patches.targets[patch] * side :]
            for k in range(side):
                row, spin_offset = scores[patch, k], offsets[block * side + k]
                for target in range(np.uint64(side)):
                    row[target] += spin_offset * target_levels[target]


@inline_kernel
def _centre_score(total: float, stats: Floats, a: _Index, b: _Index) -> tuple[float, float, float]:
    """Return a pair's centred score, its variance, and its expected value per unit of coupling."""
    mean, state_variance, residual, sensitivity, variance = range(5)
    weight_a, weight_b = stats[state_variance, a], stats[state_variance, b]
    return (
        total - (stats[mean, a] * stats[residual, b] + stats[mean, b] * stats[residual, a]),
        weight_a * stats[variance, b] + weight_b * stats[variance, a],
        weight_a * stats[sensitivity, b] + weight_b * stats[sensitivity, a],
    )


@kernel
def select_partners(
    patches: Patches,
    scores: Singles,
    statistics: Floats,
    limits: ProposalLimits,
    excluded: tuple[Ints, Floats],
    output: tuple[Ints, Floats],
) -> None:
    """Write each site's strongest partners and their |z| to ``output``. ``excluded`` has sorted
    pair keys, and the |z| that each of those pairs must exceed to be proposed again.
    """
    (keys, reopening_z), (partners, partner_z) = excluded, output
    min_z, significant_z, min_tentative_coupling, min_coupling = limits
    site_count, side = statistics.shape[1], scores.shape[1]
    for block in range(len(patches.offsets) - 1):
        for patch in range(patches.offsets[block], patches.offsets[block + 1]):
            top, left = block * side, patches.targets[patch] * side
            transpose = patches.transposes[patch]
            for a in range(top, min(top + side, site_count)):
                for b in range(max(left, a + 1), min(left + side, site_count)):
                    total = scores[patch, a - top, b - left] + scores[transpose, b - left, a - top]
                    score, variance, sensitivity = _centre_score(total, statistics, a, b)
                    if score * score <= min_z**2 * variance or variance <= 0:
                        continue
                    z, coupling = abs(score) / math.sqrt(variance), abs(score) / sensitivity
                    if coupling < (min_coupling if z > significant_z else min_tentative_coupling):
                        continue
                    low, high = 0, len(keys) - 1
                    while low < high:
                        middle = (low + high) // 2
                        if keys[middle] < a << 32 | b:
                            low = middle + 1
                        else:
                            high = middle
                    if keys[low] != a << 32 | b or z > reopening_z[low]:
                        _insert_partner(partners[a], partner_z[a], b, z)
                        _insert_partner(partners[b], partner_z[b], a, z)


@inner_kernel
def _insert_partner(partners: Ints, partner_z: Floats, partner: int, z: float) -> None:
    """Insert into a row sorted by z. Ties go to the lower site, whatever the insertion order."""
    for k in range(len(partner_z)):
        if z > partner_z[k] or (z == partner_z[k] and partner < partners[k]):
            partners[k], partner = partner, partners[k]
            partner_z[k], z = z, partner_z[k]


@kernel
def standardize_scores(
    totals: Singles, sites: Ints, starts: Ints, statistics: Floats, min_variance: float
) -> Singles:
    """Return the z and the coupling's standard error for each pair in chunks of rows.

    ``totals[k]`` has the pairs of ``sites[k]`` with consecutive partners from ``starts[k]``.
    """
    chunk_count, side = totals.shape
    result = np.zeros((2, chunk_count, side), np.float32)
    for chunk in range(chunk_count):
        a, start = np.uint64(sites[chunk]), np.uint64(starts[chunk])
        row, z, errors = totals[chunk], result[0, chunk], result[1, chunk]
        for k in range(np.uint64(max(min(side, statistics.shape[1] - starts[chunk]), 0))):
            score, variance, sensitivity = _centre_score(row[k], statistics, a, start + k)
            error, is_valid = math.sqrt(variance + min_variance), (variance > 0) & (start + k != a)
            z[k] = score / error if is_valid else 0.0
            errors[k] = error / sensitivity if is_valid else 0.0
    return result
