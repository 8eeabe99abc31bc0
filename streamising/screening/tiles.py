"""The partition of the score matrix into tiles.

Sites are grouped in blocks of ``side``. A tile is a pair of blocks. It holds both directions of
each pair between them, so a pair is never split across shards. Candidate pairs are tiles of side 1.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Ints
from streamising.numerics.simd import FLOAT32_LANES

SIDE = 256
_BYTES_PER_SCORE = 4


class Patches(NamedTuple):
    """The kernels' index of tiles. A patch is one direction of a tile: sources by targets."""

    offsets: Codes
    """The patches with source block b are ``offsets[b]:offsets[b + 1]``."""
    targets: Codes
    """Each patch's target block."""
    transposes: Codes
    """The patch of the opposite direction. On the diagonal, that is the patch itself."""


@dataclass(frozen=True, eq=False)
class Tiles:
    side: int
    blocks: Ints
    """Each tile's two block indices, the lower first."""

    @classmethod
    def empty(cls) -> "Tiles":
        return cls(1, np.zeros((0, 2), np.int64))

    @classmethod
    def for_all_pairs(cls, site_count: int) -> "Tiles":
        """Return all tiles, ordered so that a larger ``site_count`` only appends tiles."""
        higher, lower = np.tril_indices(count_blocks(site_count))
        side = min(-(-site_count // FLOAT32_LANES) * FLOAT32_LANES, SIDE)
        return cls(side, np.column_stack([lower, higher]))

    @classmethod
    def from_blocks(cls, row_blocks: Ints, column_blocks: Ints) -> "Tiles":
        block_pairs = np.stack(np.meshgrid(row_blocks, column_blocks), axis=-1).reshape(-1, 2)
        return cls(SIDE, np.unique(np.sort(block_pairs), axis=0))

    def equals(self, other: "Tiles") -> bool:
        return self.side == other.side and np.array_equal(self.blocks, other.blocks)

    def compute_keys(self) -> Ints:
        """Return ``source_block << 32 | target_block`` for each patch, in patch order."""
        a, b = self.blocks.T
        return np.sort(np.concatenate([a << 32 | b, (b << 32 | a)[a != b]]))

    def build_patches(self, site_count: int) -> Patches:
        keys = self.compute_keys()
        sources, targets = np.divmod(keys, 1 << 32)
        offsets = np.searchsorted(sources, np.arange(site_count // self.side + 2))
        transposes = np.searchsorted(keys, targets << 32 | sources)
        return Patches(*(array.astype(np.int32) for array in (offsets, targets, transposes)))

    def partition(self, shard_count: int) -> list["Tiles"]:
        """Split the tiles evenly. Appending tiles never moves an existing one to another shard."""
        if shard_count == 1:
            return [self]
        loads, shards = [(0, shard) for shard in range(shard_count)], []
        for a, b in self.blocks.tolist():
            load, shard = loads[0]
            heapq.heapreplace(loads, (load + 1 + (a != b), shard))
            shards.append(shard)
        return [Tiles(self.side, self.blocks[np.equal(shards, k)]) for k in range(shard_count)]


def count_blocks(site_count: int) -> int:
    return -(-site_count // SIDE)


def compute_score_bytes(site_count: int) -> int:
    """Return the size of one score for each direction of each pair, in whole tiles."""
    return _BYTES_PER_SCORE * (count_blocks(site_count) * SIDE) ** 2


def count_tiles_within(memory_bytes: int) -> int:
    return max(memory_bytes // (2 * _BYTES_PER_SCORE * SIDE**2), 1)


def iter_passes(site_count: int, memory_bytes: int) -> Iterator[Tiles]:
    """Yield all tiles in batches that fit ``memory_bytes``, but of at least one tile per block."""
    tiles = Tiles.for_all_pairs(site_count)
    batch_size = max(count_tiles_within(memory_bytes), count_blocks(site_count))
    for start in range(0, len(tiles.blocks), batch_size):
        yield Tiles(tiles.side, tiles.blocks[start : start + batch_size])
