"""One casebook's collection, and the calls that are made on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

from qdrant_client import models

from caselore.cases.errors import StoreError
from caselore.retrieve.qdrant.connection import Connection

SPARSE = "parts"
CASE, CURSOR, COUNTS, TALLY = range(4)
Payload = dict[str, Any]

# Of several copies of a collection, one orders the writes and most must agree on a read.
_ORDERED, _AGREED = models.WriteOrdering.STRONG, models.ReadConsistencyType.MAJORITY
_POINTS = 512


def point_id(epoch: int, kind: int, number: int = 0, version: int = 0) -> str:
    """Numbers are scrambled, so that the first cases in order of id are a fair sample."""
    return str(UUID(int=epoch << 96 | kind << 92 | (number * 0x9E3779B97F4A7C15) % 2**64 << 28 | version))


def equal(key: str, value: Any) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchValue(value=value))


def one_of(key: str, options: list[Any]) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchAny(any=options))


def ranged(key: str, **bounds: float) -> models.FieldCondition:
    return models.FieldCondition(key=key, range=models.Range(**bounds))


class Collection:
    def __init__(self, connection: Connection, uid: str) -> None:
        self._connection, self._name = connection, f"caselore-{uid}"

    def create(self, dense: Mapping[str, models.VectorParams]) -> bool:
        """Create it unless another process has, and say whether it has room for these vectors."""
        sparse = {SPARSE: models.SparseVectorParams(index=models.SparseIndexParams(on_disk=True))}
        try:
            with self._connection.client() as client:
                client.create_collection(self._name, dict(dense), sparse, on_disk_payload=True)
        except StoreError:
            with self._connection.client() as client:
                if not client.collection_exists(self._name):
                    raise
        with self._connection.client() as client:
            held = client.get_collection(self._name).config.params.vectors
        sizes = {name: each.size for name, each in held.items()} if isinstance(held, dict) else {}
        return sizes == {name: each.size for name, each in dense.items()}

    def drop(self) -> None:
        with self._connection.client() as client:
            client.delete_collection(self._name)

    def add_indexes(self, fields: Mapping[str, models.PayloadSchemaType]) -> None:
        # The local mode has none, and warns when asked for one.
        for name, kind in {} if self._connection.is_local else fields.items():
            with self._connection.client() as client:
                client.create_payload_index(self._name, name, kind)

    def get(self, ids: Iterable[str]) -> dict[str, Payload]:
        wanted, found = list(ids), dict[str, Payload]()
        for start in range(0, len(wanted), _POINTS):
            with self._connection.client() as client:
                points = client.retrieve(self._name, wanted[start : start + _POINTS], consistency=_AGREED)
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
        for start in range(0, len(points), _POINTS):
            some = list(points[start : start + _POINTS])
            with self._connection.client() as client:
                client.upsert(self._name, some, wait=True, ordering=_ORDERED, update_filter=only, update_mode=mode)

    def delete(self, condition: models.FieldCondition) -> None:
        with self._connection.client() as client:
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
        with self._connection.client() as client:
            return _slots(client.query_points(self._name, limit=limit, with_payload=["slot"], **asked).points)

    def first(self, among: models.Filter, limit: int, descending: str | None = None) -> list[int]:
        """The first slots in order of id, or of a field."""
        order = models.OrderBy(key=descending, direction=models.Direction.DESC) if descending else None
        with self._connection.client() as client:
            return _slots(client.scroll(self._name, among, limit, order_by=order, with_payload=["slot"])[0])


def _slots(points: Iterable[Any]) -> list[int]:
    return [point.payload["slot"] for point in points]
