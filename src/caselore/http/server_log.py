"""The server's log on standard error, in which no secret shows and nothing that a caller sends can pass for a line."""

import logging
import re
import sys
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caselore.http.access import TOKEN_ID

_SECRETS = re.compile(r"(lore_[0-9a-f]{12}_)[0-9a-f]+|(://)[^/@\s]+(?=@)|(password=)[^&\s]+")
_PATH_CHARS = 300


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Format())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def _entry(level: str, text: str) -> str:
    """Only its first line starts at the margin."""
    lines = _SECRETS.sub(lambda found: found[found.lastindex or 0] + "***", text).split("\n")
    safe = "\n    ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {level} {safe}"


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _entry(record.levelname, super().format(record))


class RequestLog:
    """Query strings, headers and bodies are left out, since they hold tokens and people's problems."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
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
            line = _entry("INFO", f"{client} {scope['method']} {path} {status} {spent:.1f}ms token={token}")
            # Not through `logging`, whose records would add a tenth to the cost of a retrieval.
            with suppress(OSError):
                sys.stderr.write(line + "\n")
