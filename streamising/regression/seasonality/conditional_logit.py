"""Conditional logistic regression of each flip (the case) against its matched controls.

Each covariate that is on multiplies the flip rate by its own ratio. Any factor that a case shares
with its controls cancels.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.simd import add_row, add_signs, exp, pad_width
from streamising.regression.block_variance import compute_block_variance
from streamising.regression.design_matrix import (
    compute_linear_predictor,
    compute_moments,
    dot,
    find_distinct,
    invert_with_ridge,
)
from streamising.regression.tuning import (
    LOG_RATIO_PRIOR_SCALE,
    LOGIT_BLOCK_Z_SLACK,
    LOGIT_TOLERANCE,
    MAX_APPROXIMATE_REFIT_GAIN,
    MAX_ITERATIONS,
    MAX_LOGIT_STEP,
    MAX_NULL_ADJUSTMENT,
    MAX_PRIOR_VARIANCE_FRACTION,
)

RIDGE = 1 / LOG_RATIO_PRIOR_SCALE**2
_FIXED_RIDGE = 1e15  # holds a coefficient at its initial value


class CovariateEffect(NamedTuple):
    """One covariate's log rate ratio, its standard error, and its robust z, which is unsigned."""

    log_ratio: float = 0.0
    error: float = math.inf
    z: float = 0.0


class MatchedSets(NamedTuple):
    """The cells of each case and its controls. A set with only one configuration is omitted."""

    offsets: Ints
    """Set k has the rows ``offsets[k]:offsets[k + 1]``. The first has the cell of its case."""
    cells: Codes
    weights: Floats
    """The number of observations that each row represents."""
    configs: Ints
    """The configuration of each cell, with covariate k at bit k + 1."""
    discordant_masks: Ints
    """For each set, the bits of the covariates that vary within it."""


class LogitFit(NamedTuple):
    log_ratios: Floats
    covariance: Floats
    log_likelihood: float
    probabilities: Floats
    """For each row, the fitted probability that it is the case of its set."""


@kernel
def build_matched_sets(matched_configs: Ints, state: int) -> MatchedSets:
    """Build the sets of the flips out of ``state``.

    A row of ``matched_configs`` has the case's configuration, then the controls', padded with −1.
    """
    offsets = np.zeros(len(matched_configs) + 1, np.int64)
    row_configs = np.empty(matched_configs.size + 1, np.int64)
    weights, set_count = np.empty(matched_configs.size + 1), 0
    for case in range(len(matched_configs)):
        if matched_configs[case, 0] & 1 != state:
            continue
        # Controls are ordered by their distance in time, so equal ones are mostly adjacent.
        row = case_row = offsets[set_count]
        row_configs[row], weights[row] = matched_configs[case, 0] & ~1, 0.0
        for column in range(matched_configs.shape[1]):
            if matched_configs[case, column] < 0:
                break
            config = matched_configs[case, column] & ~1
            row_configs[row + 1], weights[row + 1] = config, 0.0
            row += (config != row_configs[case_row]) & (config != row_configs[row])
            weights[case_row if config == row_configs[case_row] else row] += 1
        offsets[set_count + 1] = row + 1
        set_count += row > case_row
    configs, cells = find_distinct(row_configs[: offsets[set_count]], 63)
    discordant_masks = np.zeros(set_count, np.int64)
    for case in range(set_count):
        for row in range(offsets[case] + 1, offsets[case + 1]):
            discordant_masks[case] |= configs[cells[row]] ^ configs[cells[offsets[case]]]
    return MatchedSets(offsets[: set_count + 1], cells, weights, configs, discordant_masks)


@inner_kernel
def _compute_cell_predictors(sets: MatchedSets, coefficients: Floats) -> Floats:
    """Return each cell's sum of the ``coefficients`` of covariates that are on, less a constant."""
    spin_coefficients = np.zeros(len(coefficients) + 1)
    for k in range(len(coefficients)):
        spin_coefficients[k + 1] = coefficients[k] / 2
    return compute_linear_predictor(sets.configs, spin_coefficients)


@inner_kernel
def _evaluate_posterior(
    sets: MatchedSets, log_ratios: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """Return the log posterior, its gradient, the rows' probabilities p, and Σ p · x xᵀ."""
    offsets, cells, weights, configs, _ = sets
    rates, probabilities = _compute_cell_predictors(sets, log_ratios), np.empty(len(cells))
    for cell in range(len(rates)):
        rates[cell] = exp(rates[cell])
    terms, log_posterior = np.zeros((len(configs), 4)), -RIDGE * dot(log_ratios, log_ratios) / 2
    for case in range(len(offsets) - 1):
        start, end, total_rate = np.uint32(offsets[case]), np.uint32(offsets[case + 1]), 0.0
        for row in range(start, end):
            probabilities[row] = weights[row] * rates[np.uint32(cells[row])]
            total_rate += probabilities[row]
        scale = 1 / total_rate
        log_posterior += math.log(rates[cells[start]] * scale)
        terms[cells[start], 0] += 1
        for row in range(start, end):
            probabilities[row] *= scale
            terms[np.uint32(cells[row]), 3] += probabilities[row]
    first_moments, second_moments = compute_moments(configs, terms, len(log_ratios) + 1)
    gradient = np.empty(len(log_ratios))
    for k in range(len(gradient)):
        score = (first_moments[k + 1, 0] - first_moments[k + 1, 3]) / 2
        gradient[k] = score - RIDGE * log_ratios[k]
    return log_posterior, gradient, probabilities, second_moments


@inner_kernel
def _convert_to_information(sets: MatchedSets, probabilities: Floats, moments: Floats) -> None:
    """Centre the second ``moments`` within each set, and rescale them from ±1 to 0/1, in place."""
    offsets, cells, _, configs, _ = sets
    width = len(moments)
    mean, mean_products = np.zeros((1, pad_width(width))), np.zeros((width, pad_width(width)))
    for case in range(len(offsets) - 1):
        for row in range(np.uint32(offsets[case]), np.uint32(offsets[case + 1])):
            add_signs(mean, 0, configs[np.uint32(cells[row])], probabilities[row])
        for bit in range(width):
            add_row(mean_products, bit, mean, 0, mean[0, bit])
        add_row(mean, 0, mean, 0, -1.0)
    for bit in range(width):
        for column in range(width):
            moments[bit, column] = (moments[bit, column] - mean_products[bit, column]) / 4


@kernel
def fit_logit(sets: MatchedSets, initial: Floats, fixed_covariate: int) -> LogitFit:
    """Maximize the posterior by Newton's method.

    ``fixed_covariate``, unless it is −1, keeps its value in ``initial``.
    """
    size = len(initial)
    log_ratios, step, ridge = np.empty(size), np.zeros(size), np.empty(size)
    for k in range(size):
        log_ratios[k], ridge[k] = initial[k], _FIXED_RIDGE if k == fixed_covariate else RIDGE
    best_value, predicted_gain = -np.inf, 0.0
    covariance, probabilities = np.zeros((size, size)), step
    for _ in range(MAX_ITERATIONS):
        value, gradient, probabilities, information = _evaluate_posterior(sets, log_ratios)
        if value < best_value - 1e-6:
            for k in range(size):
                step[k] /= 2
                log_ratios[k] -= step[k]
            continue
        _convert_to_information(sets, probabilities, information)
        best_value, covariance = value, invert_with_ridge(information, ridge)
        step_norm = MAX_LOGIT_STEP
        for k in range(size):
            step[k] = dot(covariance[k], gradient)
            step_norm = max(step_norm, abs(step[k]))
        predicted_gain = dot(step, gradient) / 2
        for k in range(size):
            step[k] *= 1.0 if predicted_gain < LOGIT_TOLERANCE else MAX_LOGIT_STEP / step_norm
            log_ratios[k] += step[k]
        if predicted_gain < LOGIT_TOLERANCE:
            break
    return LogitFit(log_ratios, covariance, best_value + predicted_gain, probabilities)


@kernel
def fit_null_logit(sets: MatchedSets, full_fit: LogitFit, covariate: int) -> tuple[float, Floats]:
    """Return the log likelihood that ``covariate`` adds, and the rows' probabilities without it."""
    covariance, null_ratios = full_fit.covariance, np.empty(len(full_fit.log_ratios))
    variance = covariance[covariate, covariate]
    for k in range(len(null_ratios)):
        adjustment = covariance[covariate, k] / variance * full_fit.log_ratios[covariate]
        adjustment = max(-MAX_NULL_ADJUSTMENT, min(MAX_NULL_ADJUSTMENT, adjustment))
        null_ratios[k] = full_fit.log_ratios[k] - adjustment
    null_ratios[covariate] = 0.0
    value, gradient, probabilities, _ = _evaluate_posterior(sets, null_ratios)
    # The curvature of the full fit approximates a refit of the other covariates.
    refit_gain = -(dot(covariance[covariate], gradient) ** 2) / variance / 2
    for k in range(len(null_ratios)):
        refit_gain += gradient[k] * dot(covariance[k], gradient) / 2
    value += refit_gain
    if refit_gain > MAX_APPROXIMATE_REFIT_GAIN:
        _, _, value, probabilities = fit_logit(sets, null_ratios, covariate)
    return full_fit.log_likelihood - value, probabilities


@inner_kernel
def _compute_block_scores(
    sets: MatchedSets, probabilities: Floats, effects: Floats, covariate: int
) -> Floats:
    """Return the score of the cells' ``effects``: a block per set in which ``covariate`` varies."""
    offsets, cells, _, _, discordant_masks = sets
    block_scores, block_count = np.zeros(len(discordant_masks) + 1), 0
    for case in range(len(discordant_masks)):
        case_effect, score = effects[cells[offsets[case]]], 0.0
        for row in range(np.uint32(offsets[case] + 1), np.uint32(offsets[case + 1])):
            score += probabilities[row] * (case_effect - effects[np.uint32(cells[row])])
        block_count += discordant_masks[case] >> covariate + 1 & 1
        block_scores[max(block_count - 1, 0)] += score
    return block_scores[: max(block_count, 1)]


@kernel
def estimate_effect(
    matched_configs: Ints, state: int, covariate_count: int, covariate: int
) -> CovariateEffect:
    """Estimate the effect of ``covariate`` on the rate of leaving ``state``."""
    sets = build_matched_sets(matched_configs, state)
    full_fit = fit_logit(sets, np.zeros(covariate_count), -1)
    variance = full_fit.covariance[covariate, covariate]
    if variance * RIDGE > MAX_PRIOR_VARIANCE_FRACTION:
        return CovariateEffect(0.0, np.inf, 0.0)
    gain, null_probabilities = fit_null_logit(sets, full_fit, covariate)
    effects = _compute_cell_predictors(sets, full_fit.covariance[covariate])
    null_scores = _compute_block_scores(sets, null_probabilities, effects, covariate)
    fitted_scores = _compute_block_scores(sets, full_fit.probabilities, effects, covariate)
    error = math.sqrt(max(variance, compute_block_variance(fitted_scores)[1]))
    model_z, block_z = math.sqrt(max(2 * gain, 0.0)), compute_block_variance(null_scores)[0]
    robust_z = min(model_z, block_z + LOGIT_BLOCK_Z_SLACK)
    return CovariateEffect(full_fit.log_ratios[covariate], error, robust_z)
