"""Columns that store each distinct value once: categories, sequences, users' own types and `meta`."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from caselore.cases.errors import InputError, quote
from caselore.cases.features import LabelMeasure, measure_of
from caselore.cases.filters import Condition
from caselore.cases.validation import from_token, is_number, token
from caselore.retrieve.arrays import Array, GrowableArray, Persistent, Postings, Vocabulary
from caselore.retrieve.columns.base import Column, Population, Rows, Scores, ValueCounts, count_values, counted_tokens

# The code of a row that has no value.
MISSING = 0


def _is_lookup(condition: Condition) -> bool:
    """Whether the values that pass can be looked up by their tokens, without testing each stored one."""
    return condition.operator in ("eq", "in", "ne") and condition.field.kind == "other"


class PairwiseColumn(Column):
    """Scores by calling the feature's pairwise measure, once for each distinct value that a query reaches."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.vocabulary, self.codes = Vocabulary(), GrowableArray(np.uint16)
        self.vocabulary.add([token(None)])

    def extend(self, values: Sequence[Any]) -> None:
        codes = self.vocabulary.add(map(token, values))
        if len(self.vocabulary.tokens) > 1 << 16 and self.codes.data.dtype == np.uint16:
            self.codes.replace(self.codes.data.astype(np.int32))
        self.codes.extend(codes)

    def scores(self, value: Any) -> Scores:
        tokens, codes = self.vocabulary.tokens, self.codes.data
        known = np.full(len(tokens), np.nan)
        known[MISSING] = 0

        def at(rows: Rows) -> Array:
            wanted = codes[rows]
            for code in np.unique(wanted[np.isnan(known[wanted])]).tolist():
                stored = from_token(tokens[code])
                similarity = self.feature.similarity(value, stored) if self._fits(stored, code) else 0
                if not isinstance(similarity, int | float | np.number) or not 0 <= similarity <= 1 + 1e-9:
                    raise InputError(
                        f"The type {quote(self.feature.kind)} gave the similarity {quote(similarity)}, not 0 to 1."
                    )
                known[code] = min(1.0, float(similarity))
            return np.asarray(known[wanted])

        return Scores(at)

    def _fits(self, stored: Any, code: int) -> bool:
        """Whether a stored value is of the type, as one from an export that was restored unchecked may not be.

        It is an error only in an active case, since a past version cannot be mended.
        """
        try:
            self.feature.check(stored)
        except (ValueError, TypeError) as error:
            rows = np.flatnonzero((self.codes.data == code) & self._population().live.data)
            if len(rows):
                way_out = "Retain the case with another value, or retire it."
                raise InputError(f"{self.place(int(rows[0]))}: {str(error).rstrip('.')}. {way_out}") from None
            return False
        return True

    def amounts(self) -> Array | None:
        if not self.feature.traits.numeric:
            return None

        def decode() -> Array:
            values = map(from_token, self.vocabulary.tokens)
            return np.array([value if is_number(value) else np.nan for value in values], np.float64)[self.codes.data]

        return self._population().memo.get_or_make((self, "amounts"), decode)

    def value_counts(self, mask: Array) -> ValueCounts:
        codes = self.codes.data[mask]
        counts = counted_tokens(self.vocabulary.tokens, codes[codes != MISSING])
        return count_values(((from_token(key), count) for key, count in counts), by_item=self.feature.traits.listed)

    def passing(self, condition: Condition) -> Array:
        if not _is_lookup(condition):
            values = map(condition.field.comparable, map(from_token, self.vocabulary.tokens))
            return np.asarray(np.fromiter(map(condition.holds, values), bool)[self.codes.data])
        codes = [code for code in map(self.vocabulary.code, condition.tokens) if code is not None]
        equal = self.codes.data == codes[0] if len(codes) == 1 else np.isin(self.codes.data, codes)
        return np.asarray(~equal if condition.operator == "ne" else equal)


class CategoryColumn(PairwiseColumn):
    """Scores by comparing each row's code with those of the few labels that the feature `likes`."""

    def knows(self, value: Any) -> bool:
        """Whether any stored label resembles `value`."""
        return any(self.vocabulary.code(label) is not None for label in self.feature.likes(value))

    def scores(self, value: Any) -> Scores:
        codes = self.codes.data
        likes = [(self.vocabulary.code(label), similarity) for label, similarity in self.feature.likes(value).items()]
        likes = [(code, float(similarity)) for code, similarity in likes if code is not None]

        def at(rows: Rows) -> Array:
            row_codes = codes[rows]
            found = [(row_codes == code) * similarity for code, similarity in likes] or [np.zeros(len(row_codes))]
            return np.asarray(sum(found[1:], found[0]))

        def add(levels: Array, units: float) -> float:
            for code, similarity in likes:
                equal = (codes == code).view(np.uint8)
                equal *= math.ceil(similarity * units)
                levels += equal
            return max((similarity for _, similarity in likes), default=0)

        return Scores(at, add)

    def score_table(self, values: Sequence[Any], rows: Rows) -> Array | None:
        if not self._is_exact():
            return None
        return np.asarray(self.vocabulary.codes(list(map(token, values)))[:, None] == self.codes.data[rows])

    def _is_exact(self) -> bool:
        """Whether a label resembles only itself."""
        measure = measure_of(self.feature)
        return isinstance(measure, LabelMeasure) and measure.exact

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        if not self._is_exact():
            return super().between(ours, theirs, values)
        is_present = self.codes.data[ours] != MISSING
        is_equal = self.codes.data[ours, None] == self.codes.data[theirs]
        return (is_equal & is_present[:, None]).astype(np.float32), is_present


class MetaColumn(Persistent):
    """Every case's `meta`, as inverted lists of key and value, since any case may have any key."""

    def __init__(self) -> None:
        self.vocabulary, self.postings = Vocabulary(), Postings()

    @staticmethod
    def _prefix(key: str) -> str:
        return f"{len(key)}:{key}"

    def extend(self, start: int, metas: Sequence[Mapping[str, Any] | None]) -> None:
        pairs = [
            (self._prefix(key) + token(value), row)
            for row, meta in enumerate(metas, start)
            if meta
            for key, value in meta.items()
            if value is not None
        ]
        self.postings.add(self.vocabulary.add(pair for pair, _ in pairs), [row for _, row in pairs])

    def _counted_pairs(self, mask: Array) -> Iterator[tuple[str, int]]:
        codes, rows = self.postings.everything()
        return counted_tokens(self.vocabulary.tokens, codes[mask[rows]])

    def key_counts(self, mask: Array) -> ValueCounts:
        """How many of the rows in `mask` have each key, commonest first."""
        counts = Counter[str]()
        for pair, count in self._counted_pairs(mask):
            length, _, rest = pair.partition(":")
            counts[rest[: int(length)]] += count
        return counts.most_common()

    def value_counts(self, key: str, mask: Array) -> ValueCounts:
        """How many of the rows in `mask` have each value or list item under `key`, commonest first."""
        prefix = self._prefix(key)
        pairs = ((pair, count) for pair, count in self._counted_pairs(mask) if pair.startswith(prefix))
        return count_values(((from_token(pair[len(prefix) :]), count) for pair, count in pairs), by_item=True)

    def passing(self, condition: Condition, size: int) -> Array:
        prefix, passes_if_missing = self._prefix(condition.field.name), condition.holds(None)
        if _is_lookup(condition) and None not in condition.operands:
            found = (self.vocabulary.code(prefix + each) for each in condition.tokens)
            differing = [code for code in found if code is not None]
        else:
            differing = [
                code
                for code, pair in enumerate(self.vocabulary.tokens)
                if pair.startswith(prefix) and condition.holds(from_token(pair[len(prefix) :])) != passes_if_missing
            ]
        passes = np.full(size, passes_if_missing)
        passes[self.postings.of_each(np.array(differing, np.int64))[1]] = not passes_if_missing
        return passes


class SequenceColumn(PairwiseColumn):
    """Compares a query with many distinct sequences in one call, each as a list of numbers for its items."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        # Unpacked when a query first reaches them, and never saved.
        self._numbers: dict[str, int] = {}
        self._unpacked: dict[int, list[int]] = {}

    def _item_numbers(self, code: int) -> list[int]:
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
                theirs = [self._item_numbers(code) for code in new]
                ours = [self._numbers.get(item, len(self._numbers)) for item in items]
                known[new] = cdist([ours], theirs, scorer=OSA.normalized_similarity, dtype=np.float64)[0]
            return np.asarray(known[wanted])

        return Scores(at)
