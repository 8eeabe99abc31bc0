"""Writes streamising/numerics/signatures.json. Run it after changing a kernel's argument types."""

import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

from streamising import Estimator
from streamising.model import simulate, tree
from streamising.numerics.precompile import SIGNATURES_PATH

# Their kernels also run without an estimator, when nothing else should be compiled.
INPUT_PACKAGES = ("streamising.model.", "streamising.ingest.", "streamising.numerics.")


def run_default_estimators() -> None:
    """Learn from an Ising feed, and from a trigger in ticked times."""
    pumps = np.random.default_rng(0).exponential(60, 400).cumsum().round() + 10 * np.arange(400)
    times = np.add.outer(pumps, [0, 2, 4, 6]).ravel()
    pulses = times, np.tile([0, 1], 800), np.tile([1, 1, 0, 0], 400)
    for feed in (simulate(tree(4, 0.9), 3000), pulses):
        estimator = Estimator()
        estimator.observe_many(*feed)
        estimator.flush()


def encode_type(value_type: Any) -> Any:
    """The inverse of ``decode_type``."""
    if isinstance(value_type, types.BaseTuple):
        members = [encode_type(member) for member in value_type.types]
        if not isinstance(value_type, types.BaseNamedTuple):
            return members
        tuple_class = value_type.instance_class
        return {f"{tuple_class.__module__}:{tuple_class.__name__}": members}
    if isinstance(value_type, types.Array):
        suffix = "" if value_type.mutable else " readonly"
        return f"{value_type.dtype} {value_type.ndim} {value_type.layout}{suffix}"
    return str(value_type)


def measure_cache_size(kernel: Dispatcher) -> int:
    paths = Path(kernel.stats.cache_path).glob(f"*.{kernel.py_func.__qualname__}-*.nbc")
    return max(path.stat().st_size for path in paths)


def main() -> None:
    # With a full cache, only the kernels that Python calls get a signature.
    process = multiprocessing.get_context("spawn").Process(target=run_default_estimators)
    process.start()
    process.join()
    run_default_estimators()
    kernels = {
        f"{name}:{value.__name__}": value
        for name, module in sorted(sys.modules.items())
        if name.startswith("streamising.") and not name.startswith(INPUT_PACKAGES)
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and value.__module__ == name
        if value.signatures and value.stats.cache_path
    }
    lines = [
        f'"{name}": {json.dumps([encode_type(item) for item in kernels[name].signatures[0]])}'
        for name in sorted(kernels, key=lambda name: -measure_cache_size(kernels[name]))
    ]
    SIGNATURES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
