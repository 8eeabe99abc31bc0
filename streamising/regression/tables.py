"""Tables of flip count and dwell time by configuration."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import inline_kernel, kernel
from streamising.regression.design_matrix import find_distinct

FLIPS, DWELL, TIED = range(3)

PeriodTables = tuple[Ints, Codes, Floats]
"""Offsets, cell indices and counts. Period k has the rows ``offsets[k]:offsets[k + 1]``, one for
each cell that occurs in it. TIED is not counted.
"""


class CountTable(NamedTuple):
    """One cell per configuration, with FLIPS, DWELL and TIED (flips after a dwell time of zero)."""

    configs: Ints
    counts: Floats


@inline_kernel
def _add_segment(counts: Floats, row: int | np.uint32, flipped: bool, duration: float) -> None:
    counts[row, FLIPS] += flipped
    counts[row, DWELL] += duration


@kernel
def tabulate_segments(segments: Segments, width: int) -> tuple[CountTable, Codes]:
    """Return the table of the configurations that occur, and each segment's cell index."""
    configs, cell_indices = find_distinct(segments.configs, width)
    counts = np.zeros((len(configs), 3))
    for k in range(len(cell_indices)):
        cell = np.uint32(cell_indices[k])
        _add_segment(counts, cell, segments.flipped[k], segments.durations[k])
        if segments.durations[k] == 0:
            counts[cell, TIED] += segments.flipped[k]
    return CountTable(configs, counts), cell_indices


@kernel
def tabulate_periods(
    segments: Segments, cell_indices: Codes, cell_count: int, splits: Ints
) -> PeriodTables:
    """Tabulate separately the periods into which the log positions ``splits`` divide the time."""
    offsets, end_rows = np.zeros(len(splits) + 2, np.int64), np.zeros(cell_count, np.int64)
    capacity, positions = min(len(cell_indices), cell_count * (len(splits) + 1)), segments.positions
    row_cells, counts, k = np.empty(capacity, np.int32), np.zeros((capacity, 3)), 0
    for period in range(len(splits) + 1):
        row_count = offsets[period]
        while k < len(cell_indices) and (period == len(splits) or positions[k] <= splits[period]):
            cell = cell_indices[k]
            if end_rows[cell] <= offsets[period]:
                row_cells[row_count], end_rows[cell], row_count = cell, row_count + 1, row_count + 1
            _add_segment(counts, end_rows[cell] - 1, segments.flipped[k], segments.durations[k])
            k += 1
        offsets[period + 1] = row_count
    return offsets, row_cells[: offsets[-1]], counts[: offsets[-1]]
