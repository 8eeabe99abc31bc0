"""Fits a transition whose sources are unknown for a time.

While a cause is unknown, its own cause and its other consequences seem to act on the target. The
target's flips in that time are therefore masked. A source that is mostly unknown would leave too
few flips for the others, so it is fitted separately, and removes only those that it displaces.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Floats
from streamising.hazard.periods import Periods, merge_intervals
from streamising.hazard.transitions import Transitions
from streamising.hazard.tuning import MIN_SUBSTITUTE_FRACTION

Rows = NDArray[Any]


def _count_within(times: Floats, intervals: Floats) -> int:
    return int(np.diff(np.searchsorted(times, intervals)).sum())


def _merge_masks(first: Floats, second: Floats) -> Floats:
    return merge_intervals(*np.concatenate([first, second]).T)


def _get_source_gains(rows: Rows) -> dict[int, float]:
    return dict(zip((rows["source"] // 2).tolist(), rows["source_gain"].tolist(), strict=True))


class UnknownSources:
    """``margin`` is the rounding error of the feed's shifted times."""

    def __init__(self, feed: Transitions, periods: Periods, margin: float) -> None:
        self._feed, self._periods, self._margin = feed, periods, margin
        known_times = np.append(0.0, np.cumsum(feed.dwells.ends - feed.dwells.starts))
        has_gaps = np.diff(known_times[feed.dwells.offsets[::2]]) < feed.duration - margin
        self.sites = set(np.flatnonzero(has_gaps).tolist())
        """Those that are unknown for a time."""
        self._gaps: dict[int, Floats] = {}

    def fit_target(
        self,
        fit: Callable[[Floats], Rows],
        target: int,
        mask: Floats,
        scores: Mapping[int, float],
        threshold: float,
    ) -> tuple[Rows, Floats]:
        """Return the rows of the ``target`` transition, and the extended ``mask`` of its main fit.

        ``fit`` takes a mask. ``scores`` are the screen's. A gain of ``threshold`` is clear.
        """
        times, partial_sources = self._get_flip_times(target), list[int]()
        max_count = (len(times) + _count_within(times, mask)) / 2  # half of the flips remain

        def extend_mask(mask: Floats, sources: Iterable[int]) -> Floats:
            for source in sorted(self.sites.intersection(sources), key=count_unknown):
                if not count_unknown(source)[0]:
                    continue
                extended = _merge_masks(mask, self._get_gaps(source))
                if (count := _count_within(times, extended)) > max_count:
                    partial_sources.append(source)
                elif count > _count_within(times, mask):
                    mask = extended
            return mask

        @cache
        def count_unknown(source: int) -> tuple[int, float]:
            return _count_within(times, self._get_gaps(source)), -scores.get(source, 0.0)

        # A source whose score is high for its known time can lose the fit to its own cause.
        min_score = MIN_SUBSTITUTE_FRACTION * max(scores.values(), default=0.0) / max(len(times), 1)
        strong_sources = [
            source
            for source in self.sites & scores.keys()
            if scores[source] >= min_score * (len(times) - count_unknown(source)[0])
        ]
        first_mask = extend_mask(mask, strong_sources)
        rows = fit(first_mask)
        clear_sources = [k for k, gain in _get_source_gains(rows).items() if gain >= threshold]
        last_mask = extend_mask(first_mask, clear_sources)
        if last_mask is not first_mask:
            rows = fit(last_mask)
        for source in dict.fromkeys(partial_sources):
            own_mask = _merge_masks(mask, self._get_gaps(source))
            rows = self._merge_fits(rows, fit(own_mask), source, own_mask, threshold)
        return rows, last_mask

    def _merge_fits(
        self, rows: Rows, own_rows: Rows, source: int, own_mask: Floats, threshold: float
    ) -> Rows:
        """Add ``source`` from its own fit, and remove the sources that it displaces there."""
        gains, own_gains = _get_source_gains(rows), _get_source_gains(own_rows)
        if own_gains.get(source, 0.0) < threshold:
            return rows
        removed = [source]
        for other in gains.keys() - {source}:
            times = self._get_flip_times(rows["source"][rows["source"] // 2 == other][0])
            expected_gain = gains[other] * (1 - _count_within(times, own_mask) / len(times))
            minimum = MIN_SUBSTITUTE_FRACTION * expected_gain
            if own_gains.get(other, 0.0) + threshold < minimum < own_gains[source]:
                removed.append(other)
        is_kept = ~np.isin(rows["source"] // 2, removed)
        return np.concatenate([rows[is_kept], own_rows[own_rows["source"] // 2 == source]])

    def _get_flip_times(self, transition: int) -> Floats:
        return self._feed.times[self._feed.offsets[transition] : self._feed.offsets[transition + 1]]

    def _get_gaps(self, site: int) -> Floats:
        """Return the (start, end) rows in which ``site`` is unknown while others are observed."""
        if site not in self._gaps:
            dwells, periods = self._feed.dwells, self._periods
            own = slice(dwells.offsets[2 * site], dwells.offsets[2 * site + 2])
            starts = np.append(-np.inf, np.sort(dwells.ends[own]))
            ends = np.append(np.sort(dwells.starts[own]), np.inf)
            bounds = periods.starts + periods.shifts
            next_period = np.searchsorted(bounds + periods.lengths, starts + self._margin, "right")
            is_observed = np.append(bounds, np.inf)[next_period] + self._margin < ends
            rows = np.flatnonzero((starts < ends) & is_observed)
            self._gaps[site] = np.column_stack([starts[rows], ends[rows]])
        return self._gaps[site]
