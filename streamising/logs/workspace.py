"""The database of one reader, with a private temporary directory for copies and spilled data."""

import gzip
import os
import shutil
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory, mkstemp
from typing import BinaryIO

import duckdb

from streamising.errors import InputError, LimitError
from streamising.logs.sql import quote
from streamising.logs.tuning import MAX_EXPANSION, MEMORY_MB_PER_THREAD, MIN_EXPANSION_LIMIT_BYTES
from streamising.numerics.threads import get_thread_count


class Workspace:
    def __init__(self, memory_mb: int) -> None:
        self._directory = TemporaryDirectory(prefix="streamising-")
        self.database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "memory_limit": f"{memory_mb}MB",
                "threads": max(1, min(get_thread_count(), memory_mb // MEMORY_MB_PER_THREAD)),
            }
        )
        self.database.execute(
            f"SET temp_directory = {quote(str(Path(self._directory.name, 'spill')))};"
            "SET enable_progress_bar = false; SET TimeZone = 'UTC';"
        )

    def create_file(self, suffix: str = "") -> Path:
        descriptor, name = mkstemp(suffix, dir=self._directory.name)
        os.close(descriptor)
        return Path(name)

    def spool_stream(self, stream: BinaryIO, suffix: str) -> Path:
        """Copy ``stream`` to a file, which can be read more than once."""
        path = self.create_file(suffix)
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def decompress_file(self, name: str, path: Path) -> Path:
        """Return a copy of a gzip file's content, which DuckDB can scan on several threads."""
        copy_path = self.create_file()
        try:
            with gzip.open(path) as stream, copy_path.open("wb") as copy:
                while chunk := stream.read(2**20):
                    check_expansion(name, path, stream.tell())
                    copy.write(chunk)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} cannot be read as gzip ({error}). Copy it again.") from None
        return copy_path

    def transcode_file(self, name: str, path: Path, encoding: str) -> Path:
        """Return a UTF-8 copy with uniform line endings. DuckDB supports few other encodings."""
        copy_path = self.create_file()
        try:
            with (
                path.open(encoding=encoding) as text,
                copy_path.open("w", encoding="utf-8") as copy,
            ):
                shutil.copyfileobj(text, copy)
        except UnicodeError as error:
            raise InputError(
                f"{name} cannot be read as {encoding} text ({error}). Specify its encoding with "
                "--encoding: Windows uses cp1252 for western languages, and utf-16 for Unicode."
            ) from None
        return copy_path

    def close(self) -> None:
        self.database.close()
        self._directory.cleanup()


def check_expansion(name: str, path: Path, expanded_size: int) -> None:
    """Reject a compressed file whose content is implausibly large, before it fills the disk."""
    if expanded_size > max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise LimitError(
            f"{name} expands to more than the limit of {MAX_EXPANSION} times its size. If it "
            "really is a log, decompress it or convert it to CSV first."
        )
