"""Explains the flips of all runs of a ``FlipLog`` in bulk. Flips are indices of its events."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.states import ON
from streamising.common.types import Site
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.ingest.timeline import read_time
from streamising.numerics.jit import kernel
from streamising.queries.answers import Answers
from streamising.queries.flip_log import FlipLog, RunSlice
from streamising.queries.flip_terms import Model
from streamising.queries.floods import find_flood
from streamising.queries.parents import list_modelled_parents
from streamising.queries.rate_model import RateModel
from streamising.queries.tuning import FLOOD_ALARM_COUNT, FLOOD_SECONDS
from streamising.results.explanation import Flip, Link, RootCause


class Chain(NamedTuple):
    """An ``Explanation``."""

    steps: list[tuple[int, Link | None]]
    root_causes: list[tuple[int, float]]


class Flood(NamedTuple):
    """An ``Incident``."""

    root_causes: list[tuple[int, float]]
    consequences: list[int]


@kernel
def _find_main_parents(model: Model, flips: Ints) -> tuple[Ints, Floats]:
    causes, fractions = np.zeros(len(flips), np.int64), np.zeros(len(flips))
    for k in range(len(flips)):
        parents, parent_fractions, _ = list_modelled_parents(model, flips[k])
        for index in range(len(parents)):
            if parent_fractions[index] > fractions[k]:
                causes[k], fractions[k] = parents[index], parent_fractions[index]
    return causes, fractions


class Survey:
    def __init__(self, flips: FlipLog) -> None:
        self._flips, self._names = flips, list(flips.graph.sites)
        self._indices = {site: index for index, site in enumerate(self._names)}
        # The model reads a log whole only if it starts at position 0.
        end, self._model = len(flips.times), RateModel()
        log = replace(flips.log, start=0, buffer_start=0, end=end, ordered=end, committed=end)
        self._model.update(flips.graph, log, self._indices, (flips.times[:0], flips.codes[:0]))
        self._offset = len(self._names)
        """The model's events begin with each site's initial state."""

    def compute_surprises(self, flips: Ints) -> Floats:
        """Return the surprise of each of ``flips``, in bits."""
        return self._model.compute_surprises(flips + self._offset)

    def find_direct_causes(self, flips: Ints) -> tuple[Ints, Floats]:
        """Return the flip that accounts for most of each flip's rate, or -1, and that fraction."""
        causes, fractions = _find_main_parents(self._model.arrays, flips + self._offset)
        causes = np.where(fractions > 0, causes - self._offset, -1)
        runs = self._flips.find_runs([causes, flips])
        return np.where(runs[0] == runs[1], causes, -1), fractions

    def explain_flip(self, flip: int) -> Chain | None:
        """Return None if the site flips again at the same time, which hides ``flip``."""
        run = self._find_run(flip)
        site = self._names[self._flips.codes[flip] >> SITE_SHIFT]
        time = run.timeline.to_user_seconds(float(self._flips.times[flip]))
        explanation = self._build_answers(run).explain_flip(site, time)
        steps = [(self._find_flip(run, step), step.link) for step in explanation.chain]
        if steps[-1][0] != flip or min(steps)[0] < run.start:
            return None
        return Chain(steps, self._index_root_causes(run, explanation.root_causes))

    def iter_floods(self, first_flip: int) -> Iterator[Ints]:
        """Yield the alarms of each flood from ``first_flip`` on, the latest flood first."""
        for run in reversed(self._flips.run_slices):
            model, start = self._build_answers(run).model, max(run.start, first_flip)
            period = FLOOD_SECONDS / run.timeline.seconds_per_unit
            earliest_alarm = run.stop
            for time in self._list_busy_times(start, run.stop, period)[::-1].tolist():
                alarms = find_flood(model, start + self._offset, time, period, FLOOD_ALARM_COUNT)
                alarms = alarms - self._offset
                if len(alarms) and alarms[-1] < earliest_alarm:
                    earliest_alarm = alarms[0]
                    yield alarms

    def explain_flood(self, alarms: Ints) -> Flood | None:
        """Return None if the flood's start is outside the flips that were searched for it."""
        run = self._find_run(int(alarms[0]))
        time = run.timeline.to_user_seconds(float(self._flips.times[alarms[0]]))
        incident = self._build_answers(run).explain_flood(time, FLOOD_ALARM_COUNT)
        if not incident or self._find_flip(run, incident.first_out) != alarms[0]:
            return None
        consequences = [self._find_flip(run, flip) for flip in incident.consequences]
        return Flood(self._index_root_causes(run, incident.root_causes), consequences)

    def predict_flips(self, horizon: float) -> dict[Site, float]:
        """Predict from the time of the latest decision."""
        return self._build_answers(self._flips.run_slices[-1]).predict_flips(horizon, None)

    def _list_busy_times(self, start: int, stop: int, period: float) -> Floats:
        """Return a time in each ``period`` in which enough raises for a flood begin."""
        codes = self._flips.codes[start:stop]
        times = self._flips.times[start:stop][codes & (FLIP_BIT | ON) == FLIP_BIT | ON]
        raise_counts = times.searchsorted(times + period, "right") - np.arange(len(times))
        times = times[raise_counts >= FLOOD_ALARM_COUNT]
        return np.asarray(times[np.unique(times // period, return_index=True)[1]])

    def _find_run(self, flip: int) -> RunSlice:
        return self._flips.run_slices[int(self._flips.find_runs(flip))]

    def _build_answers(self, run: RunSlice) -> Answers:
        """Return answers for which ``run`` is the current run, with numbers as its times."""
        model = copy(self._model)
        model.event_count = run.stop + self._offset
        now = min(run.timeline.now, self._flips.log.committed_time)
        timeline = replace(run.timeline, kind="numbers", now=now)
        return Answers(model, timeline, self._names, self._indices)

    def _find_flip(self, run: RunSlice, flip: Flip) -> int:
        """Return the index of ``flip``, whose time may have a rounding error."""
        indices = self._flips.get_site_events(self._indices[flip.site])
        indices = indices[: indices.searchsorted(run.stop)]
        indices = indices[self._flips.codes[indices] & (FLIP_BIT | ON) == FLIP_BIT | flip.state]
        times = run.timeline.origin + (self._flips.times[indices] - run.timeline.offset)
        return int(indices[::-1][np.abs(times[::-1] - read_time(flip.time)[0]).argmin()])

    def _index_root_causes(
        self, run: RunSlice, causes: tuple[RootCause, ...]
    ) -> list[tuple[int, float]]:
        return [(self._find_flip(run, cause), cause.probability) for cause in causes]
