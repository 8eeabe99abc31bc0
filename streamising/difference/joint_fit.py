"""One site's regression on both recordings jointly, each with its own clock, field and couplings.

The prior on a coupling's change is centred on zero. If each side were shrunk separately, a strong
edge would appear weaker in the shorter recording.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats
from streamising.difference import tuning
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import kernel
from streamising.regression.design_matrix import compute_linear_predictor, invert_with_ridge
from streamising.regression.fit import (
    CLOCK,
    FIELD,
    SHIFT,
    RateLink,
    TableTotals,
    compute_rates_and_slopes,
    compute_totals,
    estimate_sample_rate,
    evaluate_likelihood,
)
from streamising.regression.tables import CountTable, tabulate_segments
from streamising.regression.tuning import COUPLING_RIDGE

_CONSTRAINT_RIDGE = 1e9


class SiteLikelihood:
    """A site's likelihood in one recording, with the parameters of ``regression.fit``."""

    def __init__(self, segments: Segments, width: int, position_count: int) -> None:
        self.width, self._segments, self._position_count = width, segments, position_count
        self._table, self._segment_rows = tabulate_segments(segments, width)
        self._totals = compute_totals(self._table)

    @cached_property
    def effective_dwell_count(self) -> float:
        """The effective sample size of the site's dwell times, to which a burst adds little."""
        flipped = self._segments.flipped
        dwells = np.bincount(flipped.cumsum() - flipped, self._segments.durations)
        return max(float(dwells.sum() ** 2 / max(np.square(dwells).sum(), 1e-300)), 1.0)

    def evaluate(self, theta: Floats, link: RateLink) -> tuple[float, Floats, Floats]:
        """Return the log-likelihood, the score and the Fisher information."""
        return _evaluate_table(self._table, theta, link, self._totals)

    def compute_block_scores(self, theta: Floats, link: RateLink, direction: Floats) -> Floats:
        """Return the score along ``direction``, summed within each time block of the recording."""
        if not self._totals.flips:
            return np.zeros(tuning.BLOCK_COUNT)
        configs = self._table.configs
        spins, effects = (
            2.0 * (configs & 1) - 1,
            compute_linear_predictor(configs, direction[FIELD:]),
        )
        if link.dwell_only:
            residuals = spins - np.tanh(compute_linear_predictor(configs, theta[FIELD:]))
            per_flip, per_dwell = (
                0 * effects,
                effects * residuals * estimate_sample_rate(self._totals),
            )
        else:
            rates, slopes = compute_rates_and_slopes(self._table, theta, link)
            shift_effects = link.shifted * (slopes + spins) * direction[SHIFT]
            per_flip = slopes * effects + direction[CLOCK] + shift_effects
            per_dwell = -rates * per_flip
        inputs = self._segments, self._segment_rows, per_flip, per_dwell
        return _sum_by_block(*inputs, self._position_count, tuning.BLOCK_COUNT)


@kernel
def _evaluate_table(
    table: CountTable, theta: Floats, link: RateLink, totals: TableTotals
) -> tuple[float, Floats, Floats]:
    score, information = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
    if not totals.flips:
        return 0.0, score, information
    log_likelihood = evaluate_likelihood(table, theta, link, totals, score, information)
    if not link.shifted:
        score[SHIFT] = 0.0
        for k in range(len(theta)):
            information[SHIFT, k] = information[k, SHIFT] = 0.0
    return log_likelihood, score, information


@kernel
def _sum_by_block(
    segments: Segments,
    rows: Codes,
    per_flip: Floats,
    per_dwell: Floats,
    position_count: int,
    block_count: int,
) -> Floats:
    sums = np.zeros(block_count)
    for k in range(len(rows)):
        score = per_flip[rows[k]] * segments.flipped[k] + per_dwell[rows[k]] * segments.durations[k]
        sums[np.int64(segments.positions[k]) * block_count // position_count] += score
    return sums


class JointSolution(NamedTuple):
    theta: Floats  # one row per side
    log_posterior: float
    score: Floats  # including the prior, for the concatenated parameters of both sides
    informations: list[Floats]  # per side, excluding the prior
    covariance: Floats


class JointFit:
    """The penalised fit of both sides. Covariate 0 denotes the field."""

    def __init__(self, sides: list[SiteLikelihood], links: list[RateLink]) -> None:
        self.sides, self.links = sides, links
        self.size = size = FIELD + sides[0].width
        within = np.full(size, tuning.MEAN_RIDGE / 4 + tuning.CHANGE_RIDGE)
        across = np.full(size, tuning.MEAN_RIDGE / 4 - tuning.CHANGE_RIDGE)
        within[: FIELD + 1], across[: FIELD + 1] = tuning.WEAK_RIDGE, 0.0
        within[SHIFT] = COUPLING_RIDGE
        self._prior = np.diag(np.tile(within, 2)) + np.diag(across, size) + np.diag(across, -size)
        units = np.eye(size)[FIELD:]
        self.contrasts = np.hstack((-units, units))
        """Per covariate, the coefficients that give its value after, minus its value before."""
        self.optimum = self._maximize_posterior(np.zeros(2 * size), self._prior)

    def fit_null(self, covariate: int) -> JointSolution:
        """Fit with ``covariate`` equal on both sides, and evaluate under the ordinary prior."""
        contrast, theta = self.contrasts[covariate], self.optimum.theta.ravel()
        direction = self.optimum.covariance @ contrast
        start = theta - direction * (contrast @ theta) / (contrast @ direction)
        constrained_prior = self._prior + _CONSTRAINT_RIDGE * np.outer(contrast, contrast)
        theta = self._maximize_posterior(start, constrained_prior).theta.ravel()
        return self._evaluate(theta, self._prior)

    def _evaluate(self, theta: Floats, prior: Floats) -> JointSolution:
        sides = map(SiteLikelihood.evaluate, self.sides, theta.reshape(2, -1), self.links)
        values, scores, informations = zip(*sides, strict=True)
        precision, size, prior_gradient = prior.copy(), self.size, prior @ theta
        precision[:size, :size] += informations[0]
        precision[size:, size:] += informations[1]
        value = float(sum(values) - theta @ prior_gradient / 2)
        score, covariance = np.concatenate(scores) - prior_gradient, _invert(precision)
        return JointSolution(theta.reshape(2, -1), value, score, [*informations], covariance)

    def _maximize_posterior(self, theta: Floats, prior: Floats) -> JointSolution:
        """Run Fisher scoring, halving each step until it increases the log posterior."""
        solution = self._evaluate(theta, prior)
        for _ in range(100):
            step = solution.covariance @ solution.score
            if step @ solution.score < 2 * tuning.LIKELIHOOD_TOLERANCE:
                break
            step /= max(1.0, abs(step).max())
            for _ in range(12):
                trial = self._evaluate(theta + step, prior)
                if trial.log_posterior > solution.log_posterior:
                    break
                step /= 2
            else:
                break
            theta, solution = theta + step, trial
        return solution


@kernel
def _invert(precision: Floats) -> Floats:
    """LAPACK would start threads, which cost more than they save at this size."""
    return invert_with_ridge(precision, np.zeros(len(precision)))
