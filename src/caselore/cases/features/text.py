"""The feature type for prose, its keyword measure (BM25), and what a text memory must offer in its place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from caselore.cases import tokenize, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import SUITED, UNKNOWN_NOTATION, UNSUITED, Feature, Traits
from caselore.cases.features.measures import UNIFORM, KeywordMeasure, Rarity
from caselore.cases.literals import Notation

# BM25's usual parameters: how fast a repeated word saturates, and how much a text's length counts against it.
_K1, _B = 1.5, 0.75
# Scores above this are bent so that they stay below 1.
_SOFT_CAP_START = 0.8
# In a query made mostly of words that all cases have, one new word would outweigh them all. So they get at least this
# share of the rarest word's weight.
_MIN_TERM_WEIGHT = 0.15
# The most that a text adds to the mean length, so that a few giants do not make all the others look short.
MAX_COUNTED_LENGTH = 1000
# Values of this many words on average are prose, and shorter phrases are too if they seldom repeat.
_PROSE_WORDS, _PHRASE_WORDS = 8, 3
# What a schema stores in place of a function or a memory.
CUSTOM = "custom"


@runtime_checkable
class TextMemory(Protocol):
    """Holds one text for each case id, and searches them.

    Any call may be repeated, and may come from several threads or processes at once.
    """

    def texts(self, scope: str, ids: Sequence[str] | None) -> Mapping[str, str]:
        """Look up texts.

        Args:
            scope: Stands for one tenant's casebook.
            ids: The cases' ids, or None for all cases.

        Returns:
            The text of each of those cases that has one, by id.
        """

    def put(self, scope: str, id: str, text: str) -> None:
        """Make this the only text held for a case.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
            text: Its problem.
        """

    def remove(self, scope: str, id: str) -> None:
        """Forget a case's text, if there is one.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
        """

    def search(self, scope: str, text: str, limit: int) -> Sequence[tuple[str, float]]:
        """Find the texts that are most like a query.

        Args:
            scope: Stands for one tenant's casebook.
            text: The query's problem.
            limit: How many to return. Fewer means that no more match.

        Returns:
            Case ids, each with a score from 0 (unrelated) to 1.
        """


@dataclass(frozen=True, kw_only=True)
class Text(Feature):
    """Prose, compared by BM25 divided by what the query would score against itself.

    The same words score 1, and no shared word 0. A long text scores as a whole or as its best passage, whichever is
    higher.

    Args:
        weight: How much the text counts beside the other parts.
        embedder: Blends the keyword score with the cosine of the texts' embeddings. It is "default", the name or
            folder of an ONNX model, or a function from a list of texts to their vectors.
        memory: A text memory from `caselore.memories`, which scores the text instead. Only for a schema's problem.

    Examples:
        >>> Text().similarity("entity manager", "EntityManager is closed") > 0.7
        True
    """

    traits: ClassVar[Traits] = Traits(text=True, long=True)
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

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return text

    @staticmethod
    def terms(text: str) -> frozenset[str]:
        """The terms by which keyword search matches a text.

        Args:
            text: Any text.

        Returns:
            Stems and identifiers. Compare them with another text's, but do not show or store them.
        """
        return tokenize.search_terms(validation.text(text, "text"))

    def similarity(self, query: Any, case: Any, rarity: Rarity = UNIFORM) -> float:
        ours, theirs = tokenize.bag_of_words(query), tokenize.bag_of_words(case)
        weights, self_score = term_weights(ours, rarity)
        passages = [(passage, passage_length(passage.length, rarity)) for passage in tokenize.passages(case)]
        score = max(
            sum(weight * saturation(bag.counts[term], length, rarity) for term, weight in weights.items())
            for bag, length in [(theirs, theirs.length), *passages]
        )
        if not score:
            return 0.0
        is_same = theirs.length == ours.length and all(theirs.counts[term] == ours.counts[term] for term in weights)
        return 1.0 if is_same else float(soft_cap(np.array([score / self_score]))[0])

    def _measure(self) -> KeywordMeasure:
        return KeywordMeasure()

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        if set(map(type, sample)) != {str}:
            return UNSUITED
        distinct = set(sample)
        mean_words = np.mean([_count_words(text) for text in distinct])
        is_varied = len(distinct) > 0.5 * len(sample) or len(distinct) > 200
        return SUITED if mean_words >= (_PHRASE_WORDS if is_varied else _PROSE_WORDS) else UNSUITED


def _count_words(text: str) -> float:
    # A script without spaces takes about two characters, or six bytes, a word.
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return max(len(text.split()), extra_bytes / 4)


def saturation(count: Any, length: Any, rarity: Rarity) -> Any:
    """BM25's term-frequency factor, for a word that occurs `count` times in a text of `length` words."""
    return count / (count + _K1 * (1 - _B) + _K1 * _B / (rarity.mean_length or 10.0) * length)


def passage_length(length: Any, rarity: Rarity) -> Any:
    """The length to score a passage by: at least the mean, or long texts would crowd out those of the usual length."""
    return np.maximum(length, rarity.mean_length)


def term_weights(query: tokenize.Bag, rarity: Rarity) -> tuple[dict[str, float], float]:
    """The weight of each of a query's terms, and the score of the query against itself."""
    counts = query.telling()
    idf = rarity.of_count(np.fromiter(map(rarity.holding, counts), np.int64, len(counts)))
    weights, self_score = array_term_weights(idf, np.fromiter(counts.values(), float), query.length, rarity)
    return dict(zip(counts, weights.tolist(), strict=True)), self_score


def array_term_weights(idf: Any, counts: Any, length: int, rarity: Rarity) -> tuple[Any, float]:
    """`term_weights`, from arrays of the terms' inverse document frequencies and counts, and the query's length."""
    median_idf = np.sort(np.append(0.0, idf))[(len(idf) + 1) // 2]
    floor = _MIN_TERM_WEIGHT * float(rarity.of_count(1)) - median_idf
    weights = np.maximum(idf, floor) * (1 + np.log(counts))
    return weights, float(weights @ saturation(counts, length, rarity))


def soft_cap(scores: Any) -> Any:
    """Bend an array's high values below 1, in place and keeping their order: a text can outscore the query itself."""
    high = np.flatnonzero(scores > _SOFT_CAP_START)
    excess = scores[high] - _SOFT_CAP_START
    scores[high] = _SOFT_CAP_START + (1 - _SOFT_CAP_START) * excess / (excess + 1 - _SOFT_CAP_START)
    return scores
