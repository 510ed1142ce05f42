"""MCP over HTTP, behind the same tokens as the API."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from mcp.server.transport_security import TransportSecuritySettings
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from caselore import Lore
from caselore.garden.keeper import Keeper
from caselore.http import limits
from caselore.http.access import granted
from caselore.mcp.casebooks import casebook_server
from caselore.mcp.gardens import add_garden
from caselore.mcp.server import Access

_ACCESS = "caselore.access"


class Tools:
    """An ASGI endpoint. It keeps no sessions, so any replica can answer, and each call's token is checked."""

    def __init__(self, keeper_of: Callable[[Lore], Keeper] | None, hidden: Callable[[Lore], str | None]) -> None:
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
        scope[_ACCESS] = await run_in_threadpool(granted, Request(scope))
        await self._manager.handle_request(scope, receive, send)


def _access(request: Request | None) -> Access:
    assert request is not None
    access: Access = request.scope[_ACCESS]
    return access
