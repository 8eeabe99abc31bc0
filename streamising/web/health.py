"""Notes on the quality and the sufficiency of the input, for the page's health section."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamising.common import formatting
from streamising.common.formatting import format_count, format_tallies
from streamising.common.states import UNKNOWN
from streamising.common.types import Site
from streamising.exports.sufficiency import describe_arrow_sufficiency, describe_bound_scope
from streamising.results.check import Check
from streamising.results.graph import Graph
from streamising.web.encoding import Document
from streamising.web.recorder import Sample
from streamising.web.tuning import MAX_LOSS_FRACTION, WEAK_COUPLING

_MAX_FINDINGS_PER_KIND = 2
_LOST_MESSAGE_KEYS = "malformed", "oversized"
_LOST_REPORT_KEYS = "late", "wrong_clock", "untimed", "too_many_sites"


def build_note(title: str, lines: Sequence[str], problem: str | None = None) -> Document:
    """Build a note. ``problem``, if not None, is a short warning for the top of the page."""
    return {"title": title, "lines": list(lines), "problem": problem}


def build_health_notes(sample: Sample) -> list[Document]:
    graph, counts = sample.graph, sample.counts
    notes = [
        _build_unknown_sites_note(sample),
        build_unused_rows_note(counts) if "rows" in counts else _build_feed_loss_note(counts),
        _build_graph_sufficiency_note(graph),
        _build_checks_note(graph.checks),
    ]
    if lines := [f"S{cause.sentence[1:]}." for cause in graph.latent_causes]:
        notes.insert(0, build_note("Latent causes", lines))
    if faults := [f"{site.site} ({site.anomaly})" for site in graph.sites.values() if site.anomaly]:
        problem = format_count(len(faults), "faulty sensor")
        notes.insert(0, build_note("Faulty sensors", [f"{_format_sites(faults)}."], problem))
    return [*notes, build_note("Input", sample.input_summary)] if sample.input_summary else notes


def _build_unknown_sites_note(sample: Sample) -> Document:
    sites = list(sample.graph.sites)
    unknown = [sites[i] for i in np.flatnonzero(sample.activity.states[: len(sites)] == UNKNOWN)]
    if not unknown:
        return build_note("Unknown sites", ["Every site's state is known."])
    lines = [f"No state is known for {_format_sites(unknown)}."]
    if blocked := [summary.site for summary in sample.graph.sites.values() if summary.waiting_for]:
        lines.append(f"Until they report, learning is limited for {_format_sites(blocked)}.")
    return build_note("Unknown sites", lines, f"{len(unknown):,} of {len(sites):,} sites unknown")


def build_unused_rows_note(counts: Mapping[str, int]) -> Document:
    merged_count = counts.get("merged", 0)
    unused_count = counts["rows"] - counts["used"] - merged_count
    line = f"{unused_count:,} of {counts['rows']:,} rows were unused." if unused_count else "None."
    lost_count = unused_count - counts.get("filtered_out", 0) - counts.get("duplicates", 0)
    is_problem = lost_count > MAX_LOSS_FRACTION * counts["used"]
    return build_note("Unused rows", [line], f"{lost_count:,} rows dropped" if is_problem else None)


def _build_feed_loss_note(counts: Mapping[str, Any]) -> Document:
    messages = {key: count for key, count in counts.get("messages", {}).items() if key != "used"}
    reports = {key: counts.get(key, 0) for key in _LOST_REPORT_KEYS}
    tallies = {"Messages": format_tallies(messages), "Reports": format_tallies(reports)}
    lines = [f"{noun} not used: {text}." for noun, text in tallies.items() if text]
    if gap_count := counts.get("gaps", 0) + counts.get("gaps_in_sequences", 0):
        lines.append(f"Gaps in which messages may have been lost: {gap_count:,}.")
    lost_count = sum(reports.values()) + sum(messages.get(key, 0) for key in _LOST_MESSAGE_KEYS)
    is_problem = lost_count > MAX_LOSS_FRACTION * counts.get("reports", 0)
    problem = f"{lost_count:,} dropped" if is_problem else None
    return build_note("Dropped input", lines or ["None."], problem)


def _build_checks_note(checks: Sequence[Check]) -> Document:
    lines = []
    for meaning in dict.fromkeys(check.meaning for check in checks):
        findings = [check.finding for check in checks if check.meaning == meaning]
        omitted_count = len(findings) - _MAX_FINDINGS_PER_KIND
        suffix = [f"({omitted_count:,} more like this.)"] if omitted_count > 0 else []
        lines.append(" ".join([*findings[:_MAX_FINDINGS_PER_KIND], meaning, *suffix]))
    problem = format_count(len(checks), "failed model check") if checks else None
    return build_note("Model checks", lines or ["No model check has failed."], problem)


def build_sufficiency_note(bound: str, undersampled: Sequence[Site]) -> Document:
    """Build the note from ``bound``, a sentence on what could be undetected."""
    lines = [f"Too few flips to test {_format_sites(undersampled)}."] if undersampled else []
    return build_note("Data sufficiency", [bound, *lines])


def _build_graph_sufficiency_note(graph: Graph) -> Document:
    if graph.is_mostly_directed:
        return build_note("Data sufficiency", describe_arrow_sufficiency(graph))
    bound = " ".join([_describe_detection_bound(graph.hiding), *describe_bound_scope(graph)])
    return build_sufficiency_note(bound, graph.undersampled)


def _describe_detection_bound(coupling: float) -> str:
    if coupling >= formatting.SATURATED_COUPLING:
        return "Not enough data yet: between some sites, a link of any strength could be missing."
    if coupling <= WEAK_COUPLING:
        return f"Only links weaker than {coupling:.2f} could still be missing."
    # The bound is inversely proportional to the square root of the amount of data.
    factor = float(f"{(coupling / WEAK_COUPLING) ** 2:.2g}")
    return (
        f"A link as strong as {coupling:.2f} could still be missing. Detecting links as weak as "
        f"{WEAK_COUPLING} would take about {factor:g} times the data."
    )


def _format_sites(sites: Sequence[Site]) -> str:
    return f"{format_count(len(sites), 'site')}: {formatting.format_names(sites)}"
