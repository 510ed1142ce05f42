"""Putting one MCP server together: over a database's notes and casebooks, or as a relay to `caselore serve`."""

from typing import Any

import anyio.to_thread
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, Tool

from caselore import CaseloreError, Lore
from caselore.cases.errors import quote
from caselore.mcp.casebook_tools import add_casebook_tools
from caselore.mcp.hortora_tools import add_hortora_tools
from caselore.mcp.protocol import Access, Grant, Server
from caselore.mcp.scope import Scope, WatcherOf
from caselore.mcp.search_tools import add_search_tools

# All that a coding agent needs. Every tool's description takes room in each of its prompts.
CORE_TOOLS = frozenset({"search", "read", "write_note", "amend_note", "promote_lesson", "remember", "record_feedback"})
_INSTRUCTIONS = (
    "The team's memory: notes, and past problems with what was tried and how it went. Before a task, and when a "
    "command fails, call search, and read what fits. Afterwards, call record_feedback for each entry that you relied "
    "on, and remember the task with its result. Failures matter most: they warn the next agent."
)


def create_server(
    grant: Grant,
    book: str | None = None,
    watcher_of: WatcherOf | None = None,
    *,
    remote: bool = False,
    core_only: bool = False,
) -> Server:
    """A server over notes and casebooks.

    Args:
        grant: Gives what a request may use.
        book: The only casebook to serve. By default, all of the granted `Lore`'s.
        watcher_of: Finds a tenant's garden, which adds the tools for notes. The caller starts and stops the watcher.
        remote: Whether callers are on other machines.
        core_only: Whether to offer only the `CORE_TOOLS`.
    """
    server = Server(grant, _INSTRUCTIONS, remote=remote, offered=CORE_TOOLS if core_only else None)
    scope = Scope(book, watcher_of)
    add_search_tools(server, scope)
    add_casebook_tools(server, scope)
    if watcher_of:
        add_hortora_tools(server, scope)
    return server


class Relay(Server):
    """Passes each call on to the tools of the `caselore serve` that a `Lore` was opened on, and so to its notes too.

    Args:
        lore: From `caselore.open` with a URL.
        book: The only casebook to serve. By default, all of the token's.
        core_only: Whether to offer only the `CORE_TOOLS`.
    """

    def __init__(self, lore: Lore, book: str | None = None, *, core_only: bool = False) -> None:
        super().__init__(lambda _: Access(lore), _INSTRUCTIONS)
        self._ask = lore.mcp_request  # type: ignore[attr-defined]
        self._book = book
        tools = map(Tool.model_validate, self._ask("tools/list", {})["tools"])
        self._tools = {tool.name: tool for tool in tools if not core_only or tool.name in CORE_TOOLS}

    async def list_tools(self) -> list[Tool]:
        return list(self._tools.values())

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None) -> Any:
        if self._book and name in self._tools and "casebook" in self._tools[name].input_schema["properties"]:
            if arguments.get("casebook") not in (None, self._book):
                raise ToolError(f"This server has only the casebook {quote(self._book)}. Leave out casebook.")
            arguments = arguments | {"casebook": self._book}
        try:
            answer = await anyio.to_thread.run_sync(self._ask, "tools/call", {"name": name, "arguments": arguments})
        except CaseloreError as error:
            raise ToolError(str(error)) from error
        return CallToolResult.model_validate(answer)
