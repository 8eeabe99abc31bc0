"""Histograms of the lags from one site's flips to another's, with an arrow's fitted effect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.common.states import OFF, ON
from streamising.eventlog.log import FLIP_BIT, STATE_MASK
from streamising.queries.flip_log import FlipLog
from streamising.results.arrow import Arrow
from streamising.results.trigger import Trigger

_BIN_COUNT = 30
_MAX_CASE_COUNT = 2000
_EDGE_OFFSET = 1e-3  # of a bin, so that rounding errors do not split equal lags between two bins
_WINDOW_FACTOR = 2.0  # the longest lag, over a trigger's 95th percentile or the median time on


@dataclass(frozen=True)
class LagHistogram:
    """The target's flips to ``target_state``, by their lag after the source's to ``source_state``.

    The bins divide the lags above 0 and up to ``max_lag`` equally.
    """

    source_state: bool
    target_state: bool
    kind: Literal["trigger", "inhibition", "state"]
    """The lags of a state effect count only until the source flips again."""
    case_count: int
    """The source's flips that were counted."""
    max_lag: float
    counts: Ints
    baseline: Floats
    """The counts that are expected without the effect."""
    fit: Floats
    """The counts that are expected with it."""


class _SiteEvents(NamedTuple):
    indices: Ints
    times: Floats
    states: Ints
    is_flip: Flags

    def select_flips(self, state: int) -> Flags:
        return np.asarray(self.is_flip & (self.states == state))

    def measure_time_in(self, state: int, times: Floats) -> Floats:
        """Return the time in ``state`` from the first event up to each of ``times``."""
        knots = np.append(self.times, max(self.times[-1], times.max()))
        totals = np.append(0.0, np.cumsum(np.diff(knots) * (self.states == state)))
        return np.asarray(np.interp(times, knots, totals))


def build_lag_histograms(
    flips: FlipLog, arrow: Arrow, source_index: int, target_index: int
) -> Iterator[LagHistogram]:
    """Yield a histogram for each trigger of ``arrow``, or else one for its state effect."""
    source, target = _read_events(flips, source_index), _read_events(flips, target_index)
    if not (source.is_flip.any() and target.is_flip.any()):
        return
    histograms = [_build_trigger_histogram(flips, source, target, x) for x in arrow.triggers]
    yield from filter(None, histograms or [_build_state_histogram(flips, source, target, arrow)])


def _read_events(flips: FlipLog, site: int) -> _SiteEvents:
    indices = flips.get_site_events(site)
    codes = flips.codes[indices].astype(np.int64)
    return _SiteEvents(indices, flips.times[indices], codes & STATE_MASK, codes & FLIP_BIT != 0)


def _count_lags(
    target: _SiteEvents, state: int, starts: Floats, ends: Floats, edges: Floats
) -> tuple[Ints, Floats]:
    """Return each bin's flips to ``state``, and the time in which they were possible."""
    limits = np.minimum(starts[:, None] + edges + _EDGE_OFFSET * edges[1], ends[:, None])
    flip_totals = target.times[target.select_flips(state)].searchsorted(limits, "right")
    time_totals = target.measure_time_in(1 - state, limits)
    return np.diff(flip_totals).sum(axis=0), np.diff(time_totals).sum(axis=0)


def _round_up_edges(max_lag: float) -> Floats:
    """Return edges whose bins have a round width, so that each holds equally many clock ticks."""
    magnitude = 10.0 ** math.floor(math.log10(max_lag / _BIN_COUNT))
    width = next(k * magnitude for k in (1, 2, 5, 10) if k * magnitude * _BIN_COUNT >= max_lag / 2)
    return np.asarray(width * np.arange(math.ceil(max_lag / width) + 1))


def _build_trigger_histogram(
    flips: FlipLog, source: _SiteEvents, target: _SiteEvents, trigger: Trigger
) -> LagHistogram | None:
    """Count the latest cases. After a change, the trigger's ``count`` has only those since then."""
    source_state, state = bool(trigger.source_state), bool(trigger.target_state)
    cases = np.flatnonzero(source.select_flips(source_state))
    previous = target.times.searchsorted(source.times[cases] + trigger.delay_low / 2) - 1
    cases = cases[(previous >= 0) & (target.states[previous] == 1 - state)]
    cases = cases[-min(max(trigger.count, 1), _MAX_CASE_COUNT) :]
    if not (len(cases) and trigger.delay_high > 0):
        return None
    edges = _round_up_edges(_WINDOW_FACTOR * trigger.delay_high)
    ends = flips.find_run_ends(source.indices[cases])
    counts, exposures = _count_lags(target, state, source.times[cases], ends, edges)
    if trigger.is_inhibitory:
        # Both sites often share bursts, so the mean rate would lie below even the inhibited one.
        overlaps = np.diff(edges.clip(trigger.delay_low, trigger.delay_high)) / edges[1]
        baseline = exposures * (counts @ (1 - overlaps)) / (exposures @ (1 - overlaps) or math.inf)
        fit = baseline * (1 - overlaps * (1 - trigger.rate_ratio))
    else:
        [exposure] = target.measure_time_in(1 - state, np.array([flips.log.committed_time]))
        other_count = target.select_flips(state).sum() * max(1 - trigger.explained_fraction, 0.0)
        baseline = exposures * other_count / (exposure or math.inf)
        fractions = _compute_delay_fractions(trigger, edges + _EDGE_OFFSET * edges[1])
        fit = baseline + len(cases) * trigger.probability * fractions
    kind: Final = "inhibition" if trigger.is_inhibitory else "trigger"
    return LagHistogram(source_state, state, kind, len(cases), edges[-1], counts, baseline, fit)


def _compute_delay_fractions(trigger: Trigger, edges: Floats) -> Floats:
    """Return each bin's fraction of the delays, interpolated between the trigger's percentiles."""
    low, median, high = trigger.delay_low, trigger.delay, trigger.delay_high
    lags = max(low - (median - low) / 2, 0.0), low, median, high, high + (high - median) / 2
    return np.diff(np.interp(edges, lags, (0.0, 0.05, 0.5, 0.95, 1.0)))


def _build_state_histogram(
    flips: FlipLog, source: _SiteEvents, target: _SiteEvents, arrow: Arrow
) -> LagHistogram | None:
    """Compare the lags after the source turns on with the target's rate while the source is off."""
    ratios = {True: arrow.on_ratio, False: arrow.off_ratio}
    ratios = {state: ratio for state, ratio in ratios.items() if 0 < ratio < math.inf}
    cases = np.flatnonzero(source.select_flips(ON))[-_MAX_CASE_COUNT:]
    if not (ratios and len(cases)):
        return None
    state = max(ratios, key=lambda key: abs(math.log(ratios[key])))
    ends = np.minimum(np.append(source.times[1:], math.inf), flips.find_run_ends(source.indices))
    max_lag = _WINDOW_FACTOR * float(np.median((ends - source.times)[cases]))
    is_off = source.states == OFF
    if not (max_lag > 0 and is_off.any()):
        return None
    off_limits = np.column_stack([source.times[is_off], ends[is_off]])
    off_count = np.diff(target.times[target.select_flips(state)].searchsorted(off_limits, "right"))
    off_exposure = np.diff(target.measure_time_in(1 - state, off_limits)).sum()
    edges = _round_up_edges(max_lag)
    counts, exposures = _count_lags(target, state, source.times[cases], ends[cases], edges)
    baseline = exposures * off_count.sum() / (off_exposure or math.inf)
    fit = baseline * ratios[state]
    return LagHistogram(True, state, "state", len(cases), edges[-1], counts, baseline, fit)
