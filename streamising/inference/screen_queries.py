"""Queries of the pair screen: the pairs to test, and the confounding bias of pending edges.

Scores that do not fit in memory are recomputed from the retained events, a block at a time.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.pairs import Pair
from streamising.eventlog.history_cache import HistoryCache
from streamising.inference import tuning
from streamising.inference.confounding_bias import PendingEdges, accumulate_bias
from streamising.numerics.ragged import compute_offsets, pack_ragged_ints, split_by_cost
from streamising.numerics.threads import run_parallel
from streamising.regression.fit import FIELD
from streamising.regression.site_model import SiteModel
from streamising.screening import tiles
from streamising.screening.pair_screen import PairScreen, ScoreRows
from streamising.screening.scores import ProposalLimits

_SCORES_PER_JOB = 1 << 18  # work that justifies a thread


def propose_pairs(
    screens: Iterable[PairScreen], limits: ProposalLimits, min_z: Mapping[Pair, float], count: int
) -> dict[Pair, float]:
    """Return the ``count`` best pairs of each site with their z, strongest first.

    A pair in ``min_z`` must exceed the z given there.
    """
    keys = np.array([-1, *(a << 32 | b for a, b in min_z)])
    order = np.argsort(keys)
    floors = keys[order], np.array([0.0, *min_z.values()])[order]
    results = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for screen in screens:
        results += screen.propose_partners(limits, floors, count)
        del screen  # or two would be in memory at once
    sites, partners, z = map(np.concatenate, zip(*results, strict=True))
    order = np.lexsort((partners, -z, sites))
    best = order[np.arange(len(order)) - np.searchsorted(sites[order], sites[order]) < count]
    a, b = np.sort([sites[best], partners[best]], axis=0)
    order = np.lexsort((b, a, -z[best]))
    pairs = zip(a[order].tolist(), b[order].tolist(), strict=True)
    return dict(zip(pairs, z[best][order].tolist(), strict=True))


def estimate_confounding_bias(
    edges: PendingEdges, screen: PairScreen, models: Sequence[SiteModel], histories: HistoryCache
) -> Floats:
    """Return the part of each edge's coupling that weak common neighbours account for."""
    site_count, biases = len(models), np.zeros(len(edges.pairs))
    partner_counts = np.full(site_count, site_count)
    if screen.scope.listed_pair_count is not None:
        listed_sites = screen.scope.get_resident_tiles(site_count).blocks.ravel()
        partner_counts = np.bincount(listed_sites, minlength=site_count)
    model_sites, offsets = pack_ragged_ints([model.sites for model in models])
    active_sets = offsets, model_sites, np.concatenate([model.theta[FIELD:] for model in models])

    def add_partners(rows: ScoreRows) -> None:
        chunk_counts = np.bincount(rows.sites, minlength=site_count)
        chunk_offsets = compute_offsets(chunk_counts)

        def accumulate_range(job: tuple[int, int]) -> None:
            batch = PendingEdges._make(column[slice(*job)] for column in edges)
            output = biases[job[0] :]
            accumulate_bias(batch, rows, active_sets, partner_counts, chunk_offsets, output)

        costs = chunk_counts[edges.pairs[:, 0]] * rows.values.shape[2]
        run_parallel(accumulate_range, split_by_cost(costs, _SCORES_PER_JOB))

    sites = np.unique(edges.pairs)
    for block, columns in _iter_column_ranges(sites, screen, site_count, histories):
        add_partners(block.get_rows(sites, columns))
        del block
    return np.maximum(biases, 0.0)


def _iter_column_ranges(
    sites: Ints, screen: PairScreen, site_count: int, histories: HistoryCache
) -> Iterator[tuple[PairScreen, tuple[int, int] | None]]:
    """Yield ranges that cover the columns, each with a screen that has the rows of ``sites`` there.

    Reading all rows within few columns loads each tile once. None stands for all columns.
    """
    block_count, is_blockwise = (
        tiles.count_blocks(site_count),
        screen.scope.is_blockwise(site_count),
    )
    if screen.scope.listed_pair_count is not None or (block_count == 1 and not is_blockwise):
        yield screen, None
        return
    row_blocks, step = np.unique(sites // tiles.SIDE), block_count
    if is_blockwise:
        step = max(tiles.count_tiles_within(screen.scope.memory_bytes) // len(row_blocks), 1)
    batch_size = max(tuning.ROW_SCORE_BATCH_SIZE // (len(sites) * tiles.SIDE), 1)
    for start in range(0, block_count, step):
        end, block = min(start + step, block_count), screen
        if is_blockwise:
            row_tiles = tiles.Tiles.from_blocks(row_blocks, np.arange(start, end))
            block = screen.rebuild(row_tiles, histories.get_history())
        for first in range(start, end, batch_size):
            yield block, (first * tiles.SIDE, min(first + batch_size, end) * tiles.SIDE)
