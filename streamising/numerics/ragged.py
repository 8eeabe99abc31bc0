"""Ragged arrays and job batches, which let one kernel call process many small jobs."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Flags, Ints

Scalar = TypeVar("Scalar", bound=np.generic)

Ragged = tuple[NDArray[Scalar], Ints]
"""Values and offsets: row k is ``values[offsets[k]:offsets[k + 1]]``."""


def compute_offsets(sizes: Ints | Flags) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    return offsets


def pack_ragged(rows: Sequence[NDArray[Scalar]]) -> Ragged[Scalar]:
    return np.concatenate(rows), compute_offsets(np.fromiter(map(len, rows), np.int64))


def pack_ragged_ints(rows: Sequence[Sequence[int]]) -> Ragged[np.int64]:
    values = np.fromiter(chain.from_iterable(rows), np.int64)
    return values, compute_offsets(np.fromiter(map(len, rows), np.int64))


def split_by_cost(costs: Ints, budget: int) -> list[tuple[int, int]]:
    """Split jobs into consecutive (start, end) index ranges that each cost about ``budget``."""
    batch_indices = (costs.cumsum() - costs) // budget
    boundaries = np.flatnonzero(batch_indices[1:] != batch_indices[:-1]) + 1
    return list(pairwise([0, *boundaries.tolist(), len(costs)])) if len(costs) else []
