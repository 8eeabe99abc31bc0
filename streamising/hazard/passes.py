"""Selects one transition's terms in two passes, and screens the unexplained flips in between."""

import math

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.hazard.lag_kernel import EXPOSURE, HEIGHT, LAST
from streamising.hazard.lag_screen import HIGH, SCORE, SOURCE, screen_transition
from streamising.hazard.model import Model, create_model, extend_model
from streamising.hazard.scoring import score_term
from streamising.hazard.selection import (
    add_terms,
    refine_term,
    try_facilitations,
)
from streamising.hazard.streams import Streams
from streamising.hazard.terms import (
    EXCITATION,
    FACILITATION,
    INHIBITION,
    Problem,
    find_term,
    offer_kernel,
    offer_proposals,
)
from streamising.hazard.transitions import Transitions, get_flip_times
from streamising.hazard.tuning import MIN_PEAK_FRACTION, SIGNIFICANT_SCREEN_SCORE, TOLERANCE
from streamising.numerics.jit import inner_kernel

# Rows of the table of terms: the gain over the empty model; a bound on the gain over the present
# model; and the ``max_lag`` with which the term was scored.
_LONE_GAIN, _BOUND, _MAX_LAG = range(3)


@inner_kernel
def _list_known(problem: Problem, model: Model, proposals: Floats) -> Floats:
    """Only a main cause may have a second peak. For others, that would be shared activity."""
    known = proposals.copy()
    for k in range(len(known)):
        source, caused_count = int(known[k, SOURCE]), 0.0
        for step in model.kernels[find_term(problem.terms, int(EXCITATION), source, 0.0)]:
            caused_count += step[HEIGHT] * step[EXPOSURE] * (source // 2 != problem.target // 2)
        if caused_count <= MIN_PEAK_FRACTION * len(model.rates):
            known[k, HIGH] = np.inf
    return known


@inner_kernel
def _find_longest_lag(problem: Problem, model: Model) -> float:
    """Return the longest lag of the active terms of other sites, or −1 if there is none."""
    lag = -1.0
    for k in range(len(model.is_active)):
        if model.is_active[k] and problem.terms[k].source // 2 != problem.target // 2:
            lag, steps = max(lag, problem.terms[k].high), model.kernels[k]
            if len(steps):
                lag = max(lag, problem.pairs[k].lags[int(steps[-1, LAST]) - 1])
    return lag


@inner_kernel
def _score_new_terms(problem: Problem, empty: Model, old_table: Floats) -> Floats:
    """Return the table of terms, and score only those that were appended or extended."""
    table = np.zeros((_MAX_LAG + 1, len(problem.terms)))
    for k, term in enumerate(problem.terms):
        table[_MAX_LAG, k] = term.max_lag
        if k < old_table.shape[1] and old_table[_MAX_LAG, k] == term.max_lag:
            table[_LONE_GAIN, k], table[_BOUND, k] = old_table[_LONE_GAIN, k], old_table[_BOUND, k]
        elif term.kind != FACILITATION:
            table[_LONE_GAIN, k] = table[_BOUND, k] = score_term(problem, empty, k)[0]
    return table


@inner_kernel
def select_terms(
    feed: Transitions, streams: Streams, problem: Problem, proposals: Floats, is_allowed: Flags
) -> tuple[Model, Model, Floats]:
    """Return the fit without terms, the selected fit, and each term's gain over the former."""
    empty = model = create_model(problem)
    table, target, risk = np.zeros((_MAX_LAG + 1, 0)), problem.target, problem.risk
    for is_last in (False, True):
        offer_proposals(feed, problem, proposals, is_allowed)
        count, old_table = len(problem.terms), table
        empty, start = extend_model(empty, count), extend_model(model, count)
        table = _score_new_terms(problem, empty, old_table)
        model = start
        for _ in range(2):
            model = add_terms(problem, model, table[_BOUND], 0.0)
            # Shared activity hides an inhibition until the terms that explain it have been added.
            for k in range(count * (model.score > empty.score)):
                if problem.terms[k].kind == INHIBITION:
                    table[_BOUND, k] = np.inf
        has_changed = model.score > start.score
        for k in range(count):
            if model.is_active[k] and (has_changed or old_table[_MAX_LAG, k] < table[_MAX_LAG, k]):
                model = refine_term(problem, model, k, TOLERANCE)
        model = try_facilitations(problem, empty, model, table[_LONE_GAIN], old_table.shape[1])
        longest_lag = _find_longest_lag(problem, model)
        if is_last or longest_lag < 0:
            break
        known = _list_known(problem, model, proposals)
        proposals = screen_transition(feed, streams, target // 2, risk, model.weights, known)
        if proposals[0, SCORE] <= math.log(len(feed.ticks)) + SIGNIFICANT_SCREEN_SCORE:
            proposals = proposals[:0]
        # A target that recurs would otherwise seem to follow the consequences of its own flips.
        offer_kernel(problem, get_flip_times(feed, target), target, 2 * longest_lag)
    return empty, model, table[_LONE_GAIN]
