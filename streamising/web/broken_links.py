"""Finds the links whose change events say that they no longer work."""

from streamising.common.types import Site
from streamising.results.graph import Graph
from streamising.results.update import Update
from streamising.web.tuning import MAX_BROKEN_FRACTION


def find_broken_links(graph: Graph) -> dict[frozenset[Site], Update]:
    """Map each broken pair to the event of its break. A link that has recovered is not broken."""
    edge_pairs = {frozenset((edge.a, edge.b)) for edge in graph.edges}
    probabilities = {
        (arrow.source, arrow.target, trigger.source_state, trigger.target_state): (
            trigger.probability
        )
        for arrow in graph.arrows
        for trigger in reversed(arrow.triggers)
        if arrow.confirmed and not trigger.is_inhibitory
    }
    broken = {}
    for event in graph.events:
        change = event.change
        if change is None or event.a is None or event.b is None:
            continue
        pair, limit = frozenset((event.a, event.b)), MAX_BROKEN_FRACTION * abs(change.before or 0)
        if change.what == "probability":
            key = event.a, event.b, change.source_state, change.target_state
            if max(change.after or 0, probabilities.get(key, 0)) < limit:
                broken[pair] = event
        elif change.what == "coupling" and change.is_break(event.low, event.high):
            broken |= {} if pair in edge_pairs else {pair: event}
    return broken
