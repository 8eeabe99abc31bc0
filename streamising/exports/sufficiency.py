"""The text on data sufficiency for a feed with arrows, shared by the terminal and the page."""

from streamising.common.formatting import format_count, format_names
from streamising.exports.tuning import MIN_ARROW_FLIP_COUNT
from streamising.results.graph import Graph


def describe_arrow_sufficiency(graph: Graph) -> list[str]:
    """Return the lines that replace the bound on edges if ``graph.is_mostly_directed``."""
    lines = [
        "Most links here are arrows, and no bound is computed for a missing arrow. "
        "A rare or weak effect may need more data."
    ]
    unlinked = graph.list_unlinked_sites()
    if rare := [site for site in unlinked if graph.sites[site].flips < MIN_ARROW_FLIP_COUNT]:
        lines.append(
            f"No confirmed link, and fewer than {MIN_ARROW_FLIP_COUNT} flips, at "
            f"{format_count(len(rare), 'site')}: {format_names(rare)}."
        )
    return lines


def describe_bound_scope(graph: Graph) -> list[str]:
    """Return a line that limits the bound to edges, if ``graph`` has triggers."""
    has_triggers = any(arrow.triggers for arrow in graph.arrows)
    return ["These limits apply to edges, not to arrows with a delay."] if has_triggers else []
