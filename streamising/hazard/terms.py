"""The terms that one transition's hazard may have."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.hazard.lag_pairs import LagPairs, list_lag_pairs
from streamising.hazard.lag_screen import HIGH, IS_DEFICIT, LOW, SCORE, SOURCE
from streamising.hazard.risk_set import RiskSet
from streamising.hazard.transitions import ACTIVITY_LEVEL_COUNT, Transitions
from streamising.hazard.tuning import FLANK_FACTOR, MODIFIER_COST
from streamising.numerics.jit import inner_kernel
from streamising.numerics.references import to_reference

# An excitation is a lag kernel. The others are modifiers. A facilitation is a window that raises
# the rate by a factor, as a weak synapse does. It is an alternative to its source's kernel.
EXCITATION, FACILITATION, INHIBITION, STATE, ACTIVITY = range(5)


class Term(NamedTuple):
    kind: int
    source: int
    """A transition. A state term has that of turning on, and the activity term the target's."""
    low: float
    high: float
    """With ``low``: the lags at which a facilitation or an inhibition applies."""
    max_lag: float
    """Of a kernel."""
    cost: float
    """The code length of a modifier."""


class Modifier(NamedTuple):
    toggles: Floats
    levels: Ints
    """The level from each of ``toggles`` on."""


class Problem(NamedTuple):
    """One transition's flips, and the terms on offer. Each list has an item for each term."""

    target: int
    risk: RiskSet
    terms: list[Term]
    pairs: list[LagPairs]
    modifiers: list[Modifier]


@inner_kernel
def _build_modifier(starts: Floats, ends: Floats, low: float, high: float) -> Modifier:
    """The level is 1 from ``low`` after each start to ``high`` after its end."""
    toggles, levels, count = np.empty(2 * len(starts)), np.empty(2 * len(starts), np.int64), 0
    for k in range(len(starts)):
        if count and starts[k] + low <= toggles[count - 1]:
            count -= 2
        else:
            toggles[count] = starts[k] + low
        toggles[count + 1], levels[count], levels[count + 1] = ends[k] + high, 1, 0
        count += 2
    return Modifier(toggles[:count], levels[:count])


@inner_kernel
def find_term(terms: list[Term], kind: int, source: int, high: float) -> int:
    """Return the index of a term whose window, if it has one, ends near the lag ``high``; or 0."""
    for k in range(len(terms)):
        term = terms[k]
        is_near = not term.high or term.high / 3 < high < 3 * term.high
        if term.kind == kind and term.source == source and is_near:
            return k
    return 0


@inner_kernel
def create_problem(feed: Transitions, target: int, risk: RiskSet) -> Problem:
    """Return a problem whose only term is the feed's activity."""
    times, levels = feed.activity_times, feed.activity_levels
    # For a rare transition, the activity changes too often to be worth following.
    count = len(times) * (len(times) < 8 * len(risk.flip_times))
    term = Term(int(ACTIVITY), target, 0.0, 0.0, 0.0, ACTIVITY_LEVEL_COUNT + 0.0)
    no_pairs = LagPairs(times[:0], levels[:0], times[:0])
    activity = Modifier(times[:count], levels[:count])
    return to_reference(Problem(target, risk, [term], [no_pairs], [activity]))


@inner_kernel
def offer_kernel(problem: Problem, times: Floats, source: int, max_lag: float) -> None:
    """Append the kernel of ``source``, or extend it to ``max_lag``. Pairs keep their indices."""
    index = find_term(problem.terms, int(EXCITATION), source, 0.0)
    if max_lag <= problem.terms[index].max_lag:
        return
    term = Term(int(EXCITATION), source, 0.0, 0.0, max_lag, 0.0)
    if not index:
        index = len(problem.terms)
        _append_term(problem, term, problem.modifiers[0])
    problem.terms[index], problem.pairs[index] = term, list_lag_pairs(problem.risk, times, max_lag)


@inner_kernel
def _append_term(problem: Problem, term: Term, modifier: Modifier) -> None:
    problem.terms.append(term)
    problem.pairs.append(problem.pairs[0])
    problem.modifiers.append(modifier)


@inner_kernel
def offer_state(feed: Transitions, problem: Problem, site: int) -> None:
    turns_off, turns_on, kind = 2 * site, 2 * site + 1, int(STATE)
    has_state = site != problem.target // 2 and feed.is_informative[turns_off]
    if has_state and not find_term(problem.terms, kind, turns_on, 0.0):
        first, last = feed.dwells.offsets[turns_off], feed.dwells.offsets[turns_on]
        starts, ends = feed.dwells.starts[first:last], feed.dwells.ends[first:last]
        term = Term(kind, turns_on, 0.0, 0.0, 0.0, MODIFIER_COST)
        _append_term(problem, term, _build_modifier(starts, ends, 0.0, 0.0))


@inner_kernel
def offer_proposals(
    feed: Transitions, problem: Problem, proposals: Floats, is_allowed: Flags
) -> None:
    """Append the terms of each proposal whose source transition ``is_allowed``.

    If that source has a kernel from an earlier call, the proposal is a second peak, and extends it.
    """
    old_count = len(problem.terms)
    for k in range(len(proposals)):
        source, low, high = int(proposals[k, SOURCE]), proposals[k, LOW], proposals[k, HIGH]
        kind = INHIBITION if proposals[k, IS_DEFICIT] else FACILITATION
        is_offered = proposals[k, SCORE] > 0 and is_allowed[source]
        if not is_offered or find_term(problem.terms, kind, source, high):
            continue
        times = feed.times[feed.offsets[source] : feed.offsets[source + 1]]
        index = find_term(problem.terms, int(EXCITATION), source, high)
        if kind == FACILITATION and index < old_count:
            flank_lag = 0.0 if index else min(FLANK_FACTOR * high, feed.duration / len(times) / 2)
            offer_kernel(problem, times, source, max(2 * high, flank_lag))
        if kind == INHIBITION or source // 2 != problem.target // 2:
            term = Term(kind, source, low, high, 0.0, MODIFIER_COST)
            _append_term(problem, term, _build_modifier(times, times, low, high))
    for k in range(len(proposals)):
        source, low, high = int(proposals[k, SOURCE]), proposals[k, LOW], proposals[k, HIGH]
        # A state's effect shows at all short lags.
        if proposals[k, SCORE] > 0 and is_allowed[source] and low <= high / 4:
            offer_state(feed, problem, source // 2)
