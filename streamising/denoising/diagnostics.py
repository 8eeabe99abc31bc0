"""Goodness-of-fit tests, which find sites where a lack of fit could be mistaken for glitches.

Under the model, the integrated flip rates of the sampled dwell times are independent and
exponential with mean 1, and so are the integrated onset rates between glitches. Bursts,
fixed-length pulses and daily seasonality all violate that.
"""

import math

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints, States
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.denoising import tuning
from streamising.denoising.m_step import IsingEstimate
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.denoising.sampler import GibbsSampler


def find_misfit_sites(sampler: GibbsSampler) -> Flags:
    """Flag the sites with a positive onset rate that fail a goodness-of-fit test."""
    is_noisy, expected_flips = sampler.network.is_noisy, sampler.compute_expected_flips()
    site_rows = map(sampler.changes.get_slice, range(len(is_noisy)))
    intervals = [_sum_by_interval(sampler.states[rows], expected_flips[rows]) for rows in site_rows]
    is_misfit = _find_overdispersed_sites(sampler.network, intervals)
    for site in np.flatnonzero(is_noisy & ~is_misfit).tolist():
        is_misfit[site] = _has_non_exponential_intervals(sampler, site, *intervals[site])
    return is_misfit & is_noisy


def find_asymmetric_sites(network: NoisyNetwork, estimate: IsingEstimate) -> Flags:
    """Flag the ends of one-way links, where the driven site resembles a noisy copy of the other."""
    couplings, information = estimate.directed_couplings, estimate.information
    asymmetry = np.abs(couplings - couplings[network.reverse_links])
    error = np.sqrt(1 / information + 1 / information[network.reverse_links])
    tolerance = tuning.MAX_ASYMMETRY * np.abs(estimate.couplings)
    is_one_way = asymmetry > np.maximum(tolerance, tuning.MAX_ASYMMETRY_Z * error)
    return np.bincount(network.neighbours[is_one_way], minlength=len(network.fields)) > 0


def _has_non_exponential_intervals(
    sampler: GibbsSampler, site: int, dwell_states: States, dwells: Floats
) -> bool:
    rows = sampler.changes.get_slice(site)
    states, readings = sampler.states[rows], sampler.changes.states[rows]
    errors = np.where(readings == UNKNOWN, UNKNOWN, states != readings).astype(np.int8)
    expected_onsets = sampler.changes.durations[rows] * sampler.network.onsets[site]
    error_states, gaps = _sum_by_interval(errors, expected_onsets)
    samples = dwells[dwell_states == OFF], dwells[dwell_states == ON], gaps[error_states == OFF]
    return any(map(_is_non_exponential, samples))


def _find_overdispersed_sites(
    network: NoisyNetwork, intervals: list[tuple[States, Floats]]
) -> Flags:
    """Detect a slow unobserved cause, such as the time of day, which scales blocks of dwell times.

    Its effect on each site may be weak, so neighbourhoods and connected components are tested too.
    Each site's contribution is capped, so that one outlier does not fail the others.
    """
    components = _label_components(network)
    sums = np.array([_compute_chi_squares(*site_intervals) for site_intervals in intervals])
    is_outlier, component_sums = _exceeds_limit(sums), np.zeros_like(sums)
    sums[..., 0] = np.minimum(sums[..., 0], _compute_chi_square_limit(sums[..., 1]))
    np.add.at(component_sums, components, sums)
    sums[is_outlier] = 0.0
    np.add.at(sums, network.link_sites, sums[network.neighbours])
    return is_outlier | _exceeds_limit(sums) | _exceeds_limit(component_sums)[components]


def _compute_chi_square_limit(block_counts: Floats) -> Floats:
    margin = tuning.DISPERSION_Z * np.sqrt(2 * block_counts)
    return block_counts * (1 + tuning.DISPERSION_TOLERANCE) + margin + tuning.DISPERSION_OFFSET


def _exceeds_limit(sums: Floats) -> Flags:
    return np.asarray((sums[..., 0] > _compute_chi_square_limit(sums[..., 1])).any(axis=1))


def _label_components(network: NoisyNetwork) -> Ints:
    """Label each site with the lowest site index in its connected component."""
    labels, sites = np.arange(len(network.fields)), network.link_sites
    while (labels[sites] != labels[network.neighbours]).any():
        np.minimum.at(labels, sites, labels[network.neighbours])
        labels = labels[labels]
    return labels


def _compute_chi_squares(states: States, dwells: Floats) -> list[tuple[float, int]]:
    """Return (chi-square, degrees of freedom) for a drifting clock and field, per block length."""
    states, dwells = states[states != UNKNOWN], dwells[states != UNKNOWN]
    scores, chi_squares = np.zeros(len(dwells)), []
    for state in (OFF, ON):
        indices = np.flatnonzero(states == state)
        quantiles = (np.arange(len(indices)) + 0.5) / max(len(indices), 1)
        scores[indices[np.argsort(dwells[indices])]] = math.sqrt(12) * (quantiles - 0.5)
    for length in tuning.BLOCK_LENGTHS:
        for values in (scores, np.where(states == ON, scores, -scores)):
            totals = values[: len(values) // length * length].reshape(-1, length).sum(axis=1)
            chi_squares.append((float(totals @ totals / length), len(totals)))
    return chi_squares


def _sum_by_interval(states: States, values: Floats) -> tuple[States, Floats]:
    """Return the state and sum of each constant interval, unless an unknown state censors it."""
    if not len(states):
        return states, values
    starts = np.flatnonzero(np.diff(states, prepend=-1))
    interval_states, sums = states[starts], np.add.reduceat(values, starts)
    is_complete = interval_states[1:] != UNKNOWN
    return interval_states[:-1][is_complete], sums[:-1][is_complete]


def _is_non_exponential(values: Floats) -> bool:
    """Test only the shape: outages censor the longer intervals, which changes the scale."""
    if not values.any():
        return len(values) > 0
    quantiles = (np.arange(len(values)) + 0.5) / len(values)
    distance = np.abs(-np.expm1(-np.sort(values) / values.mean()) - quantiles).max()
    return bool(distance > tuning.KS_TOLERANCE + tuning.KS_CRITICAL_VALUE / math.sqrt(len(values)))
