"""``streamising diff``."""

import argparse
import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from streamising.cli.options.log import add_log_options
from streamising.cli.options.values import parse_count, parse_duration, parse_time
from streamising.cli.options.web import add_html_option, check_report_path
from streamising.errors import InputError

SUMMARY = "Report which couplings and triggers differ between two logs, or two periods of one."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("before", type=Path, metavar="BEFORE", help="a log, or a table with one column per site")
    add("after", type=Path, nargs="?", metavar="AFTER", help="a later log or table")
    add = parser.add_argument_group("comparison").add_argument
    add(
        "--split",
        type=parse_time,
        metavar="TIME",
        help="compare one log before this time with the rest: a number, or 2024-03-31T08:15",
    )
    add(
        "--norm",
        choices=["l1", "group", "node"],
        help="also run the direct estimator, assuming a few changed edges, changed blocks of "
        "sites, or a few rewired sites (default: only fit both and compare)",
    )
    add(
        "--group",
        action="append",
        type=_parse_group,
        metavar="NAME=SITE,SITE",
        help="a block for --norm group; * is a wildcard; may be repeated (default: group by the "
        "prefix of the site names)",
    )
    add(
        "--lambda",
        dest="strength",
        type=float,
        metavar="NUMBER",
        help="the direct estimator's penalty, in units of its noise level (default: 1)",
    )
    add("--alpha", type=float, default=0.05, help="probability of any false change (default: 0.05)")
    add(
        "--min-change",
        type=float,
        default=0.05,
        metavar="SIZE",
        help="never report a smaller change (default: 0.05)",
    )
    add("--initial", choices=["off", "unknown"], help="each site's state before its first report")
    add("--debounce", type=parse_duration, metavar="LENGTH", help="drop states shorter than this")
    add_log_options(parser)
    add = (output := parser.add_argument_group("output")).add_argument
    add("--json", action="store_true", help="print one JSON object instead of tables")
    add("--path", action="store_true", help="also show what the direct estimator selects at each λ")
    add("--top", type=parse_count, default=30, metavar="N", help="rows per table (default: 30)")
    add_html_option(output)


def _parse_group(text: str) -> tuple[str, list[str]]:
    name, _, sites = text.partition("=")
    if not (name and sites):
        raise argparse.ArgumentTypeError(f"{text!r} is not a group. Example: hall=hall/*,porch.")
    return name, [site.strip() for site in sites.split(",")]


def run(options: argparse.Namespace) -> None:
    """Read both recordings, and print their differences."""
    from streamising.cli.options.diff_input import open_recording, summarize_input
    from streamising.cli.output.progress import show_progress
    from streamising.difference import diff

    paths = [path for path in (options.before, options.after) if path]
    if (len(paths) == 2) == (options.split is not None):
        raise InputError("Pass two logs, or one log and --split TIME.")
    if list(map(str, paths)) == ["-", "-"]:
        raise InputError("Standard input can be read only once. Pass - only once.")
    if options.path and not options.norm:
        raise InputError("--path requires the direct estimator. Add --norm l1, group or node.")
    check_report_path(options)
    groups: dict[str, list[str]] = {}
    for name, sites in options.group or ():
        groups.setdefault(name, []).extend(sites)
    with ExitStack() as stack, show_progress("Comparing") as set_progress:
        recordings = [open_recording(path, options, stack) for path in paths]
        input_summaries = [summarize_input(recording) for recording in recordings]
        split = options.split
        if isinstance(split, datetime) and not split.tzinfo and options.timezone:
            split = split.replace(tzinfo=ZoneInfo(options.timezone))
        difference = diff(
            *recordings,
            split=split,
            norm=options.norm,
            groups=groups,
            strength=options.strength,
            alpha=options.alpha,
            min_change=options.min_change,
            debounce=options.debounce,
            progress=set_progress,
        )
    if options.html:
        from streamising.cli.output.diff import describe_inputs
        from streamising.web.diff_document import build_diff_document
        from streamising.web.page import write_report

        names = _label_sides([path.name for path in paths], options)
        sentences = list(describe_inputs(difference, names, input_summaries))
        write_report(
            options.html, build_diff_document(difference, names, input_summaries, sentences)
        )
    if options.json:
        print(json.dumps({**difference.to_dict(), "input": input_summaries}))
        return
    from streamising.cli.output.diff import print_difference

    names = _label_sides(list(map(str, paths)), options)
    print_difference(difference, names, input_summaries, options.top, with_path=options.path)


def _label_sides(file_names: list[str], options: argparse.Namespace) -> list[str]:
    if options.split is None:
        return file_names
    return [f"{file_names[0]} until {options.split}", f"{file_names[0]} from {options.split}"]
