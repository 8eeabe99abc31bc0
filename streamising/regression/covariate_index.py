"""The inverse index from each site to the models that contain it.

A model's sites are its target, followed by the covariates in its active set. Its configuration is
an integer in which bit k is set while the k-th of those sites is on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Floats, Ints, States
from streamising.common.states import ON, UNKNOWN
from streamising.eventlog.segments import ModelSites
from streamising.numerics.ragged import compute_offsets, pack_ragged_ints

MAX_COVARIATES = 60


@dataclass
class Cursor:
    """Each model's configuration, count of unknown sites and last update time at a log position."""

    configs: Ints
    unknown_counts: Ints
    update_times: Floats

    @classmethod
    def empty(cls) -> "Cursor":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclass(frozen=True)
class CovariateIndex:
    """One link (site, model, bit) per row. Site s has the rows ``offsets[s]:offsets[s + 1]``."""

    model_count: int
    offsets: Ints
    site_indices: Ints
    model_indices: Ints
    bits: Ints

    @classmethod
    def from_model_sites(cls, models: Sequence[ModelSites], site_count: int) -> "CovariateIndex":
        sites, model_offsets = pack_ragged_ints(models)
        order = np.sort(sites << 32 | np.arange(len(sites))) & 0xFFFFFFFF  # a fast stable argsort
        model_indices = np.repeat(np.arange(len(models)), np.diff(model_offsets))[order]
        bits = order - model_offsets[model_indices]
        offsets = compute_offsets(np.bincount(sites, minlength=site_count))
        return cls(len(models), offsets, sites[order], model_indices, bits)

    def _sum_by_model(self, link_values: Ints) -> Ints:
        totals = np.zeros(self.model_count, np.int64)
        np.add.at(totals, self.model_indices, link_values)
        return totals

    def create_cursor(self, states: States, time: float) -> Cursor:
        link_states = states[self.site_indices]
        configs = self._sum_by_model((link_states == ON).astype(np.int64) << self.bits)
        unknown_counts = self._sum_by_model((link_states == UNKNOWN).astype(np.int64))
        return Cursor(configs, unknown_counts, np.full(self.model_count, time))
