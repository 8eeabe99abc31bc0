"""The likelihood of one site's flips given its count table, and its maximisation.

With x the site's state and H = h + Σ A_j x_j, the flip rate is

    log rate = clock − x H − log cosh(k (H + shift)) / k − log 2

Every sharpness k is reversible for the same Ising law: k = 1 is Glauber and a large k Metropolis.
``theta`` is [clock, shift, h, A_1, ...]. Bit j of a configuration is covariate j, and bit 0 is x.
The clock is relative to the site's mean flip rate, so the fit is independent of the time unit.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.numerics.jit import inner_kernel, kernel, scalar_kernel
from streamising.numerics.simd import exp, log1p
from streamising.regression import design_matrix, tuning
from streamising.regression.design_matrix import compute_linear_predictor, invert_with_ridge
from streamising.regression.tables import DWELL, FLIPS, TIED, CountTable
from streamising.regression.tuning import COUPLING_RIDGE

CLOCK, SHIFT, FIELD = range(3)
# A ridge this large fixes its parameter at zero.
_FIXED_RIDGE = 1e15
_LOG_2, _MAX_FIELD = math.log(2), 100.0


class RateLink(NamedTuple):
    """A link function from the local field H to the flip rate."""

    sharpness: float
    shifted: bool = False
    """Whether turning on and turning off are proposed at different rates."""
    dwell_only: bool = False
    """Fit the fraction of time spent on, which coarse timestamps do not bias, and not the flips."""


class Fit(NamedTuple):
    theta: Floats
    covariance: Floats
    information: Floats
    """The Fisher information, excluding the prior."""
    log_likelihood: float


class TableTotals(NamedTuple):
    flips: float
    dwell: float
    on_dwell: float
    tied: float


@kernel
def compute_totals(table: CountTable) -> TableTotals:
    flips = dwell = on_dwell = tied = 0.0
    for cell in range(len(table.configs)):
        flips += table.counts[cell, FLIPS]
        dwell += table.counts[cell, DWELL]
        on_dwell += table.counts[cell, DWELL] * (table.configs[cell] & 1)
        tied += table.counts[cell, TIED]
    if not 1e-12 * dwell < on_dwell < (1 - 1e-12) * dwell:
        flips = 0.0  # pulses of zero duration would make the field estimate diverge
    return TableTotals(flips, dwell, on_dwell, tied)


@scalar_kernel
def _compute_decay(shifted_field: float, sharpness: float) -> float:
    return exp(-2 * sharpness * min(abs(shifted_field), _MAX_FIELD))


@scalar_kernel
def _compute_log_rate(
    spin: float, field: float, shift: float, sharpness: float, decay: float
) -> tuple[float, float]:
    """Return the log rate for a clock of 1, and tanh(k (H + shift))."""
    magnitude = min(abs(field + shift), _MAX_FIELD)
    tanh = math.copysign((1 - decay) / (1 + decay), field + shift)
    log_cosh = magnitude + (log1p(decay) - _LOG_2) / sharpness
    return spin * (shift - math.copysign(magnitude, field + shift)) - log_cosh - _LOG_2, tanh


@kernel
def compute_relative_rate(
    spin: float, field: float, shift: float, sharpness: float
) -> tuple[float, float]:
    """Return the flip rate for a clock of 1, and tanh(k (H + shift)) for its derivatives."""
    decay = _compute_decay(field + shift, sharpness)
    log_rate, tanh = _compute_log_rate(spin, field, shift, sharpness, decay)
    return exp(log_rate), tanh


@kernel
def compute_rates(
    configs: Ints, theta: Floats, sharpness: float, clock: float
) -> tuple[Floats, Floats, Floats]:
    """Return each configuration's flip rate, slope d(log rate)/dH and log rate for a clock of 1."""
    # ``log_rates`` first holds H, and ``rates`` the decay. One series per loop is twice as fast.
    log_rates, shift = compute_linear_predictor(configs, theta[FIELD:]), theta[SHIFT]
    rates, slopes = np.empty(len(configs)), np.empty(len(configs))
    for cell in range(len(configs)):
        rates[cell] = _compute_decay(log_rates[cell] + shift, sharpness)
    for cell in range(len(configs)):
        spin, field = 1.0 if configs[cell] & 1 else -1.0, log_rates[cell]
        log_rates[cell], tanh = _compute_log_rate(spin, field, shift, sharpness, rates[cell])
        slopes[cell] = -spin - tanh
    for cell in range(len(configs)):
        rates[cell] = clock * exp(log_rates[cell])
    return rates, slopes, log_rates


@kernel
def compute_clock(theta: Floats, totals: TableTotals) -> float:
    return math.exp(theta[CLOCK]) * totals.flips / totals.dwell if totals.dwell > 0 else 0.0


def compute_rates_and_slopes(
    table: CountTable, theta: Floats, link: RateLink
) -> tuple[Floats, Floats]:
    clock = compute_clock(theta, compute_totals(table))
    return compute_rates(table.configs, theta, link.sharpness, clock)[:2]


@kernel
def estimate_sample_rate(totals: TableTotals) -> float:
    """Estimate the independent samples of the state per unit time, for one direction of a pair."""
    on_fraction = totals.on_dwell / totals.dwell
    return totals.flips / totals.dwell / max(4 * on_fraction * (1 - on_fraction), 1e-6)


@inner_kernel
def evaluate_likelihood(
    table: CountTable,
    theta: Floats,
    link: RateLink,
    totals: TableTotals,
    score: Floats,
    information: Floats,
) -> float:
    """Return the log-likelihood. Write its gradient to ``score``, and fill ``information``."""
    (configs, counts), clock = table, compute_clock(theta, totals)
    rates, slopes, log_rates = compute_rates(configs, theta, link.sharpness, clock)
    fields = compute_linear_predictor(configs[: len(configs) * link.dwell_only], theta[FIELD:])
    sample_rate, log_clock = estimate_sample_rate(totals), theta[CLOCK]
    # For each cell: the score of H, and the information of H with the clock, the shift and H.
    terms = np.empty((len(configs), 4))
    log_likelihood = clock_score = shift_score = 0.0
    clock_information = shift_information = cross_information = 0.0
    for cell in range(len(configs)):
        flips, dwell = counts[cell, FLIPS], max(counts[cell, DWELL], 0.0)
        spin, slope = 2.0 * (configs[cell] & 1) - 1, slopes[cell]
        tanh = -spin - slope
        if link.dwell_only:
            # The probability of a state equals the Glauber rate of leaving the opposite state.
            log_likelihood += sample_rate * dwell * (log_rates[cell] + 2 * spin * fields[cell])
            terms[cell, 0], terms[cell, 1] = sample_rate * dwell * (spin - tanh), 0.0
            terms[cell, 2], terms[cell, 3] = 0.0, sample_rate * dwell * (1 - tanh * tanh)
            continue
        expected = rates[cell] * dwell
        log_likelihood += flips * (log_clock + log_rates[cell]) - expected
        terms[cell, 0], terms[cell, 1] = slope * (flips - expected), slope * expected
        terms[cell, 2], terms[cell, 3] = -slope * tanh * expected, slope * slope * expected
        clock_score += flips - expected
        shift_score -= tanh * (flips - expected)
        clock_information += expected
        shift_information += tanh * tanh * expected
        cross_information -= tanh * expected

    width = len(theta) - FIELD
    sums, products = design_matrix.compute_moments(configs, terms, width)
    for bit in range(width):
        column = FIELD + bit
        score[column] = sums[bit, 0]
        information[column, CLOCK] = information[CLOCK, column] = sums[bit, 1]
        information[column, SHIFT] = information[SHIFT, column] = sums[bit, 2]
        for j in range(width):
            information[column, FIELD + j] = products[bit, j]
    score[CLOCK], score[SHIFT] = clock_score, shift_score
    information[CLOCK, CLOCK], information[SHIFT, SHIFT] = clock_information, shift_information
    information[CLOCK, SHIFT] = information[SHIFT, CLOCK] = cross_information
    return log_likelihood


@kernel
def fit_model(table: CountTable, initial_theta: Floats, link: RateLink, excluded: int) -> Fit:
    """Run Fisher scoring. Covariate ``excluded`` (from 1; 0 for none) gets a coupling of zero."""
    size, totals = len(initial_theta), compute_totals(table)
    theta, ridge = np.empty(size), np.empty(size)
    for k in range(size):
        theta[k], ridge[k] = initial_theta[k], COUPLING_RIDGE
    ridge[CLOCK] = ridge[FIELD] = tuning.WEAK_RIDGE
    if not link.shifted:
        theta[SHIFT], ridge[SHIFT] = 0.0, _FIXED_RIDGE
    if excluded:
        theta[FIELD + excluded], ridge[FIELD + excluded] = 0.0, _FIXED_RIDGE
    score, step, information = np.zeros(size), np.zeros(size), np.zeros((size, size))
    if totals.flips <= 0 or totals.dwell <= 0:
        return Fit(step, invert_with_ridge(information, ridge), information, 0.0)

    covariance, best_objective = np.zeros((size, size)), -np.inf
    for _ in range(tuning.MAX_ITERATIONS):
        objective = evaluate_likelihood(table, theta, link, totals, score, information)
        for k in range(size):
            objective -= ridge[k] * theta[k] ** 2 / 2
            score[k] -= ridge[k] * theta[k]
        if not objective >= best_objective:
            if objective > best_objective - tuning.CONVERGENCE_TOLERANCE:
                break
            for k in range(size):
                step[k] /= 2
                theta[k] -= step[k]
            continue
        gain, best_objective = objective - best_objective, objective
        covariance = invert_with_ridge(information, ridge)
        predicted_gain = max_step = 0.0
        for k in range(size):
            step[k] = design_matrix.dot(covariance[k], score) * (ridge[k] < _FIXED_RIDGE)
            predicted_gain += step[k] * score[k] / 2
            max_step = max(max_step, abs(step[k]))
        if gain < tuning.CONVERGENCE_TOLERANCE:
            break
        for k in range(size):
            step[k] /= max(max_step, 1.0)
            theta[k] += step[k]
        if predicted_gain < tuning.CONVERGENCE_TOLERANCE:
            best_objective += predicted_gain
            break
    if not link.shifted:
        theta[SHIFT] = 0.0
    return Fit(theta, covariance, information, best_objective)


@kernel
def fit_null_model(table: CountTable, full: Fit, link: RateLink, covariate: int) -> Fit:
    """Fit with the coupling of ``covariate`` at zero, from the optimum that ``full`` predicts."""
    column, theta = FIELD + covariate, np.empty(len(full.theta))
    coupling, variance = full.theta[column], full.covariance[column, column]
    gradient = coupling / variance
    for k in range(len(theta)):
        theta[k] = full.theta[k] - max(-1.0, min(1.0, full.covariance[k, column] * gradient))
    if variance * tuning.MIN_QUADRATIC_INFORMATION < 1 and abs(coupling) < 0.3:
        loss = gradient * coupling / 2
        return Fit(theta, full.covariance, full.information, full.log_likelihood - loss)
    return fit_model(table, theta, link, covariate)


@inner_kernel
def _compute_wald_evidence(full: Fit, covariate: int) -> tuple[float, float]:
    """Return a coupling's score and information at zero, from the curvature at the optimum."""
    variance = full.covariance[FIELD + covariate, FIELD + covariate]
    return full.theta[FIELD + covariate] / variance, max(1 / variance - COUPLING_RIDGE, 0.0)


@kernel
def compute_ratio_evidence(full: Fit, null: Fit, covariate: int) -> tuple[float, float]:
    """Return score and information from the parabola through both fits: valid for rare events."""
    coupling = full.theta[FIELD + covariate]
    deviance = 2 * (full.log_likelihood - null.log_likelihood)
    if abs(coupling) < 1e-3 or deviance < 1:
        score, information = _compute_wald_evidence(full, covariate)
        shrinkage = min(1.0, 1 / max(score * coupling, 1e-9))
        return score * shrinkage, information * shrinkage
    return deviance / coupling, max(deviance / coupling**2 - COUPLING_RIDGE, 0.0)


@inner_kernel
def compute_covariate_evidence(
    table: CountTable, full: Fit, link: RateLink, covariate: int
) -> tuple[float, float]:
    """Return score and information, fitting the null model only where Wald's are inaccurate."""
    score, information = _compute_wald_evidence(full, covariate)
    if information < tuning.MIN_QUADRATIC_INFORMATION and abs(full.theta[FIELD + covariate]) > 0.5:
        return compute_ratio_evidence(full, fit_null_model(table, full, link, covariate), covariate)
    return score, information


@kernel
def compute_clock_and_variance(
    table: CountTable, theta: Floats, link: RateLink
) -> tuple[float, float]:
    """Return the clock that matches the flip count, and the mean conditional variance of x."""
    rates = compute_rates(table.configs, theta, link.sharpness, 1.0)[0]
    variances = compute_linear_predictor(table.configs, theta[FIELD:])
    for cell in range(len(rates)):
        decay = exp(-2 * abs(variances[cell]))
        variances[cell] = 4 * decay / (1 + decay) ** 2
    totals, expected, variance_sum = compute_totals(table), 0.0, 0.0
    for cell in range(len(rates)):
        dwell = max(table.counts[cell, DWELL], 0.0)
        expected += dwell * rates[cell]
        variance_sum += dwell * variances[cell]
    if totals.flips <= 0 or expected <= 0:
        return 0.0, 0.0
    return totals.flips / expected, variance_sum / totals.dwell


@kernel
def residualize_column(information: Floats, width: int, covariate: int) -> Floats:
    """Return the coefficients of the residual of a covariate's column, after regression on the
    field and the other couplings. Those are the last ``width`` parameters.
    """
    ridge, coefficients = np.empty(width), np.empty(width)
    for k in range(width):
        ridge[k] = COUPLING_RIDGE if k else tuning.WEAK_RIDGE
    inverse = invert_with_ridge(information, ridge)
    for k in range(width):
        coefficients[k] = inverse[k, covariate] / inverse[covariate, covariate]
    return coefficients
