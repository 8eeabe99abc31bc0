"""The M step of stochastic EM: the parameters that best fit one draw of the true states."""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.denoising.neighbourhood_events import SampledPaths, tabulate_events
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.denoising.sampler import GibbsSampler, SweepResult
from streamising.denoising.tuning import PRIOR_EVENT_COUNTS
from streamising.numerics.jit import kernel
from streamising.regression.design_matrix import dot, invert_with_ridge
from streamising.regression.fit import CLOCK, FIELD, RateLink, compute_totals, fit_model

GLAUBER, METROPOLIS = RateLink(1.0), RateLink(50.0)


class IsingEstimate(NamedTuple):
    couplings: Floats  # per link, equal in both directions
    fields: Floats
    clocks: Floats
    directed_couplings: Floats  # per link, estimated from the flips of its own site only
    information: Floats  # the Fisher information of directed_couplings
    log_likelihood: float


def fit_ising(sampler: GibbsSampler, link: RateLink) -> IsingEstimate:
    network = sampler.network
    couplings, information = network.couplings, np.full(len(network.couplings), 1e-9)
    parameters = couplings.copy(), network.fields.copy(), network.clocks.copy()
    estimate = IsingEstimate(*parameters, couplings.copy(), information, 0.0)
    log_likelihood = _fit_sites(sampler.paths, network, link, estimate)
    return estimate._replace(log_likelihood=log_likelihood)


@kernel
def _fit_sites(
    paths: SampledPaths,
    network: NoisyNetwork,
    rate_link: RateLink,
    estimate: IsingEstimate,
) -> float:
    """Refine ``estimate`` in place, and return the log-likelihood."""
    couplings, fields, clocks, directed, information, log_likelihood = estimate
    # Per link: the change of its site's optimal log clock and field, per unit of coupling.
    slopes = np.zeros((len(couplings), FIELD + 1))
    # The regression's clock is relative to the mean flip rate and to the rate function's peak.
    peak_rate, offsets = 2 ** (1 / rate_link.sharpness - 1), network.offsets
    for site in range(len(fields)):
        first_link, degree = offsets[site], offsets[site + 1] - offsets[site]
        table = tabulate_events(paths, site)
        totals = compute_totals(table)
        if not totals.flips:
            continue
        clock_unit, theta = peak_rate * totals.flips / totals.dwell, np.zeros(FIELD + 1 + degree)
        theta[CLOCK] = math.log(clocks[site] / clock_unit) if clocks[site] else 1.0
        theta[FIELD] = fields[site]
        for k in range(degree):
            theta[FIELD + 1 + k] = couplings[first_link + k]
        # For a literal 0, Numba would compile the function again.
        fit = fit_model(table, theta, rate_link, np.int64(0))  # type: ignore[arg-type]
        fields[site], clocks[site] = fit.theta[FIELD], clock_unit * math.exp(fit.theta[CLOCK])
        log_likelihood += fit.log_likelihood
        precision = invert_with_ridge(fit.covariance, np.zeros(degree))
        for k in range(degree):
            link, column = first_link + k, FIELD + 1 + k
            directed[link], information[link] = (
                fit.theta[column],
                1 / fit.covariance[column, column],
            )
            for row in (CLOCK, FIELD):
                slopes[link, row] = dot(fit.covariance[row, FIELD + 1 :], precision[k])
    for site in range(len(fields)):
        # Symmetrise the couplings, and move the clock and the field to their optimum given those.
        clock_shift = field_shift = 0.0
        for link in range(offsets[site], offsets[site + 1]):
            reverse = network.reverse_links[link]
            weighted = directed[link] * information[link] + directed[reverse] * information[reverse]
            couplings[link] = weighted / (information[link] + information[reverse])
            clock_shift += slopes[link, CLOCK] * (couplings[link] - directed[link])
            field_shift += slopes[link, FIELD] * (couplings[link] - directed[link])
        clocks[site] *= math.exp(max(-1.0, min(clock_shift, 1.0)))
        fields[site] += max(-1.0, min(field_shift, 1.0))
    return log_likelihood


def fit_error_rates(sampler: GibbsSampler, sweep: SweepResult) -> Floats:
    """Return the onset and recovery rates of the noisy sensors, as two rows."""
    network, is_noisy = sampler.network, sampler.network.is_noisy
    counts, error_times = sweep.error_totals[is_noisy, :2].T, sweep.error_totals[is_noisy, 2]
    exposures = np.array([sampler.changes.observed_times[is_noisy] - error_times, error_times])
    prior_counts = np.array(PRIOR_EVENT_COUNTS)[:, None]
    rates: Floats = np.array([network.onsets[is_noisy], network.recoveries[is_noisy]])
    for _ in range(3 if rates.size else 0):
        rates = (counts + prior_counts) / (exposures + prior_counts / rates.mean(1, keepdims=True))
    return rates
