"""The families of similarity measure, by which an approximate index can treat a type without knowing it."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from caselore.cases.features.numeric import Number


class LabelMeasure(NamedTuple):
    """A value resembles a few labels and no others.

    Attributes:
        likes: Gives the tokens of the labels that resemble a value, each with its similarity.
        exact: Whether a value resembles only itself.
    """

    likes: Callable[[Any], dict[str, float]]
    exact: bool


class OverlapMeasure(NamedTuple):
    """Values are about as alike as the tokens that they share.

    Attributes:
        tokens: Gives a value's tokens.
        rarity_power: A token counts as its `Rarity` to this power, so with 0 all count alike.
        cosine: Whether the overlap is a cosine. Otherwise it is close to a Jaccard index.
    """

    tokens: Callable[[Any], Collection[str]]
    rarity_power: int = 0
    cosine: bool = False


class DistanceMeasure(NamedTuple):
    """Values lie on a line, and similarity falls with their distance.

    Attributes:
        line: Compares two coordinates.
        coordinate: Gives a value's place on the line.
    """

    line: "Number"
    coordinate: Callable[[Any], float]


@dataclass(frozen=True, slots=True)
class CosineMeasure:
    """Values are dense vectors, with `dimensions` numbers once the first has been stored."""

    dimensions: int | None


@dataclass(frozen=True, slots=True)
class KeywordMeasure:
    """Values are texts, scored by BM25."""


Measure = LabelMeasure | OverlapMeasure | DistanceMeasure | CosineMeasure | KeywordMeasure


@dataclass(frozen=True, slots=True)
class Rarity:
    """The inverse document frequency of words or members among a casebook's active cases.

    Attributes:
        cases: How many cases have a value.
        holding: Gives how many of those hold a token.
        mean_length: The mean number of tokens in a value.
    """

    cases: int = 0
    holding: Callable[[str], int] = Counter[str]().__getitem__
    mean_length: float = 0.0

    def __call__(self, token: str) -> float:
        return float(self.of_count(self.holding(token)))

    def of_count(self, holding: Any) -> Any:
        """BM25's inverse document frequency, for a token that so many cases hold. It also takes an array."""
        # An unseen token counts like one seen once: in a young casebook it would otherwise drown all the others.
        return np.log((max(self.cases, 1) + 1) / (holding + (holding == 0) + 0.5))


# Outside a casebook, all tokens are equally rare.
UNIFORM = Rarity()
