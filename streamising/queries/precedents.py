"""Weighs a link between two rare flips by what followed the source's other such flips.

A handful of cases cannot confirm an arrow, and the first case has no precedent at all. So the
hypothesis "flips like this one are followed by the target after about this delay" gets a prior, and
its likelihood is averaged over the probability of following and the spread of the delay.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.log import FLIP_BIT
from streamising.numerics.jit import inner_kernel, scalar_kernel
from streamising.queries.event_index import EventIndex, get_transition
from streamising.queries.flip_terms import Model
from streamising.queries.tuning import (
    LOCAL_FLIP_COUNT,
    LOG_DELAY_RANGE,
    LOG_DELAY_SPREADS,
    MAX_PRECEDENT_COUNT,
    SIMILAR_HAZARD_RATIO,
    SUFFICIENCY_EXPONENT,
    UNTESTED_MIDPOINT,
)

# The probability p of following has the prior density 2p. It takes the middles of these ranges.
_RANGE_ENDS = np.array([0.0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0])
_PROBABILITIES, _WEIGHTS = (_RANGE_ENDS[1:] + _RANGE_ENDS[:-1]) / 2, np.diff(_RANGE_ENDS**2)
_SPREADS = np.array(LOG_DELAY_SPREADS)
_MAX_DISTANCE = 4 * LOG_DELAY_SPREADS[-1]
_MAX_LIKELIHOOD_RATIO = 1e4  # of one case, so that the product over all cases cannot overflow


class Scales(NamedTuple):
    duration: float
    """The time that the events cover."""
    resolution: float
    """Added to each delay, since shorter ones are mostly the timestamps' errors."""


@scalar_kernel
def compute_sufficiency(probability: float, midpoint: float) -> float:
    """Return the chance that a flip is the cause of one that follows it with ``probability``.

    Otherwise it is only the occasion, as a command is for a valve that then fails to open.
    """
    weight = (probability * (1 - midpoint)) ** SUFFICIENCY_EXPONENT
    return float(weight / (weight + (midpoint * (1 - probability)) ** SUFFICIENCY_EXPONENT))


@inner_kernel
def list_precedents(model: Model, flips: Ints, hazards: Floats) -> tuple[Ints, Ints]:
    """Return for each flip the flips like it, itself included, or none if those are many.

    They are all flips of a rare transition, or those of another that were about as surprising.
    """
    (_, codes, entries, offsets, ends, flip_counts), _, rates, _ = model
    precedents = np.empty(len(flips) * MAX_PRECEDENT_COUNT, np.int64)
    row_offsets, count = np.zeros(len(flips) + 1, np.int64), 0
    for k in range(len(flips)):
        transition, max_hazard = get_transition(codes[flips[k]]), SIMILAR_HAZARD_RATIO * hazards[k]
        if flip_counts[transition] <= MAX_PRECEDENT_COUNT:
            for entry in range(offsets[transition >> 1], ends[transition >> 1]):
                code = codes[entries[entry]]
                if code & FLIP_BIT and get_transition(code) == transition:
                    precedents[count], count = entries[entry], count + 1
        elif max_hazard < rates.surprising_hazards[transition, -1]:
            precedents[count], count = flips[k], count + 1
            for rank in range(MAX_PRECEDENT_COUNT):
                other = rates.surprising_flips[transition, rank]
                if rates.surprising_hazards[transition, rank] <= max_hazard and other != flips[k]:
                    precedents[count], count = other, count + 1
        row_offsets[k + 1] = count
    return precedents, row_offsets


@inner_kernel
def _match_precedents(
    index: EventIndex, precedents: Ints, transition: int, delay: float, resolution: float
) -> tuple[Ints, Floats]:
    """Return for each precedent the entry of the flip of ``transition`` that follows it after most
    nearly ``delay``, and the log ratio of the two delays. That is infinite if there is no flip.
    """
    times, codes, entries, offsets, ends, _ = index
    first_entry, end_entry = offsets[transition >> 1], ends[transition >> 1]
    matches, distances = np.zeros(len(precedents), np.int64), np.full(len(precedents), np.inf)
    for k in range(len(precedents)):
        time, entry, end = times[precedents[k]], first_entry, end_entry
        while end - entry > 1:
            middle = (entry + end) >> 1
            entry, end = (middle, end) if times[entries[middle]] < time + delay else (entry, middle)
        for other in range(max(entry - 1, first_entry), min(entry + 3, end_entry)):
            code, lag = codes[entries[other]], times[entries[other]] - time
            if code & FLIP_BIT and get_transition(code) == transition and lag >= 0:
                distance = math.log((lag + resolution) / (delay + resolution))
                if abs(distance) < min(abs(distances[k]), _MAX_DISTANCE):
                    matches[k], distances[k] = other, distance
        for j in range(k if matches[k] else 0):  # a flip follows only one precedent
            if matches[j] == matches[k]:
                loser = k if abs(distances[j]) <= abs(distances[k]) else j
                matches[loser], distances[loser] = 0, np.inf
                break
    return matches, distances


@inner_kernel
def _estimate_local_rate(index: EventIndex, site: int, entry: int, min_span: float) -> float:
    """Return the rate of either transition of ``site`` among the flips around its ``entry``."""
    times, codes, entries, offsets, ends, _ = index
    span, flip_count = min_span, 0
    for step, limit in ((-1, offsets[site]), (1, ends[site] - 1)):
        other, count = entry, 0
        while other != limit and count < LOCAL_FLIP_COUNT:
            other += step
            count += codes[entries[other]] & FLIP_BIT != 0
        span += abs(times[entries[other]] - times[entries[entry]])
        flip_count += count
    return flip_count / 2 / span


@inner_kernel
def compute_link_evidence(
    index: EventIndex, source: int, precedents: Ints, target: int, scales: Scales
) -> tuple[float, float]:
    """Weigh the link from the flip ``source`` to the flip ``target``.

    Return the density of ``target`` under the link, times the link's likelihood ratio on the other
    ``precedents``. Also return the link's sufficiency, averaged over the posterior.
    """
    transition, lag = get_transition(index.codes[target]), index.times[target] - index.times[source]
    delay, mean_rate = lag + scales.resolution, index.flip_counts[transition] / scales.duration
    matches, distances = _match_precedents(index, precedents, transition, lag, scales.resolution)
    products = np.ones((len(_SPREADS), len(_PROBABILITIES)))
    failure_count = 0
    for case in range(len(precedents)):
        if precedents[case] == source:
            continue
        if not matches[case]:
            failure_count += 1
            continue
        case_delay = delay * math.exp(distances[case])
        # Two signals that are only active in the same period are not linked.
        local_rate = _estimate_local_rate(index, transition >> 1, matches[case], case_delay)
        for k in range(len(_SPREADS)):
            density = math.exp(-0.5 * (distances[case] / _SPREADS[k]) ** 2) / _SPREADS[k]
            ratio = density / math.sqrt(2 * math.pi) / case_delay / max(local_rate, mean_rate)
            for j in range(len(_PROBABILITIES)):
                products[k, j] *= 1 + _PROBABILITIES[j] * (min(ratio, _MAX_LIKELIHOOD_RATIO) - 1)
    total = causal_total = 0.0
    for j in range(len(_PROBABILITIES)):
        term = _WEIGHTS[j] * _PROBABILITIES[j] * (1 - _PROBABILITIES[j]) ** failure_count
        term *= products[:, j].sum() / len(_SPREADS)
        total += term
        causal_total += term * compute_sufficiency(_PROBABILITIES[j], UNTESTED_MIDPOINT)
    return total / (LOG_DELAY_RANGE * delay), causal_total / total
