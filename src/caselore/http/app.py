"""Putting the API, MCP and the console together behind one guard."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from caselore import CaseloreError
from caselore.http import console, errors
from caselore.http.access import Gate
from caselore.http.guard import Guard


def create_app(gate: Gate, *, hosts: Iterable[str] = ()) -> FastAPI:
    """The app over `gate`, such as `Gate(partial(caselore.open, path))`, which it closes when it stops.

    It takes /v1, /mcp, /health, /docs and /openapi.json, and Hortora's /search, /entries, /provenance and /api.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            gate.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    for kind in (CaseloreError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    console.mount(app)
    app.add_middleware(Guard, gate=gate, hosts=hosts)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    return errors.response(error)
