"""Follows flips back to their root causes.

A flip passes its probability to its direct causes, and keeps the rest: the chance that it is a
root. The model's parents come first. For a rare flip only confirmed arrows count, and the
remainder goes to earlier rare flips, as far as their precedents suggest a link.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.eventlog.log import FLIP_BIT
from streamising.numerics.jit import kernel
from streamising.queries.event_index import EventIndex, find_entry
from streamising.queries.flip_terms import Model, compute_hazards
from streamising.queries.parents import list_modelled_parents, weigh_rare_causes
from streamising.queries.precedents import Scales, list_precedents
from streamising.queries.tuning import (
    CANDIDATES_PER_SITE,
    LOOKBACK_EVENT_COUNT,
    MAX_VISITED_FLIPS,
    MIN_PROBABILITY,
)


class Attribution(NamedTuple):
    """The flips that were considered. The next three arrays have an entry for each."""

    flips: Ints
    masses: Floats
    """The expected number of the explained flips whose chain includes this one."""
    root_fractions: Floats
    """The probability that a chain that includes this flip starts at it."""
    successors: Ints
    """The entry of the next flip on the likeliest path from this one, or -1."""
    steps: Floats
    """Rows of a flip's entry, a cause's entry and its probability. Causes follow their effects."""


@kernel
def list_recent_flips(index: EventIndex, start: int, stop: int) -> Ints:
    """Return the latest flips of each site in that range of events."""
    _, codes, entries, offsets, ends, _ = index
    flips, count = np.empty(CANDIDATES_PER_SITE * len(ends), np.int64), 0
    for site in range(len(ends)):
        last = find_entry(entries, offsets[site], ends[site], stop)
        for entry in range(last, max(last - CANDIDATES_PER_SITE, offsets[site]), -1):
            event = entries[entry]
            if event >= max(start, stop - LOOKBACK_EVENT_COUNT) and codes[event] & FLIP_BIT:
                flips[count], count = event, count + 1
    return flips[:count]


@kernel
def trace_causes(model: Model, explained: Ints, candidates: Ints, scales: Scales) -> Attribution:
    """Each of the flips ``explained`` starts with the mass 1, and passes it on to its causes.

    ``candidates`` are in order, and include ``explained``. The rare ones may be unmodelled causes.
    """
    values, offsets = list_precedents(model, candidates, compute_hazards(model, candidates))
    capacity = len(explained) + len(candidates) + MAX_VISITED_FLIPS
    flips, successors = np.empty(capacity, np.int64), np.full(capacity, -1, np.int64)
    masses, path_masses, root_fractions = np.zeros(capacity), np.zeros(capacity), np.zeros(capacity)
    is_open, rare_count = np.ones(capacity, np.bool_), 0
    for k in range(len(candidates)):  # the rare flips take the first entries
        if offsets[k + 1] > offsets[rare_count]:
            flips[rare_count], offsets[rare_count + 1] = candidates[k], offsets[k + 1]
            rare_count += 1
    max_count, counts = rare_count + len(explained) + MAX_VISITED_FLIPS, np.full(1, rare_count)
    steps = [(0, 0, 0.0) for _ in range(0)]

    def find_flip(flip: int) -> int:
        """Return the entry of ``flip``, which is added if necessary, or -1 if there is no room."""
        found = 0
        while found < counts[0] and flips[found] != flip:
            found += 1
        if found == counts[0] and found < max_count:
            flips[found], counts[0] = flip, found + 1
        return found if found < max_count else -1

    def pass_mass(entry: int, cause: int, fraction: float) -> None:
        steps.append((entry, cause, fraction))
        masses[cause] += masses[entry] * fraction
        root_fractions[entry] = max(root_fractions[entry] - fraction, 0.0)
        if path_masses[entry] * fraction > path_masses[cause]:
            path_masses[cause], successors[cause] = path_masses[entry] * fraction, entry

    for flip in explained:
        entry = find_flip(flip)
        masses[entry] = path_masses[entry] = 1.0
    while True:
        entry = -1
        for k in range(counts[0]):
            if (
                is_open[k]
                and masses[k] > MIN_PROBABILITY
                and (entry < 0 or flips[k] > flips[entry])
            ):
                entry = k
        if entry < 0:
            break
        is_open[entry], root_fractions[entry] = False, 1.0
        parents, fractions, is_certain = list_modelled_parents(model, flips[entry])
        for k in range(len(parents)):
            cause = find_flip(parents[k]) if fractions[k] > 0 else -1
            if cause >= 0 and is_open[cause] and (is_certain[k] or entry >= rare_count):
                pass_mass(entry, cause, fractions[k])
        remainder = root_fractions[entry]
        if entry < rare_count and masses[entry] * remainder > MIN_PROBABILITY:
            rare_flips, precedents = flips[:rare_count], (values, offsets)
            fractions = weigh_rare_causes(model, rare_flips, precedents, entry, is_open, scales)
            for cause in range(rare_count):
                if fractions[cause] > 0:
                    pass_mass(entry, cause, remainder * fractions[cause])
    count, rows = counts[0], np.empty((len(steps), 3))
    for k in range(len(steps)):
        rows[k, 0], rows[k, 1], rows[k, 2] = steps[k]
    return Attribution(
        flips[:count], masses[:count], root_fractions[:count], successors[:count], rows
    )


def list_consequences(attribution: Attribution, root_entry: int) -> Ints:
    """Return the other flips whose chain more likely than not starts at that entry."""
    probabilities = [0.0] * len(attribution.flips)
    probabilities[root_entry] = attribution.root_fractions[root_entry]
    for entry, cause, fraction in attribution.steps[::-1].tolist():
        probabilities[int(entry)] += fraction * probabilities[int(cause)]
    probabilities[root_entry] = 0.0
    return attribution.flips[np.array(probabilities) > 0.5]
