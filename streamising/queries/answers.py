"""Validates each query, and converts between the user's sites and times and a ``RateModel``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Literal

import numpy as np

from streamising.common.arrays import Ints
from streamising.common.states import ON
from streamising.common.types import Site, Time
from streamising.errors import InputError
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.ingest.timeline import Timeline, read_time
from streamising.queries import tuning
from streamising.queries.attribution import (
    Attribution,
    list_consequences,
    list_recent_flips,
    trace_causes,
)
from streamising.queries.event_index import find_latest_flip
from streamising.queries.flip_terms import compute_hazards
from streamising.queries.floods import find_flood
from streamising.queries.precedents import Scales
from streamising.queries.prediction import predict_probabilities
from streamising.queries.rate_model import RateModel
from streamising.results.explanation import Explanation, Flip, Incident, Link, RootCause, Step


@dataclass(frozen=True)
class Answers:
    """Valid until the estimator observes another report. ``Estimator`` documents the methods."""

    model: RateModel
    timeline: Timeline
    names: Sequence[Site]
    indices: Mapping[Site, int]

    def predict_flips(self, horizon: float, time: Time | None) -> dict[Site, float]:
        if not (isinstance(horizon, Real) and 0 < horizon < math.inf):
            raise InputError(f"horizon must be a positive, finite duration, not {horizon!r}.")
        model, start = self.model, self._join_time(time)
        if start < self.timeline.now - self._rounding_error:
            latest = self.timeline.to_user_time(self.timeline.now)
            raise InputError(f"time={time} precedes the latest report, at {latest}.")
        start = max(start, self.timeline.now)
        probabilities = predict_probabilities(model.arrays, start, float(horizon))
        return dict(zip(self.names, probabilities.tolist(), strict=True))

    def score_flips(self, since: Time | None, max_count: int | None) -> list[Flip]:
        start = self._search_time(self._join_time(since), "left")
        codes = self.model.get_codes()[start:]
        flips = start + np.flatnonzero(codes & FLIP_BIT)
        if max_count is not None:
            hazards = compute_hazards(self.model.arrays, flips)
            flips = np.sort(flips[np.argsort(hazards, kind="stable")[:max_count]])
        return self._build_flips(flips)

    def explain_flip(self, site: Site, time: Time | None) -> Explanation:
        if site not in self.indices:
            raise InputError(f"There is no site {site!r}.{_suggest_names(site, self.names)}")
        stop = self._search_time(self._join_time(time), "right")
        flip = find_latest_flip(self.model.arrays.events, self.indices[site], stop)
        if flip < self._run_start:
            period = f"up to {time}" if time is not None else "so far"
            raise InputError(f"The site {site!r} has no retained flip in this run {period}.")
        attribution = self._trace_causes(np.array([flip]))
        entries, root_causes = self._rank_root_causes(attribution, 1)
        path = [entries[0]]
        while attribution.successors[path[-1]] >= 0:
            path.append(int(attribution.successors[path[-1]]))
        flips = self._build_flips(attribution.flips[path])
        links = [self._get_link(cause.site, effect.site) for cause, effect in pairwise(flips)]
        chain = (
            Step(**vars(item), link=link) for item, link in zip(flips, [None, *links], strict=True)
        )
        return Explanation(flips[-1], tuple(chain), root_causes)

    def explain_flood(self, time: Time | None, min_alarm_count: int) -> Incident | None:
        model, start = self.model, self._run_start
        period = tuning.FLOOD_SECONDS / self.timeline.seconds_per_unit
        alarms = find_flood(model, start, self._join_time(time), period, min_alarm_count)
        if not len(alarms):
            return None
        attribution = self._trace_causes(alarms)
        entries, root_causes = self._rank_root_causes(attribution, len(alarms))
        consequences = np.intersect1d(alarms, list_consequences(attribution, entries[0])).tolist()
        flips = dict(zip(alarms.tolist(), self._build_flips(alarms), strict=True))
        return Incident(tuple(flips.values()), root_causes, tuple(flips[k] for k in consequences))

    def _join_time(self, time: Time | None) -> float:
        timeline = self.timeline
        if time is None:
            return timeline.now
        seconds, kind = read_time(time)
        if kind != timeline.kind or not math.isfinite(seconds):
            raise InputError(
                f"time={time!r} must be like the reports' times, which are {timeline.kind}."
            )
        return seconds - timeline.origin + timeline.offset

    def _search_time(self, time: float, side: Literal["left", "right"]) -> int:
        """Return an index of the events. Those of earlier runs count as before any time."""
        times = self.model.get_times()
        time += self._rounding_error if side == "right" else -self._rounding_error
        return max(int(times.searchsorted(time, side)), self._run_start)

    @cached_property
    def _run_start(self) -> int:
        """The index of the current run's first event.

        The previous run's last events have the same time. A block of events that resets every site
        separates the runs, and is the longest sequence without a flip at that time.
        """
        times, offset = self.model.get_times(), self.timeline.offset
        start, stop = times.searchsorted(offset, "left"), times.searchsorted(offset, "right")
        flips = np.flatnonzero(self.model.get_codes()[start:stop] & FLIP_BIT)
        bounds = np.concatenate([[start], start + flips + 1, [stop + 1]])
        return int(bounds[np.diff(bounds).argmax()])

    @property
    def _rounding_error(self) -> float:
        """The most by which a time changes on its way to the user's axis and back."""
        return 2 * math.ulp(abs(self.timeline.origin) + self.timeline.now)

    def _trace_causes(self, flips: Ints) -> Attribution:
        model, times, start = self.model, self.model.get_times(), self._run_start
        # A flood may hide the flips before it, so those are listed as well.
        stops = {self._search_time(times[flips[k]], "right") for k in (0, -1)}
        candidates = [list_recent_flips(model.arrays.events, start, stop) for stop in stops]
        gaps = np.diff(times[: max(stops)][-tuning.RESOLUTION_EVENT_COUNT :])
        gaps = np.sort(gaps[gaps > 0])
        resolution = gaps[int(tuning.RESOLUTION_QUANTILE * len(gaps))] if len(gaps) else 1.0
        scales = Scales(model.duration, float(resolution))
        return trace_causes(
            model.arrays, flips, np.unique(np.concatenate([flips, *candidates])), scales
        )

    def _rank_root_causes(
        self, attribution: Attribution, flip_count: int
    ) -> tuple[list[int], tuple[RootCause, ...]]:
        """Sum the probabilities by site, and represent each site by its likeliest flip."""
        sites = self.model.get_codes()[attribution.flips] >> SITE_SHIFT
        masses = attribution.masses * attribution.root_fractions
        totals = np.bincount(sites, masses) / flip_count
        order = np.lexsort((-masses, sites, -totals[sites]))
        order = order[np.diff(sites[order], prepend=-1) != 0][: tuning.MAX_ROOT_CAUSE_COUNT]
        order = order[: max(1, np.count_nonzero(totals[sites[order]] > tuning.MIN_PROBABILITY))]
        flips = self._build_flips(attribution.flips[order])
        probabilities = totals[sites[order]].clip(0, 1).tolist()
        causes = (
            RootCause(**vars(f), probability=p) for f, p in zip(flips, probabilities, strict=True)
        )
        return order.tolist(), tuple(causes)

    def _build_flips(self, indices: Ints) -> list[Flip]:
        model, to_user_time = self.model, self.timeline.to_user_time
        surprises = model.compute_surprises(indices)
        times, codes = model.get_times()[indices], model.get_codes()[indices]
        columns = codes.tolist(), times.tolist(), surprises.tolist()
        return [
            Flip(self.names[code >> SITE_SHIFT], to_user_time(time), bool(code & ON), surprise)
            for code, time, surprise in zip(*columns, strict=True)
        ]

    def _get_link(self, source: Site, target: Site) -> Link:
        if source == target:
            return "same_site"
        return self.model.arrow_links.get((source, target), "unseen")


def _suggest_names(site: Site, names: Sequence[Site]) -> str:
    by_text = {str(name): name for name in names}
    matches = [by_text[text] for text in get_close_matches(str(site), by_text)]
    return f" Similar names: {', '.join(map(repr, matches))}." if matches else ""
