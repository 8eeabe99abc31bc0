"""Measure the time, memory and pauses of a block of code, an event loop or a command."""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from benchmark.case import Result

STREAMISING = sys.executable, "-m", "streamising"
POLL_INTERVAL = 0.005


def read_memory_megabytes(process="self", *, peak=True):
    """Return resident memory from /proc, because getrusage inherits the parent's peak."""
    with suppress(FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{process}/status").read_text()
        if match := re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status):
            return int(match[1]) * 1024 / 1e6
    return 0.0  # the process has exited


@contextmanager
def measure_block(site_count=None, report_count=None):
    result = Result(site_count, report_count)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident memory
    start_time = time.perf_counter()
    yield result
    result.seconds, result.peak_megabytes = (
        time.perf_counter() - start_time,
        read_memory_megabytes(),
    )


def time_call(function, *arguments, **settings):
    """Call ``function``, and return its value and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **settings), time.perf_counter() - start_time


def call_blocking(result, function, *arguments):
    """Call ``function``, and record its duration as a pause in ``result``."""
    return_value, seconds = time_call(function, *arguments)
    result.record_pause(seconds)
    return return_value


@asynccontextmanager
async def measure_event_loop(site_count, report_count):
    async def measure_stalls():
        while True:
            start_time = time.perf_counter()
            await asyncio.sleep(POLL_INTERVAL)
            result.record_pause(time.perf_counter() - start_time - POLL_INTERVAL)

    with measure_block(site_count, report_count) as result:
        stall_task = asyncio.create_task(measure_stalls())
        try:
            yield result
        finally:
            stall_task.cancel()


def measure_command(*arguments):
    """Run ``streamising`` with ``arguments``, and return the ``Result`` and standard output."""
    result = Result(peak_megabytes=0.0)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as error_output:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [*STREAMISING, *map(str, arguments)], stdout=output, stderr=error_output
        )
        while process.poll() is None:
            result.peak_megabytes = max(result.peak_megabytes, read_memory_megabytes(process.pid))
            time.sleep(POLL_INTERVAL)
        result.seconds = time.perf_counter() - start_time
        output.seek(0)
        error_output.seek(0)
        if process.returncode:
            raise ChildProcessError(f"{process.args}: {error_output.read().decode()}")
        return result, output.read()
