"""The order of rows that score alike: the newer case first, then the lower id."""

import numpy as np

from caselore.retrieve.arrays import Array, Growing, Strings


class Ties:
    def __init__(self, created: Growing, ids: Strings) -> None:
        self._created, self._ids = created, ids
        self._favoured: tuple[Array, int] = (np.zeros(0, np.int64), 0)

    def ranked(self, rows: Array, scores: Array, k: int) -> Array:
        """The places of the `k` highest scores, in order."""
        places, created = np.arange(len(rows)), self._created.data[rows]
        if len(rows) > k + 200:
            chosen = []
            for key in (scores, created):
                held = key[places]
                cut = np.sort(held)[-k]
                chosen.append(places[held > cut])
                places, k = places[held == cut], k - len(chosen[-1])
            places = np.concatenate([*chosen, places[self._ids.lowest(rows[places], k)]])
            k = len(places)
        keys = zip(
            (-scores[places]).tolist(),
            (-created[places]).tolist(),
            self._ids.get(rows[places]),
            places.tolist(),
            strict=True,
        )
        return np.array([key[-1] for key in sorted(keys)[:k]], np.int64)

    def favoured(self) -> tuple[Array, int]:
        """The first few of so many rows, in order. They are picked again only when many rows have been added."""
        size = len(self._created.data)
        if size - self._favoured[1] > size // 256:
            self._favoured = self.ranked(np.arange(size), np.zeros(size, np.int8), min(size, 16 + size // 32)), size
        return self._favoured
