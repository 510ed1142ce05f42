"""MCP over HTTP, behind the same tokens and queues as the API: streamable HTTP, and the older server-sent events."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import msgspec
from mcp.server.transport_security import TransportSecuritySettings
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from caselore.http import limits
from caselore.http.access import BODY, authorize
from caselore.http.dispatch import Scheduler
from caselore.http.errors import RefusedError
from caselore.mcp.protocol import Access
from caselore.mcp.scope import WatcherOf
from caselore.mcp.server import create_server
from caselore.operations import Lane

_ACCESS = "caselore.access"
_STREAMS_PER_TENANT = 500
# A client that has this many answers unread has stopped reading.
_UNREAD_ANSWERS = 100


class _ToolName(msgspec.Struct):
    name: str


class _ToolCall(msgspec.Struct):
    params: _ToolName


class McpTransports:
    """The routes under /mcp. Each call's token is checked, and only an event stream is tied to one replica."""

    def __init__(self, scheduler: Scheduler, watcher_of: WatcherOf | None) -> None:
        self._scheduler = scheduler
        self._server = create_server(_access_of, watcher_of=watcher_of, remote=True)
        self._server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=limits.BODY_BYTES,
            # The guard has checked Host and Origin, and knows the server's other names.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        # The answers that wait to be sent on each open event stream, by tenant and session id.
        self._streams: dict[tuple[str, str], asyncio.Queue[bytes]] = {}

    def routes(self) -> list[Route]:
        return [
            Route("/mcp", self, methods=["POST"]),
            Route("/mcp/sse", self._open_stream, methods=["GET"]),
            # A client that is given this address may try streamable HTTP on it first.
            Route("/mcp/sse", self, methods=["POST"]),
            Route("/mcp/messages", self._answer_on_stream, methods=["POST"]),
        ]

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._server.session_manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one message by streamable HTTP."""
        request = Request(scope)
        async with self._scheduler.turn(request, self._lane(scope[BODY])):
            scope[_ACCESS] = await self._scheduler.on_thread(lambda: authorize(request))
            await self._server.session_manager.handle_request(scope, receive, send)

    def _lane(self, body: bytes) -> Lane:
        try:
            tool = msgspec.json.decode(body, type=_ToolCall).params.name
        except (msgspec.DecodeError, UnicodeError):
            # It is some other message, or one for the SDK to refuse.
            return "read"
        return self._server.lanes.get(tool, "read")

    async def _open_stream(self, request: Request) -> Response:
        """The stream first names the address to post messages to, and then carries their answers."""
        tenant, session = await self._scheduler.check_token(request), secrets.token_hex(16)
        if sum(owner == tenant for owner, _ in self._streams) >= _STREAMS_PER_TENANT:
            raise RefusedError(503, "Too many event streams are open. Close some, or use /mcp, which needs none.")

        async def events() -> AsyncIterator[dict[str, str]]:
            answers = self._streams[tenant, session] = asyncio.Queue(_UNREAD_ANSWERS)
            try:
                # Relative, so that it holds under any path that a proxy serves this at.
                yield {"event": "endpoint", "data": f"messages?session_id={session}"}
                while True:
                    yield {"event": "message", "data": (await answers.get()).decode()}
            finally:
                del self._streams[tenant, session]

        return EventSourceResponse(events())

    async def _answer_on_stream(self, request: Request) -> Response:
        """The SDK's own event transport would run the tool after this returns, outside the tenant's queue."""
        answers = self._streams.get(
            (await self._scheduler.check_token(request), request.query_params.get("session_id", ""))
        )
        if answers is None:
            raise RefusedError(
                404, "This event stream is closed, or is on another replica. Connect again, or use /mcp."
            )
        sent: list[Message] = []

        async def keep(message: Message) -> None:
            sent.append(message)

        headers = [header for header in request.scope["headers"] if header[0] != b"accept"]
        await self({**request.scope, "headers": [*headers, (b"accept", b"application/json")]}, request.receive, keep)
        status, answer = sent[0]["status"], b"".join(message.get("body", b"") for message in sent)
        if status >= 400:
            return Response(answer, status, media_type="application/json")
        if answers.full():
            raise RefusedError(503, "The event stream is not being read. Connect again.")
        if answer:
            answers.put_nowait(answer)
        return Response(status_code=202)


def _access_of(request: Request | None) -> Access:
    assert request is not None
    access: Access = request.scope[_ACCESS]
    return access
