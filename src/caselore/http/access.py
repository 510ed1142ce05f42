"""Who may call: the checks that every request passes first, and the casebooks that its token opens."""

import re
from collections.abc import Callable, Iterable

import numpy as np
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caselore import Lore, admin
from caselore.cases.errors import quote
from caselore.http import errors, limits
from caselore.http.errors import RefusedError, UnauthorizedError
from caselore.mcp.protocol import Access
from caselore.tenants import DEFAULT_BUDGET_MB, Tenants

COOKIE = "caselore_token"
# Keys of the ASGI scope.
GATE, TOKEN_ID, BODY, HANG_UP = "caselore.gate", "caselore.token", "caselore.body", "caselore.hang_up"
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "[::1]"})
_PORT = re.compile(r":[0-9]{1,5}\Z")
_ADDRESS = re.compile(r"[0-9.]+|\[[0-9a-f:.]+\]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class Gate:
    """A database's tenants, who share the connections that `opener(tenant=…)` makes, and `budget_mb` for idle indexes.

    Until the database has had a token, a request without one is `tenant`'s, unless the server is `exposed`.
    """

    def __init__(
        self,
        opener: Callable[..., Lore],
        tenant: str = "default",
        *,
        exposed: bool = False,
        budget_mb: float = DEFAULT_BUDGET_MB,
    ) -> None:
        self.exposed = self._locked = exposed
        self.home = opener(tenant=tenant)
        self._tenants = Tenants(self.home, budget_mb)

    def needs_token(self) -> bool:
        self._locked = self._locked or admin.requires_tokens(self.home)
        return self._locked

    def lore(self, tenant: str) -> Lore:
        return self._tenants.lore(tenant)

    def close(self) -> None:
        self._tenants.close()


def authorize(request: HTTPConnection, *, cookie: bool = False) -> Access:
    """What a request may use, by its bearer token. This reads the database, so call it off the event loop.

    Args:
        request: A request that has passed the guard.
        cookie: Whether the token may come in a cookie. Only console pages allow that, since a browser sends a
            cookie whoever wrote the request.

    Raises:
        UnauthorizedError: The request needs a valid token and has none.
    """
    gate: Gate = request.scope[GATE]
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return authorize_token(request, text)
    if not gate.needs_token():
        return Access(gate.home)
    if cookie and (text := request.cookies.get(COOKIE, "")):
        return authorize_token(request, text)
    raise UnauthorizedError('This server needs a token. Send it as "Authorization: Bearer TOKEN".')


def authorize_token(request: HTTPConnection, text: str) -> Access:
    """What the token with this text may use. Raises `UnauthorizedError` if it is unknown or revoked."""
    gate: Gate = request.scope[GATE]
    # Never cached, so that a revocation holds at once on every replica.
    if (token := admin.authenticate(gate.home, text.strip())) is None:
        raise UnauthorizedError("The token is unknown or revoked. Make another with: caselore token create")
    request.scope[TOKEN_ID] = token.id
    return Access(gate.lore(token.tenant), token.may_write)


def require_write(access: Access) -> None:
    if not access.may_write:
        raise RefusedError(403, "This token is read-only, so nothing was written.")


def _host_name(authority: str) -> str:
    return _PORT.sub("", authority).lower()


class Guard:
    """Middleware that refuses a foreign host or origin and an oversized body, before any route sees the request.

    `hosts` are the server's names beside loopback's. An exposed server that is given none answers to any.
    """

    def __init__(self, app: ASGIApp, gate: Gate, hosts: Iterable[str]) -> None:
        self._app, self._gate = app, gate
        named = frozenset(map(_host_name, hosts))
        self._hosts = None if gate.exposed and not named else named | _LOOPBACK

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope[GATE] = self._gate
        headers = dict(scope["headers"])
        try:
            self._check_host(host := headers.get(b"host", b"").decode("latin-1"))
            _check_origin(headers, host, scope["method"])
            if (body := await _read_body(headers, receive)) is None:
                return None
            if body.lstrip(b" \t\r\n\xef\xbb\xbf")[:1] in (b"[", b"{"):
                check_nesting(body)
        except RefusedError as error:
            return await errors.response(error)(scope, receive, send)
        # Now that the body is read, the next message can only say that the client has gone.
        scope[BODY], scope[HANG_UP] = body, receive
        unread = [{"type": "http.request", "body": body, "more_body": False}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    def _check_host(self, host: str) -> None:
        # A web page can point a name of its own at this address, but cannot hide that name.
        if self._hosts is None or (name := _host_name(host)) in self._hosts:
            return
        # Load balancers probe a replica by its address.
        if not (self._gate.exposed and _ADDRESS.fullmatch(name)):
            raise RefusedError(403, f"This server does not answer to the host {quote(host)}. See --allow-host.")


def _check_origin(headers: dict[bytes, bytes], host: str, method: str) -> None:
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site == b"same-origin":
        # The browser's own word, which still holds behind a proxy that rewrites Host.
        return
    if origin is not None:
        foreign = origin.decode("latin-1").lower() not in (f"http://{host.lower()}", f"https://{host.lower()}")
    else:
        followed_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        foreign = site not in (None, b"none") and not followed_link
    if foreign:
        raise RefusedError(403, "Requests from another site's pages are refused. Call this server from a program.")


async def _read_body(headers: dict[bytes, bytes], receive: Receive) -> bytes | None:
    """The whole body, or None if the client left before it had sent all."""
    declared = headers.get(b"content-length", b"")
    size, chunks = 0, []
    if not declared.isdigit() or (len(declared) < 20 and int(declared) <= limits.BODY_BYTES):
        while size <= limits.BODY_BYTES:
            if (message := await receive())["type"] != "http.request":
                return None
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if not message.get("more_body") and size <= limits.BODY_BYTES:
                return b"".join(chunks)
    raise RefusedError(413, f"A request's body can have at most {limits.BODY_BYTES:,} bytes. Send less at a time.")


def check_nesting(json: bytes) -> None:
    """Refuse deep JSON before any parser recurses into it."""
    if json.count(b"[") + json.count(b"{") <= limits.NESTING:
        return
    marks = np.frombuffer(json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > limits.NESTING:
        raise RefusedError(422, f"The JSON is nested more than {limits.NESTING} levels deep. Flatten it.")
