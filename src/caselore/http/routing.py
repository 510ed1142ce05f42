"""Finding a request's operation, and running it on a thread."""

import asyncio
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from caselore.http import errors
from caselore.http.access import granted
from caselore.http.operations import Operation

# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_THREADS = {"read": 16, "write": 16, "slow": 2}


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
                    given = (operation, scope, found.groupdict(), (await receive())["body"])
                    response = await asyncio.get_running_loop().run_in_executor(
                        self._lanes[operation.lane], _answer, *given
                    )
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)


def _answer(operation: Operation, scope: Scope, named: Mapping[str, str], body: bytes) -> Response:
    try:
        return operation.answer(granted(HTTPConnection(scope)), named, scope["query_string"], body)
    except Exception as error:
        return errors.response(error)
