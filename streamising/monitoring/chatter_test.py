"""Tests whether a site's latest flips are more frequent than its history and the feed explain.

The size of a burst is its number of flips. It is compared with the site's flips in earlier windows
of the same duration, by the same tail limit as a silence. Its cycles must also be shorter than
usual, because a longer series of ordinary cycles only means that the site is in use.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.monitoring import tuning
from streamising.monitoring.tail_limit import compute_tail_limit


class Burst(NamedTuple):
    start_time: float
    mean_gap: float


class _Windows(NamedTuple):
    sites: Codes
    sizes: Ints
    """The most flips within the duration, from any flip in the window on."""
    cycles: Floats
    """The first cycle of each window that starts one, so that a long burst counts no more often."""


def _locate_start(flip_times: Floats, flip_count: int) -> int:
    """Return the index from which the flips have about the rate of the latest ``flip_count``."""
    max_gap = tuning.CHATTER_FACTOR * (flip_times[-1] - flip_times[-flip_count]) / flip_count
    return int((flip_times - max_gap * np.arange(len(flip_times))).argmax())


def _list_windows(times: Floats, sites: Codes, duration: float) -> _Windows:
    """Divide each site's flips into periods of ``duration``, and describe those with a flip."""
    order = np.argsort(sites, kind="stable")
    times, sites = times[order], sites[order]
    # The sites are concatenated on one time axis, so that no window spans two.
    joined_times = times + sites * (times.max(initial=0.0) + 2 * duration)
    counts = np.searchsorted(joined_times, joined_times + duration, "right") - np.arange(len(times))
    starts = np.flatnonzero(np.diff(joined_times // duration, prepend=-np.inf))
    firsts = starts[starts < len(times) - 2]
    cycles = (times[firsts + 2] - times[firsts])[sites[firsts + 2] == sites[firsts]]
    return _Windows(sites[starts], np.maximum.reduceat(counts, starts), cycles)


def _is_rapid(mean_gap: float, cycles: Floats) -> bool:
    short_cycle = np.quantile(cycles, tuning.SHORT_CYCLE_QUANTILE) if len(cycles) else 0.0
    return bool(2 * mean_gap < short_cycle)


def _estimate_speedup(windows: _Windows, recent_sites: Codes) -> float:
    """Return the median ratio of a site's recent flips to its largest burst, or at least 1."""
    peaks = np.zeros(windows.sites.max(initial=0) + 1, np.int64)
    np.maximum.at(peaks, windows.sites, windows.sizes)
    counts = np.bincount(recent_sites, minlength=len(peaks))[: len(peaks)]
    ratios = counts[peaks > 0] / peaks[peaks > 0]
    return max(float(np.median(ratios)), 1.0) if len(ratios) else 1.0


def find_chatter(
    events: tuple[Floats, Codes],
    site: int,
    flip_count: int,
    excluded_periods: Sequence[tuple[float, float]],
    threshold: float,
) -> Burst | None:
    """Return the burst that holds the latest ``flip_count`` flips of ``site``, if it is chatter."""
    times, codes = events
    sites, is_flip = codes >> SITE_SHIFT, codes & FLIP_BIT != 0
    flip_times = times[is_flip & (sites == site)]
    if len(flip_times) < flip_count:
        return None
    start = _locate_start(flip_times, flip_count)
    start_time, history = flip_times.item(start), flip_times[:start]
    flip_count = min(flip_count, len(flip_times) - start)
    duration = flip_times.item(-1) - flip_times.item(-flip_count)
    if flip_count < tuning.MIN_CHATTER_FLIPS or not duration:
        return None
    for first, last in excluded_periods:
        history = history[(history < first) | (history > last)]
    own = _list_windows(history, np.zeros(len(history), np.int32), duration)
    limit, mean_gap = tuning.CHATTER_FACTOR * own.sizes.max(initial=0), duration / (flip_count - 1)
    if has_tail := len(own.sizes) > tuning.TAIL_COUNT:
        limit = max(limit, compute_tail_limit(own.sizes.astype(float), threshold))
    if flip_count <= limit or (has_tail and not _is_rapid(mean_gap, own.cycles)):
        return None
    is_other = is_flip & (sites != site)
    is_earlier = is_other & (times < start_time)
    others = _list_windows(times[is_earlier], sites[is_earlier], duration)
    # A site with few earlier bursts may be of the same kind as the other sites.
    has_reference = len(others.cycles) > tuning.MIN_FEED_WINDOWS
    if not (has_tail or (has_reference and _is_rapid(mean_gap, others.cycles))):
        return None
    limit *= _estimate_speedup(others, sites[is_other & (times >= flip_times[-flip_count])])
    return Burst(start_time, mean_gap) if flip_count > limit else None
