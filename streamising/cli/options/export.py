"""The ``--export`` option of the commands that produce a graph."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from streamising.cli.options.paths import check_output_conflicts
from streamising.errors import InputError
from streamising.exports.files import EXTENSIONS, check_export, export_graph

if TYPE_CHECKING:
    from streamising.results.graph import Graph


def add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("exports").add_argument(
        "--export",
        type=Path,
        action="append",
        metavar="FILE",
        help=f"write the final graph as {', '.join(EXTENSIONS)}; may be repeated",
    )


def check_exports(options: argparse.Namespace) -> None:
    """Validate the export paths before learning starts. None may be another option's file."""
    for path in options.export or ():
        check_export(path)
    check_output_conflicts(options, "export")


def write_exports(graph: "Graph", options: argparse.Namespace) -> None:
    """Write every export that succeeds, then raise one InputError for all that failed."""
    failures = []
    for path in options.export or ():
        try:
            export_graph(graph, path)
        except InputError as error:
            failures.append(f"{path} was not written. {error}")
        except OSError as error:
            failures.append(f"{path} was not written: {error.strerror}. Check the disk.")
    if failures:
        raise InputError(" ".join(failures))
