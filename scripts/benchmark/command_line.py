"""Select the cases, run each, and print its table row."""

import argparse
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import benchmark
from benchmark import table
from benchmark.catalogue import GROUPS, OPT_IN_GROUPS
from benchmark.inputs import InputCache
from benchmark.runner import run_case


def select_cases(parser, selectors):
    selected = {}
    for selector in selectors or [group for group in GROUPS if group not in OPT_IN_GROUPS]:
        group, _, pattern = selector.partition(":")
        cases = GROUPS.get(group, {})
        matches = {name: case for name, case in cases.items() if fnmatch(name, pattern or "*")}
        if not matches:
            parser.error(f"no case matches {selector!r}; --list shows them all")
        selected.setdefault(group, {}).update(matches)
    return selected


def parse_positive_float(text):
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def build_parser():
    parser = argparse.ArgumentParser(prog="benchmark", description=benchmark.__doc__)
    add_argument = parser.add_argument
    add_argument(
        "selectors",
        nargs="*",
        metavar="GROUP[:CASE]",
        help=f"by default all but {', '.join(OPT_IN_GROUPS)}; CASE may contain the wildcard *",
    )
    add_argument("--list", action="store_true", help="list the groups and their cases")
    add_argument(
        "--scale",
        type=parse_positive_float,
        default=1.0,
        help="multiply the length of simulated inputs",
    )
    add_argument("--repeats", type=int, default=1, help="run each group this many times")
    add_argument(
        "--time-limit",
        type=parse_positive_float,
        metavar="SECONDS",
        help="override each case's timeout",
    )
    add_argument(
        "--recordings", type=Path, metavar="DIR", help="directory of the public recordings"
    )
    return parser


def main():
    parser = build_parser()
    options = parser.parse_intermixed_args()
    if options.list:
        for group, cases in GROUPS.items():
            print(f"{group}:", *cases)
        return 0
    has_failed = False
    with tempfile.TemporaryDirectory(prefix="streamising-benchmark-") as directory:
        cache = InputCache(Path(directory), options.scale, options.recordings)
        for group, cases in select_cases(parser, options.selectors).items():
            if group == "recordings" and not options.recordings:
                print("\nThe recordings are skipped. Specify their directory with --recordings.")
                continue
            print(table.format_heading(group), flush=True)
            for name, case in list(cases.items()) * options.repeats:
                result = run_case(case, cache, options.time_limit or case.timeout)
                has_failed |= result.has_failed
                print(table.format_row(name, result), flush=True)
    return int(has_failed)
