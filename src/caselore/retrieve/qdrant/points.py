"""The vectors that a schema calls for, and turning a batch of cases into points."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from qdrant_client import models

from caselore.cases import tokenize, validation
from caselore.cases.features import CosineMeasure, DistanceMeasure, KeywordMeasure, measure_of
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

# Raise this when points, sketches or `cases/tokenize.py` change, so that collections are rebuilt.
_FORMAT = 1
_BEST_PASSAGE = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)

TRIED, PLANNED, HELPED = keyword("tried"), keyword("planned"), keyword("helped")
# Qdrant refuses a point whose vectors of one name hold a million numbers.
_MOST_NUMBERS = 250_000


class Layout(NamedTuple):
    """`dense` is by part. `shapes` has a digest for each part, and one for the collection as a whole."""

    schema: Schema
    dense: dict[str, models.VectorParams]
    shapes: dict[str, str]
    keys: payloads.Keys

    @classmethod
    def of(cls, session: Session) -> "Layout":
        schema, dense, whole = session.settings.schema, {}, [str(_FORMAT)]
        for name, feature in sorted(schema.parts.items()):
            if isinstance(measure := measure_of(feature), CosineMeasure) and measure.dimensions:
                dense[name] = models.VectorParams(
                    size=measure.dimensions, distance=models.Distance.COSINE, on_disk=True
                )
                whole += [name, str(measure.dimensions)]
            elif is_embedded(feature) and (model := vectors.model(session, name)) is not None:
                dense[name] = models.VectorParams(
                    size=len(model), distance=models.Distance.COSINE, on_disk=True, multivector_config=_BEST_PASSAGE
                )
                whole += [name, model.tobytes().hex()]
        shapes = {keyword(name): keyword(token(sketches.shape(feature))) for name, feature in schema.parts.items()}
        keys = payloads.Keys(schema)
        shapes |= {keyword(name): f"{shapes[keyword(name)]} shared" for name in keys.crowded_out}
        return cls(schema, dense, shapes | {"": keyword(*whole)}, keys)

    def extends(self, shapes: dict[str, str]) -> bool:
        """Whether points made for `shapes` still hold. No old case has a new feature, so adding one changes none."""
        return shapes.items() <= self.shapes.items()


class Batch:
    """The `points` of some slots, what each slot adds to the counts, and the `extents` of the numbers so far."""

    def __init__(self, session: Session, layout: Layout, cursor: Cursor, counts: Statistics, slots: list[int]) -> None:
        self._layout, schema = layout, layout.schema
        self._measures = {name: measure_of(feature) for name, feature in schema.parts.items()}
        self.tallies: dict[int, Counts] = {slot: {} for slot in slots}
        self.extents = dict(cursor.extents)
        versions = feed.replaced_versions_of(session, slots, cursor.seq) + feed.current_versions_of(session, slots)
        parts = [
            present_parts(schema, version.case.get(PROBLEM), version.case.get("features", {})) for version in versions
        ]
        self._bags = {
            name: {values[name]: tokenize.bag_of_words(values[name]) for values in parts if name in values}
            for name, measure in self._measures.items()
            if isinstance(measure, KeywordMeasure)
        }
        texts = {name: bags.values() for name, bags in self._bags.items() if bags}
        counts.fetch((name, ()) for name in texts)
        self._rarities = {name: counts.rarity(name, bags) for name, bags in texts.items()}
        self._embeddings = feed.embeddings_of(session, slots) if layout.dense else {}
        marks = _marks(session, slots)
        self.points = []
        for version, values in zip(versions, parts, strict=True):
            own = marks[version.row.slot] | ({PLANNED} if version.case.get("plan") else set())
            payload = payloads.payload(version, layout.keys, own) | {"epoch": cursor.epoch, "step": session.seq}
            point, named_vectors = (
                point_id(cursor.epoch, CASE, version.row.slot, version.row.version),
                self._vectors(values),
            )
            self.points.append(models.PointStruct(id=point, vector=named_vectors, payload=payload))
            for name, value in values.items():
                self._widen_extent(name, value)
                if version.is_live:
                    self.tallies[version.row.slot] |= self._tally(name, value, dense_name(name) in named_vectors)

    def _vectors(self, parts: dict[str, Any]) -> dict[str, Any]:
        sketched, named_vectors = [], dict[str, Any]()
        for name, value in parts.items():
            feature, dense = self._layout.schema.parts[name], self._layout.dense.get(name)
            if isinstance(self._measures[name], CosineMeasure):
                named_vectors[dense_name(name)] = unit(value)
            elif isinstance(self._measures[name], KeywordMeasure):
                sketched.append((name, 1.0, sketches.of_text(value, self._bags[name][value], self._rarities[name])))
                if dense and (body := self._embeddings.get((name, vectors.digest(value)))):
                    passages = vectors.decode(body).reshape(-1, dense.size)
                    named_vectors[dense_name(name)] = passages[: _MOST_NUMBERS // dense.size].tolist()
            else:
                sketched.append((name, 1.0, sketches.of_case(feature, value)))
        return named_vectors | ({SPARSE: sketches.vector(sketched)} if sketched else {})

    def _tally(self, name: str, value: Any, is_embedded: bool) -> Counts:
        if name in self._bags:
            return ledger.text_tally(name, self._bags[name][value], is_embedded)
        return ledger.tally(name, ledger.counted_tokens(self._layout.schema.parts[name], value))

    def _widen_extent(self, name: str, value: Any) -> None:
        if isinstance(measure := self._measures[name], DistanceMeasure):
            number = measure.coordinate(value)
            low, high = self.extents.get(key := keyword(name), (number, number))
            self.extents[key] = min(low, number), max(high, number)


def dense_name(part: str) -> str:
    return f"v{keyword(part)}"


def by_agent(agent: str) -> str:
    return keyword("agent", agent)


def with_result(name: str) -> str:
    return keyword("result", name)


def unit(vector: Sequence[float]) -> list[float]:
    """Scaled to fit single precision."""
    largest = max(map(abs, vector))
    return [number / largest for number in vector]


def _marks(session: Session, slots: list[int]) -> dict[int, set[str]]:
    """Keywords for what each case has ever had, such as an agent's outcome, so that they hold for any `as_of`."""
    marks = defaultdict[int, set[str]](set)
    for row in feed.outcomes_of(session, slots):
        outcome = validation.decode_json(row.body)
        marks[row.slot].update(map(with_result, outcome.get("results", ())))
        if row.value is not None or outcome.get("results"):
            marks[row.slot].add(TRIED)
        if "agent" in outcome:
            marks[row.slot].add(by_agent(outcome["agent"]))
    for row in feed.feedback_of(session, slots):
        if row.value:
            marks[row.slot].add(HELPED)
    return marks
