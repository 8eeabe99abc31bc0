"""One side of a comparison, restricted to the shared sites and readable site by site."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints, States
from streamising.common.progress import ProgressCallback, iter_batch_slices, split_progress
from streamising.common.states import OFF, ON
from streamising.common.types import Site
from streamising.difference.inputs import Snapshots, Source, to_states
from streamising.difference.tuning import MAX_SAMPLE_CELLS, MIN_SAMPLE_ROWS, SAMPLES_PER_FLIP
from streamising.estimator import Estimator
from streamising.eventlog.log import SITE_SHIFT, STATE_MASK
from streamising.eventlog.segments import Segments, iter_segments
from streamising.ingest.validation import CodedSites
from streamising.monitoring.trials import (
    Trials,
    TriggerKey,
    Window,
    choose_window,
    collect_trials,
    select_triggers,
)
from streamising.numerics.jit import kernel
from streamising.results.arrow import Arrow


class SnapshotRecording:
    kind = "snapshots"

    def __init__(self, snapshots: Snapshots, sites: Sequence[Site]) -> None:
        indices = {site: index for index, site in enumerate(snapshots.sites)}
        self._columns = np.ascontiguousarray(snapshots.spins.T[[indices[site] for site in sites]])
        self.spins: States = self._columns.T
        self.position_count = self.size = len(self.spins)
        self.adjacency: Flags = np.zeros((len(sites), len(sites)), bool)
        self.link_names = ["polled"] * len(sites)

    def iter_segments(self, models: Sequence[list[int]]) -> Iterator[Segments]:
        """Yield, per model, a segment of unit duration for each row where its sites are known."""
        for model_sites in models:
            configs, is_known = _pack_configs(self._columns, np.array(model_sites))
            rows = np.flatnonzero(is_known).astype(np.int32)
            configs = configs[rows]
            flipped = np.diff(configs & 1, append=configs[-1:] & 1) != 0
            yield Segments(configs, np.ones(len(rows)), flipped, rows)


class FlipRecording:
    kind = "flips"

    def __init__(self, estimator: Estimator, sites: Sequence[Site]) -> None:
        self._history = history = estimator.get_history()
        site_indices = {site: index for index, site in enumerate(estimator.sites)}
        self._indices = indices = [site_indices[site] for site in sites]
        self.position_count, self.size = len(history.times) + 1, estimator.counts.flips
        self.evicted_count = estimator.counts.forgotten
        is_covariate = np.zeros((len(sites), len(sites)), bool)
        for site_index, covariates in enumerate(estimator.get_covariates()):
            is_covariate[site_index, covariates] = True
        self.adjacency: Flags = (is_covariate | is_covariate.T)[np.ix_(indices, indices)]
        self.link_names = [estimator.graph().sites[site].dynamics for site in sites]
        cell_count = max(SAMPLES_PER_FLIP * self.size, MIN_SAMPLE_ROWS * len(sites))
        row_count = min(cell_count, MAX_SAMPLE_CELLS) // len(sites)
        grid = np.linspace(history.start_time, history.end_time, row_count, endpoint=False)
        spins = _sample_spins(grid, history.times, history.codes, history.initial_states.copy())
        self.spins: States = spins[spins.any(axis=1)][:, indices]
        """The states on a regular time grid, which weights each by its dwell time."""
        arrows = [arrow for arrow in estimator.graph().arrows if arrow.confirmed]
        self.seconds_per_unit = 1 / history.calendar.units_per_second if history.calendar else 1.0
        self.windows = self._choose_windows(arrows, sites)
        """In seconds, for each confirmed trigger. The keys index ``sites``."""

    def _choose_windows(
        self, arrows: Sequence[Arrow], sites: Sequence[Site]
    ) -> dict[TriggerKey, Window]:
        history, windows = self._history, {}
        rates = history.event_counts / 2 / (history.end_time - history.start_time or np.inf)
        indices = {site: index for index, site in enumerate(sites)}
        for arrow in arrows:
            source, target = indices[arrow.source], indices[arrow.target]
            for key, trigger in select_triggers(source, target, arrow.triggers).items():
                window = choose_window(trigger, rates.item(self._indices[target]))
                windows[key] = Window(*(self.seconds_per_unit * length for length in window))
        return windows

    def collect_trials(self, key: TriggerKey, window: Window, seconds_per_unit: float) -> Trials:
        """Return the trials in the unit ``seconds_per_unit``. ``window`` is in seconds."""
        key = key._replace(source=self._indices[key.source], target=self._indices[key.target])
        history, scale = self._history, self.seconds_per_unit / seconds_per_unit
        window = Window(*(length / seconds_per_unit for length in window))
        times = history.times if scale == 1 else scale * history.times
        return collect_trials(times, history.codes, key, window)

    def iter_segments(self, models: Sequence[list[int]]) -> Iterator[Segments]:
        return iter_segments(self._history, [[self._indices[k] for k in sites] for sites in models])


Recording = SnapshotRecording | FlipRecording
RecordingPair = tuple[Recording, Recording]


def build_recording(
    source: Source,
    sites: Sequence[Site],
    debounce: float | timedelta | None,
    progress: ProgressCallback,
) -> Recording:
    if isinstance(source, Snapshots):
        return SnapshotRecording(source, sites)
    # Unshared sites are dropped, since they would explain dependence on one side only.
    estimator, shared = Estimator(detect_changes=False, debounce=debounce), set(sites)
    is_shared = np.array([site in shared for site in source.sites])
    callbacks = split_progress(progress, [len(run.times) for run in source.runs])
    for run, run_progress in zip(source.runs, callbacks, strict=True):
        times, indices, spins = (column[is_shared[run.site_indices]] for column in run)
        estimator.new_run()
        for batch in iter_batch_slices(slice(0, len(times)), run_progress):
            batch_sites = CodedSites(source.sites, indices[batch])
            estimator.observe_many(times[batch], batch_sites, to_states(spins[batch]))
    estimator.flush()
    return FlipRecording(estimator, sites)


@kernel
def _pack_configs(columns: States, model_sites: Ints) -> tuple[Ints, Flags]:
    configs, is_known = np.zeros(columns.shape[1], np.int64), np.ones(columns.shape[1], np.bool_)
    for bit in range(len(model_sites)):
        column = columns[model_sites[bit]]
        for row in range(len(column)):
            configs[row] |= np.int64(column[row] > 0) << bit
            is_known[row] &= column[row] != 0
    return configs, is_known


@kernel
def _sample_spins(grid: Floats, times: Floats, codes: Codes, states: States) -> States:
    spins, event = np.empty((len(grid), len(states)), np.int8), 0
    for row in range(len(grid)):
        while event < len(times) and times[event] <= grid[row]:
            states[codes[event] >> SITE_SHIFT] = codes[event] & STATE_MASK
            event += 1
        for site in range(len(states)):
            spins[row, site] = np.int8(states[site] == ON) - np.int8(states[site] == OFF)
    return spins
