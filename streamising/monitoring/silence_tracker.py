"""Decides when a site's silence is tested, and records when it starts and ends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventLog
from streamising.monitoring import silence_scan as scan
from streamising.monitoring import tuning
from streamising.monitoring.backoff import Backoff
from streamising.monitoring.episodes import EpisodeTable, PeriodsBySite
from streamising.monitoring.recent_events import get_recent_events
from streamising.monitoring.silence_test import measure_silence


class Silence(NamedTuple):
    site: int
    start_time: float
    duration: float
    has_ended: bool = False


class SilenceTable(EpisodeTable):
    """A silence starts at the site's latest flip."""


@dataclass
class SilenceScan:
    """A cache: the arrays of ``silence_scan``, and the backoff after failed tests."""

    state: scan.IdleState = field(default_factory=lambda: scan.create_state(0))
    backoff: Backoff = field(default_factory=Backoff)


@dataclass
class SilenceTracker:
    """The only writer of ``table`` and ``cache``."""

    table: SilenceTable
    cache: SilenceScan
    log: EventLog
    alpha: float

    @property
    def _block_size(self) -> int:
        return max(tuning.BLOCK_EVENTS_PER_SITE * self.log.site_count, tuning.MIN_BLOCK_EVENTS)

    def _add_new_sites(self, position: int) -> None:
        """New sites read the retained events before ``position``, without tests."""
        old, new = self.cache.state, scan.create_state(self.log.site_count)
        codes, old_count = get_recent_events(self.log, position)[1], len(old.latest_bursts)
        scan.scan_events(codes, position - len(codes), new, self._block_size, math.inf)
        offset = new.clock[scan.BURST_COUNT] - old.clock[scan.BURST_COUNT]
        new.latest_bursts[:old_count] = old.latest_bursts + offset
        new.latest_bursts[list(self.table.start_times)] = scan.SILENT
        new.idle_table[:, :old_count] = old.idle_table
        new.companions[:old_count] = old.companions
        new.companion_sizes[:old_count] = old.companion_sizes
        self.cache.state = new

    def scan_events(
        self, start: int, end: int, idle_factor: float, chatter: PeriodsBySite
    ) -> Iterator[tuple[int, Silence]]:
        """Yield each start and end of a silence, with the position after the revealing event.

        A site's ``chatter`` is no evidence of how often it usually flips.
        """
        cache, log = self.cache, self.log
        if len(cache.state.latest_bursts) < log.site_count:
            self._add_new_sites(start)
        while start < end:
            factor, stop = cache.backoff.get_factor(start, end)
            inputs = log.get_events(start, stop)[1], start, cache.state
            start, is_overdue = scan.scan_events(*inputs, self._block_size, idle_factor * factor)
            if is_overdue:
                if silence := self._test_overdue_site(start, chatter):
                    yield start, silence
                else:
                    cache.backoff.add_failure(start, tuning.BACKOFF)
            elif start < stop:
                times, codes = log.get_events(start, start + 1)
                yield start + 1, self._end_silence(codes.item() >> SITE_SHIFT, times.item())

    def _test_overdue_site(self, position: int, chatter: PeriodsBySite) -> Silence | None:
        state = self.cache.state
        site, idle_table = state.clock.item(scan.OVERDUE_SITE), state.idle_table
        events = get_recent_events(self.log, position)
        periods = self.table.list_excluded_periods(site) + chatter.get(site, [])
        threshold = math.log(self.log.site_count / self.alpha)
        result = measure_silence(events, site, self.log.calendar, periods, threshold)
        size, limit = result.expected_count, result.limit
        if size > limit:
            return self.start_silence(site, position)
        # The retest is halfway to the limit on a logarithmic scale, at the rate so far.
        growth = math.sqrt(limit / size if 4 * size > limit else 4.0)
        idle_table[scan.RETEST, site] = growth * idle_table[scan.IDLE, site]
        sizes = size, max(result.largest_size, threshold), growth * size
        idle_table[[scan.SIZE, scan.LARGEST_SIZE, scan.RETEST_SIZE], site] = sizes
        state.companion_sizes[site] = 0.0
        companions = (item for item in result.companions if item[0] < self.log.site_count)
        for k, companion in enumerate(companions):
            state.companions[site, k], state.companion_sizes[site, k] = companion
        return None

    def start_silence(self, site: int, position: int) -> Silence:
        """Record that ``site`` is silent, from its latest flip before ``position``."""
        times, codes = get_recent_events(self.log, position)
        indices = np.flatnonzero((codes >> SITE_SHIFT == site) & (codes & FLIP_BIT != 0))
        self.table.start_times[site] = start_time = times.item(indices.max(initial=0))
        self.cache.state.latest_bursts[site : site + 1] = scan.SILENT
        return Silence(site, start_time, times.item(-1) - start_time)

    def _end_silence(self, site: int, time: float) -> Silence:
        start_time, state = self.table.end_episode(site, time), self.cache.state
        state.latest_bursts[site] = state.clock[scan.BURST_COUNT]
        state.idle_table[[scan.IDLE, scan.SIZE], site] = 0.0
        return Silence(site, start_time, time - start_time, has_ended=True)
