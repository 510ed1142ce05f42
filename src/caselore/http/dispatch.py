"""Endpoints as Starlette routes, and the threads that run them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from caselore.http import errors
from caselore.http.access import authorize
from caselore.http.endpoints import Endpoint
from caselore.mcp.server import Access
from caselore.operations import Lane

T = TypeVar("T")
# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_THREADS = {"read": 16, "write": 16, "slow": 4, "token": 4}
# How many of a lane's threads one casebook may hold, so that its waiting requests leave some for the others.
_THREADS_PER_CASEBOOK = {"write": 2, "slow": 1}
# How many of a casebook's requests may be waiting or under way in one of those lanes.
_WAITING = 200


@dataclass(slots=True)
class _Queue:
    """One casebook's requests in one lane."""

    threads: asyncio.Semaphore
    length: int = 0


class Scheduler:
    """Runs each request's blocking work on a thread of its lane."""

    def __init__(self) -> None:
        self._pools = {lane: ThreadPoolExecutor(count, f"caselore-{lane}") for lane, count in _THREADS.items()}
        self._queues: dict[tuple[str, str, str], _Queue] = {}

    async def run(self, request: Request, lane: Lane, casebook: str, work: Callable[[Access], T]) -> T:
        """The result of `work`, which is given what the request's token may use."""

        def authorized_work() -> T:
            # The token is looked up after any wait, during which it may have been revoked.
            return work(authorize(request))

        on_thread = asyncio.get_running_loop().run_in_executor
        if lane not in _THREADS_PER_CASEBOOK:
            return await on_thread(self._pools[lane], authorized_work)
        access = await on_thread(self._pools["token"], authorize, request)
        key = (lane, access.lore.tenant, casebook)
        queue = self._queues.setdefault(key, _Queue(asyncio.Semaphore(_THREADS_PER_CASEBOOK[lane])))
        if queue.length >= _WAITING:
            raise errors.RefusedError(503, "Too many requests are waiting for this casebook. Try again.")
        queue.length += 1
        try:
            async with queue.threads:
                return await on_thread(self._pools[lane], authorized_work)
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[key]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)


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
        endpoint, path_values = self._by_method[request.method], request.path_params
        query, body = request.scope["query_string"], await request.body()
        casebook = unquote(path_values.get("casebook", ""))
        try:
            return await self._scheduler.run(
                request, endpoint.lane, casebook, lambda access: endpoint.respond(access, path_values, query, body)
            )
        except Exception as error:
            # Left to Starlette, an unexpected error would also close the connection.
            return errors.response(error)
