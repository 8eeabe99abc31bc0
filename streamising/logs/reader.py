"""The log reader, which converts files, streams and data frames to batches of reports."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Self

import duckdb

from streamising.errors import InputError, LimitError
from streamising.logs.columns import Columns
from streamising.logs.contents import Contents
from streamising.logs.layouts import resolve_layout
from streamising.logs.options import INTERVAL_SHAPES, ReadingOptions
from streamising.logs.preparation import PreparedLog, prepare_log
from streamising.logs.row_parser import KEY_SEPARATOR
from streamising.logs.sources import SourceOpener
from streamising.logs.tuning import PREFETCH_BATCH_COUNT
from streamising.logs.workspace import Workspace
from streamising.numerics.threads import get_thread_count

if TYPE_CHECKING:
    from streamising.logs.batches import Batch, Run


class LogReader:
    """Reads a log run by run, in time order. Each row is used, counted as skipped, or rejected.

    Args:
        source: A path, "-" for standard input, a binary stream, a pandas, polars or Arrow frame,
            or a list of these.
        columns: The column of each role. By default, it is detected from names and contents.
        options: The fields of ``ReadingOptions``.
    """

    def __init__(
        self,
        source: Any,
        columns: Columns = Columns(),  # noqa: B008 (frozen)
        *,
        batch_size: int = 2**17,
        **options: Any,
    ) -> None:
        config = ReadingOptions(**options)
        is_collection = isinstance(source, list | tuple | GeneratorType | map)
        sources = list(source) if is_collection else [source]
        if not sources:
            raise InputError("source is an empty list. Pass at least one log.")

        resolver = partial(resolve_layout, columns=columns, options=config)
        sheet_resolver = partial(resolver, is_one_of_several=True)
        resolver = partial(resolver, is_one_of_several=len(sources) > 1)
        self._batch_size = batch_size
        self._fraction_read = 0.0
        self._batches: Generator[Batch, None, None] | None = None
        self._workspace = Workspace(config.memory)
        # One thread does all reading, concurrently with the estimator in the caller's thread.
        self._executor = ThreadPoolExecutor(1, "streamising-reader")
        try:
            opener = SourceOpener(self._workspace, resolver, config, sheet_resolver)
            with _translate_errors():
                tables = opener.open_sources(sources)
        except BaseException:
            self.close()
            raise
        self._preparation = self._executor.submit(
            prepare_log, self._workspace, tables, columns, config, opener.skipped_sheets
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading, and remove the temporary files."""
        with suppress(duckdb.ConnectionException):  # already closed
            self._workspace.database.interrupt()
        self._executor.shutdown(cancel_futures=True)
        if self._batches:
            self._batches.close()
        self._workspace.close()

    @property
    def _prepared(self) -> PreparedLog:
        with _translate_errors():
            return self._preparation.result()

    @property
    def contents(self) -> Contents:
        """Blocks until the log has been analyzed. The "merged" count grows during iteration."""
        return self._prepared.contents

    @property
    def has_signs(self) -> bool:
        """False if on and off are arbitrary, as for toggles with unknown initial states."""
        return self.contents.has_signs

    @property
    def run_labels(self) -> list[str]:
        """The values of each run's columns, after its file's name with ``run_per_file``."""
        stage, keys = self._prepared.stage, [r.split(KEY_SEPARATOR) for r in self._prepared.runs]
        if stage.options.run_per_file:
            names = {str(table.source_index): table.name for table in stage.tables}
            keys = [[names[source_index], *values] for source_index, *values in keys]
        return ["/".join(key) for key in keys]

    @property
    def fraction_read(self) -> float:
        """The progress of the iteration, from 0 to 1."""
        return self._fraction_read

    def build_row_error(self, row: int, problem: str, error_type: type[InputError]) -> InputError:
        """Return an error that names the file and line of ``row``."""
        return error_type(f"{self._prepared.stage.locate_row(int(row))}: {problem}")

    def __iter__(self) -> Iterator["Batch"]:
        # Imported here so that the slow import of Numba overlaps with the analysis of the log.
        from streamising.logs.batches import iter_batches

        contents, submit = self.contents, self._executor.submit
        if self._batches:  # the database streams one result at a time
            submit(self._batches.close)
        batches = self._batches = iter_batches(self._prepared, self._batch_size)
        futures = deque(submit(next, batches, None) for _ in range(PREFETCH_BATCH_COUNT))
        reports_per_row, report_count = 2 if contents.shape in INTERVAL_SHAPES else 1, 0
        with _translate_errors():
            while batch := futures.popleft().result():
                futures.append(submit(next, batches, None))
                if get_thread_count() == 1:  # reading must not overlap with the caller's work
                    wait(futures)
                report_count += len(batch.rows)
                self._fraction_read = min(1, report_count / (reports_per_row * contents.used))
                yield batch
        self._fraction_read = 1.0

    def runs(self) -> Iterator["Run"]:
        """Yield the times, sites and states of each complete run."""
        from streamising.logs.batches import iter_runs

        return iter_runs(self)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\n")[0]
        if "Out of Memory" in cause or "No space left" in cause:
            raise LimitError(
                "There is not enough memory or disk space to read the log. Raise --memory, or set "
                "TMPDIR to a directory on a larger disk."
            ) from error
        if isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
            problem = "The log has a time, duration or value that is outside the supported range."
            raise InputError(f"{problem} Check --time-unit and --duration-unit.") from error
        raise
