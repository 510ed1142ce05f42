"""Verbs that serve other programs."""

import ipaddress
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from caselore.cases.errors import InputError, NotFoundError, needs_extra, quote
from caselore.cli import terminal
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.lore import Lore, qdrant_of, store_of
from caselore.retain import tokens

if TYPE_CHECKING:
    from caselore.garden.watcher import Watcher

_PORT = 8765
# Clients kill a server that has not left about two seconds after they close its input.
_LEAVING_SECONDS = 1
# Within the 30 seconds that container runtimes commonly allow, with time left to save the indexes.
_GRACE_SECONDS = 20
_FIRST_SYNC_SECONDS = 86_400

Embeddings = Annotated[bool, typer.Option("--embeddings", help="Search the garden by meaning too.")]


def mcp(
    database: Database,
    garden: Annotated[
        str | None, typer.Option("--garden", metavar="FOLDER", help="Watch these notes and serve Hortora's tools.")
    ] = None,
    embeddings: Embeddings = False,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP instead of stdio.")] = False,
    host: Annotated[str | None, typer.Option("--host", help="127.0.0.1 (the default), localhost or ::1.")] = None,
    port: Annotated[int | None, typer.Option("--port", min=0, max=65535, help=f"{_PORT}; 0 takes a free one.")] = None,
) -> None:
    """Serve the casebooks, or a garden, to an MCP client."""
    if not http and (host is not None or port is not None):
        raise UsageError("--host and --port need --http.")
    garden = _garden_folder(garden, embeddings)
    _require("mcp", "mcp", "watchfiles")
    from caselore.mcp.casebook_tools import casebook_server
    from caselore.mcp.garden_tools import garden_server
    from caselore.mcp.server import Access, listen, serve_http, serve_stdio

    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    with ExitStack() as stack:
        listener = None
        if http:
            listener = stack.enter_context(listen(host or "127.0.0.1", _PORT if port is None else port))
        lore = stack.enter_context(database.open(create=True))

        def grant(_: object) -> Access:
            if http and tokens.any_created(store_of(lore)):
                raise InputError("This database requires tokens, which mcp --http does not check. Use: caselore serve")
            return Access(lore)

        grant(None)
        if garden is None:
            server = casebook_server(grant, database.book)
        else:
            keeper = stack.enter_context(_tended(garden, lore, database.book, embeddings))
            server = garden_server(grant, lambda _: keeper)
        if listener is None:
            serve_stdio(server)
        else:
            serve_http(server, listener, lambda url: terminal.note(f"Serving MCP at {url}"))


def serve(
    database: Database,
    host: Annotated[str, typer.Option("--host", help="The address. Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="0 takes a free one.")] = _PORT,
    names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A name that callers reach the server by. Needs tokens."),
    ] = None,
    garden: Annotated[
        str | None, typer.Option("--garden", metavar="FOLDER", help="Watch these notes and serve Hortora's routes.")
    ] = None,
    embeddings: Embeddings = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log problems, but not each request.")] = False,
) -> None:
    """Serve the HTTP API, MCP and the web console."""
    if garden is None and database.book is not None:
        raise UsageError("The server offers every casebook. --book only names that of --garden.")
    if any("/" in name or "*" in name for name in names or ()):
        raise UsageError("--allow-host takes one whole name, such as lore.example.com. Repeat it for more.")
    garden = _garden_folder(garden, embeddings)
    _require("server", "starlette", "jinja2", "uvicorn", "mcp", "watchfiles")
    exposed = bool(names) or not _is_loopback(host)
    if exposed and not _has_token(database):
        raise InputError(
            f"Other machines could reach this server at {quote(names[0] if names else host)}, so it needs a token. "
            "Make one with: caselore token create"
        )
    from caselore.http.access import Gate
    from caselore.http.app import RequestLog, create_app, start_logging
    from caselore.mcp.server import bind, serve_app

    start_logging()
    # Once glibc has freed a block this large, it stops returning each query's arrays to the system to fault them back.
    bytes(30 << 20)
    with ExitStack() as stack:
        listener = stack.enter_context(bind(host, port))
        gate = Gate(lambda tenant: replace(database, tenant=tenant).open(create=True), database.tenant, exposed=exposed)
        stack.callback(gate.close)
        if qdrant := qdrant_of(gate.home):
            qdrant.check()
        known = gate.home.casebooks()
        keeper = None if garden is None else stack.enter_context(_tended(garden, gate.home, database.book, embeddings))
        app = create_app(gate, hosts=names or ([] if exposed else [host]), watcher=keeper)
        who = "to holders of a token" if gate.needs_token() else "to this machine, without tokens,"

        def announce(url: str) -> None:
            terminal.note(f"Serving {who} at {url}")
            if keeper and not quiet:
                threading.Thread(target=_name_garden, args=(keeper, known), daemon=True).start()

        serve_app(app if quiet else RequestLog(app), listener, announce, grace=_GRACE_SECONDS)


def _name_garden(keeper: "Watcher", known: list[str]) -> None:
    """A replica with the notes at another path starts a history of its own, which must not go unnoticed."""
    if keeper.ready(_FIRST_SYNC_SECONDS) and (garden := keeper.garden):
        age = "" if garden.book.name in known else ", which is new and has no history"
        terminal.note(f"The garden is the casebook {quote(garden.book.name)}{age}.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _has_token(database: Database) -> bool:
    if not database.exists:
        return False
    with database.open() as lore:
        return any(each.revoked_at is None for each in tokens.list_all(store_of(lore)))


def _garden_folder(garden: str | None, embeddings: bool) -> str | None:
    if garden is None and embeddings:
        raise UsageError("--embeddings needs --garden. Other casebooks use embeddings if their schema says so.")
    if garden is not None and not os.path.isdir(garden := os.path.expanduser(garden)):
        raise NotFoundError(f"There is no folder {quote(garden)}. Check --garden; an MCP client needs a full path.")
    if embeddings:
        _require("embeddings", "onnxruntime", "tokenizers", "huggingface_hub")
    return garden


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(needs_extra("This", extra))


@contextmanager
def _tended(folder: str, lore: Lore, book: str | None, embeddings: bool) -> Iterator["Watcher"]:
    from caselore.garden.watcher import Watcher

    keeper = Watcher(folder, lore, name=book, embedder="default" if embeddings else None)
    keeper.start()
    try:
        yield keeper
    finally:
        stopped = keeper.stop(_LEAVING_SECONDS)
    if not stopped:
        # The next sync finishes one that is cut short, but Python cannot shut down safely under a running model.
        lore.close()
        os._exit(0)
