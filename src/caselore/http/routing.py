"""Finding a request's operation, and running it on a thread."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, NoMatchFound, compile_path
from starlette.types import Receive, Scope, Send

from caselore.http import errors
from caselore.http.access import granted
from caselore.http.operations import Operation

_FOUND = "caselore.operations"
# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_THREADS = {"read": 16, "write": 16, "slow": 2}


class OperationRoute(BaseRoute):
    """Matches the path as it was sent, so that an encoded slash stays part of its name."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        paths: dict[str, dict[str, Operation]] = {}
        for each in operations:
            paths.setdefault(each.path, {})[each.method] = each
        self._paths = [(compile_path(path)[0], methods) for path, methods in paths.items()]
        self._lanes = {lane: ThreadPoolExecutor(count, f"caselore-{lane}") for lane, count in _THREADS.items()}

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] == "http":
            path = scope["raw_path"].decode("latin-1")
            for pattern, methods in self._paths:
                if found := pattern.match(path):
                    return Match.FULL, {_FOUND: methods, "path_params": found.groupdict()}
        return Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: object) -> NoReturn:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (operation := scope[_FOUND].get(scope["method"])) is None:
            response = errors.response(HTTPException(405, headers={"Allow": ", ".join(scope[_FOUND])}))
        else:
            request = Request(scope, receive)
            job = self._lanes[operation.lane].submit(_answer, operation, request, await request.body())
            response = await asyncio.wrap_future(job)
        await response(scope, receive, send)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)


def _answer(operation: Operation, request: Request, body: bytes) -> Response:
    try:
        return operation.answer(granted(request), request.path_params, request.scope["query_string"], body)
    except Exception as error:
        return errors.response(error)
