"""The ASGI app, with the API, MCP and the console behind one guard, and the server's log."""

import logging
import re
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from functools import cache
from typing import Any

from fastapi import FastAPI
from mcp.server.transport_security import TransportSecuritySettings
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caselore import CaseloreError, Lore
from caselore.garden.watcher import Watcher
from caselore.http import console, errors, hortora, limits, openapi, v1
from caselore.http.access import TOKEN_ID, Gate, Guard, authorize
from caselore.http.dispatch import Dispatcher
from caselore.lore import qdrant_of, store_of
from caselore.mcp.casebook_tools import casebook_server
from caselore.mcp.garden_tools import add_garden
from caselore.mcp.server import Access
from caselore.retain import tokens

_SECRETS = re.compile(r"(lore_[0-9a-f]{12}_)[0-9a-f]+|(://)[^/@\s]+(?=@)|(password=)[^&\s]+")
_PATH_CHARS = 300


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Format())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def _entry(level: str, text: str) -> str:
    """Only its first line starts at the margin."""
    lines = _SECRETS.sub(lambda found: found[found.lastindex or 0] + "***", text).split("\n")
    safe = "\n    ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {level} {safe}"


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _entry(record.levelname, super().format(record))


class RequestLog:
    """Query strings, headers and bodies are left out, since they hold tokens and people's problems."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), "-"

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        finally:
            client, path = (scope.get("client") or "-")[0], scope["raw_path"][:_PATH_CHARS].decode("latin-1")
            spent, token = 1000 * (time.perf_counter() - start), scope.get(TOKEN_ID, "-")
            line = _entry("INFO", f"{client} {scope['method']} {path} {status} {spent:.1f}ms token={token}")
            # Not through `logging`, whose records would add a tenth to the cost of a retrieval.
            with suppress(OSError):
                sys.stderr.write(line + "\n")


_ACCESS = "caselore.access"


class Tools:
    """An ASGI endpoint. It keeps no sessions, so any replica can answer, and each call's token is checked."""

    def __init__(self, keeper_of: Callable[[Lore], Watcher] | None, hidden: Callable[[Lore], str | None]) -> None:
        server = casebook_server(_access, remote=True, hidden=hidden)
        if keeper_of is not None:
            add_garden(server, keeper_of)
        server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=limits.BODY_BYTES,
            # The guard has checked Host and Origin, and knows the server's other names.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        self._manager = server.session_manager

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_ACCESS] = await run_in_threadpool(authorize, Request(scope))
        await self._manager.handle_request(scope, receive, send)


def _access(request: Request | None) -> Access:
    assert request is not None
    access: Access = request.scope[_ACCESS]
    return access


_NOTHING_ELSE = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'"}


def create_app(gate: Gate, *, hosts: Iterable[str] = (), keeper: Watcher | None = None) -> FastAPI:
    """The app over `gate`, such as `Gate(partial(caselore.open, path))`, which it closes when it stops.

    It takes /v1, /mcp, /health, /docs and /openapi.json. With the `keeper` of a garden in `gate.home`, which the
    caller starts, it also takes Hortora's /search, /entries, /provenance and /api.
    """
    keeper_of = hortora.owned(keeper, gate.home) if keeper else None
    operations = [*v1.OPERATIONS, *(hortora.operations(keeper_of) if keeper_of else ())]

    def garden_book(lore: Lore) -> str | None:
        garden = keeper.garden if keeper and lore is gate.home else None
        return garden.book.name if garden else None

    tools = Tools(keeper_of, garden_book)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(gate):
            async with tools.running():
                yield
            if keeper:
                keeper.stop(1)

    @cache
    def spec() -> dict[str, Any]:
        return openapi.document(operations)

    def health(_: Request) -> Response:
        tokens.any_created(store_of(gate.home))
        # Still 200, or a proxy would drop every replica at once, though writes need no index.
        qdrant = qdrant_of(gate.home)
        return JSONResponse({"status": "degraded" if qdrant and qdrant.is_failing else "ok"})

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.router.routes += [
        Route("/mcp", tools, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", lambda _: JSONResponse(spec())),
        Route("/docs", lambda _: HTMLResponse(openapi.page(spec()), headers=_NOTHING_ELSE)),
    ]
    for kind in (CaseloreError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    console.mount(app)
    app.add_middleware(Dispatcher, operations=operations)
    app.add_middleware(Guard, gate=gate, hosts=hosts)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    return errors.response(error)
