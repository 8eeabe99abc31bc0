"""Run streamising's example, checks or benchmark, on a machine that has only Python.

The first use creates a virtual environment in the checkout's .venv and installs the project there.
"""

from __future__ import annotations  # lets an old Python reach the version check

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
ENVIRONMENT = CHECKOUT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_python(*arguments: object, directory: Path | str) -> None:
    subprocess.run([str(PYTHON), *map(str, arguments)], cwd=directory, check=True)


def run_module(*arguments: object, directory: Path | str = CHECKOUT) -> None:
    run_python("-m", *arguments, directory=directory)


def install(extra: str = "") -> None:
    """Install the project unless it is installed for this pyproject.toml and checkout path."""
    expected_hash = hashlib.sha256((CHECKOUT / "pyproject.toml").read_bytes() + bytes(CHECKOUT))
    # Written last, so that an interrupted installation is retried.
    stamp_path = ENVIRONMENT / f"installed-{extra or 'base'}"
    if (
        PYTHON.exists()
        and stamp_path.exists()
        and stamp_path.read_text() == expected_hash.hexdigest()
    ):
        return
    print(f"Installing streamising in {ENVIRONMENT}", file=sys.stderr)
    if not (PYTHON.exists() and any(ENVIRONMENT.glob("installed-*"))):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    target = f".[{extra}]" if extra else "."
    run_module("pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target)
    stamp_path.write_text(expected_hash.hexdigest())


def run_demo(demo_options: list[str]) -> None:
    """watch a simulated system live through a built-in broker, and compare with the truth"""
    install()
    run_module("streamising", "demo", *demo_options)


def run_example(replay_options: list[str]) -> None:
    """simulate a system, learn its graph from the log, and compare with the truth"""
    install()
    simulate = ["simulate", "log.csv", "--sites", "12", "--mixed-signs", "--duration", "10000"]
    replay = ["replay", "log.csv", "--truth", "log.truth.json", *replay_options]
    with tempfile.TemporaryDirectory() as directory:
        for command in (simulate, replay):
            print("\n$ streamising", *command, file=sys.stderr)
            run_module("streamising", *command, directory=directory)


def run_tests(pytest_options: list[str]) -> None:
    """run the tests; further arguments go to pytest"""
    install("test")
    run_module("pytest", *pytest_options)


def run_lint(ruff_options: list[str]) -> None:
    """check style with ruff, types with mypy, and package layers with import-linter"""
    install("lint")
    run_module("ruff", "check", *ruff_options, ".")
    run_module("ruff", "format", "--check", ".")
    run_module("mypy")
    subprocess.run([PYTHON.with_name("lint-imports")], cwd=CHECKOUT, check=True)


def run_benchmark(benchmark_options: list[str]) -> None:
    """time every feature, and the peers; select GROUP or GROUP:CASE, or use --list"""
    install("benchmark")
    run_python(CHECKOUT / "scripts" / "benchmark", *benchmark_options, directory=Path.cwd())


JOBS = {
    "demo": run_demo,
    "example": run_example,
    "test": run_tests,
    "lint": run_lint,
    "benchmark": run_benchmark,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="JOB")
    for name, job in JOBS.items():
        subparsers.add_parser(name, help=job.__doc__).set_defaults(job=job)
    options, extra_arguments = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may start this script)
        parser.error(f"this is Python {sys.version.split()[0]}; run it with 3.11 or later")
    try:
        options.job(extra_arguments)
    except subprocess.CalledProcessError as error:
        return error.returncode  # the subprocess has already printed its error
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
