"""Opening files, directories, streams and data frames as tables."""

import codecs
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamising.errors import InputError, LimitError
from streamising.logs.columns import LayoutResolver
from streamising.logs.files import detect_format, is_compressed, is_spike_directory
from streamising.logs.melted_table import MeltedTable
from streamising.logs.options import ReadingOptions
from streamising.logs.sql import fetch_rows
from streamising.logs.table import Table
from streamising.logs.text_scan import has_mixed_line_endings, split_sections
from streamising.logs.text_table import TextTable
from streamising.logs.typed_tables import FrameTable, JsonTable, ParquetTable
from streamising.logs.workspace import Workspace


class SourceOpener:
    """Converts each source to one table, or to one for each of its sheets or sections."""

    def __init__(
        self,
        workspace: Workspace,
        resolver: LayoutResolver,
        options: ReadingOptions,
        sheet_resolver: LayoutResolver | None = None,
    ) -> None:
        """``sheet_resolver`` is for one of several sheets, each of which may be one site."""
        self._sheet_resolver = sheet_resolver or resolver
        self.skipped_sheets: list[str] = []  # sheets that hold no log
        self._workspace, self._resolver, self._options = workspace, resolver, options
        self._database = workspace.database

    def open_sources(self, sources: Sequence[Any]) -> list[Table]:
        tables: list[Table] = []
        for source, site_name in zip(sources, _name_sources(sources), strict=True):
            for sections in self._open_source(source):
                source_index = len(tables)
                for table in sections:
                    table.source_index, table.site_name = source_index, table.site_name or site_name
                    table.confirm_layout(self._database, self._resolver)
                    has_own_times = any(s.time is not None for s in table.layout.signals)
                    tables.append(MeltedTable(table) if has_own_times else table)
        return tables

    def _open_source(self, source: Any) -> list[list[Table]]:
        """Return the sections of each sheet. Only a workbook has several sheets."""
        database, resolver, options = self._database, self._resolver, self._options
        is_path = isinstance(source, str | os.PathLike)
        if not is_path and not hasattr(source, "read"):
            return [[FrameTable(database, "The data frame", source, resolver)]]
        if is_path and is_spike_directory(Path(source)):
            from streamising.logs.formats.phy import read_spikes

            return [[FrameTable(database, str(source), read_spikes(Path(source)), resolver)]]
        name, path = self._materialize_source(source)
        file_format = detect_format(path, options.format)
        if is_compressed(path):
            path = self._workspace.decompress_file(name, path)
        if not path.stat().st_size:
            raise InputError(f"{name} is empty. Add a header and rows.")
        if file_format == "parquet":
            return [[ParquetTable(database, name, path, resolver)]]
        if file_format == "workbook":
            return self._open_workbook(name, path)
        if options.encoding:
            path = self._workspace.transcode_file(name, path, options.encoding)
        if file_format == "vcd":
            from streamising.logs.formats.vcd import convert_dump

            path = convert_dump(name, path, self._workspace)
        return [
            [self._open_json(name, path)]
            if file_format == "jsonl"
            else self._open_text(name, path, resolver)
        ]

    def _materialize_source(self, source: Any) -> tuple[str, Path]:
        """Return a display name, and a regular file with the content of ``source``."""
        suffix, spool = f".{self._options.format or 'csv'}", self._workspace.spool_stream
        if hasattr(source, "read"):
            return "The stream", spool(getattr(source, "buffer", source), suffix)
        if str(source) == "-":
            return "Standard input", spool(sys.stdin.buffer, suffix)
        path = Path(source)
        if path.is_dir():
            raise InputError(f"{path} is a directory. Pass the files in it.")
        with path.open("rb") as file:
            is_scannable = path.is_file() and (is_compressed(path) or not suffix.endswith(".gz"))
            return str(path), path if is_scannable else spool(file, suffix)

    def _open_text(self, name: str, path: Path, resolver: LayoutResolver) -> list[Table]:
        workspace, arguments = self._workspace, (resolver, self._options)
        if has_mixed_line_endings(name, path):
            path = workspace.transcode_file(name, path, "utf-8")
        table = TextTable(self._database, name, path, *arguments)
        sections, comment_count = split_sections(
            name, path, table.header_index, table.get_time_name(), table.is_data_line, workspace
        )
        tables: list[Table] = [
            TextTable(self._database, name, section.path, *arguments, section.first_line_index)
            for section in sections
        ]
        tables = tables or [table]
        tables[0].comment_line_count = comment_count
        for table_section in tables:
            if self._options.skip_unreadable and isinstance(table_section, TextTable):
                table_section.skip_ragged_rows()
        return tables

    def _open_json(self, name: str, path: Path) -> Table:
        with path.open("rb") as file:
            if file.read(3) == codecs.BOM_UTF8:
                path = self._workspace.spool_stream(file, "")
        try:
            return JsonTable(self._database, name, path, self._resolver)
        except InputError:
            from streamising.logs.formats.nested_json import flatten_records

            if not (records_path := flatten_records(name, path, self._workspace)):
                raise
        return JsonTable(self._database, name, records_path, self._resolver)

    def _open_workbook(self, name: str, path: Path) -> list[list[Table]]:
        from streamising.logs.formats.workbook import convert_sheets

        sheets, errors = [], {}
        paths = dict(convert_sheets(name, path, self._options.sheet, self._workspace))
        resolver = self._sheet_resolver if len(paths) > 1 else self._resolver
        for sheet, sheet_path in paths.items():
            sheet_name = f"{name}, sheet {sheet!r}"
            try:
                sheets.append(self._open_text(sheet_name, sheet_path, resolver))
                sheets[-1][0].site_name = sheet if len(paths) > 1 else ""
            except LimitError:
                raise
            except InputError as error:
                errors[sheet_name] = sheet_path.stat().st_size, error
        if not sheets:
            empty_error = InputError(f"{name} is empty. Add a header and rows.")
            raise max(errors.values(), key=lambda item: item[0], default=(0, empty_error))[1]
        self.skipped_sheets += errors
        return sheets


def read_auxiliary_table(
    source: Any, workspace: Workspace, resolver: LayoutResolver, encoding: str | None
) -> tuple[Table, list[tuple[str, ...]]]:
    """Return a small table and its rows as text, with the columns in the order of its layout."""
    opener = SourceOpener(workspace, resolver, ReadingOptions(encoding=encoding))
    table, *other_tables = opener.open_sources([source])
    if other_tables:
        raise InputError(f"{table.name} is one of several tables. Pass a file with only one.")
    table.allow_short_rows()
    cells = [table.select_text(k) for indices in table.layout.indices.values() for k in indices]
    with table.translate_errors():
        query = f"SELECT {', '.join(cells)} FROM {table.sql}"
        return table, fetch_rows(workspace.database, query)


def _name_sources(sources: Sequence[Any]) -> list[str]:
    """Return each file's path below the directory that they share, without its extension."""
    with suppress(TypeError, ValueError):  # a source is no path, or is on another drive
        paths = [Path(source).absolute() for source in sources]
        directory = os.path.commonpath([path.parent for path in paths])
        paths = [path.with_suffix("") if is_compressed(path) else path for path in paths]
        return [path.relative_to(directory).with_suffix("").as_posix() for path in paths]
    return [str(index) for index in range(len(sources))]
