"""The connection to Qdrant, and the calls that are made on one casebook's collection."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from caselore.cases.errors import CaseloreError, InputError, StoreError
from caselore.retain import forks

_LOCAL, _MEMORY = "qdrant-local:", ":memory:"
_KEY = "QDRANT_API_KEY"
_SECONDS = 60
# The local mode reports its failures with built-in exceptions.
_FAILURES = (ApiException, QdrantException, OSError, RuntimeError, ValueError, sqlite3.Error)
# The places whose last call failed, whichever tenant made it.
_failing: set[str] = set()

SPARSE = "parts"
CASE, CURSOR, COUNTS, TALLY = range(4)
Payload = dict[str, Any]

# A write goes through whichever replica leads now, and returns once every live one has it, so a read may ask any one.
# Strong ordering would fail while one fixed node is down, and a majority read while any is.
_ORDERED = models.WriteOrdering.MEDIUM
_POINTS = 512
# Well within the 32 MB that Qdrant takes in one request.
_REQUEST_BYTES = 8_000_000
_TRY_AGAIN = "Try again, or open the database with no index."
_COLLECTION_CAP = (
    "Each casebook needs a collection, and Qdrant Cloud allows 1,000. Drop some casebooks, raise the server's limit, "
    "or open the database with no index."
)
_INDEX_CAP = "A collection needs up to 100 payload indexes. Raise max_payload_index_count, or use no index."


class MissingError(StoreError):
    """The collection is not there, or no longer."""


@dataclass
class _Shared:
    client: QdrantClient | None = None
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)

    def release(self) -> None:
        """Count one user less, and close the client after the last."""
        with self.lock:
            self.users -= 1
            if not self.users and self.client is not None:
                client, self.client = self.client, None
                client.close()


# The local mode allows one client for a folder, and one thread at a time.
_folders: dict[str, _Shared] = {}


class Connection:
    """The client that an index URL names. It connects at first use, so that writes never depend on Qdrant."""

    def __init__(self, url: str) -> None:
        self._key = os.environ.get(_KEY, "").strip()
        self.is_local = url.startswith(_LOCAL)
        self._place = _folder(url.removeprefix(_LOCAL)) if self.is_local else _server(url)
        if not self.is_local and not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{_KEY} has characters that no API key has. Set it again.")
        self._shared = _folders.setdefault(self._place, _Shared()) if self.is_local else _Shared()
        with self._shared.lock:
            self._shared.users += 1
        self._closed = False
        self._release = weakref.finalize(self, self._shared.release)
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            # The parent's sockets and files are not the child's to use.
            self._shared.client, self._shared.lock = None, threading.RLock()

    @contextmanager
    def client(self, collection: str | None = None, if_refused: str = _TRY_AGAIN) -> Iterator[QdrantClient]:
        """The client, with its failures as `StoreError`, or as `MissingError` if `collection` does not exist.

        `if_refused` is the advice for when the server finds the request unacceptable.
        """
        is_missing = False
        try:
            with self._shared.lock:
                if self._closed:
                    raise StoreError("The database has been closed. Open it again with caselore.open().")
                client = self._shared.client = self._shared.client or self._connect()
            with self._shared.lock if self.is_local else nullcontext():
                # A server answers 404 for a missing collection, but the local mode has no error type for one.
                is_missing = self.is_local and collection is not None and not client.collection_exists(collection)
                yield client
            _failing.discard(self._place)
        except CaseloreError:
            raise
        except _FAILURES as error:
            if not isinstance(failure := self._to_store_error(error, if_refused, is_missing=is_missing), MissingError):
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

    def _to_store_error(self, error: Exception, if_refused: str, *, is_missing: bool) -> StoreError:
        status, cause = None, str(error)
        if isinstance(error, UnexpectedResponse):
            status, cause = error.status_code, f"{error.status_code} {error.content.decode(errors='replace')}"
        cause = " ".join((cause.replace(self._key, "…") if self._key else cause).split())[:300].rstrip(".")
        if status in (401, 403):
            return StoreError(f"Qdrant at {self._place} refused access: {cause}. Set {_KEY} to a key that may write.")
        advice = if_refused if status == 400 else _TRY_AGAIN
        return (MissingError if is_missing or status == 404 else StoreError)(
            f"Qdrant at {self._place} failed: {cause}. No case is lost. {advice}"
        )

    @staticmethod
    def collection_name(uid: str) -> str:
        return f"caselore-{uid}"

    def drop_collection(self, uid: str) -> None:
        """Remove the collection of the casebook with this uid, if there is one."""
        with self.client() as client:
            client.delete_collection(self.collection_name(uid))

    def drop_collections(self, uids: Sequence[str]) -> None:
        """Remove the collections of casebooks that are gone. A failure names them, since nothing else still can."""
        try:
            for uid in uids:
                self.drop_collection(uid)
        except StoreError as error:
            raise StoreError(f"Delete {', '.join(map(self.collection_name, uids))}. {error}") from error

    def close(self) -> None:
        with self._shared.lock:
            self._closed = True
            self._release()


class Collection:
    """One casebook's collection."""

    def __init__(self, connection: Connection, uid: str) -> None:
        self._connection, self._uid, self._name = connection, uid, connection.collection_name(uid)

    def create(self, dense: Mapping[str, models.VectorParams]) -> bool:
        """Create it unless another process has, and say whether it has room for these vectors."""
        sparse = {SPARSE: models.SparseVectorParams(index=models.SparseIndexParams(on_disk=True))}
        try:
            with self._connection.client(if_refused=_COLLECTION_CAP) as client:
                client.create_collection(self._name, dict(dense), sparse, on_disk_payload=True)
        except StoreError:
            with self._connection.client() as client:
                if not client.collection_exists(self._name):
                    raise
        with self._connection.client(self._name) as client:
            existing = client.get_collection(self._name).config.params.vectors
        sizes = {name: params.size for name, params in existing.items()} if isinstance(existing, dict) else {}
        return sizes == {name: params.size for name, params in dense.items()}

    def drop(self) -> None:
        self._connection.drop_collection(self._uid)

    def add_indexes(self, fields: Mapping[str, models.PayloadSchemaType]) -> None:
        # The local mode has none, and warns when asked for one.
        for name, kind in {} if self._connection.is_local else fields.items():
            with self._connection.client(self._name, _INDEX_CAP) as client:
                client.create_payload_index(self._name, name, kind)

    def get(self, ids: Iterable[str]) -> dict[str, Payload]:
        wanted, found = list(ids), dict[str, Payload]()
        for start in range(0, len(wanted), _POINTS):
            with self._connection.client(self._name) as client:
                points = client.retrieve(self._name, wanted[start : start + _POINTS])
            found |= {str(point.id): point.payload or {} for point in points}
        return found

    def put(
        self,
        points: Sequence[models.PointStruct],
        replacing: models.FieldCondition | None,
        mode: models.UpdateMode | None = None,
    ) -> None:
        """Write points, though over an existing one only if that passes `replacing`."""
        only = models.Filter(must=[replacing]) if replacing else None
        for batch in _requests(points):
            with self._connection.client(self._name) as client:
                client.upsert(self._name, batch, wait=True, ordering=_ORDERED, update_filter=only, update_mode=mode)

    def delete(self, condition: models.FieldCondition) -> None:
        with self._connection.client(self._name) as client:
            client.delete(self._name, models.Filter(must=[condition]), wait=True, ordering=_ORDERED)

    def nearest(self, searches: Sequence[tuple[float, models.Prefetch]], limit: int) -> list[int]:
        """The slots with the highest weighted sum of scores. A search that misses a point gives it 0."""
        first = searches[0][1]
        asked: dict[str, Any] = {"query": first.query, "using": first.using, "query_filter": first.filter}
        if len(searches) > 1:
            scores = {f"$score[{place}]": weight for place, (weight, _) in enumerate(searches)}
            total = models.SumExpression(sum=[models.MultExpression(mult=[scores[name], name]) for name in scores])
            formula = models.FormulaQuery(formula=total, defaults=dict.fromkeys(scores, 0.0))
            asked = {"query": formula, "prefetch": [search for _, search in searches]}
        with self._connection.client(self._name) as client:
            return _slots(client.query_points(self._name, limit=limit, with_payload=["slot"], **asked).points)

    def first(self, among: models.Filter, limit: int, descending: str | None = None) -> list[int]:
        """The first slots in order of id, or of a field."""
        order = models.OrderBy(key=descending, direction=models.Direction.DESC) if descending else None
        with self._connection.client(self._name) as client:
            return _slots(client.scroll(self._name, among, limit, order_by=order, with_payload=["slot"])[0])


def point_id(epoch: int, kind: int, number: int = 0, version: int = 0) -> str:
    """Numbers are scrambled, so that the first cases in order of id are a fair sample."""
    return str(UUID(int=epoch << 96 | kind << 92 | (number * 0x9E3779B97F4A7C15) % 2**64 << 28 | version))


def equal(key: str, value: Any) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchValue(value=value))


def one_of(key: str, options: list[Any]) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchAny(any=options))


def ranged(key: str, **bounds: float) -> models.FieldCondition:
    return models.FieldCondition(key=key, range=models.Range(**bounds))


def _requests(points: Sequence[models.PointStruct]) -> Iterator[list[models.PointStruct]]:
    """Split points by their size as JSON, since vectors and payloads can be many times the size of their cases."""
    batch, size = list[models.PointStruct](), 0
    for point in points:
        point_size = len(point.model_dump_json())
        if batch and (len(batch) >= _POINTS or size + point_size > _REQUEST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(point)
        size += point_size
    if batch:
        yield batch


def _slots(points: Iterable[Any]) -> list[int]:
    return [point.payload["slot"] for point in points]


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
