"""The probability that each site flips within a horizon, allowing for its sources' future flips.

The horizon is divided into steps. Each site has the distributions of its next two flips over them,
and each pass updates those from its sources' distributions, as if the sources were independent.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, States
from streamising.common.states import UNKNOWN
from streamising.eventlog.log import FLIP_BIT, STATE_MASK
from streamising.hazard.tuning import MAX_PENDING_EVENTS
from streamising.numerics.jit import inline_kernel, inner_kernel, kernel
from streamising.queries.event_index import EventIndex, center_state, get_transition
from streamising.queries.flip_terms import Model
from streamising.queries.links import (
    HIGH_LAG,
    LAST_LAG,
    LOW_LAG,
    PROBABILITY,
    RATE_RATIO,
    Links,
    compute_delay_distribution,
    is_pending,
)
from streamising.queries.rates import (
    HOURS_PER_WEEK,
    Clock,
    Rates,
    get_level_factor,
    locate_hour,
)
from streamising.queries.tuning import MAX_CHAIN_LENGTH, STEP_COUNT

_SIZE = STEP_COUNT + 1


class Cursor(NamedTuple):
    """The sites after the latest event."""

    states: States
    dwell_starts: Floats
    fields: Floats
    """The summed state effects on each transition."""
    recent_times: Floats
    """The times of each transition's latest flips, newest first, and then minus infinity."""


@inner_kernel
def _build_cursor(index: EventIndex, links: Links) -> Cursor:
    times, codes, entries, _, ends, _ = index
    states, dwell_starts = np.empty(len(ends), np.int8), np.empty(len(ends))
    fields = np.zeros(2 * len(ends))
    recent_times = np.full((2 * len(ends), MAX_PENDING_EVENTS), -np.inf)
    for site in range(len(ends)):
        event = entries[ends[site] - 1]
        states[site], dwell_starts[site] = codes[event] & STATE_MASK, times[event]
        for k in range(2 * MAX_PENDING_EVENTS):
            event = entries[ends[site] - 1 - k]
            if not codes[event] & FLIP_BIT:
                break
            recent_times[get_transition(codes[event]), k // 2] = times[event]
        for row in range(links.effect_offsets[site], links.effect_offsets[site + 1]):
            sign = center_state(codes[entries[ends[links.effect_sources[row]] - 1]] & STATE_MASK)
            fields[2 * site] += sign * links.effect_weights[row, 0]
            fields[2 * site + 1] += sign * links.effect_weights[row, 1]
    return Cursor(states, dwell_starts, fields, recent_times)


@inner_kernel
def _integrate_age_rate(
    rates: Rates, clock: Clock, transition: int, dwell_start: float, grid: Floats, out: Floats
) -> None:
    """Set ``out[k]`` to the integral over step k, which ends at ``grid[k]``."""
    limits, age_rates = rates.age_limits[transition], rates.age_rates[transition]
    hour_factors, first_long_range = (
        rates.hour_factors[transition],
        rates.first_long_ranges[transition],
    )
    age_range, hour_class, hour_end = 0, 0, -np.inf
    for k in range(1, _SIZE):
        time, out[k] = grid[k - 1], 0.0
        # A step of more than a week takes its first week as typical, which bounds the loop.
        end = min(grid[k], time + HOURS_PER_WEEK * clock.hour_length)
        while time < end:
            if time >= hour_end:
                hour_class, hour_end = locate_hour(clock, time)
            range_end = dwell_start + limits[age_range]
            piece_end = max(min(range_end, hour_end, end), time)
            factor = hour_factors[int(age_range >= first_long_range), hour_class]
            out[k] += (piece_end - time) * age_rates[age_range] * factor
            time, age_range = piece_end, age_range + (range_end <= piece_end)
        if end < grid[k]:
            out[k] *= (grid[k] - grid[k - 1]) / (HOURS_PER_WEEK * clock.hour_length)


@inline_kernel
def _apply_past_triggers(
    links: Links, cursor: Cursor, transition: int, grid: Floats, hazards: Floats
) -> None:
    """Inhibit the background in ``hazards[0]``, and set the pending triggers' in ``hazards[1]``."""
    for row in range(links.trigger_offsets[transition], links.trigger_offsets[transition + 1]):
        for time in cursor.recent_times[links.trigger_sources[row]]:
            if grid[0] - time > links.triggers[row, LAST_LAG]:
                break
            if not is_pending(links.triggers, row, cursor.recent_times[transition, 0] - time):
                continue
            survival = 1 - compute_delay_distribution(links.triggers, row, grid[0] - time)[0]
            for k in range(1, _SIZE):
                start, end = grid[k - 1] - time, grid[k] - time
                previous = survival
                survival = 1 - compute_delay_distribution(links.triggers, row, end)[0]
                hazards[1, k] += math.log(previous / survival)
                overlap = min(end, links.triggers[row, HIGH_LAG]) - max(
                    start, links.triggers[row, LOW_LAG]
                )
                if overlap > 0:
                    hazards[0, k] *= 1 - (1 - links.triggers[row, RATE_RATIO]) * overlap / (
                        end - start
                    )


@inner_kernel
def _convolve(distribution: Floats, delays: Floats, out: Floats) -> None:
    """Add a delay to a time. ``delays[k]`` is the delay's distribution at k - 1/2 steps."""
    for k in range(_SIZE):
        out[k] = 0.0
    for first in range(1, _SIZE):
        mass = distribution[first] - distribution[first - 1]
        for k in range(first, _SIZE if mass > 0 else 0):
            out[k] += mass * delays[k - first + 1]


@inline_kernel
def _apply_future_triggers(
    links: Links,
    rates: Rates,
    cursor: Cursor,
    transition: int,
    step: float,
    distributions: Floats,
    survivals: Floats,
    buffers: Floats,
) -> None:
    """Multiply ``survivals`` by the probability that no flip to come triggers ``transition``."""
    delays, followed = buffers[0], buffers[1]
    for row in range(links.trigger_offsets[transition], links.trigger_offsets[transition + 1]):
        source, probability = links.trigger_sources[row], links.triggers[row, PROBABILITY]
        for k in range(1, _SIZE):
            delays[k] = compute_delay_distribution(links.triggers, row, (k - 0.5) * step)[0]
        _convolve(distributions[source], delays, followed)
        # If its next flip is not followed, the source gives further chances at its mean rate.
        cycle = rates.exposures[source] + rates.exposures[source ^ 1]
        half_step_survival = math.exp(-probability * rates.flip_counts[source] / cycle * step / 2)
        unfollowed = 0.0  # the probability that the source has flipped, always without an effect
        for k in range(1, _SIZE if probability else 0):
            new_failures = (followed[k] - followed[k - 1]) * (1 - probability) / probability
            unfollowed = (unfollowed * half_step_survival + new_failures) * half_step_survival
            survivals[k] *= max(1 - followed[k] / probability, 0.0) + unfollowed


@inline_kernel
def _set_mean_factors(
    links: Links, rates: Rates, cursor: Cursor, transition: int, distributions: Floats, out: Floats
) -> None:
    """Set the level's factor in each step, averaged over the states that the sources may have."""
    site, field = transition // 2, cursor.fields[transition]
    factor = get_level_factor(links, rates, transition, field)
    for k in range(_SIZE):
        out[k] = factor
    for row in range(links.effect_offsets[site], links.effect_offsets[site + 1]):
        source, state = links.effect_sources[row], cursor.states[links.effect_sources[row]]
        if state == UNKNOWN:
            continue
        change = -2 * center_state(state) * links.effect_weights[row, transition % 2]
        excess = get_level_factor(links, rates, transition, field + change) / factor - 1
        leaves, returns = 2 * source + 1 - state, 2 * source + state
        # After two flips, the source is in the other state for its usual fraction of the time.
        same_fraction = rates.exposures[leaves] / (
            rates.exposures[leaves] + rates.exposures[returns]
        )
        previous = 0.0
        for k in range(1, _SIZE):
            changed = distributions[leaves, k] - distributions[returns, k] * same_fraction
            out[k] *= 1 + excess * (previous + changed) / 2
            previous = changed


@inline_kernel
def _set_dwell_distribution(rates: Rates, transition: int, step: float, out: Floats) -> None:
    """Set the distribution of whole dwell times at k - 1/2 steps, from their quantiles."""
    range_count = 0
    while rates.age_limits[transition, range_count] < np.inf:
        range_count += 1
    index, mean_rate = 0, rates.flip_counts[transition] / rates.exposures[transition]
    for k in range(1, _SIZE):
        age = (k - 0.5) * step
        while rates.age_limits[transition, index] < age:
            index += 1
        if not range_count:
            out[k] = 1 - math.exp(-mean_rate * age)
        elif 0 < index < range_count:
            start, end = (
                rates.age_limits[transition, index - 1],
                rates.age_limits[transition, index],
            )
            out[k] = (index - 1 + (age - start) / (end - start)) / (range_count - 1)
        else:
            out[k] = index > 0


@kernel
def predict_probabilities(model: Model, time: float, horizon: float) -> Floats:
    """Return each site's probability, or NaN if its state is unknown."""
    index, links, rates, clock = model
    cursor = _build_cursor(index, links)
    site_count, step = len(cursor.states), horizon / STEP_COUNT
    grid, probabilities = np.empty(_SIZE), np.full(site_count, np.nan)
    for k in range(_SIZE):
        grid[k] = time + k * step
    hazards, dwells = np.zeros((site_count, 2, _SIZE)), np.zeros((site_count, _SIZE))
    # The probability that each transition has occurred by the end of each step.
    distributions, buffers = np.zeros((2 * site_count, _SIZE)), np.zeros((4, _SIZE))
    factors, survivals = buffers[2], buffers[3]
    for iteration in range(MAX_CHAIN_LENGTH):
        for site in range(site_count):
            transition = 2 * site + 1 - cursor.states[site]
            if cursor.states[site] == UNKNOWN:
                continue
            if not iteration:
                dwell_start = cursor.dwell_starts[site]
                _integrate_age_rate(rates, clock, transition, dwell_start, grid, hazards[site, 0])
                _apply_past_triggers(links, cursor, transition, grid, hazards[site])
                _set_dwell_distribution(rates, transition ^ 1, step, dwells[site])
            _set_mean_factors(links, rates, cursor, transition, distributions, factors)
            survivals[0] = 1.0
            for k in range(1, _SIZE):
                hazard = hazards[site, 0, k] * factors[k] + hazards[site, 1, k]
                survivals[k] = survivals[k - 1] * math.exp(-hazard)
            _apply_future_triggers(
                links, rates, cursor, transition, step, distributions, survivals, buffers
            )
            for k in range(_SIZE):
                distributions[transition, k] = 1 - survivals[k]
            _convolve(distributions[transition], dwells[site], distributions[transition ^ 1])
            probabilities[site] = distributions[transition, STEP_COUNT]
    return probabilities
