"""The driver's posterior, against matrix exponentials and numerical derivatives."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm

from streamising.latent.sensor_noise import smooth_errors
from streamising.latent.smoother import Posterior, smooth_driver


def compute_log_likelihood(durations, exit_rates, total_rates, event_rates, jump_factors):
    vector = np.array([0.5, 0.5])
    for k, duration in enumerate(durations):
        generator = np.fliplr(np.diag(exit_rates[:, k] * jump_factors[:, k]))
        generator -= np.diag(exit_rates[:, k] + total_rates[:, k])
        vector = vector @ expm(generator * duration) * event_rates[:, k]
    return np.log(vector.sum())


@pytest.mark.parametrize("driver_rate", [1e-3, 1.0, 30.0])
def test_expected_counts_are_derivatives_of_the_exact_likelihood(driver_rate):
    rng = np.random.default_rng(0)
    durations = rng.exponential(1, 12) * (np.arange(12) != 4)
    exit_rates, total_rates, event_rates = rng.uniform(0.2, 3, (3, 2, 12))
    inputs = [durations, driver_rate * exit_rates, total_rates, event_rates, np.ones((2, 12))]
    posterior = Posterior(*smooth_driver(*inputs[:4]))
    log_likelihood = compute_log_likelihood(*inputs)
    assert posterior.log_likelihood == pytest.approx(log_likelihood)
    derivatives = -posterior.dwells, posterior.end_probabilities / event_rates, posterior.exits
    for argument, expected in enumerate(derivatives, 2):
        for index in np.ndindex(2, 12):
            shifted = [values.copy() for values in inputs]
            shifted[argument][index] += 1e-6
            slope = (compute_log_likelihood(*shifted) - log_likelihood) / 1e-6
            assert slope == pytest.approx(expected[index], abs=1e-4, rel=1e-3)


def test_the_posterior_of_sensor_errors_equals_a_sum_over_all_paths():
    hazards, true_rates, glitch_rates = np.random.default_rng(0).uniform(0.1, 2, (3, 4, 6))
    masks, sums = np.array([1, 2, 0, 1, 1, 2]), np.zeros((2, 4, 6))
    glitch_rates[:, masks == 0] = 0.0
    for first_state, *is_glitch in product(range(4), *[range(2)] * 6):
        states = np.bitwise_xor.accumulate([first_state, *(masks * is_glitch)[:-1]])
        cells = states, np.arange(6)
        rates = np.where(is_glitch, glitch_rates[cells], true_rates[cells])
        weight = np.prod(rates * np.exp(-hazards[cells])) / 4
        sums[0][cells] += weight
        sums[1][cells] += weight * np.array(is_glitch)
    log_likelihood, *posteriors = smooth_errors(hazards, true_rates, glitch_rates, masks)
    assert log_likelihood == pytest.approx(np.log(total := sums[0, :, 0].sum()))
    assert np.array(posteriors) == pytest.approx(sums / total)
