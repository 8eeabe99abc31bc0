"""Text and JSON formatting, shared by the terminal, the web page and log messages."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from streamising.common.types import EPOCH_SECONDS_RANGE, Time

SATURATED_COUPLING = 2.0
"""Two sites with this coupling already agree 98% of the time."""


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 edge" or "1,200 edges"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Sequence[object], max_count: int = 10, separator: str = ", ") -> str:
    """Return, for example, "pump, fan and 3 more"."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return separator.join(map(str, names[:max_count])) + suffix


def format_tallies(counts: Mapping[str, object]) -> str:
    """Return, for example, "late 3, wrong clock 1,200". Omit zeros and non-integer values."""
    nonzero = {key: count for key, count in counts.items() if count and isinstance(count, int)}
    return ", ".join(f"{key.replace('_', ' ')} {count:,}" for key, count in nonzero.items())


def format_time(time: Time) -> str:
    """Show an epoch time, in seconds or a smaller unit, as a local date."""
    if not isinstance(time, datetime):
        low, high = EPOCH_SECONDS_RANGE
        seconds = [time / 1000**power for power in range(4) if low < time / 1000**power < high]
        if not seconds:
            return f"time {time:.7g}"
        time = datetime.fromtimestamp(seconds[0])
    return f"{time:%Y-%m-%d %H:%M:%S}"


def format_ratio(ratio: float) -> str:
    digits = 3 if 1 < ratio < 1.25 else 2
    return f"{float(f'{ratio:.{digits}g}'):,g} times"


def to_json_value(value: object) -> object:
    """Convert ``value`` to a JSON-serializable one. Non-finite floats become ``None``."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return list(map(to_json_value, value)) if isinstance(value, tuple) else value


def to_json_attributes(record: object) -> dict[str, Any]:
    return {name: to_json_value(value) for name, value in vars(record).items()}


def format_durations(seconds: Sequence[float]) -> tuple[list[str], str]:
    """Return the durations in the unit that suits the first, and that unit.

    All have the decimals that give the first at least two significant digits.
    """
    units = (7200, 3600, "h"), (120, 60, "min"), (0.1, 1, "s"), (-math.inf, 1e-3, "ms")
    length, unit = next((length, unit) for low, length, unit in units if seconds[0] >= low)
    decimals = max(1 - math.floor(math.log10(seconds[0] / length or 1.0)), 0)
    return [f"{duration / length:,.{decimals}f}" for duration in seconds], unit


def format_elapsed(seconds: float) -> str:
    """Return, for example, "45 s", "12 min" or "28 h 33 min"."""
    if seconds < 120:
        (number,), unit = format_durations([seconds])
        return f"{number} {unit}"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"
