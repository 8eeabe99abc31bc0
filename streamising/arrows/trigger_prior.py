"""An empirical prior for weak triggers, from the clear ones of the same feed.

The threshold of an arrow assumes that links are rare and can have any delay. Where many clear links
share their transitions, sign and delay, as synapses do, one more of that class is far likelier.
"""

import math
from collections import Counter

from streamising.arrows.detours import Influences
from streamising.arrows.tuning import TRIGGER_CLASS_COUNT
from streamising.hazard.influence import Influence
from streamising.results.trigger import Trigger

_TriggerClass = tuple[bool | None, bool | None, bool, int]


def _classify_trigger(trigger: Trigger, octave_shift: int = 0) -> _TriggerClass:
    octave = math.frexp(trigger.delay)[1] + octave_shift
    return trigger.source_state, trigger.target_state, trigger.is_inhibitory, octave


def _lacks_only_data(influence: Influence) -> bool:
    """The prior does not speak against a substitute. A sharp kernel is excluded too, because a
    sibling of the cause has the same few coincidences.
    """
    has_alternative = influence.has_substitute or influence.sharp_fraction > 0
    return bool(influence.triggers) and not has_alternative


def compute_prior_gains(
    influences: Influences, threshold: float, alpha: float
) -> dict[tuple[int, int], float]:
    """Return the nats that the prior adds to the evidence of each (source, target) that it favours.

    With them, the arrows that reach their threshold have posterior probabilities of being false
    that sum to at most ``alpha`` / 2.
    """
    clear_counts, weak_arrows = Counter[_TriggerClass](), []
    for target, row in influences.items():
        for source, influence in row.items():
            margin = influence.direct_evidence - threshold
            if _lacks_only_data(influence):
                weak_arrows.append(((source, target), margin, influence.triggers[0]))
            if influence.triggers and margin >= 0:
                clear_counts[_classify_trigger(influence.triggers[0])] += 1
    gains, log_odds = {}, []
    for link, margin, trigger in weak_arrows:
        count = sum(clear_counts[_classify_trigger(trigger, shift)] for shift in (-1, 0, 1))
        if count := count - (margin >= 0):
            # At its threshold, an arrow has odds of 1 / alpha if the feed has a single link.
            gains[link] = math.log(TRIGGER_CLASS_COUNT * count / alpha)
            log_odds.append(margin + gains[link])
    error_sum, min_log_odds = 0.0, math.log(2 / alpha)
    for value in sorted(log_odds, reverse=True):
        error_sum += math.exp(-max(value, 0.0))
        if error_sum > alpha / 2:
            min_log_odds = max(min_log_odds, value + 1e-9)
            break
    return {link: gain - min_log_odds for link, gain in gains.items() if gain > min_log_odds}
