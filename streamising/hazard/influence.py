"""What the fits of a target's two transitions say about each of its sources."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from streamising.hazard.terms import FACILITATION, INHIBITION, STATE
from streamising.hazard.tuning import MIN_CAUSED_COUNT, MIN_LEAD_Z, MODIFIER_COST, SHARP_LOG_RATIO
from streamising.regression.effects import LogRatio
from streamising.results.trigger import Trigger

# The typical code length of a kernel: one step, and the precision of its lag.
_KERNEL_COST = 2 * MODIFIER_COST


@dataclass(slots=True)
class Influence:
    evidence: float
    """The log Bayes factor for the source, given the target's other sources."""
    on: LogRatio
    """The effect of the source's state on the target's rate of turning on."""
    off: LogRatio
    triggers: tuple[Trigger, ...] = ()
    """The strongest first."""
    is_confirmed: bool = False
    direct_evidence: float = 0.0
    """What remains of ``evidence`` against substitutes for the source, and against nearby lags."""
    onset_evidence: float = 0.0
    """That the effect begins only after the source's transitions."""
    is_needed: bool = False
    """Whether the source fits clearly better than any substitute."""
    sharp_fraction: float = 0.0
    """The largest fraction of a transition's flips that a kernel explains by a high rate ratio."""
    has_substitute: bool = False
    """Whether other sources recover a good part of its gain."""
    relative_delay: float = 0.0
    """The delay of its strongest term, as a fraction of the source's mean cycle."""

    @property
    def has_state_effect(self) -> bool:
        return min(self.on.error, self.off.error) < math.inf


def collect_influences(
    results: NDArray[Any], site_count: int, threshold: float
) -> dict[int, dict[int, Influence]]:
    """Combine TERM_RESULT rows by target site, and then by source site.

    ``threshold`` is the evidence that confirms an arrow.
    """
    rows_by_substitute: dict[tuple[int, int], dict[int, Any]] = {}
    groups: dict[tuple[int, int], list[Any]] = {}
    is_real = (results["kind"] > FACILITATION) | (results["caused_count"] >= MIN_CAUSED_COUNT)
    for values in results[is_real].tolist():
        row = SimpleNamespace(**dict(zip(results.dtype.names or (), values, strict=True)))
        groups.setdefault((row.target // 2, row.source // 2), []).append(row)
        rows_by_substitute.setdefault((row.target // 2, row.substitute), {})[row.target] = row
    influences: dict[int, dict[int, Influence]] = {}
    for (target, source), rows in groups.items():
        alternative_rows = rows_by_substitute.get((target, source), {})
        influence = _combine_terms(rows, alternative_rows, site_count, threshold)
        influences.setdefault(target, {})[source] = influence
    return influences


def _combine_terms(
    rows: Sequence[Any], alternative_rows: Mapping[int, Any], site_count: int, threshold: float
) -> Influence:
    """``alternative_rows`` have this source as their substitute, and are by target transition."""
    # Each of the target's transitions is represented by its clearest term.
    by_clarity = sorted(rows, key=lambda row: min(row.local_contrast, 2 * row.onset_contrast))
    by_transition = {row.target: row for row in by_clarity}
    clearest, gain = by_transition.values(), sum(r.source_gain for r in by_transition.values())
    # If it wins one transition and is second in the other, it must win both together.
    alternatives = [
        row for transition, row in alternative_rows.items() if transition not in by_transition
    ]
    leads = [row.lead for row in clearest]
    # One that shows in one transition may in the other only have fallen short of its code length.
    if alternatives or any(row.has_substitute for row in clearest):
        leads = [max(row.lead - _KERNEL_COST * (not row.has_substitute), 0.0) for row in clearest]
    lead = max(sum(leads) - sum(row.lead for row in alternatives), 0.0)
    # The prior odds of a substitute are those of any source, about one in ``site_count``.
    direct = min(gain, lead + math.log(site_count))
    # Whether to pool the two transitions is chosen from the data, which costs one bit.
    contrasts = [max(row.local_contrast, 0.0) for row in clearest]
    direct = min(direct, max(*contrasts, sum(contrasts) - math.log(2)))
    # Vuong's test: where neither model is exact, a small lead among many flips is noise.
    lead_variance = sum(row.lead_variance for row in (*clearest, *alternatives))
    z = lead / math.sqrt(lead_variance) if lead_variance else math.inf
    # On the scale of the threshold, the test shares its hysteresis.
    direct = min(direct, threshold * math.sqrt(z / MIN_LEAD_Z))
    ratios = {
        row.target % 2: LogRatio(row.log_ratio, row.error) for row in rows if row.kind == STATE
    }
    by_strength = sorted(rows, key=lambda row: -row.gain)
    triggers = tuple(_build_trigger(row) for row in by_strength if row.kind != STATE)
    on, off = (ratios.get(state, LogRatio()) for state in (1, 0))
    onset = sum(row.onset_contrast for row in clearest)
    sharp_rows = (row for row in rows if row.gain > SHARP_LOG_RATIO * row.caused_count > 0)
    sharp = max((row.explained for row in sharp_rows), default=0.0)
    tests = direct, onset, z >= MIN_LEAD_Z, sharp, lead_variance > 0
    relative_delay = next(
        (row.delay * row.source_rate for row in by_strength if row.kind != STATE), 0.0
    )
    return Influence(gain, on, off, triggers, False, *tests, relative_delay)


def _build_trigger(row: Any) -> Trigger:
    states, delays = (bool(row.source % 2), bool(row.target % 2)), (row.delay, row.low, row.high)
    if row.kind == INHIBITION:
        return Trigger(*states, *delays, math.nan, row.count, math.nan, math.exp(row.log_ratio))
    return Trigger(
        *states, *delays, min(row.caused_count / row.count, 1.0), row.count, row.explained
    )
