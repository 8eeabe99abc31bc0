"""Estimates a feed's event time as the median of its active clocks."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Floats, Ints
from streamising.live.tuning import ACTIVE_CLOCK_TIMEOUT, ACTIVE_REPORT_COUNT, CLOCK_TOLERANCE


class Watermark(NamedTuple):
    reported_time: float  # the time that half of the active clocks have reported
    current_time: float  # the same, with each clock extrapolated since its report arrived
    is_real_time: bool  # whether current_time agrees with the wall clock
    last_plausible_number: float  # of the latest report whose clock is not far ahead


@dataclass
class WatermarkEstimator:
    latest_reports: Floats = field(default_factory=lambda: np.zeros((4, 0)))
    """One column per site. The rows are the time, arrival time, report number and clock id."""
    report_count: int = 0

    def record_reports(
        self, sites: Ints, times: Floats, arrival_time: float, clock_ids: ArrayLike
    ) -> Floats:
        """Record reports in their order of arrival, and return their report numbers."""
        if (new_count := int(sites.max()) + 1 - self.latest_reports.shape[1]) > 0:
            padding = (0, 0), (0, new_count)
            self.latest_reports = np.pad(self.latest_reports, padding, constant_values=-math.inf)
        numbers = self.report_count + np.arange(len(sites), dtype=float)
        new_rows = times, arrival_time, numbers, clock_ids
        for row, values in zip(self.latest_reports, new_rows, strict=True):
            row[sites] = values
        self.report_count += len(sites)
        return numbers

    def get_latest_time(self, site: int) -> float:
        times = self.latest_reports[0]
        return float(times[site]) if site < len(times) else -math.inf

    def estimate_watermark(self, now: float) -> Watermark | None:
        """Return None if no clock is active. Sites with one clock id share a weight of 1."""
        times, arrivals, numbers, clock_ids = self.latest_reports[:, self.latest_reports[2] >= 0]
        ages = now - arrivals
        is_real_time = (abs(times - arrivals) < CLOCK_TOLERANCE) & (ages < ACTIVE_CLOCK_TIMEOUT)
        is_active = is_real_time | (numbers >= self.report_count - ACTIVE_REPORT_COUNT)
        if not is_active.any():
            return None
        _, groups, sizes = np.unique(clock_ids[is_active], return_inverse=True, return_counts=True)
        weights = np.zeros(len(is_active))
        weights[is_active] = 1 / sizes[groups]
        if math.isclose(2 * weights[is_real_time].sum(), len(sizes)):
            weights *= is_real_time  # the wall clock breaks a tie
        extrapolated_times = times + np.maximum(ages, 0)
        current_time = _compute_lower_median(extrapolated_times, weights)
        return Watermark(
            _compute_lower_median(times, weights),
            current_time,
            abs(current_time - now) < CLOCK_TOLERANCE,
            numbers[extrapolated_times <= current_time + CLOCK_TOLERANCE].max(),
        )


def _compute_lower_median(values: Floats, weights: Floats) -> float:
    order = values.argsort()
    cumulative_weights = weights[order].cumsum()
    return float(values[order[cumulative_weights.searchsorted(cumulative_weights[-1] * 0.499999)]])
