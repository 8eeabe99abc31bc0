"""Synchronizes every pair's pattern counts with the event log, and converts them to evidence."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import numpy as np

from streamising.common.arrays import Floats
from streamising.common.pairs import Pair, order_pair
from streamising.cycles import patterns, tuning
from streamising.cycles.patterns import STATISTICS, Statistic, compute_statistic, count_patterns
from streamising.eventlog.log import EventHistory, EventLog
from streamising.regression import evidence
from streamising.regression.site_model import SiteModel

Agreement = Literal["agree", "disagree", "too little data"]


def compute_default_span(statistic: Statistic, models: Sequence[SiteModel]) -> float:
    """Return the span for the sites' median dwell time, or zero if no site has flipped."""
    dwells = [model.shorter_mean_dwell for model in models if model.shorter_mean_dwell]
    return statistic.dwells_in_span * median(dwells) if dwells else 0.0


@dataclass
class CycleCounts:
    name: str
    span: float = 0.0
    counts: Floats = field(default_factory=lambda: np.zeros((0, 0, 3)))
    counted_range: tuple[int, int] = (0, 0)
    """The log positions between which the counted patterns lie."""
    recounted_pairs: dict[Pair, Floats] = field(default_factory=dict)
    """Separate counts for pairs whose older patterns are invalid because both sites changed."""

    @property
    def statistic(self) -> Statistic:
        return STATISTICS[self.name]

    def _get_countable_range(self, log: EventLog) -> tuple[int, int]:
        """Return the range of log positions to count. On a grid, only complete windows count."""
        if not self.statistic.on_grid:
            return log.start, log.committed
        times = log.get_events(log.start, log.committed)[0]
        start_time = (log.start_time // self.span + 1) * self.span if log.start_time else 0.0
        bounds = np.searchsorted(times, [start_time, log.committed_time // self.span * self.span])
        return log.start + int(bounds[0]), log.start + int(bounds.max())

    def synchronize(self, log: EventLog) -> None:
        """Update the counts. Call this after ``log`` advances, while its expired events exist."""
        if not self.span:
            return
        if added_count := log.site_count - len(self.counts):
            self.counts = np.pad(self.counts, ((0, added_count), (0, added_count), (0, 0)))
        (start, end), (new_start, new_end) = self.counted_range, self._get_countable_range(log)
        events, expired = log.get_events(start, end), (0, min(new_start, end) - start)
        count_patterns(self.statistic, self.span, events, expired, self.counts, remove=True)
        events = log.get_events(new_start, new_end)
        added = max(end, new_start) - new_start, new_end - new_start
        count_patterns(self.statistic, self.span, events, added, self.counts)
        self.counted_range = new_start, new_end

    def adapt_span(self, log: EventLog, models: Sequence[SiteModel], fixed: float | None) -> None:
        """Recount if the ``fixed`` span has changed or, without one, if the default has drifted."""
        span, drift = fixed or compute_default_span(self.statistic, models), tuning.MAX_SPAN_DRIFT
        if span and not (span == self.span if fixed else 1 / drift < self.span / span < drift):
            self.span, self.counted_range = span, (log.start, log.start)
            self.counts = np.zeros((log.site_count, log.site_count, 3))
            self.synchronize(log)

    def recount(self, history: EventHistory, pairs: Iterable[Pair]) -> None:
        self.recounted_pairs = {}
        for pair in pairs:
            events = history.get_pair_events(pair)
            counts = patterns.count_pair_patterns(self.statistic, self.span, events, pair)
            self.recounted_pairs[pair] = counts

    def estimate_ratio(self, a: int, b: int) -> tuple[float, float]:
        """Return Z / N, which is on the scale of a coupling, and its information."""
        if max(a, b) >= len(self.counts):
            return 0.0, 0.0
        if (recounted := self.recounted_pairs.get((a, b))) is None:
            counts = self.counts[a, b] + self.counts[b, a]
        else:
            counts = recounted[0, 1] + recounted[1, 0]
        total, size, variance = compute_statistic(self.statistic, *counts.tolist())
        return (total / size, size * size / variance) if variance > 0 else (0.0, 0.0)

    def _estimate_aligned_ratio(self, pair: Pair, coupling: float) -> tuple[float, float]:
        """Orient the ratio so that positive supports ``coupling``. A square supports both signs."""
        ratio, information = self.estimate_ratio(*pair)
        return -ratio if self.statistic.is_signed and coupling < 0 else ratio, information

    def compute_log_evidence(self, pair: Pair, coupling: float) -> float:
        ratio, information = self._estimate_aligned_ratio(pair, coupling)
        return evidence.compute_log_evidence(max(ratio, 0) * information, information)

    def classify_agreement(self, pair: Pair, coupling: float) -> Agreement:
        ratio, information = self._estimate_aligned_ratio(pair, coupling)
        # The ratio of s2 is close to tanh(coupling). A square can be zero on a true edge.
        shortfall_z = (math.tanh(abs(coupling)) / 2 - ratio) * math.sqrt(information)
        if self.statistic.is_signed and shortfall_z > tuning.DISAGREEMENT_Z:
            return "disagree"
        return "agree" if ratio * math.sqrt(information) > tuning.AGREEMENT_Z else "too little data"

    def find_best_partners(self, min_z: float, excluded: Sequence[Pair]) -> dict[Pair, float]:
        """Return each site's strongest pair outside ``excluded`` and its z, if above ``min_z``."""
        if not len(self.counts):
            return {}
        counts = self.counts + self.counts.swapaxes(0, 1)
        total, _, variance = compute_statistic(self.statistic, *counts.T)
        z = (abs(total) if self.statistic.is_signed else total) / np.sqrt(np.maximum(variance, 1))
        a, b = np.reshape(excluded, (-1, 2)).astype(np.int64).T
        z[a, b] = z[b, a] = 0
        best = enumerate(zip(z.argmax(axis=1).tolist(), z.max(axis=1).tolist(), strict=True))
        return {order_pair(a, b): max_z for a, (b, max_z) in best if max_z > min_z}
