"""Check that streamising works outside the checkout, installed from a wheel and from git.

Both install the last commit, each into a new virtual environment, so this takes several minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
GIT_URL = f"git+{CHECKOUT.as_uri()}"


def run_command(*arguments: object, directory: Path) -> str:
    command = list(map(str, arguments))
    return subprocess.run(
        command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_installation(requirement: object, directory: Path) -> None:
    venv.create(directory, with_pip=True, symlinks=os.name != "nt")
    bin_directory = directory / ("Scripts" if os.name == "nt" else "bin")
    run_command(bin_directory / "pip", "install", requirement, directory=directory)
    run_command(bin_directory / "streamising", "simulate", "log.csv", directory=directory)
    replay = ["replay", "log.csv", "--truth", "log.truth.json", "--json"]
    truth = json.loads(run_command(bin_directory / "streamising", *replay, directory=directory))[
        "truth"
    ]
    if truth["missed"] or truth["false"]:
        sys.exit(f"Installed from {requirement}, streamising learned the wrong graph: {truth}")
    print(f"Installed from {requirement}: found all {truth['found']} edges.")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", GIT_URL, directory=directory)
        check_installation(next(directory.glob("*.whl")), directory / "from-wheel")
        check_installation(GIT_URL, directory / "from-git")


if __name__ == "__main__":
    main()
