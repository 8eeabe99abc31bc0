"""The style of each linked pair: one line, with an arrowhead at each target of an arrow."""

import math
from dataclasses import dataclass, field

from streamising.common.formatting import format_durations
from streamising.common.types import Site
from streamising.results.arrow import Arrow
from streamising.results.graph import Graph
from streamising.results.trigger import Trigger

# Blue and vermilion are distinguishable under the common kinds of colour blindness.
SIGN_COLOURS = {"+": "#0072b2", "−": "#d55e00", "": "#666666"}
_MIN_WIDTH, _MAX_WIDTH, _FULL_WIDTH_COUPLING = 1.2, 6.0, 1.2


@dataclass
class EdgeStyle:
    a: Site
    b: Site
    coupling: float
    """Zero or NaN if the sign is unknown."""
    confirmed: bool
    arrowheads: dict[Site, bool] = field(default_factory=dict)
    """For each endpoint that is a target, whether its arrow is confirmed."""
    strength: float | None = None
    """Sets the line width instead of ``coupling``, if not None."""

    @property
    def width(self) -> float:
        return compute_line_width(self.coupling if self.strength is None else self.strength)


def format_sign(coupling: float) -> str:
    return "+" if coupling > 0 else "−" if coupling < 0 else ""


def compute_line_width(coupling: float) -> float:
    """Return the width on a fixed scale, so that two images can be compared."""
    fraction = 0.0 if math.isnan(coupling) else min(abs(coupling) / _FULL_WIDTH_COUPLING, 1.0)
    return _MIN_WIDTH + fraction * (_MAX_WIDTH - _MIN_WIDTH)


def compute_equivalent_coupling(arrow: Arrow) -> float:
    """Return the coupling with the same effect on the target's odds; 0 if only its clock moves."""
    on_rate = 1, arrow.on_ratio, arrow.on_low, arrow.on_high
    off_rate = -1, arrow.off_ratio, arrow.off_low, arrow.off_high
    terms = [
        sign * math.log(ratio) / 4
        for sign, ratio, low, high in (on_rate, off_rate)
        if ratio > 0 and not low <= 1 <= high
    ]
    return sum(terms) if len({term > 0 for term in terms}) == 1 else 0.0


def compute_trigger_strength(trigger: Trigger) -> float:
    """Return a strength from 0 to 1, which is drawn on the scale of couplings."""
    if trigger.is_inhibitory:
        return 1 - trigger.rate_ratio
    return min(max(trigger.probability, trigger.explained_fraction), 1.0)


def compute_trigger_sign(trigger: Trigger) -> int:
    """Return 1 if ``trigger`` favours equal states, -1 if opposite states, or 0 if unsigned."""
    if trigger.source_state is None:
        return 0
    return 1 if (trigger.source_state == trigger.target_state) != trigger.is_inhibitory else -1


def build_arrow_style(arrow: Arrow) -> EdgeStyle:
    """Style ``arrow`` by its strongest trigger, or else by its state effect."""
    pair = arrow.source, arrow.target
    if not arrow.triggers:
        return EdgeStyle(*pair, compute_equivalent_coupling(arrow), arrow.confirmed)
    strength = compute_trigger_strength(arrow.triggers[0])
    coupling = compute_trigger_sign(arrow.triggers[0]) * strength
    return EdgeStyle(*pair, coupling, arrow.confirmed, strength=strength)


def format_delay(arrow: Arrow) -> str:
    """Return, for example, "2.0 s". ``arrow`` must have a trigger."""
    [delay], unit = format_durations([arrow.delay * arrow.seconds_per_unit])
    return f"{delay} {unit}"


def build_styles(graph: Graph) -> list[EdgeStyle]:
    """Style each linked pair by its edge, unless it has none or only an arrow is confirmed."""
    styles = {
        frozenset((edge.a, edge.b)): EdgeStyle(edge.a, edge.b, edge.coupling, edge.confirmed)
        for edge in graph.likely
    }
    for arrow in sorted(graph.arrows, key=lambda arrow: not arrow.confirmed):
        pair = frozenset((arrow.source, arrow.target))
        if pair not in styles or (arrow.confirmed and not styles[pair].confirmed):
            styles[pair] = build_arrow_style(arrow)
        styles[pair].arrowheads[arrow.target] = arrow.confirmed
    return list(styles.values())
