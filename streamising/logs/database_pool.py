"""Reuse of an idle DuckDB instance. Starting one takes longer than reading a small log."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from streamising.logs.sql import Database, fetch_row, quote
from streamising.logs.tuning import MAX_IDLE_DATABASE_BYTES, MEMORY_MB_PER_THREAD
from streamising.numerics.threads import get_thread_count

_idle_instances: list[Database] = []


def _close_idle_instances() -> None:
    with suppress(IndexError):
        while True:
            _idle_instances.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle_instances)  # the child would lack their threads


@contextmanager
def open_database(memory_mb: int, spill_directory: Path) -> Iterator[Database]:
    """Yield a connection to an empty database, in an instance that no other reader is using."""
    try:
        instance = _idle_instances.pop()
    except IndexError:
        instance = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    thread_count = max(1, min(get_thread_count(), memory_mb // MEMORY_MB_PER_THREAD))
    try:
        with instance.cursor() as database:
            database.execute(f"""
                SET memory_limit = '{memory_mb}MB'; SET threads = {thread_count};
                SET temp_directory = {quote(str(spill_directory))};
                SET enable_external_file_cache = true; SET enable_progress_bar = false;
                SET TimeZone = 'UTC'; ATTACH ':memory:' AS log; USE log""")
            yield database
        # Memory returns to the system only on closing, and a spill fixes the directory for good.
        [used_bytes] = fetch_row(instance, "SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
        if used_bytes <= MAX_IDLE_DATABASE_BYTES and not spill_directory.exists():
            # Disabling the cache empties it, so that a file that is later rewritten is reread.
            instance.execute("DETACH log; SET enable_external_file_cache = false")
            _close_idle_instances()
            _idle_instances.append(instance)
            return
    except BaseException:
        instance.close()
        raise
    instance.close()
