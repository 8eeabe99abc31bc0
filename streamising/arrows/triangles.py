"""Finds the sites whose triggers show that they follow one unreported event.

Delays span decades, so a direct link rarely takes as long as an indirect path. Among three
consequences of one event it always does. The same holds if the sensor of a cause or of a relay
misses events, and the data cannot tell which of the links are real.

Two consequences whose delays overlap also come in either order, which no trigger can cause.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from streamising.arrows import tuning
from streamising.arrows.detours import Influences, has_detour
from streamising.results.trigger import Trigger


@dataclass
class SharedEvent:
    couplings: dict[int, float]
    """For each site 1 or -1. Sites with equal signs turn to equal states."""
    max_delay: float
    """Between two of the sites."""
    evidence: float
    """For the weakest link of the clearest triangle."""
    is_confirmed: bool
    """Whether real triggers are implausible. One triangle may match by chance."""


class _Link(NamedTuple):
    source: int
    target: int
    trigger: Trigger
    evidence: float
    has_onset: bool

    @property
    def spans_zero(self) -> bool:
        """Whether the kernel may be the part after lag zero of one that starts before it."""
        trigger = self.trigger
        return not self.has_onset and trigger.delay_low < tuning.MAX_START_FRACTION * trigger.delay

    @property
    def min_delay(self) -> float:
        return -self.trigger.delay if self.spans_zero else self.trigger.delay


_Links = Mapping[int, Mapping[int, _Link]]


def _imitates_path(direct: _Link, first: _Link, second: _Link) -> bool:
    """Return whether two triggers in a row join the ends of ``direct``, in the same time, and
    often enough to matter.
    """
    whole, a, b = direct.trigger, first.trigger, second.trigger
    tolerance = tuning.DELAY_TOLERANCE * min(whole.delay_high - whole.delay_low, whole.delay)
    return (
        (a.source_state, b.target_state) == (whole.source_state, whole.target_state)
        and a.target_state == b.source_state
        and first.min_delay + second.min_delay - tolerance < whole.delay
        and direct.min_delay < a.delay + b.delay + tolerance
        and a.probability * b.probability > tuning.MAX_LEAK_FRACTION * whole.probability
    )


def _continues_before_zero(link: _Link, reverse: _Link) -> bool:
    """Return whether ``reverse`` is the tail of the same distribution of lags as ``link``."""
    a, b = link.trigger, reverse.trigger
    # Up to ``delay_low`` lie 5% of the cases, and up to ``delay`` half of them.
    after = 0.05 * a.probability * a.count * b.delay
    before = 0.5 * b.probability * b.count * a.delay_low
    return (
        reverse.spans_zero
        and (a.source_state, a.target_state) == (b.target_state, b.source_state)
        and max(after, before) < tuning.MAX_DENSITY_RATIO * min(after, before)
    )


def _iter_patterns(links: _Links) -> Iterator[tuple[_Link, ...]]:
    """Yield the triangles and the pairs of links that one event would give."""
    for last, row in links.items():
        for first, middle in permutations(row, 2):
            inner = links.get(middle, {}).get(first)
            if inner and _imitates_path(row[first], inner, row[middle]):
                yield row[first], inner, row[middle]
        for source, link in row.items():
            reverse = links.get(source, {}).get(last)
            if reverse and _continues_before_zero(link, reverse):
                yield link, reverse


def _build_event(patterns: list[tuple[_Link, ...]]) -> SharedEvent:
    links, signs = [link for pattern in patterns for link in pattern], {}
    for source, target, trigger, *_ in sorted(links, key=lambda link: link.evidence):
        signs[source] = 1.0 if trigger.source_state else -1.0
        signs[target] = 1.0 if trigger.target_state else -1.0
    sign = 1.0 if sum(signs.values()) >= 0 else -1.0
    return SharedEvent(
        {site: sign * signs[site] for site in sorted(signs)},
        max(link.trigger.delay for link in links),
        max(min(link.evidence for link in pattern) for pattern in patterns),
        len(signs) + any(link.spans_zero for link in links) > 3,
    )


def find_shared_events(influences: Influences, threshold: float) -> list[SharedEvent]:
    """Return an event for each pattern of clear triggers, merged where they share two sites."""
    links: dict[int, dict[int, _Link]] = {}
    for target, row in influences.items():
        for source, item in row.items():
            if item.triggers and not item.triggers[0].is_inhibitory and item.evidence >= threshold:
                has_onset = item.onset_evidence >= threshold
                link = _Link(source, target, item.triggers[0], item.evidence, has_onset)
                if has_onset or item.sharp_fraction:  # shared bursts give broad, low kernels
                    links.setdefault(target, {})[source] = link
    groups: list[tuple[set[int], list[tuple[_Link, ...]]]] = []
    for pattern in _iter_patterns(links):
        is_leak = (has_detour(influences, link.source, link.target) for link in pattern)
        if any(link.has_onset for link in pattern) and not any(is_leak):
            sites, patterns = {k for link in pattern for k in link[:2]}, [pattern]
            while overlapping := [group for group in groups if len(group[0] & sites) > 1]:
                groups = [group for group in groups if len(group[0] & sites) <= 1]
                sites = sites.union(*(group[0] for group in overlapping))
                patterns += [item for group in overlapping for item in group[1]]
            groups.append((sites, patterns))
    return sorted((_build_event(group[1]) for group in groups), key=lambda e: list(e.couplings))
