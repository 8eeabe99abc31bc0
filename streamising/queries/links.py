"""The graph's arrows as arrays for kernels. Transition ``2 * site + state`` turns to that state.

Values are rounded, so that a site's rates need no new fit when a decision changes them slightly.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.common.types import Site
from streamising.numerics.jit import inline_kernel
from streamising.numerics.ragged import compute_offsets
from streamising.queries.tuning import LEVEL_COUNT, MAX_LOG_RATIO
from streamising.results.arrow import Arrow
from streamising.results.trigger import Trigger

# The columns of a trigger: the lags at which its delay reaches _QUANTILES, and then these.
PROBABILITY, RATE_RATIO = 5, 6
FIRST_LAG, LOW_LAG, HIGH_LAG, LAST_LAG = 0, 1, 3, 4
_QUANTILES = np.array([0.0, 0.05, 0.5, 0.95, 1.0])
_MIN_RELATIVE_SPREAD = 0.005  # delays that are equal to the tick still differ by rounding errors
# The rounding steps: of a log rate ratio, of a trigger's log odds, and of a lag in delay spreads.
_LOG_RATIO_STEP, _LOG_ODDS_STEP, _LAG_STEP = 1 / 4, 1 / 16, 1 / 32


class Links(NamedTuple):
    trigger_offsets: Ints
    """The triggers of transition k are the rows ``trigger_offsets[k]:trigger_offsets[k + 1]``."""
    trigger_sources: Ints
    triggers: Floats
    is_trigger_confirmed: Flags
    effect_offsets: Ints
    """Likewise for the state effects on each site."""
    effect_sources: Ints
    effect_weights: Floats
    """The log ratio of the target's rates of turning off and on, while the source is on."""
    is_effect_confirmed: Flags
    level_steps: Floats
    """For each transition, the difference between two levels of its summed state effects."""


def build_links(arrows: Sequence[Arrow], indices: Mapping[Site, int]) -> Links:
    triggers, effects, site_count = [], [], len(indices)
    for arrow in arrows:
        source, target = indices[arrow.source], indices[arrow.target]
        for trigger in arrow.triggers:
            ends = 2 * target + bool(trigger.target_state), 2 * source + bool(trigger.source_state)
            triggers.append((*ends, arrow.confirmed, *_tabulate_trigger(trigger)))
        if not (math.isnan(arrow.off_ratio) and math.isnan(arrow.on_ratio)):
            effects.append((target, source, arrow.confirmed, arrow.off_ratio, arrow.on_ratio))
    trigger_rows = np.array(sorted(triggers)).reshape(-1, RATE_RATIO + 4)
    effect_rows = np.array(sorted(effects)).reshape(-1, 5)
    transitions, trigger_sources = trigger_rows[:, :2].T.astype(np.int64, order="C")
    targets, sources = effect_rows[:, :2].T.astype(np.int64, order="C")
    weights = _round_log_ratios(np.nan_to_num(effect_rows[:, 3:], nan=1.0))
    ranges = np.zeros((site_count, 2))
    np.add.at(ranges, targets, np.abs(weights))
    return Links(
        compute_offsets(np.bincount(transitions, minlength=2 * site_count)),
        trigger_sources,
        _round_triggers(trigger_rows[:, 3:]),
        trigger_rows[:, 2] > 0,
        compute_offsets(np.bincount(targets, minlength=site_count)),
        sources,
        np.ascontiguousarray(weights),
        effect_rows[:, 2] > 0,
        np.where(ranges > 0, ranges / (LEVEL_COUNT - 1), 1.0).ravel(),
    )


def list_site_keys(links: Links) -> list[tuple[bytes, bytes]]:
    """Return for each site a value that changes when any of its incoming links does."""
    offsets = links.trigger_offsets
    transitions = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    triggers = np.column_stack([transitions, links.trigger_sources, links.triggers])
    effects = np.column_stack([links.effect_sources, links.effect_weights])
    ranges = pairwise(offsets[::2].tolist()), pairwise(links.effect_offsets.tolist())
    return [
        (triggers[first:end].tobytes(), effects[first_effect:end_effect].tobytes())
        for (first, end), (first_effect, end_effect) in zip(*ranges, strict=True)
    ]


def _tabulate_trigger(trigger: Trigger) -> tuple[float, ...]:
    low = min(trigger.delay_low, trigger.delay * (1 - _MIN_RELATIVE_SPREAD))
    high = max(trigger.delay_high, trigger.delay * (1 + _MIN_RELATIVE_SPREAD))
    tail = (high - low) / 2
    lags = max(low - tail, 0.0), low, trigger.delay, high, high + tail
    if trigger.is_inhibitory:
        return *lags, 0.0, trigger.rate_ratio
    # The posterior mean under Jeffreys' prior is never 1, so a flip that fails to come is possible.
    return *lags, (trigger.probability * trigger.count + 0.5) / (trigger.count + 1), 1.0


def _round_log_ratios(ratios: Floats) -> Floats:
    limit = math.exp(MAX_LOG_RATIO)
    steps: Floats = np.round(np.log(ratios.clip(1 / limit, limit)) / _LOG_RATIO_STEP)
    return _LOG_RATIO_STEP * steps + 0.0  # the sum replaces -0.0, whose bytes differ


def _round_triggers(triggers: Floats) -> Floats:
    rounded = triggers.copy()
    # A lag's step also depends on the lag, since a wide distribution may have a short median.
    spreads = triggers[:, HIGH_LAG, None] - triggers[:, LOW_LAG, None]
    lags = triggers[:, :PROBABILITY]
    steps = np.ldexp(_LAG_STEP, np.frexp(np.minimum(spreads, lags))[1] - 1)
    rounded[:, :PROBABILITY] = np.maximum.accumulate(steps * np.round(lags / steps), axis=1)
    is_excitatory = triggers[:, PROBABILITY] > 0
    log_odds = np.log(1 / triggers[is_excitatory, PROBABILITY] - 1)
    rounded_odds = np.exp(_LOG_ODDS_STEP * np.round(log_odds / _LOG_ODDS_STEP))
    rounded[is_excitatory, PROBABILITY] = 1 / (1 + rounded_odds)
    rounded[:, RATE_RATIO] = np.exp(_round_log_ratios(triggers[:, RATE_RATIO]))
    return rounded


@inline_kernel
def is_pending(triggers: Floats, row: int, latest_lag: float) -> bool:
    """Return whether the target has yet to follow, if its latest such flip had ``latest_lag``."""
    return bool(latest_lag <= triggers[row, FIRST_LAG] or triggers[row, RATE_RATIO] != 1)


@inline_kernel
def compute_delay_distribution(triggers: Floats, row: int, lag: float) -> tuple[float, float]:
    """Return the probability that the target has followed by ``lag``, and its density there."""
    probability = triggers[row, PROBABILITY]
    if lag <= triggers[row, FIRST_LAG]:
        return 0.0, 0.0
    for knot in range(1, LAST_LAG + 1):
        if lag <= triggers[row, knot]:
            mass = probability * (_QUANTILES[knot] - _QUANTILES[knot - 1])
            density = mass / (triggers[row, knot] - triggers[row, knot - 1])
            return probability * _QUANTILES[knot] - density * (triggers[row, knot] - lag), density
    return probability, 0.0
