"""Access control: checks of the Host header, the Origin header and the token."""

import ipaddress
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware


def is_loopback(host: str) -> bool:
    address = _parse_ip(host)
    return address.is_loopback if address else host == "localhost"


def build_access_check(host: str, port: int, names: Sequence[str], token: str | None) -> Middleware:
    """Return the middleware for a server on ``host`` and ``port`` with the aliases ``names``."""
    is_public = not is_loopback(host)
    machine_names = [socket.gethostname(), f"{socket.gethostname()}.local"] if is_public else []
    allowed_hosts = {name.lower() for name in (host, *machine_names, *names)}
    cookie_name = f"streamising-{port}"  # Browsers share cookies between the ports of a host.

    def is_allowed_host(name: str) -> bool:
        # DNS rebinding can point a foreign name at this server, but not an IP address.
        return name in allowed_hosts or is_loopback(name) or (is_public and bool(_parse_ip(name)))

    def matches_token(text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), (token or "").encode())

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        host_header = request.headers.get("Host", "")
        if not is_allowed_host(_parse_hostname(f"//{host_header}")):
            raise web.HTTPForbidden(text="This host name is not allowed. Add it with --web-name.")
        # Browsers let any page open a websocket, but they identify that page in the Origin header.
        origin = request.headers.get("Origin")
        is_same_origin = origin is None or origin.partition("://")[2] == host_header
        if not (is_same_origin or _parse_hostname(origin or "") in map(str.lower, names)):
            raise web.HTTPForbidden(text="Cross-origin requests are not allowed.")
        if token is None:
            return await handler(request)
        if request.path == "/" and matches_token(request.query.get("token", "")):
            # The redirect removes the token from the address bar, where it could be seen or copied.
            response = web.Response(status=303, headers={"Location": "./"})
            response.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (matches_token(bearer) or matches_token(request.cookies.get(cookie_name, ""))):
            message = "A token is required. Append ?token=TOKEN to the URL."
            raise web.HTTPUnauthorized(text=message, headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return check_access


def _parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _parse_hostname(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""
