"""Decorators that compile functions with Numba, with shared options."""

import gc
import hashlib
import inspect
import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event

from streamising.numerics.compiler import InnerCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE_PREFIX = "streamising."
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {
    "no_cpython_wrapper": True,
    "pipeline_class": InnerCompiler,
}
_NO_CACHE_ADVICE = (
    "Every run repeats this, because no cache directory is writable. Set NUMBA_CACHE_DIR to one."
)


class _CompilationListener(event.Listener):
    """Logs one warning at the first compilation. Numba emits the event only on a cache miss."""

    has_warned = False
    has_cache_directory = True

    def __init__(self) -> None:
        self._stacks: list[ExitStack] = []

    def on_start(self, event: Any) -> None:
        function = event.data["dispatcher"].py_func
        self._stacks.append(stack := ExitStack())
        if not str(function.__module__).startswith(_PACKAGE_PREFIX):
            return
        if not self.has_warned:
            self.has_warned = True
            logging.getLogger(__name__).warning(
                "Compiling numerical code, which takes up to a minute. %s",
                "Later runs use the cache." if self.has_cache_directory else _NO_CACHE_ADVICE,
            )
        if not gc.isenabled():  # as during a decision, but compilation leaves many cycles
            stack.callback(gc.collect, 0)
        if self.has_cache_directory:
            # A global import would put that module into every kernel's fingerprint.
            from streamising.numerics.precompile import compile_others

            stack.enter_context(compile_others(f"{function.__module__}:{function.__name__}"))

    def on_end(self, event: Any) -> None:
        self._stacks.pop().close()


event.register("numba:compile", _CompilationListener())


def kernel(function: Function) -> Function:
    """Compile on first use, cache the result on disk, and release the GIL during calls."""
    # Numba keys its cache by this name, and detects edits only in the kernel's own file.
    function.__qualname__ += "_" + compute_fingerprint(function.__module__)[:8]
    try:
        return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # none of Numba's cache directories is writable
        # The cache contains pickles, so a shared temporary directory is not a safe fallback.
        _CompilationListener.has_cache_directory = False
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


def inner_kernel(function: Function) -> Function:
    """Compile a function that only kernels call. Omitting the Python wrapper compiles faster."""
    return cast(Function, njit(**_INNER_OPTIONS)(function))


def scalar_kernel(function: Function) -> Function:
    """Compile an inner kernel of scalars. It is inlined, so a calling loop can be vectorised."""
    return cast(Function, njit(forceinline=True, **_INNER_OPTIONS)(function))


def inline_kernel(function: Function) -> Function:
    """Inline a function into its kernel before typing, so array arguments have no overhead."""
    return cast(Function, njit(inline="always")(function))


@cache
def compute_fingerprint(name: str) -> str:
    """Hash the source and constants of module ``name``, and its imports from this package."""
    module = import_module(name)
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_text("utf-8").encode())
    for value in vars(module).values():
        origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", name)
        if isinstance(value, int | float | np.ndarray):
            digest.update(np.asarray(value).tobytes())
        elif origin != name and origin.startswith(_PACKAGE_PREFIX):
            digest.update(compute_fingerprint(origin).encode())
    return digest.hexdigest()
