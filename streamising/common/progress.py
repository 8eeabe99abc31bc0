"""Reporting the completed fraction of a long computation."""

from collections.abc import Callable, Iterator, Sequence

ProgressCallback = Callable[[float], None]
"""Called with the completed fraction, from 0 to 1."""

_MIN_BATCH_SIZE, _MAX_BATCH_COUNT = 1 << 13, 100


def ignore_progress(fraction: float) -> None:
    """The default callback."""


def split_progress(progress: ProgressCallback, weights: Sequence[float]) -> list[ProgressCallback]:
    """Return one callback for each consecutive phase, whose share is proportional to its weight."""
    total = sum(weights) or 1.0

    def scale_callback(start: float, weight: float) -> ProgressCallback:
        return lambda fraction: progress(min((start + weight * fraction) / total, 1.0))

    callbacks, start = [], 0.0
    for weight in weights:
        callbacks.append(scale_callback(start, weight))
        start += weight
    return callbacks


def iter_batch_slices(rows: slice, progress: ProgressCallback) -> Iterator[slice]:
    """Divide ``rows`` into batches, and report the progress after each has been processed."""
    row_count = rows.stop - rows.start
    batch_size = max(_MIN_BATCH_SIZE, row_count // _MAX_BATCH_COUNT)
    for start in range(rows.start, rows.stop, batch_size):
        stop = min(start + batch_size, rows.stop)
        yield slice(start, stop)
        progress((stop - rows.start) / row_count)
