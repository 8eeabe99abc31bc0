"""Decides when a site's burst is tested, and records when its chatter starts and ends."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamising.eventlog.log import SITE_SHIFT, EventLog
from streamising.monitoring import chatter_scan as scan
from streamising.monitoring import tuning
from streamising.monitoring.backoff import Backoff
from streamising.monitoring.chatter_test import find_chatter
from streamising.monitoring.episodes import EpisodeTable
from streamising.monitoring.recent_events import get_recent_events


class Chatter(NamedTuple):
    site: int
    start_time: float
    rate: float
    end_time: float | None = None


@dataclass
class ChatterTable(EpisodeTable):
    rates: dict[int, float] = field(default_factory=dict)
    """By chattering site, its flips per unit of time when it was reported."""


@dataclass
class ChatterScan:
    """A cache: the arrays of ``chatter_scan``, and the backoff after failed tests."""

    state: scan.ChatterState = field(default_factory=lambda: scan.create_state(0, 0.0))
    backoff: Backoff = field(default_factory=Backoff)


@dataclass
class ChatterTracker:
    """The only writer of ``table`` and ``cache``."""

    table: ChatterTable
    cache: ChatterScan
    log: EventLog
    alpha: float

    def _add_new_sites(self, time: float) -> None:
        old = self.cache.state
        new = scan.create_state(self.log.site_count - len(old.flip_counts), time)
        self.cache.state = scan.ChatterState._make(map(np.concatenate, zip(old, new, strict=True)))
        for site, rate in self.table.rates.items():
            if site >= len(old.flip_counts):
                scan.start_chatter(self.cache.state, site, time, tuning.CHATTER_FACTOR / rate)

    def scan_events(
        self, start: int, end: int, is_tested: Callable[[int], bool]
    ) -> Iterator[tuple[int, Chatter]]:
        """Yield each start and end of chatter, with the position after the revealing event."""
        cache, log = self.cache, self.log
        if len(cache.state.flip_counts) < log.site_count:
            self._add_new_sites(log.get_events(start, start + 1)[0].item())
        while start < end:
            factor, stop = cache.backoff.get_factor(start, end)
            times, codes = log.get_events(start, stop)
            if self.table.rates:
                deadline, site = min(
                    (scan.get_deadline(cache.state, k), k) for k in self.table.rates
                )
                if deadline < times[0]:
                    yield start + 1, self._end_chatter(site, times.item(0))
                    continue
                count = int(np.searchsorted(times, deadline, "right"))
                times, codes = times[:count], codes[:count]
            ratio = tuning.CHATTER_FACTOR * factor
            count, flip_count = scan.scan_events(times, codes, cache.state, ratio)
            start, site = start + count, codes.item(count - 1) >> SITE_SHIFT
            is_due = flip_count and is_tested(site)
            if is_due and (chatter := self._test_burst(site, flip_count, start)):
                yield start, chatter

    def _test_burst(self, site: int, flip_count: int, position: int) -> Chatter | None:
        events, table = get_recent_events(self.log, position), self.table
        threshold = math.log(self.log.site_count / self.alpha)
        burst = find_chatter(events, site, flip_count, table.list_excluded_periods(site), threshold)
        if not burst:
            cost = len(events[0]) / tuning.MAX_EVENT_COUNT
            self.cache.backoff.add_failure(position, tuning.BACKOFF * cost)
            return None
        times = events[0]
        max_pause = tuning.MAX_CHATTER_PAUSE_FRACTION * (times.item(-1) - times.item(0))
        start_time = table.start_episode(site, burst.start_time, max_pause)
        table.rates[site] = rate = 1 / burst.mean_gap
        # Chatter that has resumed is intermittent, so a similar pause must not end it again.
        end_delay = min(tuning.CHATTER_FACTOR * (burst.start_time - start_time), max_pause)
        max_gap = tuning.CHATTER_FACTOR / rate
        scan.start_chatter(self.cache.state, site, times.item(-1), max_gap, end_delay)
        return Chatter(site, start_time, rate)

    def _end_chatter(self, site: int, time: float) -> Chatter:
        end_time = self.cache.state.site_table.item(site, scan.END_TIME)
        scan.end_chatter(self.cache.state, site, time)
        start_time = self.table.end_episode(site, end_time)
        return Chatter(site, start_time, self.table.rates.pop(site), end_time)
