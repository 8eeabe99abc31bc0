"""Each link's estimate, interval and evidence over time, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Ints, Singles
from streamising.ingest.timeline import read_time
from streamising.results.graph import Graph
from streamising.web import series, tuning
from streamising.web.encoding import Document, encode_time, round_number


@dataclass(frozen=True)
class _GraphSnapshot:
    seconds: float
    time: float | str
    """As ``encode_time`` returns it."""
    flip_count: int
    keys: Ints
    rows: Singles
    """One row of ``VALUE_FIELDS`` for each series key."""


@dataclass(frozen=True)
class _ChangeMark:
    key: int
    seconds: float
    """The estimated time of the change."""
    flip_count: int
    """That of the first snapshot after its detection."""


@dataclass(frozen=True)
class LinkHistory:
    """Immutable, so that the server thread can read it without a lock."""

    snapshots: tuple[_GraphSnapshot, ...] = ()
    changes: tuple[_ChangeMark, ...] = ()

    def with_decision(self, graph: Graph, flip_count: int) -> "LinkHistory":
        """Return a copy that ends with ``graph``. If full, evict where snapshots are densest."""
        if graph.time is None:
            return self
        # Of two triggers with the same transitions, the stronger comes first.
        points_by_key: dict[int, series.SeriesPoint] = {}
        for point in series.iter_series_points(graph):
            points_by_key.setdefault(point.key, point)
        points = points_by_key.values()
        keys = np.array([point.key for point in points], np.int64)
        rows = np.array([point[2:] for point in points]).reshape(-1, len(series.VALUE_FIELDS))
        times = read_time(graph.time)[0], encode_time(graph.time)
        with np.errstate(over="ignore"):
            newest = _GraphSnapshot(*times, flip_count, keys, rows.astype(np.float32))
        snapshots = [*(old for old in self.snapshots if old.flip_count < flip_count), newest]
        while _exceeds_limit(snapshots):
            flip_counts = np.array([snapshot.flip_count for snapshot in snapshots])
            del snapshots[1 + int(np.argmin(flip_counts[2:] - flip_counts[:-2]))]
        return LinkHistory(tuple(snapshots), tuple(self._iter_changes(graph, flip_count)))

    def _iter_changes(self, graph: Graph, flip_count: int) -> Iterator[_ChangeMark]:
        indices = series.index_sites(graph.sites)
        known_marks = {(mark.key, mark.seconds): mark for mark in self.changes}
        for event in graph.events:
            if event.change and event.a is not None and event.b is not None:
                key = series.encode_change_key(indices[event.a], indices[event.b], event.change)
                seconds = read_time(event.change.since)[0]
                yield known_marks.get((key, seconds)) or _ChangeMark(key, seconds, flip_count)

    def to_document(self, pair: tuple[int, int] | None = None) -> Document:
        """Return the series of ``pair``, or of all pairs. A point starts with a snapshot index."""
        points_by_key, snapshots = defaultdict(list), []
        for index, snapshot in enumerate(self.snapshots):
            selection = slice(None) if pair is None else series.match_pair(snapshot.keys, pair)
            keys, rows = snapshot.keys[selection].tolist(), snapshot.rows[selection].tolist()
            for key, row in zip(keys, rows, strict=True):
                points_by_key[key].append([index, *map(round_number, row)])
            times = {"seconds": snapshot.seconds, "time": snapshot.time}
            snapshots.append({**times, "flipCount": snapshot.flip_count})
        changes_by_key, documents = defaultdict(list), defaultdict(list)
        for mark in self.changes:
            changes_by_key[mark.key].append({"seconds": mark.seconds, "flipCount": mark.flip_count})
        for key, points in points_by_key.items():
            a, b, unit, trigger_code = series.decode_series_key(key)
            document = {"key": key, "a": a, "b": b, "unit": unit, "triggerCode": trigger_code}
            document |= {"points": points, "changes": changes_by_key[key]}
            documents[series.format_pair_key(a, b)].append(document)
        return {"snapshots": snapshots, "series": documents}


def _exceeds_limit(snapshots: list[_GraphSnapshot]) -> bool:
    is_over_budget = sum(len(snapshot.keys) for snapshot in snapshots) > tuning.MAX_HISTORY_ROWS
    return len(snapshots) > (tuning.MIN_SNAPSHOTS if is_over_budget else tuning.MAX_SNAPSHOTS)
