"""What a column holds, gathered in one pass with bounded memory."""

import random
from collections import Counter
from collections.abc import Sequence

from caselore.cases.literals import (
    decimal_mark_of,
    is_ambiguous_decimal,
    is_plain_decimal,
    is_plain_integer,
    is_too_large,
    split_unit,
)
from caselore.files.values import classify

_SAMPLE_CHARS = 1_000_000


class Profile:
    """Counts by kind of cell, where each kind was first met, the spellings in use, and an even sample."""

    def __init__(self, size: int) -> None:
        self.kinds: Counter[str] = Counter()
        self.hints: Counter[str] = Counter()
        self.units: Counter[str] = Counter()
        self.first: dict[str, tuple[int, str]] = {}
        self.spellings: Counter[str] = Counter()
        self.sample: list[str] = []
        self._size = size
        self._rate = 1.0
        self._classified: dict[str, tuple[str, str]] = {}
        # Seeded, so that one file always gives one schema.
        self._random = random.Random(0).random

    @property
    def filled(self) -> int:
        """How many cells hold a value, leaving out words such as "unknown"."""
        return self.kinds.total() - self.kinds["missing"] - self.kinds["placeholder"]

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        missing = set()
        for cell, count in Counter(cells).items():
            if is_plain_integer(cell):
                kind, hint = "number", ""
            elif is_plain_decimal(cell):
                kind, hint = "number", "."
            elif is_ambiguous_decimal(cell):
                kind, hint = "number", "?"
            else:
                kind, hint = self._classified.get(cell) or self._classify(cell)
            if kind == "text" and cell[:1] in "0123456789+-":
                self._measure(cell, count)
            self.kinds[kind] += count
            if kind not in self.first:
                self.first[kind] = lines[cells.index(cell)], cell
            if hint:
                self.hints[f"{kind} {hint}"] += count
            if kind == "missing":
                missing.add(cell)
            elif cell in self._classified:
                self.spellings[cell] += count
        self._keep([cell for cell in cells if cell not in missing] if missing else cells)

    def _classify(self, cell: str) -> tuple[str, str]:
        found = classify(cell)
        if found[0] == "text" and not cell[:1].isalpha() and is_too_large(cell):
            # So that it is refused, and does not turn its column into a category.
            found = "number", ""
        if len(self._classified) < self._size and len(cell) <= 200:
            self._classified[cell] = found
        return found

    def _measure(self, cell: str, count: int) -> None:
        number, unit = split_unit(cell)
        if unit and len(self.units) < 2:
            self.units[unit] += count
            self.hints[f"number {decimal_mark_of(number)}"] += count

    @property
    def unit(self) -> str | None:
        """The one unit that the column's numbers share, if it is a column of numbers."""
        if len(self.units) != 1 or self.kinds["code"] or not self._most(self.units.total() + self.kinds["number"]):
            return None
        return next(iter(self.units))

    def _keep(self, cells: Sequence[str]) -> None:
        self.sample += cells if self._rate == 1 else [cell for cell in cells if self._random() < self._rate]
        while len(self.sample) > self._size or (len(self.sample) > 16 and sum(map(len, self.sample)) > _SAMPLE_CHARS):
            self._rate /= 2
            self.sample = [cell for cell in self.sample if self._random() < 0.5]

    def mostly(self, kind: str) -> bool:
        """Whether the cells are of this kind, but for so few that those look like slips."""
        return self._most(self.kinds[kind])

    def _most(self, count: int) -> bool:
        others = self.filled - count
        return count > 0 and (not others or (count > 2 * others and others <= max(2, count // 10)))
