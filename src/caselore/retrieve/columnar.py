"""The default index: NumPy columns in memory, brought up to date a changed case at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import quote
from caselore.cases.features import Feature
from caselore.cases.filters import TRACK_RECORD
from caselore.cases.interchange import ACTIVE
from caselore.cases.schema import PROBLEM, Schema
from caselore.cases.times import FOREVER
from caselore.retain import feed, vectors
from caselore.retain.books import Session, type_name
from caselore.retrieve.arrays import Array, GrowableArray, LruCache, Persistent, Postings, Strings, Vocabulary
from caselore.retrieve.columns import Column, EmbeddedTextColumn, MetaColumn, Population, column_for, is_embedded
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.failure_columns import FailureColumns
from caselore.retrieve.log_columns import FeedbackColumns, OutcomeColumns
from caselore.retrieve.side_texts import SideTexts, solutions_and_errors
from caselore.retrieve.solutions import SolutionColumn
from caselore.retrieve.topk import TieBreaker


class StepNames(Persistent):
    """For each action, or each agent, the rows whose plan names it."""

    def __init__(self, field: str) -> None:
        self._field = field
        self.vocabulary, self.postings = Vocabulary(), Postings()

    def extend(self, start: int, plans: Sequence[Sequence[Mapping[str, Any]] | None]) -> None:
        pairs = [
            (name, row)
            for row, plan in enumerate(plans, start)
            if plan
            for name in dict.fromkeys(step[self._field] for step in plan if self._field in step)
        ]
        if pairs:
            names, rows = zip(*pairs, strict=True)
            self.postings.add(self.vocabulary.add(names), rows)


class ColumnarIndex(Persistent):
    """A row for each active version of each case, so that `as_of` is only a mask. Rows are added, never moved.

    Attributes:
        seq: The write that it has caught up to, with that write's `stamp` and count of `erased` cases.
        unsaved: How many rows of the store it has read since it was loaded.
        holds_erased: Whether it has the content of an erased case, and so must not be saved.
        population: Which rows are live, that is, the current version of an active case.
        slots: By row, its case. Likewise `versions`, `revisions`, `ids`, `created`, `since` and `until`.
        columns: By part, its values.
        current: By slot, the case's live row, or -1. Likewise `confidence`, `usefulness` and their counts.
        fits: What jobs have fitted. It is cleared when the schema changes or a case is erased.
    """

    def __init__(self) -> None:
        self.seq = self.stamp = self.erased = 0
        self.unsaved = 0
        self.holds_erased = False
        self.population = Population()
        self.slots, self.versions, self.ids = GrowableArray(np.int32), GrowableArray(np.int32), Strings()
        self.created, self.since, self.until = GrowableArray(np.int64), GrowableArray(np.int64), GrowableArray(np.int64)
        self.revisions = GrowableArray(np.int32)
        self.ties = TieBreaker(self.created, self.ids)
        self.meta, self.outcomes, self.feedback = MetaColumn(), OutcomeColumns(), FeedbackColumns()
        self.actions, self.step_agents = StepNames("action"), StepNames("agent")
        self.failures, self.side_texts = FailureColumns(), SideTexts()
        self.solutions = SolutionColumn()
        self.columns: dict[str, Column] = {}
        self.current = GrowableArray(np.int32)
        self.confidence, self.outcome_count = GrowableArray(np.float64), GrowableArray(np.int32)
        self.usefulness, self.feedback_count = GrowableArray(np.float64), GrowableArray(np.int32)
        self.fits = LruCache(256)
        self.embedded: dict[str, EmbeddedTextColumn] = {}
        self._schema: Schema | None = None

    def __len__(self) -> int:
        return len(self.slots.data)

    def places(self, slots: Array) -> Array:
        """A number below `place_count` for each of these slots, to add up by case."""
        return slots

    @property
    def place_count(self) -> int:
        return len(self.current.data)

    def kinds(self) -> dict[str, str]:
        return {name: _kind(column.feature) for name, column in self.columns.items()}

    def suits(self, schema: Schema) -> bool:
        """Whether each column still has its feature's type. One that has not cannot be converted."""
        return schema is self._schema or same_kinds(self.kinds(), schema)

    def use(self, schema: Schema) -> None:
        """Adopt a schema that it `suits`, adding columns for new features."""
        if schema is self._schema:
            return
        for name, feature in schema.parts.items():
            if name not in self.columns:
                self.columns[name] = column_for(feature, self.population)
                self.columns[name].extend([None] * len(self))
            self.columns[name].feature = feature
            self.columns[name].place = partial(_describe_value, self.ids, name)
        self.embedded = {
            name: column for name, column in self.columns.items() if isinstance(column, EmbeddedTextColumn)
        }
        self._schema = schema
        self.fits.clear()
        self.population.memo.clear()

    def embed_with(self, embedders: Embedders) -> None:
        for name, column in self.embedded.items():
            column.embedder = partial(embedders.of, name, column.feature)

    def catch_up(self, session: Session) -> None:
        """Apply the writes since `seq`."""
        self.use(session.settings.schema)
        if session.seq == self.seq:
            return
        self.population.memo.clear()
        self.current.pad(session.slots, -1)
        track_record = {name: getattr(self, name) for name in TRACK_RECORD}
        for column in track_record.values():
            column.pad(session.slots, 0)
        feedback_after = self.seq
        if session.erased != self.erased and self.seq:
            self._forget(feed.erased_slots(session, self.seq))
            # Erasing also blanks the contexts of feedback on other cases.
            self.feedback, feedback_after = FeedbackColumns(), 0
        for batch in feed.replaced_versions(session, self.seq):
            self._take_versions(batch)
        for batch in feed.current_versions(session, self.seq):
            self._take_versions(batch)
            slots = [row.slot for row in batch]
            for name, column in track_record.items():
                column.data[slots] = list(map(attrgetter(name), batch))
        for lines in feed.outcomes(session, self.seq):
            self.outcomes.take(lines)
            self.unsaved += len(lines)
        for lines in feed.feedback(session, feedback_after):
            self.feedback.take(lines)
            self.unsaved += len(lines)
        for embeddings in feed.vectors(session, self.seq) if self.embedded else ():
            self._take_vectors(embeddings)
        self.seq, self.stamp, self.erased = session.seq, session.stamp, session.erased

    def _take_vectors(self, batch: Sequence[feed.VectorRow]) -> None:
        self.unsaved += len(batch)
        for part, slot, digest, body in batch:
            if part in self.embedded:
                self.embedded[part].take(None if slot == vectors.MODEL else digest, vectors.decode(body))
        if len(batch) > len(self) // 30 or any(row.slot == vectors.MODEL for row in batch):
            self.fits.clear()

    def _forget(self, slots: list[int]) -> None:
        gone = np.isin(self.slots.data, slots)
        self.until.data[gone] = -FOREVER
        self.population.live.data[gone] = False
        self.current.data[slots] = -1
        self.holds_erased = True
        self.fits.clear()

    def _take_versions(self, batch: Sequence[feed.VersionRow]) -> None:
        self.unsaved += len(batch)
        new = []
        current_rows = self.current.data[[version.slot for version in batch]].tolist()
        for version, row in zip(batch, current_rows, strict=True):
            if row < 0 or self.versions.data[row] != version.version:
                if version.status == ACTIVE:
                    new.append(version)
            elif version.until != FOREVER:
                self.until.data[row] = version.until
                self.population.live.data[row] = False
                self.current.data[version.slot] = -1
        if new:
            start = len(self)
            self._append(new)
            live = start + self.population.live.data[start:].nonzero()[0]
            self.current.data[self.slots.data[live]] = live

    def _append(self, new: Sequence[feed.VersionRow]) -> None:
        start = len(self)
        slots, versions, _, since, until, ids, created, bodies, revisions, *_ = zip(*new, strict=True)
        cases = list(map(validation.decode_json, bodies))
        features = [case.get("features", {}) for case in cases]
        for name, column in self.columns.items():
            column.extend([parts.get(name) for parts in (cases if name == PROBLEM else features)])
        self.meta.extend(start, [case.get("meta") for case in cases])
        self.solutions.extend(cases)
        plans = [case.get("plan") for case in cases]
        self.actions.extend(start, plans)
        self.step_agents.extend(start, plans)
        self.failures.extend(start, plans)
        self.side_texts.extend(solutions_and_errors(start, cases))
        self.ids.extend(ids)
        self.slots.extend(slots)
        self.versions.extend(versions)
        self.revisions.extend(revisions)
        self.created.extend(created)
        self.since.extend(since)
        self.until.extend(until)
        self.population.live.extend(self.until.data[start:] == FOREVER)

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        yield from super().arrays(path)
        for place, column in enumerate(self.columns.values()):
            yield from column.arrays(f"{path}/{place}")

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        super().restore(arrays, path)
        for place, column in enumerate(self.columns.values()):
            column.restore(arrays, f"{path}/{place}")


def same_kinds(kinds: dict[str, str], schema: Schema) -> bool:
    return all(name in schema.parts and _kind(schema.parts[name]) == was for name, was in kinds.items())


def _kind(feature: Feature) -> str:
    return "embedded text" if is_embedded(feature) else type_name(feature)


def _describe_value(ids: Strings, name: str, row: int) -> str:
    return f"Case {quote(ids.get(np.array([row]))[0])}, feature {quote(name)}"
