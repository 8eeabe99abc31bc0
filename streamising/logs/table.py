"""The base class of all sources: a table that DuckDB can scan."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb

from streamising.errors import InputError
from streamising.logs.column_names import parse_unit
from streamising.logs.columns import HeaderError, Layout, LayoutResolver
from streamising.logs.sample import Rows, Sample
from streamising.logs.sql import Database, fetch_rows, quote
from streamising.logs.tuning import SAMPLE_CELL_COUNT, SAMPLE_ROW_COUNT


class ShortRowError(InputError):
    """A row has fewer cells than the header. Retry after ``Table.allow_short_rows``."""


class Table:
    name: str  # for messages
    header: list[str]
    types: list[str]  # DuckDB type names
    layout: Layout
    sql: str  # for a FROM clause; the columns are c0, c1 and so on
    format_name = "a table"  # for messages
    source_index = 0  # the sections of one file share it
    site_name = ""  # the site of all rows, if the layout has no site column
    stored_units: Mapping[str, str] = {}  # by column name, the units that the schema gives
    is_ragged_sql = "false"  # whether a row has the wrong number of cells
    row_number_sql: str | None = None  # set if the source has row numbers and is cheap to rescan
    decimal_comma = True
    lines_above_header = 0
    comment_line_count = 0  # comments and repeated headers between the rows
    rejected_row_count = 0  # ragged rows that ``sql`` omits because of --skip-unreadable

    def select_text(self, index: int) -> str:
        """Return SQL for column ``index`` as text, which is never NULL."""
        return f"coalesce(c{index}::VARCHAR, '')"

    def get_unit(self, index: int) -> str | None:
        """Return the time unit that the schema or the name of a column gives."""
        return self.stored_units.get(self.header[index]) or parse_unit(self.header[index])

    def list_unused_columns(self) -> list[str]:
        used = {index for index, *_ in self.layout.filters}
        used.update(self.layout.date_indices.values(), *self.layout.indices.values())
        names = (cell.strip() for index, cell in enumerate(self.header) if index not in used)
        return list(filter(None, names))

    def allow_short_rows(self) -> None:
        """Require only the cells that the layout uses. Only text sources have short rows."""

    def locate_row(self, row: int) -> str:
        """Return the location of the zero-based ``row``, for error messages."""
        return f"{self.name}, row {row + 1}"

    def resolve_layout(self, database: Database, resolver: LayoutResolver, stride: int = 1) -> None:
        """Set the layout, from a sample of every ``stride``-th row."""

        def load_rows() -> Rows:
            cells = ", ".join(map(self.select_text, range(len(self.header))))
            condition = f"QUALIFY (row_number() OVER () // 8) % {stride} = 0" * (stride > 1)
            query = f"SELECT {cells} FROM {self.sql} {condition} LIMIT {self._sample_size}"
            with self.translate_errors():
                return fetch_rows(database, query)

        try:
            self.layout = resolver(self.header, Sample(load_rows))
        except HeaderError as error:
            raise InputError(f"{self.name}: {error}") from None

    def confirm_layout(self, database: Database, resolver: LayoutResolver) -> None:
        """Judge a provisional layout by rows from the whole table, which may be sorted by site."""
        if self.layout.is_provisional:
            self.allow_short_rows()
            with self.translate_errors():
                [(row_count,)] = fetch_rows(database, f"SELECT count(*) FROM {self.sql}")
            if row_count > self._sample_size:
                self.resolve_layout(database, resolver, -(-row_count // self._sample_size))

    @property
    def _sample_size(self) -> int:
        return get_sample_size(len(self.header))

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Replace parser errors, which describe DuckDB's options and functions."""
        try:
            yield
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except (duckdb.Error, OSError, UnicodeError) as error:
            if (isinstance(error, OSError) and error.errno) or "No space left" in str(error):
                raise
            raise self._build_error(str(error)) from error

    def _build_error(self, message: str) -> InputError:
        match = re.search(r"(?i)\b(line|record/value):? (\d+)", message)
        location = (
            f" at or before {'line' if match[1].lower() == 'line' else 'record'} {match[2]}"
            if match
            else ""
        )
        return InputError(
            f"{self.name} cannot be read as {self.format_name}: it is incomplete or malformed"
            f"{location}. Save or copy it again, or check --format and --encoding."
        )


def get_sample_size(column_count: int) -> int:
    return max(16, min(SAMPLE_ROW_COUNT, SAMPLE_CELL_COUNT // max(1, column_count)))


def build_file_argument(path: Path) -> str:
    """Prevent DuckDB from expanding ``path`` as a glob, or reading directories a=1 as columns."""
    return f"{quote(glob.escape(str(path.absolute())))}, hive_partitioning = false"
