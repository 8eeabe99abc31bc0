"""Monitors the confirmed triggers, and records when their delay or probability changed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.eventlog.log import EventLog
from streamising.hazard.influence import Influence
from streamising.monitoring import trigger_scan as scan
from streamising.monitoring import tuning
from streamising.monitoring.episodes import PeriodsBySite
from streamising.monitoring.recent_events import get_recent_events
from streamising.monitoring.time_of_day import match_hours
from streamising.monitoring.trials import (
    CAUSE_TIME,
    HORIZON,
    SPAN,
    Trials,
    TriggerKey,
    Window,
    build_row,
    choose_window,
    collect_trials,
    select_triggers,
)
from streamising.monitoring.trigger_comparison import (
    Comparison,
    Parameter,
    compare_trials,
    estimate_trigger,
    locate_change,
)
from streamising.results.trigger import Trigger

Arrows = Mapping[int, Mapping[int, Influence]]
"""By target, and then by source."""


class TriggerChange(NamedTuple):
    key: TriggerKey
    parameter: Parameter
    change_time: float
    comparison: Comparison
    is_recurring: bool
    """Whether the value often changes, and has only returned to an earlier level."""


@dataclass
class TriggerRegime:
    """The period since a trigger's latest change."""

    start_time: float
    window: Window
    ranges: dict[str, tuple[float, float, int]] = field(default_factory=dict)
    """By parameter: its lowest and highest value so far, and its number of changes."""


def _select_confirmed_triggers(arrows: Arrows) -> dict[TriggerKey, Trigger]:
    triggers: dict[TriggerKey, Trigger] = {}
    for target, row in arrows.items():
        for source, influence in row.items():
            if influence.triggers and influence.is_confirmed:
                triggers |= select_triggers(source, target, influence.triggers)
    return triggers


def _is_source_rapid(before: Trials, after: Trials) -> bool:
    """Return whether the later trials are as dense as in chatter, which is not yet reported."""
    old_gaps, new_gaps = np.diff(before.start_times), np.diff(after.start_times)
    short_gap = np.quantile(old_gaps, tuning.SHORT_CYCLE_QUANTILE)
    return bool(len(new_gaps) and tuning.CHATTER_FACTOR * np.median(new_gaps) < short_gap)


def _create_empty_state() -> scan.ScanState:
    return scan.create_state(np.zeros((0, CAUSE_TIME + 1)))


@dataclass
class TriggerScan:
    """A cache: the martingales of the monitored triggers, in the order of ``keys``."""

    keys: list[TriggerKey] = field(default_factory=list)
    state: scan.ScanState = field(default_factory=_create_empty_state)
    index: scan.SiteIndex = field(default_factory=lambda: scan.index_sites(np.zeros((0, 2))))


@dataclass
class TriggerTracker:
    """The only writer of ``regimes`` and ``cache``."""

    regimes: dict[TriggerKey, TriggerRegime]
    cache: TriggerScan
    log: EventLog
    alpha: float

    def set_triggers(self, arrows: Arrows, position: int) -> None:
        """Monitor the confirmed triggers. New ones first read the events before ``position``."""
        cache, log, triggers = self.cache, self.log, _select_confirmed_triggers(arrows)
        for key in [k for k, regime in self.regimes.items() if regime.start_time < log.start_time]:
            if key not in triggers:
                del self.regimes[key]
        if triggers.keys() == set(cache.keys):
            return
        kept_indices = [index for index, key in enumerate(cache.keys) if key in triggers]
        new_keys = sorted(triggers.keys() - set(cache.keys))
        rates = log.flip_counts / 2 / (log.committed_time - log.start_time or math.inf)
        windows = {
            key: regime.window
            if (regime := self.regimes.get(key))
            else choose_window(triggers[key], rates.item(key.target))
            for key in new_keys
        }
        self._replace_triggers(kept_indices, windows, position)

    def _replace_triggers(
        self, kept_indices: list[int], windows: Mapping[TriggerKey, Window], position: int
    ) -> None:
        cache, (times, codes) = self.cache, get_recent_events(self.log, position)
        cache.keys = [cache.keys[index] for index in kept_indices]
        states = [scan.ScanState._make(array[kept_indices] for array in cache.state)]
        groups: dict[float, list[TriggerKey]] = {}
        for key in windows:
            groups.setdefault(self._get_start_time(key), []).append(key)
        for start_time, keys in groups.items():
            state = scan.create_state(np.array([build_row(key, windows[key]) for key in keys]))
            first, index = np.searchsorted(times, start_time), scan.index_sites(state.rows)
            no_limits = np.zeros(0), np.zeros((0, 0), np.int32)
            scan.scan_events(times[first:], codes[first:], state, index, *no_limits)
            cache.keys += keys
            states.append(state)
        cache.state = scan.ScanState(*map(np.concatenate, zip(*states, strict=True)))
        cache.index = scan.index_sites(cache.state.rows)

    def _get_start_time(self, key: TriggerKey) -> float:
        return self.regimes[key].start_time if key in self.regimes else -math.inf

    def scan_events(
        self, start: int, end: int, chatter: PeriodsBySite
    ) -> Iterator[tuple[int, TriggerChange]]:
        """Yield each change, with the position after the event that revealed it.

        Trials during the ``chatter`` of either site are no evidence of a change.
        """
        cache = self.cache
        while cache.keys and start < end:
            limits: Floats = len(cache.keys) / self.alpha / np.array(tuning.ALPHA_FRACTIONS)
            is_due = np.zeros((len(cache.keys), len(limits)), np.int32)
            events = self.log.get_events(start, end)
            start += scan.scan_events(*events, cache.state, cache.index, limits, is_due)
            changes: dict[int, TriggerChange] = {}
            for index, alternative in np.argwhere(is_due).tolist():
                if index not in changes:
                    threshold = math.log(limits[alternative])
                    if change := self._test_trigger(index, alternative, threshold, start, chatter):
                        changes[index] = change
            if changes:
                kept_indices = [index for index in range(len(cache.keys)) if index not in changes]
                windows = {c.key: self.regimes[c.key].window for c in changes.values()}
                self._replace_triggers(kept_indices, windows, start)
                yield from ((start, change) for change in changes.values())

    def _collect_trials(self, key: TriggerKey, window: Window, position: int) -> Trials:
        events = get_recent_events(self.log, position)
        return collect_trials(*events, key, window, self._get_start_time(key))

    def _test_trigger(
        self, index: int, alternative: int, threshold: float, position: int, chatter: PeriodsBySite
    ) -> TriggerChange | None:
        """Locate the change, and require it to exceed the earlier variation of the trials."""
        key, state = self.cache.keys[index], self.cache.state
        window = Window(*state.rows[index, [SPAN, HORIZON]].tolist())
        trials = self._collect_trials(key, window, position)
        for first, last in chatter.get(key.source, []) + chatter.get(key.target, []):
            end_times = trials.start_times + trials.durations
            trials = trials.select((end_times < first) | (trials.start_times > last))
        parameter: Parameter = "delay" if alternative >= scan.SLOWER else "probability"
        is_increase = alternative in (scan.MORE_LIKELY, scan.SLOWER)
        split = locate_change(trials, parameter, is_increase=is_increase)
        if split >= tuning.MIN_BASELINE_TRIALS:
            before, after = trials.select(slice(split)), trials.select(slice(split, None))
            comparison = compare_trials(before, after, parameter, math.exp(-threshold))
            search_cost = math.log(len(trials.lags) / len(after.lags))
            is_significant = comparison and comparison.evidence >= threshold + search_cost
            if (
                comparison
                and is_significant
                and not _is_source_rapid(before, after)
                and self._is_unusual(before, after, parameter, comparison)
            ):
                change = TriggerChange(key, parameter, after.start_times.item(0), comparison, False)
                return self._start_regime(change, window)
        martingale = state.martingales[index, alternative]
        retest_capital = martingale[scan.CAPITAL] ** tuning.TRIGGER_BACKOFF
        if martingale[scan.CAPITAL] > tuning.MAX_CAPITAL:
            martingale[:] = 0.0
        martingale[scan.RETEST_CAPITAL] = min(retest_capital, tuning.MAX_CAPITAL)
        return None

    def _is_unusual(
        self, before: Trials, after: Trials, parameter: Parameter, comparison: Comparison
    ) -> bool:
        """Return whether habits do not explain the difference, if the times are wall-clock times.

        It must also hold against the earlier trials at the same hours. A feed's first day has none,
        and then only a possible fault is reported. A higher probability is no fault, and matters
        only if it makes the response the usual one.
        """
        calendar = self.log.calendar
        if not calendar:
            return True
        is_rise = parameter == "probability" and comparison.after > comparison.before
        if is_rise and comparison.low < 1 / 2:
            return False
        if after.start_times[-1] - self.log.start_time < calendar.day_length:
            return not is_rise
        old, new = (calendar.to_phase_seconds(side.start_times) for side in (before, after))
        is_old_matched, is_new_matched = match_hours(old, new)
        matched = before.select(is_old_matched), after.select(is_new_matched)
        result = compare_trials(*matched, parameter, self.alpha)
        return result is not None and result.evidence >= -math.log(self.alpha)

    def _start_regime(self, change: TriggerChange, window: Window) -> TriggerChange:
        before, after, after_low, after_high = change.comparison[:4]
        ranges = self.regimes[change.key].ranges if change.key in self.regimes else {}
        low, high, count = ranges.get(change.parameter, (before, before, 0))
        ranges[change.parameter] = min(low, before, after), max(high, before, after), count + 1
        if change.parameter == "delay" and after > before > 0:
            window = Window(*(length * max(after / high, 1.0) for length in window))
        self.regimes[change.key] = TriggerRegime(change.change_time, window, ranges)
        tolerance = (high - low) / 2
        is_in_range = after_high >= low - tolerance and after_low <= high + tolerance
        return change._replace(is_recurring=is_in_range and count >= tuning.MAX_RECURRING_CHANGES)

    def estimate_current(self, key: TriggerKey, trigger: Trigger, position: int) -> Trigger:
        """Return ``trigger`` with the values of the trials since its latest change."""
        estimate = estimate_trigger(self._collect_trials(key, self.regimes[key].window, position))
        if not estimate.trial_count:
            return trigger
        trigger = replace(trigger, probability=estimate.probability, count=estimate.trial_count)
        if not estimate.probability:
            return trigger
        delay, low, high = estimate[:3]
        return replace(trigger, delay=delay, delay_low=low, delay_high=high)
