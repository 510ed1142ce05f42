"""The feature type for prose, its keyword measure, and what a text memory must offer in its place."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from caselore.cases import tokenize, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import Feature, Rarity


@runtime_checkable
class TextMemory(Protocol):
    """Holds one text for each case id, and searches them. `scope` stands for one tenant's casebook.

    Any call may be repeated, and may come from several threads or processes at once.
    """

    def texts(self, scope: str, ids: Sequence[str] | None) -> Mapping[str, str]:
        """The texts held for these case ids, or with None for all."""

    def put(self, scope: str, id: str, text: str) -> None:
        """Make this the only text held for the case."""

    def remove(self, scope: str, id: str) -> None:
        """Forget the case's text, if there is one."""

    def search(self, scope: str, text: str, limit: int) -> Sequence[tuple[str, float]]:
        """The `limit` best case ids, each with a score from 0 (unrelated) to 1. Fewer means that no more match."""


_K1, _B = 1.5, 0.75
_KNEE = 0.8
# Of the rarest word's worth, for a query made mostly of words that all cases have: one new word would outweigh them.
_LEAST_WORTH = 0.15
# The most that a text adds to the mean length, so that a few giants do not make all the others look short.
MAX_COUNTED_LENGTH = 1000
_EVEN = Rarity()
CUSTOM = "custom"


@dataclass(frozen=True, kw_only=True)
class Text(Feature):
    """BM25, divided by what the query would score against itself. The same words score 1, and no shared word 0.

    A long text scores as a whole or as its best passage, whichever is higher.

    With an `embedder`, that is blended with the cosine of the texts' embeddings. It is "default", the name or folder
    of an ONNX model, or a function from a list of texts to their vectors. With a `memory` from `caselore.memories`,
    a schema's problem is scored by that instead.

    >>> Text().similarity("entity manager", "EntityManager is closed") > 0.7
    True
    """

    embedder: str | Callable[[list[str]], Any] | None = None
    memory: TextMemory | str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.embedder is not None and not callable(self.embedder):
            validation.name(self.embedder, "embedder")
        if not isinstance(self.memory, TextMemory | None) and self.memory != CUSTOM:
            raise InputError(f"memory must be a text memory such as caselore.memories.Mem0, not {quote(self.memory)}.")
        if self.memory is not None and self.embedder is not None:
            raise InputError("A Text takes an embedder or a memory, not both. A memory has its own embedder.")

    def to_dict(self) -> dict[str, Any]:
        # A function or a memory cannot be stored, so each process passes it again.
        storable = replace(self, embedder=CUSTOM) if callable(self.embedder) else self
        stored = Feature.to_dict(storable if self.memory is None else replace(storable, memory=CUSTOM))
        return {name: value for name, value in stored.items() if name not in ("embedder", "memory") or value}

    def check(self, value: Any) -> None:
        validation.text(value, "it")

    @staticmethod
    def terms(text: str) -> frozenset[str]:
        """What keywords match `text` by. Compare them with another text's, but do not show or store them."""
        return tokenize.search_terms(validation.text(text, "text"))

    def similarity(self, query: Any, case: Any, rarity: Rarity = _EVEN) -> float:
        asked, found = tokenize.bag_of_words(query), tokenize.bag_of_words(case)
        weights, own = term_weights(asked, rarity)
        parts = [
            (found, found.length),
            *((each, passage_length(each.length, rarity)) for each in tokenize.passages(case)),
        ]
        score = max(
            sum(weight * saturation(part.counts[term], length, rarity) for term, weight in weights.items())
            for part, length in parts
        )
        if not score:
            return 0.0
        same = found.length == asked.length and all(found.counts[term] == asked.counts[term] for term in weights)
        return 1.0 if same else float(soft_cap(np.array([score / own]))[0])


def saturation(count: Any, length: Any, rarity: Rarity) -> Any:
    """BM25's credit for a word that occurs `count` times in a text of `length` words."""
    return count / (count + _K1 * (1 - _B) + _K1 * _B / (rarity.mean_length or 10.0) * length)


def passage_length(length: Any, rarity: Rarity) -> Any:
    """A passage gets no credit for being short, or long texts would crowd out those of the usual length."""
    return np.maximum(length, rarity.mean_length)


def term_weights(asked: tokenize.Bag, rarity: Rarity) -> tuple[dict[str, float], float]:
    """What each word of a query is worth, and the score of the query against itself."""
    counts = asked.telling()
    worth = {term: rarity(term) for term in counts}
    least = _LEAST_WORTH * float(rarity.of_count(1)) - sorted([0.0, *worth.values()])[(len(worth) + 1) // 2]
    weights = {term: max(worth[term], least) * (1 + math.log(count)) for term, count in counts.items()}
    return weights, sum(weights[term] * saturation(count, asked.length, rarity) for term, count in counts.items())


def soft_cap(shares: Any) -> Any:
    """Bend an array's high values below 1, in place and keeping their order: a text can outscore the query itself."""
    high = np.flatnonzero(shares > _KNEE)
    over = shares[high] - _KNEE
    shares[high] = _KNEE + (1 - _KNEE) * over / (over + 1 - _KNEE)
    return shares
