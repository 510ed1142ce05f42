"""Finding a case's near-duplicate among the cases as a run will leave them.

The casebook's own index cannot serve, since it sees only what is committed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caselore.cases import values
from caselore.cases.interchange import ACTIVE
from caselore.cases.query import given_parts, shares
from caselore.cases.schema import Schema
from caselore.retrieve import ranking
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Population, column_for
from caselore.revise.rules.evidence import Subject


class Twins:
    def __init__(self, schema: Schema, active: Sequence[Subject]) -> None:
        self._schema = schema
        # In the order that breaks ties in a retrieval: the newer case, then the id.
        self._subjects = sorted(active, key=lambda each: each.id)
        self._subjects.sort(key=lambda each: each.entry.case.created_at or 0, reverse=True)
        self._population = Population()
        self._columns = {name: column_for(part, self._population) for name, part in schema.parts.items()}
        parts = [self._parts(each) for each in self._subjects]
        for name, column in self._columns.items():
            column.extend([each.get(name) for each in parts])
        self._population.live.extend([True] * len(parts))

    def nearest(
        self, askers: Sequence[Subject], heirs: Sequence[Subject], floor: float
    ) -> list[tuple[Subject, Subject, float]]:
        """Each of `askers` that has one of `heirs` as similar as `floor`, with the nearest and its similarity."""
        self._population.live.data[:] = [each.entry.status == ACTIVE for each in self._subjects]
        self._population.memo.clear()
        among = np.isin([each.slot for each in self._subjects], [each.slot for each in heirs])
        known: dict[bytes, tuple[Subject, float] | None] = {}
        found = []
        for asker in askers:
            parts = self._parts(asker)
            if (key := values.encode(parts)) not in known:
                known[key] = self._best(parts, among, floor)
            if best := known[key]:
                found.append((asker, *best))
        return found

    def _parts(self, subject: Subject) -> dict[str, Any]:
        return given_parts(self._schema, subject.entry.case.problem, subject.entry.case.features)

    def _best(self, parts: dict[str, Any], among: Array, floor: float) -> tuple[Subject, float] | None:
        for name in parts:
            self._schema.usable(name)
        weighted = [
            (share, self._columns[name].scores(parts[name])) for name, share in shares(parts, self._schema).items()
        ]
        rows, similarities = ranking.leaders(weighted, len(among), among, 1, floor)
        return (self._subjects[rows.min()], round(float(similarities.max()), 12)) if len(rows) else None
