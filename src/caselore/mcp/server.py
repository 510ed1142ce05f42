"""The MCP server, whose tools are handed the caller's access, and serving it over stdio or HTTP."""

import inspect
import logging
import signal
import socket
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.requests import Request
from starlette.types import ASGIApp

from caselore import CaseloreError, InputError, Lore, NotFoundError
from caselore.cases.errors import did_you_mean, quote

UNAVAILABLE = "The server cannot do this just now, and its log says why. Try again."
_log = logging.getLogger("caselore.mcp")


def is_private(error: CaseloreError) -> bool:
    """Whether the error is about the server's own database or model, and so may name its paths and hosts."""
    return not isinstance(error, InputError | NotFoundError) or str(error).startswith("The embedding model ")


class Access(NamedTuple):
    """What one request may use."""

    lore: Lore
    may_write: bool = True


# The request is None over stdio. Raising a CaseloreError refuses the call.
Grant = Callable[[Request | None], Access]


class Server(MCPServer[Any]):
    """A `remote` one has callers on other machines, who are not told its paths."""

    def __init__(self, grant: Grant, instructions: str, *, remote: bool = False) -> None:
        super().__init__(
            "caselore", instructions=instructions, version=version("caselore"), log_level=None, subscriptions=False
        )
        self._grant, self.remote = grant, remote
        self._arguments: dict[str, list[str]] = {}

    def offer(self, tool: Callable[..., str], name: str | None = None, *, writes: bool = False) -> None:
        """Add `tool`, whose first parameter takes the `Access` and whose others are its arguments."""
        name = name or tool.__name__

        def call(request_context: Context[Any, Any], **arguments: Any) -> str:
            try:
                access = self._grant(request_context.request_context.request)
                if writes and not access.may_write:
                    raise ToolError("This connection is read-only, so nothing was recorded. Do not retry.")
                return tool(access, **arguments)
            except CaseloreError as error:
                if self.remote and is_private(error):
                    _log.error("%s", error)
                    raise ToolError(UNAVAILABLE) from None
                # The SDK hides the text of any other exception from the model.
                raise ToolError(str(error)) from error

        first, *own = inspect.signature(tool).parameters.values()
        parameters = [first.replace(name="request_context", annotation=Context), *own]
        call.__signature__ = inspect.Signature(parameters, return_annotation=str)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        hints = ToolAnnotations(
            read_only_hint=not writes, destructive_hint=False, idempotent_hint=True, open_world_hint=False
        )
        self.add_tool(call, name, description=inspect.getdoc(tool), annotations=hints, structured_output=False)
        self._arguments[name] = [each.name for each in own]

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None) -> Any:
        if (known := self._arguments.get(name)) is None:
            raise ToolError(f"There is no tool {quote(name)}. {did_you_mean(name, self._arguments)}")
        # The SDK would drop it, and a misspelt filter would give an unfiltered answer.
        for given in arguments:
            if given not in known:
                hint = did_you_mean(given, known) if known else "It takes none."
                raise ToolError(f"{name} has no argument {quote(given)}. {hint}")
        return await super().call_tool(name, arguments, context)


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
