"""A test for a step in a pair's stratified score, which does not need the model to fit.

Bursts bias the likelihood of a change and its estimate of the change time. Within strata they only
add variance, which is estimated from the sequence of scores itself.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.changepoint.suffix_statistics import ChangePointGrid, SuffixStatistics
from streamising.common.arrays import Floats, Ints
from streamising.regression.block_variance import convert_t_to_z
from streamising.regression.tuning import STRATUM_FLIPS
from streamising.screening.tuning import MIN_VARIANCE

# Numbers of earlier periods with which the period after a change point is compared.
_MIN_PERIOD_COUNT, _MAX_PERIOD_COUNT = 6, 64
# One side's own variance is only a cross-check, so its degrees of freedom are multiplied by this.
_SIDE_DEGREES_FACTOR = 3.0


class _Direction(NamedTuple):
    statistics: SuffixStatistics
    terms: Floats
    information: Floats
    """With ``terms``: each segment's contribution to the score, and to its model variance."""


class ScoreSequence:
    """The score of one coupling, summed over the directions that can be tested at ``split``."""

    def __init__(
        self, targets: list[tuple[SuffixStatistics, int]], grid: ChangePointGrid, end: int
    ) -> None:
        """Choose ``split`` in ``grid`` to maximise the model z. Each of ``targets`` is a site's
        statistics and its covariate. ``end`` is the history's length.
        """
        scores, variances = np.zeros((2, len(grid.positions)))
        directions, boundaries = [], np.append(grid.positions, end)
        for statistics, covariate in targets:
            terms = statistics.compute_coupling_terms(covariate)[0]
            information = statistics.compute_coupling_information(covariate)
            score_after, information_after = (
                statistics.sum_blocks(values, boundaries)[::-1].cumsum()[::-1]
                for values in (terms, information)
            )
            fractions = information_after / max(information.sum(), 1e-300)
            scores += statistics.is_testable * (score_after - fractions * terms.sum())
            variances += statistics.is_testable * information_after * (1 - fractions)
            directions.append(_Direction(statistics, terms, information))
        self.split = split = int((scores**2 / (variances + MIN_VARIANCE)).argmax())
        self.score, self._model_variance = float(scores[split]), float(variances[split])
        self._position, self._end = int(grid.positions[split]), end
        self._directions = [d for d in directions if d.statistics.is_testable[split]]

    def compute_z(self) -> float:
        """Return the smallest |z| of the step, among the estimates of its variance.

        They are the model's, that of blocks of ``STRATUM_FLIPS`` flips (pooled, and for each side
        separately), and that of earlier periods as long as the one after ``split``.
        """
        if not self._directions:
            return 0.0
        flips = min((d.statistics.flip_positions for d in self._directions), key=len)
        index = int(np.searchsorted(flips, self._position, "right"))
        earlier = flips[:index][-STRATUM_FLIPS::-STRATUM_FLIPS][::-1]
        later = flips[index + STRATUM_FLIPS :: STRATUM_FLIPS]
        if min(len(earlier), len(later)) < 2:
            return 0.0
        before, information_before = self._compute_residuals(np.r_[-1, earlier, self._position])
        after, information_after = self._compute_residuals(np.r_[self._position, later, self._end])
        information = np.maximum([information_before, information_after], 1e-50)
        squares = np.array([before @ before, after @ after])
        degrees = np.array([len(before), len(after)]) - 1
        # Each side's variance relative to the model's, and its weight in the variance of the step.
        inflations = np.maximum(squares * (1 + 1 / degrees) / information, 1e-50)
        weights = information[::-1] / information.sum()
        pooled_inflation = float(np.average(inflations, weights=information))
        welch_inflation = float(inflations @ weights)
        welch_degrees = welch_inflation**2 / ((inflations * weights) ** 2 / degrees).sum()
        block_variance = _estimate_long_run_variance(before, len(after))
        period_inflation = block_variance * len(before) / information[0]
        model_z = abs(self.score) / math.sqrt(self._model_variance + MIN_VARIANCE)
        return min(
            model_z / math.sqrt(max(period_inflation, 1.0)),
            convert_t_to_z(model_z / math.sqrt(pooled_inflation), float(degrees.sum())),
            convert_t_to_z(
                model_z / math.sqrt(welch_inflation), _SIDE_DEGREES_FACTOR * welch_degrees
            ),
        )

    def _compute_residuals(self, boundaries: Ints) -> tuple[Floats, float]:
        """Return each block's score, centred on a constant coupling, and the total information."""
        residuals, total_information = np.zeros(len(boundaries) - 1), 0.0
        for statistics, terms, information in self._directions:
            sums, weights = (statistics.sum_blocks(v, boundaries) for v in (terms, information))
            residuals += sums - sums.sum() * weights / max(weights.sum(), 1e-300)
            total_information += float(weights.sum())
        return residuals, total_information


def _estimate_long_run_variance(residuals: Floats, period_length: int) -> float:
    """Return the variance per block that periods of up to ``period_length`` blocks imply.

    It includes the slow variation of a coupling that is never constant.
    """
    length = max(min(period_length, len(residuals) // _MIN_PERIOD_COUNT), 1)
    count = min(len(residuals) // length, _MAX_PERIOD_COUNT)
    sums = residuals[-count * length :].reshape(count, length).sum(axis=1)
    # Successive differences keep one earlier step change from inflating the whole estimate.
    return float(np.mean(np.diff(sums) ** 2)) / (2 * length)
