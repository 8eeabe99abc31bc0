"""The latest events, listed by site, so that a query reads only the sites that it needs."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints, States
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.numerics.jit import kernel, scalar_kernel
from streamising.numerics.ragged import compute_offsets


class EventIndex(NamedTuple):
    """Event k, for k below the number of sites, is no flip and gives site k its initial state."""

    times: Floats
    codes: Codes
    entries: Codes
    """``entries[offsets[k]:ends[k]]`` are the indices of the events of site k, in order."""
    offsets: Ints
    ends: Ints
    flip_counts: Ints
    """By transition. Transition ``2 * site + state`` turns to that state."""


@scalar_kernel
def get_transition(code: int) -> int:
    return 2 * (code >> SITE_SHIFT) + (code & ON)


@scalar_kernel
def center_state(state: int) -> float:
    return 0.0 if state == UNKNOWN else state - 0.5


@scalar_kernel
def find_entry(entries: Codes, first: int, end: int, stop: int) -> int:
    """Return the last entry in ``first:end`` whose event index is below ``stop``, or ``first``."""
    while end - first > 1:
        middle = (first + end) >> 1
        first, end = (middle, end) if entries[middle] < stop else (first, middle)
    return first


@kernel
def find_latest_flip(index: EventIndex, site: int, stop: int) -> int:
    """Return the latest flip of ``site`` before the event ``stop``, or -1."""
    first = index.offsets[site]
    for entry in range(find_entry(index.entries, first, index.ends[site], stop), first, -1):
        if index.codes[index.entries[entry]] & FLIP_BIT:
            return int(index.entries[entry])
    return -1


@kernel
def _update_entries(index: EventIndex, start: int, stop: int, sign: int) -> bool:
    """Add those events, or remove them if ``sign`` is -1. Return false if a site's list is full."""
    _, codes, entries, offsets, ends, flip_counts = index
    for event in range(start, stop):
        site = codes[event] >> SITE_SHIFT
        if sign > 0:
            if ends[site] == offsets[site + 1]:
                return False
            entries[ends[site]] = event
        ends[site] += sign
        flip_counts[get_transition(codes[event])] += sign * (codes[event] & FLIP_BIT != 0)
    return True


def _build_index(times: Floats, codes: Codes, count: int, site_count: int) -> EventIndex:
    """List the first ``count`` events, with spare capacity for each site."""
    counts = np.bincount(codes[:count] >> SITE_SHIFT, minlength=site_count)
    offsets = compute_offsets(counts + counts // 2 + count // (2 * site_count) + 16)
    entries, flip_counts = np.empty(offsets[-1], np.int32), np.zeros(2 * site_count, np.int64)
    index = EventIndex(times, codes, entries, offsets, offsets[:-1].copy(), flip_counts)
    _update_entries(index, 0, count, 1)
    return index


def create_index(states: States, time: float) -> EventIndex:
    codes = np.arange(len(states), dtype=np.int32) << SITE_SHIFT | states
    return _build_index(np.full(len(states), time), codes, len(states), len(states))


def replace_tail(
    index: EventIndex, start: int, stop: int, times: Floats, codes: Codes
) -> EventIndex:
    """Replace the last events, ``start:stop``. The result reuses the arrays of ``index``."""
    _update_entries(index, start, stop, -1)
    stop = start + len(times)
    if stop > len(index.times):
        size = stop + stop // 4
        index = index._replace(
            times=np.pad(index.times[:start], (0, size - start), "empty"),
            codes=np.pad(index.codes[:start], (0, size - start), "empty"),
        )
    index.times[start:stop], index.codes[start:stop] = times, codes
    if _update_entries(index, start, stop, 1):
        return index
    return _build_index(index.times, index.codes, stop, len(index.ends))
