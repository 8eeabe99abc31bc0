"""The read-only web server. It has its own thread and event loop, so any command can run it."""

import asyncio
import errno
import logging
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aiohttp import web

from streamising.errors import InputError
from streamising.exports.metrics import METRICS_CONTENT_TYPE, render_metrics
from streamising.web.access import build_access_check, is_loopback
from streamising.web.broadcast import Broadcaster
from streamising.web.document import build_status
from streamising.web.encoding import encode_document
from streamising.web.evidence import build_evidence
from streamising.web.incident_cache import IncidentCache
from streamising.web.page import build_security_policy, render_page
from streamising.web.recorder import Recorder

# aiohttp's log entry for a bad request can quote the URL, which may contain the token.
_NULL_LOGGER = logging.Logger("streamising.web", logging.CRITICAL + 1)


class PortInUseError(InputError):
    """Another process listens on the requested port."""


@contextmanager
def run_server(
    recorder: Recorder,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    token: str | None = None,
    names: Sequence[str] = (),
) -> Iterator[str]:
    """Yield the page's URL. Off loopback and without ``token``, it contains a generated token."""
    generated_token = None if token or is_loopback(host) else secrets.token_urlsafe(24)
    with _open_listener(host, port) as listener:
        port = listener.getsockname()[1]
        app = _build_app(recorder)
        app.middlewares.append(build_access_check(host, port, names, token or generated_token))
        with _run_in_thread(app, listener):
            query = f"?token={generated_token}" if generated_token else ""
            yield f"http://{_get_url_host(host, names)}:{port}/{query}"


def _get_url_host(host: str, names: Sequence[str]) -> str:
    if host in ("0.0.0.0", "::"):
        return names[0] if names else socket.gethostname()
    return f"[{host}]" if ":" in host else host


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(
                f"Port {port} is in use. Choose another with --web-address, or 0 for any free port."
            ) from None
        raise InputError(
            f"The page cannot be served on {host}, port {port}: {error.strerror}. "
            "Set --web-address to an address of this machine and a port above 1023."
        ) from None


@contextmanager
def _run_in_thread(app: web.Application, listener: socket.socket) -> Iterator[None]:
    runner = web.AppRunner(app, access_log=None, logger=_NULL_LOGGER, shutdown_timeout=0.2)
    stop_event, loop = asyncio.Event(), asyncio.new_event_loop()

    async def serve_until_stopped() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await stop_event.wait()
        await runner.cleanup()

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as loop_runner:
            loop_runner.run(serve_until_stopped())

    thread = threading.Thread(target=run_loop, name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop_event.set)
        thread.join()


def _build_app(recorder: Recorder) -> web.Application:
    broadcaster, html = Broadcaster(recorder), render_page()
    headers = {
        "Content-Security-Policy": f"{build_security_policy(is_live=True)}; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    async def get_page(_: web.Request) -> web.Response:
        return web.Response(body=html, content_type="text/html", charset="utf-8")

    async def get_evidence(request: web.Request) -> web.Response:
        pair = int(request.match_info["a"]), int(request.match_info["b"])
        document = await asyncio.to_thread(build_evidence, recorder.latest, pair)
        return web.json_response(body=encode_document(document))

    async def get_health(_: web.Request) -> web.Response:
        status = build_status(recorder)
        http_status = 503 if status["phase"] in ("starting", "no broker") else 200
        return web.json_response(body=encode_document(status), status=http_status)

    async def get_metrics(_: web.Request) -> web.Response:
        sample = recorder.latest
        body = render_metrics(sample.graph, sample.counts)
        return web.Response(body=body, headers={"Content-Type": METRICS_CONTENT_TYPE})

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(headers)

    app = web.Application()
    app.router.add_get("/", get_page)
    app.router.add_get("/live", broadcaster.handle_websocket)
    app.router.add_get(r"/evidence/{a:[0-9]{1,7}}-{b:[0-9]{1,7}}", get_evidence)
    app.router.add_get("/incidents", IncidentCache(recorder).handle_request)
    app.router.add_get("/healthz", get_health)
    app.router.add_get("/metrics", get_metrics)
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(broadcaster.close_clients)
    return app
