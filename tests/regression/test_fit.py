"""Compares the fit and the evidence with SciPy and with direct formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from streamising.regression import design_matrix, evidence, fit, tuning
from streamising.regression.block_variance import convert_t_to_z
from streamising.regression.site_model import LINKS, RATE_LINKS
from streamising.regression.tables import CountTable

CONFIGS = np.random.default_rng(0).permutation(16)
SPINS = 2.0 * (CONFIGS[:, None] >> np.arange(4) & 1) - 1


def compute_log_rates(theta, sharpness):
    clock, shift, field, *couplings = theta
    local_field = field + SPINS[:, 1:] @ couplings
    log_cosh = np.log(np.cosh(sharpness * (local_field + shift))) / sharpness
    return clock - SPINS[:, 0] * local_field - log_cosh - np.log(2)


def sample_table(link, dwell_scale):
    rng = np.random.default_rng(1)
    dwell = rng.uniform(1, 2, 16) * dwell_scale
    true_theta = [0.3, 0.4 * link.shifted, 0.2, 0.7, -0.6, 0.0]
    flips = rng.poisson(np.exp(compute_log_rates(true_theta, link.sharpness)) * dwell)
    return CountTable(CONFIGS, np.column_stack([flips, dwell, np.zeros(16)]))


def fit_with_scipy(table, link, excluded=0):
    flips, dwell, _ = table.counts.T
    is_free = np.array([True, link.shifted, True, *(k != excluded for k in (1, 2, 3))])

    def compute_loss(theta):
        log_rates = compute_log_rates(theta * is_free, link.sharpness)
        expected = np.exp(log_rates) * dwell * flips.sum() / dwell.sum()
        return np.sum(expected - flips * log_rates) + theta**2 @ [0.01, 1, 0.01, 1, 1, 1] / 2

    return optimize.minimize(compute_loss, np.zeros(6), method="BFGS")


@pytest.mark.parametrize("name", RATE_LINKS)
def test_fit_agrees_with_scipy(name):
    link = LINKS[name]
    table = sample_table(link, 300)
    result, expected = fit.fit_model(table, np.zeros(6), link, 0), fit_with_scipy(table, link)
    errors = np.sqrt(np.diag(result.covariance))
    assert result.log_likelihood == pytest.approx(-expected.fun, abs=0.05)
    assert np.all(np.abs(result.theta - expected.x) <= 0.3 * errors + 1e-5)


def test_evidence_with_few_flips_is_the_likelihood_ratio():
    link = LINKS["glauber"]
    table = sample_table(link, 6)
    full = fit.fit_model(table, np.zeros(6), link, 0)
    null = fit.fit_null_model(table, full, link, 1)
    score, information = fit.compute_ratio_evidence(full, null, 1)
    gain = fit_with_scipy(table, link, excluded=1).fun - fit_with_scipy(table, link).fun
    assert score**2 / (information + 1) / 2 == pytest.approx(gain, abs=0.05)


def test_sums_by_parts_equal_matrix_products():
    rng = np.random.default_rng(2)
    configs, terms = rng.integers(0, 2**61, 200), rng.normal(size=(200, 4))
    design = 2.0 * ((configs | 1)[:, None] >> np.arange(61) & 1) - 1
    sums, products = design_matrix.compute_moments(configs, terms, 61)
    weights = rng.normal(size=61)
    assert_allclose(sums, design.T @ terms, atol=1e-9)
    assert_allclose(products, design.T * terms[:, -1] @ design, atol=1e-9)
    predictors = design_matrix.compute_linear_predictor(configs, weights)
    assert_allclose(predictors, design @ weights, atol=1e-9)


def test_log_evidence_is_the_likelihood_averaged_over_the_prior():
    def integrand(coupling):
        prior = stats.norm.pdf(coupling, scale=tuning.PRIOR_SCALE)
        return np.exp(20 * coupling - 50 * coupling**2 / 2) * prior

    expected = np.log(integrate.quad(integrand, -3, 3)[0])
    assert evidence.compute_log_evidence(20, 50) == pytest.approx(expected)


def test_intervals_hold_simultaneously_at_all_times():
    walks = np.random.default_rng(3).normal(size=(2000, 2000)).cumsum(axis=1) * np.sqrt(5)
    informations = 5.0 * np.arange(1, 2001)
    radii = np.array([evidence.compute_interval_radius(value, 0.05) for value in informations])
    miss_rate = (np.abs(walks / informations) > radii).any(axis=1).mean()
    assert 0.01 < miss_rate <= 0.05


@pytest.mark.parametrize("initial_count", [2, 10, 300])
def test_total_allocation_stays_within_alpha_as_sites_are_added(initial_count):
    def compute_levels(initial_count, site_count):
        return np.exp(-evidence.compute_log_thresholds(initial_count, site_count, 1.0))

    def sum_levels(initial_count, start, end):
        """Sum over each new site's pairs, at the threshold that applies when the site appears."""
        return sum(k * compute_levels(initial_count, k + 1)[k] for k in range(start, end))

    early, late = sum_levels(0, 1, initial_count), sum_levels(initial_count, initial_count, 3000)
    initial = np.arange(initial_count) @ compute_levels(initial_count, initial_count)
    assert 0.86 <= early + initial + late <= 1


@pytest.mark.parametrize("degrees_of_freedom", [5.0, 30.0, 1000.0])
@pytest.mark.parametrize("t_statistic", [-4.0, 0.0, 1.0, 6.0])
def test_t_to_z_preserves_the_tail_probability(t_statistic, degrees_of_freedom):
    expected = stats.norm.isf(stats.t.sf(t_statistic, degrees_of_freedom))
    assert convert_t_to_z(t_statistic, degrees_of_freedom) == pytest.approx(expected, rel=0.02)
