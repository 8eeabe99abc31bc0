"""Tests that distinguish a sensor fault from a change of the system, and detect its end.

A faulty sensor breaks all of its edges at once and in the same way: its readings no longer match
the state that acts on its neighbours. No change of one coupling, field or clock does that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from streamising.changepoint import tuning
from streamising.changepoint.suffix_statistics import SuffixStatistics
from streamising.common.arrays import Floats
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, EventHistory, EventLog
from streamising.eventlog.segments import Segments, read_segments
from streamising.regression import fit
from streamising.regression.fit import FIELD, SHIFT
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.tables import tabulate_segments

FaultKind = Literal["stuck", "chattering", "inverted", "cut loose"]


@dataclass
class Fault:
    kind: FaultKind
    site: int
    start_time: float
    model_sites: list[int]
    link: str
    theta: Floats
    clock: float
    """With ``model_sites``, ``link`` and ``theta``: the site's model before the fault."""
    rates: tuple[float, float]
    """The rates of turning on and off during the fault."""
    end_time: float | None = None
    detection_position: int = 0
    suppressed_until: float | None = None
    """Until this time it is no longer than the sensor's earlier faults, and is not reported."""

    @property
    def is_uninformative(self) -> bool:
        """If false, the readings may be correct ones of a site whose links have changed."""
        return self.kind in ("stuck", "chattering")


def diagnose_fault(
    sensor: SuffixStatistics, neighbours: Sequence[SuffixStatistics], index: int, change_gain: float
) -> FaultKind | Literal["ambiguous"] | None:
    """Return the fault that best explains the flips after the grid point ``index``, if any.

    ``change_gain`` is the log-likelihood gain of the best change of one parameter.
    """
    flip_count, expected_count = sensor.count_flips_after(index)
    if flip_count <= tuning.MAX_STUCK_FLIPS and expected_count >= tuning.MIN_STUCK_EXPECTED_FLIPS:
        return "stuck"
    if not sensor.is_testable[index]:
        return None
    independence_gain = sensor.compute_independence_gain(index)
    clock_gain = sensor.compute_clock_gain(index)
    if flip_count > tuning.CHATTER_FACTOR * expected_count:
        is_independent = independence_gain > clock_gain + tuning.DIAGNOSIS_MARGIN
        is_extreme = flip_count > tuning.ISOLATED_CHATTER_FACTOR * expected_count
        if is_independent if len(sensor.sites) > 1 else is_extreme:
            return "chattering"
    # Chatter also changes the time in each state, which can hide it from ``expected_count``.
    is_rapid = sensor.compute_rate_ratio(index) > tuning.ISOLATED_CHATTER_FACTOR
    if is_rapid and independence_gain > change_gain - tuning.DIAGNOSIS_MARGIN:
        return "chattering"
    if len(neighbours) < 2:
        return None

    def compute_gain(stats: SuffixStatistics, columns: list[int], scale: float) -> float:
        shift = np.zeros((1, len(stats.pooled_fit.theta)))
        shift[0, columns] = (scale - 1) * stats.pooled_fit.theta[columns]
        return float(stats.compute_gains(shift)[index, 0])

    def sum_neighbour_gains(scale: float) -> float:
        return sum(compute_gain(s, [s.get_column(sensor.sites[0])], scale) for s in neighbours)

    couplings = list(range(FIELD + 1, len(sensor.pooled_fit.theta)))
    inverted = sum_neighbour_gains(-1) + compute_gain(sensor, [SHIFT, FIELD, *couplings], -1)
    decoupled = sum_neighbour_gains(0) + independence_gain - 2
    weakened = sum_neighbour_gains(0.5) + max(compute_gain(sensor, couplings, 0.5), clock_gain - 1)
    margin = max(inverted, decoupled) - max(change_gain, weakened, min(inverted, decoupled))
    if margin > tuning.DIAGNOSIS_MARGIN:
        return "inverted" if inverted > decoupled else "cut loose"
    return "ambiguous" if margin > -tuning.DIAGNOSIS_MARGIN else None


def has_shorter_cycles(history: EventHistory, site: int, time: float) -> bool:
    """Compare the mean cycle of ``site`` after ``time`` with its median cycle before.

    The median of a bursty site is a cycle within a burst, however long its pauses are.
    """
    times = history.times[(history.codes >> SITE_SHIFT == site) & (history.codes & FLIP_BIT != 0)]
    split = times.searchsorted(time)
    before, after = (part[2:] - part[:-2] for part in (times[:split], times[split:]))
    if not (len(before) and len(after)):
        return False
    return bool(tuning.CHATTER_FACTOR * after.mean() < np.median(before))


def build_fault(kind: FaultKind, sensor: SuffixStatistics, index: int, start_time: float) -> Fault:
    on_rate, off_rate = sensor.estimate_rates_after(index)
    model = sensor.sites, sensor.link, *sensor.fit_before(index)
    return Fault(kind, sensor.sites[0], start_time, *model, (on_rate, off_rate))


def build_stuck_fault(model: SiteModel, idle_time: float, log: EventLog) -> Fault:
    """Build the fault of a silent site, from a model that was fitted through the silence."""
    site, idle_rate = model.sites[0], 0.2 / idle_time
    duration = log.committed_time - log.evidence_starts.get(site, log.start_time)
    clock = model.clock * duration / max(duration - idle_time, duration / 100)
    parameters = list(model.sites), model.rate_link, model.theta.copy(), clock
    return Fault("stuck", site, log.committed_time - idle_time, *parameters, (idle_rate, idle_rate))


def _read_fault_segments(
    fault: Fault, histories: HistoryCache
) -> tuple[Segments, Floats, Floats, Floats] | None:
    """Return the sensor's latest segments since the fault began, a time for each, and its rates
    in them under the old model and under the inverted one.
    """
    log = histories.log
    fraction = tuning.RECOVERY_FLIP_COUNT * log.site_count / max(log.retained_count, 1)
    history = histories.get_history(min(1.0, 2.0 ** math.ceil(math.log2(fraction))))
    history = history.with_evidence_starts({fault.site: fault.start_time})
    segments = read_segments(history, fault.model_sites)
    if not len(segments.configs):
        return None
    table, cells = tabulate_segments(segments, len(fault.model_sites))
    sharpness = LINKS[fault.link].sharpness
    healthy, inverted = (
        fault.clock * fit.compute_rates(table.configs, theta, sharpness, 1.0)[0][cells]
        for theta in (fault.theta, -fault.theta)
    )
    times = history.times[np.minimum(segments.positions, len(history.times) - 1)]
    return segments, times, healthy, inverted


def find_chatter(fault: Fault, histories: HistoryCache) -> Fault | None:
    """Return the fault that replaces a stuck one, if the sensor now flips far too often."""
    if not (data := _read_fault_segments(fault, histories)):
        return None
    (segments, times, healthy, _), factor = data, tuning.ISOLATED_CHATTER_FACTOR
    terms = segments.flipped * math.log(factor) - (factor - 1) * healthy * segments.durations
    gains = np.cumsum(terms[::-1])[::-1]
    start = int(gains.argmax())
    if gains[start] < tuning.AMBIGUOUS_MARGIN:
        return None
    rate = float(segments.flipped[start:].sum() / segments.durations[start:].sum())
    return replace(fault, kind="chattering", start_time=float(times[start]), rates=(rate, rate))


def find_recovery_time(fault: Fault, histories: HistoryCache) -> float | None:
    """Return the time since which the sensor has clearly followed its old model again, if any."""
    if not (data := _read_fault_segments(fault, histories)):
        return None
    (segments, times, healthy, inverted), log = data, histories.log
    faulty = inverted if fault.kind == "inverted" else np.array(fault.rates)[segments.configs & 1]

    def compute_log_ratios(rates: Floats) -> Floats:
        """Return the log-likelihood ratio of ``healthy`` to ``rates``, from each segment on."""
        ratios = np.maximum(healthy, 1e-300) / np.maximum(rates, 1e-300)
        terms = segments.flipped * np.log(ratios) - (healthy - rates) * segments.durations
        return np.cumsum(terms[::-1])[::-1]

    # A pause between bursts is no recovery, and neither is another fault.
    margins = np.min([compute_log_ratios(r) for r in (faulty, healthy / 10, healthy * 5)], axis=0)
    if fault.kind == "chattering":
        # A slow site takes long to show its old model. So chatter also ends once it has been absent
        # for as long as it lasted, unless the flips since then contradict that model.
        ratios = compute_log_ratios(faulty)
        start = int(ratios.argmax())
        end_time = float(times[start] - segments.durations[start])
        is_over = log.committed_time - end_time > end_time - fault.start_time
        is_clear = ratios[start] > tuning.RECOVERY_MARGIN
        if is_over and is_clear and margins[start] > -tuning.DIAGNOSIS_MARGIN:
            return end_time
    # A stuck period and a chattering one can average the usual rate, so skip past both.
    earliest = int(np.flatnonzero(margins < -tuning.DIAGNOSIS_MARGIN).max(initial=0))
    start = earliest + int(margins[earliest:].argmax())
    if margins[start] < tuning.RECOVERY_MARGIN or compute_log_ratios(inverted)[start] < -1:
        flip_indices = np.flatnonzero(segments.flipped)[tuning.MAX_STUCK_FLIPS :]
        if fault.kind != "stuck" or len(flip_indices) < tuning.UNSTUCK_FLIP_COUNT:
            return None
        flip_indices = flip_indices[-tuning.UNSTUCK_FLIP_COUNT :]
        start, dwells = int(flip_indices[0]), np.diff(segments.durations.cumsum()[flip_indices])
        if np.median(dwells) * np.average(healthy, weights=segments.durations) < 3:
            return None
    return float(times[start])
