"""The periods in which sites are reported as silent, or as chattering."""

import math
from dataclasses import dataclass, field

from streamising.monitoring.tuning import RECURRING_EPISODE_COUNT

PeriodsBySite = dict[int, list[tuple[float, float]]]


@dataclass
class EpisodeTable:
    start_times: dict[int, float] = field(default_factory=dict)
    """By site, the start of its current episode."""
    past_periods: PeriodsBySite = field(default_factory=dict)
    """Each site's latest episodes that have ended."""

    def start_episode(self, site: int, time: float, max_pause: float) -> float:
        """Start an episode at ``time``, or resume one that ended at most ``max_pause`` earlier.

        Return the start of the episode.
        """
        periods = self.past_periods.get(site, [])
        if periods and time - periods[-1][1] <= max_pause:
            time, self.past_periods[site] = periods[-1][0], periods[:-1]
        self.start_times[site] = time
        return time

    def end_episode(self, site: int, time: float) -> float:
        """End the current episode of ``site`` at ``time``, and return its start."""
        start_time = self.start_times.pop(site)
        periods = [*self.past_periods.get(site, []), (start_time, time)]
        self.past_periods[site] = periods[-RECURRING_EPISODE_COUNT:]
        return start_time

    def list_periods(self) -> PeriodsBySite:
        """Return a copy of the past episodes, with the current ones extended to infinity."""
        periods = dict(self.past_periods)
        for site, start_time in self.start_times.items():
            periods[site] = [*periods.get(site, []), (start_time, math.inf)]
        return periods

    def list_excluded_periods(self, site: int) -> list[tuple[float, float]]:
        """Return the past episodes that are no evidence of usual behaviour: none if they recur."""
        periods = self.past_periods.get(site, [])
        return periods if len(periods) < RECURRING_EPISODE_COUNT else []
