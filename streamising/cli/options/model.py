"""The options that define the model of a simulation."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamising.cli.options.values import parse_count, parse_duration
from streamising.errors import InputError

if TYPE_CHECKING:
    from numpy.random import Generator

    from streamising.model import IsingModel, Schedule

# Applied after parsing, so that an option that would have no effect can be rejected.
_DEFAULTS = {
    "graph": "regular",
    "sites": 16,
    "degree": 3,
    "branching": 2,
    "periodic": False,
    "coupling": 0.4,
    "mixed_signs": False,
    "field": 0.0,
    "clocks": (1.0, 1.0),
    "dynamics": "glauber",
    "propose_on": 1.0,
    "propose_off": 1.0,
}
_REQUIRED_CHOICES = {
    "degree": ("graph", ["regular"]),
    "branching": ("graph", ["tree"]),
    "periodic": ("graph", ["lattice", "chain"]),
    "propose_on": ("dynamics", ["metropolis"]),
    "propose_off": ("dynamics", ["metropolis"]),
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Declare the options that describe a system."""
    group = parser.add_argument_group("a generated system", argument_default=argparse.SUPPRESS)

    def add_option(name: str, text: str, **keywords: Any) -> None:
        group.add_argument(_to_flag(name), help=f"{text} (default: {_DEFAULTS[name]})", **keywords)

    text = "graph type; regular is random, and a lattice is as square as --sites allows"
    add_option("graph", text, choices=["regular", "lattice", "chain", "tree"])
    add_option("sites", "number of sites", type=parse_count, metavar="N")
    add_option("degree", "degree of a regular graph", type=parse_count, metavar="N")
    add_option("branching", "children per parent in a tree", type=parse_count, metavar="N")
    text = "join the opposite ends of a lattice or chain"
    group.add_argument("--periodic", action="store_true", help=text)
    add_option("coupling", "coupling of every edge", type=float, metavar="A")
    group.add_argument("--mixed-signs", action="store_true", help="randomize each coupling's sign")
    add_option("field", "each site's bias towards on", type=float, metavar="H")
    text = "flip attempts per site and unit time, or a range to sample, such as 0.1:10 (default: 1)"
    group.add_argument("--clocks", type=_parse_rate_range, metavar="RATE", help=text)
    add_option("dynamics", "flip rule", choices=["glauber", "metropolis"])
    for state in ("on", "off"):
        text = f"Metropolis probability of proposing {state}"
        add_option(f"propose_{state}", text, type=float, metavar="P")
    custom_group = parser.add_argument_group("a system from a file, and changes")
    custom_group.add_argument(
        "--model", type=Path, metavar="FILE", help="a JSON model, instead of the options above"
    )
    custom_group.add_argument(
        "--change",
        nargs=4,
        action="append",
        default=[],
        metavar=("TIME", "SITE", "SITE", "COUPLING"),
        help="set one coupling from this time on; 0 removes the edge (may be repeated)",
    )


def has_model_options(options: argparse.Namespace) -> bool:
    return bool(options.model or options.change or _DEFAULTS.keys() & vars(options).keys())


def build_schedule(options: argparse.Namespace, rng: "Generator", end_time: float) -> "Schedule":
    """Build the system that ``options`` describe, for a run that lasts until ``end_time``."""
    from streamising.model import Schedule, load_model

    overrides = {name: value for name, value in vars(options).items() if name in _DEFAULTS}
    settings = _DEFAULTS | overrides
    for name in overrides:
        flag = _to_flag(name)
        if options.model:
            raise InputError(f"{flag} has no effect with --model. Set it in the model's file.")
        if name in _REQUIRED_CHOICES:
            option, allowed = _REQUIRED_CHOICES[name]
            if settings[option] not in allowed:
                raise InputError(f"{flag} needs --{option} {' or '.join(allowed)}.")
    if options.model:
        schedule = load_model(options.model)
    else:
        schedule = Schedule(_generate_model(argparse.Namespace(**settings), rng))
    changes = [_parse_change(arguments, end_time) for arguments in options.change]
    for change in sorted(changes, key=lambda change: change[0]):
        schedule = _apply_change(schedule, *change)
    return schedule


def _to_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _generate_model(settings: argparse.Namespace, rng: "Generator") -> "IsingModel":
    from dataclasses import replace

    from streamising.model import Glauber, Metropolis, lattice, random_regular, tree

    size, coupling = settings.sites, settings.coupling
    if size == 0:
        raise InputError("--sites is 0. Use 1 or more.")
    if settings.graph == "regular":
        model = random_regular(size, settings.degree, coupling, seed=rng)
    elif settings.graph == "tree":
        model = tree(size, coupling, branching=settings.branching)
    else:
        max_rows = math.isqrt(size) if settings.graph == "lattice" else 1
        rows = max(rows for rows in range(1, max_rows + 1) if size % rows == 0)
        model = lattice((rows, size // rows), coupling, periodic=settings.periodic)
    min_rate, max_rate = settings.clocks
    metropolis = Metropolis(settings.propose_on, settings.propose_off)
    return replace(
        model.with_random_signs(rng) if settings.mixed_signs else model,
        fields=settings.field,
        clocks=min_rate * (max_rate / min_rate) ** rng.random(size),
        dynamics=metropolis if settings.dynamics == "metropolis" else Glauber(),
    )


def _parse_rate_range(text: str) -> tuple[float, float]:
    min_rate, _, max_rate = text.partition(":")
    try:
        rates = float(min_rate), float(max_rate or min_rate)
    except ValueError:
        rates = math.nan, math.nan
    if not 0 < rates[0] <= rates[1] < math.inf:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a positive rate or a rising range, such as 2 or 0.1:10."
        )
    return rates


def _parse_change(arguments: list[str], end_time: float) -> tuple[float, str, str, float]:
    option_text = f"--change {' '.join(arguments)}"
    try:
        time, coupling = parse_duration(arguments[0]), float(arguments[3])
    except (argparse.ArgumentTypeError, ValueError):
        raise InputError(
            f"{option_text} cannot be read. Pass a time after 0, two sites and a coupling, as in "
            "--change 2500 0 1 0.8."
        ) from None
    if time >= end_time:
        raise InputError(f"{option_text} needs a longer --duration than {end_time:g}.")
    return time, arguments[1], arguments[2], coupling


def _apply_change(schedule: "Schedule", time: float, a: str, b: str, coupling: float) -> "Schedule":
    """Set the coupling in the model at ``time`` and in every later model."""
    from streamising.model import Schedule

    sites_by_name = {str(site): site for site in schedule.first.sites}
    ends = sites_by_name.get(a, a), sites_by_name.get(b, b)
    changes = {
        start: model.with_coupling(*ends, coupling) if start >= time else model
        for start, model in {**schedule.changes, time: schedule.at(time)}.items()
    }
    return Schedule(schedule.first, changes)
