"""Mosquitto with the shipped configuration, and helpers that publish to it and watch it."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import wraps
from pathlib import Path

from brokers import HAS_MOSQUITTO, Mosquitto, collect_messages, wait_until

from benchmark.case import CaseSkipped
from benchmark.measurement import STREAMISING
from streamising.live import Producer
from streamising.wire import batch_message

TOPIC, STORE_DIRECTORY = "in", "store"
MAX_PENDING_REPORTS = 10e6


def with_mosquitto(function):
    """Wrap an async ``function``, whose first parameter is a broker address, as a case function."""

    @wraps(function)
    def run_with_broker(*arguments, **settings):
        if not HAS_MOSQUITTO:
            raise CaseSkipped("mosquitto is not on the PATH")
        with Mosquitto(Path.cwd()) as server:
            return asyncio.run(function(server.address, *arguments, **settings))

    return run_with_broker


def encode_batches(feed, batch_size):
    for sequence_number, chunk in enumerate(feed.read_chunks(batch_size)):
        yield batch_message("producer", sequence_number, feed.model.sites, *chunk)


async def wait_until_used(watcher, message_count):
    # The public counts are updated only at timed decisions, which can be seconds apart.
    counts = watcher._processor.feed.message_counts
    await wait_until(lambda: counts.get("used", 0) >= message_count, timeout=None)


async def wait_until_decided(watcher, message_count):
    """Stop ``watcher`` and await its last decision: messages count as used before learning."""
    await wait_until_used(watcher, message_count)
    watcher.stop()
    await wait_until(lambda: watcher.input["messages"].get("used") == message_count, timeout=None)


@asynccontextmanager
async def run_watch_command(broker, *arguments):
    """Yield the ``streamising watch`` process once it has subscribed."""
    command = (
        *STREAMISING,
        "watch",
        f"mqtt://{broker}/{TOPIC}",
        "--json",
        "--store",
        STORE_DIRECTORY,
        *arguments,
    )
    process = await asyncio.create_subprocess_exec(
        *command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        error_output = b""
        while b"Subscribed" not in error_output:
            if not (line := await process.stderr.readline()):
                raise ChildProcessError(error_output.decode())
            error_output += line
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def send_to_watch_command(broker, feed):
    """Yield the running count of sent reports, and return after a decision covers all of them."""
    async with (
        Producer(broker, TOPIC) as producer,
        collect_messages(broker, "streamising/input") as input_messages,
    ):

        async def wait_until_received(report_count):
            await wait_until(
                lambda: (
                    input_messages
                    and json.loads(input_messages[-1].payload)["reports"] >= report_count
                ),
                timeout=None,
            )

        sent_count = 0
        for chunk in feed.read_chunks():
            await producer.send_many(feed.model.sites, *chunk)
            sent_count += len(chunk.times)
            await wait_until_received(sent_count - MAX_PENDING_REPORTS)
            yield sent_count
        await wait_until_received(sent_count)


def get_store_megabytes():
    byte_count = 0
    for path in Path(STORE_DIRECTORY).iterdir():
        with suppress(FileNotFoundError):  # the watcher deletes old files concurrently
            byte_count += path.stat().st_size
    return byte_count / 1e6
