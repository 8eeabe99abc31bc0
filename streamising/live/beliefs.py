"""Tracks each site's probability of being on in a live feed. This state is not stored."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamising.common.settings import Settings
from streamising.common.states import UNKNOWN
from streamising.common.types import Site
from streamising.denoising import BeliefFilter, NoisyModel
from streamising.estimator import Estimator
from streamising.ingest.filters import ReportFilters
from streamising.ingest.validation import CodedSites, read_states
from streamising.live.reorder_buffer import ReleasedReports
from streamising.model import IsingModel
from streamising.results.graph import Graph

_DECIMALS = 4


class BeliefTracker:
    """Without a ``model``, it uses the learned graph and treats every sensor as noise-free."""

    def __init__(self, estimator: Estimator, model: NoisyModel | None) -> None:
        self._model, self._graph = model, Graph()
        self._filter: BeliefFilter | None = None
        # Pulses end as in the estimator. Debouncing is off: the filter models short states itself.
        self._settings = replace(Settings(**estimator.settings), debounce=None)
        self._report_filters, self._latest_time = ReportFilters(), -math.inf
        # Held sites start off, because a pulse in progress would otherwise never end.
        self._initial_states = {
            site: 0.0 if estimator.holds(site) else float(state)
            for site, state in estimator.get_states().items()
        }

    def observe_reports(self, reports: ReleasedReports, names: Sequence[Site]) -> None:
        if reports.starts_run:
            self._report_filters, self._latest_time = ReportFilters(), -math.inf
            self._initial_states = {}
            if self._filter:
                self._filter.new_run()
        if not len(reports.times):
            return
        columns = reports.times, reports.sites, read_states(reports.states)
        times, sites, states = self._report_filters.filter_reports(columns, self._settings, names)
        if self._filter is None:
            self._filter = BeliefFilter(self._model or NoisyModel(IsingModel([names[sites[0]]])))
            initial = self._initial_states
            self._filter.observe_many([times[0]] * len(initial), [*initial], [*initial.values()])
        if len(times):
            readings = np.where(states == UNKNOWN, np.nan, states)
            self._filter.observe_many(times, CodedSites(names, sites), readings)
            self._latest_time = float(reports.times[-1])

    def build_document(self, graph: Graph) -> dict[str, Any] | None:
        """Return the beliefs at the latest report. Site names are keys, and never topic levels."""
        if self._filter is None or self._latest_time == -math.inf:
            return None
        if self._model is None and graph is not self._graph and graph.sites:
            self._graph = graph
            self._filter.set_model(NoisyModel.from_graph(graph))
        beliefs, readings = self._filter.beliefs(self._latest_time), self._filter.readings
        unknown_sites = [site for site in beliefs if site not in readings]
        for site in unknown_sites:
            # A site that has never flipped has no field, and 0.5 would look like an estimate.
            if self._model is None and math.isnan(self._graph.fields.get(site, math.nan)):
                del beliefs[site]
        return {
            "time": self._latest_time,
            "on": {str(site): round(belief, _DECIMALS) for site, belief in beliefs.items()},
            "unknown": [str(site) for site in unknown_sites if site in beliefs],
        }


def warm_up_filter() -> None:
    """Compile or load the belief filter's kernels."""
    BeliefFilter(NoisyModel(IsingModel(1))).observe_many([0.0], [0], [1])
