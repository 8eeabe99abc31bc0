"""One partition of the pairs' scores. It processes every event, independently of other shards.

The same class runs on a thread and on a cluster's worker. Its state is a deterministic function of
the calls that it has received, so a lost shard is rebuilt by replaying those calls.
"""

from copy import copy, deepcopy
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Floats, Ints, Singles
from streamising.numerics.jit import kernel
from streamising.numerics.simd import FLOAT32_LANES, find_aligned_index
from streamising.screening import accumulators, scores
from streamising.screening.accumulators import Events, RateTables, ShardScores, SiteTotals
from streamising.screening.detector_kernel import DetectorState, evaluate_detector
from streamising.screening.scores import ProposalLimits, Proposals
from streamising.screening.tiles import Tiles
from streamising.screening.tuning import COPY_BATCH_SIZE

EvaluationSchedule = tuple[int, int]
"""The event count before the first detector evaluation, and between later ones (0 for none)."""

READ_ONLY_METHODS = "copy", "count_bytes", "propose_partners", "get_row_chunks"


def _allocate_scores(patch_count: int = 0, side: int = 1) -> Singles:
    size = patch_count * side * side
    buffer = np.zeros(size + FLOAT32_LANES, np.float32)
    start = find_aligned_index(buffer)
    return buffer[start : start + size].reshape(patch_count, side, side)


@kernel
def _process_events(
    events: Events,
    rates: RateTables,
    totals: SiteTotals,
    shard: ShardScores,
    detector: DetectorState,
    schedule: EvaluationSchedule,
) -> int:
    """Accumulate ``events`` up to the last scheduled evaluation or the first crossing, and return
    the count processed. With no evaluations, advance the sums to the end time of ``events``.
    """
    times, codes, start_time, end_time = events
    buffers = accumulators.create_buffers(rates, totals, shard.scores)
    start, (end, interval) = 0, schedule
    while end <= len(times):
        if interval:
            end_time = times[end - 1]
        batch = times[start:end], codes[start:end], start_time, end_time
        accumulators.accumulate_events(batch, rates, totals, shard, buffers)
        start, end, start_time = end, end + interval, end_time
        if not interval or evaluate_detector(totals, shard, detector):
            break
    return start


@dataclass
class Shard:
    tiles: Tiles = field(default_factory=Tiles.empty)
    site_count: int = 0
    scores: Singles = field(default_factory=_allocate_scores)
    baseline: Singles = field(default_factory=_allocate_scores)

    def __post_init__(self) -> None:
        self._patches = self.tiles.build_patches(self.site_count)

    def assign_tiles(self, tiles: Tiles, site_count: int, with_baseline: bool) -> None:
        """Replace the shard's tiles, preserving the scores of those that it already has."""
        if not tiles.equals(self.tiles) or with_baseline != bool(len(self.baseline)):
            previous, patch_count = self.copy(), len(tiles.compute_keys())
            self.tiles, self.scores = tiles, _allocate_scores(patch_count, tiles.side)
            self.baseline = _allocate_scores(patch_count * with_baseline, tiles.side)
            self.copy_tiles(previous)
        self.site_count, self._patches = site_count, tiles.build_patches(site_count)

    def copy(self) -> "Shard":
        """Return a shallow copy, which shares the score arrays."""
        return copy(self)

    def count_bytes(self) -> int:
        return self.scores.nbytes + self.baseline.nbytes

    def restore_state(self, source: "Shard") -> None:
        vars(self).update(vars(source))

    def copy_tiles(self, source: "Shard") -> None:
        """Copy from ``source`` the scores of the tiles that both shards have."""
        side = source.tiles.side
        if side > self.tiles.side or (side == 1) != (self.tiles.side == 1):
            return
        keys = self.tiles.compute_keys(), source.tiles.compute_keys()
        _, new_indices, old_indices = np.intersect1d(*keys, assume_unique=True, return_indices=True)
        step = max(COPY_BATCH_SIZE // side**2, 1)
        for new, old in ((self.scores, source.scores), (self.baseline, source.baseline)):
            for k in range(0, len(new_indices) if len(new) and len(old) else 0, step):
                new[new_indices[k : k + step], :side, :side] = old[old_indices[k : k + step]]

    def set_rates(self, rates: RateTables) -> None:
        self._rates = rates

    def run(
        self,
        events: Events,
        totals: SiteTotals,
        detector: DetectorState,
        schedule: EvaluationSchedule,
    ) -> int:
        """Call ``_process_events``, which updates ``totals`` and ``detector`` in place."""
        shard = ShardScores(self._patches, self.scores, self.baseline)
        return _process_events(events, self._rates, totals, shard, detector, schedule)

    def run_secondary(
        self,
        events: Events,
        totals: SiteTotals,
        detector: DetectorState,
        schedule: EvaluationSchedule,
    ) -> tuple[Ints, Floats]:
        """Run on copies of ``totals`` and ``detector``. Return the crossings, with their sites."""
        link_scores = np.zeros(len(self._rates.couplings), np.float32)
        crossings = np.zeros((detector.recent_sums.shape[1], 3))
        detector = deepcopy(detector)._replace(crossings=crossings)
        self.run(events, deepcopy(totals)._replace(link_scores=link_scores), detector, schedule)
        sites = np.flatnonzero(crossings[:, 0] > 1)
        return sites, crossings[sites]

    def finalize_scores(self, spin_offsets: Singles, level: Singles) -> None:
        padded = (np.pad(array, (0, self.tiles.side)) for array in (spin_offsets, level))
        scores.add_boundary_terms(self._patches, self.scores, *padded)

    def decay_scores(self, factor: float) -> None:
        self.scores *= np.float32(factor)

    def swap_baseline(self) -> None:
        if len(self.baseline):
            np.subtract(self.scores, self.baseline, out=self.baseline)

    def clear_sites(self, sites: Ints, in_baseline: bool, as_sources: bool) -> None:
        """Zero the scores or the baseline with ``sites`` as targets, and optionally as sources."""
        array = self.baseline if in_baseline else self.scores
        if len(sites) == self.site_count:
            array.fill(0)
        elif len(array):
            is_selected = np.zeros((len(self._patches.offsets), self.tiles.side), np.bool_)
            is_selected.flat[sites] = True
            patches, columns = np.nonzero(is_selected[self._patches.targets])
            array[patches, :, columns] = 0.0
            if as_sources:
                array[self._patches.transposes[patches], columns] = 0.0

    def propose_partners(
        self, stats: Floats, limits: ProposalLimits, excluded: tuple[Ints, Floats], per_site: int
    ) -> Proposals:
        """Return up to ``per_site`` of each site's strongest partners in this shard."""
        shape = self.site_count, per_site
        partners, z = np.full(shape, -1), np.zeros(shape)
        scores.select_partners(self._patches, self.scores, stats, limits, excluded, (partners, z))
        return np.nonzero(partners >= 0)[0], partners[partners >= 0], z[partners >= 0]

    def get_row_chunks(
        self, sites: Ints, columns: tuple[int, int] | None, recent_only: bool
    ) -> tuple[Ints, Ints, Singles]:
        """Return this shard's chunks of the rows of ``sites``: each chunk's site, first partner and
        scores summed over both directions. ``columns`` is a range of partners in whole blocks.
        ``recent_only`` subtracts the baseline.
        """
        (offsets, targets, transposes), side = self._patches, self.tiles.side
        blocks = sites // side
        starts, ends = offsets[[blocks, blocks + 1]].astype(np.int64)
        if columns:
            keys = self.tiles.compute_keys()
            starts, ends = (np.searchsorted(keys, blocks << 32 | k // side) for k in columns)
        counts = (ends - starts) * (not recent_only or len(self.baseline) > 0)
        chunk_sites = np.repeat(sites, counts)
        patches = np.repeat(starts - np.cumsum(counts) + counts, counts)
        patches, rows = patches + np.arange(len(chunk_sites)), chunk_sites % side
        totals = self.scores[patches, rows] + self.scores[transposes[patches], :, rows]
        if recent_only and len(chunk_sites):
            totals -= self.baseline[patches, rows] + self.baseline[transposes[patches], :, rows]
        return chunk_sites, targets[patches].astype(np.int64) * side, totals
