"""Short strata of a site's flips, each with a separate on-rate and off-rate.

Real sites burst, have fixed hold times and share slow drivers. All of those change the rates
between strata, so only contrasts within a stratum are used.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.simd import add_row, add_signs, pad_width
from streamising.regression.design_matrix import compute_moments
from streamising.regression.tuning import STRATUM_FLIPS


class Strata(NamedTuple):
    """A group is the segments of one stratum in which the site has one state."""

    group_indices: Codes
    flips: Floats
    """The flip count of each group."""
    expected: Floats
    """The expected flips of each segment, scaled so that each group's sum is its flip count."""
    dispersion: Floats
    """For each state, the variance of dwell times within groups, relative to the model's."""
    lack_of_fit_z: float
    """The largest z among the tests of that dispersion and of rate variation between groups."""


@kernel
def build_strata(segments: Segments, cell_indices: Codes, rates: Floats) -> Strata:
    capacity = 2 * (len(cell_indices) // STRATUM_FLIPS + 1)
    flips, exposure, squares = np.zeros(capacity), np.zeros(capacity), np.zeros(capacity)
    group_indices, expected = np.empty(len(cell_indices), np.int32), np.empty(len(cell_indices))
    flip_count, cumulative_hazard = 0, 0.0
    for k in range(len(cell_indices)):
        group = np.uint32(2 * (np.uint32(flip_count) // STRATUM_FLIPS) + (segments.configs[k] & 1))
        hazard = rates[np.uint32(cell_indices[k])] * segments.durations[k]
        flipped, cumulative_hazard = segments.flipped[k], cumulative_hazard + hazard
        group_indices[k], expected[k] = group, hazard
        exposure[group] += hazard
        flips[group] += flipped
        squares[group] += flipped * cumulative_hazard * cumulative_hazard
        cumulative_hazard *= 1 - flipped
        flip_count += flipped

    group_count = 2 * (flip_count // STRATUM_FLIPS + 1)
    scales, observed_variance, model_variance = np.zeros(group_count), np.zeros(2), np.zeros(2)
    deviance = degrees = 0.0
    for k in range(group_count):
        n = flips[k] = flips[k] * (exposure[k] > 1e-100)
        if n:
            scale = scales[k] = n / exposure[k]
            if k < group_count - 2:
                observed_variance[k & 1] += squares[k] * scale**2 - n
                model_variance[k & 1] += n * (n - 1) / (n + 1)
                deviance += 2 * n * (1 / scale - 1 + math.log(scale)) / (1 + 1 / (6 * n))
                degrees += 1
    for k in range(len(cell_indices)):
        expected[k] *= scales[np.uint32(group_indices[k])]

    # The cube root of a chi-square variable is close to normal.
    z = ((deviance / degrees) ** (1 / 3) - 1) * math.sqrt(4.5 * degrees) if degrees else 0.0
    dispersion = np.empty(2)
    for state in range(2):
        dispersion[state] = 1.0
        if model_variance[state]:
            dispersion[state] = max(observed_variance[state] / model_variance[state], 1e-3)
            z = max(z, abs(math.log(dispersion[state])) * math.sqrt(model_variance[state] / 3))
    return Strata(group_indices, flips[:group_count], expected, dispersion, z)


@inner_kernel
def compute_stratified_score(
    segments: Segments, cells: Codes, strata: Strata, configs: Ints, slopes: Floats, width: int
) -> tuple[Floats, Floats]:
    """Return the score of the field and couplings, and their information with the groups' rates
    profiled out. ``cells`` has each segment's index into ``configs`` and ``slopes``.
    """
    terms = np.zeros((len(slopes), 4))
    group_sums, correction = np.zeros((2, pad_width(width))), np.zeros((width, pad_width(width)))
    for k in range(len(cells)):
        group, cell = np.uint32(strata.group_indices[k]), np.uint32(cells[k])
        slope, expected = slopes[cell], strata.expected[k]
        terms[cell, 0] += slope * (segments.flipped[k] * (strata.flips[group] > 0) - expected)
        terms[cell, 3] += slope * slope * expected
        add_signs(group_sums, group & 1, segments.configs[k] | 1, slope * expected)
        if k + 1 == len(cells) or strata.group_indices[k + 1] >> 1 != group >> 1:
            for state in range(2):
                weight = 1 / max(strata.flips[group & ~1 | state], 1.0)
                for row in range(width):
                    add_row(correction, row, group_sums, state, group_sums[state, row] * weight)
                add_row(group_sums, state, group_sums, state, -1.0)
    sums, information = compute_moments(configs, terms, width)
    score = np.empty(width)
    for row in range(width):
        score[row] = sums[row, 0]
        for column in range(width):
            information[row, column] -= correction[row, column]
    return score, information


@kernel
def compute_contrasts(
    segments: Segments, cell_indices: Codes, strata: Strata, effects: Floats
) -> tuple[Floats, float, float]:
    """Return each segment's term in the score of ``effects`` on the log rate, the score's model
    variance, and the excess variance that the dispersion of dwell times implies.
    """
    means = np.zeros(len(strata.flips))
    for k in range(len(cell_indices)):
        effect = effects[np.uint32(cell_indices[k])]
        means[np.uint32(strata.group_indices[k])] += strata.expected[k] * effect
    for k in range(len(means)):
        means[k] /= max(strata.flips[k], 1.0)
    terms, off_variance, on_variance = np.empty(len(cell_indices)), 0.0, 0.0
    for k in range(len(cell_indices)):
        group = np.uint32(strata.group_indices[k])
        contrast = (effects[np.uint32(cell_indices[k])] - means[group]) * (strata.flips[group] > 0)
        terms[k] = contrast * (segments.flipped[k] - strata.expected[k])
        variance, state = contrast * contrast * strata.expected[k], group & 1
        off_variance += (1 - state) * variance
        on_variance += state * variance
    excess_variance = max(strata.dispersion[0] - 1, 0.0) * off_variance
    excess_variance += max(strata.dispersion[1] - 1, 0.0) * on_variance
    return terms, off_variance + on_variance, excess_variance
