"""The column for sequences, which compares a query with many distinct values in one call."""

from typing import Any

import numpy as np

from caselore.cases.values import from_token
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import Population, Rows, Scores
from caselore.retrieve.columns.labels import MISSING, Labels


class Sequences(Labels):
    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        # Unpacked when a query first reaches them, and never saved.
        self._numbers: dict[str, int] = {}
        self._unpacked: dict[int, list[int]] = {}

    def _of_code(self, code: int) -> list[int]:
        if code not in self._unpacked:
            items = self.feature.items(from_token(self.vocabulary.tokens[code]))
            self._unpacked[code] = [self._numbers.setdefault(item, len(self._numbers)) for item in items]
        return self._unpacked[code]

    def scores(self, value: Any) -> Scores:
        from rapidfuzz.distance import OSA
        from rapidfuzz.process import cdist

        codes, items = self.codes.data, self.feature.items(value)
        known = np.full(len(self.vocabulary.tokens), np.nan)
        known[MISSING] = 0

        def at(rows: Rows) -> Array:
            wanted = codes[rows]
            if new := np.unique(wanted[np.isnan(known[wanted])]).tolist():
                theirs = [self._of_code(code) for code in new]
                ours = [self._numbers.get(item, len(self._numbers)) for item in items]
                known[new] = cdist([ours], theirs, scorer=OSA.normalized_similarity, dtype=np.float64)[0]
            return np.asarray(known[wanted])

        return Scores(at)
