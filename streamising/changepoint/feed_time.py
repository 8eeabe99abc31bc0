"""A clock that counts the events of the other sites, and so stops while the whole feed pauses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamising.eventlog.log import SITE_SHIFT, EventHistory


def convert_to_feed_time(history: EventHistory, tested_sites: Sequence[int]) -> EventHistory:
    """Return ``history`` with equal steps between the events of the other sites, in O(events).

    Its period, its order and its ties stay the same.
    """
    is_other = np.ones(len(history.event_counts), bool)
    is_other[list(tested_sites)] = False
    other_times = history.times[is_other[history.codes >> SITE_SHIFT]]
    knots = np.r_[history.start_time, other_times, history.end_time]
    indices = np.flatnonzero(np.diff(knots, append=np.inf))
    values = np.linspace(history.start_time, history.end_time, len(knots))[indices]
    starts = np.interp(list(history.evidence_starts.values()), knots[indices], values).tolist()
    return replace(
        history,
        times=np.interp(history.times, knots[indices], values),
        evidence_starts=dict(zip(history.evidence_starts, starts, strict=True)),
    )
