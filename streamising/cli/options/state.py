"""The options that map values to states, for both logs and MQTT feeds."""

import argparse
import math
from contextlib import suppress

from streamising.parsing.states import Vocabulary


def add_state_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--on", action="append", metavar="VALUE", help="a value that means on; may be repeated")
    add("--off", action="append", metavar="VALUE", help="a value that means off; may be repeated")
    text = "an analog site is on while its value exceeds NUMBER; * in SITE is a wildcard"
    add("--threshold", action="append", type=_parse_threshold, metavar="SITE=NUMBER", help=text)


def build_vocabulary(options: argparse.Namespace) -> Vocabulary:
    on_words, off_words = tuple(options.on or ()), tuple(options.off or ())
    return Vocabulary(on_words, off_words, dict(options.threshold or ()))


def _parse_threshold(text: str) -> tuple[str, float]:
    pattern, _, number = text.rpartition("=")
    with suppress(ValueError):
        if pattern and math.isfinite(threshold := float(number)):
            return pattern, threshold
    raise argparse.ArgumentTypeError(f"{text!r} is not a threshold. Use boiler=60 or *=0.5.")
