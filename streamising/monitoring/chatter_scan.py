"""Finds the sites that flip much faster than ever before, and the end of reported chatter.

Each site's flips are divided into blocks, at several scales. A block's duration is compared with
the shortest earlier one except the latest, which may already contain the start of the chatter.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring.tuning import (
    CHATTER_END_FLIPS,
    CHATTER_SCALE_COUNT,
    MIN_CHATTER_FLIPS,
    TAIL_COUNT,
)
from streamising.numerics.jit import inline_kernel, kernel

# The last axis of ``blocks``: the start of the current block, the duration of the previous one, and
# the shortest duration before that.
_START, _PREVIOUS, _SHORTEST = range(3)
# The columns of ``site_table``: when the scan of the site began and, while it chatters, the gap
# between flips that sustains the chatter, the end if no flip follows, when that end is certain, and
# the minimum delay from the end to its report.
_ORIGIN, MAX_GAP, END_TIME, DEADLINE, _END_DELAY = range(5)


class ChatterState(NamedTuple):
    flip_counts: Ints
    blocks: Floats
    site_table: Floats


def create_state(site_count: int, time: float) -> ChatterState:
    blocks = np.tile([time, np.inf, np.inf], (site_count, CHATTER_SCALE_COUNT, 1))
    site_table = np.tile([time, 0.0, 0.0, np.inf, 0.0], (site_count, 1))
    return ChatterState(np.zeros(site_count, np.int64), blocks, site_table)


def start_chatter(
    state: ChatterState, site: int, time: float, max_gap: float, end_delay: float = 0.0
) -> None:
    state.site_table[site, MAX_GAP:] = max_gap, time, time + CHATTER_END_FLIPS * max_gap, end_delay
    state.flip_counts[site] = -1  # so that every flip leaves the scan's fast path


def get_deadline(state: ChatterState, site: int) -> float:
    """Return the time after which the end of the chatter of ``site`` is reported."""
    row = state.site_table[site]
    return float(max(row[DEADLINE], row[END_TIME] + row[_END_DELAY]))


def end_chatter(state: ChatterState, site: int, time: float) -> None:
    state.site_table[site, MAX_GAP:], state.flip_counts[site] = (0.0, 0.0, np.inf, 0.0), 0
    state.blocks[site, :, _START], state.blocks[site, :, _PREVIOUS] = time, np.inf


@inline_kernel
def _close_blocks(blocks: Floats, count: int, time: float, origin: float, ratio: float) -> int:
    """Return the size of the block that is shortest for its scale, by at least ``ratio``, or 0."""
    due_size = 0
    for scale in range(CHATTER_SCALE_COUNT):
        if count % (MIN_CHATTER_FLIPS << scale):
            break
        start, shortest = blocks[scale, _START], blocks[scale, _SHORTEST]
        duration, reference = time - start, min(shortest, 2 * (start - origin) / TAIL_COUNT)
        if 0 < ratio * duration < reference:
            ratio, due_size = reference / duration, MIN_CHATTER_FLIPS << scale
        blocks[scale, _SHORTEST] = min(shortest, blocks[scale, _PREVIOUS])
        blocks[scale, _START], blocks[scale, _PREVIOUS] = time, duration if duration else np.inf
    return due_size


@kernel
def scan_events(times: Floats, codes: Codes, state: ChatterState, ratio: float) -> tuple[int, int]:
    """Read up to the flip that ends a block ``ratio`` times shorter than its site's shortest.

    Return the number of events read, and the size of that block or 0.
    """
    flip_counts, blocks, site_table = state
    for event in range(len(codes)):
        site = np.uint64(codes[event] >> SITE_SHIFT)
        if not codes[event] & FLIP_BIT or site >= np.uint64(len(flip_counts)):
            continue
        count = flip_counts[site] + 1
        flip_counts[site] = count
        if count & (MIN_CHATTER_FLIPS - 1):
            continue
        time, row = times[event], site_table[site]
        if not count:
            # A CUSUM of the gaps above ``MAX_GAP``, expressed as the time at which it crosses.
            flip_counts[site], latest = -1, time + CHATTER_END_FLIPS * row[MAX_GAP]
            row[DEADLINE] = max(row[DEADLINE], time) + row[MAX_GAP]
            if row[DEADLINE] >= latest:
                row[END_TIME], row[DEADLINE] = time, latest
            continue
        size = _close_blocks(blocks[site], count, time, row[_ORIGIN], ratio)
        if size:
            return event + 1, size
    return len(codes), 0
