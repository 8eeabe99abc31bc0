"""The direct causes of one flip, each with its probability."""

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, STATE_MASK
from streamising.numerics.jit import inner_kernel
from streamising.queries.event_index import center_state, find_entry, get_transition
from streamising.queries.flip_terms import Model, compute_backgrounds, compute_terms
from streamising.queries.links import PROBABILITY
from streamising.queries.precedents import Scales, compute_link_evidence, compute_sufficiency
from streamising.queries.rates import get_level_factor
from streamising.queries.tuning import (
    ARROW_MIDPOINT,
    MAX_BRIEF_RATIO,
    MAX_CANDIDATE_COUNT,
    MAX_PRECEDENT_COUNT,
)


@inner_kernel
def list_modelled_parents(model: Model, flip: int) -> tuple[Ints, Floats, Flags]:
    """Return the flips that contribute to the hazard of ``flip``, the fraction that each causes,
    and whether its link is certain. A fraction may be 0, and its flip is then meaningless.
    """
    index, links, rates, _ = model
    _, codes, entries, offsets, ends, flip_counts = index
    transition = get_transition(codes[flip])
    site, first_row = transition >> 1, links.trigger_offsets[transition]
    trigger_count = links.trigger_offsets[transition + 1] - first_row
    parents, fractions = np.zeros(trigger_count + 2, np.int64), np.zeros(trigger_count + 2)
    is_certain, flips = np.ones(trigger_count + 2, np.bool_), np.full(1, flip, np.int64)
    terms = compute_terms(model, flips, parents, fractions)
    background, field = compute_backgrounds(model, flips, terms)[0], terms.fields[0]
    for k in range(trigger_count):
        is_certain[k] = links.is_trigger_confirmed[first_row + k]
    # A source's state causes the part of the rate that its other state would not give.
    factor = lowest_factor = get_level_factor(links, rates, transition, field)
    for row in range(links.effect_offsets[site], links.effect_offsets[site + 1]):
        source, weight = links.effect_sources[row], links.effect_weights[row, transition & 1]
        event = entries[find_entry(entries, offsets[source], ends[source], flip)]
        if codes[event] & FLIP_BIT and weight * center_state(codes[event] & STATE_MASK) > 0:
            other_factor = get_level_factor(links, rates, transition, field - abs(weight))
            if other_factor < lowest_factor:
                parents[-2], is_certain[-2] = event, links.is_effect_confirmed[row]
                lowest_factor = other_factor
    fractions[-2] = background * (1 - lowest_factor / factor)
    for k in range(trigger_count + 1):
        source_count = max(flip_counts[get_transition(codes[parents[k]])], 1)
        probability = min(flip_counts[transition] / source_count, 1.0)
        # A trigger's probability leaves out the cases in which the target was unknown. That favours
        # a rare target that is only reported around its faults, so the counts limit it there.
        if k < trigger_count:
            limit = probability if flip_counts[transition] <= MAX_PRECEDENT_COUNT else 1.0
            probability = min(links.triggers[first_row + k, PROBABILITY], limit)
        fractions[k] *= compute_sufficiency(probability, ARROW_MIDPOINT)
    # The end of a brief state belongs to its start, as the end of a pulse does.
    parents[-1] = entries[find_entry(entries, offsets[site], ends[site], flip)]
    brevity = 1 - rates.exposures[transition] / rates.exposures[transition ^ 1] / MAX_BRIEF_RATIO
    if codes[parents[-1]] & FLIP_BIT:
        fractions[-1] = background * lowest_factor / factor * max(brevity, 0.0)
    for k in range(len(fractions)):
        fractions[k] /= background + terms.trigger_hazards[0]
    return parents, fractions, is_certain


@inner_kernel
def weigh_rare_causes(
    model: Model,
    rare_flips: Ints,
    precedents: tuple[Ints, Ints],
    target: int,
    is_eligible: Flags,
    scales: Scales,
) -> Floats:
    """Return the probability that each of ``rare_flips`` caused the one at the index ``target``.

    ``rare_flips`` are in order, and ``precedents`` has a row for each. The hypotheses are one link
    from each eligible flip, and none. A link that is no sufficient cause leaves the flip a root.
    """
    index, (values, offsets), flip = model.events, precedents, rare_flips[target]
    # A transition has about one link that the graph lacks, to one of those that are rare.
    total_rarity = 0.0
    for flip_count in index.flip_counts:
        total_rarity += 1 / max(flip_count, 1)
    total = total_rarity * (offsets[target + 1] - offsets[target]) / scales.duration
    probabilities, count = np.zeros(len(rare_flips)), 0
    for k in range(len(rare_flips) - 1, -1, -1):
        source, cases = rare_flips[k], values[offsets[k] : offsets[k + 1]]
        is_other_site = index.codes[source] >> SITE_SHIFT != index.codes[flip] >> SITE_SHIFT
        if is_eligible[k] and is_other_site and index.times[source] <= index.times[flip]:
            evidence, sufficiency = compute_link_evidence(index, source, cases, flip, scales)
            # The surprising flips of a frequent transition have only their share of its prior.
            weight = evidence * len(cases) / index.flip_counts[get_transition(index.codes[source])]
            probabilities[k], total, count = weight * sufficiency, total + weight, count + 1
            if count == MAX_CANDIDATE_COUNT:
                break
    for k in range(len(probabilities)):
        probabilities[k] /= total
    return probabilities
