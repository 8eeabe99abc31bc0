"""Multiple testing: which results count as changes, and how large a missed change could be."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations
from statistics import NormalDist

import numpy as np

from streamising.common.pairs import Pair
from streamising.common.progress import ProgressCallback, ignore_progress, split_progress
from streamising.difference import tuning
from streamising.difference.change_tests import ChangeTestResult, run_change_tests, scan_changes
from streamising.difference.recordings import RecordingPair
from streamising.difference.screening import CorrelationScreen

ChangeSummary = tuple[float, float, float, float, float, float]


class ChangeSelector:
    """Tests the pairs and fields that the scan shortlists. A field is the pair (site, site)."""

    def __init__(
        self,
        recordings: RecordingPair,
        screen: CorrelationScreen,
        alpha: float,
        min_change: float,
        progress: ProgressCallback,
    ) -> None:
        self._recordings, self._screen = recordings, screen
        self._alpha, self._min_change = alpha, min_change
        scan_progress, field_progress, pair_progress = split_progress(progress, [1, 1, 1])
        self._scan, sites = (
            scan_changes(recordings, screen, scan_progress),
            range(screen.site_count),
        )
        self._results: dict[Pair, ChangeTestResult] = {}
        self._thresholds: dict[Pair, float] = {}
        pair_count = math.comb(len(sites), 2)
        self._pair_threshold = self._compute_threshold(pair_count, tuning.PAIR_ALPHA_FRACTION)
        field_threshold = self._compute_threshold(len(sites), tuning.FIELD_ALPHA_FRACTION)
        fields, pairs = zip(sites, sites, strict=True), combinations(sites, 2)
        self.changed_fields = self._confirm_pairs(fields, field_threshold, field_progress)
        self.changed_pairs = self._confirm_pairs(pairs, self._pair_threshold, pair_progress)

    def _compute_threshold(self, test_count: int, alpha_fraction: float) -> float:
        """Return the two-sided Bonferroni threshold on z."""
        return -NormalDist().inv_cdf(alpha_fraction * self._alpha / (2 * max(test_count, 1)))

    def _confirm_pairs(
        self, pairs: Iterable[Pair], threshold: float, progress: ProgressCallback = ignore_progress
    ) -> set[Pair]:
        scan, min_change = self._scan, self._min_change
        is_candidate = (scan.z > tuning.SHORTLIST_FRACTION * threshold) & (scan.sizes > min_change)
        shortlist = [pair for pair in pairs if is_candidate[pair]]
        untested = [pair for pair in shortlist if pair not in self._results]
        untested.sort(key=lambda pair: -scan.z[pair])
        self._results |= run_change_tests(self._recordings, self._screen, untested, progress)
        confirmed = {
            pair
            for pair in shortlist
            if (result := self._results.get(pair))
            if result.z > threshold and abs(result.difference) - 2 * result.error > min_change
        }
        self._thresholds = dict.fromkeys(confirmed, threshold) | self._thresholds
        return confirmed

    def retest_family(self, pairs: Iterable[Pair]) -> None:
        """Test the other pairs of changed sites or blocks, at a smaller family's threshold."""
        family = sorted(set(pairs) - self.changed_pairs)
        threshold = self._compute_threshold(len(family), tuning.FAMILY_ALPHA_FRACTION)
        self.changed_pairs |= self._confirm_pairs(family, threshold)

    def has_change_within(self, block: list[int]) -> bool:
        return not self.changed_pairs.isdisjoint(combinations(block, 2))

    def find_hubs(self, min_count: int) -> list[int]:
        """Return the sites in at least ``min_count`` changed pairs, by descending count."""
        counts = Counter(site for pair in sorted(self.changed_pairs) for site in pair)
        return [site for site, count in counts.most_common() if count >= min_count]

    def summarize_changes(self, pairs: set[Pair]) -> Iterator[tuple[Pair, ChangeSummary]]:
        """Yield each pair with (before, after, difference, low, high, z), by descending z."""
        for pair in sorted(pairs, key=lambda pair: -self._results[pair].z):
            before, after, error, z = self._results[pair]
            change = after - before
            # For rare events the test is more precise than the curvature, and then sets the width.
            radius = self._thresholds[pair] * min(error, abs(change) / z)
            yield pair, (before, after, change, change - radius, change + radius, z)

    def compute_detection_limit(self) -> tuple[float, list[int]]:
        """Return the largest change that could have been missed, and the sites excluded from it."""
        errors, margin = self._scan.errors, tuning.POWER_MARGIN
        significant_sizes = (self._pair_threshold + margin) * errors
        limits = np.maximum(significant_sizes, self._min_change + 2 * margin * errors)
        np.fill_diagonal(limits, np.inf)
        # Even at such a site's best-sampled pair, a change of almost any size could be missed.
        is_undersampled = limits.min(axis=1) > tuning.UNDERSAMPLED_SIZE
        np.fill_diagonal(limits, 0.0)
        for pair, result in self._results.items():
            if pair not in self.changed_pairs and pair[0] != pair[1]:
                limits[pair] = max(limits[pair], abs(result.difference) + margin * result.error)
        limits = limits[np.ix_(~is_undersampled, ~is_undersampled)]
        limit = float(limits.max()) if len(limits) > 1 else math.inf
        return limit, np.flatnonzero(is_undersampled).tolist()
