"""Encodes validated reports as log events.

Repeats are omitted. A feed gap, long enough for every site to have flipped ten times, is logged as
an interval of unknown states, because a stopped logger is more probable than such dwell times.
So is a gap of any length that ``ResumptionDetector`` finds.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints, States
from streamising.common.settings import MAX_CYCLE_SITES
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.common.types import Site
from streamising.errors import InputError, LimitError
from streamising.eventlog.log import FLIP_BIT, OLD_SHIFT, SITE_SHIFT
from streamising.ingest import tuning
from streamising.ingest.resumptions import IndexedReports, ReportPart, ResumptionDetector
from streamising.ingest.validation import Sites, encode_sites, find_used_codes
from streamising.numerics.jit import kernel
from streamising.parsing.tags import TagExpander

_UNSEEN = 3
# Indices into ``Encoder.rate_state``, which the kernel carries from one batch to the next.
_LAST_REPORT_TIME, _LAST_EVENT_TIME, _RECENT_TIME, _RECENT_COUNT, _SITE_COUNT = range(5)


@kernel
def _encode_until_gap(
    reports: IndexedReports,
    initial_state: int,
    heartbeat: float,
    encoder_state: tuple[States, Floats],
    events: tuple[Floats, Codes],
) -> tuple[int, int, int, int, float]:
    """Encode ``reports`` into ``events``, up to the first feed gap.

    Return the numbers of consumed reports, events, flips and repeats, and the gap's start time.
    """
    (times, site_codes, states, index_by_code), (event_times, event_codes) = reports, events
    current_states, rate_state = encoder_state
    last_report_time, last_event_time, recent_time, recent_count, site_count = rate_state
    consumed = event_count = flip_count = repeat_count = 0
    gap_start = np.nan
    # The outer loop handles the rare cases, which keeps the inner loop short.
    while consumed < len(times) and math.isnan(gap_start):
        gap_events = tuning.GAP_FLIPS_PER_SITE * (site_count + tuning.GAP_SITE_PADDING)
        max_recent_count = tuning.RATE_MEMORY_GAPS * gap_events
        end = min(len(times), consumed + 1 + max(int(max_recent_count - recent_count), 0))
        for k in range(np.uint64(consumed), np.uint64(end)):
            time, state = times[k], states[k]
            site = np.uint64(index_by_code[np.uint64(site_codes[k])])
            elapsed, previous_state = time - last_report_time, current_states[site]
            if elapsed * recent_count > recent_time * gap_events > 0 and recent_count > gap_events:
                # Counting part of the gap lets the rate adapt to a permanently slower feed.
                recent_time += recent_time * gap_events / recent_count
                gap_start, last_report_time = last_report_time, time
                break
            consumed, last_report_time, recent_time = consumed + 1, time, recent_time + elapsed
            if previous_state == state:
                repeat_count += 1
                if time - last_event_time <= heartbeat:
                    continue
            old_state = initial_state if previous_state == _UNSEEN else previous_state
            is_flip, row = old_state + state == OFF + ON, np.uint64(event_count)
            current_states[site] = state
            event_times[row] = last_event_time = time
            site_bits = np.int64(site) << SITE_SHIFT
            event_codes[row] = site_bits | is_flip * FLIP_BIT | old_state << OLD_SHIFT | state
            event_count, flip_count = event_count + 1, flip_count + is_flip
            recent_count += 1
            if previous_state == _UNSEEN:
                site_count += 1
                break
        if recent_count > max_recent_count:
            recent_count, recent_time = recent_count / 2, recent_time / 2
    rate_state[_LAST_REPORT_TIME], rate_state[_LAST_EVENT_TIME] = last_report_time, last_event_time
    rate_state[_RECENT_TIME], rate_state[_RECENT_COUNT] = recent_time, recent_count
    rate_state[_SITE_COUNT] = site_count
    return consumed, event_count, flip_count, repeat_count, gap_start


@dataclass
class Encoder:
    """Assigns site indices in order of appearance, and tracks each site's latest state."""

    initial_state: int
    names: list[Site] = field(default_factory=list)
    current_states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    report_count: int = 0
    flip_count: int = 0
    repeat_count: int = 0
    gap_count: int = 0
    rate_state: Floats = field(default_factory=lambda: np.zeros(5))
    resumptions: ResumptionDetector = field(default_factory=ResumptionDetector)
    tags: TagExpander = field(default_factory=TagExpander)
    """The tags whose values the estimator expands itself."""

    def __post_init__(self) -> None:
        self.site_indices = {name: index for index, name in enumerate(self.names)}
        self._cache_key: object = None
        self._cached_indices = np.zeros(0, np.int64)

    def _validate_name(self, site: object, new_count: int, limit: int, index: int | None) -> Site:
        if isinstance(site, bool) or not isinstance(site, str | int | np.integer):
            raise InputError(f"The site {site!r} is neither a string nor an integer.", index)
        if len(self.names) + new_count >= limit:
            raise LimitError(
                f"The site {site!r} exceeds the limit of {limit:,} sites. "
                "Check that site names do not contain times or values, or raise max_sites. "
                f"The cycles method supports at most {MAX_CYCLE_SITES:,}.",
                index,
            )
        return str(site) if isinstance(site, str) else int(site)

    def add_site(self, site: object, limit: int) -> int:
        self._register_site(self._validate_name(site, 0, limit, None))
        return len(self.names) - 1

    def _register_site(self, name: Site) -> None:
        self.site_indices[name] = len(self.names)
        self.names.append(name)

    def add_sites(self, sites: Sites, limit: int) -> tuple[Ints, Ints]:
        """Return a code for each of ``sites``, and each code's site index. An error adds none."""
        names, codes = encode_sites(sites)
        index_by_code = self._get_cached_indices(names, len(codes))
        if index_by_code.min() >= 0:
            return codes, index_by_code
        unmatched = np.flatnonzero(find_used_codes(codes, len(names)) & (index_by_code < 0))
        index_by_code[unmatched] = self._look_up_indices(names, unmatched)
        if (index_by_code[unmatched] < 0).any():
            first_rows = np.full(len(names), len(codes))
            np.minimum.at(first_rows, codes, np.arange(len(codes)))
            new_names: dict[Site, None] = {}
            for row in np.sort(first_rows[unmatched[index_by_code[unmatched] < 0]]).tolist():
                if (name := names[codes[row]]) not in new_names:
                    new_names[self._validate_name(name, len(new_names), limit, row)] = None
            for name in new_names:
                self._register_site(name)
            index_by_code[unmatched] = self._look_up_indices(names, unmatched)
        return codes, index_by_code

    def _get_cached_indices(self, names: Sequence[Site], report_count: int) -> Ints:
        """Return each code's site index as cached by batches with the same ``names``, or −1."""
        if len(names) > tuning.MAX_CACHED_NAMES_PER_REPORT * report_count:
            return np.full(len(names), -1)
        key = (names.start, names.step) if isinstance(names, range) else tuple(names), type(names)
        if key != self._cache_key or len(names) > len(self._cached_indices):
            self._cache_key, self._cached_indices = key, np.full(len(names), -1)
        return self._cached_indices[: len(names)]

    def _look_up_indices(self, names: Sequence[Site], codes: Ints) -> Ints:
        """Return the site index of each code, or −1 for an unregistered name."""
        indices = map(self.site_indices.get, map(names.__getitem__, codes.tolist()), repeat(-1))
        return np.fromiter(indices, np.int64, len(codes))

    def has_logged(self, index: int) -> bool:
        return index < len(self.current_states) and self.current_states[index] != _UNSEEN

    def encode_reports(
        self, times: Floats, codes: Ints, index_by_code: Ints, states: States, heartbeat: float
    ) -> Iterator[tuple[Floats, Codes]]:
        """Yield the events. After ``heartbeat`` without one, a repeat is logged to advance time."""
        if (new_count := len(self.names) - len(self.current_states)) > 0:
            padding = 0, new_count
            self.current_states = np.pad(self.current_states, padding, constant_values=_UNSEEN)
        self.report_count += len(times)
        parts = self.resumptions.split_reports(
            (times, codes, states, index_by_code), len(self.names)
        )
        return self._encode_parts(parts, heartbeat)

    def encode_deferred(self) -> Iterator[tuple[Floats, Codes]]:
        """Yield the events of the reports that wait for their timestamp to be complete."""
        return self._encode_parts(self.resumptions.release_deferred(), math.inf)

    def peek_deferred(self) -> tuple[Floats, Codes]:
        """Return the events that the deferred reports are if they end no gap. Change nothing."""
        states: dict[int, int] = {}
        times, codes = [], []
        for time, site, state in self.resumptions.deferred.tolist():
            site, state = int(site), int(state)
            old_state = states.get(site, int(self.current_states[site]))
            old_state = self.initial_state if old_state == _UNSEEN else old_state
            if state != old_state:
                flip_bit = FLIP_BIT * (UNKNOWN not in (state, old_state))
                times.append(time)
                codes.append(site << SITE_SHIFT | flip_bit | old_state << OLD_SHIFT | state)
            states[site] = state
        return np.array(times, float), np.array(codes, np.int32)

    def _encode_parts(
        self, parts: Iterable[ReportPart], heartbeat: float
    ) -> Iterator[tuple[Floats, Codes]]:
        for reports, starts_gap in parts:
            self.gap_count += starts_gap
            yield from self._encode_part(reports, heartbeat)

    def _encode_part(
        self, reports: IndexedReports, heartbeat: float
    ) -> Iterator[tuple[Floats, Codes]]:
        times, codes, states, index_by_code = reports
        events = np.empty(len(times)), np.empty(len(times), np.int32)
        while True:
            reports = times, codes, states, index_by_code
            encoder_state = self.current_states, self.rate_state
            consumed, event_count, flip_count, repeat_count, gap_start = _encode_until_gap(
                reports, self.initial_state, heartbeat, encoder_state, events
            )
            self.flip_count += flip_count
            self.repeat_count += repeat_count
            yield events[0][:event_count], events[1][:event_count]
            if consumed == len(times):
                return
            times, codes, states = times[consumed:], codes[consumed:], states[consumed:]
            sites = np.flatnonzero(self.current_states < UNKNOWN)
            self.gap_count += len(sites) > 0
            known, unknown = self.current_states[sites], np.full(len(sites), UNKNOWN)
            yield np.full(len(sites), gap_start), _pack_codes(sites, known, unknown)
            yield np.full(len(sites), times[0]), _pack_codes(sites, unknown, known)

    def reset_states(self) -> Codes:
        """Reset every site to the initial state, and return the event codes, none a flip."""
        self.resumptions.reset_states()
        sites = np.flatnonzero(self.current_states != _UNSEEN)
        old_states = self.current_states[sites]
        self.current_states[sites] = self.initial_state
        return _pack_codes(sites, old_states, self.current_states[sites])


def _pack_codes(sites: Ints, old_states: States | Ints, new_states: States | Ints) -> Codes:
    return (sites << SITE_SHIFT | old_states << OLD_SHIFT | new_states).astype(np.int32)
