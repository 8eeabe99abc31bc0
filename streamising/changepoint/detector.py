"""A multi-scale EWMA detector on the screen's score increments.

It only proposes candidates. Its z are approximate, and its limits reflect the exact test's cost.
Bursts hide a changed coupling from these unstratified scores, so the pairs of overdispersed sites
are also proposed at a fixed interval.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamising.changepoint import tuning
from streamising.common.arrays import Flags, Floats, Ints
from streamising.common.pairs import Pair, order_pair
from streamising.common.settings import Settings
from streamising.eventlog.log import EventLog
from streamising.inference.site_models import SiteTable
from streamising.inference.tuning import LARGE_SITE_COUNT
from streamising.monitoring.chatter_tracker import ChatterScan
from streamising.screening.accumulators import OBSERVED_TIME
from streamising.screening.detector_kernel import (
    COOLDOWN,
    MEAN,
    MODEL_VARIANCE,
    OBSERVED_VARIANCE,
    PAIR_LIMIT,
    RATE,
    SITE_LIMIT,
    STATE_VARIANCE,
    TEST_COUNTDOWN,
    DetectorState,
)
from streamising.screening.pair_screen import PairScreen
from streamising.screening.tuning import MIN_VARIANCE, SCALES


class ChangeCandidate(NamedTuple):
    site: int
    partner: int
    """A site, ``FIELD_CHANNEL`` or ``CLOCK_CHANNEL``."""
    scale: float
    """The approximate age of the change, in flips of the site."""
    excess: float
    """The ratio of z² to the detector's limit, or 0 for a scheduled test."""

    @property
    def is_scheduled(self) -> bool:
        return not self.excess


class ChangePrior(NamedTuple):
    log_thresholds: list[float]
    """The log evidence that a change needs: of an edge, another pair, and a field or clock."""
    flip_probabilities: Floats
    """For each site, the prior probability of a change between two of its current flips."""


def compute_prior(
    log: EventLog, edge_count: int, pair_count: int, settings: Settings
) -> ChangePrior:
    counts = np.array([max(edge_count, 1), pair_count, 2 * log.site_count])
    start = tuning.PRIOR_START_FLIP_COUNT
    flip_counts = np.maximum(log.flips_added, start)
    probabilities = 1 / (flip_counts * (1 + np.log(flip_counts / start)) ** 2)
    if settings.window and log.start:
        probabilities = np.maximum(probabilities, 0.5 / np.maximum(log.flip_counts, start))
    log_thresholds = np.log(counts / np.array(tuning.ALPHA_FRACTIONS) / settings.alpha)
    return ChangePrior(log_thresholds.tolist(), probabilities)


@dataclass
class ChangeDetector:
    """The fields up to ``crossings`` are those of ``DetectorState``, which documents them."""

    profile: Floats = field(default_factory=lambda: np.zeros((COOLDOWN + 1, 0)))
    baseline_sums: Floats = field(default_factory=lambda: np.zeros((OBSERVED_TIME + 1, 0)))
    pairs: Ints = field(default_factory=lambda: np.zeros((0, 4), np.int64))
    pair_baselines: Floats = field(default_factory=lambda: np.zeros(0))
    channels: Floats = field(default_factory=lambda: np.zeros((len(SCALES), 2, 0)))
    recent_sums: Floats = field(default_factory=lambda: np.zeros((3, 0)))
    new_pair_factor: float = 1.0
    crossings: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    log_backoff: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """The log factor by which each site's limits are raised: for its pairs, and for itself."""
    last_resume_position: int = 0
    scheduled_partners: dict[int, list[int]] = field(default_factory=dict)
    """The pairs that are tested at a fixed interval, keyed by the site that flips less often."""
    scheduled_test_counts: dict[int, int] = field(default_factory=dict)
    deferred_pairs: dict[Pair, int] = field(default_factory=dict)
    """The number of scheduled tests that remain for each pair that crossed its limit and failed."""
    chatter_scan: ChatterScan = field(default_factory=ChatterScan)

    @property
    def kernel_state(self) -> DetectorState:
        inputs = self.profile, self.baseline_sums, self.pairs, self.pair_baselines, self.channels
        return DetectorState(*inputs, self.recent_sums, self.new_pair_factor, self.crossings)

    @property
    def has_candidates(self) -> bool:
        return bool(self.crossings[:, 0].max() > 1 or self.profile[TEST_COUNTDOWN].min() < 0)

    @property
    def evaluation_interval(self) -> int:
        """In events. It is zero while no site is monitored."""
        site_count = len(self.crossings)
        is_small = site_count < LARGE_SITE_COUNT
        per_site = tuning.EVENTS_PER_SITE if is_small else tuning.LARGE_EVENTS_PER_SITE
        return max(per_site * site_count, tuning.MIN_EVALUATION_INTERVAL) if site_count else 0

    def is_monitored(self, site: int) -> bool:
        return site < len(self.crossings) and self.profile.item(SITE_LIMIT, site) < math.inf

    def list_candidates(self) -> list[ChangeCandidate]:
        """Return the candidates of the latest evaluation, strongest first."""
        sites = np.flatnonzero(self.crossings[:, 0] > 1).tolist()
        rows = zip(sites, self.crossings[sites].tolist(), strict=True)
        candidates = [ChangeCandidate(k, int(b), scale, excess) for k, (excess, b, scale) in rows]
        return sorted(candidates, key=lambda candidate: -candidate.excess)

    def pop_scheduled_candidates(self) -> list[ChangeCandidate]:
        """Return the scheduled tests that are due, and restart their countdowns.

        Tests past half of their interval are included, so that many share one indexed history.
        A site's k-th test has a scale of gcd(k, ``MAX_SCHEDULED_SCALE``) intervals, so that a weak
        change is found later in a longer history.
        """
        countdowns, interval = self.profile[TEST_COUNTDOWN], tuning.SCHEDULED_TEST_INTERVAL
        if countdowns.min() >= 0:
            return []
        candidates, counts, deferred = [], self.scheduled_test_counts, self.deferred_pairs
        partners, is_overdispersed = self.scheduled_partners, self._is_overdispersed()
        for site in np.flatnonzero(countdowns < interval / 2).tolist():
            partners[site] = [
                k
                for k in partners[site]
                if is_overdispersed[site] or is_overdispersed[k] or order_pair(site, k) in deferred
            ]
            countdowns[site] = interval if partners[site] else np.inf
            counts[site] = counts.get(site, 0) + 1
            scale = interval * math.gcd(counts[site], tuning.MAX_SCHEDULED_SCALE)
            for partner in partners[site]:
                candidates.append(ChangeCandidate(site, partner, scale, 0.0))
                pair = order_pair(site, partner)
                if (remaining_count := deferred.pop(pair, 0) - 1) > 0:
                    deferred[pair] = remaining_count
        return candidates

    def defer_to_schedule(self, candidate: ChangeCandidate) -> bool:
        """Leave a failed pair of an overdispersed site to scheduled tests, and return whether so.

        Its evidence grows slowly, and raising the limits would hide it and the sites' other pairs.
        """
        site, partner = candidate[:2]
        if partner < 0 or not self._is_overdispersed()[[site, partner]].any():
            return False
        pair, partners = order_pair(site, partner), self.scheduled_partners
        if partner not in partners.get(site, ()) and site not in partners.get(partner, ()):
            self._schedule_pair(pair)
        self.deferred_pairs[pair] = tuning.MAX_SCHEDULED_SCALE
        self.profile[COOLDOWN, list(pair)] = tuning.DEFERRED_COOLDOWN
        return True

    def has_new_partner(self, screen: PairScreen, site: int, neighbours: list[int]) -> bool:
        """Return whether the recent score of ``site`` with a non-neighbour exceeds noise."""
        residual, variance, _ = self.recent_sums
        if site >= len(residual):
            return False
        moments = np.vstack([self.profile[[MEAN, STATE_VARIANCE]], residual, variance, variance])
        z = screen.compute_recent_z(site, moments, MIN_VARIANCE)
        z[[k for k in (site, *neighbours) if k < len(z)]] = 0.0
        return bool(z.max() > screen.scope.compute_null_max_z(len(z)) + 1)

    def start_cooldown(self, candidate: ChangeCandidate) -> None:
        """Let the evidence grow before the site's next test."""
        self.profile[COOLDOWN, candidate.site] = (candidate.scale - SCALES[1]) / 24

    def raise_limits(self, candidate: ChangeCandidate, *, above_current: bool) -> None:
        """Back off after a failed test; with ``above_current``, beyond the candidate's score."""
        row, sites = int(candidate.partner < 0), [candidate.site, candidate.partner]
        backoff = tuning.BACKOFF_FACTOR
        factor = backoff * (candidate.excess * backoff if above_current else 1.0)
        self.log_backoff[row, sites[: 2 - row]] += math.log(factor)
        self.profile[PAIR_LIMIT + row, sites[: 2 - row]] *= factor

    def swap_baselines(self, screen: PairScreen) -> None:
        """Pause by replacing the baselines with the increments since them. A second call undoes it.

        While the detector is paused, the screen can be decayed or rescored without affecting it.
        """
        if site_count := len(self.crossings):
            screen.finalize_scores()
            self.baseline_sums = screen.sums[:, :site_count] - self.baseline_sums
            link_scores = np.append(screen.link_scores, 0.0)[self.pairs[:, 2:]]
            self.pair_baselines = link_scores.sum(axis=1) - self.pair_baselines
            screen.swap_baseline()

    def reset_sites(self, screen: PairScreen, sites: list[int]) -> None:
        """Clear the statistics of ``sites``. The detector must be paused."""
        count, sites = len(self.crossings), [site for site in sites if site < len(self.crossings)]
        pair_indices = np.flatnonzero(np.isin(self.pairs[:, :2], sites).any(axis=1))
        self.channels[..., [*sites, *(count + k for k in sites), *(2 * count + pair_indices)]] = 0.0
        self.log_backoff[:, sites] = self.recent_sums[:, sites] = 0.0
        self.profile[OBSERVED_VARIANCE, sites] = self.profile[MODEL_VARIANCE, sites] = 0.0
        self.baseline_sums[:, sites] = self.pair_baselines[pair_indices] = 0.0
        screen.reset_baseline(sites)

    def resume(
        self,
        screen: PairScreen,
        log: EventLog,
        sites: SiteTable,
        edges: list[Pair],
        prior: ChangePrior,
    ) -> None:
        """End the pause, with a channel for each of ``edges`` and limits derived from ``prior``."""
        self._resize_channels(screen, edges)
        growth = (log.committed - self.last_resume_position) / max(log.retained_count, 1)
        self.last_resume_position = log.committed
        self.log_backoff = np.maximum(self.log_backoff - tuning.BACKOFF_DECAY * growth, 0.0)
        models, is_small = sites.models, len(sites.models) < LARGE_SITE_COUNT
        min_flip_count = tuning.BASELINE_FLIPS if is_small else tuning.LARGE_BASELINE_FLIPS
        is_monitored = np.array([model.usable_flip_count >= min_flip_count for model in models])
        # While most covariates are unconfirmed, an apparent change is probably an unlearned edge.
        degrees = np.bincount(self.pairs[:, :2].ravel(), minlength=len(models))
        is_monitored &= np.array([len(model.sites) - 1 for model in models]) <= 2 * degrees + 3
        is_monitored[[*sites.excluded_sites, *sites.non_ising_sites]] = False
        self.profile[[MEAN, STATE_VARIANCE]] = screen.site_statistics[:2]
        self.profile[RATE] = [(model.current_regime or model).flip_rate for model in models]
        time_priors = tuning.CHANGE_TIME_FLIP_COUNT * prior.flip_probabilities
        penalties = tuning.SIZE_PENALTY - np.log(time_priors)
        edge_gain, pair_gain, site_gain = (value + penalties for value in prior.log_thresholds)
        limits = 2 * tuning.DETECTOR_EFFICIENCY * np.array([edge_gain, site_gain])
        limits = np.maximum(limits, tuning.MIN_DETECTOR_LIMIT) * np.exp(self.log_backoff)
        self.profile[[PAIR_LIMIT, SITE_LIMIT]] = np.where(is_monitored, limits, np.inf)
        self.new_pair_factor = float(np.mean(pair_gain / edge_gain))
        # Until a site is monitored, its residuals come from an incomplete model.
        for row in (OBSERVED_VARIANCE, MODEL_VARIANCE):
            self.profile[row, ~is_monitored] = 0.0
        self._schedule_tests(sites, is_monitored)
        self.swap_baselines(screen)

    def _is_overdispersed(self) -> Flags:
        # A flip adds a variance of about 1. The offset allows for the noise of a sample with few
        # flips or few increments.
        increment_flips = self.evaluation_interval / max(self.profile.shape[1], 1)
        offset = max(tuning.BASELINE_FLIPS, tuning.BASELINE_INCREMENTS * increment_flips)
        variances = self.profile[MODEL_VARIANCE] + offset
        flags: Flags = self.profile[OBSERVED_VARIANCE] > tuning.MAX_OVERDISPERSION * variances
        return flags

    def _schedule_tests(self, sites: SiteTable, is_monitored: Flags) -> None:
        """Schedule the monitored pairs that are deferred, or in an overdispersed site's model."""
        pairs = set(self.deferred_pairs)
        for site in np.flatnonzero(self._is_overdispersed()).tolist():
            pairs.update(order_pair(site, k) for k in sites.models[site].sites[1:])
        self.scheduled_partners = {}
        for pair in sorted(pairs):
            if is_monitored[list(pair)].all():
                self._schedule_pair(pair)
        is_unscheduled = np.ones(len(is_monitored), bool)
        is_unscheduled[list(self.scheduled_partners)] = False
        self.profile[TEST_COUNTDOWN, is_unscheduled] = np.inf

    def _schedule_pair(self, pair: Pair) -> None:
        slower, faster = sorted(pair, key=self.profile[RATE].item)
        self.scheduled_partners.setdefault(slower, []).append(faster)
        countdowns = self.profile[TEST_COUNTDOWN]
        countdowns[slower] = min(countdowns[slower], tuning.SCHEDULED_TEST_INTERVAL)

    def _resize_channels(self, screen: PairScreen, edges: list[Pair]) -> None:
        site_count, old_count = len(screen.level), len(self.crossings)
        if site_count > old_count:
            self.profile, self.baseline_sums, self.recent_sums, self.log_backoff = (
                np.pad(rows, ((0, 0), (0, site_count - old_count)))
                for rows in (self.profile, self.baseline_sums, self.recent_sums, self.log_backoff)
            )
            screen.reset_baseline(np.arange(old_count, site_count), as_sources=True)
            self.crossings = np.zeros((site_count, 3))
        a, b = np.array(edges, np.int64).reshape(-1, 2).T
        old_keys = self.pairs[:, 0] << 32 | self.pairs[:, 1]
        old_indices = np.full(len(edges), -1)  # −1 selects an appended zero, for a new channel
        _, new, old = np.intersect1d(a << 32 | b, old_keys, assume_unique=True, return_indices=True)
        old_indices[new] = old
        sites = np.arange(site_count)
        indices = [np.where(sites < old_count, sites + offset, -1) for offset in (0, old_count)]
        indices.append(np.where(old_indices >= 0, 2 * old_count + old_indices, -1))
        padded_channels = np.pad(self.channels, ((0, 0), (0, 0), (0, 1)))
        self.channels = padded_channels.take(np.concatenate(indices), 2)
        self.pair_baselines = np.append(self.pair_baselines, 0.0)[old_indices]
        self.pairs = np.column_stack([a, b, screen.find_links(a, b), screen.find_links(b, a)])
