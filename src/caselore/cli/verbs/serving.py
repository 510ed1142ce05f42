"""Verbs that serve other programs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from caselore.cases.errors import InputError, NotFoundError, shown
from caselore.cli import terminal
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.lore import Lore

if TYPE_CHECKING:
    from caselore.mcp.server import Server

_PORT = 8765
# Clients kill a server that has not left about two seconds after they close its input.
_LEAVING_SECONDS = 1


def mcp(
    database: Database,
    garden: Annotated[
        str | None, typer.Option("--garden", metavar="FOLDER", help="Watch these notes and serve Hortora's tools.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Search the garden by meaning too.")] = False,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP instead of stdio.")] = False,
    host: Annotated[str | None, typer.Option("--host", help="127.0.0.1 (the default), localhost or ::1.")] = None,
    port: Annotated[int | None, typer.Option("--port", min=0, max=65535, help=f"{_PORT}; 0 takes a free one.")] = None,
) -> None:
    """Serve the casebooks, or a garden, to an MCP client."""
    if not http and (host is not None or port is not None):
        raise UsageError("--host and --port need --http.")
    if garden is None and embeddings:
        raise UsageError("--embeddings needs --garden. Other casebooks use embeddings if their schema says so.")
    if garden is not None and not os.path.isdir(garden := os.path.expanduser(garden)):
        raise NotFoundError(f"There is no folder {shown(garden)}. Check --garden; an MCP client needs a full path.")
    _require("mcp", "mcp", "watchfiles")
    if embeddings:
        _require("embeddings", "onnxruntime", "tokenizers", "huggingface_hub")
    from caselore.mcp import transports
    from caselore.mcp.casebooks import casebook_server
    from caselore.mcp.server import Access

    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    with ExitStack() as stack:
        listener = None
        if http:
            listener = stack.enter_context(transports.listen(host or "127.0.0.1", _PORT if port is None else port))
        lore = stack.enter_context(database.open(create=True))
        if garden is None:
            server = casebook_server(lambda _: Access(lore), database.book)
        else:
            server = stack.enter_context(_tended(garden, lore, database.book, embeddings))
        if listener is None:
            transports.serve_stdio(server)
        else:
            transports.serve_http(server, listener, lambda url: terminal.note(f"Serving MCP at {url}"))


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f'This needs the {extra} extra. Install it with: pip install "caselore[{extra}]"')


@contextmanager
def _tended(folder: str, lore: Lore, book: str | None, embeddings: bool) -> Iterator["Server"]:
    from caselore.garden.keeper import Keeper
    from caselore.mcp.gardens import garden_server
    from caselore.mcp.server import Access

    keeper = Keeper(folder, lore, name=book, embedder="default" if embeddings else None)
    server = garden_server(lambda _: Access(lore), lambda _: keeper)
    keeper.start()
    try:
        yield server
    finally:
        stopped = keeper.stop(_LEAVING_SECONDS)
    if not stopped:
        # The next sync finishes one that is cut short, but Python cannot shut down safely under a running model.
        lore.close()
        os._exit(0)
