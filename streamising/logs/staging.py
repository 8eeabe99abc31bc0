"""Loading all sources, in one pass, into the table "staged", whose rowid is the row index.

Its columns are t (the time), file, site, state, status and, where they apply, t_end, run,
quality, and the hashes key0, key1 and so on of the columns in ``Stage.key_names``.
For a Parquet file with only valid rows, "staged" is a view until the first update.
"""

from bisect import bisect_right
from collections.abc import Sequence

from streamising.errors import InputError
from streamising.logs.options import ReadingOptions, Shape
from streamising.logs.row_parser import RowParser, RowStatus, resolve_date_order
from streamising.logs.sql import Database, fetch_row, fetch_rows
from streamising.logs.table import Table
from streamising.parsing.time_units import infer_epoch_unit

IS_USED = f"status = {RowStatus.USED}"


class Stage:
    """The staged rows, and the mapping from each row to its file and line."""

    def __init__(
        self, database: Database, tables: Sequence[Table], options: ReadingOptions
    ) -> None:
        self.database, self.tables, self.options = database, tables, options
        self.name = tables[0].name + f" and {len(tables) - 1} more" * (len(tables) > 1)
        first, *others = ([t.header[k].strip() for k in t.layout.key_candidates] for t in tables)
        self.key_names = [name for name in first if all(name in names for names in others)]
        self.parsers = [RowParser(database, table, options, self.key_names) for table in tables]
        self.has_quality = any("quality" in table.layout.indices for table in tables)
        resolve_date_order(database, self.parsers)
        self.shape: Shape = tables[0].layout.shape
        self.has_runs = options.run_per_file or "run" in tables[0].layout.indices
        self.has_durations = "duration" in tables[0].layout.indices
        self.decimal_comma = all(table.decimal_comma for table in tables)
        self.run_sql = "run" if self.has_runs else "NULL::VARCHAR"
        parsers_with_times = (parser for parser in self.parsers if parser.candidate_formats)
        self.time_format = next(parsers_with_times, self.parsers[0]).time_format
        self._check_compatibility()
        can_use_view = len(tables) == 1 and not self.has_runs
        self._view = self.parsers[0].build_direct_view() if can_use_view else None
        if self._view:
            database.execute(f"CREATE VIEW staged AS {self._view.query}")
            self.row_offsets = [0, self._view.row_count]  # each file's first row, then the total
        else:
            self._copy_rows()

    def _copy_rows(self) -> None:
        self.row_offsets = [0]
        for file_index, parser in enumerate(self.parsers):
            statement = "INSERT INTO staged" if file_index else "CREATE OR REPLACE TABLE staged AS"
            with parser.table.translate_errors():
                query = parser.build_query(file_index, self.has_runs, self.has_quality)
                [(row_count,)] = self.database.execute(f"{statement} {query}").fetchall()
            self.row_offsets.append(self.row_offsets[-1] + row_count)

    @property
    def has_calendar_times(self) -> bool:
        """Whether the times are dates or epoch times, and not relative to a recording's start."""
        if self.time_format.has_dates:
            return True
        [start] = fetch_row(self.database, f"SELECT min(t) FROM staged WHERE {IS_USED}")
        return infer_epoch_unit(start) == "s"

    def drop_rows(self) -> None:
        self.database.execute(f"DROP {'VIEW' if self._view else 'TABLE'} staged")

    @property
    def key_columns(self) -> str:
        """The columns that identify a site and state at the lowest cost."""
        return self._view.key_columns if self._view else "site, state"

    @property
    def key_texts(self) -> str:
        """SQL that derives the text columns site and state from ``key_columns``."""
        return self._view.key_texts if self._view else "site, state"

    def update_rows(self, set_clause: str) -> None:
        if self._view:
            self.drop_rows()
            self._view = None
            self._copy_rows()
        self.database.execute(f"UPDATE staged SET {set_clause}")

    def _check_compatibility(self) -> None:
        def list_properties(parser: RowParser) -> list[str]:
            layout = parser.table.layout
            has_runs = "run" in layout.indices or self.options.run_per_file
            return [
                f"the shape {layout.shape!r}",
                "durations" if "duration" in layout.indices else "no durations",
                "a run column" if has_runs else "no run column",
                f"times that are {(parser if parser.candidate_formats else self).time_format.kind}",
            ]

        expected_properties = list_properties(self.parsers[0])
        for parser in self.parsers[1:]:
            for expected, actual in zip(expected_properties, list_properties(parser), strict=True):
                if expected != actual:
                    raise InputError(
                        f"{self.tables[0].name} has {expected}, but {parser.table.name} has "
                        f"{actual}. Files that are read together must have the same structure."
                    )

    def _find_source_row(self, row: int) -> tuple[RowParser, int]:
        file_index = bisect_right(self.row_offsets, row) - 1
        parser = self.parsers[file_index]
        return parser, (row - self.row_offsets[file_index]) // parser.rows_per_record

    def locate_row(self, row: int) -> str:
        parser, source_row = self._find_source_row(row)
        return parser.table.locate_row(source_row)

    def set_status(self, status: RowStatus, condition: str) -> None:
        self.update_rows(f"status = {status} WHERE {IS_USED} AND ({condition})")

    def count_statuses(self) -> dict[RowStatus, int]:
        query = "SELECT status, count(*) FROM staged GROUP BY 1"
        counts = dict(fetch_rows(self.database, query))
        return {status: counts.get(status, 0) for status in RowStatus}

    def validate_rows(self) -> None:
        """Raise ``InputError`` if no row is usable, or an unreadable row may not be skipped."""
        counts = self.count_statuses()
        used_count, unreadable_count = counts[RowStatus.USED], counts[RowStatus.UNREADABLE_ROWS]
        skipped_count = unreadable_count + sum(table.rejected_row_count for table in self.tables)
        is_skippable = skipped_count <= used_count
        most_rows = f"{skipped_count:,} of {skipped_count + used_count:,} rows are unreadable."
        if unreadable_count and not (self.options.skip_unreadable and is_skippable):
            query = f"SELECT min(rowid) FROM staged WHERE status = {RowStatus.UNREADABLE_ROWS}"
            parser, row = self._find_source_row(fetch_row(self.database, query)[0])
            message = f"{parser.table.locate_row(row)}: {parser.describe_error(row)}"
            advice = f"--skip-unreadable skips such rows ({unreadable_count:,} in total)."
            raise InputError(f"{message} {advice if is_skippable else most_rows}")
        if not is_skippable:
            raise InputError(
                f"{self.name}: {most_rows} Their number of cells differs from the header's. Check "
                "the header and --delimiter."
            )
        if used_count:
            return
        if counts[RowStatus.END_BEFORE_START]:
            raise InputError(
                f"{self.name}: Every interval ends before it starts. Check --start and --end, or "
                "pass --duration if that column holds durations."
            )
        if counts[RowStatus.FILTERED_OUT]:
            raise InputError(f"{self.name}: No row matches --where. Check its values.")
        raise InputError(f"{self.name} has a header but no rows. Add a row for each report.")
