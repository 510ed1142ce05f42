"""The vectors that a schema calls for, and turning a batch of cases into points."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from qdrant_client import models

from caselore.cases import tokenize, validation
from caselore.cases.features import Date, Number, Text, Vector
from caselore.cases.query import present_parts
from caselore.cases.schema import PROBLEM, Schema
from caselore.cases.validation import token
from caselore.retain import feed, vectors
from caselore.retain.books import Session
from caselore.retrieve.columns import is_embedded
from caselore.retrieve.qdrant import ledger, payloads, sketches
from caselore.retrieve.qdrant.client import CASE, SPARSE, point_id
from caselore.retrieve.qdrant.ledger import Counts, Cursor, Statistics
from caselore.retrieve.qdrant.payloads import keyword

# Raise this when points, sketches or `cases/words.py` change, so that collections are rebuilt.
_FORMAT = 1
_BEST_PASSAGE = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)


def dense_name(part: str) -> str:
    return f"v{keyword(part)}"


class Layout(NamedTuple):
    """`dense` is by part. `shapes` has a digest for each part, and one for the collection as a whole."""

    schema: Schema
    dense: dict[str, models.VectorParams]
    shapes: dict[str, str]

    @classmethod
    def of(cls, session: Session) -> "Layout":
        schema, dense, whole = session.settings.schema, {}, [str(_FORMAT)]
        for name, feature in sorted(schema.parts.items()):
            if type(feature) is Vector and feature.dimensions:
                dense[name] = models.VectorParams(
                    size=feature.dimensions, distance=models.Distance.COSINE, on_disk=True
                )
                whole += [name, str(feature.dimensions)]
            elif is_embedded(feature) and (model := vectors.model(session, name)) is not None:
                dense[name] = models.VectorParams(
                    size=len(model), distance=models.Distance.COSINE, on_disk=True, multivector_config=_BEST_PASSAGE
                )
                whole += [name, model.tobytes().hex()]
        shapes = {keyword(name): keyword(token(sketches.shape(feature))) for name, feature in schema.parts.items()}
        return cls(schema, dense, shapes | {"": keyword(*whole)})

    def extends(self, shapes: dict[str, str]) -> bool:
        """Whether points made for `shapes` still hold. No old case has a new feature, so adding one changes none."""
        return shapes.items() <= self.shapes.items()


TRIED, PLANNED, HELPED = keyword("tried"), keyword("planned"), keyword("helped")
# Qdrant refuses a point whose vectors of one name hold a million numbers.
_MOST_NUMBERS = 250_000


def by_agent(agent: str) -> str:
    return keyword("agent", agent)


def with_result(name: str) -> str:
    return keyword("result", name)


def unit(vector: Sequence[float]) -> list[float]:
    """Scaled to fit single precision."""
    largest = max(map(abs, vector))
    return [each / largest for each in vector]


class Batch:
    """The `points` of some slots, what each slot adds to the counts, and the `extents` of the numbers so far."""

    def __init__(self, session: Session, layout: Layout, cursor: Cursor, counts: Statistics, slots: list[int]) -> None:
        self._layout, schema = layout, layout.schema
        self.tallies: dict[int, Counts] = {slot: {} for slot in slots}
        self.extents = dict(cursor.extents)
        versions = feed.replaced_versions_of(session, slots, cursor.seq) + feed.current_versions_of(session, slots)
        parts = [present_parts(schema, each.case.get(PROBLEM), each.case.get("features", {})) for each in versions]
        self._bags = {
            name: {each[name]: tokenize.bag_of_words(each[name]) for each in parts if name in each}
            for name, feature in schema.parts.items()
            if type(feature) is Text
        }
        texts = {name: bags.values() for name, bags in self._bags.items() if bags}
        counts.fetch((name, ()) for name in texts)
        self._rarities = {name: counts.rarity(name, bags) for name, bags in texts.items()}
        self._embeddings = feed.embeddings_of(session, slots) if layout.dense else {}
        marks, fields = _marks(session, slots), payloads.fields(schema)
        self.points = []
        for version, given in zip(versions, parts, strict=True):
            own = marks[version.slot] | ({PLANNED} if version.case.get("plan") else set())
            payload = payloads.payload(version, schema, fields, own) | {"epoch": cursor.epoch, "step": session.seq}
            point, held = point_id(cursor.epoch, CASE, *version.row[:2]), self._vectors(given)
            self.points.append(models.PointStruct(id=point, vector=held, payload=payload))
            for name, value in given.items():
                self._widen(name, value)
                if version.is_live:
                    self.tallies[version.slot] |= self._tally(name, value, dense_name(name) in held)

    def _vectors(self, parts: dict[str, Any]) -> dict[str, Any]:
        sketched, held = [], dict[str, Any]()
        for name, value in parts.items():
            feature, dense = self._layout.schema.parts[name], self._layout.dense.get(name)
            if type(feature) is Vector:
                held[dense_name(name)] = unit(value)
            elif type(feature) is Text:
                sketched.append((name, 1.0, sketches.of_text(value, self._bags[name][value], self._rarities[name])))
                if dense and (body := self._embeddings.get((name, vectors.digest(value)))):
                    passages = vectors.decode(body).reshape(-1, dense.size)
                    held[dense_name(name)] = passages[: _MOST_NUMBERS // dense.size].tolist()
            else:
                sketched.append((name, 1.0, sketches.of_case(feature, value)))
        return held | ({SPARSE: sketches.vector(sketched)} if sketched else {})

    def _tally(self, name: str, value: Any, is_embedded: bool) -> Counts:
        if name in self._bags:
            return ledger.text_tally(name, self._bags[name][value], is_embedded)
        return ledger.tally(name, ledger.counted_tokens(self._layout.schema.parts[name], value))

    def _widen(self, name: str, value: Any) -> None:
        if (kind := type(self._layout.schema.parts[name])) in (Number, Date):
            number = Date.days(value) if kind is Date else float(value)
            low, high = self.extents.get(key := keyword(name), (number, number))
            self.extents[key] = min(low, number), max(high, number)


def _marks(session: Session, slots: list[int]) -> dict[int, set[str]]:
    """What each case has ever had, so that they hold for any `as_of`."""
    marks = defaultdict[int, set[str]](set)
    for row in feed.outcomes_of(session, slots):
        outcome = validation.decode_json(row[6])
        marks[row[1]].update(map(with_result, outcome.get("results", ())))
        if row[5] is not None or outcome.get("results"):
            marks[row[1]].add(TRIED)
        if "agent" in outcome:
            marks[row[1]].add(by_agent(outcome["agent"]))
    for row in feed.feedback_of(session, slots):
        if row[5]:
            marks[row[1]].add(HELPED)
    return marks
