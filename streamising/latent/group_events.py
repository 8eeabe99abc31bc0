"""The events of a group of sites, as intervals in which none of them changes."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, STATE_MASK, EventHistory
from streamising.eventlog.segments import get_evidence_start, index_history
from streamising.latent.tuning import MAX_EVENT_COUNT, MAX_WORK


class Cells(NamedTuple):
    """The configurations of one regression. Intervals that are no evidence have the last index."""

    configs: Ints
    indices: Ints
    flips: Ints
    """The intervals that a flip of the target ends. The driver can flip in any interval."""


class GroupEvents:
    def __init__(self, history: EventHistory, active_sets: Mapping[int, Sequence[int]]) -> None:
        """Read the latest events of the targets in ``active_sets``, and of their covariates."""
        sites = sorted(set(active_sets).union(*active_sets.values()))
        offsets, positions = index_history(history, [sites])[-2:]
        by_site = {site: positions[offsets[site] : offsets[site + 1]] for site in sites}
        term_count = sum(map(len, active_sets.values())) + 1
        event_count = min(MAX_EVENT_COUNT, MAX_WORK // term_count)
        grid = np.sort(np.concatenate([own[-event_count:] for own in by_site.values()]))
        grid = grid[-event_count:]
        self.durations: Floats = np.diff(history.times[grid])
        self.total_duration = float(self.durations.sum()) or 1.0
        self.clock_factors: dict[int | None, Floats] = {}
        """For each target with bursts, the factor on its rate in each interval."""
        grid, self._states = grid[1:], {}
        for site, own in by_site.items():
            states = np.append(history.initial_states[site], history.codes[own] & STATE_MASK)
            self._states[site] = states[np.searchsorted(own, grid)].astype(np.int8)
        codes = history.codes[grid]
        self._flip_sites = np.where(codes & FLIP_BIT, codes >> SITE_SHIFT, -1)
        # Models with fewer covariates use the same intervals, so their likelihoods are comparable.
        self._is_evidence = {
            target: (grid > get_evidence_start(history, target))
            & np.all([self._states[k] != UNKNOWN for k in (target, *covariates)], axis=0)
            for target, covariates in active_sets.items()
        }

    def restrict_to(self, target: int, covariates: Sequence[int]) -> "GroupEvents":
        """Return a copy for one regression, with the intervals that it cannot tell apart merged."""
        result, is_evidence = copy(self), self._is_evidence[target]
        states = {site: self._states[site] for site in (target, *covariates)}
        is_end = self._flip_sites == target
        is_end[-1:] = True
        for values in (is_evidence, *states.values()):
            is_end[:-1] |= values[:-1] != values[1:]
        ends, indices = np.flatnonzero(is_end), np.cumsum(is_end) - is_end
        result.durations = np.bincount(indices, self.durations).astype(float)
        if target in self.clock_factors:
            exposures = np.bincount(indices, self.durations * self.clock_factors[target])
            result.clock_factors = {target: exposures / result.durations.clip(1e-100)}
        result._states = {site: values[ends] for site, values in states.items()}
        result._flip_sites, result._is_evidence = (
            self._flip_sites[ends],
            {target: is_evidence[ends]},
        )
        return result

    def build_cells(self, target: int | None, covariates: Sequence[int]) -> Cells:
        """Bit 0 of a configuration is the ``target``. It is 0 for the driver, which is ``None``."""
        configs = np.zeros(len(self.durations), np.int64)
        for bit, site in enumerate([target, *covariates]):
            if site is not None:
                configs |= (self._states[site] == ON).astype(np.int64) << bit
        is_evidence = self._is_evidence[target] if target is not None else configs >= 0
        distinct, inverse = np.unique(configs[is_evidence], return_inverse=True)
        indices = np.full(len(configs), len(distinct))
        indices[is_evidence] = inverse
        has_flip = is_evidence if target is None else is_evidence & (self._flip_sites == target)
        return Cells(distinct, indices, np.flatnonzero(has_flip))
