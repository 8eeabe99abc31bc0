"""Selects, fits and tests the terms of one transition."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Flags, Floats, Ints
from streamising.hazard.contrasts import Null
from streamising.hazard.model import is_new_source
from streamising.hazard.passes import select_terms
from streamising.hazard.risk_set import build_risk_set
from streamising.hazard.selection import (
    compute_recovered_fraction,
    find_substitute,
    remove_source,
)
from streamising.hazard.streams import Streams
from streamising.hazard.term_results import TERM_RESULT, measure_term
from streamising.hazard.terms import (
    create_problem,
    offer_state,
)
from streamising.hazard.transitions import Transitions
from streamising.hazard.tuning import (
    CONVERGENCE_ERROR,
    MIN_SUBSTITUTE_FRACTION,
    MODIFIER_COST,
    SOURCE_COST,
)
from streamising.numerics.jit import kernel
from streamising.numerics.references import to_reference


@kernel
def fit_transition(
    transitions: Transitions,
    streams: Streams,
    target: int,
    gaps: Floats,
    proposals: Floats,
    covariates: Ints,
    is_allowed: Flags,
) -> NDArray[Any]:
    """Return a TERM_RESULT for each selected term of another site.

    The states of ``covariates`` are tried too. ``is_allowed`` is indexed by source transition.
    """
    feed = to_reference(transitions)
    risk = build_risk_set(feed, target, gaps)
    if not len(risk.flip_times):
        return np.zeros(0, TERM_RESULT)
    problem = create_problem(feed, target, risk)
    for site in covariates:
        offer_state(feed, problem, site)
    empty, model, lone_gains = select_terms(feed, streams, problem, proposals, is_allowed)
    terms, results, count = problem.terms, np.zeros(len(problem.terms), TERM_RESULT), 0

    # The sources are visited in turn, until each has been measured since the last substitution.
    index, swap_count, remaining_count = -1, 0, len(terms)
    min_swap_gain = CONVERGENCE_ERROR * len(model.rates)
    while remaining_count:
        index, remaining_count = (index + 1) % len(terms), remaining_count - 1
        site = terms[index].source // 2
        if not (model.is_active[index] and is_new_source(terms, model.is_active[:index], site)):
            continue
        reduced = remove_source(problem, model, site)
        substituted = find_substitute(problem, model, reduced, site, lone_gains)
        if substituted.score > model.score + min_swap_gain and swap_count < len(terms):
            model, swap_count, count, remaining_count = substituted, swap_count + 1, 0, len(terms)
            continue
        if compute_recovered_fraction(model, reduced, substituted) < MIN_SUBSTITUTE_FRACTION:
            substituted = reduced
        variance, null = 0.0, to_reference(Null(reduced.integrals, feed.day, feed.longest_period))
        for flip in range(len(model.rates) * (substituted.score > reduced.score)):
            # A flip that only one model explains is no larger an error than a window of its own.
            difference = math.log(model.rates[flip] / substituted.rates[flip])
            variance += min(abs(difference), MODIFIER_COST) ** 2
        substitute = -1
        for k in range(len(terms) - 1, -1, -1):  # the strongest proposals come first
            if substituted.is_active[k] and not reduced.is_active[k]:
                substitute = terms[k].source // 2
        for k in range(index, len(terms)):
            if model.is_active[k] and terms[k].source // 2 == site:
                row, count = results[count], count + 1
                row["target"], row["gain"], row["lead_variance"] = target, 0.0, variance
                row["substitute"], row["has_substitute"] = substitute, variance > 0
                row["source_gain"] = model.score - reduced.score + SOURCE_COST
                row["lead"], row["total_gain"] = (
                    model.score - substituted.score,
                    model.score - empty.score,
                )
                measure_term(feed, problem, model, null, k, row)
    return results[:count]
