"""Runs commands in forks of one process, so that imports and kernels are loaded only once."""

import asyncio
import json
import os
import runpy
import signal
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager
from pathlib import Path


class ForkServer:
    """Runs one command at a time. For each, the server prints a process id and an exit status."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([sys.executable, __file__], text=True, **pipes)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    async def read_number(self):
        return int(await asyncio.to_thread(self._process.stdout.readline))

    @asynccontextmanager
    async def run_command(self, directory, *arguments, **constants):
        """Run a ``streamising`` command, or a Python script in ``directory``.

        ``constants`` replace those of ``live.tuning`` in the command's process.
        """
        process = ForkedProcess(self, directory)
        request = [constants, *map(str, [directory, *arguments])]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        process.pid = await self.read_number()
        try:
            yield process
        finally:
            await process.stop(signal.SIGKILL)


class ForkedProcess:
    def __init__(self, server, directory):
        self._server, self._directory, self._status = server, directory, None
        for name in ("stdout", "stderr"):
            (directory / name).write_text("")

    def read_output(self):
        return (self._directory / "stdout").read_text("utf-8")

    def read_log(self):
        return (self._directory / "stderr").read_text("utf-8")

    async def stop(self, signal_number):
        """Return the exit status."""
        if self._status is None:
            try:
                os.kill(self.pid, signal_number)
            except ProcessLookupError:
                print("The command had exited:", self.read_log())
        return await self.wait()

    async def wait(self):
        """Return the exit status."""
        if self._status is None:
            self._status = await self._server.read_number()
        return self._status


def serve_commands():
    from feeds import run_estimator, simulate_sparse_feed

    from streamising import Estimator, cli
    from streamising.cli.output import live  # noqa: F401
    from streamising.live import tuning
    from streamising.live.warmup import warm_up_estimator

    warm_up_estimator(Estimator(hold=1))
    run_estimator(*simulate_sparse_feed()[1], method="both")  # loads the kernels of larger systems
    for line in sys.stdin:
        constants, directory, *arguments = json.loads(line)
        if process_id := os.fork():
            print(process_id, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]), flush=True)
            continue
        try:
            for descriptor, name in enumerate(["stdout", "stderr"], 1):
                os.dup2(os.open(Path(directory, name), os.O_WRONLY), descriptor)
            vars(tuning).update(constants)
            if not arguments[0].endswith(".py"):
                os._exit(cli.main(arguments))
            os.chdir(directory)
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(70)


if __name__ == "__main__":
    serve_commands()
