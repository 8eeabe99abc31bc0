"""The direct estimator against closed-form values and an independent convex solver."""

import math

import cvxpy
import numpy as np
import pytest

from streamising import InputError
from streamising.difference import direct_estimate
from streamising.difference.norms import Penalty

BLOCKS = [[0, 1, 2], [3, 4]]


def build_pair_table(mean_product):
    equal_count = round(10 * (1 + mean_product) / 2)
    rows = [[1, 1]] * equal_count + [[1, -1]] * (10 - equal_count)
    return np.vstack([rows, np.negative(rows)])


def build_tables():
    rng = np.random.default_rng(0)
    before, after = rng.choice([-1, 1], (150, 6)), rng.choice([-1, 1], (120, 6))
    after[:50, 1], after[40:90, 2], after[:20, 5] = after[:50, 0], -after[40:90, 0], 1
    return before, after


def solve_with_cvxpy(before, after, norm, strength, fields):
    """Solve in the paper's parameters: a symmetric matrix that is half the coupling change."""
    site_count = before.shape[1]
    half = cvxpy.Variable((site_count, site_count), symmetric=True)
    field_change = cvxpy.Variable(site_count)
    constraints = [cvxpy.diag(half) == 0, *([] if fields else [field_change == 0])]

    def compute_tilts(rows):
        return cvxpy.sum(cvxpy.multiply(rows @ half, rows), axis=1) + rows @ field_change

    if norm == "node":
        columns = cvxpy.Variable((site_count, site_count))
        constraints.append(half == columns + columns.T)
        penalty = cvxpy.sum(cvxpy.norm(columns, 2, axis=0))
    else:
        outside, penalty = np.ones((site_count, site_count)), 0
        for block in BLOCKS if norm == "group" else ():
            outside[np.ix_(block, block)] = 0
            penalty += cvxpy.norm(half[block][:, block], "fro")
        penalty += cvxpy.sum(cvxpy.abs(cvxpy.multiply(outside, half)))
    log_normalizer = cvxpy.log_sum_exp(compute_tilts(before)) - math.log(len(before))
    objective = log_normalizer - cvxpy.mean(compute_tilts(after)) + strength * penalty
    value = cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(cvxpy.CLARABEL)
    return 2 * half.value, field_change.value, value


@pytest.mark.parametrize("fields", [False, True])
@pytest.mark.parametrize(("norm", "strength"), [("l1", 0.1), ("group", 0.15), ("node", 0.45)])
def test_agrees_with_a_convex_solver(norm, strength, fields):
    before, after = build_tables()
    couplings, field_change, value = solve_with_cvxpy(before, after, norm, strength, fields)
    estimate = direct_estimate(before, after, norm, strength, blocks=BLOCKS, fields=fields)
    assert estimate.converged
    assert 0 < np.count_nonzero(estimate.couplings) < 30
    assert estimate.objective == pytest.approx(value, abs=1e-6)
    assert estimate.couplings == pytest.approx(couplings, abs=5e-4)
    assert estimate.fields == pytest.approx(field_change, abs=5e-4)


def test_two_sites_have_the_closed_form():
    estimate = direct_estimate(build_pair_table(0.2), build_pair_table(0.6), "l1", 0.1)
    assert estimate.couplings[0, 1] == pytest.approx(0.346574, abs=1e-6)


def test_node_norm_shrinks_a_star_as_a_whole():
    star = np.zeros((3, 3))
    star[1:, 0] = 3, 4
    shrunk = Penalty.from_norm("node", 3).shrink_groups(star, 2)
    assert shrunk[1:, 0] == pytest.approx([2.4, 3.2])


@pytest.mark.parametrize("norm", ["l1", "node"])
def test_nothing_is_selected_above_the_critical_lambda(norm):
    before, after = build_tables()
    gradient = before.T @ before / len(before) - after.T @ after / len(after)
    critical = abs(gradient).max() if norm == "l1" else 2 * np.linalg.norm(gradient, axis=0).max()
    assert not direct_estimate(before, after, norm, 1.001 * critical, fields=False).couplings.any()
    assert direct_estimate(before, after, norm, 0.999 * critical, fields=False).couplings.any()


def test_an_unbounded_objective_raises_input_error():
    before, after = np.random.default_rng(0).choice([-1, 1], (2, 20, 20))
    with pytest.raises(InputError, match=r"unbounded at λ = 0\.2.*Raise λ"):
        direct_estimate(before, after, "l1", 0.2, fields=False)


def test_changed_fields_are_not_mistaken_for_couplings():
    rng = np.random.default_rng(0)
    before, after = (rng.random((4000, 5)) < p_on for p_on in (0.5, 0.8))
    assert direct_estimate(before, after, "l1", 0.06, fields=False).couplings.any()
    estimate = direct_estimate(before, after, "l1", 0.06)
    assert not estimate.couplings.any()
    assert estimate.fields == pytest.approx(math.atanh(0.6), abs=0.1)
