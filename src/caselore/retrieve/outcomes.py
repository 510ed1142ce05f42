"""The outcome log as columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import values
from caselore.cases.times import FOREVER
from caselore.retrieve.arrays import Array, Growing, Recent, Saved, Vocabulary
from caselore.retrieve.postings import Postings

NO_AGENT = -1


class Mark(NamedTuple):
    """How far a log had come."""

    lines: int
    changes: int


class Lines(Saved):
    """A row for each line of a log, corrected and retracted ones too. `values` is NaN where there is no verdict."""

    def __init__(self) -> None:
        self.row_of_line, self.numbers = Growing(np.int32), Growing(np.int32)
        self.slots, self.values = Growing(np.int32), Growing(np.float64)
        self.at, self.since, self.until = Growing(np.int64), Growing(np.int64), Growing(np.int64)
        self.by_slot = Postings()
        self.totals = Recent(32)
        self._changed: list[int] = []

    def take(self, batch: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Apply rows of line, slot, at, since, until, value and more, and give back those that are new."""
        self.row_of_line.pad(max(row[0] for row in batch) + 1, -1)
        rows = self.row_of_line.data[[row[0] for row in batch]].tolist()
        new = []
        for place, row in zip(rows, batch, strict=True):
            if place < 0:
                new.append(row)
            else:
                self.until.data[place] = row[4]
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

    def mark(self) -> Mark:
        return Mark(len(self.slots.data), len(self._changed))

    def after(self, mark: Mark) -> tuple[Array, Array]:
        """The rows added since, and those changed."""
        return np.arange(mark.lines, len(self.slots.data)), np.array(self._changed[mark.changes :], np.int64)

    def in_force(self, as_of: int | None, rows: Array | slice = slice(None)) -> Array:
        if as_of is None:
            return np.asarray(self.until.data[rows] == FOREVER)
        return np.asarray((self.since.data[rows] <= as_of) & (self.until.data[rows] > as_of))


class Outcomes(Lines):
    def __init__(self) -> None:
        super().__init__()
        self.agent_names, self.agents = Vocabulary(), Growing(np.int32)
        self.result_names, self.results = Vocabulary(), Postings(np.float64)
        self._amounts = Recent(32)

    def take(self, batch: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        start, new = len(self.slots.data), super().take(batch)
        bodies = [values.decode(row[6]) for row in new]
        codes = iter(self.agent_names.add(body["agent"] for body in bodies if "agent" in body))
        self.agents.extend([next(codes) if "agent" in body else NO_AGENT for body in bodies])
        results = [(*item, row) for row, body in enumerate(bodies, start) for item in body.get("results", {}).items()]
        if results:
            names, amounts, rows = zip(*results, strict=True)
            self.results.add(self.result_names.add(names), rows, amounts)
        for name, column in self._amounts.items():
            column.extend([body.get("results", {}).get(name, np.nan) for body in bodies])
        return new

    def amounts(self, result: str | None) -> Array:
        """For each row, the named result, or with None its success. NaN where it has none."""

        def spread() -> Growing:
            column = Growing(np.float64)
            column.replace(np.full(len(self.slots.data), np.nan))
            rows, given = self.results.of(self.result_names.code(result or ""))
            column.data[rows] = given
            return column

        return self.values.data if result is None else self._amounts.made(result, spread).data

    def by(self, agent: str | None, rows: Array | slice) -> Array | bool:
        """Which rows are this agent's, or with None anyone's."""
        return agent is None or np.asarray(self.agents.data[rows] == self.agent_names.code(agent))
