"""Speaking MCP: tools with their schemas and the caller's access, and the stdio and HTTP transports."""

import inspect
import logging
import signal
import socket
from collections.abc import Callable, Container, Sequence
from importlib.metadata import version
from typing import Annotated, Any, Literal, NamedTuple

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations
from pydantic import Field
from starlette.requests import Request
from starlette.types import ASGIApp

from caselore import CaseloreError, InputError, Lore, NotFoundError
from caselore.cases.errors import ModelError, did_you_mean, quote
from caselore.operations import Lane, Parameter

UNAVAILABLE = "The server cannot do this just now, and its log says why. Try again."
_log = logging.getLogger("caselore.mcp")
# The hosts for which the SDK checks the Host and Origin headers, and so keeps web pages out.
_LOOPBACK = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}


def is_private(error: CaseloreError) -> bool:
    """Whether the error is about the server's own database or model, and so may name its paths and hosts."""
    return not isinstance(error, InputError | NotFoundError) or isinstance(error, ModelError)


class Access(NamedTuple):
    """What one request may use."""

    lore: Lore
    may_write: bool = True


# The request is None over stdio. Raising a CaseloreError refuses the call.
Grant = Callable[[Request | None], Access]


class Server(MCPServer[Any]):
    """The SDK's server, with tools that are handed the caller's access and refuse what they do not understand.

    Args:
        grant: Gives what a request may use.
        instructions: What a model is told about the server as a whole.
        remote: Whether callers are on other machines, and so are not told its paths.
        offered: The names of the tools to keep, out of those that it is offered. By default, all.
    """

    def __init__(
        self, grant: Grant, instructions: str, *, remote: bool = False, offered: Container[str] | None = None
    ) -> None:
        super().__init__(
            "caselore", instructions=instructions, version=version("caselore"), log_level=None, subscriptions=False
        )
        self._grant, self.remote, self._offered = grant, remote, offered
        self._arguments: dict[str, list[str]] = {}
        self.lanes: dict[str, Lane] = {}

    def offer(
        self,
        tool: Callable[..., str],
        name: str | None = None,
        parameters: Sequence[Parameter] = (),
        *,
        writes: bool = False,
        destructive: bool = False,
        lane: Lane | None = None,
    ) -> None:
        """Add a tool.

        Args:
            tool: A function that takes the `Access` and then its own arguments. Its docstring is the description.
            name: The tool's name, if not the function's.
            parameters: More arguments, from an operation. The function takes them as `**arguments`.
            writes: Whether a read-only connection is refused.
            destructive: Whether it can remove or overwrite something for good.
            lane: Which of an HTTP server's queues it joins, if not the one for reads or for writes.
        """
        name = name or tool.__name__
        if self._offered is not None and name not in self._offered:
            return
        python_names = {parameter.json_name: parameter.name for parameter in parameters}

        def call(request_context: Context[Any, Any], **arguments: Any) -> str:
            try:
                access = self._grant(request_context.request_context.request)
                if writes and not access.may_write:
                    raise ToolError("This connection is read-only, so nothing was recorded. Do not retry.")
                return tool(access, **{python_names.get(key, key): value for key, value in arguments.items()})
            except CaseloreError as error:
                if self.remote and is_private(error):
                    _log.error("%s", error)
                    raise ToolError(UNAVAILABLE) from None
                # The SDK hides the text of any other exception from the model.
                raise ToolError(str(error)) from error

        # The SDK reads a tool's arguments from its signature.
        access_parameter, *own = inspect.signature(tool).parameters.values()
        named = [each.replace(kind=each.KEYWORD_ONLY) for each in own if each.kind is not each.VAR_KEYWORD]
        declared = [*map(_signature_parameter, parameters), *named]
        signature = [access_parameter.replace(name="request_context", annotation=Context), *declared]
        call.__signature__ = inspect.Signature(signature, return_annotation=str)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in signature}
        hints = ToolAnnotations(
            read_only_hint=not writes, destructive_hint=destructive, idempotent_hint=True, open_world_hint=False
        )
        self.add_tool(call, name, description=inspect.getdoc(tool), annotations=hints, structured_output=False)
        self.lanes[name] = lane or ("write" if writes else "read")
        self._arguments[name] = [each.name for each in declared]

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        return [tool.model_copy(update={"input_schema": _without_nulls(tool.input_schema)}) for tool in tools]

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None) -> Any:
        if (known := self._arguments.get(name)) is None:
            raise ToolError(f"There is no tool {quote(name)}. {did_you_mean(name, self._arguments)}")
        # The SDK would drop it, and a misspelt filter would give an unfiltered answer.
        for argument in arguments:
            if argument not in known:
                hint = did_you_mean(argument, known) if known else "It takes none."
                raise ToolError(f"{name} has no argument {quote(argument)}. {hint}")
        # Some models send null for each argument that they mean to leave out.
        present = {argument: value for argument, value in arguments.items() if value is not None}
        return await super().call_tool(name, present, context)


def _signature_parameter(parameter: Parameter) -> inspect.Parameter:
    """An operation's parameter with its bounds and help, as pydantic checks and describes it."""
    kind: Any = Literal[parameter.choices] if parameter.choices else parameter.type
    # A bound cannot apply to "true or a number", and the casebook checks those itself.
    bounds = Field(ge=parameter.minimum, le=parameter.maximum) if kind in (int, float) else Field()
    kind = Annotated[kind, bounds]
    if parameter.nullable:
        kind |= None
    annotation: Any = Annotated[kind, Field(description=parameter.help)]
    default = [] if parameter.default == () else parameter.default
    return inspect.Parameter(
        parameter.json_name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _without_nulls(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's input schema without `anyOf` null, which some clients reject. An optional argument is just left out."""
    properties = {}
    for name, argument in schema["properties"].items():
        simpler = {key: value for key, value in argument.items() if key != "anyOf" and value is not None}
        alternatives = [each for each in argument.get("anyOf", ()) if each != {"type": "null"}]
        if len(alternatives) == 1:
            simpler = alternatives[0] | simpler
        elif alternatives:
            simpler["anyOf"] = alternatives
        properties[name] = simpler
    return schema | {"properties": properties}


def serve_stdio(server: Server) -> None:
    """Serve until standard input closes."""
    # The SDK reads on a thread that cannot be cancelled, so Python's own handling of Ctrl-C would hang.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        server.run("stdio")
    finally:
        signal.signal(signal.SIGINT, previous)


def listen(host: str, port: int) -> socket.socket:
    """A listening socket for a server with no authentication, which must be on loopback."""
    if host not in _LOOPBACK:
        raise InputError(
            f"This server has no authentication, so it will not listen on {quote(host)}. "
            "Use 127.0.0.1, localhost or ::1."
        )
    return bind(host, port)


def bind(host: str, port: int) -> socket.socket:
    """A listening socket on any address."""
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
    """Serve any ASGI app. Once told to stop, give the requests under way `grace` seconds."""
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
