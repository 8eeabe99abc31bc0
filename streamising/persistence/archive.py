"""The checkpoint file: a NumPy .npz archive of msgpack sections and their large arrays.

It contains no pickles, so reading one executes nothing.
"""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamising.errors import StoreError

OLDEST_FORMAT_VERSION, FORMAT_VERSION = 3, 4
# Smaller arrays are embedded in the msgpack, because each site can have several.
_MIN_ARRAY_FILE_BYTES = 1 << 16

Section = TypeVar("Section")


class DamagedCheckpointError(StoreError):
    """A checkpoint fails its checksums or does not match its schema."""


def write_checkpoint(
    path: Path, kind: str, durable: object, cache: object, algorithm_version: str
) -> None:
    """Replace ``path`` atomically. A large array that both sections contain is written once."""
    members: dict[str, Any] = {"algorithm_version": algorithm_version}
    array_names: dict[int, str] = {}

    def encode_array(value: Any) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value.nbytes < _MIN_ARRAY_FILE_BYTES:
            return [value.dtype.str, value.shape, value.tobytes()]
        name = array_names.setdefault(id(value), f"array{len(array_names)}")
        members[name] = value
        return name

    for name, section in (("durable", durable), ("cache", cache)):
        members[name] = np.frombuffer(msgspec.msgpack.encode(section, enc_hook=encode_array), "u1")
    draft_path = path.with_name(path.name + ".draft")
    try:
        with draft_path.open("wb") as file:
            np.savez(file, version=FORMAT_VERSION, kind=kind, **members)
            file.flush()
            os.fsync(file.fileno())
        draft_path.replace(path)
        sync_directory(path.parent)
    except OSError as error:
        raise StoreError(
            f"{path} could not be written ({error.strerror}). The previous checkpoint is intact. "
            "Check the directory, its permissions and its free space."
        ) from None
    finally:
        draft_path.unlink(missing_ok=True)


def sync_directory(directory: Path) -> None:
    """Make new file names survive a power failure. Windows neither needs nor allows this."""
    if os.name != "nt":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Checkpoint:
    """An open checkpoint file."""

    def __init__(self, archive: np.lib.npyio.NpzFile) -> None:
        self._archive, self._arrays = archive, dict[str, NDArray[Any]]()
        self.format_version = int(archive["version"])

    @property
    def algorithm_version(self) -> str | None:
        return str(self._archive["algorithm_version"]) if self.format_version > 3 else None

    def decode_section(self, name: str, schema: type[Section]) -> Section:
        data = self._archive[name].data
        return msgspec.msgpack.decode(data, type=schema, dec_hook=self._decode_array)

    def _decode_array(self, _: type, stored: Any) -> NDArray[Any]:
        if not isinstance(stored, str):
            dtype, shape, data = stored
            return np.frombuffer(data, dtype).reshape(shape).copy()
        if stored not in self._arrays:
            self._arrays[stored] = self._archive[stored]
        return self._arrays[stored]


@contextmanager
def open_checkpoint(path: Path, kind: str) -> Iterator[Checkpoint]:
    """Verify the file. Decoding errors inside the context raise ``DamagedCheckpointError``."""
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            if archive.zip and (name := archive.zip.testzip()):
                raise ValueError(f"{name} fails its checksum")
            _validate_header(path, int(archive["version"]), str(archive["kind"]), kind)
            yield Checkpoint(archive)
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
            raise DamagedCheckpointError(
                f"{path} is damaged, or is not a checkpoint ({error}). Restore it from a backup."
            ) from None


def _validate_header(path: Path, version: int, kind: str, expected_kind: str) -> None:
    if not OLDEST_FORMAT_VERSION <= version <= FORMAT_VERSION:
        remedy = "Upgrade streamising." if version > FORMAT_VERSION else "Replay the log instead."
        raise StoreError(
            f"{path} has format version {version}, and this streamising reads versions "
            f"{OLDEST_FORMAT_VERSION} to {FORMAT_VERSION}. {remedy}"
        )
    if kind != expected_kind:
        raise StoreError(
            f"{path} contains a saved {kind}, not a saved {expected_kind}. Use Estimator.load for "
            "a file from Estimator.save, and streamising.live.read_store for a store's directory."
        )
