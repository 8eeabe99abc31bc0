"""Helpers for asyncio tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


async def run_until_first_completes(*awaitables: Awaitable[object]) -> None:
    """Run ``awaitables`` until one completes, cancel the rest, and propagate its exception."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        completed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in completed:
            task.result()


async def run_in_thread(function: Callable[..., Result], *arguments: object) -> Result:
    """Call ``function`` in a thread. A thread cannot be stopped, so cancellation waits for it."""
    task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    """Return when ``event`` is set, or after ``timeout`` seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
