"""The text output of ``streamising denoise``."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from streamising.cli.output.input_summary import describe_input
from streamising.cli.output.terminal import build_paragraph, print_sections
from streamising.common.formatting import format_count
from streamising.common.states import UNKNOWN
from streamising.denoising import Denoised, Readings, SensorReport
from streamising.logs import Contents

_UNCORRECTED_REASONS = {
    "no_evidence": "too little evidence of noise",
    "no_neighbours": "no neighbour to compare with",
    "too_few_flips": "too few flips to test",
    "does_not_fit": "the model fits poorly, as with bursts, one-way links or a change",
}


def print_denoising_summary(
    options: argparse.Namespace,
    result: Denoised,
    document: dict[str, Any],
    contents: Contents,
    counts: dict[str, Any],
) -> None:
    def truncate_list(items: Iterable[str]) -> list[str]:
        lines = list(items)
        if (excess := len(lines) - options.top) > 0:
            lines[options.top :] = [f"... and {excess:,} more; see --top or --json"]
        return lines

    corrected = [sensor for sensor in result.sensors if sensor.verdict == "lies"]
    corrected.sort(key=lambda sensor: -sensor.changed_share)
    corrections = truncate_list(map(_format_correction, corrected))
    sections = {
        f"Read {', '.join(map(str, options.logs))}": describe_input(contents, counts, None),
        f"Corrected {format_count(len(corrected), 'sensor')}": corrections,
    }
    for status, reason in _UNCORRECTED_REASONS.items():
        if sites := [str(sensor.site) for sensor in result.sensors if sensor.verdict == status]:
            sections[f"Left {len(sites):,} unchanged: {reason}"] = [", ".join(truncate_list(sites))]
    for source in ("model", "log"):
        if sites := document[f"not_in_{source}"]:
            sections[f"Not in the {source}"] = [", ".join(truncate_list(sites))]
    heading = f"{format_count(len(document['edges']), 'edge')} in the denoised model"
    sections[heading] = truncate_list(map(_format_edge, document["edges"]))
    if dropped := document["dropped"]:
        heading = f"{format_count(len(dropped), 'edge')} only in the readings"
        sections[heading] = truncate_list(map(_format_edge, dropped))
    sections[f"Wrote {options.out}"] = list(_describe_output(result.cleaned, contents))
    print_sections(*(build_paragraph(heading, lines) for heading, lines in sections.items()))


def _format_correction(sensor: SensorReport) -> str:
    return (
        f"{sensor.site}: corrected for {sensor.changed_share:.2%} of the time; "
        f"{sensor.flips_read:,} flips became {sensor.flips_written:,}; "
        f"{sensor.pulses_removed:,} of {format_count(sensor.pulses_read, 'pulse')} removed; "
        f"glitches start at rate {sensor.onset:.3g} and end at rate {sensor.recovery:.3g}"
    )


def _format_edge(edge: dict[str, Any]) -> str:
    fitted = f" {edge['coupling']:+.2f}" if "coupling" in edge else ""
    as_read = f" ({edge['as_read']:+.2f} as read)" if edge["as_read"] else ""
    return f"{edge['a']} - {edge['b']}{fitted}{as_read}"


def _describe_output(cleaned: Readings, contents: Contents) -> Iterator[str]:
    yield f"{format_count(len(cleaned.times), 'row')}: each site's first state and its changes."
    if (cleaned.states == UNKNOWN).any():
        yield "A blank state is unknown, as it was in the log."
    if contents.runs > 1:
        yield "The run column numbers the runs from 1, in the order in which they were read."
    if contents.time_unit:
        yield "Times are in seconds."
    elif contents.in_utc:
        yield "Times are in UTC."
