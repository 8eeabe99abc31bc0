"""The running scores of all pairs, which propose the pairs for an exact test.

Scores decay, so that a new edge is detectable after a long history.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints, Singles, States
from streamising.eventlog.log import EventHistory, EventSlice
from streamising.regression.site_model import SiteModel
from streamising.screening.accumulators import (
    AREA,
    OBSERVED_TIME,
    RESIDUAL,
    SENSITIVITY,
    SPIN_BY_STATE,
    VARIANCE,
    Events,
    SiteTotals,
)
from streamising.screening.detector_kernel import DetectorState
from streamising.screening.rate_tables import build_rate_tables
from streamising.screening.scope import Scope
from streamising.screening.scores import ProposalLimits, Proposals, standardize_scores
from streamising.screening.shard import EvaluationSchedule
from streamising.screening.shard_pool import ShardPool
from streamising.screening.tiles import Tiles
from streamising.screening.tuning import MAX_EVENTS_PER_CALL

_EMPTY = np.zeros((0, 0))
_NO_DETECTOR = DetectorState(
    *(_EMPTY, _EMPTY, _EMPTY.astype(np.int64), np.zeros(0), np.zeros((0, 0, 0))),
    *(_EMPTY, 1.0, np.zeros((0, 3))),
)
# The fields of DetectorState that the scan of all pairs reads.
_SCAN_FIELDS = "profile", "baseline_sums", "recent_sums", "new_pair_factor"


class ScoreRows(NamedTuple):
    """Chunks of some sites' rows of the score matrix, sorted by site and partner."""

    sites: Ints
    first_partners: Ints
    """Each chunk has the pairs of its site with consecutive partners, starting at this index."""
    values: Singles
    """The pairs' z, and the standard errors of their couplings."""


@dataclass
class PairScreen:
    scope: Scope = field(default_factory=Scope)
    pool: ShardPool = field(default_factory=ShardPool)
    level: Singles = field(default_factory=lambda: np.zeros(0, np.float32))
    """Each site's residual since the scores were last finalized."""
    known_spins: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """Each site's first and last known spin, or zero before it has one."""
    sums: Floats = field(default_factory=lambda: np.zeros((OBSERVED_TIME + 1, 0)))
    spins: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The states after the events processed so far: ±1, or 0 for unknown."""
    link_scores: Singles = field(default_factory=lambda: np.zeros(0, np.float32))
    """Each covariate's score on its target, for the detector. Only increments are meaningful."""
    duration: float = 0.0

    def __post_init__(self) -> None:
        self._is_distributed = False

    @property
    def _totals(self) -> SiteTotals:
        return SiteTotals(self.level, self.known_spins, self.sums, self.spins, self.link_scores)

    @property
    def _spin_offsets(self) -> Singles:
        return np.asarray(self.known_spins[1] - self.known_spins[0], np.float32)

    def set_models(self, models: Sequence[SiteModel], excluded_sites: Collection[int]) -> None:
        """Compute later residuals from ``models``. Pairs with an excluded site score zero."""
        self._excluded_sites = list(excluded_sites)
        self._rates = build_rate_tables(models)
        if self._resize(len(models)) or not self._is_distributed:
            self.distribute_tiles()
        else:
            self._broadcast_rates()

    def distribute_tiles(self) -> None:
        """Assign the scope's tiles to shards. Call this when the scope or the workers change."""
        if site_count := len(self.level):
            with_baseline = self.scope.detect_changes and self.scope.fits_all_scores(site_count)
            tiles = self.scope.get_resident_tiles(site_count)
            self.pool.assign_tiles(tiles, site_count, with_baseline=with_baseline)
            self._is_distributed = True
            self._broadcast_rates()

    def _resize(self, site_count: int) -> bool:
        if added_count := site_count - len(self.level):
            padding = (0, 0), (0, added_count)
            self.level = np.pad(self.level, padding[1])
            self.known_spins = np.pad(self.known_spins, padding)
            self.sums = np.pad(self.sums, padding)
        return added_count > 0

    def _broadcast_rates(self) -> None:
        # The links of new sites come last. Other links move only while the detector is paused.
        link_count = len(self._rates.couplings)
        padding = 0, max(link_count - len(self.link_scores), 0)
        self.link_scores = np.pad(self.link_scores, padding)[:link_count]
        self.pool.broadcast_call("set_rates", self._rates)

    def rebuild(self, tiles: Tiles, history: EventHistory) -> "PairScreen":
        """Return a new screen of ``tiles`` over ``history``, on the same threads or workers."""
        screen = PairScreen(self.scope)
        screen._resize(len(self.level))
        screen.pool.remote_factory = self.pool.remote_factory
        screen.pool.assign_tiles(tiles, len(self.level), with_baseline=False)
        screen._excluded_sites, screen._rates = self._excluded_sites, self._rates
        screen._broadcast_rates()
        screen.rescore(history)
        return screen

    def _compute_link_keys(self) -> Ints:
        sources = np.repeat(np.arange(len(self.level)), np.diff(self._rates.link_offsets))
        return sources << 32 | self._rates.link_targets

    def find_links(self, sources: Ints, targets: Ints) -> Ints:
        """Return the link index of each source and target, or −1 if the source is no covariate."""
        keys, queries = self._compute_link_keys(), sources << 32 | targets
        indices = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
        return np.where(keys[indices] == queries, indices, -1)

    def set_states(self, states: States) -> None:
        self.spins = SPIN_BY_STATE[states]

    def add_events(self, events: EventSlice) -> None:
        """Accumulate the next events, skipping those of sites that have no model yet."""
        times, codes, start_time = events.times, events.codes, events.start_time
        for start in range(0, max(len(times), 1), MAX_EVENTS_PER_CALL):
            end = min(start + MAX_EVENTS_PER_CALL, len(times))
            end_time = float(times[end - 1]) if end < len(times) else events.end_time
            batch = times[start:end], codes[start:end], start_time, end_time
            self._run_shards(batch, _NO_DETECTOR, (end - start, 0))
            start_time = end_time

    def run_detector(
        self, events: EventSlice, detector: DetectorState, schedule: EvaluationSchedule
    ) -> int:
        """Accumulate events with detector evaluations, and return the count processed. Multiple
        shards stop at the first evaluation, because none may run past another's crossing.
        """
        end = schedule[0] if len(self.pool) > 1 else None
        batch = events.times[:end], events.codes[:end], events.start_time, events.end_time
        return self._run_shards(batch, detector, schedule)

    def _run_shards(
        self, events: Events, detector: DetectorState, schedule: EvaluationSchedule
    ) -> int:
        run_primary = partial(self.pool.shards[0].run, events, self._totals, detector, schedule)
        if len(self.pool) == 1:
            count = run_primary()
        else:
            # Secondary shards start from a copy of the sites' sums, and have no channels.
            totals = self._totals._replace(link_scores=np.zeros(0, np.float32))
            scan = _NO_DETECTOR._replace(**{name: getattr(detector, name) for name in _SCAN_FIELDS})
            arguments = events, deepcopy(totals), deepcopy(scan), schedule
            call = self.pool.broadcast_call
            count, *results = call("run_secondary", *arguments, primary_job=run_primary)
            for sites, crossings in results:
                best = detector.crossings[sites]
                wins_tie = (crossings[:, 0] == best[:, 0]) & (crossings[:, 1] < best[:, 1])
                is_stronger = (crossings[:, 0] > best[:, 0]) | wins_tie
                detector.crossings[sites[is_stronger]] = crossings[is_stronger]
        times, _, start_time, end_time = events
        self.duration += (float(times[count - 1]) if schedule[1] else end_time) - start_time
        return count

    def reset_sites(self, sites: list[int]) -> None:
        """Clear the scores and sums that have one of ``sites`` as their target."""
        self.pool.broadcast_call("clear_sites", np.unique(np.array(sites, np.int64)), False, False)
        self.level[sites] = self.sums[np.ix_([RESIDUAL, SENSITIVITY, VARIANCE], sites)] = 0.0
        self._update_statistics()

    def reset_baseline(self, sites: Sequence[int] | Ints, *, as_sources: bool = False) -> None:
        """Clear the detector's baseline with ``sites`` as targets, and optionally as sources."""
        unique_sites = np.unique(np.array(sites, np.int64))
        self.pool.broadcast_call("clear_sites", unique_sites, True, as_sources)

    def swap_baseline(self) -> None:
        """Replace the detector's baseline by the increments since it. A second call undoes this."""
        self.pool.broadcast_call("swap_baseline")

    def finalize_scores(self) -> None:
        """Add the pending boundary terms, so that the scores can be read."""
        if self.level.any():
            spin_offsets, sources = self._spin_offsets, self._compute_link_keys() >> 32
            self.pool.broadcast_call("finalize_scores", spin_offsets, self.level)
            self.link_scores += spin_offsets[sources] * self.level[self._rates.link_targets]
            self.sums[RESIDUAL] += self.level
            self.level[:] = 0
        self._update_statistics()

    def decay_scores(self, factor: float) -> None:
        """Finalize the scores, and multiply them by ``factor``."""
        self.finalize_scores()
        self.pool.broadcast_call("decay_scores", factor)
        self.link_scores.fill(0)
        self.sums *= factor
        self.sums[VARIANCE] *= factor
        self.duration *= factor
        self._update_statistics()

    def _update_statistics(self) -> None:
        mean = self.sums[AREA] / (self.duration or 1.0)
        variance = np.maximum(np.abs(mean) * (2 - np.abs(mean)), 0.0)
        self.site_statistics = np.vstack(
            [mean, variance, self.sums[[RESIDUAL, SENSITIVITY, VARIANCE]]]
        )
        self.site_statistics[:, self._excluded_sites] = 0.0

    def rescore(self, history: EventHistory) -> None:
        """Recompute all scores from ``history``, using the current models throughout."""
        self.reset_sites(list(range(len(self.level))))
        self.known_spins[:] = self.sums[:] = self.duration = 0.0
        self.set_states(history.initial_states)
        times, codes, start_time = history.times, history.codes, history.start_time
        starts = history.evidence_starts
        for reset_time in sorted({time for time in starts.values() if time > start_time}):
            split = np.searchsorted(times, reset_time)
            self.add_events(EventSlice(times[:split], codes[:split], start_time, reset_time))
            self.finalize_scores()
            self.reset_sites([site for site, time in starts.items() if time == reset_time])
            times, codes, start_time = times[split:], codes[split:], reset_time
        self.add_events(EventSlice(times, codes, start_time, history.end_time))
        self.finalize_scores()

    def propose_partners(
        self, limits: ProposalLimits, excluded: tuple[Ints, Floats], per_site: int
    ) -> list[Proposals]:
        """Return each shard's proposals from the finalized scores. See ``select_partners``."""
        arguments = self.site_statistics, limits, excluded, per_site
        return self.pool.broadcast_call("propose_partners", *arguments)

    def get_rows(self, sites: Ints, columns: tuple[int, int] | None = None) -> ScoreRows:
        """Return the standardized rows of ``sites`` within ``columns``, from finalized scores."""
        sites, starts, totals = self._gather_chunks(sites, columns, recent_only=False)
        values = standardize_scores(totals, sites, starts, self.site_statistics, 0.0)
        return ScoreRows(sites, starts, values)

    def compute_recent_z(self, site: int, statistics: Floats, min_variance: float) -> Floats:
        """Return |z| of the increment since the baseline for each pair of ``site``."""
        sites, starts, totals = self._gather_chunks(np.array([site]), None, recent_only=True)
        z, offsets = np.zeros(len(self.level)), self._spin_offsets
        partners = np.minimum(starts[:, None] + np.arange(totals.shape[1]), len(z) - 1)
        totals += offsets[site] * self.level[partners] + offsets[partners] * self.level[site]
        chunk_z = standardize_scores(totals, sites, starts, statistics, min_variance)[0]
        np.maximum.at(z, partners, abs(chunk_z))
        return z[: statistics.shape[1]]

    def _gather_chunks(
        self, sites: Ints, columns: tuple[int, int] | None, *, recent_only: bool
    ) -> tuple[Ints, Ints, Singles]:
        results = self.pool.broadcast_call("get_row_chunks", sites, columns, recent_only)
        sites, starts, totals = map(np.concatenate, zip(*results, strict=True))
        order = np.lexsort((starts, sites)) if len(results) > 1 else slice(None)
        return sites[order], starts[order], totals[order]
