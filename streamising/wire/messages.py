"""The two native message formats: a single report, and a columnar batch."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgpack
import numpy as np
from numpy.typing import ArrayLike

from streamising.common.states import OFF, ON, UNKNOWN
from streamising.common.types import Site, Time
from streamising.errors import InputError
from streamising.ingest.validation import State, read_state, read_states
from streamising.parsing.states import get_default_state, parse_value
from streamising.wire.events import ReportBatch
from streamising.wire.tuning import MAX_NAME_BYTES

BATCH_VERSION = 1


def plain_message(time: Time, site: Site, state: State) -> bytes:
    """Encode one report as JSON.

    >>> plain_message(12.5, "pump", True)
    b'{"time": 12.5, "site": "pump", "state": true}'
    """
    report = {
        "time": time.timestamp() if isinstance(time, datetime) else float(time),
        "site": validate_name(site.item() if isinstance(site, np.generic) else site),
        "state": {ON: True, OFF: False, UNKNOWN: None}[read_state(state)],
    }
    return json.dumps(report).encode()


def batch_message(
    producer: str,
    sequence: int,
    names: Sequence[Site],
    times: ArrayLike,
    codes: ArrayLike,
    states: ArrayLike,
) -> bytes:
    """Encode many reports as msgpack. The site of report k is ``names[codes[k]]``."""
    batch = {
        "version": BATCH_VERSION,
        "producer": producer,
        "sequence": sequence,
        "sites": list(names),
        "time": np.asarray(times, "<f8").tobytes(),
        "site": np.asarray(codes, "<u4").tobytes(),
        "state": read_states(states).tobytes(),
    }
    return bytes(msgpack.packb(batch))


def validate_name(name: object) -> Site:
    if type(name) is int and abs(name) < 1 << 63:
        return name
    if isinstance(name, str) and 0 < len(name.encode()) <= MAX_NAME_BYTES:
        return name
    raise InputError(
        f"The site {str(name)[:40]!r} is not an integer, or text of 1 to {MAX_NAME_BYTES} bytes."
    )


def parse_plain_state(site: Site, state: Any) -> int:
    is_text = isinstance(state, str)
    parsed = get_default_state(parse_value(state, decimal_comma=False)) if is_text else None
    try:
        return read_state(state if parsed is None else parsed)
    except InputError:
        raise InputError(
            f"The state {str(state)[:30]!r} of {str(site)[:60]!r} is not on, off or unknown. "
            "Map it with --on or --off, or pass a --threshold."
        ) from None


def parse_batch(batch: dict[str, Any], topic: str, reliable: bool) -> ReportBatch:
    if batch["version"] != BATCH_VERSION:
        raise InputError(f"The batch has version {batch['version']!r}, not {BATCH_VERSION}.")
    producer, sequence = str(validate_name(batch["producer"])), batch["sequence"]
    if type(sequence) is not int or not 0 <= sequence < 1 << 62:
        raise InputError(f"The sequence number {str(sequence)[:40]!r} is not a whole number.")
    if not isinstance(batch["sites"], list):
        raise InputError("The batch's sites are not a list.")
    names = list(map(validate_name, batch["sites"]))
    columns = batch["site"], batch["time"], batch["state"]
    codes, times, states = map(np.frombuffer, columns, ("<u4", "<f8", "u1"))
    if not len(codes) == len(times) == len(states) > 0:
        raise InputError("The batch's columns are empty, or differ in length.")
    if codes.max() >= len(names) or states.max() > UNKNOWN or not np.isfinite(times).all():
        raise InputError("The batch has a site code, a state or a time that is out of range.")
    origins = [topic] * len(names)
    return ReportBatch(names, origins, *columns, "stamped", reliable, producer, sequence)
