"""The SDK's server, with tools that are handed the caller's access and refuse what they do not understand."""

import inspect
import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.requests import Request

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
