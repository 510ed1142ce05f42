"""The client that an index URL names. It connects at first use, so that writes never depend on Qdrant."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from qdrant_client import QdrantClient
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from caselore.cases.errors import CaseloreError, InputError, StoreError
from caselore.retain import forks

_LOCAL, _MEMORY = "qdrant-local:", ":memory:"
_KEY = "QDRANT_API_KEY"
_SECONDS = 60
# The local mode reports its failures with built-in exceptions.
_FAILURES = (ApiException, QdrantException, OSError, RuntimeError, ValueError, sqlite3.Error)


class MissingError(StoreError):
    """The collection is not there, or no longer."""


@dataclass
class _Shared:
    client: QdrantClient | None = None
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


# The local mode allows one client for a folder, and one thread at a time.
_folders: dict[str, _Shared] = {}
# The places whose last call failed, whichever tenant made it.
_failing: set[str] = set()


class Connection:
    def __init__(self, url: str) -> None:
        self._key, self._closed = os.environ.get(_KEY, "").strip(), False
        self.is_local = url.startswith(_LOCAL)
        self._place = _folder(url.removeprefix(_LOCAL)) if self.is_local else _server(url)
        if not self.is_local and not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{_KEY} has characters that no API key has. Set it again.")
        self._shared = _folders.setdefault(self._place, _Shared()) if self.is_local else _Shared()
        with self._shared.lock:
            self._shared.users += 1
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            # The parent's sockets and files are not the child's to use.
            self._shared.client, self._shared.lock = None, threading.RLock()

    @contextmanager
    def client(self) -> Iterator[QdrantClient]:
        """The client, with its failures as `StoreError`."""
        try:
            with self._shared.lock:
                if self._closed:
                    raise StoreError("The database has been closed. Open it again with caselore.open().")
                client = self._shared.client = self._shared.client or self._connect()
            with self._shared.lock if self.is_local else nullcontext():
                yield client
            _failing.discard(self._place)
        except CaseloreError:
            raise
        except _FAILURES as error:
            if not isinstance(failure := self._explained(error), MissingError):
                _failing.add(self._place)
            # Not chained, since the client's own exceptions can quote the request.
            raise failure from None

    @property
    def is_failing(self) -> bool:
        return self._place in _failing

    def check(self) -> None:
        """Connect now, and raise `StoreError` if Qdrant cannot be used."""
        with self.client() as client:
            client.get_collections()

    def _connect(self) -> QdrantClient:
        if not self.is_local:
            return QdrantClient(
                url=self._place, port=None, api_key=self._key or None, timeout=_SECONDS, check_compatibility=False
            )
        if self._place == _MEMORY:
            return QdrantClient(_MEMORY)
        return QdrantClient(path=self._place, force_disable_check_same_thread=True)

    def _explained(self, error: Exception) -> StoreError:
        status, cause = None, str(error)
        if isinstance(error, UnexpectedResponse):
            status, cause = error.status_code, f"{error.status_code} {error.content.decode(errors='replace')}"
        if status in (401, 403):
            return StoreError(f"Qdrant at {self._place} refused access. Set {_KEY} to a key that may write.")
        cause = " ".join((cause.replace(self._key, "…") if self._key else cause).split())[:300].rstrip(".")
        missing = status == 404 or (self.is_local and cause.startswith("Collection") and cause.endswith("not found"))
        return (MissingError if missing else StoreError)(
            f"Qdrant at {self._place} failed: {cause}. No case is lost. Try again, or open the database with no index."
        )

    def close(self) -> None:
        with self._shared.lock:
            self._shared.users -= not self._closed
            self._closed = True
            if not self._shared.users and self._shared.client is not None:
                client, self._shared.client = self._shared.client, None
                client.close()


def _folder(path: str) -> str:
    if not path.strip() or "\0" in path:
        raise InputError(f'The index "{_LOCAL}" needs a folder after the colon, or "{_MEMORY}".')
    return path if path == _MEMORY else os.path.realpath(os.path.expanduser(path))


def _server(url: str) -> str:
    """No message quotes the URL, which may hold a key."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise InputError(f'The index must be a Qdrant URL, such as "http://localhost:6333", or "{_LOCAL}FOLDER".')
    if "@" in url or parts.query or parts.fragment:
        raise InputError(f"The index URL takes no user, password or query. Put an API key in {_KEY}.")
    return url.rstrip("/")
