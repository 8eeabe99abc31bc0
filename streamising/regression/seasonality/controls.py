"""Selects the controls of each flip: the same time on other days, with the site in that state."""

from collections.abc import Iterator

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.calendar import DAY, WEEK, classify_days
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import Segments, compute_end_times
from streamising.regression import tuning


def iter_matched_configs(segments: Segments, history: EventHistory) -> Iterator[tuple[Ints, float]]:
    """Yield the matched configurations and the z fraction of each design with enough days.

    A row has the configuration just before a flip, then those of its controls, padded with −1.
    """
    if not (calendar := history.calendar):
        return
    scale = calendar.units_per_second
    segments = segments._replace(durations=segments.durations / scale)
    observed_time = float(segments.durations.sum())
    if observed_time < DAY * tuning.MATCHING_DESIGNS[0][0]:
        return
    end_times = compute_end_times(segments, history)
    epsilon = _compute_epsilon(segments, history.end_time / scale)
    end_times += calendar.get_phase_offsets(end_times - scale * (segments.durations - epsilon / 2))
    end_times /= scale
    cases = np.flatnonzero(segments.flipped)
    if is_periodic(end_times[cases]):
        cases = cases[:0]
    for min_day_count, step_days, max_step_count, z_fraction in tuning.MATCHING_DESIGNS:
        if observed_time >= DAY * min_day_count:
            indices = np.arange(2 * max_step_count + 1)
            day_offsets = step_days * ((indices + 1) // 2) * (-1) ** indices
            yield _match_days(segments, end_times, cases, epsilon, day_offsets), z_fraction


def _compute_epsilon(segments: Segments, end_time: float) -> float:
    """Return a duration on the scale of rounding error.

    States are read that long before a flip, because the order of tied events is arbitrary.
    """
    sample = segments.durations[:: 1 + len(segments.durations) // 256]
    durations = np.sort(sample[sample > 0])
    median_duration = durations[len(durations) // 2] if len(durations) else 0.0
    return max(1e-5 * median_duration, 1e-14 * (end_time + WEEK))


def _match_days(
    segments: Segments, end_times: Floats, cases: Ints, epsilon: float, day_offsets: Ints
) -> Ints:
    """Return a row for each case that has a control. ``day_offsets[0]`` is 0, for the case."""
    times = (end_times[cases] - epsilon + DAY * day_offsets[:, None]).T
    indices = np.searchsorted(end_times, times.T, "right").clip(max=len(end_times) - 1).T
    start_times = end_times[indices] - segments.durations[indices]
    is_eligible = (start_times <= times) & (times < end_times[indices])
    is_eligible &= (segments.configs[indices] ^ segments.configs[cases, None]) & 1 == 0
    if day_offsets[1] % 7:
        is_long_log = segments.durations.sum() > DAY * tuning.LONG_LOG_DAY_COUNT
        day_classes = classify_days(times, in_any_zone=is_long_log)
        is_eligible &= day_classes == day_classes[:, :1]
    nearest = np.argsort(~is_eligible, axis=1, kind="stable")[:, : 1 + tuning.MAX_CONTROL_COUNT]
    configs = np.where(is_eligible & is_eligible[:, :1], segments.configs[indices], -1)
    matched_configs: Ints = np.take_along_axis(configs, nearest, axis=1)
    return matched_configs[matched_configs[:, 1] >= 0]


def is_periodic(flip_times: Floats) -> bool:
    """Return whether most ``flip_times``, in phase seconds, recur a day or a week later.

    Such flips do not identify their causes: every seasonal signal is correlated with them.
    """
    for period in (DAY, WEEK):
        times = flip_times[flip_times < flip_times[-1] - period] if len(flip_times) else flip_times
        if len(times) >= tuning.MIN_PERIODIC_FLIP_COUNT:
            indices = np.searchsorted(flip_times, times + period).clip(1, len(flip_times) - 1)
            deviations = np.abs(flip_times[[indices - 1, indices]] - times - period).min(axis=0)
            # By chance, a quarter of the deviations are within a seventh of the median gap.
            tolerance = min(tuning.MAX_PERIODIC_DEVIATION, np.median(np.diff(flip_times)) / 7)
            if np.mean(deviations < tolerance) > tuning.MIN_PERIODIC_FRACTION:
                return True
    return False


def needs_seasonal_control(history: EventHistory, site: int) -> bool:
    """Return whether the time of day can change much between two flips of ``site``."""
    if not history.calendar:
        return False
    day_count = (history.end_time - history.start_time) / history.calendar.day_length
    return bool(history.event_counts[site] < tuning.MAX_SEASONAL_FLIPS_PER_DAY * day_count)
