"""Terminal support for the live commands: signals, log lines and updates."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from streamising.cli.output import graph as display
from streamising.cli.output.formatting import escape_unprintable
from streamising.common.formatting import format_time
from streamising.exports.effects import describe_effects
from streamising.live import Watcher
from streamising.model import Comparison
from streamising.results.update import Update

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_unprintable(f"streamising: {record.getMessage()}")


def run_event_loop(main: Coroutine[Any, Any, None], stop: Callable[[], None] | None = None) -> None:
    """Run ``main``. The first signal calls ``stop``, if given; any other cancels ``main``."""
    logger, handler = logging.getLogger("streamising"), logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # paho needs a loop that can watch sockets, which is not Windows' default.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(main)
        signal_actions = iter([stop] if stop else [])

        def on_signal(*_: object) -> None:
            loop.call_soon_threadsafe(next(signal_actions, task.cancel))

        old_handlers = {number: signal.signal(number, on_signal) for number in _SIGNALS}
        try:
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
        finally:
            logger.removeHandler(handler)
            for number, old_handler in old_handlers.items():
                signal.signal(number, old_handler)


def print_line(line: str) -> None:
    print(escape_unprintable(line), flush=True)


async def print_updates(watcher: Watcher, *, quiet: bool = False) -> None:
    async for update in watcher:
        if update.kind != "refined" and not quiet:
            for line in format_update_lines(update):
                print_line(line)


def format_update_lines(update: Update) -> list[str]:
    """Return one line, or one for each effect of a newly confirmed arrow."""
    time_text = format_time(update.time)
    if update.kind != "arrow_confirmed" or update.arrow is None:
        return [f"{time_text}  {update.sentence}"]
    return [f"{time_text}  arrow confirmed: {text}" for text in describe_effects(update.arrow)]


def print_result(watcher: Watcher, truth: Comparison | None = None) -> None:
    print()
    sentences = display.describe_feed(watcher.input)
    display.print_result("Input", sentences, watcher.graph, truth, max_rows=30)
