"""Putting the API, MCP and the console together behind one guard."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from functools import cache
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from caselore import CaseloreError, Lore
from caselore.garden.keeper import Keeper
from caselore.http import console, errors, hortora, openapi, v1
from caselore.http.access import Gate
from caselore.http.guard import Guard
from caselore.http.routing import Dispatcher
from caselore.http.tools import Tools
from caselore.lore import qdrant_of, store_of
from caselore.retain import tokens

_NOTHING_ELSE = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'"}


def create_app(gate: Gate, *, hosts: Iterable[str] = (), keeper: Keeper | None = None) -> FastAPI:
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
        tokens.ever_made(store_of(gate.home))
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
