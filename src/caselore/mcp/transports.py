"""Serving over standard input and output, or over HTTP."""

import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from caselore import InputError
from caselore.cases.errors import quote
from caselore.mcp.server import Server

# The hosts for which the SDK checks the Host and Origin headers, and so keeps web pages out.
_LOOPBACK = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}


def serve_stdio(server: Server) -> None:
    """Serve until standard input closes."""
    # The SDK reads on a thread that cannot be cancelled, so Python's own handling of Ctrl-C would hang.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        server.run("stdio")
    finally:
        signal.signal(signal.SIGINT, previous)


def listen(host: str, port: int) -> socket.socket:
    if host not in _LOOPBACK:
        raise InputError(
            f"This server has no authentication, so it will not listen on {quote(host)}. "
            "Use 127.0.0.1, localhost or ::1."
        )
    return bind(host, port)


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((_LOOPBACK.get(host, host), port), family=family)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on port {port} of {quote(host)}: {getattr(error, 'strerror', error)}. "
            "Choose another with --port or --host."
        ) from error
    # Connections inherit this. Without it, a reply's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(server: Server, listener: socket.socket, announce: Callable[[str], object]) -> None:
    """Serve until interrupted or terminated. `announce` gets the URL."""
    app = server.streamable_http_app(host=listener.getsockname()[0], stateless_http=True, json_response=True)
    serve_app(app, listener, lambda url: announce(f"{url}/mcp"), grace=5)


def serve_app(app: ASGIApp, listener: socket.socket, announce: Callable[[str], object], *, grace: int) -> None:
    """Once told to stop, give the requests under way `grace` seconds."""
    host, port = listener.getsockname()[:2]
    web = uvicorn.Server(
        uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", server_header=False, timeout_graceful_shutdown=grace
        )
    )
    # uvicorn raises the signal again once it has stopped, which by default would skip closing the database.
    previous = signal.signal(signal.SIGTERM, web.handle_exit)
    try:
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        web.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)
