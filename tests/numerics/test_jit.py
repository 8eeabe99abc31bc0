"""Compilation on first use, and invalidation of the cache of compiled code."""

import collections
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from numba import njit

import streamising
from streamising.numerics.jit import inner_kernel
from streamising.numerics.precompile import SIGNATURES_PATH, decode_type
from streamising.numerics.references import to_reference

PROGRAM = """
import numpy as np
from streamising.ingest.validation import read_states
print(read_states(np.array([np.nan])).item())
"""


def test_an_installation_with_no_writable_cache_directory_compiles_in_memory(tmp_path):
    package = tmp_path / "streamising"
    shutil.copytree(streamising.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the position of a directory also stops root, which ignores permissions.
    for path in [*package.rglob("__init__.py"), tmp_path / "home"]:
        path.with_name("__pycache__").touch()
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "__pycache__"))
    environment = os.environ | unwritable | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", PROGRAM], check=True, **options)
    assert result.stdout.strip() == "2"
    assert "Set NUMBA_CACHE_DIR" in result.stderr


def test_compilation_is_logged_and_repeated_when_an_imported_module_changes(tmp_path):
    package = tmp_path / "streamising"
    shutil.copytree(streamising.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))

    def run_program():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, "-c", PROGRAM], check=True, **options)
        return result.stdout.strip(), "Compiling numerical code" in result.stderr

    assert [run_program(), run_program()] == [("2", True), ("2", False)]
    path = package / "common" / "states.py"
    path.write_text(path.read_text("utf-8").replace("= 0, 1, 2", "= 0, 1, 3"), "utf-8")
    assert run_program() == ("3", True)
    # This edit changes no constant, and lies outside the kernel's own subpackage.
    path = package / "errors.py"
    path.write_text(path.read_text("utf-8") + "# edited\n", "utf-8")
    assert run_program() == ("3", True)


def test_recorded_signatures_are_those_of_the_calls():
    """If this fails, run scripts/record_signatures.py."""
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "record_signatures.py"))[
        "run_default_estimators"
    ]()
    signatures = json.loads(SIGNATURES_PATH.read_text("utf-8"))
    assert "streamising.hazard.transition_fit:fit_transition" in signatures
    for name, code in signatures.items():
        assert decode_type(code).types in resolve_name(name).signatures, name


@pytest.mark.parametrize("is_valid", [True, False])
def test_workers_compile_the_other_listed_kernels_and_may_fail(tmp_path, is_valid):
    package = tmp_path / "streamising"
    shutil.copytree(streamising.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    signatures = {
        "streamising.ingest.validation:_convert_numbers": [],
        "streamising.ingest.timeline:_find_invalid_time": ["float64 1 C", "float64"][
            : 1 + is_valid
        ],
    }
    (package / "numerics" / "signatures.json").write_text(json.dumps(signatures), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "STREAMISING_THREADS": "2"}
    environment.pop("NUMBA_CACHE_DIR", None)
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", PROGRAM], check=True, **options)
    assert result.stdout.strip() == "2"
    assert "Traceback" not in result.stderr
    assert any(package.rglob("*_find_invalid_time*.nbc")) == is_valid


def test_a_reference_has_the_fields_of_its_tuple_and_releases_them():
    Pair = collections.namedtuple("Pair", "flag values scale")

    @inner_kernel
    def create_pair(values):
        return to_reference(Pair(True, values, 0.5))

    @njit
    def sum_pair(values):
        pair = create_pair(values)
        return pair.flag * pair.values[1] * pair.scale

    values = np.array([1.0, 6.0])
    reference_count = sys.getrefcount(values)
    assert sum_pair(values) == 3.0
    assert sys.getrefcount(values) == reference_count
