"""Applies the row updates of many events one patch at a time, so that the scores stay in the cache.

An event updates a row of every patch of its site's block. In event order, that streams the whole
score matrix through the cache once per n events. Each score still receives the same operations in
the same order, so the result does not depend on when the queue is applied.
"""

import numpy as np

from streamising.common.arrays import Codes, Singles
from streamising.numerics.jit import inner_kernel
from streamising.numerics.simd import (
    FLOAT32_LANES,
    find_aligned_index,
    find_lowest_bit,
    prefetch,
    subtract_linear_terms,
)
from streamising.screening.tiles import Patches

UpdateQueue = tuple[Codes, Singles]
"""Keys and two values for each entry, in event order. The key ``2 * site`` sets the level and slope
of the site's residual. ``2 * site + 1`` is a row update, with the change of spin and the time.
"""


@inner_kernel
def apply_row_updates(queue: UpdateQueue, count: int, patches: Patches, scores: Singles) -> None:
    """Apply the first ``count`` entries of ``queue``, which must start by setting every site."""
    (keys, values), side = queue, scores.shape[1]  # with several blocks, a power of two
    side_bits = find_lowest_bit(side)
    # A counting sort by block and kind. A sorted key has the entry's rank, and its row or column.
    offsets = np.zeros(2 * len(patches.offsets) + 2, np.int64)
    for k in range(count):
        offsets[np.uint32((keys[k] >> side_bits & ~1 | keys[k] & 1) + 2)] += 1
    for bucket in range(1, len(offsets)):
        offsets[bucket] += offsets[bucket - 1]
    sorted_keys, sorted_values = np.empty(count, np.int32), np.empty((count, 2), np.float32)
    for k in range(count):
        slot = np.uint32((keys[k] >> side_bits & ~1 | keys[k] & 1) + 1)
        index = np.uint64(offsets[slot])
        offsets[slot] += 1
        sorted_keys[index] = k << side_bits | keys[k] >> 1 & side - 1
        sorted_values[index, 0], sorted_values[index, 1] = values[k, 0], values[k, 1]

    buffer = np.zeros(2 * side + FLOAT32_LANES, np.float32)
    start = find_aligned_index(buffer)
    level, slope = buffer[start:], buffer[start + side :]
    for block in range(len(patches.offsets) - 1):
        first_row, end_row = offsets[2 * block + 1], offsets[2 * block + 2]
        for patch in range(patches.offsets[block], patches.offsets[block + 1]):
            target = patches.targets[patch]
            cursor, end = np.uint64(offsets[2 * target]), np.uint64(offsets[2 * target + 1])
            for k in range(side):  # the last block has columns without a site
                level[k] = slope[k] = 0.0
            for row in range(np.uint64(first_row), np.uint64(end_row)):
                key = sorted_keys[row]
                while cursor < end and sorted_keys[cursor] < key:
                    column = np.uint32(sorted_keys[cursor] & side - 1)
                    level[column] = sorted_values[cursor, 0]
                    slope[column] = sorted_values[cursor, 1]
                    cursor += np.uint64(1)
                # Load the next patch meanwhile, in address order.
                line = (np.int64(row) - first_row) * FLOAT32_LANES & side * side - 1
                prefetch(scores, (patch + 1) * side * side + line)
                offset = (patch * side + (key & side - 1)) * side
                delta, elapsed = sorted_values[row, 0], sorted_values[row, 1]
                subtract_linear_terms(scores, offset, level, slope, 0, side, delta, elapsed)
