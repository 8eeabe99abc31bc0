"""Fills Numba's cache with the estimator's kernels, in several processes.

Numba compiles one function at a time in a process, and learns a signature only from a call.
``scripts/record_signatures.py`` therefore records the signatures, largest kernel first. A kernel
that is missing, or whose process fails, is compiled at its first call.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from numba import types

from streamising.numerics.threads import get_thread_count

SIGNATURES_PATH = Path(__file__).with_name("signatures.json")
# Each process takes about 350 MB, and the largest kernel is over a quarter of the work.
_MAX_PROCESS_COUNT = 4
_WORKER_CODE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_requests()"

_pending_signatures: dict[str, Any] = json.loads(SIGNATURES_PATH.read_text("utf-8"))
"""The encoded argument types of each kernel, by ``module:function``."""


def _take_signatures() -> dict[str, Any]:
    """Only the first call returns any, so a process starts workers once, and a worker never."""
    signatures = _pending_signatures.copy()
    _pending_signatures.clear()
    return signatures


def decode_type(code: Any) -> Any:
    """A list is a tuple, a dictionary is a named tuple, and ``"int64 2 C"`` is an array."""
    if isinstance(code, list):
        return types.BaseTuple.from_types([decode_type(item) for item in code])
    if isinstance(code, dict):
        ((name, members),) = code.items()
        return types.BaseTuple.from_types(list(decode_type(members)), resolve_name(name))
    name, *array = code.split()
    if not array:
        return getattr(types, name)
    return types.Array(getattr(types, name), int(array[0]), array[1], "readonly" in array)


def serve_requests() -> None:
    """Compile each kernel that a line of standard input names, and answer with a line."""
    signatures = _take_signatures()
    for name in map(str.strip, sys.stdin):
        resolve_name(name).compile(decode_type(signatures[name]).types)
        print(flush=True)


def _send_requests(process: Popen[bytes], names: Iterator[str]) -> None:
    assert process.stdin and process.stdout
    with suppress(OSError):
        for name in names:
            process.stdin.write(f"{name}\n".encode())
            if not process.stdout.readline():
                return


@contextmanager
def compile_others(current_name: str) -> Iterator[None]:
    """If ``current_name`` is listed, compile the other listed kernels, and wait on exit."""
    process_count = min(get_thread_count(), _MAX_PROCESS_COUNT)
    # In a frozen application, the executable is the application.
    can_start = process_count > 1 and sys.executable and not hasattr(sys, "frozen")
    if not (can_start and current_name in _pending_signatures):
        yield
        return
    names = iter([name for name in _take_signatures() if name != current_name])
    command, futures = [sys.executable, "-c", _WORKER_CODE, *sys.path], []
    with ThreadPoolExecutor(process_count) as pool, ExitStack() as stack:
        with suppress(OSError):
            for _ in range(process_count):
                process = Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
                stack.callback(stack.enter_context(process).kill)
                futures.append(pool.submit(_send_requests, process, names))
        yield
        wait(futures)
