"""The outcome and feedback logs as columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.features import Text
from caselore.cases.times import FOREVER
from caselore.retain.feed import LogRow
from caselore.retrieve.arrays import Array, GrowableArray, LruCache, Persistent, Postings, Vocabulary
from caselore.retrieve.columns import Population
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.side_texts import SideTexts

NO_AGENT = -1

NO_CONTEXT = -1
# How much of a feedback's context is compared with a query.
CONTEXT_CHARS = 4000


class LogPosition(NamedTuple):
    """How many lines a log had, and how many changes to them, at some moment."""

    lines: int
    changes: int


class LogColumns(Persistent):
    """A row for each line of a log, corrected and retracted ones too.

    Attributes:
        row_of_line: By a line's number, its row, or -1.
        numbers: Each row's line number.
        slots: Its case.
        values: Its verdict from 0 to 1, or NaN if it has none.
        at: When it happened.
        since: When it came into force.
        until: When it was corrected or retracted, or `FOREVER`.
        by_slot: The rows of each case.
        totals: The running sums that views keep.
    """

    def __init__(self) -> None:
        self.row_of_line, self.numbers = GrowableArray(np.int32), GrowableArray(np.int32)
        self.slots, self.values = GrowableArray(np.int32), GrowableArray(np.float64)
        self.at, self.since, self.until = GrowableArray(np.int64), GrowableArray(np.int64), GrowableArray(np.int64)
        self.by_slot = Postings()
        self.totals = LruCache(32)
        self._changed: list[int] = []

    def take(self, batch: Sequence[LogRow]) -> list[LogRow]:
        """Apply new and changed lines, and give back the new ones."""
        self.row_of_line.pad(max(row.line for row in batch) + 1, -1)
        rows = self.row_of_line.data[[row.line for row in batch]].tolist()
        new = []
        for place, row in zip(rows, batch, strict=True):
            if place < 0:
                new.append(row)
            else:
                self.until.data[place] = row.until
                self._changed.append(place)
        if new:
            lines, slots, at, since, until, observed, *_ = zip(*new, strict=True)
            places = np.arange(len(new)) + len(self.slots.data)
            self.row_of_line.data[list(lines)] = places
            self.by_slot.add(slots, places)
            for column, items in ((self.slots, slots), (self.at, at), (self.since, since), (self.until, until)):
                column.extend(items)
            self.numbers.extend(lines)
            self.values.extend(np.array(observed, np.float64))
        return new

    def mark(self) -> LogPosition:
        return LogPosition(len(self.slots.data), len(self._changed))

    def after(self, mark: LogPosition) -> tuple[Array, Array]:
        """The rows added since, and those changed."""
        return np.arange(mark.lines, len(self.slots.data)), np.array(self._changed[mark.changes :], np.int64)

    def in_force(self, as_of: int | None, rows: Array | slice = slice(None)) -> Array:
        """Which of these rows count, now or at a past time."""
        if as_of is None:
            return np.asarray(self.until.data[rows] == FOREVER)
        return np.asarray((self.since.data[rows] <= as_of) & (self.until.data[rows] > as_of))


class OutcomeColumns(LogColumns):
    """The outcome log. `agents` has each row's code in `agent_names`, or `NO_AGENT`."""

    def __init__(self) -> None:
        super().__init__()
        self.agent_names, self.agents = Vocabulary(), GrowableArray(np.int32)
        self.result_names, self.results = Vocabulary(), Postings(np.float64)
        self.notes = SideTexts()
        # Whether each row is a failed try, which judges its agent and not the case's solution.
        self.passed_on = GrowableArray(np.bool_)
        self._amounts = LruCache(32)

    def take(self, batch: Sequence[LogRow]) -> list[LogRow]:
        start, new = len(self.slots.data), super().take(batch)
        bodies = [validation.decode_json(row.body) for row in new]
        codes = iter(self.agent_names.add(body["agent"] for body in bodies if "agent" in body))
        self.agents.extend([next(codes) if "agent" in body else NO_AGENT for body in bodies])
        self.notes.extend((row, body["note"]) for row, body in enumerate(bodies, start) if "note" in body)
        self.passed_on.extend([body.get("passed_on", False) for body in bodies])
        results = [(*item, row) for row, body in enumerate(bodies, start) for item in body.get("results", {}).items()]
        if results:
            names, amounts, rows = zip(*results, strict=True)
            self.results.add(self.result_names.add(names), rows, amounts)
        for name, column in self._amounts.items():
            column.extend([body.get("results", {}).get(name, np.nan) for body in bodies])
        return new

    def amounts(self, result: str | None) -> Array:
        """For each row, the named result, or with None its success. NaN where it has none."""

        def spread() -> GrowableArray:
            column = GrowableArray(np.float64)
            column.replace(np.full(len(self.slots.data), np.nan))
            rows, amounts = self.results.of(self.result_names.code(result or ""))
            column.data[rows] = amounts
            return column

        return self.values.data if result is None else self._amounts.get_or_make(result, spread).data

    def by(self, agent: str | None, rows: Array | slice) -> Array | bool:
        """Which rows are this agent's, or with None anyone's."""
        return agent is None or np.asarray(self.agents.data[rows] == self.agent_names.code(agent))


class FeedbackColumns(LogColumns):
    """`contexts` has each line's place in `texts`, which holds each distinct context once."""

    def __init__(self) -> None:
        super().__init__()
        self.contexts, self.revisions = GrowableArray(np.int32), GrowableArray(np.int32)
        self.by_context = Postings()
        self.texts, self.population = Vocabulary(), Population()
        self.words = TextColumn(Text(), self.population)

    def take(self, batch: Sequence[LogRow]) -> list[LogRow]:
        new, known = super().take(batch), len(self.texts.tokens)
        self.contexts.pad(len(self.slots.data), NO_CONTEXT)
        self.revisions.pad(len(self.slots.data), 0)
        # Not only the new lines: a context arrives late when its retrieval was in another process's buffer.
        rows = self.row_of_line.data[[row.line for row in batch]]
        texts = [validation.decode_json(row.body).get("context") or (row.asked or b"").decode() for row in batch]
        codes = iter(self.texts.add(text[:CONTEXT_CHARS] for text in texts if text.strip()))
        contexts = np.array([next(codes) if text.strip() else NO_CONTEXT for text in texts])
        is_new = (contexts != self.contexts.data[rows]) & (contexts != NO_CONTEXT)
        self.by_context.add(contexts[is_new], rows[is_new])
        self.contexts.data[rows] = contexts
        self.revisions.data[rows] = [row.revision for row in batch]
        if added := self.texts.tokens[known:]:
            self.words.extend(added)
            self.population.live.pad(known + len(added), True)
            self.population.memo.clear()
        return new
