"""The likelihood of the sampled paths, as a function of one site's state during each reading.

Each term is tabulated by cell, so that the loop over events has no branch and no division.
"""

import math

import numpy as np

from streamising.common.arrays import Floats, States
from streamising.common.states import OFF, ON
from streamising.denoising.flip_rates import compute_rates
from streamising.denoising.neighbourhood_events import (
    CENTRE_MASK,
    FLIP_MASK,
    Indices,
    SampledPaths,
    get_positions,
    sum_slot_weights,
)
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.denoising.tuning import MIN_RATE
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.simd import exp

_CENTRE_SLOT = np.int64(0)  # for a literal 0, Numba would compile each callee again


@inner_kernel
def _tabulate_odds(
    paths: SampledPaths, network: NoisyNetwork, centre: int, off_slot: int | np.int64
) -> tuple[Indices, Indices, Floats]:
    """Return each event's row, and each row's cell and exp(2H), as if ``off_slot`` were off."""
    events, first_link = paths.events, network.offsets[centre]
    weights = np.zeros(network.offsets[centre + 1] - first_link + 1)
    min_field = network.fields[centre]
    for slot in range(1, len(weights)):
        weights[slot] = 2 * network.couplings[first_link + slot - 1] * (slot != off_slot)
        min_field -= network.couplings[first_link + slot - 1]
    cells = events.cells[events.offsets[centre] : events.offsets[centre + 1]]
    indices = np.empty(events.cell_counts[centre] or len(cells), np.uint32)
    for row in range(len(indices)):
        indices[row] = row
    if events.cell_counts[centre]:
        rows, row_cells, odds = cells, indices, np.zeros(len(indices))
        for slot in range(1, len(weights)):
            for cell in range(CENTRE_MASK << slot):
                odds[cell + (CENTRE_MASK << slot)] = odds[cell] + weights[slot]
    else:
        rows, row_cells, odds = indices, cells, sum_slot_weights(paths, centre, weights)
    for row in range(len(odds)):
        odds[row] = exp(2 * (min_field + odds[row]))
    return rows, row_cells, odds


@inner_kernel
def _add_by_reading(
    paths: SampledPaths,
    centre: int,
    slot: int | np.int64,
    rows: Indices,
    rates: Floats,
    jumps: Floats,
    totals: Floats,
) -> None:
    """Add to ``totals`` the sum of rate × gap + jump over each reading of the site in ``slot``."""
    events, sums, total = paths.events, np.empty(len(rows)), 0.0
    gaps = events.gaps[events.offsets[centre] :]
    for event in range(len(rows)):
        total += rates[rows[event]] * gaps[event] + jumps[rows[event]]
        sums[event] = total
    positions = get_positions(events, events.member_offsets[centre] + slot)
    for k in range(len(positions) - 1):
        totals[k] += sums[positions[k + 1]] - sums[positions[k]]


@inner_kernel
def compute_site_terms(
    paths: SampledPaths, network: NoisyNetwork, site: int, readings: States, mean_rate: float
) -> tuple[Floats, Floats, Floats]:
    """Return three arrays by reading: the log-likelihood ratio, on against off, of no flip during
    it, and the flip rate at its end if it is correct, and if it is inverted.

    While a neighbour is unknown the rate is ``mean_rate``, which favours neither state.
    """
    rows, _, odds = _tabulate_odds(paths, network, site, _CENTRE_SLOT)
    clock, (propose_off, propose_on) = network.clocks[site], network.proposals
    rates, differences = np.empty(2 * len(odds)), np.empty(len(odds))
    for row in range(len(odds)):
        rise, fall = compute_rates(odds[row], propose_off, propose_on)
        rates[2 * row + OFF] = max(clock * rise, MIN_RATE)
        rates[2 * row + ON] = max(clock * fall, MIN_RATE)
        differences[row] = clock * (rise - fall)
    log_odds = np.zeros(len(readings))
    _add_by_reading(paths, site, _CENTRE_SLOT, rows, differences, np.zeros(len(odds)), log_odds)
    end_positions = get_positions(paths.events, paths.events.member_offsets[site])[1:]
    is_end_observed = paths.events.is_observed[paths.change_offsets[site] + 1 :]
    if_correct, if_inverted = np.empty(len(readings)), np.empty(len(readings))
    for k in range(len(readings)):
        if k < len(end_positions) and is_end_observed[k]:
            index = 2 * np.int64(rows[end_positions[k]]) + readings[k]
            if_correct[k], if_inverted[k] = rates[np.uint64(index)], rates[np.uint64(index ^ 1)]
        else:
            if_correct[k] = if_inverted[k] = mean_rate
    return log_odds, if_correct, if_inverted


@inner_kernel
def add_neighbour_terms(
    paths: SampledPaths, network: NoisyNetwork, link: int, log_odds: Floats
) -> None:
    """Add the log-likelihood ratio of one neighbour's path, on against off, per reading."""
    centre, factor = network.neighbours[link], math.exp(4 * network.couplings[link])
    slot = network.reverse_links[link] - network.offsets[centre] + 1
    rows, cells, odds = _tabulate_odds(paths, network, centre, slot)
    clock, (propose_off, propose_on) = network.clocks[centre], network.proposals
    differences, jumps = np.empty(len(odds)), np.empty(len(odds))
    for row in range(len(odds)):
        rise_off, fall_off = compute_rates(odds[row], propose_off, propose_on)
        rise_on, fall_on = compute_rates(odds[row] * factor, propose_off, propose_on)
        if_off, if_on = (fall_off, fall_on) if cells[row] & CENTRE_MASK else (rise_off, rise_on)
        differences[row], jumps[row] = clock * (if_off - if_on), if_on / if_off
    for row in range(len(odds)):
        jumps[row] = math.log(jumps[row]) if cells[row] & FLIP_MASK else 0.0
    _add_by_reading(paths, centre, slot, rows, differences, jumps, log_odds)


@kernel
def add_excess_flips(
    paths: SampledPaths, network: NoisyNetwork, mean_rates: Floats, totals: Floats
) -> None:
    """Add, per change, the integral of the sampled state's flip rate minus the site's mean rate."""
    propose_off, propose_on = network.proposals
    for site in range(len(mean_rates)):
        rows, cells, rates = _tabulate_odds(paths, network, site, _CENTRE_SLOT)
        for row in range(len(rates)):
            rise, fall = compute_rates(rates[row], propose_off, propose_on)
            rates[row] = network.clocks[site] * (fall if cells[row] & CENTRE_MASK else rise)
            rates[row] -= mean_rates[site]
        site_totals = totals[paths.change_offsets[site] :]
        _add_by_reading(paths, site, _CENTRE_SLOT, rows, rates, np.zeros(len(rates)), site_totals)
