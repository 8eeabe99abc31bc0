"""Startup times: ``--help``, and a first run that includes JIT compilation."""

import os
from pathlib import Path

from benchmark.case import Case
from benchmark.groups.replay import measure_scored_replay
from benchmark.inputs import SHORT_SYSTEM
from benchmark.log_files import LogRecipe
from benchmark.measurement import measure_command


def measure_help():
    return measure_command("--help")[0]


def measure_first_use(log):
    os.environ["NUMBA_CACHE_DIR"] = str(Path("empty-cache").resolve())
    result = measure_scored_replay(log)
    result.notes = "`replay:short` with an empty Numba cache"
    return result


CASES = {"help": Case(measure_help), "first-use": Case(measure_first_use, LogRecipe(SHORT_SYSTEM))}
