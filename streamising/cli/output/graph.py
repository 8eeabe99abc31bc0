"""Formats a graph as tables and sentences for the terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.console import Group, RenderableType

from streamising.cli.output import terminal
from streamising.cli.output.terminal import build_heading, build_paragraph, build_table, build_text
from streamising.common import formatting
from streamising.common.formatting import format_count, format_names, format_tallies
from streamising.exports.sufficiency import describe_arrow_sufficiency, describe_bound_scope
from streamising.model.comparison import Comparison
from streamising.results.arrow import Arrow
from streamising.results.check import Check
from streamising.results.counts import describe_site_evictions
from streamising.results.graph import Edge, Graph, SiteSummary

_MAX_BLOCKED_SITES = 10
_TRIGGER_CAPTION = (
    "A delay is the median (5th to 95th percentile). "
    "A trigger explains that fraction of its target's flips to that state."
)


def print_result(
    title: str, input_summary: list[str], graph: Graph, truth: Comparison | None, max_rows: int
) -> None:
    """Print the input summary, the graph and, if present, the comparison with the true model."""
    sections = [build_paragraph(title, input_summary), *describe_graph(graph, max_rows)]
    terminal.print_sections(*sections, *([describe_comparison(truth)] if truth else []))


def describe_feed(counts: Mapping[str, Any]) -> list[str]:
    """Summarize the input counts of a live feed."""
    messages = format_tallies(counts.get("messages", {}))
    lines = [f"Messages: {messages or 'none'}.", f"Contents: {format_tallies(counts) or 'none'}."]
    return lines + describe_site_evictions(counts.get("forgotten_by_site", {}))


def describe_graph(graph: Graph, max_rows: int) -> list[RenderableType]:
    """Return sections for the sites, links, latent causes, checks, events and sufficiency."""
    sections = [_describe_sites(graph, max_rows), _describe_confirmed_edges(graph, max_rows)]
    if unconfirmed := [edge for edge in graph.likely if not edge.confirmed]:
        title = f"{format_count(len(unconfirmed), 'more edge')} likely, but not confirmed"
        sections.append(Group(build_heading(title), _build_edge_table(unconfirmed, max_rows)))
    if graph.arrows:
        index = 1 if graph.is_mostly_directed else len(sections)
        sections.insert(index, _describe_arrows(graph.arrows, max_rows))
    if graph.latent_causes:
        lines = [f"S{cause.sentence[1:]}." for cause in graph.latent_causes[:max_rows]]
        sections.append(
            build_paragraph(format_count(len(graph.latent_causes), "latent cause"), lines)
        )
    if graph.checks:
        sections.append(_describe_checks(graph.checks, max_rows))
    if graph.events:
        lines = [update.sentence for update in graph.events[-max_rows:]] if max_rows else []
        sections.append(build_paragraph("Changes and anomalies", lines))
    return [*sections, _describe_sufficiency(graph)]


def describe_comparison(comparison: Comparison) -> RenderableType:
    """Return the section that compares the confirmed edges with the true edges."""
    found_count = len(comparison.found)
    true_edges = format_count(found_count + len(comparison.missed), "true edge")
    false_edges = format_count(len(comparison.false), "false edge")
    lines = [f"Confirmed {found_count:,} of {true_edges}, and {false_edges}."]
    if found_count:
        lines.append(
            f"Coupling errors are at most {comparison.largest_error:.3f}; {comparison.covered:,} "
            f"of {format_count(found_count, 'interval')} contain the true value."
        )
    if missed := [f"{a} - {b} ({coupling:+.2f})" for a, b, coupling in comparison.missed]:
        lines.append(f"Missed: {format_names(missed)}.")
    if false_pairs := [f"{edge.a} - {edge.b}" for edge in comparison.false]:
        lines.append(f"False: {format_names(false_pairs)}.")
    return build_paragraph("Comparison with the true model", lines)


def _describe_sites(graph: Graph, max_rows: int) -> RenderableType:
    summaries = sorted(graph.sites.values(), key=lambda summary: -summary.flips)
    rows = [_format_site_row(summary) for summary in summaries]
    caption = "A positive field biases a site towards on. The clock is its rate of flip attempts."
    table = build_table(["site"], ["flips", "field", "interval", "clock"], rows, max_rows)
    return Group(build_heading(format_count(len(rows), "site")), table, build_text(caption))


def _format_site_row(summary: SiteSummary) -> list[object]:
    if math.isnan(summary.field):
        return [summary.site, f"{summary.flips:,}", "-", "-", "-"]
    field, clock = f"{summary.field:+.3f}", f"{summary.clock:.3g}"
    return [summary.site, f"{summary.flips:,}", field, _format_interval(summary), clock]


def _describe_confirmed_edges(graph: Graph, max_rows: int) -> RenderableType:
    if not graph.edges and graph.is_mostly_directed:
        return build_text("All confirmed links are arrows. None is a symmetric coupling (an edge).")
    if not graph.edges:
        return build_heading("No confirmed edges")
    return Group(
        build_heading(format_count(len(graph.edges), "confirmed edge")),
        _build_edge_table(graph.edges, max_rows),
        build_text("A positive coupling favours the same state, a negative one opposite states."),
    )


def _build_edge_table(edges: Sequence[Edge], max_rows: int) -> RenderableType:
    rows = [
        [edge.a, edge.b, f"{edge.coupling:+.3f}", _format_interval(edge), f"{edge.evidence:,.0f}"]
        for edge in edges
    ]
    titles = ["coupling", "interval", "evidence"]
    if any(edge.cycles for edge in edges):
        titles.append("cycle statistics")
        rows = [[*row, edge.cycles or "-"] for row, edge in zip(rows, edges, strict=True)]
    return build_table(["site", "site"], titles, rows, max_rows)


def _describe_arrows(arrows: Sequence[Arrow], max_rows: int) -> RenderableType:
    confirmed_count = sum(arrow.confirmed for arrow in arrows)
    shown_arrows = sorted(arrows, key=lambda arrow: not arrow.confirmed)[:max_rows]
    has_fractions = any(not x.is_inhibitory for arrow in shown_arrows for x in arrow.triggers)
    rows = [row for arrow in shown_arrows for row in _format_arrow_rows(arrow, has_fractions)]
    titles = ["explains", ""] if has_fractions else [""]
    parts = [build_table(["from", "to", "effect"], titles, rows, len(rows))]
    if len(arrows) > max_rows:
        parts.append(build_text(f" ... and {len(arrows) - max_rows:,} more"))
    if has_fractions:
        parts.append(build_text(_TRIGGER_CAPTION))
    heading = build_heading(f"{format_count(len(arrows), 'arrow')}, {confirmed_count:,} confirmed")
    return Group(heading, *parts)


def _format_arrow_rows(arrow: Arrow, has_fractions: bool) -> Iterator[list[object]]:
    """Yield a row for each effect. Only the first has the sites and the certainty."""
    fractions = ["" if x.is_inhibitory else f"{x.explained_fraction:.0%}" for x in arrow.triggers]
    sites, certainty = (arrow.source, arrow.target), "confirmed" if arrow.confirmed else "likely"
    for effect, fraction in zip_longest(arrow.effects, fractions, fillvalue=""):
        yield [*sites, effect, *([fraction] if has_fractions else []), certainty]
        sites, certainty = ("", ""), ""


def _describe_checks(checks: Sequence[Check], max_rows: int) -> RenderableType:
    lines, limit = [], max(1, max_rows // 5)
    for meaning in dict.fromkeys(check.meaning for check in checks):
        findings = [check.finding for check in checks if check.meaning == meaning]
        omitted = [f"... and {len(findings) - limit:,} more."] if len(findings) > limit else []
        lines += [*findings[:limit], *omitted, f"  {meaning}"]
    return build_paragraph("Model checks", lines)


def _describe_edge_sufficiency(graph: Graph) -> list[str]:
    if graph.hiding < formatting.SATURATED_COUPLING:
        prefix = "Among sites with enough flips, an" if graph.undersampled else "An"
        bound = f"{prefix} edge as strong as {graph.hiding:.2f} could still be unconfirmed."
        lines = [f"{bound} Four times the data would about halve that bound."]
    else:
        lines = ["Not enough data yet: an edge of any strength could still be unconfirmed."]
    if graph.undersampled:
        site_count = format_count(len(graph.undersampled), "site")
        lines.append(f"Too few flips to test {site_count}: {format_names(graph.undersampled)}.")
    return lines + describe_bound_scope(graph)


def _describe_sufficiency(graph: Graph) -> RenderableType:
    is_directed = graph.is_mostly_directed
    lines = describe_arrow_sufficiency(graph) if is_directed else _describe_edge_sufficiency(graph)
    blocked = [summary for summary in graph.sites.values() if summary.waiting_for]
    for summary in blocked[:_MAX_BLOCKED_SITES]:
        names = format_names(summary.waiting_for)
        lines.append(f"Learning is limited for {summary.site} until the state of {names} is known.")
    if (omitted_count := len(blocked) - _MAX_BLOCKED_SITES) > 0:
        lines.append(f"It is also limited for {format_count(omitted_count, 'other site')}.")
    return build_paragraph("Data sufficiency", lines)


def _format_interval(estimate: Edge | SiteSummary) -> str:
    return f"{estimate.low:+.3f} to {estimate.high:+.3f}"
