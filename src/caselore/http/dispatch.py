"""Finding a request's operation, and running it on a thread."""

import asyncio
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from caselore.http import errors
from caselore.http.access import authorize
from caselore.http.endpoints import Operation

# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_THREADS = {"read": 16, "write": 16, "slow": 4, "token": 4}
# How many of a lane's threads one casebook may hold, so that its waiting requests leave some for the others.
_SHARES = {"write": 2, "slow": 1}
# How many of a casebook's requests may be waiting or under way in one of those lanes.
_WAITING = 200


@dataclass(slots=True)
class _Queue:
    turns: asyncio.Semaphore
    length: int = 0


class Dispatcher:
    """Answers the requests that are for an operation, and passes on the rest. It goes inside the guard.

    It matches the path as it was sent, so that an encoded slash stays part of its name.
    """

    def __init__(self, app: ASGIApp, operations: Iterable[Operation]) -> None:
        self._app = app
        paths: dict[str, dict[str, Operation]] = {}
        for each in operations:
            paths.setdefault(each.path, {})[each.method] = each
        self._paths = [(compile_path(path)[0], methods) for path, methods in paths.items()]
        self._lanes = {lane: ThreadPoolExecutor(count, f"caselore-{lane}") for lane, count in _THREADS.items()}
        self._queues: dict[tuple[str, str, str], _Queue] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            for lane in self._lanes.values():
                lane.shutdown(wait=False, cancel_futures=True)
            return None
        path = scope["raw_path"].decode("latin-1")
        for pattern, methods in self._paths:
            if found := pattern.match(path):
                if (operation := methods.get(scope["method"])) is None:
                    response = errors.response(HTTPException(405, headers={"Allow": ", ".join(methods)}))
                else:
                    # The guard hands on the body in one piece.
                    body = (await receive())["body"]
                    try:
                        response = await self._run(operation, scope, found.groupdict(), body)
                    except Exception as error:
                        response = errors.response(error)
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _run(self, operation: Operation, scope: Scope, named: Mapping[str, str], body: bytes) -> Response:
        def answer() -> Response:
            # The token is looked up after any wait, during which it may have been revoked.
            return operation.answer(authorize(HTTPConnection(scope)), named, scope["query_string"], body)

        run, lane = asyncio.get_running_loop().run_in_executor, operation.lane
        if lane not in _SHARES:
            return await run(self._lanes[lane], answer)
        access = await run(self._lanes["token"], authorize, HTTPConnection(scope))
        key = (lane, access.lore.tenant, unquote(named.get("casebook", "")))
        queue = self._queues.setdefault(key, _Queue(asyncio.Semaphore(_SHARES[lane])))
        if queue.length >= _WAITING:
            raise errors.RefusedError(503, "Too many requests are waiting for this casebook. Try again.")
        queue.length += 1
        try:
            async with queue.turns:
                return await run(self._lanes[lane], answer)
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[key]
