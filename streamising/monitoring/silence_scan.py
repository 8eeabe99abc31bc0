"""Finds the sites that are idle for longer than ever before, and the flips of silent sites.

Idle times are counted in bursts, and are read after each block of events. Once a site has been
tested, the size of its silence is also estimated, from the blocks in which its companions flip.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring.tuning import COMPANION_COUNT, LONGEST_SILENCE_MEMORY, TAIL_COUNT
from streamising.numerics.jit import inline_kernel, kernel

SILENT = 1 << 62
"""Replaces a site's latest burst while its silence is reported."""
# The rows of ``idle_table``: the idle time at the latest block's end, the longest earlier one, the
# one at which a failed test is repeated, the same three for the size, and the blocks with a flip.
IDLE, LONGEST, RETEST, SIZE, LARGEST_SIZE, RETEST_SIZE, ACTIVE_BLOCKS = range(7)
# The entries of ``clock``: the number of bursts, the same at the latest block's end, the site of
# the latest burst, and the site that is most overdue or −1.
BURST_COUNT, _BLOCK_START, _BURST_SITE, OVERDUE_SITE = range(4)


class IdleState(NamedTuple):
    latest_bursts: Ints
    idle_table: Floats
    clock: Ints
    companions: Ints
    companion_sizes: Floats
    """For each site and companion, what a block with a flip of the companion adds to the size."""


def create_state(site_count: int) -> IdleState:
    idle_table, shape = np.zeros((ACTIVE_BLOCKS + 1, site_count)), (site_count, COMPANION_COUNT)
    counters = np.zeros(site_count, np.int64), idle_table, np.zeros(4, np.int64)
    return IdleState(*counters, np.zeros(shape, np.int64), np.zeros(shape))


@inline_kernel
def _close_block(state: IdleState, ratio: float) -> None:
    """Find the site whose idle time or size most exceeds ``ratio`` times its largest, if any."""
    latest_bursts, idle_table, clock, companions, companion_sizes = state
    length = clock[BURST_COUNT] - clock[_BLOCK_START]
    clock[_BLOCK_START], clock[OVERDUE_SITE] = clock[BURST_COUNT], -1
    for site in range(len(latest_bursts)):
        idle, longest = clock[BURST_COUNT] - latest_bursts[site], idle_table[LONGEST, site]
        if 0 <= idle < length:
            longest *= 1 - 1 / LONGEST_SILENCE_MEMORY
            idle_table[LONGEST, site] = max(longest, idle_table[IDLE, site] + length)
            idle_table[RETEST, site] = idle_table[SIZE, site] = idle_table[RETEST_SIZE, site] = 0.0
            idle_table[ACTIVE_BLOCKS, site] += 1
        elif idle > 0 and idle_table[ACTIVE_BLOCKS, site] > TAIL_COUNT:
            if idle > ratio * longest and idle > idle_table[RETEST, site]:
                ratio, clock[OVERDUE_SITE] = idle / longest, site
            size, largest = idle_table[SIZE, site], idle_table[LARGEST_SIZE, site]
            for k in range(COMPANION_COUNT if largest else 0):
                if 0 <= clock[BURST_COUNT] - latest_bursts[companions[site, k]] < length:
                    size += companion_sizes[site, k]
            if size > ratio * largest and size > idle_table[RETEST_SIZE, site]:
                ratio, clock[OVERDUE_SITE] = size / largest, site
            idle_table[SIZE, site] = size
        idle_table[IDLE, site] = idle


@kernel
def scan_events(
    codes: Codes, start: int, state: IdleState, block_size: int, ratio: float
) -> tuple[int, bool]:
    """Read the events from position ``start``, and return the position reached.

    It is before the flip of a silent site, or after a block in which a site's silence exceeds
    ``ratio`` times its largest. The second result is true in the latter case.
    """
    latest_bursts, clock = state.latest_bursts, state.clock
    position, end, site_count = start, start + len(codes), np.uint64(len(latest_bursts))
    while position < end:
        block_end = min((position // block_size + 1) * block_size, end)
        burst_count, burst_site = clock[BURST_COUNT], np.uint64(clock[_BURST_SITE])
        for event in range(np.uint64(position - start), np.uint64(block_end - start)):
            site = np.uint64(codes[event] >> SITE_SHIFT)
            if codes[event] & FLIP_BIT and site < site_count:
                if latest_bursts[site] == SILENT:
                    clock[BURST_COUNT], clock[_BURST_SITE] = burst_count, burst_site
                    return start + int(event), False
                burst_count += site != burst_site
                latest_bursts[site], burst_site = burst_count, site
        position, clock[BURST_COUNT], clock[_BURST_SITE] = block_end, burst_count, burst_site
        if position % block_size == 0:
            _close_block(state, ratio)
            if clock[OVERDUE_SITE] >= 0:
                return position, True
    return end, False
