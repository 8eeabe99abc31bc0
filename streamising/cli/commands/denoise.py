"""``streamising denoise``."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamising.cli.options.log import add_log_options, open_logs
from streamising.cli.options.paths import check_output_conflicts
from streamising.cli.options.values import parse_count
from streamising.cli.output.input_summary import build_reading_json
from streamising.errors import InputError
from streamising.exports.files import check_writable

if TYPE_CHECKING:
    from streamising.denoising import Denoised, Readings
    from streamising.model import IsingModel
    from streamising.results.graph import Graph

SUMMARY = "Correct the readings of glitching sensors, where their neighbours contradict them."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("logs", type=Path, nargs="+", metavar="LOG", help="as for replay; - for standard input")
    add("--out", type=Path, required=True, metavar="FILE", help="the cleaned log: CSV, or .csv.gz")
    add("--model", type=Path, metavar="MODEL.json", help="use this model; fit only what it lacks")
    add("--save-model", type=Path, metavar="MODEL.json", help="write the model and error rates")
    add("--initial", choices=["off", "unknown"], help="each site's initial state, as for replay")
    add("--json", action="store_true", help="print one JSON object instead of text")
    add("--top", type=parse_count, default=30, metavar="N", help="items per list (default: 30)")
    add_log_options(parser)


def run(options: argparse.Namespace) -> None:
    """Read the logs, write the cleaned log, and print a summary of the corrections."""
    _validate_output_paths(options)
    with open_logs(options.logs, options) as log:
        from streamising.cli.output.progress import show_progress
        from streamising.denoising import NoisyModel, Readings, denoise
        from streamising.logs import input_counts
        from streamising.model.storage import load_sensor_model, save_model

        ising, errors = load_sensor_model(options.model) if options.model else (None, None)
        model = NoisyModel(ising, errors) if ising and errors is not None else ising
        with show_progress("Denoising") as show_fraction:
            if not log.has_signs:
                raise InputError(f"Denoising needs absolute states. {log.contents.sign_advice}")
            runs = list(log.runs())
            readings, has_dates = Readings.of(*runs), runs[0][0].dtype.kind == "M"
            del runs  # readings holds a copy
            result = denoise(readings, model, progress=show_fraction)
        contents, counts = log.contents, input_counts(log, readings.estimator)
    _write_cleaned_log(options.out, result.cleaned, has_dates, contents.in_utc)
    if options.save_model:
        save_model(options.save_model, result.model.ising, result.model.errors)
    document = _build_document(result, readings.graph(), ising or result.model.ising)
    if options.json:
        print(json.dumps(document | {"input": counts, "reading": build_reading_json(contents)}))
    else:
        from streamising.cli.output.denoise import print_denoising_summary

        print_denoising_summary(options, result, document, contents, counts)


def _validate_output_paths(options: argparse.Namespace) -> None:
    """Reject unusable output paths before the fit, which may take long."""
    from streamising.logs.files import check_csv_name

    check_output_conflicts(options, "out")
    check_output_conflicts(options, "save_model")
    for path in filter(None, (options.out, options.save_model)):
        check_writable(path)
    check_csv_name(options.out)


def _write_cleaned_log(path: Path, cleaned: "Readings", has_dates: bool, in_utc: bool) -> None:
    from streamising.logs.batches import to_datetimes
    from streamising.logs.writer import write_runs

    runs = [
        (to_datetimes(times) if has_dates else times, sites.codes, states)
        for times, sites, states in map(cleaned.get_columns, cleaned.runs)
    ]
    write_runs(path, runs, cleaned.names, in_utc=in_utc)


def _build_document(result: "Denoised", graph: "Graph", model: "IsingModel") -> dict[str, Any]:
    """Build the JSON output. ``model`` is the one from --model, or else the fitted one."""
    ising, model_sites = result.model.ising, set(map(str, model.sites))
    raw_edges = {frozenset((edge.a, edge.b)): edge for edge in graph.likely}
    edges = []
    for a, b, coupling in ising.edges:
        edge = raw_edges.pop(frozenset((a, b)), None)
        edges.append({"a": a, "b": b, "coupling": coupling, "as_read": edge and edge.coupling})
    return {
        "edges": edges,
        "dropped": [{"a": e.a, "b": e.b, "as_read": e.coupling} for e in raw_edges.values()],
        "fields": dict(zip(ising.sites, ising.fields.tolist(), strict=True)),
        "clocks": dict(zip(ising.sites, ising.clocks.tolist(), strict=True)),
        "dynamics": type(ising.dynamics).__name__.lower(),
        "sensors": [asdict(sensor) for sensor in result.sensors],
        "not_in_model": sorted(set(ising.sites) - model_sites, key=str),
        "not_in_log": sorted(model_sites - set(ising.sites)),
        "rows_written": len(result.cleaned.times),
    }
