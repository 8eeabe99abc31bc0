"""Run a case in a separate process, with precompiled kernels and a timeout."""

import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numba

import streamising
from benchmark.case import CaseSkipped, Result


def run_case(case, cache, timeout):
    try:
        call = partial(case.function, *map(cache.get, case.arguments), **case.settings)
    except CaseSkipped as reason:
        return build_skipped_result(reason)
    # Only running a case shows which kernels it needs, so a run that compiles any is discarded.
    for _ in range(3):
        compilation_time = get_last_compilation_time()
        with tempfile.TemporaryDirectory(dir=cache.directory) as directory:
            result = run_in_subprocess(call, directory, timeout)
        if get_last_compilation_time() == compilation_time:
            return result
    return build_failed_result("the case compiles kernels on every run")


def build_skipped_result(reason):
    return Result(notes=f"Skipped: {reason}")


def build_failed_result(reason):
    return Result(notes=f"Failed: {reason}", has_failed=True)


def get_last_compilation_time():
    cache_directory = Path(numba.config.CACHE_DIR or streamising.__path__[0])
    return max((index.stat().st_mtime for index in cache_directory.rglob("*.nbi")), default=None)


def run_in_subprocess(call, directory, timeout):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_and_send_result, args=(call, directory, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(timeout):
            return receiver.recv()
        return Result(notes=f"Timed out after {timeout:g} s")
    except EOFError:
        process.join()
        return build_failed_result(f"the process exited with status {process.exitcode}")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def run_and_send_result(call, directory, sender):
    os.setsid()  # a new process group, so that killpg also ends the case's brokers and commands
    os.environ["TMPDIR"] = directory
    sys.stdout = sys.stderr  # standard output is reserved for the tables
    try:
        with chdir(directory):
            result = call()
    except CaseSkipped as reason:
        result = build_skipped_result(reason)
    except Exception as error:
        traceback.print_exc()
        result = build_failed_result(type(error).__name__)
    sender.send(result)
