"""The command line.

To keep ``--help`` fast, the modules that build the parser import NumPy, Numba, DuckDB and rich
only inside the functions that run a command.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from streamising.cli.commands import (
    alarms,
    demo,
    denoise,
    diff,
    explain,
    predict,
    replay,
    simulate,
    tree,
    watch,
)
from streamising.cli.options.values import parse_count
from streamising.cli.output.formatting import escape_unprintable
from streamising.errors import StreamisingError
from streamising.numerics.threads import get_thread_count, set_thread_count

# The statuses that a shell reports for a process killed by SIGINT and by SIGPIPE.
_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamising",
        description="Learn which on/off signals directly influence each other, from their flips.",
        epilog="To try it: streamising demo",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in {
        "demo": demo,
        "replay": replay,
        "watch": watch,
        "predict": predict,
        "explain": explain,
        "alarms": alarms,
        "diff": diff,
        "denoise": denoise,
        "simulate": simulate,
        "tree": tree,
    }.items():
        subparser = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY)
        command.add_arguments(subparser)
        subparser.add_argument(
            "--threads",
            type=parse_count,
            metavar="N",
            help="the number of threads (default: STREAMISING_THREADS, NUMBA_NUM_THREADS or "
            "OMP_NUM_THREADS, or else the cores, up to 8)",
        )
        subparser.set_defaults(command=command.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A site name may not be encodable.
    try:
        # A limit imports NumPy. A dry run needs none, and must first install its signal handler.
        if not getattr(options, "dry_run", False):
            if options.threads is not None:
                set_thread_count(options.threads)
            get_thread_count()  # applies the environment's limit to BLAS
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return _report_error("Interrupted.", _EXIT_INTERRUPTED)
    except StreamisingError as error:
        return _report_error(str(error))
    except OSError as error:
        file_message = f"{error.filename}: {error.strerror}. Check the path and its permissions."
        return _report_error(file_message if error.filename else str(error))
    except MemoryError:
        return _report_error("Out of memory. Use fewer sites, or lower --max-flips.")
    return 0


def _report_error(message: str, status: int = 1) -> int:
    print(f"streamising: {escape_unprintable(message)}", file=sys.stderr)
    return status
