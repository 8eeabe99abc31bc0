"""Tells a cause from a source that only marks the phase of a larger process.

Each step of a machine's program, or of a flood, predicts many later flips without causing them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from streamising.arrows import tuning
from streamising.arrows.detours import Influences


@dataclass(frozen=True)
class MarkerTests:
    """``threshold`` is the evidence that confirms an arrow."""

    influences: Influences
    threshold: float
    is_edge: Callable[[int, int], bool]

    def can_be_marker(self, source: int, target: int) -> bool:
        """Return whether ``source`` has a trigger of its own, and acts either after its process has
        moved on, or with no more evidence than could leak from that trigger.
        """
        causes = self.influences.get(source, {}).values()
        if not any(
            cause.sharp_fraction >= tuning.MIN_TRIGGERED_FRACTION
            and cause.evidence >= self.threshold
            for cause in causes
        ):
            return False
        influence = self.influences[target][source]
        max_leak = tuning.MAX_LEAK_FRACTION * max(cause.evidence for cause in causes)
        return influence.relative_delay > tuning.MAX_PROMPT_DELAY or influence.evidence < max_leak

    def allows_confirmation(self, source: int, target: int, hysteresis: float) -> bool:
        """The sources of ``target`` that fail their tests show how much evidence confounding can
        give. A possible marker must have more, or account for most flips of one of the two sites.
        """
        row = self.influences[target]
        is_major = any(
            max(trigger.probability, trigger.explained_fraction) > hysteresis / 2
            for trigger in row[source].triggers
        )
        if is_major or not self.can_be_marker(source, target):
            return True
        confounded_evidence = sum(
            max(item.evidence - self.threshold, 0.0)
            for other, item in row.items()
            if min(item.direct_evidence, item.onset_evidence) < self.threshold
            and not (other == source or self.is_edge(other, target))
        )
        return row[source].evidence > hysteresis * confounded_evidence
