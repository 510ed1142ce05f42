"""A line for each request, and a format in which nothing that a caller sends can pass for another line."""

import logging
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caselore.http.access import TOKEN_ID

_log = logging.getLogger("caselore.http.requests")
_SECRETS = re.compile(r"(?<=lore_[0-9a-f]{12}_)[0-9a-f]+|(?<=://)[^/@\s]+(?=@)|(?<=password=)[^&\s]+")
_PATH_CHARS = 300


def start(*, requests: bool) -> None:
    """Log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Format())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    _log.setLevel(logging.INFO if requests else logging.WARNING)


class RequestLog:
    """Query strings, headers and bodies are left out, since they hold tokens and people's problems."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _log.isEnabledFor(logging.INFO):
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), "-"

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        finally:
            client, path = (scope.get("client") or "-")[0], scope["raw_path"][:_PATH_CHARS].decode("latin-1")
            spent, token = 1000 * (time.perf_counter() - start), scope.get(TOKEN_ID, "-")
            _log.info("%s %s %s %s %.1fms token=%s", client, scope["method"], path, status, spent, token)


class _Format(logging.Formatter):
    """Only a record's first line starts at the margin."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def format(self, record: logging.LogRecord) -> str:
        lines = _SECRETS.sub("***", super().format(record)).split("\n")
        return "\n    ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
