"""Parsing of the timestamps in MQTT payloads, in the configured unit, format and time zone."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgpack

from streamising.errors import InputError
from streamising.parsing.time_units import EPOCH_UNITS, get_units_per_second

_SAMPLE_TIME = datetime(2024, 11, 23, 14, 5, 6, tzinfo=UTC)
_DIGITS_ONLY_FORMAT = re.compile(r"(%[YymdjHMSf])+")
_MAX_SKEW_SECONDS = 300.0  # tolerance for clock skew and reordered messages


def read_timestamp(value: object) -> float:
    """Return a number unchanged, and a msgpack timestamp as epoch seconds."""
    if isinstance(value, msgpack.Timestamp):
        return float(value.to_unix())
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    raise InputError(f"The time {str(value)[:40]!r} is not a finite number or an ISO time.")


class TimeReader:
    """Never infers ``unit``: a feed mixes producers, and an outlier indicates a wrong clock."""

    def __init__(self, unit: str | None, time_format: str | None, zone: str | None) -> None:
        if unit is not None and unit not in EPOCH_UNITS:
            raise InputError(f"The time unit {unit!r} is not one of {', '.join(EPOCH_UNITS)}.")
        self.units_per_second, self._has_unit = get_units_per_second(unit or "s"), unit is not None
        self._format = _validate_format(time_format) if time_format else None
        self._zone = _load_zone(zone) if zone else None
        self._previous_time = -math.inf

    def read(self, value: object, arrival_time: float, is_queued: bool) -> float:
        """Return epoch seconds. A queued message may be much older than its ``arrival_time``."""
        if self._format and type(value) is int and _DIGITS_ONLY_FORMAT.fullmatch(self._format):
            value = str(value)
        if isinstance(value, str) and self._has_unit and not self._format:
            with suppress(ValueError):
                value = float(value)
        if isinstance(value, str):
            self._previous_time = self._to_epoch(self._parse_text(value), arrival_time, is_queued)
            return self._previous_time
        divisor = self.units_per_second if isinstance(value, int | float) else 1
        return read_timestamp(value) / divisor

    def _parse_text(self, text: str) -> datetime:
        try:
            if self._format:
                return datetime.strptime(text.strip(), self._format)
            return datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"The time {text[:40]!r} does not match {self._format or 'ISO 8601'!r}. "
                "Pass --time-format, or --time-unit for a number."
            ) from None

    def _to_epoch(self, time: datetime, arrival_time: float, is_queued: bool) -> float:
        if time.tzinfo:
            return time.timestamp()
        first, second = (time.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        if first >= second:
            return first
        # Daylight saving time ended, so this local time occurred twice.
        half_shift = (second - first) / 2
        if not is_queued and arrival_time < second + half_shift:
            return first if arrival_time < first + half_shift else second
        # In a backlog, only the message order distinguishes the two occurrences.
        is_second = first + _MAX_SKEW_SECONDS < self._previous_time < second + 2 * half_shift
        return second if is_second else first


def _validate_format(pattern: str) -> str:
    with suppress(ValueError, re.error):
        if datetime.strptime(_SAMPLE_TIME.strftime(pattern), pattern).date() == _SAMPLE_TIME.date():
            return pattern
    raise InputError(
        f"The time format {pattern!r} is not a strptime format with a year, a month and a day, "
        "such as '%d.%m.%Y %H:%M:%S'."
    )


def _load_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise InputError(
            f"The time zone {name!r} is unknown. Use an IANA name, such as Europe/Berlin or "
            "UTC. If the name is valid, install the tzdata package."
        ) from None
