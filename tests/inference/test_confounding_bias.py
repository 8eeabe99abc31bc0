"""The kernel of the confounding bias, against a direct evaluation of its sum."""

import math

import numpy as np
import pytest

from streamising.inference import tuning
from streamising.inference.confounding_bias import PendingEdges, accumulate_bias
from streamising.screening.pair_screen import ScoreRows

SITE_COUNT, COUPLING, ERROR_FACTOR = 48, -0.5, 1.2
COVARIATE, COVARIATE_COUPLING = 20, 0.3


def compute_posterior_odds(z, partner_count):
    variance = 1 + tuning.CONFOUNDER_SQUARED_Z
    likelihood_ratio = np.exp(z * z / 2 * (1 - 1 / variance)) / math.sqrt(variance)
    return tuning.CONFOUNDER_COUNT / partner_count * likelihood_ratio


def compute_expected_bias(z, errors, partner_count, min_odds):
    """The pair is sites 0 and 1, and only site 0 has a further covariate."""
    z, errors, bias = z / ERROR_FACTOR, errors * ERROR_FACTOR, 0.0
    for direction in (1, -1):
        rotated = (z[0] - direction * z[1]) / math.sqrt(2 + direction * math.tanh(-COUPLING))
        odds = compute_posterior_odds(rotated, partner_count)
        terms = errors.prod(axis=0) / 2 * np.minimum(rotated**2, 16) * odds / (1 + odds)
        bias += direction * np.delete(terms * (odds > min_odds), [0, 1, COVARIATE]).sum()
    odds = compute_posterior_odds(z[1, COVARIATE], partner_count)
    estimate = z[1, COVARIATE] * errors[1, COVARIATE] * odds / (1 + odds)
    return bias - math.tanh(COVARIATE_COUPLING) * estimate / 2


@pytest.mark.parametrize("width", [1, 16, SITE_COUNT])
@pytest.mark.parametrize(
    ("partner_count", "min_odds"), [(SITE_COUNT, 0.0), (5000, tuning.MIN_CONFOUNDER_ODDS)]
)
def test_the_bias_is_the_sum_over_common_partners(width, partner_count, min_odds):
    rng = np.random.default_rng(0)
    values = np.array([rng.normal(0, 3, (2, SITE_COUNT)), rng.uniform(0.02, 0.1, (2, SITE_COUNT))])
    values = values.astype(np.float32)
    values[:, 0, 5:9] = values[:, 1, 30:35] = 0.0  # pairs that are not listed have no chunk
    is_listed = values[1].reshape(2, -1, width).any(axis=2)
    sites, chunks = np.nonzero(is_listed)
    chunk_values = np.ascontiguousarray(values.reshape(2, 2, -1, width)[:, sites, chunks])
    rows = ScoreRows(sites, chunks * width, chunk_values)
    edges = PendingEdges(np.array([[0, 1]]), np.array([COUPLING]), np.array([ERROR_FACTOR]))
    coefficients = np.array([0.0, COUPLING, COVARIATE_COUPLING, 0.0, COUPLING])
    active_sets = np.array([0, 3, 5]), np.array([0, 1, COVARIATE, 1, 0]), coefficients
    biases, chunk_offsets = np.zeros(1), np.searchsorted(sites, np.arange(SITE_COUNT + 1))
    partner_counts = np.full(SITE_COUNT, partner_count)
    accumulate_bias(edges, rows, active_sets, partner_counts, chunk_offsets, biases)
    expected = compute_expected_bias(*values.astype(float), partner_count, min_odds)
    assert biases[0] == pytest.approx(expected, rel=1e-4)
