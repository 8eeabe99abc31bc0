"""The EM fit of a choice of terms to one transition's flips."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.hazard.background import (
    Background,
    add_modifier,
    build_background,
    copy_background,
    remove_modifier,
    update_background,
)
from streamising.hazard.integrals import Integrals, accumulate_background
from streamising.hazard.lag_kernel import COST, add_kernel, compute_kernel_cost, update_heights
from streamising.hazard.poisson import sum_logs
from streamising.hazard.terms import EXCITATION, Problem, Term
from streamising.hazard.tuning import MAX_ITERATIONS, SOURCE_COST, TOLERANCE
from streamising.numerics.jit import inner_kernel
from streamising.numerics.references import to_reference


class Model(NamedTuple):
    is_active: Flags
    kernels: list[Floats]
    """The steps of each term."""
    background: Background
    factor_rows: Ints
    """The row of each active modifier among the background's factors, and otherwise 0."""
    rates: Floats
    """The hazard at each flip."""
    weights: Floats
    """The background's fraction of each of ``rates``."""
    integrals: Integrals
    score: float
    """The log likelihood, less the code length of the terms."""


@inner_kernel
def is_new_source(terms: list[Term], is_active: Flags, site: int) -> bool:
    """Return whether ``site`` is another site that has no active term."""
    for k in range(len(is_active)):
        if is_active[k] and terms[k].source // 2 == site:
            return False
    return site != terms[0].source // 2


@inner_kernel
def fit_model(problem: Problem, start: Model, is_active: Flags, kernels: list[Floats]) -> Model:
    """Fit the active terms, from the heights in ``kernels`` and the background of ``start``."""
    terms, rows, cost = problem.terms, start.factor_rows.copy(), 0.0
    background, kernels = copy_background(start.background), kernels.copy()
    for k in range(len(is_active)):
        if rows[k] and not is_active[k]:
            remove_modifier(background, rows[k])
            rows[k] = 0
        if len(kernels[k]):
            kernels[k] = kernels[k][: len(kernels[k]) * is_active[k]].copy()
        if is_active[k]:
            term = terms[k]
            cost += term.cost + SOURCE_COST * is_new_source(terms, is_active[:k], term.source // 2)
            if term.kind != EXCITATION and not rows[k]:
                rows[k] = len(background.factors)
                background = add_modifier(
                    background, problem.modifiers[k][0], problem.modifiers[k][1]
                )
    excitations = [(problem.pairs[k], kernels[k]) for k in range(len(kernels)) if len(kernels[k])]
    flip_count = len(problem.risk.flip_times)
    rates, weights, inverses = np.empty(flip_count), np.empty(flip_count), np.empty(flip_count)
    flip_cells = np.empty(flip_count, np.int32)
    for flip in range(flip_count):
        flip_cells[flip] = background.segments.cells[background.segments.flip_segments[flip]]
    score, variable_cost = -np.inf, np.inf
    for iteration in range(MAX_ITERATIONS + 1):
        for flip in range(flip_count):
            rates[flip] = weights[flip] = background.rates[np.uint32(flip_cells[flip])]
        for pairs, steps in excitations:
            add_kernel(pairs, steps, 1.0, rates)
        for flip in range(flip_count):
            inverses[flip] = 1 / rates[flip]
            weights[flip] *= inverses[flip]
        previous, score = score, sum_logs(rates) - variable_cost - cost
        if score - previous < TOLERANCE or iteration == MAX_ITERATIONS:
            break
        variable_cost = update_background(background, flip_cells, weights)
        for pairs, steps in excitations:
            update_heights(pairs, steps, inverses)
            variable_cost += compute_kernel_cost(steps)
    integrals = accumulate_background(background, weights)
    return to_reference(
        Model(is_active, kernels, background, rows, rates, weights, integrals, score)
    )


@inner_kernel
def create_model(problem: Problem) -> Model:
    """Return the fit of the background alone."""
    background, ones = build_background(problem.risk), np.full(len(problem.risk.flip_times), 1.0)
    is_active, kernels = np.zeros(1, np.bool_), [np.empty((0, COST + 1))]
    rows, integrals = np.zeros(1, np.int64), Integrals(ones, np.empty((0, 0)))
    start = to_reference(Model(is_active, kernels, background, rows, ones, ones, integrals, 0.0))
    return fit_model(problem, start, is_active, kernels)


@inner_kernel
def extend_model(model: Model, term_count: int) -> Model:
    """Return ``model`` with inactive terms appended, up to ``term_count``."""
    is_active, rows = np.zeros(term_count, np.bool_), np.zeros(term_count, np.int64)
    kernels = [model.kernels[0]] * term_count
    for k in range(len(model.is_active)):
        is_active[k], kernels[k] = model.is_active[k], model.kernels[k]
        rows[k] = model.factor_rows[k]
    fitted = model.rates, model.weights, model.integrals, model.score
    return to_reference(Model(is_active, kernels, model.background, rows, *fitted))
