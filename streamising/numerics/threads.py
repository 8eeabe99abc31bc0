"""The number of threads, and the pool on which kernels run. No result depends on that number."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from numbers import Integral
from typing import Any, TypeVar

from streamising.errors import InputError

Item = TypeVar("Item")

_MAX_DEFAULT_THREAD_COUNT = 8
_OWN_VARIABLE, _OTHER_VARIABLES = "STREAMISING_THREADS", ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")


class _Setting:
    """Not a global number, which would be part of the kernels' fingerprints."""

    thread_count: int | None = None


def set_thread_count(count: int | None) -> None:
    """Limit the threads of this process's estimators, log readers and BLAS to ``count``.

    None selects the default: the first of STREAMISING_THREADS, NUMBA_NUM_THREADS and
    OMP_NUM_THREADS that is set, or else the number of available cores, up to 8.
    """
    is_integer = isinstance(count, Integral) and not isinstance(count, bool)
    if count is not None and not (is_integer and count >= 1):
        raise InputError(f"The thread count must be a whole number of 1 or more, not {count!r}.")
    count = int(count) if count else _read_environment()
    # BLAS keeps its own default until a count has been specified.
    limits_blas = count or _get_blas_controller.cache_info().currsize
    _Setting.thread_count = count or min(_count_cores(), _MAX_DEFAULT_THREAD_COUNT)
    if limits_blas:
        _get_blas_controller().limit(limits=_Setting.thread_count, user_api="blas")
    _get_pool.cache_clear()  # the threads of the old pool exit once their jobs are done


def get_thread_count() -> int:
    if _Setting.thread_count is None:
        set_thread_count(None)
    return _Setting.thread_count or 1


def _read_environment() -> int | None:
    """Invalid values of other libraries' variables are ignored. OpenMP allows a list by level."""
    for name in (_OWN_VARIABLE, *_OTHER_VARIABLES):
        text = os.environ.get(name, "").strip()
        first = text if name == _OWN_VARIABLE else text.partition(",")[0]
        if first.isdecimal() and int(first):
            return int(first)
        if text and name == _OWN_VARIABLE:
            raise InputError(f"{name} must be a whole number of 1 or more, not {text!r}.")
    return None


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_blas_controller() -> Any:
    import_module("numpy")  # the controller finds only the libraries that are loaded
    return import_module("threadpoolctl").ThreadpoolController()


@cache
def _get_pool() -> ThreadPoolExecutor:
    """Leave one core to the calling thread, which would otherwise compete with the workers."""
    return ThreadPoolExecutor(max(get_thread_count() - 1, 1), "streamising")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def submit_background(job: Callable[[], None]) -> Future[None]:
    """Start ``job`` on the pool. With a single thread, run it now."""
    if get_thread_count() > 1:
        # Executors reject jobs after the main thread exits, but the user's threads may still run.
        with suppress(RuntimeError):
            return _get_pool().submit(job)
    job()
    future = Future[None]()
    future.set_result(None)
    return future


def run_parallel(job: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call ``job`` on each item. Idle threads, the calling one included, take the next item."""
    remaining_items = iter(items)

    def process_items() -> None:
        for item in remaining_items:
            job(item)

    worker_count = min(get_thread_count(), len(items)) - 1
    futures = [submit_background(process_items) for _ in range(worker_count)]
    try:
        process_items()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
