"""Finds the sites that chatter throughout a feed, and so have no normal period to differ from."""

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventLog
from streamising.monitoring import tuning
from streamising.monitoring.chatter_definition import mark_chattering_raises
from streamising.monitoring.recent_events import get_recent_events


def find_chattering_sites(log: EventLog, flip_counts: Ints, seconds_per_unit: float) -> list[int]:
    """Return the sites that flip far more often than the rest, and chatter as an alarm does.

    The alarm definition alone would also hold for every motion sensor, and every fast process.
    """
    if not flip_counts.any():
        return []
    busy_count = np.quantile(
        flip_counts[flip_counts > 0], tuning.BUSY_SITE_QUANTILE, method="lower"
    )
    sites = np.flatnonzero(flip_counts > tuning.DOMINANT_FLIP_FACTOR * busy_count).tolist()
    if not sites:
        return []
    times, codes = get_recent_events(log, log.committed)
    window = tuning.ALARM_CHATTER_SECONDS / seconds_per_unit
    return [
        k for k in sites if _has_chatter(times[codes == k << SITE_SHIFT | FLIP_BIT | ON], window)
    ]


def _has_chatter(raise_times: Floats, window: float) -> bool:
    runs = np.zeros(len(raise_times), np.int64)
    is_chattering = mark_chattering_raises(raise_times, runs, tuning.ALARM_CHATTER_COUNT, window)
    # A site that always meets the definition, such as a heartbeat, is merely fast.
    return tuning.MIN_CHATTER_RAISES <= int(is_chattering.sum()) < len(raise_times)
