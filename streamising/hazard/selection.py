"""Chooses the terms of one transition's hazard by additions, removals and substitutions."""

import math

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.hazard.model import Model, fit_model, is_new_source
from streamising.hazard.scoring import score_term
from streamising.hazard.terms import EXCITATION, FACILITATION, Problem, Term, find_term
from streamising.hazard.tuning import (
    MIN_BACKGROUND_FRACTION,
    MIN_SUBSTITUTE_FRACTION,
    SOURCE_COST,
    TOLERANCE,
)
from streamising.numerics.jit import inner_kernel


@inner_kernel
def _set_term(problem: Problem, model: Model, index: int, steps: Floats, is_on: bool) -> Model:
    is_active, kernels = model.is_active.copy(), model.kernels.copy()
    is_active[index], kernels[index] = is_on, steps
    return fit_model(problem, model, is_active, kernels)


@inner_kernel
def refine_term(problem: Problem, model: Model, index: int, min_gain: float) -> Model:
    """Choose an active kernel's steps again, or drop the term, if that is better."""
    gain, steps = score_term(problem, model, index)
    if len(steps) and gain < min_gain:
        return model
    trial = _set_term(problem, model, index, steps, len(steps) > 0)
    return trial if trial.score > model.score else model


@inner_kernel
def _find_top(bounds: Floats, is_skipped: Flags, minimum: float) -> int:
    top = -1
    for k in range(len(bounds)):
        if not is_skipped[k] and bounds[k] > minimum:
            top, minimum = k, bounds[k]
    return top


@inner_kernel
def add_terms(problem: Problem, model: Model, bounds: Floats, min_gain: float) -> Model:
    """Add the best term while it gains at least ``min_gain``.

    ``bounds`` are upper bounds on the gains, and are lowered in place. A term gains less as others
    are added, so most need not be scored again.
    """
    while True:
        best, best_gain, best_steps = -1, min_gain, model.kernels[0]
        is_scored = model.is_active.copy()
        index = _find_top(bounds, is_scored, best_gain)
        while index >= 0:
            gain, steps = score_term(problem, model, index)
            bounds[index], is_scored[index] = gain, True
            gain -= SOURCE_COST * is_new_source(
                problem.terms, model.is_active, problem.terms[index].source // 2
            )
            if gain > best_gain:
                best, best_gain, best_steps = index, gain, steps
            index = _find_top(bounds, is_scored, best_gain)
        if best < 0:
            break
        trial, bounds[best] = _set_term(problem, model, best, best_steps, True), 0.0
        if len(best_steps):
            trial = refine_term(problem, trial, best, TOLERANCE)
        model = trial if trial.score > model.score else model
    return model


@inner_kernel
def _find_kernel_term(terms: list[Term], index: int) -> int:
    return find_term(terms, int(EXCITATION), terms[index].source, 0.0)


@inner_kernel
def try_facilitations(
    problem: Problem, empty: Model, start: Model, lone_gains: Floats, first: int
) -> Model:
    """Add each facilitation, from index ``first`` on, that improves the model. It replaces its
    kernel if that is active.

    Their ``lone_gains``, over the ``empty`` model, are filled in. A factor acts on the background
    alone, so none is tried where kernels explain many of the flips.
    """
    model, is_skipped = start, np.empty(len(lone_gains), np.bool_)
    has_background = start.integrals.rows[-1, 2] > MIN_BACKGROUND_FRACTION * len(start.weights)
    for k in range(len(lone_gains)):
        is_skipped[k] = problem.terms[k].kind != FACILITATION or not has_background or k < first
        if not is_skipped[k]:
            lone_gains[k] = score_term(problem, empty, k)[0]
    index = _find_top(lone_gains, is_skipped, SOURCE_COST)
    while index >= 0:
        is_skipped[index], is_active = True, model.is_active.copy()
        kernel_index = _find_kernel_term(problem.terms, index)
        if is_active[kernel_index]:
            gain = lone_gains[index] - lone_gains[kernel_index]
        else:
            gain = score_term(problem, model, index)[0] - SOURCE_COST
        if gain > 0:
            is_active[kernel_index], is_active[index] = False, True
            trial = fit_model(problem, model, is_active, model.kernels)
            model = trial if trial.score > model.score else model
        index = _find_top(lone_gains, is_skipped, SOURCE_COST)
    return model


@inner_kernel
def remove_source(problem: Problem, model: Model, site: int) -> Model:
    is_active = model.is_active.copy()
    for k in range(len(is_active)):
        is_active[k] &= problem.terms[k].source // 2 != site
    return fit_model(problem, model, is_active, model.kernels)


@inner_kernel
def find_substitute(
    problem: Problem, full: Model, reduced: Model, site: int, lone_gains: Floats
) -> Model:
    """Extend ``reduced``, which is ``full`` without the terms of ``site``, by other terms.

    An active kernel may take over too. It may have held only the flips that ``site`` left.
    """
    # A term is scored with the background fixed, which misses a nat for each flip that it takes.
    released_count = reduced.integrals.rows[-1, 2] - full.integrals.rows[-1, 2]
    min_gain = MIN_SUBSTITUTE_FRACTION * max(full.score - reduced.score - released_count, 0.0)
    model, bounds = reduced, np.empty(len(lone_gains))
    for k in range(len(bounds)):
        bounds[k] = lone_gains[k] * (problem.terms[k].source // 2 != site)
        if problem.terms[k].kind == FACILITATION:
            kernel_index = _find_kernel_term(problem.terms, k)
            bounds[k] *= (
                not reduced.is_active[kernel_index] and lone_gains[k] > lone_gains[kernel_index]
            )
        if len(reduced.kernels[k]) and bounds[k] > min_gain:
            model = refine_term(problem, model, k, max(min_gain, TOLERANCE))
    return add_terms(problem, model, bounds, min_gain)


@inner_kernel
def compute_recovered_fraction(full: Model, reduced: Model, substituted: Model) -> float:
    """Regress the effect of the substitutes on that of the removed source, as log rate ratios at
    the flips. An unrelated term that happens to gain a little gives about zero.
    """
    product_sum, square_sum = 0.0, 1e-300
    for flip in range(len(full.rates) * (substituted.score > reduced.score)):
        effect = math.log(full.rates[flip] / reduced.rates[flip])
        product_sum += effect * math.log(substituted.rates[flip] / reduced.rates[flip])
        square_sum += effect**2
    return product_sum / square_sum
