"""Checks that a command's output does not overwrite one of its other files."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from streamising.errors import InputError

_LOG_OPTIONS = "logs", "before", "after"
_ROLES = dict.fromkeys(_LOG_OPTIONS, "the log") | {
    "model": "the model",
    "save_model": "the saved model",
    "store": "the store",
    "truth": "the true model",
    "updates": "the updates",
}


def iter_other_paths(options: argparse.Namespace, output_option: str) -> Iterator[tuple[str, Path]]:
    """Yield the role and the path of each file in ``options``, except for ``output_option``."""
    for name, value in vars(options).items():
        for path in value if isinstance(value, list) else [value]:
            if name != output_option and isinstance(path, Path):
                role = _ROLES.get(name, f"the file of --{name.replace('_', '-')}")
                is_stdin = name in _LOG_OPTIONS and str(path) == "-"
                yield role, Path("/dev/stdin") if is_stdin else path


def check_output_conflicts(options: argparse.Namespace, output_option: str) -> None:
    """Raise InputError if a path of ``output_option`` is also the file of another option."""
    value = getattr(options, output_option)
    for output_path in filter(None, value if isinstance(value, list) else [value]):
        for role, path in iter_other_paths(options, output_option):
            check_no_overwrite(output_path, {role: path})


def check_no_overwrite(output_path: Path, paths_by_role: dict[str, Path | None]) -> None:
    """Raise InputError if ``output_path`` is one of the files, directly or through a link."""
    for role, path in paths_by_role.items():
        if path is not None and _is_same_file(output_path, path):
            raise InputError(f"Writing {output_path} would overwrite {role}. Choose another path.")


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
