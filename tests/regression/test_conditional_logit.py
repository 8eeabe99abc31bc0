"""The conditional logistic regression of flips against matched controls."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from streamising.regression.seasonality.conditional_logit import (
    RIDGE,
    build_matched_sets,
    fit_logit,
    fit_null_logit,
)


def test_the_matched_fit_agrees_with_a_general_optimiser():
    rng = np.random.default_rng(3)
    states = rng.random((400, 5, 3)) < [[[0.7, 0.3, 0.1]] + [[0.3, 0.3, 0.2]] * 4]
    matched_configs = states @ [2, 4, 8]
    matched_configs[::3, 3:] = -1

    def compute_loss(log_ratios):
        log_rates = np.where(matched_configs >= 0, states @ log_ratios, -np.inf)
        penalty = RIDGE * log_ratios @ log_ratios / 2
        return (logsumexp(log_rates, axis=1) - log_rates[:, 0]).sum() + penalty

    sets = build_matched_sets(matched_configs, 0)
    full_fit, reference = fit_logit(sets, np.zeros(3), -1), minimize(compute_loss, np.zeros(3))
    assert full_fit.log_ratios == pytest.approx(reference.x, abs=2e-3)
    for column in range(3):
        null_fit = minimize(lambda rest, k=column: compute_loss(np.insert(rest, k, 0)), np.zeros(2))
        gain = fit_null_logit(sets, full_fit, column)[0]
        assert gain == pytest.approx(null_fit.fun - reference.fun, abs=0.05)
