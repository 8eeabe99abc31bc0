"""One site's recent flips, tabulated after each candidate change point.

A ``split`` is the index of a candidate change point in a ``ChangePointGrid``.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import kernel
from streamising.regression import block_variance, fit, strata, tables
from streamising.regression.design_matrix import compute_linear_predictor
from streamising.regression.fit import CLOCK, FIELD
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.tables import DWELL, FLIPS, CountTable, PeriodTables

# A change is detectable only against enough earlier data.
_MAX_FRACTION_AFTER, _MIN_FLIPS_BEFORE = 0.7, 40
# This is lenient because a false lack of fit would suppress almost every change at that site.
_MAX_LACK_OF_FIT_Z = 4.5
# Numbers of time blocks before a change point, and after it.
_MIN_BLOCKS_BEFORE, _MAX_BLOCKS_BEFORE, _BLOCKS_AFTER = 6, 64, 12
# Ratio between the suffix lengths of consecutive candidate change points.
_GRID_RATIO = 1.07


class ChangePointGrid:
    """Candidate change points in a history, oldest first, spaced geometrically from its end."""

    def __init__(self, history: EventHistory, site: int) -> None:
        length = len(history.times)
        min_length = max(2.0, min(2 * length / max(history.event_counts[site], 1), length / 1000))
        point_count = max(2, int(math.log(length / min_length) / math.log(_GRID_RATIO)))
        suffix_lengths = np.unique(np.geomspace(min_length, length, point_count).astype(np.int64))
        self.positions: Ints = np.maximum(length - suffix_lengths[::-1], 0)
        self.times: Floats = history.times[self.positions]


@kernel
def _sum_suffixes(periods: PeriodTables, per_flip: Floats, per_dwell: Floats) -> Floats:
    """Return the sum of flips and dwell times from each period onwards, with weights by cell."""
    offsets, row_cells, counts = periods
    sums, total = np.empty(len(offsets) - 1), 0.0
    for period in range(len(sums) - 1, -1, -1):
        for row in range(np.uint32(offsets[period]), np.uint32(offsets[period + 1])):
            cell = np.uint32(row_cells[row])
            total += counts[row, FLIPS] * per_flip[cell] + counts[row, DWELL] * per_dwell[cell]
        sums[period] = total
    return sums


@kernel
def _sum_log_likelihoods(
    periods: PeriodTables, configs: Ints, thetas: Floats, sharpness: float, clocks: Floats
) -> Floats:
    """Return a row of suffix sums for each row of ``thetas``, without the flips' log clock."""
    sums = np.empty((len(thetas), len(periods[0]) - 1))
    for row in range(len(thetas)):
        minus_rates, _, log_rates = fit.compute_rates(configs, thetas[row], sharpness, -clocks[row])
        suffix_sums = _sum_suffixes(periods, log_rates, minus_rates)
        for period in range(len(suffix_sums)):
            sums[row, period] = suffix_sums[period]
    return sums


class SuffixStatistics:
    def __init__(
        self, model: SiteModel, sites: list[int], segments: Segments, grid: ChangePointGrid
    ) -> None:
        self.sites, self.link, self._segments, self._grid = sites, model.rate_link, segments, grid
        table, self._cell_indices = tables.tabulate_segments(segments, len(sites))
        self._configs, cell_count = table.configs, len(table.configs)
        self._link, self._is_polled = LINKS[model.rate_link], LINKS[model.link].dwell_only
        initial_theta = np.zeros(FIELD + len(sites))
        initial_theta[: len(model.theta)] = model.theta
        self.pooled_fit = fit.fit_model(table, initial_theta, self._link, 0)
        theta = self.pooled_fit.theta
        self._clock = fit.compute_clock(theta, fit.compute_totals(table))
        self._rates, self._slopes, self._log_rates = fit.compute_rates(
            self._configs, theta, self._link.sharpness, self._clock
        )

        clock = fit.compute_clock_and_variance(table, theta, self._link)[0]
        self.max_rate = replace(model, clock=clock, link=self.link, current_regime=None).max_rate

        splits, zeros = grid.positions, np.zeros(cell_count)
        self._periods = tables.tabulate_periods(segments, self._cell_indices, cell_count, splits)
        self._flips = _sum_suffixes(self._periods, zeros + 1, zeros)
        expected = _sum_suffixes(self._periods, zeros, self._rates)
        self.expected_after: Floats = expected[1:]
        self.fraction_after: Floats = expected[1:] / max(expected[0], 1e-300)
        has_baseline = self._flips[0] - self._flips[1:] >= _MIN_FLIPS_BEFORE
        self.is_testable = (self.fraction_after < _MAX_FRACTION_AFTER) & has_baseline

    def get_column(self, covariate: int) -> int:
        return FIELD + self.sites.index(covariate)

    def compute_gains(self, shifts: Floats) -> Floats:
        """Return the log-likelihood gain for each split and each row of parameter ``shifts`` that
        applies after it, corrected for the part of the change that the pooled fit has absorbed.
        """
        if not self.is_testable.any():
            return np.zeros((len(self.is_testable), len(shifts)))
        baseline = _sum_suffixes(self._periods, self._log_rates, -self._rates)
        thetas, clocks = self.pooled_fit.theta + shifts, self._clock * np.exp(shifts[:, CLOCK])
        inputs = self._periods, self._configs, thetas, self._link.sharpness, clocks
        gains = (_sum_log_likelihoods(*inputs) - baseline).T[1:]
        gains += np.outer(self._flips[1:], shifts[:, CLOCK])
        scale = self.is_testable / np.maximum(1 - self.fraction_after, 1e-9)
        return np.asarray(gains * scale[:, None], float)

    def count_flips_after(self, split: int) -> tuple[float, float]:
        """Return the observed flip count, and the count that the earlier rate predicts."""
        flips, fraction = float(self._flips[1 + split]), float(self.fraction_after[split])
        return flips, (float(self._flips[0]) - flips) * fraction / max(1 - fraction, 1e-9)

    def compute_rate_ratio(self, split: int) -> float:
        """Return the flips per unit of time after ``split``, over those before it."""
        sides = self._sum_periods(0, 1 + split), self._sum_periods(1 + split)
        before, after = (flips.sum() / max(dwell.sum(), 1e-300) for flips, dwell in sides)
        return float(after / max(before, 1e-300))

    def _sum_periods(self, start: int, end: int = -1) -> tuple[Floats, Floats]:
        """Return each cell's flip count and dwell time over the periods ``start:end``."""
        offsets, cells, counts = self._periods
        rows, size = slice(offsets[start], offsets[end]), len(self._rates)
        flips, dwell = (np.bincount(cells[rows], counts[rows, k], size) for k in (FLIPS, DWELL))
        return flips.astype(float), dwell.astype(float)

    def _sum_by_state(self, split: int) -> tuple[Floats, Floats]:
        states, (flips, dwell) = np.eye(2)[self._configs & 1], self._sum_periods(1 + split)
        return flips @ states, dwell @ states

    def estimate_rates_after(self, split: int) -> list[float]:
        """Return the marginal rates of turning on and off, smoothed so that neither is zero."""
        flips, dwell = self._sum_by_state(split)
        return list(((flips + 0.2) / (dwell + 0.1 * dwell.sum())).tolist())

    def _compute_rate_gain(self, rates: Floats, split: int) -> float:
        ratios = np.maximum(rates, 1e-300) / np.maximum(self._rates, 1e-300)
        gain = _sum_suffixes(self._periods, np.log(ratios), self._rates - rates)[1 + split]
        return float(gain / (1 - self.fraction_after[split]))

    def compute_independence_gain(self, split: int) -> float:
        """Return the gain if, after ``split``, the site has two rates and no covariates."""
        flips, dwell = self._sum_by_state(split)
        state_rates = flips / np.maximum(dwell, 1e-300)
        return self._compute_rate_gain(state_rates[self._configs & 1], split)

    def compute_clock_gain(self, split: int) -> float:
        factor = self._flips[1 + split] / max(self.expected_after[split], 1e-300)
        return self._compute_rate_gain(factor * self._rates, split)

    def _tabulate_periods(self, start: int, end: int = -1) -> CountTable:
        counts = np.zeros((len(self._rates), 3))
        counts[:, FLIPS], counts[:, DWELL] = self._sum_periods(start, end)
        return CountTable(self._configs, counts)

    def estimate_around(self, split: int, column: int) -> Floats:
        """Return a parameter's estimates (row 0) and variances (row 1), before and after ``split``.

        Each side has its own fit, so a different field or clock does not bias the difference.
        """
        sides = self._tabulate_periods(0, 1 + split), self._tabulate_periods(1 + split)
        fits = [fit.fit_model(table, self.pooled_fit.theta, self._link, 0) for table in sides]
        return np.array([(f.theta[column], f.covariance[column, column]) for f in fits]).T

    def fit_before(self, split: int) -> tuple[Floats, float]:
        """Return the parameters and the clock fitted to the data before ``split``."""
        table = self._tabulate_periods(0, 1 + split)
        theta = fit.fit_model(table, self.pooled_fit.theta, self._link, 0).theta
        return theta, fit.compute_clock_and_variance(table, theta, self._link)[0]

    @cached_property
    def _strata(self) -> strata.Strata:
        return strata.build_strata(self._segments, self._cell_indices, self._rates)

    def fits_model(self, split: int) -> bool:
        """Test the fit before ``split`` only, because a change itself causes a lack of fit."""
        is_before = self._segments.positions <= self._grid.positions[split]
        segments = Segments(*(column[is_before] for column in self._segments))
        z = strata.build_strata(segments, self._cell_indices[is_before], self._rates).lack_of_fit_z
        return not self._is_polled and z < _MAX_LACK_OF_FIT_Z

    def compute_coupling_terms(self, covariate: int) -> tuple[Floats, float]:
        """Return each segment's term in a coupling's score, and the score's variance. They are
        stratified and adjusted for the other couplings, so field and clock changes have no effect.
        """
        effects, cells = self._compute_coupling_effects(covariate), self._cell_indices
        return strata.compute_contrasts(self._segments, cells, self._strata, effects)[:2]

    def compute_coupling_information(self, covariate: int) -> Floats:
        """Return each segment's term in the variance of ``compute_coupling_terms``."""
        effects = self._compute_coupling_effects(covariate)[self._cell_indices]
        groups, flips, expected = self._strata[:3]
        means = np.bincount(groups, expected * effects, len(flips)) / np.maximum(flips, 1)
        return np.asarray((effects - means[groups]) ** 2 * expected, float)

    def _compute_coupling_effects(self, covariate: int) -> Floats:
        bit = self.sites.index(covariate)
        coefficients = fit.residualize_column(self.pooled_fit.information, len(self.sites), bit)
        return self._slopes * compute_linear_predictor(self._configs, coefficients)

    def compute_site_terms(self, column: int) -> tuple[Floats, float]:
        """Return each segment's term in the score of FIELD or CLOCK, and the score's variance."""
        cell_effects = self._slopes if column == FIELD else np.ones(len(self._slopes))
        effects = cell_effects[self._cell_indices]
        expected = self._rates[self._cell_indices] * self._segments.durations
        return effects * (self._segments.flipped - expected), float(effects**2 @ expected)

    def sum_blocks(self, terms: Floats, boundaries: Ints) -> Floats:
        """Sum the segments' ``terms`` between consecutive history positions in ``boundaries``."""
        ends = np.searchsorted(self._segments.positions, boundaries, "right")
        return np.diff(np.append(0.0, terms.cumsum())[ends])

    @cached_property
    def flip_positions(self) -> Ints:
        return self._segments.positions[self._segments.flipped > 0].astype(np.int64)

    @property
    def first_position(self) -> int:
        return int(self._segments.positions[0])


class ScoreDispersion:
    """The score after a change point, compared with the variance of block scores before it."""

    def __init__(
        self,
        directions: list[tuple[SuffixStatistics, Floats, float]],
        split: int,
        grid: ChangePointGrid,
        history_length: int,
    ) -> None:
        """Each of ``directions`` is one target's statistics, score terms and score variance."""
        position = int(grid.positions[split])
        prefix_length = position - max(statistics.first_position for statistics, _, _ in directions)
        suffix_length = history_length - position
        count = min(max(prefix_length // suffix_length, _MIN_BLOCKS_BEFORE), _MAX_BLOCKS_BEFORE)
        block_length = min(suffix_length, prefix_length / count)
        boundaries = np.r_[
            position - block_length * np.arange(count, 0, -1),
            np.linspace(position, history_length, _BLOCKS_AFTER + 1),
        ].astype(np.int64)
        self.score, self.variance = 0.0, 1e-300
        sums, variance_per_event = np.zeros(len(boundaries) - 1), 0.0
        for statistics, terms, variance in directions:
            fraction = float(statistics.fraction_after[split])
            block_sums = statistics.sum_blocks(terms, boundaries)
            self.score += float(block_sums[count:].sum()) - fraction * float(terms.sum())
            self.variance += variance * fraction * (1 - fraction)
            sums += block_sums
            variance_per_event += variance * fraction / suffix_length
        before, after = sums[:count], sums[count:]
        # Successive differences keep one earlier step change from inflating the whole estimate.
        observed_variance = float(np.mean(np.diff(before) ** 2)) / 2
        self.inflation = observed_variance / max(variance_per_event * block_length, 1e-300)
        self.degrees_of_freedom = 2 * (count - 1) / 3
        self.has_full_blocks = block_length == suffix_length
        baseline = before.mean() / block_length * suffix_length / _BLOCKS_AFTER
        self.block_z = block_variance.compute_block_variance(after - baseline)[0]
        """The z over the blocks after the change point: low if one block has all the evidence."""

    @property
    def z(self) -> float:
        return abs(self.score) / math.sqrt(self.variance)

    @property
    def is_inflated(self) -> bool:
        return self.inflation > 1 + 3.5 * math.sqrt(2 / self.degrees_of_freedom)

    @property
    def empirical_z(self) -> float:
        """The t statistic with the observed variance, converted to a z."""
        t_statistic = self.z / math.sqrt(max(self.inflation, 1.0))
        return block_variance.convert_t_to_z(t_statistic, 2 * self.degrees_of_freedom)
