"""A whole log in memory, and its state changes grouped by site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Flags, Floats, Ints, States
from streamising.common.progress import (
    ProgressCallback,
    ignore_progress,
    iter_batch_slices,
    split_progress,
)
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.common.types import Site, Time
from streamising.errors import InputError
from streamising.estimator import Estimator
from streamising.ingest.timeline import Timeline, read_times
from streamising.ingest.validation import CodedSites, Sites, State, encode_sites, read_states
from streamising.results.graph import Graph

ReportColumns = tuple[ArrayLike | Sequence[Time], Sites, ArrayLike | Sequence[State]]


class StateChanges(NamedTuple):
    """The changes of reading, grouped by site. Every site becomes unknown at the end of a run."""

    offsets: Ints  # site i has the changes from offsets[i] to offsets[i + 1]
    times: Floats  # observed time since the start of the log
    durations: Floats  # time until the site's next change
    states: States
    sites: Ints
    order: Ints  # the indices of the changes in the order of the log, which also breaks ties
    report_indices: Ints  # the report that caused the change; -1 for the end of a run
    observed_times: Floats  # per site: the time for which its reading is known
    flip_counts: Floats  # per site
    mean_rates: Floats  # per site: a positive estimate of its flips per unit time

    def get_slice(self, site: int) -> slice:
        return slice(self.offsets[site], self.offsets[site + 1])


@dataclass(frozen=True, eq=False)
class Readings:
    """Reports as columns, with the runs concatenated."""

    names: tuple[Site, ...]
    times: Floats
    """Seconds since 1970, if the input had datetimes."""
    sites: Ints
    """Indices into ``names``."""
    states: States
    """0 is off, 1 is on and 2 is unknown."""
    run_starts: Ints

    @classmethod
    def of(cls, *runs: ReportColumns) -> Self:
        """Build from one ``(times, sites, states)`` per run, in the format of ``observe_many``."""
        site_indices: dict[Site, int] = {}
        encoded_runs = [encode_columns(run, site_indices, Timeline()) for run in runs]
        if not (encoded_runs := [run for run in encoded_runs if len(run[0])]):
            raise InputError("There are no reports. Pass the times, sites and states of a run.")
        times, sites, states = map(np.concatenate, zip(*encoded_runs, strict=True))
        run_starts = np.cumsum([0, *(len(run[0]) for run in encoded_runs[:-1])])
        return cls(tuple(site_indices), times, sites, states, run_starts)

    @property
    def runs(self) -> Iterable[slice]:
        return map(slice, self.run_starts, [*self.run_starts[1:], len(self.times)])

    def get_columns(self, run: slice = slice(None)) -> tuple[Floats, CodedSites, Floats]:
        """Return the reports of ``run`` in the format of ``observe_many``."""
        states = np.where(self.states[run] == UNKNOWN, np.nan, self.states[run])
        return self.times[run], CodedSites(self.names, self.sites[run]), states

    def select_prefix(self, report_count: int) -> Self:
        """Return the first ``report_count`` reports, with the same ``names``."""
        if report_count >= len(self.times):
            return self
        rows, run_starts = slice(report_count), self.run_starts[self.run_starts < report_count]
        columns = self.times[rows], self.sites[rows], self.states[rows]
        return type(self)(self.names, *columns, run_starts)

    @cached_property
    def estimator(self) -> Estimator:
        """An estimator that has processed the uncorrected readings."""
        return self._run_estimator(ignore_progress)

    def graph(self, progress: ProgressCallback = ignore_progress) -> Graph:
        """Return the graph of the uncorrected readings, which the first call learns."""
        if "estimator" not in vars(self):
            vars(self)["estimator"] = self._run_estimator(progress)
        return self.estimator.graph()

    def _run_estimator(self, progress: ProgressCallback) -> Estimator:
        estimator, callbacks = (
            Estimator(),
            split_progress(progress, [r.stop - r.start for r in self.runs]),
        )
        for run, run_progress in zip(self.runs, callbacks, strict=True):
            estimator.new_run()
            for batch in iter_batch_slices(run, run_progress):
                estimator.observe_many(*self.get_columns(batch))
        estimator.flush()
        return estimator

    @property
    def has_other_cause(self) -> Flags:
        """The sites with a change or an unreported cause, which would be mistaken for glitches."""
        events = [event for event in self.graph().events if event.change]
        sites = {site for event in events for site in (event.a, event.b, event.site)}
        sites.update(site for cause in self.graph().latent_causes for site in cause.sites)
        return np.array([name in sites for name in self.names])

    @cached_property
    def changes(self) -> StateChanges:
        site_count, gaps = len(self.names), np.diff(self.times, prepend=self.times[0])
        gaps[self.run_starts] = 0.0
        # As in the estimator, a long gap in the whole feed counts as unobserved time.
        gaps[gaps > 10 * (site_count + 4) * gaps.sum() / max(np.count_nonzero(gaps), 1)] = 0.0
        times = np.cumsum(gaps)
        ends = np.repeat([run.stop for run in self.runs], site_count)
        sites = np.insert(self.sites, ends, np.tile(np.arange(site_count), len(self.run_starts)))
        states = np.insert(self.states, ends, UNKNOWN)
        indices = np.insert(np.arange(len(times)), ends, -1)
        times = np.insert(times, ends, times[ends - 1])
        order = np.argsort(sites, kind="stable")
        order = order[np.diff(states[order], prepend=UNKNOWN) != 0]
        durations = np.diff(times[order], append=0.0) * (states[order] != UNKNOWN)
        offsets = np.searchsorted(sites[order], np.arange(site_count + 1))
        sites, states = sites[order], states[order]
        known_times = np.bincount(sites, durations, site_count).astype(float)
        flip_counts = np.bincount(sites[1:], find_flips(states), site_count).astype(float)
        return StateChanges(
            *(offsets, times[order], durations, states, sites),
            *(np.argsort(order, kind="stable"), indices[order], known_times, flip_counts),
            (flip_counts + 1) / np.where(known_times > 0, known_times, 1.0),
        )


def find_flips(states: States) -> Flags:
    """Flag each pair of consecutive states in which one is on and the other is off."""
    return np.asarray(states[1:] + states[:-1] == OFF + ON)


def encode_columns(
    columns: ReportColumns, site_indices: dict[Site, int], timeline: Timeline
) -> tuple[Floats, Ints, States]:
    """Validate and encode reports, advance ``timeline``, and add new sites to ``site_indices``."""
    (times, time_kind), states = read_times(columns[0]), read_states(columns[2])
    if not len(times) == len(columns[1]) == len(states):
        raise InputError(
            f"There are {len(times)} times, {len(columns[1])} sites and {len(states)} states. "
            "Pass one of each for every report."
        )
    if not len(times):
        return times, np.empty(0, np.int64), states
    timeline.validate_times(times, time_kind)
    names, codes = encode_sites(columns[1])
    used_codes = np.flatnonzero(np.bincount(codes)).tolist()
    used_names = [names[code] for code in used_codes]
    used_names = [name.item() if isinstance(name, np.generic) else name for name in used_names]
    for name in used_names:
        if not isinstance(name, str | int) or name == "":
            raise InputError(f"{name!r} is not a site name. Pass a non-empty string or an integer.")
    indices = np.zeros(used_codes[-1] + 1, np.int64)
    indices[used_codes] = [site_indices.setdefault(name, len(site_indices)) for name in used_names]
    timeline.kind, timeline.latest_time = time_kind, float(times[-1])
    return times, indices[codes], states
