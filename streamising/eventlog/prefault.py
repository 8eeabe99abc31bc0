"""Touches the pages of the log's buffers in a background thread, before events are written.

The page fault at the first write costs about as much as all other processing of the page's events.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from numpy.typing import NDArray

from streamising.eventlog.tuning import LARGE_LOG_EVENTS, MAX_PREFAULT_EVENTS
from streamising.numerics.threads import submit_background

_EVENTS_PER_PAGE = 512


class Prefaulter:
    def __init__(self) -> None:
        self._ready_end = self._requested_end = 0
        self._future: Future[None] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Prefaulter, ()

    def wait_until_idle(self) -> None:
        if self._future:
            self._future.result()
        self._future, self._ready_end = None, self._requested_end

    def prepare_write(self, buffers: Sequence[NDArray[Any]], end: int) -> None:
        """Make ``buffers`` safe to write up to ``end``. Later elements may be overwritten."""
        if end > self._ready_end:
            self.wait_until_idle()
        lookahead = min(end, MAX_PREFAULT_EVENTS)
        if end > LARGE_LOG_EVENTS and end + lookahead > self._requested_end and not self._future:
            self._ready_end = max(self._requested_end, end)
            self._requested_end = end + 2 * lookahead
            page_starts = slice(self._ready_end, self._requested_end, _EVENTS_PER_PAGE)

            def touch_pages() -> None:
                for buffer in buffers:
                    buffer[page_starts] = 0

            self._future = submit_background(touch_pages)
        elif self._future and self._future.done():
            self.wait_until_idle()
