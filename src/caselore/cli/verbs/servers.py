"""Verbs that serve other programs over HTTP and MCP, and manage the tokens that let them in."""

import gc
import ipaddress
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from caselore import Lore, admin
from caselore.cases.errors import InputError, NotFoundError, missing_extra, quote
from caselore.cli.commands import Argument, Option, SubVerbs, UsageError
from caselore.cli.display import draw, format_day, one_line, table
from caselore.cli.sources import Database
from caselore.cli.terminal import Output, warn
from caselore.lore import is_server_url
from caselore.tenants import DEFAULT_BUDGET_MB, tune_allocator

if TYPE_CHECKING:
    from caselore.garden.watcher import Watcher

_DEFAULT_PORT = 8765
# Clients kill a server that has not left about two seconds after they close its input.
_MCP_EXIT_SECONDS = 1
# Within the 30 seconds that container runtimes commonly allow, with time left to save the indexes.
_GRACE_SECONDS = 20
# Long enough for any first sync, which may embed a large garden.
_FIRST_SYNC_SECONDS = 86_400

Embeddings = Annotated[bool, Option("--embeddings", help="Search the garden by meaning too.")]


def mcp(
    database: Database,
    garden: Annotated[
        str | None, Option(metavar="FOLDER", help="Also serve the markdown notes in this folder.")
    ] = None,
    casebook: Annotated[
        str | None, Option(metavar="NAME", help="The only casebook to serve. With --garden, --book names the notes'.")
    ] = None,
    tools: Annotated[str, Option(metavar="SET", help="all, or core for the few that a coding agent needs.")] = "all",
    embeddings: Embeddings = False,
    http: Annotated[bool, Option(help="Serve streamable HTTP instead of stdio.")] = False,
    host: Annotated[str | None, Option(help="127.0.0.1 (the default), localhost or ::1.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help=f"{_DEFAULT_PORT}; 0 takes a free one.")] = None,
) -> None:
    """Serve the casebooks, and a folder of notes, to an MCP client."""
    if not http and (host is not None or port is not None):
        raise UsageError("--host and --port need --http.")
    if tools not in ("all", "core"):
        raise UsageError(f"--tools takes all or core, not {quote(tools)}.")
    if is_server_url(database.location) and (garden is not None or http):
        raise UsageError("With a server's URL, its own notes are served, over stdio. Leave out --garden and --http.")
    garden = _garden_folder(garden, embeddings)
    _require_extra("mcp", "mcp", "watchfiles")
    from caselore.mcp.protocol import Access, listen, serve_http, serve_stdio
    from caselore.mcp.server import Relay, create_server

    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    with ExitStack() as stack:
        listener = None
        if http:
            listener = stack.enter_context(listen(host or "127.0.0.1", _DEFAULT_PORT if port is None else port))
        lore = stack.enter_context(database.open(create=True))

        def grant(_: object) -> Access:
            if http and admin.requires_tokens(lore):
                raise InputError("This database requires tokens, which mcp --http does not check. Use: caselore serve")
            return Access(lore)

        grant(None)
        if garden is not None:
            watcher = stack.enter_context(_watch_garden(garden, lore, database.book, embeddings))
            server = create_server(grant, casebook, lambda _: watcher, core_only=tools == "core")
        elif is_server_url(database.location):
            server = Relay(lore, casebook or database.book, core_only=tools == "core")
        else:
            server = create_server(grant, casebook or database.book, core_only=tools == "core")
        if listener is None:
            serve_stdio(server)
        else:
            serve_http(server, listener, lambda url: warn(f"Serving MCP at {url}"))


def serve(
    database: Database,
    host: Annotated[str, Option(help="The address. Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = _DEFAULT_PORT,
    names: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A name that callers reach the server by. Needs tokens."),
    ] = None,
    garden: Annotated[
        str | None, Option(metavar="FOLDER", help="Also serve the markdown notes in this folder.")
    ] = None,
    embeddings: Embeddings = False,
    quiet: Annotated[bool, Option(help="Log problems, but not each request.")] = False,
    index_memory: Annotated[
        int, Option(metavar="MB", min=0, help="Past this much memory, idle casebooks' indexes are unloaded.")
    ] = DEFAULT_BUDGET_MB,
) -> None:
    """Serve the HTTP API, MCP and the web console."""
    if garden is None and database.book is not None:
        raise UsageError("The server offers every casebook. --book only names that of --garden.")
    if any("/" in name or "*" in name for name in names or ()):
        raise UsageError("--allow-host takes one whole name, such as lore.example.com. Repeat it for more.")
    garden = _garden_folder(garden, embeddings)
    _require_extra("server", "starlette", "jinja2", "uvicorn", "mcp", "watchfiles")
    exposed = bool(names) or not _is_loopback(host)
    if exposed and not _has_token(database):
        raise InputError(
            f"Other machines could reach this server at {quote(names[0] if names else host)}, so it needs a token. "
            "Make one with: caselore token create"
        )
    from caselore.http.access import Gate
    from caselore.http.app import RequestLog, create_app, start_logging
    from caselore.mcp.protocol import bind, serve_app

    start_logging()
    tune_allocator()
    with ExitStack() as stack:
        listener = stack.enter_context(bind(host, port))
        gate = Gate(
            lambda tenant: replace(database, tenant=tenant).open(create=True),
            database.tenant,
            exposed=exposed,
            budget_mb=index_memory,
        )
        stack.callback(gate.close)
        admin.check_index(gate.home)
        known = gate.home.casebooks()
        watcher = (
            None
            if garden is None
            else stack.enter_context(_watch_garden(garden, gate.home, database.book, embeddings, replica=True))
        )
        app = create_app(gate, hosts=names or ([] if exposed else [host]), watcher=watcher)
        who = "to holders of a token" if gate.needs_token() else "to this machine, without tokens,"

        def announce(url: str) -> None:
            warn(f"Serving {who} at {url}")
            if watcher and not quiet:
                threading.Thread(target=_announce_garden, args=(watcher, known), daemon=True).start()

        # A full collection stops every thread, and would spend most of its time on the modules, which stay anyway.
        gc.freeze()
        serve_app(app if quiet else RequestLog(app), listener, announce, grace=_GRACE_SECONDS)


def _announce_garden(watcher: "Watcher", known: list[str]) -> None:
    """Name the garden's casebook, and say if it is new, so that a history that was lost does not go unnoticed."""
    if watcher.ready(_FIRST_SYNC_SECONDS) and (garden := watcher.garden):
        age = "" if garden.book.name in known else ", which is new and has no history"
        warn(f"The garden is the casebook {quote(garden.book.name)}{age}.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _has_token(database: Database) -> bool:
    if not database.exists:
        return False
    with database.open() as lore:
        return any(token.revoked_at is None for token in admin.list_tokens(lore))


def _garden_folder(garden: str | None, embeddings: bool) -> str | None:
    if garden is None and embeddings:
        raise UsageError("--embeddings needs --garden. Other casebooks use embeddings if their schema says so.")
    if garden is not None and not os.path.isdir(garden := os.path.expanduser(garden)):
        raise NotFoundError(f"There is no folder {quote(garden)}. Check --garden; an MCP client needs a full path.")
    if embeddings:
        _require_extra("embeddings", "onnxruntime", "tokenizers", "huggingface_hub")
    return garden


def _require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra("This", extra)


@contextmanager
def _watch_garden(
    folder: str, lore: Lore, book: str | None, embeddings: bool, *, replica: bool = False
) -> Iterator["Watcher"]:
    from caselore.garden.watcher import Watcher

    watcher = Watcher(folder, lore, name=book, embedder="default" if embeddings else None, replica=replica)
    watcher.start()
    try:
        yield watcher
    finally:
        stopped = watcher.stop(_MCP_EXIT_SECONDS)
    if not stopped:
        # The next sync finishes one that is cut short, but Python cannot shut down safely under a running model.
        lore.close()
        os._exit(0)


def create_token(
    output: Output,
    database: Database,
    name: Annotated[str | None, Argument(help="Who or what it is for.")] = None,
    read_only: Annotated[bool, Option(help="It may ask, but changes nothing.")] = False,
) -> None:
    """Make a token for the tenant, and print it this once. From then on the server requires tokens."""
    is_new = not database.exists
    with _open_for_tokens(database, create=True) as lore:
        token, secret = admin.create_token(lore, may_write=not read_only, name=name)
    output.show(token.to_dict() | {"token": secret}, secret)
    if not output.as_json:
        warn(f"Token {token.id} is {_rights(token)} for tenant {one_line(token.tenant)}. It cannot be shown again.")
        warn(f"It is for the database {database.whereabouts}.")
    if is_new:
        warn(f"Warning: there was no database {database.whereabouts}, so one was created. It guards no other.")


def list_tokens(output: Output, database: Database) -> None:
    """List every tenant's tokens, revoked ones too."""
    with _open_for_tokens(database) as lore:
        tokens = admin.list_tokens(lore)
    headers = ["id", "tenant", "name", "access", "created"]
    output.show(tokens, (lambda: draw(table(headers, map(_token_row, tokens)))) if tokens else "No tokens.")


def _token_row(token: admin.Token) -> list[str]:
    access = "revoked" if token.revoked_at else _rights(token)
    return [token.id, token.tenant, token.name or "", access, format_day(token.created_at)]


def revoke_token(
    id: Annotated[str, Argument(help="An id from caselore token list, or the token itself.")],
    output: Output,
    database: Database,
) -> None:
    """Refuse a token from now on, on every server."""
    with _open_for_tokens(database) as lore:
        token = admin.revoke_token(lore, id)
    output.show(token, f"Revoked token {token.id} of tenant {one_line(token.tenant)}.")


def _open_for_tokens(database: Database, *, create: bool = False) -> Lore:
    if database.book is not None:
        raise UsageError("A token covers all of a tenant's casebooks. Leave out --book.")
    return database.open(create=create)


def _rights(token: admin.Token) -> str:
    return "read-write" if token.may_write else "read-only"


token = SubVerbs(
    "Make, list and revoke the tokens of caselore serve.", create=create_token, list=list_tokens, revoke=revoke_token
)
