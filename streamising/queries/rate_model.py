"""Keeps the index and the rates up to date, at a cost that depends on what has changed."""

import math
from collections.abc import Mapping

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.common.types import Site
from streamising.eventlog.log import EventLog
from streamising.queries.event_index import create_index, replace_tail
from streamising.queries.flip_terms import Model, compute_hazards
from streamising.queries.links import build_links, list_site_keys
from streamising.queries.rate_fit import compute_fit_stops, fit_sites
from streamising.queries.rates import Rates, build_clock
from streamising.queries.tuning import MAX_EVENT_COUNT, MIN_REFITS_PER_TURNOVER
from streamising.results.explanation import Link
from streamising.results.graph import Graph


class RateModel:
    """A cache. Its contents depend on the graph and the log, and never on earlier queries."""

    arrays: Model
    arrow_links: dict[tuple[Site, Site], Link]
    event_count: int
    duration: float
    """The time that the events cover."""

    def __init__(self) -> None:
        self._index_key: object = None
        self._graph: Graph | None = None
        self._fitted_position = -1

    @property
    def mean_rate(self) -> float:
        """The flips of all sites per unit of time."""
        rates = self.arrays.rates
        cycles = rates.exposures[::2] + rates.exposures[1::2]
        return float((rates.flip_counts / cycles.repeat(2)).sum()) + 1 / float(cycles.max())

    def compute_surprises(self, flips: Ints) -> Floats:
        """Return the surprise of each of ``flips``, in bits."""
        return np.asarray(np.log2(1 + self.mean_rate / compute_hazards(self.arrays, flips)))

    def get_times(self) -> Floats:
        return self.arrays.events.times[: self.event_count]

    def get_codes(self) -> Codes:
        return self.arrays.events.codes[: self.event_count]

    def update(
        self,
        graph: Graph,
        log: EventLog,
        indices: Mapping[Site, int],
        deferred_events: tuple[Floats, Codes],
    ) -> None:
        """``deferred_events`` follow those of ``log``. Rates are fitted to committed events."""
        count = min(log.retained_count, MAX_EVENT_COUNT)
        interval = 1 << max((count // MIN_REFITS_PER_TURNOVER).bit_length() - 1, 0)
        # The first event advances in steps, since everything is rebuilt when it does.
        first = math.ceil((log.committed - count) / interval) * interval
        start_time = log.get_events(first, log.end)[0][:1].tolist() or [log.committed_time]
        # An eviction for a site's quota removes events from the middle of the log.
        key = first, start_time, len(indices), sum(log.over_quota_flip_counts.values())
        if key != self._index_key:
            self._reset(log, first, start_time[0], indices)
            self._index_key = key
        self._add_new_events(log, deferred_events)
        if graph is not self._graph or log.committed != self._fitted_position:
            links, clock = build_links(graph.arrows, indices), build_clock(log.calendar)
            self.arrays = self.arrays._replace(links=links, clock=clock)
            stop = log.committed - self._position_offset
            self._refit_sites(compute_fit_stops(self.arrays.events, stop, interval))
            self.arrow_links = {
                (arrow.source, arrow.target): "confirmed" if arrow.confirmed else "likely"
                for arrow in graph.arrows
            }
            self._graph, self._fitted_position = graph, log.committed
        self.duration = max(log.committed_time, self.get_times().item(-1)) - start_time[0] or 1.0

    def _reset(
        self, log: EventLog, first: int, start_time: float, indices: Mapping[Site, int]
    ) -> None:
        history = log.get_history(min((log.committed - first + 0.5) / (log.retained_count or 1), 1))
        index = create_index(log.pad_states(history.initial_states, len(indices)), start_time)
        clock = build_clock(log.calendar)
        rates = Rates.allocate(2 * len(indices), clock.class_count)
        self.arrays = Model(index, build_links((), indices), rates, clock)
        self.event_count = self._final_count = len(indices)
        self._position_offset = first - len(indices)
        self._graph = None
        self._fit_keys: list[object] = [None] * len(indices)

    def _add_new_events(self, log: EventLog, deferred_events: tuple[Floats, Codes]) -> None:
        """The next call replaces the events that the log may still reorder, and deferred ones."""
        start = self._final_count
        times, codes = log.get_events(self._position_offset + start, log.end)
        times, codes = np.append(times, deferred_events[0]), np.append(codes, deferred_events[1])
        index = replace_tail(self.arrays.events, start, self.event_count, times, codes)
        self.arrays, self.event_count = self.arrays._replace(events=index), start + len(times)
        self._final_count = max(log.ordered, log.committed) - self._position_offset

    def _refit_sites(self, stops: Ints) -> None:
        keys: list[object] = [*zip(stops.tolist(), list_site_keys(self.arrays.links), strict=True)]
        sites = [site for site, key in enumerate(keys) if key != self._fit_keys[site]]
        fit_sites(self.arrays, np.array(sites, np.int64), stops)
        self._fit_keys = keys
