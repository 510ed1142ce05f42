"""Endpoints as Starlette routes, each of which waits for its tenant's turn and then runs on a thread."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from caselore import CaseloreError
from caselore.http import errors
from caselore.http.access import COOKIE, HANG_UP, authorize
from caselore.http.endpoints import Endpoint
from caselore.http.queues import THREADS, AnyLane, Queues
from caselore.operations import Lane

T = TypeVar("T")
_TOKEN_THREADS = 4
_REMEMBERED_TOKENS = 50_000
# A quick request gives up the interpreter's lock at each database or array call, and by default waits 5 ms to get it
# back from a busy thread. Intervals shorter than this one make it no quicker, and cost more in switching.
_SHARED_SWITCH_SECONDS = 0.0002
# What the log shows for a request that nobody waited for, as in nginx.
_CLIENT_CLOSED = 499


class Scheduler:
    """Gives each request a turn, so that no tenant waits for another's queue, and runs its work on a thread."""

    def __init__(self) -> None:
        self._queues = Queues()
        self._workers = ThreadPoolExecutor(THREADS, "caselore-request")
        self._token_checkers = ThreadPoolExecutor(_TOKEN_THREADS, "caselore-token")
        self._tenants: dict[int, str] = {}
        self._first_tenant: str | None = None
        self._usual_switch_seconds: float | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # MCP tools and exports run on anyio's threads, which must not run out before the shares do.
        anyio.to_thread.current_default_thread_limiter().total_tokens += THREADS
        self._loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            for pool in (self._workers, self._token_checkers):
                pool.shutdown(wait=False, cancel_futures=True)
            if self._usual_switch_seconds is not None:
                sys.setswitchinterval(self._usual_switch_seconds)

    @asynccontextmanager
    async def turn(self, request: Request, lane: Lane, casebook: str = "") -> AsyncIterator[None]:
        """Wait until a request may run. The block must still check its token, which may have been revoked by then.

        Raises:
            UnauthorizedError: The request has no valid token.
            RefusedError: Too many requests are waiting, or the client hung up before its turn came.
        """
        tenant = await self._tenant_of(request)
        ticket = self._queues.enter(lane, tenant, casebook)
        try:
            if not ticket.started.done():
                await _wait_unless_hung_up(ticket.started, request)
            yield
        except errors.UnauthorizedError:
            self._tenants.pop(_credentials(request), None)
            raise
        finally:
            self._queues.leave(ticket)

    async def on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers, work)

    async def check_token(self, request: Request, *, cookie: bool = False) -> str:
        """The tenant whose token a request has. This waits in no tenant's queue."""
        check = partial(authorize, request, cookie=cookie)
        return (await asyncio.get_running_loop().run_in_executor(self._token_checkers, check)).lore.tenant

    async def in_turn(self, request: Request, work: Callable[[], T]) -> T:
        """Make a console page in its turn. A visitor who has not signed in has no queue to wait in."""
        try:
            await self._tenant_of(request)
        except CaseloreError:
            return await anyio.to_thread.run_sync(work)
        async with self.turn(request, "read" if request.method == "GET" else "write"):
            return await self.on_thread(work)

    def in_background(self, tenant: str, lane: AnyLane, casebook: str, work: Callable[[], T]) -> Future[T]:
        """Queue work that outlasts the request that asks for it. Any thread may call this."""

        async def run_in_turn() -> T:
            ticket = self._queues.enter(lane, tenant, casebook)
            try:
                await asyncio.wait([ticket.started])
                return await asyncio.wrap_future(_on_daemon_thread(work))
            finally:
                self._queues.leave(ticket)

        return asyncio.run_coroutine_threadsafe(run_in_turn(), self._loop)

    async def _tenant_of(self, request: Request) -> str:
        """Whose queue a request joins. This is remembered, so it grants nothing."""
        credentials = _credentials(request)
        if (tenant := self._tenants.get(credentials)) is None:
            tenant = await self.check_token(request, cookie=True)
            if len(self._tenants) >= _REMEMBERED_TOKENS:
                self._tenants.clear()
            self._tenants[credentials] = tenant
            self._first_tenant = self._first_tenant or tenant
            if tenant != self._first_tenant and self._usual_switch_seconds is None:
                self._start_sharing()
        return tenant

    def _start_sharing(self) -> None:
        """Trade some of a lone tenant's throughput for the others' latency."""
        self._queues.is_shared = True
        self._usual_switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SHARED_SWITCH_SECONDS)


def _on_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """Start work on a thread that a stopping server does not wait for, as it would for a pool's."""
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="caselore-background", daemon=True).start()
    return result


def _credentials(request: Request) -> int:
    """A key for what a request signs in with, which does not keep the token in memory."""
    return hash((request.headers.get("authorization"), request.cookies.get(COOKIE)))


async def _wait_unless_hung_up(started: asyncio.Future[None], request: Request) -> None:
    hung_up = asyncio.ensure_future(request.scope[HANG_UP]())
    try:
        await asyncio.wait([started, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if hung_up.done():
            raise errors.RefusedError(_CLIENT_CLOSED, "The client hung up before its request had started.")
    finally:
        hung_up.cancel()


def routes(endpoints: Iterable[Endpoint], scheduler: Scheduler) -> list[Route]:
    """A route for each path, in the endpoints' order."""
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    return [_EndpointRoute(path, by_method, scheduler) for path, by_method in by_path.items()]


class _EndpointRoute(Route):
    """The endpoints of one path."""

    def __init__(self, path: str, by_method: Mapping[str, Endpoint], scheduler: Scheduler) -> None:
        super().__init__(path, self._respond)
        self.methods = set(by_method)
        self._by_method, self._scheduler = by_method, scheduler

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        # The path as it was sent, so that an encoded slash stays part of its name.
        return super().matches({**scope, "path": scope["raw_path"].decode("latin-1")})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in self._by_method:
            # Starlette would list the methods in a different order in each process.
            raise HTTPException(405, headers={"Allow": ", ".join(self._by_method)})
        await super().handle(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        endpoint, body = self._by_method[request.method], await request.body()
        turn = partial(self._scheduler.turn, request, endpoint.lane, unquote(request.path_params.get("casebook", "")))
        try:
            async with turn():
                response = await self._scheduler.on_thread(lambda: endpoint.respond(authorize(request), request, body))
        except Exception as error:
            # Left to Starlette, an unexpected error would also close the connection.
            return errors.response(error)
        if isinstance(response, StreamingResponse):
            response.body_iterator = _chunk_by_chunk(response.body_iterator, turn)
        return response


async def _chunk_by_chunk(chunks: AsyncIterable[T], turn: Callable[[], Any]) -> AsyncIterator[T]:
    """A stream whose every chunk is made in a turn of its own, so that a slow reader holds no thread."""
    remaining = aiter(chunks)
    while True:
        async with turn():
            chunk = await anext(remaining, None)
        if chunk is None:
            return
        yield chunk
