"""The directed effect of one site on another."""

import math
from dataclasses import dataclass, replace
from typing import Any

from streamising.common.formatting import format_ratio, to_json_attributes, to_json_value
from streamising.common.types import Site
from streamising.results.trigger import Trigger


@dataclass(frozen=True)
class Arrow:
    """Each ratio is the target's flip rate while the source is on, divided by the rate while it is
    off, with the other sites fixed. It is NaN if the flips do not determine it.
    """

    source: Site
    target: Site
    confirmed: bool
    evidence: float
    on_ratio: float = math.nan
    """The ratio of the target's rates of turning on."""
    on_low: float = 0.0
    on_high: float = math.inf
    off_ratio: float = math.nan
    off_low: float = 0.0
    off_high: float = math.inf
    triggers: tuple[Trigger, ...] = ()
    """The strongest first."""
    seconds_per_unit: float = 1.0
    """The unit of the delays. Times are taken as seconds, unless they are finer epoch times."""

    @property
    def delay(self) -> float:
        """The median delay of the strongest trigger, or NaN if there is only a state effect."""
        return self.triggers[0].delay if self.triggers else math.nan

    @property
    def effect(self) -> str:
        """The strongest trigger or else the state effect, in words."""
        return self.effects[0]

    @property
    def effects(self) -> tuple[str, ...]:
        """A sentence for each trigger, and one such as "while pump is on, valve turns on 6.2 times
        as often" for the state effect.
        """
        ends = self.source, self.target
        sentences = tuple(item.describe(*ends, self.seconds_per_unit) for item in self.triggers)
        rates = {
            "on": (self.on_ratio, self.on_low, self.on_high),
            "off": (self.off_ratio, self.off_low, self.off_high),
        }
        ratios = {state: ratio for state, (ratio, _, _) in rates.items() if not math.isnan(ratio)}
        states = [state for state, (_, low, high) in rates.items() if not low <= 1 <= high]
        if sentences and not states:
            return sentences
        if not ratios:
            return (f"the state of {self.source} changes how often {self.target} flips",)
        states = states or [max(ratios, key=lambda state: abs(math.log(ratios[state])))]
        text = " and ".join(f"{state} {format_ratio(ratios[state])} as often" for state in states)
        return *sentences, f"while {self.source} is on, {self.target} turns {text}"

    def to_dict(self) -> dict[str, Any]:
        derived = {
            name: to_json_value(getattr(self, name)) for name in ("delay", "effect", "effects")
        }
        return to_json_attributes(self) | derived

    def unsigned(self) -> "Arrow":
        triggers = tuple(trigger.unsigned() for trigger in self.triggers)
        arrow = Arrow(self.source, self.target, self.confirmed, self.evidence)
        return replace(arrow, triggers=triggers, seconds_per_unit=self.seconds_per_unit)
