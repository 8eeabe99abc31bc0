"""Suspends garbage collection in code that allocates many small objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable the garbage collector, which would take 20% of a decision's run time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
