"""Requests to a server: the token, retries, and refusals as the errors that the library raises."""

import ipaddress
import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import httpx
import msgspec

from caselore.cases import validation
from caselore.cases.errors import CaseloreError, InputError, NotFoundError, StoreError, quote
from caselore.client.protocol import ERROR_HEADER, ERROR_TYPES, IDEMPOTENCY_HEADER, ServerInfo
from caselore.retain.store import CLOSED

# A wrong address should fail soon. Once the server has answered, a silence is more likely to be a restart.
_FIRST_CONTACT_SECONDS = 2
_CONNECT_SECONDS = 10
# However short the caller's patience with a busy server, an answer gets this long.
_LEAST_ANSWER_SECONDS = 1
# Exponential backoff with jitter, between these.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2
# A server that is busy or has lost its database, or a proxy whose server is down.
_TRANSIENT_STATUSES = {429, 502, 503, 504}
# After these, the request has certainly not reached the server.
_UNSENT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_PRINTABLE_ASCII = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Request:
    """One call to the server.

    Attributes:
        method: The HTTP method.
        path: The path, percent-encoded.
        query: The fields of the query string.
        body: The body, as JSON.
        headers: Headers beside the token's.
        writes: Whether it changes what is stored.
        repeatable: Whether it may be sent again when nobody knows if the last try took effect.
        slow: Whether the server may take any time to answer.
    """

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    writes: bool = False
    repeatable: bool = True
    slow: bool = False


class Transport:
    """The connections to one server. It may be shared between threads, and survives a fork.

    Args:
        url: The server's address, with any path that a proxy serves it under.
        token: Its bearer token, if it needs one.
        timeout: How many seconds to go on trying a request while the server is busy or down.
    """

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._base = _checked_url(url)
        self.url = str(self._base).rstrip("/")
        self._name = f"The server at {self.url}"
        self._token, self._timeout = _checked_token(token), timeout
        self._clients: dict[int, httpx.Client] = {}
        self._is_closed = False
        self._info: ServerInfo | None = None
        try:
            self._info = msgspec.convert(self.json(Request("GET", "/v1/server")), ServerInfo)
        except msgspec.ValidationError:
            raise self._not_caselore() from None
        finally:
            if self._info is None:
                self.close()

    @property
    def info(self) -> ServerInfo:
        assert self._info is not None
        return self._info

    def json(self, request: Request) -> Any:
        """The JSON of the answer, or None if it has no body."""
        response = self._send(request, stream=False)
        try:
            return validation.decode_json(response.content) if response.content else None
        except msgspec.DecodeError:
            raise self._not_caselore() from None

    def lines(self, request: Request) -> Iterator[Any]:
        """The values of an answer in JSON Lines, as they arrive."""
        with closing(self._send(request, stream=True)) as response:
            # Not httpx's own lines, which also end at characters that JSON text may hold, such as U+2028.
            unfinished = b""
            try:
                for chunk in response.iter_bytes():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield from map(validation.decode_json, lines)
            except httpx.HTTPError as error:
                raise StoreError(f"{self._name} broke off its answer: {error}. Ask again.") from None
        if unfinished:
            raise StoreError(f"{self._name} broke off its answer. Ask again.")

    def close(self) -> None:
        self._is_closed = True
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _send(self, request: Request, *, stream: bool) -> httpx.Response:
        """A successful response, after as many tries as the timeout allows."""
        if request.body and len(request.body) > (limit := self.info.max_body_bytes):
            raise InputError(f"A request can have at most {limit:,} bytes, not {len(request.body):,}. Send less.")
        headers = {"Content-Type": "application/json", IDEMPOTENCY_HEADER: os.urandom(16).hex(), **request.headers}
        start, backoff = time.monotonic(), _FIRST_PAUSE_SECONDS
        may_have_run = False
        while True:
            patience, pause = self._timeout, backoff * random.uniform(0.5, 1)
            try:
                response = self._try(request, headers, stream=stream)
            except httpx.HTTPError as error:
                cause = str(error).rstrip(".") or type(error).__name__
                failure: CaseloreError = StoreError(f"{self._name} did not answer: {cause}.")
                may_have_run |= not isinstance(error, _UNSENT_ERRORS)
                if self._info is None:
                    patience = min(patience, _FIRST_CONTACT_SECONDS)
            else:
                if response.is_success:
                    return response
                failure = self._refusal(response)
                if request.method == "DELETE" and may_have_run and isinstance(failure, NotFoundError):
                    # An earlier try has removed it.
                    return httpx.Response(204)
                if response.status_code not in _TRANSIENT_STATUSES or not isinstance(failure, StoreError):
                    raise failure
                may_have_run |= response.status_code != 429
                pause = max(pause, _retry_after(response))
            if (may_have_run and not request.repeatable) or time.monotonic() - start + pause > patience:
                if may_have_run and request.writes:
                    raise StoreError(f"{failure} The change may or may not have been stored.")
                raise failure
            time.sleep(pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE_SECONDS)

    def _try(self, request: Request, headers: Mapping[str, str], *, stream: bool) -> httpx.Response:
        answer_seconds = max(self._timeout, _LEAST_ANSWER_SECONDS)
        timeout = httpx.Timeout(None if request.slow else answer_seconds, connect=min(answer_seconds, _CONNECT_SECONDS))
        url = self.url + request.path + (f"?{urlencode(request.query)}" if request.query else "")
        client = self._client()
        try:
            built = client.build_request(request.method, url, content=request.body, headers=headers, timeout=timeout)
        except httpx.InvalidURL:
            raise InputError("This filter is too long to send to a server. Ask for fewer values at a time.") from None
        response = client.send(built, stream=stream)
        if not response.is_success:
            with closing(response):
                response.read()
        return response

    def _client(self) -> httpx.Client:
        if self._is_closed:
            raise StoreError(CLOSED)
        # One for each process, since a forked child must not use its parent's sockets.
        if (client := self._clients.get(os.getpid())) is None:
            client = httpx.Client(
                headers={"Authorization": f"Bearer {self._token}"} if self._token else None,
                follow_redirects=False,
                # A proxy from the environment cannot reach this machine's loopback, and would be shown the token.
                trust_env=not _is_loopback(self._base.host),
                # Loading the certificates takes longer than a query, and plain HTTP has no use for them.
                verify=self._base.scheme == "https",
            )
            client = self._clients.setdefault(os.getpid(), client)
        return client

    def _refusal(self, response: httpx.Response) -> CaseloreError:
        """The error that a response stands for."""
        status = response.status_code
        if response.is_redirect:
            target = self._without_token(response.headers.get("location", "").partition("?")[0])
            return StoreError(
                f"{self._name} redirects to {quote(target)}. A redirect is never followed, since it could take the "
                "token elsewhere. If that address is right, open it instead."
            )
        message = None
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            message = self._without_token(str(validation.decode_json(response.content)["error"]))
        if message and (kind := ERROR_TYPES.get(response.headers.get(ERROR_HEADER, ""))):
            return kind(message)
        if status == 401 and not self._token:
            return StoreError(f"{self._name} needs a token. Pass one to caselore.open, or set CASELORE_TOKEN.")
        if status in (404, 405):
            return self._not_caselore()
        if status in (413, 414, 422, 431):
            return InputError(message or f"{self._name} finds the request too large. Send less at a time.")
        return StoreError(f"{self._name} answered {status}. {message or response.reason_phrase}")

    def _without_token(self, text: str) -> str:
        """Whatever answered may have echoed the request."""
        return text.replace(self._token, "***") if self._token else text

    def _not_caselore(self) -> StoreError:
        return StoreError(f"{self._name} is not caselore serve, or is too old for this. Check the URL, or upgrade it.")


def _checked_url(url: str) -> httpx.URL:
    """No message shows the URL, which may wrongly hold a secret."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if not parsed.host:
        raise InputError('A server\'s URL must look like "https://lore.example.com" or "http://localhost:8765".')
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise InputError(
            "A server's URL takes no user, password or query, since URLs get logged. "
            "Pass the token to caselore.open, or set CASELORE_TOKEN."
        )
    return parsed


def _checked_token(token: str | None) -> str | None:
    """Checked here, since the HTTP library's own refusal would quote it."""
    if token is None:
        return None
    if not isinstance(token, str) or not _PRINTABLE_ASCII.fullmatch(token.strip()):
        raise InputError("The token must be the text that caselore token create gave, with no space inside.")
    return token.strip()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _retry_after(response: httpx.Response) -> float:
    """The seconds that a response asks to be left alone for. The header holds either seconds or a date."""
    header = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(int(header))
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    return 0
