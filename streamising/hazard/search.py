"""Screens and fits the transitions of some sites, in passes, on all threads."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Flags, Floats, Ints
from streamising.eventlog.log import EventHistory
from streamising.hazard.dwells import list_dwells
from streamising.hazard.lag_screen import PROPOSALS_SHAPE, SCORE, SOURCE, propose_sources
from streamising.hazard.periods import find_periods
from streamising.hazard.streams import list_by_pair, merge_by_rate
from streamising.hazard.tag_values import TagStructure, add_unreachable_times, split_off_dwells
from streamising.hazard.term_results import TERM_RESULT
from streamising.hazard.tied_flips import mark_tied_flips
from streamising.hazard.transition_fit import fit_transition
from streamising.hazard.transitions import build_transitions
from streamising.hazard.tuning import (
    MIN_CYCLE_TICKS,
    ROOT_LOG_ODDS,
    SIGNIFICANT_SCREEN_SCORE,
)
from streamising.hazard.unknown_sources import UnknownSources
from streamising.numerics.ragged import compute_offsets, split_by_cost
from streamising.numerics.threads import run_parallel
from streamising.regression.seasonality.controls import is_periodic

_FLIPS_PER_JOB = 1 << 13


class HazardSearch:
    """``is_source`` is indexed by site. With ``pairs``, only those are searched."""

    def __init__(
        self, history: EventHistory, is_source: Flags, pairs: Ints | None, tags: TagStructure
    ) -> None:
        dwells = list_dwells(history)
        periods = find_periods(dwells, history.calendar)
        self.feed = feed = split_off_dwells(build_transitions(history, dwells, periods), tags)
        is_source = np.repeat(is_source, 2) & feed.is_informative
        self._is_target, self._signals = feed.is_informative.copy(), tags.signals
        self._is_target[::2][list(tags.siblings)] = is_source[::2][tags.succeeded_sites] = False
        if pairs is None:
            self._streams = merge_by_rate(history, periods, feed, is_source)
        else:
            self._streams = list_by_pair(feed, is_source, pairs)
        starts = history.evidence_starts.items()
        self._gaps = {site: periods.shift_starts(np.array([[-np.inf, t]])) for site, t in starts}
        add_unreachable_times(feed, tags, self._gaps)
        self._significant_score = math.log(len(feed.ticks)) + SIGNIFICANT_SCREEN_SCORE
        self._proposals: dict[int, Floats] = {}
        self._unknown_sources = UnknownSources(feed, periods, 1e-9 * history.end_time)

    def screen_sites(self, sites: Collection[int]) -> dict[int, dict[int, float]]:
        """Screen ``sites``, and return the scores of sources that precede each beyond chance."""
        targets = np.array([2 * site + state for site in sites for state in (0, 1)], np.int64)
        targets = targets[self._is_target[targets]]
        ticked = targets[self.feed.ticks[targets // 2] > 0]
        is_fine = np.array([not self.has_coarse_ticks(k // 2) for k in ticked], np.bool_)
        mark_tied_flips(self.feed, self._streams, ticked[is_fine], self._signals)
        proposals = self._screen(targets)
        self._proposals.update(zip(targets.tolist(), proposals, strict=True))
        return self._collect_scores(targets, proposals)

    def _collect_scores(self, targets: Ints, proposals: Floats) -> dict[int, dict[int, float]]:
        """Return, by target site, the best score of each other site that is beyond chance."""
        scores: dict[int, dict[int, float]] = {}
        jobs, rows = np.nonzero(proposals[..., SCORE] > self._significant_score)
        for target, row in zip(targets[jobs].tolist(), proposals[jobs, rows].tolist(), strict=True):
            if (source := int(row[SOURCE]) // 2) != target // 2:
                site_scores = scores.setdefault(target // 2, {})
                site_scores[source] = max(site_scores.get(source, 0.0), row[SCORE])
        return scores

    def fit_sites(self, sites: Mapping[int, Sequence[int]], threshold: float) -> NDArray[Any]:
        """Return the TERM_RESULT rows of ``sites``, which map to sites whose states are tried too.

        A source whose gain reaches ``threshold`` is clear.
        """
        self.screen_sites([site for site in sites if 2 * site + 1 not in self._proposals])
        proposals, results = self._proposals, {-1: np.zeros(0, TERM_RESULT)}
        targets = [k for site in sites for k in (2 * site, 2 * site + 1) if k in proposals]
        targets = [k for k in targets if proposals[k][:, SCORE].any() or sites[k // 2]]
        is_allowed = np.ones_like(self.feed.is_informative)

        masks = {k: self._gaps.get(k // 2, np.zeros((0, 2))) for k in targets}

        def fit(k: int) -> None:
            fit_masked = partial(self._fit, k, sites[k // 2], is_allowed)
            if not self._unknown_sources.sites:
                results[k] = fit_masked(masks[k])
                return
            scores = self._collect_scores(np.array([k]), proposals[k][None]).get(k // 2, {})
            inputs = fit_masked, k, masks[k], scores, threshold
            results[k], masks[k] = self._unknown_sources.fit_target(*inputs)

        run_parallel(fit, sorted(targets, key=np.diff(self.feed.offsets).item, reverse=True))
        self._prefer_root_causes(results, masks)
        rows = np.concatenate([results[k] for k in sorted(results)])
        if self.feed.day:
            # Two sites that both keep a timetable would be in step without any link.
            ends = np.column_stack([rows["source"], rows["target"]]) // 2
            scheduled = [site for site in np.unique(ends).tolist() if self._keeps_timetable(site)]
            rows["local_contrast"][np.isin(ends, scheduled).all(axis=1)] = 0.0
        return rows

    def _fit(
        self, target: int, covariates: Sequence[int], is_allowed: Flags, mask: Floats
    ) -> NDArray[Any]:
        proposals, sites = self._proposals[target], np.array(covariates, np.int64)
        return fit_transition(self.feed, self._streams, target, mask, proposals, sites, is_allowed)

    def _prefer_root_causes(
        self, results: dict[int, NDArray[Any]], masks: dict[int, Floats]
    ) -> None:
        """Where the data cannot choose between sources, guess one that has no trigger itself.

        A sibling has the shorter lag, and would otherwise win by its shorter code length.
        """
        caused = [k for k, rows in results.items() if rows["explained"].sum() > 0.5]
        is_allowed = np.ones_like(self.feed.is_informative)
        is_allowed[caused] = False

        def refit(k: int) -> None:
            rows = self._fit(k, (), is_allowed, masks[k])
            if len(rows) and rows["total_gain"][0] > results[k]["total_gain"][0] - ROOT_LOG_ODDS:
                rows["lead"], rows["has_substitute"] = 0.0, True  # a guess is never confirmed
                results[k] = rows

        unclear = (k for k in caused if results[k]["lead"].max() < ROOT_LOG_ODDS)
        run_parallel(refit, [k for k in unclear if not is_allowed[results[k]["source"]].all()])

    def _keeps_timetable(self, site: int) -> bool:
        times, offsets = self.feed.times, self.feed.offsets
        return is_periodic(np.sort(times[offsets[2 * site] : offsets[2 * site + 2]]))

    def has_coarse_ticks(self, site: int) -> bool:
        feed = self.feed
        flip_count = feed.offsets[2 * site + 2] - feed.offsets[2 * site]
        return bool(2 * feed.duration < MIN_CYCLE_TICKS * flip_count * feed.ticks[site])

    def _screen(self, targets: Ints) -> Floats:
        sizes = np.zeros(len(self.feed.ticks), np.int64)
        sizes[list(self._gaps)] = [len(rows) for rows in self._gaps.values()]
        rows = np.concatenate([np.zeros((0, 2)), *(self._gaps[k] for k in sorted(self._gaps))])
        gaps, proposals = (rows, compute_offsets(sizes)), np.zeros((len(targets), *PROPOSALS_SHAPE))

        def screen(jobs: slice) -> None:
            proposals[jobs] = propose_sources(self.feed, self._streams, targets[jobs], gaps)

        ranges = split_by_cost(np.diff(self.feed.offsets)[targets], _FLIPS_PER_JOB)
        run_parallel(screen, [slice(*bounds) for bounds in ranges])
        return proposals
