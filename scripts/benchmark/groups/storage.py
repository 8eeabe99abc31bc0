"""Checkpoints, and the restart time of ``watch``."""

import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

from benchmark.broker import (
    get_store_megabytes,
    run_watch_command,
    send_to_watch_command,
    with_mosquitto,
)
from benchmark.case import Case
from benchmark.inputs import STANDARD_SYSTEM, SystemRecipe
from benchmark.measurement import call_blocking, measure_block, read_memory_megabytes
from streamising import Estimator

CHECKPOINT_PATH = Path("saved.estimator")


def train_estimator(feed):
    estimator = Estimator()
    for chunk in feed.read_chunks():
        estimator.observe_many(*chunk)
    estimator.flush()
    return estimator


def measure_save(feed):
    estimator = train_estimator(feed)
    with measure_block(*feed.size) as result:
        call_blocking(result, estimator.save, CHECKPOINT_PATH)
    result.notes = f"The file has {CHECKPOINT_PATH.stat().st_size / 1e6:.0f} MB"
    return result


def measure_load(feed):
    # Save in a separate process, so that its heap does not count towards the peak of loading.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(measure_save, feed).result()
    with measure_block(*feed.size) as result:
        estimator = call_blocking(result, Estimator.load, CHECKPOINT_PATH)
    return feed.score(result, estimator.graph())


@with_mosquitto
async def measure_restart(broker, feed, stop_signal):
    async with run_watch_command(broker) as process:
        async for _ in send_to_watch_command(broker, feed):
            pass
        process.send_signal(stop_signal)
        await process.communicate()
    notes = f"Until it has subscribed again; the store has {get_store_megabytes():.0f} MB"
    async with AsyncExitStack() as stack:
        with measure_block(*feed.size) as result:
            process = await stack.enter_async_context(run_watch_command(broker))
        result.peak_megabytes, result.notes = read_memory_megabytes(process.pid), notes
    return result


CASES = {
    "save": Case(measure_save, STANDARD_SYSTEM),
    "load": Case(measure_load, STANDARD_SYSTEM),
    "restart": Case(measure_restart, SystemRecipe(100, 2e6), signal.SIGTERM),
    "restart-after-crash": Case(measure_restart, SystemRecipe(100, 2e6), signal.SIGKILL),
}
