"""FISTA with backtracking and restarts, on a growing set of active groups."""

import math
from typing import Literal, NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.difference.density_ratio import DensityRatioLoss
from streamising.difference.norms import Penalty
from streamising.difference.tuning import MIN_GROUP_BATCH

SolverStatus = Literal["converged", "unbounded", "unfinished"]


class Iterate(NamedTuple):
    parameters: Floats
    tilts: Floats  # linear in the parameters, so a momentum step needs no pass over the data


class FistaSolver:
    """Minimises the loss plus λ times the penalty. Each solution is a warm start for the next."""

    def __init__(self, loss: DensityRatioLoss, tolerance: float, max_iterations: int) -> None:
        self.loss, self._tolerance, self._max_iterations = loss, tolerance, max_iterations
        parameters = np.zeros((loss.site_count, loss.site_count + 1))
        self.point = Iterate(parameters, np.zeros(loss.row_count))
        self._curvature, self._remaining_iterations = 1.0, max_iterations
        self._gradient: Floats | None = None
        # Precondition by the features' variances, or rare and correlated sites converge slowly.
        variances = np.diag(loss.second_moments) + 1e-3
        self._pair_variances = np.outer(variances, variances)
        self._field_metric = loss.second_moments + np.diag(1e-2 * variances)
        self._field_inverse = np.linalg.inv(self._field_metric)

    @property
    def gradient(self) -> Floats:
        """The gradient of the loss with respect to V."""
        if self._gradient is None:
            self._gradient = self.loss.compute_gradient(self.point.tilts)[:, :-1]
        return self._gradient

    def compute_objective(self, penalty: Penalty, strength: float) -> float:
        norm = penalty.compute_value(self.point.parameters[:, :-1])
        return self.loss.compute_value(*self.point) + strength * norm

    def fit_fields(self, penalty: Penalty) -> SolverStatus:
        """Minimise over the fields only, with no coupling changed."""
        self._remaining_iterations = self._max_iterations
        return self._run_descent(penalty, 0.0, np.zeros(len(penalty.weights), bool))

    def solve(self, penalty: Penalty, strength: float) -> SolverStatus:
        self._remaining_iterations, is_solved = self._max_iterations, False
        is_active = penalty.sum_by_group(self.point.parameters[:, :-1] ** 2) > 0
        while True:
            critical = penalty.compute_critical_strengths(self.gradient) * ~is_active
            batch_size = max(MIN_GROUP_BATCH, int(is_active.sum()))
            new_groups = np.argsort(-critical)[: min(batch_size, int((critical > strength).sum()))]
            if is_solved and not len(new_groups):
                return "converged"
            is_active[new_groups] = True
            if (status := self._run_descent(penalty, strength, is_active)) != "converged":
                return status
            is_solved = True

    def _run_descent(self, penalty: Penalty, strength: float, is_active: Flags) -> SolverStatus:
        loss, is_free = self.loss, is_active[penalty.labels]
        columns = np.flatnonzero(is_free.any(axis=0))
        group_sizes = np.maximum(penalty.sum_by_group(np.ones(is_free.shape)), 1)
        scales = np.maximum(penalty.sum_by_group(self._pair_variances) / group_sizes, 1e-12)
        metric = scales[penalty.labels]
        lookahead, momentum, self._gradient = self.point, 1.0, None
        while self._remaining_iterations:
            self._remaining_iterations -= 1
            value = loss.compute_value(*lookahead)
            gradient = loss.compute_gradient(lookahead.tilts, columns)
            gradient[:, :-1] *= is_free
            field_direction = self._field_inverse @ gradient[:, -1]
            direction = np.column_stack([gradient[:, :-1] / metric, field_direction])
            self._curvature *= 0.9
            while True:
                parameters = lookahead.parameters - direction / self._curvature
                thresholds = strength / (self._curvature * scales)
                parameters[:, :-1] = penalty.shrink_groups(parameters[:, :-1], thresholds)
                new_point = Iterate(parameters, loss.compute_tilts(parameters))
                step = parameters - lookahead.parameters
                scaled = np.column_stack([step[:, :-1] * metric, self._field_metric @ step[:, -1]])
                squared_length = float((step * scaled).sum())
                bound = value + (gradient * step).sum() + self._curvature * squared_length / 2
                new_value = loss.compute_value(*new_point)
                if new_value <= bound + 8 * loss.epsilon * (1 + abs(parameters).sum()):
                    break
                self._curvature *= 2
            old_point, self.point = self.point, new_point
            objective = new_value + strength * penalty.compute_value(parameters[:, :-1])
            if objective < loss.lower_bound - 1e-6:
                return "unbounded"
            if self._curvature * math.sqrt(squared_length) < self._tolerance:
                return "converged"
            if (scaled * (parameters - old_point.parameters)).sum() < 0:
                momentum = 1.0
            old_momentum, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
            weight, arrays = (old_momentum - 1) / momentum, zip(new_point, old_point, strict=True)
            lookahead = Iterate(*(new + weight * (new - old) for new, old in arrays))
        return "unfinished"
