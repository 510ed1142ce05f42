"""The values in a table: what one cell looks like, and the profile of a whole column.

A cell is always text. One that arrives already typed, from JSON or a spreadsheet, is `TYPED` followed by its JSON, so
that no guess about spelling is applied to it.
"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import repeat
from typing import Any

from caselore.cases import literals, validation
from caselore.cases.literals import BOOLEANS, MISSING, is_ambiguous_decimal, is_plain_decimal, is_plain_integer

# A row's cells, and the line on which it starts.
Row = tuple[int, list[str]]

TYPED = "\0"
# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")
# These can be real words or codes, so they mean "missing" only among numbers, dates or yes and no.
PLACEHOLDERS = frozenset({"na", "none", "nil", "unknown", "missing", "tbd", "tbc", "."})
# A longer cell is no label, so its spelling is neither counted nor tidied.
MAX_LABEL_CHARS = 200
NO_DAYS = "0 days, "

_MAX_SAMPLE_CHARS = 1_000_000
# The decimal marks and date orders that cells can show, by kind of cell.
_CONVENTIONS = {"number": literals.DECIMAL_MARKS, "date": ("dmy", "mdy")}


def to_cell(value: Any) -> str:
    """The cell for a value from JSON or a spreadsheet."""
    if type(value) is str and not value.startswith(TYPED):
        return value
    if value is None or value != value:
        return ""
    if type(value) is bool or (type(value) is int and abs(value) < 10**15):
        return str(value).lower()
    return TYPED + validation.encode_json(validation.json_value(value, "The value")).decode()


def format_duration(duration: timedelta) -> str:
    """A length of time as a cell. The days are written even if there are none, so that it is no time of day."""
    if duration < timedelta(0):
        return to_cell(duration / timedelta(hours=1))
    # pandas has a subclass, which spells itself in another way.
    text = str(timedelta(duration.days, duration.seconds, duration.microseconds))
    return text if duration.days else NO_DAYS + text


def json_in(cell: str) -> Any:
    """The value of a typed cell, or of one that holds a JSON list or object. Otherwise None."""
    return validation.decode_json(cell[1:]) if cell.startswith(TYPED) else literals.read_json(cell)


def to_text(cell: str) -> str:
    """A cell's text, without the apostrophe that keeps a spreadsheet from running it or taking it for a number."""
    if cell.startswith(TYPED):
        return value if isinstance(value := json_in(cell), str) else cell[1:]
    return cell[1:] if cell[:1] == "'" and (cell[1:2] in FORMULA_STARTS or cell[1:].isdigit()) else cell


def to_members(cell: str, separators: str = ";|,") -> list[Any]:
    """The list in a cell: one in brackets as it is, or else the distinct items between separators."""
    text = to_text(cell)
    listed = literals.read_list(text)
    return listed if listed is not None else list(dict.fromkeys(literals.split_items(text, separators)))


def classify(cell: str) -> tuple[str, str]:
    """What kind of value a cell looks like, and what it shows of the file's decimal mark or date order.

    The kinds are missing, placeholder, flag (yes or no), code, number, date, list, object and text.
    """
    if cell.startswith(TYPED):
        scalar = "code" if literals.is_code(cell[1:]) else "number"
        return {"[": "list", "{": "object", '"': "text"}.get(cell[1], scalar), ""
    if len(cell) < literals.MAX_NUMBER_CHARS:
        lower = cell.lower()
        if lower in MISSING:
            return "missing", ""
        if lower in PLACEHOLDERS:
            return "placeholder", ""
        if lower in BOOLEANS:
            return "flag", ""
        if literals.is_code(cell):
            return "code", ""
        if (mark := literals.decimal_mark_of(cell)) is not None:
            return "number", mark
        if (order := literals.date_order_of(cell)) is not None:
            return "date", order
    return ("list" if literals.read_list(cell) is not None else "text"), ""


def count_values(cells: Iterable[str]) -> int:
    """How many cells are numbers, dates or codes, which names seldom are."""
    return sum(classify(cell)[0] in ("number", "date", "code") for cell in cells)


class Profile:
    """What a column holds, gathered in one pass with bounded memory.

    Attributes:
        kinds: How many cells are of each kind that `classify` gives.
        conventions: How many show each pair of a kind and its decimal mark or date order.
        units: How many are numbers followed by each unit. Counting stops at the second unit.
        first: The line and the cell at which each kind was first met.
        spellings: How often each short cell occurs, for as many as the sample may hold.
        sample: An even sample of the cells that are not missing.
    """

    def __init__(self, sample_size: int) -> None:
        self.kinds: Counter[str] = Counter()
        self.conventions: Counter[tuple[str, str | None]] = Counter()
        self.units: Counter[str] = Counter()
        self.first: dict[str, tuple[int, str]] = {}
        self.spellings: Counter[str] = Counter()
        self.sample: list[str] = []
        self._sample_size = sample_size
        self._sample_rate = 1.0
        self._classified: dict[str, tuple[str, str]] = {}
        # Seeded, so that one file always gives one schema.
        self._random = random.Random(0).random

    @property
    def filled(self) -> int:
        """How many cells hold a value, leaving out words such as "unknown"."""
        return self.kinds.total() - self.kinds["missing"] - self.kinds["placeholder"]

    @property
    def unit(self) -> str | None:
        """The one unit that the column's numbers share, if it is a column of numbers."""
        if len(self.units) != 1 or self.kinds["code"] or not self._is_most(self.units.total() + self.kinds["number"]):
            return None
        return next(iter(self.units))

    def is_mostly(self, kind: str) -> bool:
        """Whether the cells are of this kind, but for so few that those look like slips."""
        return self._is_most(self.kinds[kind])

    def first_odd_cell(self) -> tuple[int, str] | None:
        """The line and the cell of the first text among what are mostly numbers or dates."""
        return self.first.get("text") if self.is_mostly("number") or self.is_mostly("date") else None

    def convention(self, kind: str) -> str | None:
        """The decimal mark or date order that most cells of this kind show. The others are then reported as bad."""
        best = max(_CONVENTIONS[kind], key=lambda choice: self.conventions[kind, choice])
        return best if self.conventions[kind, best] else None

    def has_comma_thousands(self) -> bool:
        """Whether cells such as "1,200" stand beside whole numbers, so are unlikely to have three decimals."""
        if not self.conventions["number", literals.AMBIGUOUS]:
            return False
        return any(map(is_plain_integer, map(str.strip, self.sample, repeat("£$€¥ ")))) and not any(
            "." in cell for cell in self.sample
        )

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        """Take in a batch of the column's cells, with the line of each."""
        missing = set()
        for cell, count in Counter(cells).items():
            if is_plain_integer(cell):
                kind, convention = "number", ""
            elif is_plain_decimal(cell):
                kind, convention = "number", "."
            elif is_ambiguous_decimal(cell):
                kind, convention = "number", literals.AMBIGUOUS
            else:
                kind, convention = self._classified.get(cell) or self._classify(cell)
            if kind == "text" and cell[:1] in "0123456789+-":
                self._count_unit(cell, count)
            self.kinds[kind] += count
            if kind not in self.first:
                self.first[kind] = lines[cells.index(cell)], cell
            if convention:
                self.conventions[kind, convention] += count
            if kind == "missing":
                missing.add(cell)
            elif cell in self._classified:
                self.spellings[cell] += count
        self._extend_sample([cell for cell in cells if cell not in missing] if missing else cells)

    def _classify(self, cell: str) -> tuple[str, str]:
        found = classify(cell)
        if found[0] == "text" and not cell[:1].isalpha() and literals.is_too_large(cell):
            # So that it is refused, and does not turn its column into a category.
            found = "number", ""
        if len(self._classified) < self._sample_size and len(cell) <= MAX_LABEL_CHARS:
            self._classified[cell] = found
        return found

    def _count_unit(self, cell: str, count: int) -> None:
        number, unit = literals.split_unit(cell)
        if unit and len(self.units) < 2:
            self.units[unit] += count
            self.conventions["number", literals.decimal_mark_of(number)] += count

    def _extend_sample(self, cells: Sequence[str]) -> None:
        rate = self._sample_rate
        self.sample += cells if rate == 1 else [cell for cell in cells if self._random() < rate]
        while self._is_sample_too_large():
            self._sample_rate /= 2
            self.sample = [cell for cell in self.sample if self._random() < 0.5]

    def _is_sample_too_large(self) -> bool:
        size = len(self.sample)
        return size > self._sample_size or (size > 16 and sum(map(len, self.sample)) > _MAX_SAMPLE_CHARS)

    def _is_most(self, count: int) -> bool:
        others = self.filled - count
        return count > 0 and (not others or (count > 2 * others and others <= max(2, count // 10)))


def shared_convention(profiles: Iterable[Profile], kind: str) -> str | None:
    """The decimal mark or date order of a whole file, if its columns of this kind show just one."""
    found = {profile.convention(kind) for profile in profiles if profile.is_mostly(kind)} - {None}
    return found.pop() if len(found) == 1 else None
