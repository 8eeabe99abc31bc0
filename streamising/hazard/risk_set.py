"""The intervals in which one transition is observed to be possible."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.hazard.transitions import Transitions
from streamising.hazard.tuning import STRATUM_SIZE
from streamising.numerics.jit import inner_kernel
from streamising.numerics.references import to_reference

_GOLDEN_RATIO = 0.6180339887498949


class RiskSet(NamedTuple):
    starts: Floats
    ends: Floats
    flip_indices: Ints
    """The flip that ends each interval, or −1."""
    has_age: Flags
    """Whether a flip starts the interval, so that the dwell time is known."""
    strata: Ints
    flip_times: Floats
    flip_dwells: Ints
    """The row of each flip in the feed's dwells."""
    mean_rate: float


@inner_kernel
def build_risk_set(feed: Transitions, transition: int, gaps: Floats) -> RiskSet:
    """Leave out the ``gaps``, which are disjoint (start, end) rows in time order.

    A flip with a ticked timestamp is moved back to a quasi-random time in the preceding tick. That
    removes the lattice, and no source event with the same timestamp precedes it.
    """
    dwells, tick = feed.dwells, feed.ticks[transition // 2]
    first, last = dwells.offsets[transition], dwells.offsets[transition + 1]
    capacity = last - first + len(gaps)
    times, indices = np.empty((3, capacity)), np.empty((3, capacity), np.int64)
    has_age = np.empty(capacity, np.bool_)
    count = flip_count = stratum_size = gap = 0
    stratum, exposure, phase, observed_since = -1, 0.0, 0.0, -np.inf
    for k in range(first, last):
        start = dwells.starts[k]
        # Strata and phases restart where observation does, so the order of runs has no effect.
        if dwells.observed_since[k] != observed_since:
            observed_since, stratum_size = dwells.observed_since[k], STRATUM_SIZE
            phase = feed.phases[k]
        while start < dwells.ends[k]:
            while gap < len(gaps) and gaps[gap, 1] <= start:
                gap += 1
            end = min(dwells.ends[k], gaps[gap, 0] if gap < len(gaps) else np.inf)
            if end <= start:
                start = gaps[gap, 1]
                continue
            if stratum_size == STRATUM_SIZE:
                stratum, stratum_size = stratum + 1, 0
            has_age[count] = start == dwells.starts[k] and start > observed_since
            times[0, count], times[1, count] = start, end
            indices[0, count], indices[1, count] = -1, stratum
            if feed.is_tied[k] and end == dwells.ends[k]:
                times[1, count] = end - min(tick, end - start) / 2
            elif dwells.ends_with_flip[k] and end == dwells.ends[k]:
                phase = (phase + _GOLDEN_RATIO * np.rint((end - start) / (tick or np.inf))) % 1
                times[1, count] = times[2, flip_count] = end - phase * min(tick, end - start)
                indices[0, count], indices[2, flip_count] = flip_count, k
                flip_count, stratum_size = flip_count + 1, stratum_size + 1
            count, exposure, start = count + 1, exposure + times[1, count] - start, end
    intervals = times[0, :count], times[1, :count], indices[0, :count], has_age[:count]
    flips = times[2, :flip_count], indices[2, :flip_count]
    mean_rate = flip_count / max(exposure, 1e-300)
    return to_reference(RiskSet(*intervals, indices[1, :count], *flips, mean_rate))
