"""JSON whose records are nested in arrays and objects, such as the response of a history API."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from streamising.errors import InputError, LimitError
from streamising.logs.column_names import NAME_TIERS, is_time_name, normalize_column_name
from streamising.logs.tuning import MAX_NESTED_JSON_BYTES
from streamising.logs.workspace import Workspace

_Record = dict[str, Any]
_SITE_KEYS = set(chain(*NAME_TIERS["site"][:2], ["name"]))
_TIME_KEYS = set(chain(*NAME_TIERS["time"], *NAME_TIERS["start"]))
# Every record repeats the same few keys.
_normalize_key = lru_cache(normalize_column_name)


def flatten_records(name: str, path: Path, workspace: Workspace) -> Path | None:
    """Return the innermost records as JSON Lines, or None if ``path`` is not one JSON document."""
    if path.stat().st_size > MAX_NESTED_JSON_BYTES:
        raise LimitError(
            f"{name} is not a sequence of flat records with a time, and other JSON is limited to "
            f"{MAX_NESTED_JSON_BYTES:,} bytes. Convert it to JSON Lines, or select its columns."
        )
    try:
        records = list(_iter_records(msgspec.json.decode(path.read_bytes()), {}))
        lines = msgspec.json.Encoder().encode_lines(records)
    except (msgspec.DecodeError, UnicodeError):
        return None
    except RecursionError:
        raise LimitError(f"{name} is nested too deeply to be a log.") from None
    if not records:
        raise InputError(f"{name} has no JSON objects with a time. Select its key with --time.")
    copy = workspace.create_file()
    copy.write_bytes(lines)
    return copy


def _iter_records(node: Any, site: _Record) -> Iterator[_Record]:
    """``site`` holds the name that an enclosing object, or an array's first object, gave."""
    if isinstance(node, list):
        objects = [item for item in node if isinstance(item, dict)]
        if objects and not any(map(_select_site, islice(objects, 1, None))):
            site = site | _select_site(objects[0])
        for item in node:
            if isinstance(item, dict) and _has_time_key(tuple(item)):
                yield site | item if site else item
            elif site and _is_sample(item):
                yield site | {"time": item[0], "value": item[1]}
            elif isinstance(item, list | dict):
                yield from _iter_records(item, site)
    elif isinstance(node, dict):
        children = {key: value for key, value in node.items() if isinstance(value, list | dict)}
        site = site | _select_site(node)
        if isinstance(labels := node.get("metric"), dict):  # a time series of Prometheus
            site = {"site": "/".join(map(str, labels.values()))}
        is_keyed_by_site = not site and sum(isinstance(v, list) for v in children.values()) > 1
        for key, child in children.items():
            records = _iter_records(child, site)
            if is_keyed_by_site:
                records = (r if _select_site(r) else {"site": key} | r for r in records)
            yield from records


def _is_sample(node: Any) -> bool:
    """Detect a pair of a time and a value."""
    return isinstance(node, list) and len(node) == 2 and isinstance(node[0], int | float)


def _select_site(record: _Record) -> _Record:
    return {key: value for key, value in record.items() if _normalize_key(key) in _SITE_KEYS}


@lru_cache
def _has_time_key(keys: tuple[str, ...]) -> bool:
    return any(_normalize_key(key) in _TIME_KEYS or is_time_name(key) for key in keys)
