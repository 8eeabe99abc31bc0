"""The retained events. They are the evidence, and all statistics are caches of them.

An event is a time and a code: ``site << 5 | is_flip << 4 | old_state << 2 | new_state``. Events
that are not flips mark a site's first report and both ends of an interval of unknown state.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints, States
from streamising.eventlog import tuning
from streamising.eventlog.calendar import Calendar
from streamising.eventlog.prefault import Prefaulter
from streamising.numerics.jit import inner_kernel, kernel

SITE_SHIFT, FLIP_BIT, OLD_SHIFT, STATE_MASK = 5, 16, 2, 3


@inner_kernel
def _compute_hash(number: int) -> int:
    """Hash to 32 bits, unsigned: the compiler may assume that signed products never overflow."""
    bits = np.uint64(number)
    for multiplier in (0x2545F4914F6CDD1D, 0x1B873593CC9E2D51):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(multiplier)
    return int(np.int64(bits >> np.uint64(32)))


@kernel
def _find_ties(times: Floats, codes: Codes, position: int, indices: Ints, keys: Ints) -> int:
    """Fill in the ``indices`` of tied events and ``keys`` that sort by tie, then by site hash."""
    count = tie_start = equal_time_count = 0
    for k in range(len(times) - 1):
        equal_time_count += times[k] == times[k + 1]
    for k in range(len(times) if equal_time_count else 0):
        if times[k] != times[tie_start]:
            tie_start = k
        if k > tie_start or (k + 1 < len(times) and times[k + 1] == times[k]):
            salt = _compute_hash(position + tie_start + 1)
            indices[count] = k
            keys[count] = tie_start << 32 | _compute_hash(salt << 26 | codes[k] >> SITE_SHIFT)
            count += 1
    return count


@kernel
def _apply_events(codes: Codes, states: States, flip_counts: Ints) -> None:
    for code in codes:
        site = code >> SITE_SHIFT
        states[site] = code & STATE_MASK
        flip_counts[site] += (code & FLIP_BIT) != 0


@kernel
def _add_event_counts(codes: Codes, sign: int, event_counts: Ints) -> None:
    for code in codes:
        event_counts[np.uint32(code >> SITE_SHIFT)] += sign


@kernel
def _undo_events(codes: Codes, states: States, event_counts: Ints) -> None:
    for k in range(len(codes) - 1, -1, -1):
        site = codes[k] >> SITE_SHIFT
        states[site] = (codes[k] >> OLD_SHIFT) & STATE_MASK
        event_counts[site] += 1


def _count_sites(codes: Codes) -> int:
    return (int(codes.max(initial=-1)) >> SITE_SHIFT) + 1


@dataclass(frozen=True)
class EventSlice:
    """Consecutive events, and the period that they cover."""

    times: Floats
    codes: Codes
    start_time: float
    end_time: float


@dataclass(frozen=True)
class EventHistory(EventSlice):
    """A self-contained slice, with each site's initial state and event count."""

    initial_states: States
    event_counts: Ints
    calendar: Calendar | None = None
    evidence_starts: Mapping[int, float] = field(default_factory=dict)
    """For some sites, a time before which their own flips and dwell times are not evidence."""

    def get_pair_events(self, pair: tuple[int, int]) -> tuple[Floats, Codes]:
        """Return the events that are evidence for at least one site of ``pair``."""
        start_time = min(self.evidence_starts.get(site, -np.inf) for site in pair)
        first = np.searchsorted(self.times, start_time)
        return self.times[first:], self.codes[first:]

    def with_evidence_starts(self, start_times: Mapping[int, float]) -> "EventHistory":
        """Return a copy whose evidence starts no earlier than ``start_times``."""
        starts = dict(self.evidence_starts)
        for site, time in start_times.items():
            starts[site] = max(time, starts.get(site, time))
        return replace(self, evidence_starts=starts)

    @cached_property
    def active_time_grid(self) -> tuple[Ints, Floats]:
        """Evenly spaced positions, and the time elapsed at each, with long feed gaps clipped."""
        grid = np.arange(0, len(self.times), 1 + len(self.times) // tuning.ACTIVE_TIME_GRID_POINTS)
        steps = np.diff(self.times[grid], prepend=self.times[0])
        divisor = min(tuning.ACTIVE_TIME_CLIP_DIVISOR, len(steps))
        for _ in range(3):
            steps = np.minimum(steps, steps.sum() / divisor)
        return grid, steps.cumsum()


@dataclass
class EventLog:
    """A queue of events. Positions count from the first event ever: start <= committed <= end.

    Events before ``committed`` are in their final order, and the per-site arrays describe those.
    """

    initial_state: int
    event_budget: int
    """The maximum number of committed events that are retained."""
    start: int = 0
    committed: int = 0
    end: int = 0
    start_time: float = 0.0
    committed_time: float = 0.0
    states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    flips_added: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    flips_expired: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    evicted_flip_count: int = 0
    """Flips dropped to stay within ``event_budget``."""
    over_quota_flip_counts: dict[int, int] = field(default_factory=dict)
    """By site, the part of ``evicted_flip_count`` that was dropped for exceeding its quota."""
    buffer_start: int = 0
    time_buffer: Floats = field(default_factory=lambda: np.zeros(0))
    code_buffer: Codes = field(default_factory=lambda: np.zeros(0, np.int32))
    calendar: Calendar | None = None
    """Present if the times are wall-clock times."""
    evidence_starts: dict[int, float] = field(default_factory=dict)
    """As in ``EventHistory``."""
    flips_before_start: dict[int, int] = field(default_factory=dict)
    run_end_times: tuple[float, float] = (-1.0, -1.0)
    """The end times of the two latest completed runs."""
    ordered: int = 0
    """The position up to which tied events are in their final order."""

    def __post_init__(self) -> None:
        self._prefaulter = Prefaulter()
        self._event_counts: Ints | None = None

    @property
    def event_counts(self) -> Ints:
        """The number of retained events of each site. It is maintained from the first access on."""
        if self._event_counts is None:
            self._event_counts = np.zeros(self.site_count, np.int64)
            self._count_events(self.get_events(self.start, self.committed)[1], 1)
        return self._event_counts

    def _count_events(self, codes: Codes, sign: int) -> None:
        if self._event_counts is not None:
            _add_event_counts(codes, sign, self._event_counts)

    @property
    def site_count(self) -> int:
        return len(self.states)

    @property
    def retained_count(self) -> int:
        return self.committed - self.start

    @property
    def flip_counts(self) -> Ints:
        """The number of retained flips of each site."""
        return self.flips_added - self.flips_expired

    @property
    def turnover(self) -> Ints:
        """The cumulative number of added plus expired flips of each site."""
        return self.flips_added + self.flips_expired

    @property
    def evidence_flip_counts(self) -> Ints:
        flip_counts = self.flip_counts
        for site, excluded_count in self.flips_before_start.items():
            flip_counts[site] = min(flip_counts[site], self.flips_added[site] - excluded_count)
        return flip_counts

    def set_evidence_start(self, sites: list[int], time: float) -> None:
        """Start the evidence of ``sites`` just after ``time``, so that it never splits a tie."""
        times, codes = self.get_events(self.start, self.committed)
        flips_after = np.zeros(self.site_count, np.int64)
        first = np.searchsorted(times, time, "right")
        _apply_events(codes[first:], self.states.copy(), flips_after)
        for site in sites:
            if self.evidence_starts.get(site, -np.inf) < time < self.committed_time:
                self.evidence_starts[site] = float(np.nextafter(time, np.inf))
                self.flips_before_start[site] = int(self.flips_added[site] - flips_after[site])

    def pad_states(self, states: States, site_count: int) -> States:
        """Extend ``states`` with the state that sites have before their first report."""
        return np.pad(states, (0, site_count - len(states)), constant_values=self.initial_state)

    def get_events(self, start: int, end: int) -> tuple[Floats, Codes]:
        buffer_slice = slice(start - self.buffer_start, end - self.buffer_start)
        return self.time_buffer[buffer_slice], self.code_buffer[buffer_slice]

    def get_empty_slice(self, time: float) -> EventSlice:
        return EventSlice(*self.get_events(self.start, self.start), time, time)

    def get_trimmed_copy(self) -> "EventLog":
        """Return a shallow copy without unused buffer capacity."""
        times, codes = self.get_events(self.start, self.end)
        return replace(self, buffer_start=self.start, time_buffer=times, code_buffer=codes)

    def needs_reallocation(self, new_count: int) -> bool:
        # With a window, compacting early leaves most of the buffer's pages untouched.
        max_expired_count = max(self.end - self.start, tuning.MIN_COMPACTION_EVENTS)
        is_full = self.end + new_count - self.buffer_start > len(self.time_buffer)
        return is_full or self.start - self.buffer_start > max_expired_count

    def append_events(self, times: Floats, codes: Codes) -> None:
        if self.needs_reallocation(len(times)):
            self._reallocate_buffers(len(times))
        buffers = self.time_buffer, self.code_buffer
        self._prefaulter.prepare_write(buffers, self.end + len(times) - self.buffer_start)
        new_times, new_codes = self.get_events(self.end, self.end + len(times))
        new_times[:], new_codes[:] = times, codes
        self.end += len(times)

    def _reallocate_buffers(self, new_count: int) -> None:
        """Move the retained events to the start of the buffers, which grow if necessary."""
        times, codes = self.get_events(self.start, self.end)
        self._prefaulter.wait_until_idle()
        min_size = len(times) + new_count
        if 3 * min_size > 2 * len(self.time_buffer):
            # Untouched pages use no memory, so a log that keeps growing gets its whole budget.
            max_size = max(self.event_budget * 3 // 2, min_size + min_size // 8)
            keeps_growing = min_size > tuning.LARGE_LOG_EVENTS and not self.start
            size = max_size if keeps_growing else min(3 * min_size, max_size)
            if size > len(self.time_buffer):
                self.time_buffer, self.code_buffer = np.empty(size), np.empty(size, np.int32)
                self._prefaulter = Prefaulter()
        self.time_buffer[: len(times)], self.code_buffer[: len(times)] = times, codes
        self.buffer_start = self.start

    def order_ties(self, position: int) -> None:
        """Finalize the order of the events up to ``position``.

        The order of events with equal times comes from the logger, not from the system, so it is
        replaced by a hashed order that preserves only the order within each site.
        """
        first = max(self.ordered, self.committed)
        if position > first:
            times, codes = self.get_events(first, position)
            indices, keys = np.empty((2, len(times)), np.int64)
            if count := _find_ties(times, codes, first, indices, keys):
                codes[indices[:count]] = codes[indices[np.argsort(keys[:count], kind="stable")]]
            self.ordered = position

    def commit_events(self, position: int, now: float) -> EventSlice:
        """Apply the events up to ``position`` to the per-site arrays, and return those events."""
        self.order_ties(position)
        times, codes = self.get_events(self.committed, position)
        new_site_count = _count_sites(codes) - self.site_count
        if new_site_count > 0:
            self.states = self.pad_states(self.states, self.site_count + new_site_count)
            self.flips_added = np.pad(self.flips_added, (0, new_site_count))
            self.flips_expired = np.pad(self.flips_expired, (0, new_site_count))
            self._event_counts = None
        _apply_events(codes, self.states, self.flips_added)
        self._count_events(codes, 1)
        events = EventSlice(times, codes, self.committed_time, now)
        self.committed, self.committed_time = position, now
        return events

    def expire_events(self, cutoff_time: float) -> EventSlice:
        """Drop and return the events before ``cutoff_time``, and the oldest beyond the budget."""
        times, codes = self.get_events(self.start, self.committed)
        count = int(np.searchsorted(times, cutoff_time))
        if len(times) - count > self.event_budget:
            evicted_codes = codes[count : -self.event_budget]
            self.evicted_flip_count += int(np.count_nonzero(evicted_codes & FLIP_BIT))
            count = len(times) - self.event_budget
            cutoff_time = float(times[count - 1])
        cutoff_time = max(cutoff_time, self.start_time)
        events = EventSlice(times[:count], codes[:count], self.start_time, cutoff_time)
        _apply_events(events.codes, np.empty_like(self.states), self.flips_expired)
        self._count_events(events.codes, -1)
        self.start, self.start_time = self.start + count, cutoff_time
        if self.calendar:
            self.calendar.evict_runs_before(cutoff_time)
        for site in [site for site, time in self.evidence_starts.items() if time <= cutoff_time]:
            del self.evidence_starts[site], self.flips_before_start[site]
        return events

    def get_history(self, fraction: float = 1.0) -> EventHistory:
        """Return the newest ``fraction`` of the committed events."""
        first, start_time = self.committed - int(self.retained_count * fraction), self.start_time
        if first > self.start:
            start_time = self.time_buffer[first - 1 - self.buffer_start]
        times, codes = self.get_events(first, self.committed)
        period = float(start_time), self.committed_time
        return self._build_history(times, codes, period, self.states.copy())

    def peek_history(self, cutoff_time: float, now: float) -> EventHistory:
        """Return all events from ``cutoff_time`` on, with uncommitted ones in order of arrival."""
        pending_codes = self.get_events(self.committed, self.end)[1]
        states = self.pad_states(self.states, max(self.site_count, _count_sites(pending_codes)))
        _apply_events(pending_codes, states, np.zeros(len(states), np.int64))
        times, codes = self.get_events(self.start, self.end)
        first = np.searchsorted(times, cutoff_time)
        period = max(cutoff_time, self.start_time), now
        return self._build_history(times[first:], codes[first:], period, states)

    def _build_history(
        self, times: Floats, codes: Codes, period: tuple[float, float], states: States
    ) -> EventHistory:
        """Rewind ``states`` in place from the end of ``period`` to its start, and wrap them."""
        event_counts = np.zeros(len(states), np.int64)
        _undo_events(codes, states, event_counts)
        return EventHistory(
            times, codes, *period, states, event_counts, self.calendar, self.evidence_starts
        )
