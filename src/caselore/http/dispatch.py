"""Endpoints as Starlette routes, and the scheduler that shares the server's threads fairly among tenants."""

import asyncio
import sys
import threading
from collections import Counter, deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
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
from caselore.operations import Lane

T = TypeVar("T")
# The console reads whole casebooks for some pages. That has a lane of its own, so a search waits for no evaluation.
AnyLane = Lane | Literal["report"]


class _Shares(NamedTuple):
    """How many of a lane's requests may run at once.

    Attributes:
        server: In all.
        only_tenant: Of one tenant, while the server has seen no other.
        tenant: Of one tenant among several. Python runs one thread at a time, so each more slows every other tenant.
        casebook: For one casebook, so that those waiting for its lock leave threads for the tenant's others.
    """

    server: int
    only_tenant: int
    tenant: int
    casebook: int


# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_SHARES: dict[AnyLane, _Shares] = {
    "read": _Shares(server=32, only_tenant=8, tenant=2, casebook=8),
    "write": _Shares(server=16, only_tenant=8, tenant=4, casebook=2),
    "slow": _Shares(server=4, only_tenant=2, tenant=1, casebook=1),
    "report": _Shares(server=4, only_tenant=2, tenant=1, casebook=2),
}
_TOKEN_THREADS = 4
# How many requests may be waiting or under way: a casebook's writes or slow requests, and a tenant's in any lane.
_WAITING = 200
_WAITING_PER_TENANT = 2_000
_REMEMBERED_TOKENS = 50_000
# A quick request gives up the interpreter's lock at each database or array call, and by default waits 5 ms to get it
# back from a busy thread. That is a hundred times its own work.
_SHARED_SWITCH_SECONDS = 0.00001
# What the log shows for a request that nobody waited for, as in nginx.
_CLIENT_CLOSED = 499


class _Queue:
    """One tenant's requests in one lane. The counts are by casebook."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[str, asyncio.Future[None]]] = deque()
        self.running: Counter[str] = Counter()
        self.admitted: Counter[str] = Counter()


class _Lane:
    """Starts waiting requests within their shares, taking the tenants in rotation. It runs on the event loop."""

    def __init__(self, name: AnyLane) -> None:
        self._name, self._shares = name, _SHARES[name]
        self._queues: dict[str, _Queue] = {}
        self._running = 0
        self.tenant_share = self._shares.only_tenant

    def enter(self, tenant: str, casebook: str) -> asyncio.Future[None]:
        """Queue a request. The future is done when it may start, and must be passed to `leave` whatever happens."""
        queue = self._queues.setdefault(tenant, _Queue())
        if self._name != "read" and queue.admitted[casebook] >= _WAITING:
            raise errors.RefusedError(503, "Too many requests are waiting for this casebook. Try again.")
        if queue.admitted.total() >= _WAITING_PER_TENANT:
            raise errors.RefusedError(503, "Too many requests are waiting for this tenant. Try again.")
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue.admitted[casebook] += 1
        queue.waiting.append((casebook, started))
        self._start_next(tenant)
        return started

    def leave(self, tenant: str, casebook: str, started: asyncio.Future[None]) -> None:
        queue = self._queues[tenant]
        # Subtracting a Counter also removes the counts that reach zero.
        queue.admitted -= Counter([casebook])
        if not queue.admitted:
            del self._queues[tenant]
        if not started.done():
            queue.waiting.remove((casebook, started))
            return
        queue.running -= Counter([casebook])
        self._running -= 1
        for candidate in list(self._queues):
            if self._start_next(candidate):
                break

    def _start_next(self, tenant: str) -> bool:
        queue = self._queues[tenant]
        if self._running >= self._shares.server or queue.running.total() >= self.tenant_share:
            return False
        for casebook, started in queue.waiting:
            if queue.running[casebook] < self._shares.casebook:
                queue.waiting.remove((casebook, started))
                queue.running[casebook] += 1
                self._running += 1
                # To the back of the rotation.
                self._queues[tenant] = self._queues.pop(tenant)
                started.set_result(None)
                return True
        return False


class Scheduler:
    """Gives each request a turn, so that no tenant waits for another's queue, and runs its work on a thread."""

    def __init__(self) -> None:
        self._lanes = {name: _Lane(name) for name in _SHARES}
        self._thread_count = sum(shares.server for shares in _SHARES.values())
        self._workers = ThreadPoolExecutor(self._thread_count, "caselore-request")
        self._token_checkers = ThreadPoolExecutor(_TOKEN_THREADS, "caselore-token")
        self._tenants: dict[int, str] = {}
        self._first_tenant: str | None = None
        self._usual_switch_seconds: float | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # MCP tools and exports run on anyio's threads, which must not run out before the shares do.
        anyio.to_thread.current_default_thread_limiter().total_tokens += self._thread_count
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
        started = self._lanes[lane].enter(tenant, casebook)
        try:
            if not started.done():
                await _wait_unless_hung_up(started, request)
            yield
        except errors.UnauthorizedError:
            self._tenants.pop(_credentials(request), None)
            raise
        finally:
            self._lanes[lane].leave(tenant, casebook, started)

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
            started = self._lanes[lane].enter(tenant, casebook)
            try:
                await asyncio.wait([started])
                return await asyncio.wrap_future(_on_daemon_thread(work))
            finally:
                self._lanes[lane].leave(tenant, casebook, started)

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
        for name, lane in self._lanes.items():
            lane.tenant_share = _SHARES[name].tenant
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
