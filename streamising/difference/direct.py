"""The direct estimator, which estimates the difference of two models without fitting either."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Floats, States
from streamising.difference import tuning
from streamising.difference.density_ratio import DensityRatioLoss, softmax
from streamising.difference.fista import FistaSolver, SolverStatus
from streamising.difference.inputs import Snapshots, compute_site_means
from streamising.difference.norms import Norm, Penalty
from streamising.errors import InputError


@dataclass(frozen=True, eq=False)
class DirectEstimate:
    strength: float
    """The penalty weight λ."""
    couplings: Floats
    """The coupling matrix after, minus the one before."""
    fields: Floats
    objective: float
    converged: bool


def direct_estimate(
    before: ArrayLike | Snapshots,
    after: ArrayLike | Snapshots,
    norm: Norm,
    strength: float,
    *,
    blocks: Sequence[Sequence[int]] = (),
    fields: bool = True,
) -> DirectEstimate:
    """Run the direct estimator at one λ, on two tables with the same columns.

    ``blocks`` lists the columns of each group. If ``fields`` is false, fields are assumed equal.
    """
    first, second = (t if isinstance(t, Snapshots) else Snapshots(t) for t in (before, after))
    if first.sites != second.sites or not (first.spins.all() and second.spins.all()):
        raise InputError("The tables need the same columns and no unknown state. If not, use diff.")
    if not 0 <= strength < math.inf:
        raise InputError(f"strength (λ) is {strength}. Use a number of 0 or more.")
    columns = [column for block in blocks for column in block]
    if len(set(columns) & set(range(len(first.sites)))) < len(columns):
        raise InputError("blocks must hold column indices from 0, each in one block at most.")
    penalty = Penalty.from_norm(norm, len(first.sites), blocks)
    loss = DensityRatioLoss(first.spins, second.spins, fit_fields=fields)
    solver = FistaSolver(loss, tolerance=max(1e-7, 1000 * loss.epsilon), max_iterations=5000)
    if (status := solver.solve(penalty, strength)) == "unbounded":
        raise InputError(_describe_failure(status, strength) + " Raise λ, or record more data.")
    return _build_estimate(solver, penalty, strength, status)


def compute_direct_path(
    before: States,
    after: States,
    norm: Norm,
    blocks: Sequence[Sequence[int]],
    min_strength: float = 1.0,
    step_count: int = tuning.PATH_LENGTH,
) -> tuple[list[DirectEstimate], str | None]:
    """Return estimates from the λ that selects nothing to ``min_strength``, and any warning.

    Groups are weighted by their noise, so that noise alone begins to be selected at λ = 1.
    """
    tables = [_impute_unknown_states(before), _impute_unknown_states(after)]
    if (row_count := min(map(len, tables))) < tuning.MIN_EFFECTIVE_ROWS:
        return [], "There are too few states for the direct estimator. Record more data."
    # A site that is constant in one table has no couplings, and its field could diverge.
    is_varying = (np.ptp(tables[0], axis=0) > 0) & (np.ptp(tables[1], axis=0) > 0)
    tables = [table if is_varying.all() else table * is_varying for table in tables]
    # The estimator's accuracy depends on the tilted sample, so the longer one is tilted.
    sign = 1 if len(tables[0]) >= len(tables[1]) else -1
    loss = DensityRatioLoss(*tables[::sign], fit_fields=True)
    penalty = Penalty.from_norm(norm, loss.site_count, blocks)
    tolerance = tuning.PATH_TOLERANCE / math.sqrt(row_count)
    solver = FistaSolver(loss, tolerance, tuning.MAX_PATH_ITERATIONS)
    if (status := _detect_divergence(solver, solver.fit_fields(penalty))) == "unbounded":
        return [], _describe_failure(status, None)
    variances = loss.estimate_gradient_variances(solver.point.tilts, tuning.GRADIENT_BLOCK_COUNT)
    penalty = penalty.studentize_weights(variances)
    initial = max(float(penalty.compute_critical_strengths(solver.gradient).max()), min_strength)
    path = [_build_estimate(solver, penalty, initial, status, sign)]
    strengths = np.geomspace(initial, min_strength, step_count if initial > min_strength else 1)
    for strength in strengths[1:].tolist():
        if (status := _detect_divergence(solver, solver.solve(penalty, strength))) != "unbounded":
            path.append(_build_estimate(solver, penalty, strength, status, sign))
        if status != "converged":
            return path, _describe_failure(status, strength)
    return path, None


def _detect_divergence(solver: FistaSolver, status: SolverStatus) -> SolverStatus:
    """Treat an unfinished descent as unbounded if all the weight is on a few rows."""
    weights = softmax(solver.point.tilts)
    has_collapsed = weights @ weights * tuning.MIN_EFFECTIVE_ROWS > 1
    return "unbounded" if status == "unfinished" and has_collapsed else status


def _impute_unknown_states(spins: States) -> np.ndarray:
    """Drop the incomplete rows if they are a minority; otherwise impute each site's mean."""
    if (is_known := spins != 0).all():
        return spins
    if (is_complete := is_known.all(axis=1)).mean() > 0.5:
        return np.asarray(spins[is_complete])
    return np.where(is_known, spins, compute_site_means(spins, is_known))


def _build_estimate(
    solver: FistaSolver, penalty: Penalty, strength: float, status: SolverStatus, sign: int = 1
) -> DirectEstimate:
    parameters = sign * solver.point.parameters
    couplings = parameters[:, :-1] + parameters[:, :-1].T
    fields = parameters[:, -1] - couplings @ solver.loss.centre
    objective = solver.compute_objective(penalty, strength)
    return DirectEstimate(strength, couplings, fields, objective, status == "converged")


def _describe_failure(status: SolverStatus, strength: float | None) -> str:
    condition = "even with no coupling changed" if strength is None else f"at λ = {strength:.3g}"
    if status == "unfinished":
        return f"The direct estimator did not converge {condition}, so its path ends there."
    return (
        f"The direct estimator's objective is unbounded {condition}: no reweighting of one "
        "recording's states matches the other's, because they are too few or too different."
    )
