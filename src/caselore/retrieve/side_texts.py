"""Keyword search over what a case says beside its problem: its solution, its steps' errors and its outcomes' notes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from caselore.cases.features import Text
from caselore.retrieve.arrays import Array, GrowableArray, Persistent
from caselore.retrieve.columns import Population
from caselore.retrieve.columns.texts import TextColumn

# The part of a breakdown that holds the best match of the query's problem with any of a case's texts.
ALL_TEXT = "case.text"
# The share of the problem's weight that this part takes. A match in a solution alone counts this much of one in the
# problem, and a case that matches best in its problem keeps the similarity that it had.
ALL_TEXT_SHARE = 0.6


class SideTexts(Persistent):
    """Texts that each belong to a row of the index or of a log. A row may have any number.

    Attributes:
        owners: For each text, its row.
    """

    def __init__(self) -> None:
        self.owners, self.population = GrowableArray(np.int32), Population()
        self.words = TextColumn(Text(), self.population)

    def __len__(self) -> int:
        return len(self.owners.data)

    def extend(self, owned: Iterable[tuple[int, str]]) -> None:
        """Add texts, each with its row."""
        if pairs := list(owned):
            owners, texts = zip(*pairs, strict=True)
            self.owners.extend(owners)
            self.words.extend(texts)

    def search(self, text: str, is_live: Array) -> tuple[Array, Array]:
        """The owner and the score of each text that shares a word. Rarity is counted among the texts that are live."""
        if not np.array_equal(is_live, self.population.live.data):
            self.population.live.replace(is_live)
            self.population.memo.clear()
        scores = self.words.keywords(text)
        hits = scores.nonzero()[0]
        return self.owners.data[hits], scores[hits]


def solutions_and_errors(start: int, cases: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, str]]:
    """The solution and each distinct error of these stored cases, with its row. The first row is `start`."""
    for row, case in enumerate(cases, start):
        if "solution" in case and (solution := " ".join(_strings_in(case["solution"]))):
            yield row, solution
        if "plan" in case:
            for error in dict.fromkeys(step["error"] for step in case["plan"] if "error" in step):
                yield row, error


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
