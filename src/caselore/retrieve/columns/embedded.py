"""The column for text that has embeddings as well as keywords."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array, Growing
from caselore.retrieve.columns.base import Population, Scores, dense
from caselore.retrieve.columns.texts import Texts
from caselore.retrieve.embedders import Embedder, same_model

_MEANING = 0.6
# Until this share of the cases has vectors, those that have would crowd out the rest.
_ENOUGH = 0.9


class EmbeddedTexts(Texts):
    """A text's cosine is that of its best passage. One that has no vectors yet is scored by keywords alone."""

    embedder: Callable[[], Embedder]

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.digests, self.model = Growing(np.int64), Growing(np.float32)
        # These go by embedded text: its digest, and the first of its passages in `numbers`.
        self.keys, self.starts, self.numbers = Growing(np.int64), Growing(np.int64), Growing(np.float32)

    def extend(self, values: Sequence[Any]) -> None:
        super().extend(values)
        self.digests.extend([digest(value) if value and not value.isspace() else 0 for value in values])

    def take(self, key: int | None, vectors: Array) -> None:
        """Add a text's vectors. With no key they identify a new model, which discards all the others."""
        if key is None:
            self.model.replace(vectors)
            for column in (self.keys, self.starts, self.numbers):
                column.replace(column.data[:0].copy())
        else:
            self.keys.extend([key])
            self.starts.extend([len(self.numbers.data) // len(self.model.data)])
            self.numbers.extend(vectors)

    def _places(self, digests: Array) -> Array:
        """Where each digest is among the embedded texts, or -1."""
        keys = self.keys.data
        if not len(keys):
            return np.full(len(digests), -1)
        order = self._population().memo.made((self, "order"), lambda: np.argsort(keys))
        places = order.take(np.searchsorted(keys, digests, sorter=order), mode="clip")
        return np.where(keys[places] == digests, places, -1)

    def _coverage(self) -> tuple[Array, bool]:
        def measured() -> tuple[Array, bool]:
            places = self._places(self.digests.data)
            wanted = self._population().live.data & (self.digests.data != 0)
            return places, bool(np.count_nonzero(wanted & (places >= 0)) >= max(1, _ENOUGH * wanted.sum()))

        return self._population().memo.made((self, "coverage"), measured)

    def usable(self) -> bool:
        return self._coverage()[1] and same_model(self.embedder().fingerprint, self.model.data)

    def scores(self, value: Any) -> Scores:
        keywords = self.keywords(value)
        if not self.usable():
            return dense(keywords)
        matrix, places = self.numbers.data.reshape(-1, len(self.model.data)), self._coverage()[0]
        # A stored text needs no model, which keeps tuning and `like` quick.
        own = self._places(np.array([digest(value)]))[0]
        start, end, *_ = *self.starts.data[max(own, 0) : own + 2], len(matrix)
        asked = (self.embedder().query(value) if own < 0 else matrix[start:end]).sum(axis=0)
        cosines = np.maximum.reduceat(matrix @ (asked / max(np.linalg.norm(asked), 1e-30)), self.starts.data)
        blended = (1 - _MEANING) * keywords + _MEANING * cosines[places].clip(0, 1)
        return dense(np.where((places < 0) | (keywords == 1), keywords, blended))
