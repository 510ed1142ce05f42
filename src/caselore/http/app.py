"""The ASGI app, with the API, MCP and the console behind one guard, and the server's log."""

import logging
import re
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caselore import CaseloreError, admin
from caselore.garden.watcher import Watcher
from caselore.http import console, dispatch, errors, hortora, openapi, v1
from caselore.http.access import TOKEN_ID, Gate, Guard
from caselore.http.mcp_transports import McpTransports

_DOCS_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'"}
_WATCHER_STOP_SECONDS = 1
# A token's secret part, a URL's user and password, and a password in a query string. The group is what may stay.
_SECRETS = re.compile(r"(lore_[0-9a-f]{12}_)[0-9a-f]+|(://)[^/@\s]+(?=@)|(password=)[^&\s]+")
_LOGGED_PATH_CHARS = 300


def create_app(gate: Gate, *, hosts: Iterable[str] = (), watcher: Watcher | None = None) -> Starlette:
    """The app that serves /v1, /mcp, /console, /health, /docs and /openapi.json.

    Args:
        gate: The database, such as `Gate(partial(caselore.open, path))`. The app closes it when it stops.
        hosts: The names that the server answers to, beside loopback's.
        watcher: The started watcher of a garden in `gate.home`. It adds the routes and tools for notes.
    """
    watcher_of = hortora.for_owner_only(watcher, gate.home) if watcher else None
    endpoints = [*v1.endpoints(), *(hortora.endpoints(watcher_of) if watcher_of else ())]
    scheduler = dispatch.Scheduler()
    mcp = McpTransports(scheduler, watcher_of)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with closing(gate):
            async with scheduler.running(), mcp.running():
                yield
            if watcher:
                watcher.stop(_WATCHER_STOP_SECONDS)

    @cache
    def spec() -> dict[str, Any]:
        return openapi.document([endpoint for endpoint in endpoints if endpoint.is_listed])

    def health(_: Request) -> Response:
        # A read that fails if the database does not answer.
        admin.requires_tokens(gate.home)
        # Still 200, or a proxy would drop every replica at once, though writes need no index.
        return JSONResponse({"status": "degraded" if admin.index_is_failing(gate.home) else "ok"})

    app = Starlette(
        routes=[
            *dispatch.routes(endpoints, scheduler),
            *mcp.routes(),
            Route("/health", health),
            Route("/openapi.json", lambda _: JSONResponse(spec())),
            Route("/docs", lambda _: HTMLResponse(openapi.page(spec()), headers=_DOCS_HEADERS)),
        ],
        middleware=[Middleware(Guard, gate=gate, hosts=hosts)],
        exception_handlers=dict.fromkeys((CaseloreError, HTTPException, Exception), _error_response),
        lifespan=lifespan,
    )
    console.mount(app, scheduler)
    return app


async def _error_response(_: Request, error: Exception) -> Response:
    return errors.response(error)


def start_logging() -> None:
    """Log warnings and errors to standard error, with no secret showing."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


class RequestLog:
    """Logs a line for each request. Query strings, headers and bodies hold tokens and problems, so are left out."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), "-"

        async def send_and_keep_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_and_keep_status)
        finally:
            client = (scope.get("client") or "-")[0]
            path = scope["raw_path"][:_LOGGED_PATH_CHARS].decode("latin-1")
            milliseconds, token = 1000 * (time.perf_counter() - start), scope.get(TOKEN_ID, "-")
            entry = _log_entry("INFO", f"{client} {scope['method']} {path} {status} {milliseconds:.1f}ms token={token}")
            # Not through `logging`, whose records would add a tenth to the cost of a retrieval.
            with suppress(OSError):
                sys.stderr.write(entry + "\n")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _log_entry(record.levelname, super().format(record))


def _log_entry(level: str, text: str) -> str:
    """Secrets are masked. Later lines are indented, so that nothing a caller sends can pass for an entry."""
    lines = _SECRETS.sub(lambda found: found[found.lastindex or 0] + "***", text).split("\n")
    printable = "\n    ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {level} {printable}"
