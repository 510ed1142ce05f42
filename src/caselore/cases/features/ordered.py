"""The feature type for labels whose order matters."""

from dataclasses import dataclass
from typing import Any

from caselore.cases.features.base import Feature
from caselore.cases.features.discrete import check_scalars
from caselore.cases.validation import token

# Comparing two takes time in proportion to the product of their lengths.
_LONGEST = 10_000


@dataclass(frozen=True, kw_only=True)
class Sequence(Feature):
    """1 less the edits over the longer length. An edit adds, removes or replaces an item, or swaps two neighbours.

    >>> Sequence().similarity(["pull", "build", "test", "ship"], ["pull", "test", "build", "ship"])
    0.75
    """

    def check(self, value: Any) -> None:
        check_scalars(value, "sequence", "an item", _LONGEST)

    def items(self, value: Any) -> list[str]:
        return list(map(token, value))

    def similarity(self, query: Any, case: Any) -> float:
        from rapidfuzz.distance import OSA

        return OSA.normalized_similarity(self.items(query), self.items(case))
