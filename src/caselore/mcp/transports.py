"""Serving over standard input and output, or over HTTP to this machine alone."""

import signal
import socket
from collections.abc import Callable

import uvicorn

from caselore import InputError
from caselore.cases.errors import shown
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
            f"This server has no authentication, so it will not listen on {shown(host)}. "
            "Use 127.0.0.1, localhost or ::1."
        )
    try:
        return socket.create_server((_LOOPBACK[host], port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from error


def serve_http(server: Server, listener: socket.socket, announce: Callable[[str], object]) -> None:
    """Serve until interrupted or terminated. `announce` gets the URL."""
    host, port = listener.getsockname()[:2]
    app = server.streamable_http_app(host=host, stateless_http=True, json_response=True)
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))
    # uvicorn raises the signal again once it has stopped, which by default would skip closing the database.
    previous = signal.signal(signal.SIGTERM, web.handle_exit)
    try:
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp")
        web.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)
