"""Marks the gaps of an intermittent logger as unknown, so that its late flips only set states."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Floats, Ints, States
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.ingest import tuning
from streamising.ingest.resumption_evidence import (
    FEED_STATISTICS,
    FLIPPED_SITE,
    LAST_GROUP,
    NEW_SITE_ROW,
    STATE,
    STREAK,
    UNSEEN,
    FeedStatistics,
    close_group,
    open_group,
    update_median,
)
from streamising.numerics.jit import inner_kernel, kernel

IndexedReports = tuple[Floats, Ints, States, Ints]
"""Times, site codes, states, and each code's site index."""
ReportPart = tuple[IndexedReports, bool]
"""Reports, and whether they are the unknown states that start a gap."""


@inner_kernel
def _extends_group(feed: FeedStatistics, time: float) -> bool:
    """Return whether a later ``time`` may belong to a snapshot that is written site by site."""
    return bool(
        time - feed.end_time < tuning.MAX_SNAPSHOT_STEP * feed.silence
        and feed.report_count < feed.site_count
        and (feed.repeat_count > 0 or feed.report_count == feed.timestamp_count)
    )


@inner_kernel
def _skip_single_flips(
    reports: IndexedReports, start: int, site_table: Ints, feed: FeedStatistics
) -> int:
    """Read the flips from ``start`` that are each a whole group, and return the next index.

    This fast path has the effect of ``open_group`` and ``close_group`` for each of them.
    """
    is_settled = feed.group_count >= tuning.MEDIAN_MEMORY and feed.overrun and not feed.follows_gap
    if feed.has_resamples or not is_settled:
        return start
    (times, codes, states, index_by_code), end = reports, start
    end_time, median, max_silence = feed.end_time, feed.median_silence, feed.max_silence
    for k in range(np.uint64(start), np.uint64(len(times) - 1)):
        site, silence = np.uint64(index_by_code[np.uint64(codes[k])]), times[k] - end_time
        is_alone = times[k + np.uint64(1)] - times[k] >= tuning.MAX_SNAPSHOT_STEP * silence > 0
        if not is_alone or site_table[site, STATE] ^ states[k] != OFF ^ ON:
            break
        site_table[site, STATE], site_table[site, STREAK] = states[k], 0
        median = update_median(median, silence, 1 / tuning.MEDIAN_MEMORY)
        end, end_time, max_silence = end + 1, times[k], max(max_silence, silence)
    feed.end_time, feed.median_silence, feed.max_silence = end_time, median, max_silence
    feed.group_count += end - start
    feed.new_timed_count += end - start
    feed.new_timed_flips += end - start
    feed.new_other_flips += end - start
    return end


@kernel
def _scan_until_gap(
    reports: IndexedReports, site_table: Ints, statistics: NDArray[Any]
) -> tuple[int, int]:
    """Read ``reports`` up to the end of the first group that ends a gap.

    Return the number of reports read, and how many of the latest belong to that group or are
    deferred. The second number includes deferred reports of earlier batches.
    """
    (times, codes, states, index_by_code), feed = reports, statistics[0]
    k = 0
    while k < len(times):
        if times[k] != feed.end_time or not feed.report_count:
            if not _extends_group(feed, times[k]):
                report_count = int(feed.report_count)
                if close_group(site_table, feed):
                    return k, report_count
                k = _skip_single_flips(reports, k, site_table, feed)
                open_group(feed, times[k])
            feed.end_time = times[k]
            feed.timestamp_count += 1
        site, state = np.uint64(index_by_code[np.uint64(codes[k])]), states[k]
        old_state, site_table[site, STATE] = site_table[site, STATE], state
        if old_state == UNSEEN:
            feed.site_count += 1
        elif old_state + state == OFF + ON and feed.flip_count < feed.site_count:
            site_table[int(feed.flip_count), FLIPPED_SITE] = site
            feed.flip_count += 1
        if site_table[site, LAST_GROUP] != feed.group_number:
            site_table[site, LAST_GROUP] = feed.group_number
            feed.distinct_count += 1
            feed.repeat_count += old_state == state
        feed.report_count += 1
        if feed.report_count > 2 * feed.site_count:
            feed.is_deferred = False  # bounds the number of deferred reports
        k += 1
    return len(times), int(feed.report_count * feed.is_deferred)


@kernel
def _close_last_group(site_table: Ints, statistics: NDArray[Any]) -> bool:
    return close_group(site_table, statistics[0])


@dataclass
class ResumptionDetector:
    """While the feed is intermittent, the newest group of reports is deferred until it is complete,
    so that the result does not depend on batch boundaries.
    """

    site_table: Ints = field(default_factory=lambda: np.zeros((0, len(NEW_SITE_ROW)), np.int64))
    statistics: Floats = field(default_factory=lambda: np.zeros(1, FEED_STATISTICS).view(float))
    """The values of one FEED_STATISTICS record."""
    deferred: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    """The time, site index and state of each deferred report."""

    def split_reports(self, reports: IndexedReports, site_count: int) -> Iterator[ReportPart]:
        """Yield the reports that are final, with the unknown states of each gap inserted."""
        if (new_count := site_count - len(self.site_table)) > 0:
            self.site_table = np.vstack([self.site_table, np.tile(NEW_SITE_ROW, (new_count, 1))])
        times, codes, states, index_by_code = reports
        while len(times):
            end, tail_count = _scan_until_gap(
                (times, codes, states, index_by_code), self.site_table, self._get_records()
            )
            start = max(end - tail_count, 0)
            if tail_count < end + len(self.deferred):
                yield from self._pop_deferred(ends_gap=False)
                yield (times[:start], codes[:start], states[:start], index_by_code), False
            if start < end:
                tail = times[start:end], index_by_code[codes[start:end]], states[start:end]
                self.deferred = np.vstack([self.deferred, np.column_stack(tail)])
            if end < len(times):
                yield from self._pop_deferred(ends_gap=True)
            times, codes, states = times[end:], codes[end:], states[end:]

    def release_deferred(self) -> Iterator[ReportPart]:
        """Yield the deferred reports, assuming that their group is complete."""
        if len(self.deferred):
            ends_gap = _close_last_group(self.site_table, self._get_records())
            yield from self._pop_deferred(ends_gap=ends_gap)

    def reset_states(self) -> None:
        """Make every state unknown, so that a run's first reports are not flips or repeats."""
        self.site_table[self.site_table[:, STATE] != UNSEEN, STATE] = UNKNOWN

    def _get_records(self) -> NDArray[Any]:
        return self.statistics.view(FEED_STATISTICS)

    def _pop_deferred(self, *, ends_gap: bool) -> Iterator[ReportPart]:
        (times, sites, states), self.deferred = self.deferred.T.copy(), self.deferred[:0]
        if not ends_gap:
            if len(times):
                yield _build_reports(times, sites, states), False
            return
        feed, current_states = self._get_records()[0], self.site_table[:, STATE]
        is_affected = (current_states == OFF) | (current_states == ON)
        if feed["timed_flips"] >= feed["snapshot_count"]:  # beside timed sites, polls go on
            is_affected &= self.site_table[:, STREAK] < tuning.POLLED_STREAK
        yield _build_reports(feed["gap_start"], np.flatnonzero(is_affected), UNKNOWN), True
        yield _build_reports(times, sites, states), False
        is_affected[sites.astype(np.int64)] = False
        if len(unchanged_sites := np.flatnonzero(is_affected)):
            yield _build_reports(times[-1], unchanged_sites, current_states[unchanged_sites]), False


def _build_reports(
    times: Floats | float, sites: Floats | Ints, states: Floats | Ints | int
) -> IndexedReports:
    count = len(sites)
    indices = sites.astype(np.int64)
    return np.full(count, times), np.arange(count), np.full(count, states, np.int8), indices
