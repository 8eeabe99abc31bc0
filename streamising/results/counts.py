"""Counts of the reports by outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streamising.common.formatting import format_count, format_names
from streamising.common.types import Site


@dataclass(frozen=True)
class Counts:
    """Totals over all input of an estimator."""

    reports: int
    sites: int
    flips: int
    repeats: int
    """Reports of the state that a site was already in."""
    runs: int
    silences: int
    """Gaps in the whole feed that were treated as unobserved time."""
    forgotten: int
    """Flips evicted to stay within ``max_flips``."""
    bounces: int = 0
    """Reports that ``debounce`` dropped: those of a too short state, and of the return from it."""
    waiting: int = 0
    """Reports that are not yet ``debounce`` old."""
    merged: int = 0
    """On reports that only extended a held pulse."""
    expired: int = 0
    """Pulse ends that ``hold`` generated. They are not included in ``reports``."""
    forgotten_by_site: dict[Site, int] = field(default_factory=dict, hash=False)
    """The part of ``forgotten`` that was evicted from sites above their quota, largest first."""

    @property
    def first_or_unknown(self) -> int:
        """The remaining reports, which set a state, or made it unknown, without a flip."""
        classified_count = self.flips + self.repeats + self.bounces + self.waiting + self.merged
        return self.reports + self.expired - classified_count


def describe_site_evictions(forgotten_by_site: Mapping[Site, int]) -> list[str]:
    """Return a sentence that names the sites of ``Counts.forgotten_by_site``, if there are any."""
    sites = [f"{site} ({format_count(k, 'flip')})" for site, k in forgotten_by_site.items()]
    sentence = (
        "Evicted the oldest flips of sites far above their share of --max-flips: "
        f"{format_names(sites)}. If a sensor is chattering, pass --debounce."
    )
    return [sentence] if sites else []
