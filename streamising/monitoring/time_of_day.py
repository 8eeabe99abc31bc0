"""Classes of times that share a daily pattern. Times are phase seconds, as from ``Calendar``."""

import math

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.eventlog.calendar import DAY, classify_days


def classify_hours(seconds: Floats) -> Ints:
    return (seconds // (DAY / 24)).astype(np.int64) % 24


def match_hours(old_seconds: Floats, new_seconds: Floats) -> tuple[Flags, Flags]:
    """Select old and new times that have the same mix of hours, and of weekdays and weekends.

    A class with more old times per new one than is typical keeps only its latest. Otherwise one
    new time at an unusual hour would bring in all old times of that hour.
    """
    old, new = (
        24 * classify_days(times, in_any_zone=False) + classify_hours(times)
        for times in (old_seconds, new_seconds)
    )
    old_counts, new_counts = (np.bincount(classes, minlength=48) for classes in (old, new))
    is_old_matched, is_new_matched = np.zeros(len(old), bool), old_counts[new] > 0
    classes = new[is_new_matched]
    ratio = np.median(old_counts[classes] / new_counts[classes]) if len(classes) else 0.0
    for label in np.unique(classes):
        is_old_matched[np.flatnonzero(old == label)[-math.ceil(ratio * new_counts[label]) :]] = True
    return is_old_matched, is_new_matched
