"""The file in a store that keeps the page's history across restarts."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from streamising.errors import StoreError
from streamising.estimator import Estimator
from streamising.ingest.timeline import TimeKind, Timeline
from streamising.persistence.archive import open_checkpoint, write_checkpoint
from streamising.queries.flip_log import FlipLog, Run
from streamising.web.history import LinkHistory
from streamising.web.tuning import HISTORY_WRITE_SECONDS

_FILE_NAME, _KIND = "page-history", "page history"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _StoredRun:
    number: int
    kind: TimeKind | None
    origin: float
    offset: float
    end_time: float
    end_position: int


@dataclass(frozen=True)
class _StoredHistory:
    site_names: list[str]
    history: LinkHistory
    runs: list[_StoredRun]


class HistoryFile:
    """No result depends on this file, so a failure to read or write it is only a warning."""

    def __init__(self, store_directory: Path) -> None:
        self._path, self._next_write_time = store_directory / _FILE_NAME, 0.0

    @property
    def is_write_due(self) -> bool:
        return time.monotonic() >= self._next_write_time

    def read_history(self, estimator: Estimator) -> tuple[LinkHistory, list[Run]]:
        """Return the history and the runs, which are empty unless they belong to ``estimator``."""
        try:
            with open_checkpoint(self._path, _KIND) as checkpoint:
                stored = checkpoint.decode_section("durable", _StoredHistory)
        except FileNotFoundError:
            return LinkHistory(), []
        except (OSError, StoreError):
            _logger.warning("%s cannot be read, so the page starts a new history.", self._path)
            return LinkHistory(), []
        # The series refer to sites by index. A file can outlive the checkpoints of its store.
        if stored.site_names != [str(site) for site in estimator.sites[: len(stored.site_names)]]:
            return LinkHistory(), []
        runs = [_restore_run(run) for run in stored.runs if run.number <= estimator.counts.runs]
        return stored.history, runs

    def write_history(self, history: LinkHistory, flips: FlipLog) -> None:
        names = [str(site) for site in flips.graph.sites]
        stored = _StoredHistory(names, history, list(map(_store_run, flips.runs)))
        try:
            write_checkpoint(self._path, _KIND, stored, None, algorithm_version="")
        except StoreError:
            _logger.warning("%s could not be written. Check the free space.", self._path)
        self._next_write_time = time.monotonic() + HISTORY_WRITE_SECONDS


def _store_run(run: Run) -> _StoredRun:
    timeline = run.timeline
    times = timeline.origin, timeline.offset, timeline.now
    return _StoredRun(timeline.run_count, timeline.kind, *times, run.end_position)


def _restore_run(run: _StoredRun) -> Run:
    timeline = Timeline(
        run.kind, origin=run.origin, offset=run.offset, now=run.end_time, run_count=run.number
    )
    return Run(timeline, run.end_position)
