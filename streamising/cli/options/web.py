"""The options for the live page and the report."""

import argparse
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from streamising.cli.options.paths import check_output_conflicts, iter_other_paths
from streamising.cli.output.formatting import escape_unprintable
from streamising.errors import InputError
from streamising.exports.files import check_writable

if TYPE_CHECKING:
    from streamising.web.recorder import Recorder

_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 8765
_TOKEN_VARIABLE = "STREAMISING_WEB_TOKEN"


def add_web_options(parser: argparse.ArgumentParser, *, by_default: bool = False) -> None:
    """Add the page's options, without defaults so that a configuration file can supply them."""
    add = parser.add_argument_group("live page").add_argument
    if by_default:
        add("--no-web", action="store_true", help="do not serve the live page")
    else:
        add("--web", action="store_true", help="serve a live page, /metrics and /healthz")
    add(
        "--web-address",
        type=_parse_address,
        metavar="[HOST:]PORT",
        help=f"listen here (default: {_DEFAULT_HOST}:{_DEFAULT_PORT}); needs a token off loopback",
    )
    add("--web-name", action="append", metavar="NAME", help="also accept this host name")
    add("--web-token-file", type=Path, metavar="FILE", help=f"or set {_TOKEN_VARIABLE}")


def add_html_option(group: "argparse._ArgumentGroup") -> None:
    group.add_argument("--html", type=Path, metavar="FILE", help="also write an HTML report")


def is_page_requested(options: argparse.Namespace) -> bool:
    return bool(options.web or options.web_address or options.web_name or options.web_token_file)


def check_report_path(options: argparse.Namespace) -> None:
    """Validate the ``--html`` path before the computation, which may take long."""
    if not (report := options.html):
        return
    check_output_conflicts(options, "html")
    for role, path in iter_other_paths(options, "html"):
        if path.is_dir() and report.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{report} would be inside {role}. Choose another path.")
    check_writable(report)


@contextmanager
def serve_page(
    recorder: "Recorder", options: argparse.Namespace, *, any_port: bool = False
) -> Iterator[None]:
    """Run the server. With ``any_port``, fall back to a free port if the port is in use."""
    from streamising.web.server import PortInUseError, run_server

    host, port = options.web_address or (_DEFAULT_HOST, _DEFAULT_PORT)
    token, names = _read_token(options), options.web_name or ()
    with ExitStack() as stack:
        try:
            url = stack.enter_context(run_server(recorder, host, port, token=token, names=names))
        except PortInUseError:
            if not any_port:
                raise
            url = stack.enter_context(run_server(recorder, host, 0, token=token, names=names))
        hint = " (add ?token= and your token)" if token else ""
        print(escape_unprintable(f"The live page is at {url}{hint}"), file=sys.stderr, flush=True)
        yield


def wait_for_interrupt() -> None:
    """Block until SIGINT or SIGTERM, while the server thread keeps running."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            sys.stdout.flush()
            print("The page is served until you press Ctrl-C.", file=sys.stderr, flush=True)
            while True:
                time.sleep(0.5)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _read_token(options: argparse.Namespace) -> str | None:
    token = os.environ.get(_TOKEN_VARIABLE) or None
    if options.web_token_file:
        token = options.web_token_file.read_text("utf-8-sig", "replace").strip()
    if token is not None and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError("The token must have 16 or more characters from A-Z a-z 0-9 . _ ~ -")
    return token


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    is_bare_ipv6 = ":" in host and not host.startswith("[")
    if is_bare_ipv6 or not (port.isdecimal() and int(port) < 1 << 16):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an address. Use 8080, 0.0.0.0:8080 or [::1]:8080."
        )
    return host.strip("[]") or _DEFAULT_HOST, int(port)
