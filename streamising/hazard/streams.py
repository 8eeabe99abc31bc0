"""The sequences of source events that the screen reads before each flip of a target."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventHistory
from streamising.hazard.periods import Periods
from streamising.hazard.transitions import Transitions
from streamising.hazard.tuning import MAX_PENDING_EVENTS
from streamising.numerics.jit import inner_kernel
from streamising.numerics.ragged import compute_offsets


class Streams(NamedTuple):
    offsets: Ints
    times: Floats
    transitions: Codes
    """Stream k has the events in ``offsets[k]:offsets[k + 1]``, in time order."""
    max_lags: Floats
    site_ranges: Ints
    indices: Ints
    """A site reads the streams in ``indices[site_ranges[site, 0]:site_ranges[site, 1]]``."""


@inner_kernel
def skip_earlier(times: Floats, index: int, end: int, time: float) -> int:
    """Advance ``index``, up to ``end``, past the ``times`` before ``time``: a galloping search."""
    stride = 1
    while stride:
        is_before = index + stride <= end and times[index + stride - 1] < time
        index, stride = index + stride * is_before, stride * 2 if is_before else stride // 4
    while index < end and times[index] < time:
        index += 1
    return index


def merge_by_rate(
    history: EventHistory, periods: Periods, feed: Transitions, is_source: Flags
) -> Streams:
    """Merge the sources within classes of similar rate, so that frequent ones hide no rare ones.

    Every site reads every class. ``is_source`` is indexed by transition.
    """
    counts, codes = np.diff(feed.offsets), history.codes
    class_of = (np.log2(np.maximum(counts, 16)) // 3 * is_source).astype(np.int8)
    transitions = 2 * (codes >> SITE_SHIFT) + (codes & ON)
    classes = class_of[transitions] * (codes & FLIP_BIT != 0)
    sizes = np.bincount(classes)
    order, indices = np.argsort(classes, kind="stable")[sizes[0] :], np.arange(len(sizes) - 1)
    # At longer lags a flip has many pairs with one source, which the screen counts as independent.
    min_counts = np.array([counts[class_of == k + 1].min(initial=len(codes)) for k in indices])
    max_lags = MAX_PENDING_EVENTS * feed.duration / np.maximum(min_counts, 8.0 ** (indices + 1))
    ranges = np.tile([0, len(indices)], (len(feed.ticks), 1))
    events = periods.shift_ends(history.times[order]), transitions[order]
    return Streams(compute_offsets(sizes[1:]), *events, max_lags, ranges, indices)


def list_by_pair(feed: Transitions, is_source: Flags, pairs: Ints) -> Streams:
    """Give each transition a stream, which its own site and its partners in ``pairs`` read."""
    counts, sites = np.diff(feed.offsets), np.arange(len(feed.ticks))
    targets, sources = np.concatenate([pairs, pairs[:, ::-1], np.c_[sites, sites]]).T
    targets, indices = np.repeat(targets, 2), (2 * sources[:, None] + [0, 1]).ravel()
    targets, indices = targets[is_source[indices]], indices[is_source[indices]]
    offsets = compute_offsets(np.bincount(targets, minlength=len(sites)))
    transitions = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    max_lags = MAX_PENDING_EVENTS * feed.duration / np.maximum(counts, 1)
    ranges, order = np.c_[offsets[:-1], offsets[1:]], np.argsort(targets, kind="stable")
    return Streams(feed.offsets, feed.times, transitions, max_lags, ranges, indices[order])
