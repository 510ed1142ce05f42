"""The outcome log as columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caselore.cases import values
from caselore.cases.times import FOREVER
from caselore.retrieve.arrays import Array, Growing, Saved, Vocabulary
from caselore.retrieve.postings import Postings

NO_AGENT = -1


class Lines(Saved):
    """A row for each line of a log, corrected and retracted ones too. `values` is NaN where there is no verdict."""

    def __init__(self) -> None:
        self.row_of_line = Growing(np.int32)
        self.slots, self.values = Growing(np.int32), Growing(np.float64)
        self.at, self.since, self.until = Growing(np.int64), Growing(np.int64), Growing(np.int64)
        self.by_slot = Postings()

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
        if new:
            lines, slots, at, since, until, observed, *_ = zip(*new, strict=True)
            places = np.arange(len(new)) + len(self.slots.data)
            self.row_of_line.data[list(lines)] = places
            self.by_slot.add(slots, places)
            for column, items in ((self.slots, slots), (self.at, at), (self.since, since), (self.until, until)):
                column.extend(items)
            self.values.extend(np.array(observed, np.float64))
        return new

    def in_force(self, as_of: int | None, rows: Array | slice = slice(None)) -> Array:
        if as_of is None:
            return np.asarray(self.until.data[rows] == FOREVER)
        return np.asarray((self.since.data[rows] <= as_of) & (self.until.data[rows] > as_of))


class Outcomes(Lines):
    def __init__(self) -> None:
        super().__init__()
        self.agent_names, self.agents = Vocabulary(), Growing(np.int32)
        self.result_names, self.results = Vocabulary(), Postings(np.float64)

    def take(self, batch: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        start, new = len(self.slots.data), super().take(batch)
        bodies = [values.decode(row[6]) for row in new]
        codes = iter(self.agent_names.add(body["agent"] for body in bodies if "agent" in body))
        self.agents.extend([next(codes) if "agent" in body else NO_AGENT for body in bodies])
        results = [(*item, row) for row, body in enumerate(bodies, start) for item in body.get("results", {}).items()]
        if results:
            names, amounts, rows = zip(*results, strict=True)
            self.results.add(self.result_names.add(names), rows, amounts)
        return new

    def amounts(self, result: str | None) -> Array:
        """For each row, the named result, or with None its success. NaN where it has none."""
        if result is None:
            return self.values.data
        amounts = np.full(len(self.slots.data), np.nan)
        rows, given = self.results.of(self.result_names.code(result))
        amounts[rows] = given
        return amounts
