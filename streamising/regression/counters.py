"""The N_x counters: each site's flip count and dwell time in each configuration of its model.

A leading cursor adds new events and a trailing cursor subtracts expired events. A table does not
change while the state of one of its sites is unknown.
"""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints, States
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.log import (
    FLIP_BIT,
    OLD_SHIFT,
    SITE_SHIFT,
    STATE_MASK,
    EventHistory,
    EventSlice,
)
from streamising.eventlog.segments import ModelSites
from streamising.numerics.jit import kernel
from streamising.numerics.simd import prefetch
from streamising.numerics.threads import submit_background
from streamising.regression.covariate_index import CovariateIndex, Cursor
from streamising.regression.tables import DWELL, FLIPS, TIED, CountTable
from streamising.regression.tuning import (
    MAX_CACHED_TABLES,
    MIN_BACKGROUND_EVENTS,
    PREFETCH_DISTANCE,
)

# A larger table would have about one cell per flip, so larger models are tabulated from the log.
MAX_TABLE_BITS = 10
_ALL_CONFIGS = np.arange(1 << MAX_TABLE_BITS)
# The kernel's state for one table, packed so that one memory access loads all of it.
_TABLE_DTYPE = np.dtype([("time", "f8"), ("offset", "u4"), ("config", "i2"), ("unknown", "i2")])
# A link is encoded as ``table_index << _TABLE_SHIFT | bit``, with the site's bit in that table.
_TABLE_SHIFT = 4


@kernel
def _count_events(
    events: tuple[Floats, Codes, float],
    sign: float,
    link_index: tuple[Codes, Codes, Codes],
    cursor: tuple[Ints, Ints, Floats],
    table_offsets: Ints,
    counts: Floats,
) -> None:
    times, codes, end_time = events
    link_offsets, links, target_tables = link_index
    configs, unknown_counts, update_times = cursor
    tables = np.empty(len(configs), _TABLE_DTYPE)
    for k in range(len(configs)):
        tables[k]["time"], tables[k]["offset"] = update_times[k], table_offsets[k]
        tables[k]["config"], tables[k]["unknown"] = configs[k], unknown_counts[k]
    for k in range(len(times)):
        if len(configs) > MAX_CACHED_TABLES and k + 3 * PREFETCH_DISTANCE < len(times):
            # Each stage prefetches the memory that the next stage reads.
            prefetch(links, link_offsets[codes[k + 3 * PREFETCH_DISTANCE] >> SITE_SHIFT])
            far_site = codes[k + 2 * PREFETCH_DISTANCE] >> SITE_SHIFT
            near_site = codes[k + PREFETCH_DISTANCE] >> SITE_SHIFT
            for link in range(link_offsets[far_site], link_offsets[far_site + 1]):
                prefetch(tables, links[link] >> _TABLE_SHIFT)
            for link in range(link_offsets[near_site], link_offsets[near_site + 1]):
                table = tables[links[link] >> _TABLE_SHIFT]
                prefetch(counts, 3 * (table["offset"] + table["config"]))
        time, code = times[k], codes[k]
        site = np.uint32(code >> SITE_SHIFT)
        first_link, end_link = np.uint32(link_offsets[site]), np.uint32(link_offsets[site + 1])
        old, new = (code >> OLD_SHIFT) & STATE_MASK, code & STATE_MASK
        if code & FLIP_BIT and target_tables[site] >= 0:
            table = tables[np.uint32(target_tables[site])]
            if table["unknown"] == 0:
                cell = np.uint32(table["offset"] + table["config"])
                counts[cell, FLIPS] += sign
                if time == table["time"]:
                    counts[cell, TIED] += sign
        toggle = (old == ON) != (new == ON)
        for j in range(first_link, end_link):
            table = tables[np.uint32(links[j]) >> _TABLE_SHIFT]
            if table["unknown"] == 0:
                cell = np.uint32(table["offset"] + table["config"])
                counts[cell, DWELL] += sign * (time - table["time"])
            table["time"] = time
            table["config"] ^= toggle << (links[j] & (1 << _TABLE_SHIFT) - 1)
        if not code & FLIP_BIT:
            for j in range(first_link, end_link):
                tables[links[j] >> _TABLE_SHIFT]["unknown"] += (new == UNKNOWN) - (old == UNKNOWN)
    for k in range(len(configs)):
        configs[k], unknown_counts[k] = tables[k]["config"], tables[k]["unknown"]
        update_times[k] = end_time
        if unknown_counts[k] == 0:
            counts[table_offsets[k] + configs[k], DWELL] += sign * (end_time - tables[k]["time"])


@dataclass
class Counters:
    """One count table per site, concatenated in ``counts``."""

    model_sites: list[list[int]] = field(default_factory=list)
    counts: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    leading: Cursor = field(default_factory=Cursor.empty)
    trailing: Cursor = field(default_factory=Cursor.empty)
    evidence_starts: dict[int, float] = field(default_factory=dict)
    """Start times of some tables. A cursor before that time treats the table as unknown."""

    def __post_init__(self) -> None:
        self._build_index(len(self.model_sites))
        self._queue: deque[tuple[EventSlice, EventSlice]] = deque()
        self._future: Future[None] | None = None

    def enqueue_events(self, added: EventSlice, expired: EventSlice) -> None:
        """Count a short slice now. A long one is queued, and its arrays must stay valid until
        ``finish_counting`` returns.
        """
        self._queue.append((added, expired))
        if len(added.times) < MIN_BACKGROUND_EVENTS:
            self.finish_counting()

    def start_counting(self) -> None:
        """Drain the queue in the background. Call this just before a long kernel: if both threads
        contend for the GIL, the context switches cancel the gain.
        """
        if self._future and self._future.done():
            self._future.result()
            self._future = None
        if self._queue and not self._future:
            self._future = submit_background(self._drain_queue)

    def finish_counting(self) -> None:
        if self._future and not self._future.cancel():
            self._future.result()
        self._future = None
        self._drain_queue()

    def _drain_queue(self) -> None:
        while self._queue:
            added, expired = self._queue.popleft()
            self._advance_cursor(self.leading, added, 1.0)
            self._advance_cursor(self.trailing, expired, -1.0)
            starts = self.evidence_starts.items()
            self.evidence_starts = {k: time for k, time in starts if time > expired.end_time}

    def __getstate__(self) -> dict[str, object]:
        self.finish_counting()
        return vars(self)

    def _build_index(self, site_count: int) -> None:
        self._offsets = np.cumsum([0, *(1 << len(sites) for sites in self.model_sites)])
        self._index = index = CovariateIndex.from_model_sites(self.model_sites, site_count)
        links = index.model_indices << _TABLE_SHIFT | index.bits
        target_tables, is_target = np.full(site_count, -1, np.int32), index.bits == 0
        target_tables[index.site_indices[is_target]] = index.model_indices[is_target]
        self._link_index = index.offsets.astype(np.int32), links.astype(np.int32), target_tables

    def _advance_cursor(self, cursor: Cursor, events: EventSlice, sign: float) -> None:
        times, codes, end_time = events.times, events.codes, events.end_time
        cursor_arrays = cursor.configs, cursor.unknown_counts, cursor.update_times
        arguments = sign, self._link_index, cursor_arrays, self._offsets, self.counts
        starts = self.evidence_starts.items()
        for start, table in sorted((t, k) for k, t in starts if events.start_time < t <= end_time):
            split = np.searchsorted(times, start)
            _count_events((times[:split], codes[:split], start), *arguments)
            times, codes = times[split:], codes[split:]
            cursor.unknown_counts[table] -= 1
        _count_events((times, codes, end_time), *arguments)

    def get_table(self, site: int) -> CountTable:
        if self._queue or self._future:
            self.finish_counting()
        counts = self.counts[self._offsets[site] : self._offsets[site + 1]]
        return CountTable(_ALL_CONFIGS[: len(counts)], counts)

    def add_sites(self, states: States, start_time: float, end_time: float) -> None:
        """Create a table for each new site, whose state was constant between the two times."""
        new_sites = {site: [site] for site in range(len(self.model_sites), len(states))}
        times, codes, event_counts = np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int64)
        history = EventHistory(times, codes, start_time, end_time, states, event_counts)
        self.recount(new_sites, history)

    def recount(self, model_sites: Mapping[int, ModelSites], history: EventHistory) -> None:
        """Set the model sites of some targets, old or new, and rebuild their tables."""
        self.finish_counting()
        site_count, rebuilt = len(history.initial_states), Counters()
        for sites in model_sites.values():
            rebuilt.model_sites.append(list(sites if len(sites) <= MAX_TABLE_BITS else sites[:1]))
        rebuilt._build_index(site_count)
        rebuilt.counts = np.zeros((rebuilt._offsets[-1], 3))
        rebuilt.leading = rebuilt._index.create_cursor(history.initial_states, history.start_time)
        rebuilt.trailing = rebuilt._index.create_cursor(history.initial_states, history.start_time)
        for table, site in enumerate(model_sites):
            self.evidence_starts.pop(site, None)
            if (start := history.evidence_starts.get(site, -np.inf)) > history.start_time:
                self.evidence_starts[site] = rebuilt.evidence_starts[table] = start
                rebuilt.leading.unknown_counts[table] += 1
                rebuilt.trailing.unknown_counts[table] += 1
        rebuilt._advance_cursor(rebuilt.leading, history, 1.0)

        # Concatenate the old tables and the rebuilt tables, and select one for each site.
        selected = np.arange(site_count)
        selected[list(model_sites)] = len(self.model_sites) + np.arange(len(model_sites))
        starts = np.r_[self._offsets[:-1], self._offsets[-1] + rebuilt._offsets[:-1]][selected]
        all_model_sites = self.model_sites + rebuilt.model_sites
        self.model_sites = [all_model_sites[table] for table in selected.tolist()]
        self._build_index(site_count)
        shifts = np.repeat(starts - self._offsets[:-1], np.diff(self._offsets))
        self.counts = np.concatenate([self.counts, rebuilt.counts])[shifts + np.arange(len(shifts))]
        self.leading = _merge_cursors(self.leading, rebuilt.leading, selected)
        self.trailing = _merge_cursors(self.trailing, rebuilt.trailing, selected)


def _merge_cursors(old: Cursor, rebuilt: Cursor, selected: Ints) -> Cursor:
    return Cursor(
        np.concatenate([old.configs, rebuilt.configs])[selected],
        np.concatenate([old.unknown_counts, rebuilt.unknown_counts])[selected],
        np.concatenate([old.update_times, rebuilt.update_times])[selected],
    )
