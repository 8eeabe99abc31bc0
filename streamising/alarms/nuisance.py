"""Chattering, fleeting and standing alarms, and the counts of each alarm."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamising.alarms.episodes import Episodes
from streamising.alarms.result import AlarmSummary
from streamising.alarms.thresholds import AlarmThresholds
from streamising.alarms.time_axis import TimeAxis, to_microseconds, to_seconds
from streamising.alarms.tuning import INTERVAL_MICROSECONDS, INTERVAL_SECONDS, INTERVALS_PER_DAY
from streamising.common.arrays import Flags
from streamising.monitoring.chatter_definition import mark_chattering_raises


def classify_raises(raises: Episodes, thresholds: AlarmThresholds) -> tuple[Flags, Flags]:
    """Return whether each of one alarm's ``raises`` is chattering, and whether it is fleeting."""
    window = to_microseconds(thresholds.chatter_window)
    is_chattering = mark_chattering_raises(
        raises.starts, raises.runs, thresholds.chatter_count, window
    )
    is_short = raises.durations <= to_microseconds(thresholds.fleeting_duration)
    return is_chattering, is_short & raises.ends_with_flip & ~is_chattering


def summarize_alarms(
    activations: Episodes,
    alarm_sites: Sequence[int],
    names: Sequence[str],
    thresholds: AlarmThresholds,
    *,
    has_durations: bool,
) -> Iterator[AlarmSummary]:
    total_raise_count = max(int(activations.starts_with_flip.sum()), 1)
    for site in alarm_sites:
        site_activations = activations.select_site(site)
        raises = site_activations.select(site_activations.starts_with_flip)
        is_chattering, is_fleeting = classify_raises(raises, thresholds)
        durations, complete = site_activations.durations, raises.durations[raises.ends_with_flip]
        is_standing = durations > to_microseconds(thresholds.standing_duration)
        has_median, has_maximum = has_durations and len(complete), has_durations and len(durations)
        yield AlarmSummary(
            alarm=names[site],
            raise_count=len(raises),
            raise_fraction=len(raises) / total_raise_count,
            chattering_count=int(is_chattering.sum()),
            fleeting_count=int(is_fleeting.sum()) if has_durations else None,
            standing_count=int(is_standing.sum()) if has_durations else None,
            median_duration=to_seconds(np.median(complete)) if has_median else None,
            longest_duration=to_seconds(durations.max()) if has_maximum else None,
        )


def compute_standing_peak(axis: TimeAxis, activations: Episodes, standing_duration: float) -> int:
    """Return the most alarms that were standing on one calendar day of one run."""
    threshold = to_microseconds(standing_duration)
    standing = activations.select(activations.durations > threshold)
    interval_shifts = axis.origins // INTERVAL_SECONDS % INTERVALS_PER_DAY - axis.first_intervals
    first_days, last_days = (
        (times // INTERVAL_MICROSECONDS + interval_shifts[standing.runs].astype(np.int64))
        // INTERVALS_PER_DAY
        for times in (standing.starts + threshold, standing.ends - 1)
    )
    # An alarm counts once on a day on which its previous activation was standing too.
    is_same_series = (np.diff(standing.sites) == 0) & (np.diff(standing.runs) == 0)
    first_days[1:] += is_same_series & (first_days[1:] == last_days[:-1])
    day_counts = axis.interval_counts // INTERVALS_PER_DAY + 3
    day_offsets = (day_counts.cumsum() - day_counts)[standing.runs]
    onset_counts, end_counts = (
        np.bincount(days + day_offsets, minlength=day_counts.sum())
        for days in (first_days, last_days + 1)
    )
    return int((onset_counts - end_counts).cumsum().max())
