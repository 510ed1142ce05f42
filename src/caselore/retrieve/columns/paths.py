"""The column for paths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caselore.retrieve.columns.base import Scores, dense
from caselore.retrieve.columns.sets import Sets


class Trees(Sets):
    """A row holds its paths and their directories. Its size counts only the paths, which is what filters compare."""

    def extend(self, values: Sequence[Any]) -> None:
        bags = [() if value is None else sorted(self.feature.places(value)) for value in values]
        self._add(bags, [-1 if value is None else len(set(value)) for value in values])

    def scores(self, value: Any) -> Scores:
        if not value:
            return super().scores(value)
        power, rarity = 2 * self.feature.rarity, self.rarity()
        worth = {place: rarity(place) ** power for place in sorted(self.feature.places(value))}
        lengths = np.sqrt(self._masses(power) * sum(worth.values()))
        return dense(np.minimum(self._shared(worth) / np.maximum(lengths, 1e-300), 1))
