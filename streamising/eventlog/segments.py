"""Reads the segments of one site model from the log, for pair tests and large active sets."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints, States
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.log import FLIP_BIT, OLD_SHIFT, SITE_SHIFT, STATE_MASK, EventHistory
from streamising.eventlog.tuning import BITMAP_WORDS
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import compute_offsets
from streamising.numerics.simd import find_lowest_bit

ModelSites = Sequence[int]
"""The target site, then its covariates. Bit k of a configuration is the state of the k-th."""
IndexedHistory = tuple[Floats, Codes, States, tuple[float, float], Ints, Codes]
"""A history for kernels: times, codes, initial states, period, offsets and positions. The events
of a site are at ``positions[offsets[site]:offsets[site + 1]]``.
"""


@dataclass
class _IndexCacheEntry:
    partial_scan_count: int = 0
    full_index: tuple[Ints, Codes] | None = None


# Keyed by the identity of ``event_counts``, which copies from ``with_evidence_starts`` share.
_index_cache: dict[int, _IndexCacheEntry] = {}


class Segments(NamedTuple):
    """The time intervals in which the states of a model's sites were known and constant."""

    configs: Ints
    durations: Floats
    flipped: Flags
    """Whether a flip of the target ended the segment."""
    positions: Codes
    """The index in the history of the event that ended the segment."""


@kernel
def _group_by_site(codes: Codes, is_selected: Flags, cursors: Ints, positions: Codes) -> None:
    for k in range(len(codes)):
        site = np.uint32(codes[k] >> SITE_SHIFT)
        if is_selected[site]:
            positions[np.uint64(cursors[site])] = k
            cursors[site] += 1


def _build_index(history: EventHistory, is_selected: Flags) -> tuple[Ints, Codes]:
    offsets = compute_offsets(history.event_counts * is_selected)
    positions = np.empty(offsets[-1], np.int32)
    _group_by_site(history.codes, is_selected, offsets[:-1].copy(), positions)
    return offsets, positions


def index_history(history: EventHistory, models: Sequence[ModelSites] = ()) -> IndexedHistory:
    """Index the sites of ``models``, or all sites. A full index is cached with the history."""
    key, site_count = id(history.event_counts), len(history.event_counts)
    if key not in _index_cache:
        _index_cache[key] = _IndexCacheEntry()
        weakref.finalize(history.event_counts, _index_cache.pop, key, None)
    entry = _index_cache[key]
    if not (index := entry.full_index):
        # The cost of a full index, measured in partial scans, grows with the site count.
        has_few_sites = 0 < 8 * sum(map(len, models)) < site_count
        if has_few_sites and entry.partial_scan_count < site_count.bit_length() - 4:
            entry.partial_scan_count += 1
            is_selected = np.bincount(np.concatenate(models), minlength=site_count) > 0
            index = _build_index(history, is_selected)
        else:
            index = entry.full_index = _build_index(history, np.ones(site_count, np.bool_))
    period = float(history.start_time), float(history.end_time)
    return history.times, history.codes, history.initial_states, period, *index


def get_evidence_start(history: EventHistory, site: int) -> int:
    """Return the position up to which the segments of the target ``site`` are not evidence."""
    start_time = history.evidence_starts.get(site)
    return -1 if start_time is None else int(np.searchsorted(history.times, start_time))


@inner_kernel
def _merge_positions(offsets: Ints, positions: Codes, sites: Ints, event_count: int) -> Codes:
    """Return the sorted positions of the events of ``sites``, followed by ``event_count``."""
    cursors, count = np.empty(len(sites), np.int64), 0
    for bit in range(len(sites)):
        cursors[bit] = offsets[sites[bit]]
        count += offsets[sites[bit] + 1] - cursors[bit]
    merged, count = np.empty(count + 1, np.int32), 0
    words = np.zeros(min(BITMAP_WORDS, event_count // 64 + 1), np.int64)
    occupied = np.zeros(len(words) // 64 + 1, np.int64)
    for base in range(0, event_count, 64 * BITMAP_WORDS):
        for bit in range(len(sites)):
            cursor, end = cursors[bit], offsets[sites[bit] + 1]
            while cursor < end and positions[np.uint64(cursor)] < base + 64 * BITMAP_WORDS:
                offset = positions[np.uint64(cursor)] - base
                words[np.uint32(offset >> 6)] |= 1 << (offset & 63)
                occupied[np.uint32(offset >> 12)] |= 1 << (offset >> 6 & 63)
                cursor += 1
            cursors[bit] = cursor
        for group in range(len(occupied)):
            word_mask, occupied[group] = occupied[group], 0
            while word_mask:
                word_index = 64 * group + find_lowest_bit(word_mask)
                word, words[word_index], word_mask = words[word_index], 0, word_mask & word_mask - 1
                while word:
                    merged[np.uint64(count)] = base + 64 * word_index + find_lowest_bit(word)
                    word, count = word & word - 1, count + 1
    merged[count] = event_count
    return merged


@kernel
def gather_segments(history: IndexedHistory, sites: Ints, evidence_start: int) -> Segments:
    """Return the segments that end after ``evidence_start``. Read only the events of ``sites``."""
    times, codes, states, (start_time, end_time), offsets, site_positions = history
    positions = _merge_positions(offsets, site_positions, sites, len(codes))
    size = len(positions)
    configs, durations, flipped = np.empty(size, np.int64), np.empty(size), np.empty(size, np.bool_)
    # Stage codes and times in the output arrays: a separate loop lets cache misses overlap.
    for k in range(size - 1):
        configs[k], durations[k] = codes[np.uint32(positions[k])], times[np.uint32(positions[k])]
    configs[size - 1], durations[size - 1] = sites[0] << SITE_SHIFT, end_time

    bit_by_site = np.empty(len(states), np.int8)
    config = unknown_count = count = 0
    for bit in range(len(sites)):
        bit_by_site[sites[bit]] = bit
        config |= (states[sites[bit]] == ON) << bit
        unknown_count += states[sites[bit]] == UNKNOWN
    for k in range(size):
        code, time, position, row = configs[k], durations[k], positions[k], np.uint64(count)
        bit = bit_by_site[np.uint32(code >> SITE_SHIFT)]
        old_state, new_state = (code >> OLD_SHIFT) & STATE_MASK, code & STATE_MASK
        configs[row], durations[row], positions[row] = config, time - start_time, position
        flipped[row] = (bit == 0) & (code & FLIP_BIT != 0)
        count += (unknown_count == 0) & (position > evidence_start)
        config ^= ((old_state == ON) != (new_state == ON)) << bit
        unknown_count += (new_state == UNKNOWN) - (old_state == UNKNOWN)
        start_time = time
    return Segments(configs[:count], durations[:count], flipped[:count], positions[:count])


def read_segments(history: EventHistory, sites: ModelSites) -> Segments:
    return next(iter_segments(history, [sites]))


def iter_segments(history: EventHistory, models: Sequence[ModelSites]) -> Iterator[Segments]:
    if models:
        indexed_history = index_history(history, models)
        for sites in models:
            evidence_start = get_evidence_start(history, sites[0])
            yield gather_segments(indexed_history, np.array(sites, np.int64), evidence_start)


def compute_end_times(segments: Segments, history: EventHistory) -> Floats:
    end_times = history.times.take(segments.positions, mode="clip")
    end_times[segments.positions == len(history.times)] = history.end_time
    return end_times
