"""The options of every command that runs an estimator."""

import argparse
import logging
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamising.cli.options.values import parse_byte_count, parse_count, parse_duration

if TYPE_CHECKING:
    from streamising.cluster import Cluster

_SETTING_NAMES = (
    *("window", "alpha", "method", "statistic", "span", "initial", "debounce", "min_coupling"),
    *("max_flips", "max_sites", "context", "pair_memory"),
)


def add_estimator_options(parser: argparse.ArgumentParser) -> None:
    """Add the learning options. An omitted option keeps the estimator's default."""
    group = parser.add_argument_group("learning")
    group.add_argument(
        "--window",
        type=parse_duration,
        metavar="LENGTH",
        help="learn from a sliding window: 500 in the data's time unit, or 90s, 15m, 2h, 7d if "
        "its times are dates or seconds (default: all data)",
    )
    group.add_argument(
        "--alpha",
        type=float,
        help="the probability allowed for confirming any false edge per window (default: 0.05)",
    )
    group.add_argument(
        "--method",
        choices=["likelihood", "cycles", "both"],
        help="likelihood needs the fewest flips; cycles assumes no form for the flip rates; both "
        "checks the first against the second (default: likelihood for replay, both when live)",
    )
    group.add_argument(
        "--statistic",
        choices=["s2", "degree5", "degree8", "degree8-grid"],
        help="the cycle statistic (default: s2)",
    )
    group.add_argument(
        "--span",
        type=parse_duration,
        metavar="LENGTH",
        help="the maximum duration of a cycle pattern (default: adapts to the flip rates)",
    )
    group.add_argument(
        "--initial",
        choices=["off", "unknown"],
        help="each site's state before its first report; off suits alarms (default: off "
        "for intervals and point events, otherwise unknown)",
    )
    group.add_argument(
        "--debounce",
        type=parse_duration,
        metavar="LENGTH",
        help="drop every state that lasts less than this, such as 50ms of contact bounce",
    )
    group.add_argument(
        "--context",
        action="append",
        metavar="SITE",
        help="a site, such as a shift or mode, that explains other sites but is not modelled; "
        "* is a wildcard; may be repeated",
    )
    group.add_argument(
        "--min-coupling", type=float, metavar="SIZE", help="confirm no weaker edge (default: 0.05)"
    )
    group.add_argument(
        "--max-flips",
        type=parse_count,
        metavar="N",
        help="the number of flips to retain; older flips are evicted (default: 16777216, "
        "or 1024 for each site if that is more)",
    )
    group.add_argument(
        "--max-sites", type=parse_count, metavar="N", help="reject more sites (default: 20000)"
    )


def add_scale_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for systems with thousands of sites."""
    add = parser.add_argument_group("large systems").add_argument
    add(
        "--candidates",
        type=Path,
        metavar="FILE",
        help="test only these pairs: a table with the columns a,b that includes every true edge",
    )
    add(
        "--pair-memory",
        type=parse_byte_count,
        metavar="SIZE",
        help="memory for the scores of all pairs, summed over workers; a system that needs more is "
        "screened in blocks, which is slower (default: 2GB)",
    )
    add("--cluster", metavar="ADDRESS", help="keep those scores on this Dask scheduler's workers")


def connect_cluster(options: argparse.Namespace) -> AbstractContextManager["Cluster | None"]:
    """Return a context manager for the ``--cluster`` connection, or for None without one."""
    if not options.cluster:
        return nullcontext()
    from streamising.cluster import Cluster

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Cluster raises its own errors.
    return Cluster(options.cluster)


def build_estimator_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the Estimator keyword arguments that ``options`` specify."""
    values = vars(options)
    settings = {name: values[name] for name in _SETTING_NAMES if values.get(name) is not None}
    if values.get("candidates"):
        from streamising.logs import read_candidates

        settings["candidates"] = read_candidates(options.candidates, values.get("encoding"))
    return settings | {"initial": None} if options.initial == "unknown" else settings
