"""Whose casebooks a request may use. These functions read the database, so call them off the event loop."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from starlette.requests import HTTPConnection

from caselore import Lore
from caselore.http.errors import RefusedError, UnauthorizedError
from caselore.lore import store_of
from caselore.mcp.server import Access
from caselore.retain import tokens

COOKIE = "caselore_token"
GATE, TOKEN_ID = "caselore.gate", "caselore.token"


class Gate:
    """A database's tenants, each opened by `opener(tenant=…)` when its first request comes.

    Until the database has had a token, a request without one is `tenant`'s, unless the server is `exposed`.
    """

    def __init__(self, opener: Callable[..., Lore], tenant: str = "default", *, exposed: bool = False) -> None:
        self._opener, self._opening = opener, threading.Lock()
        self.exposed = self._locked = exposed
        self.home = opener(tenant=tenant)
        self._lores = {tenant: self.home}

    def needs_token(self) -> bool:
        self._locked = self._locked or tokens.any_created(store_of(self.home))
        return self._locked

    def lore(self, tenant: str) -> Lore:
        if tenant not in self._lores:
            with self._opening:
                if tenant not in self._lores:
                    self._lores[tenant] = self._opener(tenant=tenant)
        return self._lores[tenant]

    def close(self) -> None:
        with self._opening, ExitStack() as stack:
            for lore in self._lores.values():
                stack.callback(lore.close)


def authorize(request: HTTPConnection, *, cookie: bool = False) -> Access:
    """`(lore, may_write)` by the request's bearer token, else by its `cookie`. Raises `UnauthorizedError`.

    Only console pages take the cookie, since a browser sends it whoever wrote the request.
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
    """`(lore, may_write)` for a token's text. Raises `UnauthorizedError`."""
    gate: Gate = request.scope[GATE]
    # Never cached, so that a revocation holds at once on every replica.
    if (token := tokens.authenticate(store_of(gate.home), text.strip())) is None:
        raise UnauthorizedError("The token is unknown or revoked. Make another with: caselore token create")
    request.scope[TOKEN_ID] = token.id
    return Access(gate.lore(token.tenant), token.may_write)


def require_write(access: Access) -> None:
    if not access.may_write:
        raise RefusedError(403, "This token is read-only, so nothing was written.")
