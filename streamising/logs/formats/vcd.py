"""Value change dumps (IEEE 1364), as logic analysers and simulators write them."""

import codecs
import csv
import io
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from vcd.reader import Token, TokenKind, VCDParseError, tokenize

from streamising.errors import InputError
from streamising.logs.workspace import Workspace

_SPACED_NAME = re.compile(r"(\$var +\S+ +\d+ +\S+ +)([^\s$\[]+(?: [^\s$\[]+)+)")
_UNITS = ("s", "ms", "us", "ns", "ps", "fs", "as", "zs")
# VHDL's weak levels are states. Any other letter, such as x and z, means unknown.
_LEVELS = dict.fromkeys(b"xXzZuUwW-", "unknown") | dict(zip(b"0lL1hH", "000111", strict=True))
_BLOCK_KEYWORDS = {b"$dumpall", b"$dumpoff", b"$dumpon", b"$dumpvars", b"$end"}
_TEXT_KEYWORDS = {b"$attrbegin", b"$attrend", b"$comment", b"$date", b"$version"}
_HEADER_END = b"$enddefinitions"
_TIME = re.compile(rb"#(\d+)(\.0*)?")

_Line = tuple[int, bytes]
_Report = tuple[str, str, object]


def convert_dump(name: str, path: Path, workspace: Workspace) -> Path:
    """Return a CSV file of reports, with times in seconds. A vector's value is an integer."""
    csv_path = workspace.create_file()
    with path.open("rb") as file, csv_path.open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, lineterminator="\n")
        writer.writerow(["time (s)", "site", "state"])
        try:
            header, body = _split_header(enumerate(file, 1))
            writer.writerows(_iter_reports(body, *_parse_header(tokenize(io.BytesIO(header)))))
        except (VCDParseError, ValueError) as error:
            raise InputError(f"{name} is not a valid value change dump: {error}") from None
    return csv_path


def _split_header(lines: Iterator[_Line]) -> tuple[bytes, Iterator[_Line]]:
    """Percent-encode what the tokenizer rejects: non-ASCII text, and names such as "Channel 0"."""
    header = []
    for number, line in lines:
        start, keyword, rest = line.removeprefix(codecs.BOM_UTF8).partition(_HEADER_END)
        text = quote(start, safe=string.printable)
        header.append(_SPACED_NAME.sub(lambda m: m[1] + m[2].replace(" ", "%20"), text))
        if keyword:
            return "".join(header).encode(), chain([(number, rest)], lines)
    raise ValueError("it has no $enddefinitions.")


def _parse_header(tokens: Iterable[Token]) -> tuple[dict[bytes, str], int, int]:
    """Return the name of each identifier code, and the seconds per tick as a fraction."""
    scopes: list[str] = []
    names: dict[bytes, str] = {}  # further declarations of a code are aliases
    magnitude = ticks_per_second = 1
    for token in tokens:
        kind = token.kind
        data: Any = token.data
        if kind is TokenKind.VAR:
            is_vector = isinstance(data.bit_index, tuple)
            reference = data.reference if is_vector else data.ref_str
            names.setdefault(data.id_code.encode(), "\0".join([*scopes, reference]))
        elif kind is TokenKind.SCOPE:
            scopes.append(data.ident)
        elif kind is TokenKind.UPSCOPE:
            del scopes[-1:]
        elif kind is TokenKind.TIMESCALE:
            magnitude, ticks_per_second = data.magnitude, 1000 ** _UNITS.index(data.unit.value)
        elif kind.name.startswith("CHANGE"):
            raise ValueError(f"line {token.span.start.line} has a change before $enddefinitions.")
    return _shorten_names(names), magnitude, ticks_per_second


def _iter_reports(
    lines: Iterable[_Line], names: dict[bytes, str], magnitude: int, ticks_per_second: int
) -> Iterator[_Report]:
    """Parse the changes by words. The tokenizer reads by characters, which is much slower."""
    seconds, number, is_in_text = "0.0", 0, False
    value: object = None  # of a vector, real or string, whose identifier code is the next word
    try:
        for number, line in lines:  # noqa: B007 (used in the error message)
            for word in line.split():
                if is_in_text:
                    is_in_text = not word.endswith(b"$end")
                elif value is not None:
                    yield seconds, names[word], value
                    value = None
                elif word[0] in _LEVELS:
                    yield seconds, names[word[1:]], _LEVELS[word[0]]
                elif time := _TIME.fullmatch(word):
                    seconds = repr(int(time[1]) * magnitude / ticks_per_second)
                elif word in _TEXT_KEYWORDS:
                    is_in_text = True
                elif word not in _BLOCK_KEYWORDS:
                    value = _parse_value(word)
    except KeyError:
        raise ValueError(f"line {number} has an undeclared identifier code.") from None
    except (ValueError, OverflowError):
        raise ValueError(f"line {number} has an invalid time, value or keyword.") from None
    if value is not None or is_in_text:
        raise ValueError(f"line {number} is incomplete.")


def _parse_value(word: bytes) -> object:
    kind, text = word[:1].lower(), word[1:]
    if kind == b"r":
        return float(text)
    if kind == b"s":
        return text.decode()
    if kind != b"b" or not _LEVELS.keys() >= set(text):
        raise ValueError(word)
    if text.strip(b"01"):
        return _LEVELS[text[0]] if len(text) == 1 else "unknown"
    return int(text or b"0", 2)


def _shorten_names(paths: dict[bytes, str]) -> dict[bytes, str]:
    """Remove the scopes that all variables share, and number variables with equal names."""
    parts = {code: path.split("\0") for code, path in paths.items()}
    while (
        parts
        and all(len(p) > 1 for p in parts.values())
        and len({p[0] for p in parts.values()}) == 1
    ):
        parts = {code: path[1:] for code, path in parts.items()}
    codes_by_name = defaultdict(list)
    for code, path in parts.items():
        codes_by_name[unquote(".".join(path))].append(code)
    return {
        code: f"{name} ({number})" if len(codes) > 1 else name
        for name, codes in codes_by_name.items()
        for number, code in enumerate(codes, 1)
    }
