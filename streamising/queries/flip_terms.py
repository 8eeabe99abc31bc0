"""The circumstances of given flips, and the hazards that the model gives them."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.log import FLIP_BIT, STATE_MASK
from streamising.hazard.tuning import MAX_PENDING_EVENTS
from streamising.numerics.jit import inner_kernel, kernel
from streamising.queries.event_index import EventIndex, center_state, find_entry, get_transition
from streamising.queries.links import (
    HIGH_LAG,
    LAST_LAG,
    LOW_LAG,
    RATE_RATIO,
    Links,
    compute_delay_distribution,
    is_pending,
)
from streamising.queries.rates import (
    Clock,
    Rates,
    find_age_range,
    locate_hour,
    round_level,
)


class Model(NamedTuple):
    events: EventIndex
    links: Links
    rates: Rates
    clock: Clock


class Terms(NamedTuple):
    """What does not depend on the fitted factors. Each array has an entry for each flip."""

    age_ranges: Ints
    levels: Ints
    hour_classes: Ints
    fields: Floats
    """The summed state effects."""
    inhibitions: Floats
    trigger_hazards: Floats


@inner_kernel
def compute_terms(model: Model, flips: Ints, parents: Ints, parent_hazards: Floats) -> Terms:
    """For a single flip, ``parents`` may have an entry for each trigger of its transition.

    That is set to the source flip with the highest hazard, and ``parent_hazards`` to their sum.
    """
    (times, codes, entries, offsets, ends, _), links, rates, clock = model
    age_limits, level_steps = rates.age_limits, links.level_steps
    triggers, trigger_offsets, sources = (
        links.triggers,
        links.trigger_offsets,
        links.trigger_sources,
    )
    effect_offsets, effect_sources = links.effect_offsets, links.effect_sources
    effect_weights, count = links.effect_weights, len(flips)
    age_ranges, levels = np.empty(count, np.int64), np.empty(count, np.int64)
    fields, inhibitions, trigger_hazards = np.zeros(count), np.ones(count), np.zeros(count)
    hour_classes = np.zeros(count, np.int64)
    for k in range(count if clock.class_count > 1 else 0):
        hour_classes[k] = locate_hour(clock, times[flips[k]])[0]
    for k in range(count):
        flip = flips[k]
        transition, time = get_transition(codes[flip]), times[flip]
        site = transition >> 1
        own_entry = find_entry(entries, offsets[site], ends[site], flip)
        age_ranges[k] = find_age_range(age_limits, transition, time - times[entries[own_entry]])
        previous_time = -np.inf
        if codes[entries[own_entry]] & FLIP_BIT and codes[entries[own_entry - 1]] & FLIP_BIT:
            previous_time = times[entries[own_entry - 1]]
        for row in range(effect_offsets[site], effect_offsets[site + 1]):
            source = effect_sources[row]
            code = codes[entries[find_entry(entries, offsets[source], ends[source], flip)]]
            fields[k] += center_state(code & STATE_MASK) * effect_weights[row, transition & 1]
        levels[k] = round_level(fields[k], level_steps[transition])
        for row in range(trigger_offsets[transition], trigger_offsets[transition + 1]):
            source, column = sources[row] >> 1, row - trigger_offsets[transition]
            latest_entry = find_entry(entries, offsets[source], ends[source], flip)
            is_inhibited, highest_hazard = False, 0.0
            for entry in range(latest_entry, latest_entry - 2 * MAX_PENDING_EVENTS, -1):
                event = entries[entry]
                lag = time - times[event]
                # Nothing has an effect across the end of a run, or across an unknown state.
                if not codes[event] & FLIP_BIT or lag > triggers[row, LAST_LAG]:
                    break
                if get_transition(codes[event]) != sources[row]:
                    continue
                is_inhibited |= triggers[row, LOW_LAG] < lag <= triggers[row, HIGH_LAG]
                if is_pending(triggers, row, previous_time - times[event]):
                    followed, density = compute_delay_distribution(triggers, row, lag)
                    hazard = density / (1 - followed)
                    trigger_hazards[k] += hazard
                    if len(parents):
                        parent_hazards[column] += hazard
                        if hazard > highest_hazard:
                            parents[column], highest_hazard = event, hazard
            inhibitions[k] *= triggers[row, RATE_RATIO] if is_inhibited else 1.0
    return Terms(age_ranges, levels, hour_classes, fields, inhibitions, trigger_hazards)


@inner_kernel
def compute_backgrounds(model: Model, flips: Ints, terms: Terms) -> Floats:
    """Return each flip's hazard without its triggers' part."""
    codes, rates, backgrounds = model.events.codes, model.rates, np.empty(len(flips))
    age_rates, level_factors, hour_factors = (
        rates.age_rates,
        rates.level_factors,
        rates.hour_factors,
    )
    first_long_ranges, (age_ranges, levels, hour_classes, _, inhibitions, _) = (
        rates.first_long_ranges,
        terms,
    )
    for k in range(len(flips)):
        transition = get_transition(codes[flips[k]])
        is_long = int(age_ranges[k] >= first_long_ranges[transition])
        backgrounds[k] = (
            age_rates[transition, age_ranges[k]]
            * level_factors[transition, levels[k]]
            * hour_factors[transition, is_long, hour_classes[k]]
            * inhibitions[k]
        )
    return backgrounds


@kernel
def compute_hazards(model: Model, flips: Ints) -> Floats:
    """Return the hazard of each flip just before it."""
    terms = compute_terms(model, flips, flips[:0], model.events.times[:0])
    hazards = compute_backgrounds(model, flips, terms)
    for k in range(len(flips)):
        hazards[k] += terms.trigger_hazards[k]
    return hazards
