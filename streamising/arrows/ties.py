"""Finds sites that flip at the same timestamps, which shows a link but not its direction."""

import numpy as np

from streamising.arrows import tuning
from streamising.common.pairs import Pair
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventLog


def find_simultaneous_pairs(log: EventLog, sites: set[int]) -> dict[Pair, tuple[float, float]]:
    """Return pairs with one of ``sites``, and the fraction of each site's flips that is tied."""
    if not sites:
        return {}
    start = max(log.start, log.committed - tuning.TIE_EVENT_COUNT)
    times, codes = log.get_events(start, log.committed)
    times, flip_sites = times[codes & FLIP_BIT != 0], codes[codes & FLIP_BIT != 0] >> SITE_SHIFT
    gaps, keys = np.diff(times), [np.zeros(0, np.int64)]
    tied = np.flatnonzero(gaps == 0)
    for distance in range(1, tuning.MAX_TIE_DISTANCE + 1):
        tied = tied[times.take(tied + distance, mode="clip") == times[tied]]
        tied = tied[tied + distance < len(times)]
        a, b = flip_sites[tied].astype(np.int64), flip_sites[tied + distance].astype(np.int64)
        keys.append((np.minimum(a, b) << 32 | np.maximum(a, b))[a != b])
    pair_keys, tie_counts = np.unique(np.concatenate(keys), return_counts=True)
    pairs = np.column_stack(np.divmod(pair_keys, 1 << 32))
    flip_counts = np.bincount(flip_sites)[pairs]
    fractions = np.minimum(tie_counts[:, None] / flip_counts, 1.0)
    # A site that flips at most ticks is tied with all others.
    tick_count = gaps.sum() / gaps.min(where=gaps > 0, initial=np.inf)
    is_found = (tie_counts >= tuning.MIN_TIE_COUNT) & (10 * flip_counts.max(axis=1) < tick_count)
    is_found &= fractions.max(axis=1) >= tuning.MIN_TIE_FRACTION
    rows = zip(pairs[is_found].tolist(), fractions[is_found].tolist(), strict=True)
    return {(a, b): (one, two) for (a, b), (one, two) in rows if a in sites or b in sites}
