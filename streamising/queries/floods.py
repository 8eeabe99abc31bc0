"""Finds the flood of alarms around a time."""

import numpy as np

from streamising.common.arrays import Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.queries.rate_model import RateModel
from streamising.queries.tuning import LOOKBACK_EVENT_COUNT


def find_flood(model: RateModel, start: int, time: float, period: float, min_count: int) -> Ints:
    """Return each site's first raise in the flood within ``period`` of ``time``, if there is one.

    A flood is a sequence of overlapping periods, each with raises of ``min_count`` sites. Sites
    that turn on in most periods are routine signals or chattering alarms, and do not count. Only
    events from the index ``start`` on are considered.
    """
    all_times, all_codes = model.get_times(), model.get_codes()
    middle = int(all_times.searchsorted(time))
    start = max(start, middle - LOOKBACK_EVENT_COUNT)
    codes = all_codes[start : middle + LOOKBACK_EVENT_COUNT]
    is_rare = model.arrays.events.flip_counts[ON::2] <= 1 + model.duration / period
    raises = start + np.flatnonzero(
        (codes & FLIP_BIT != 0) & (codes & ON != 0) & is_rare[codes >> SITE_SHIFT]
    )
    times, sites = all_times[raises], all_codes[raises] >> SITE_SHIFT
    ends = times.searchsorted(times + period, "right")
    floods: list[list[int]] = []
    for first in np.flatnonzero(ends - np.arange(len(raises)) >= min_count).tolist():
        if len(set(sites[first : ends[first]].tolist())) >= min_count:
            if not floods or first >= floods[-1][1]:
                floods.append([first, first])
            floods[-1][1] = int(ends[first])
    distances = [max(times[first] - time, time - times[end - 1]) for first, end in floods]
    if not floods or min(distances) > period:
        return raises[:0]
    first, end = floods[int(np.argmin(distances))]
    return np.sort(raises[first:end][np.unique(sites[first:end], return_index=True)[1]])
