"""A column's type, and the function that turns its cells into values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from caselore.cases.literals import BOOLEANS, MISSING, fold, name_key
from caselore.files import values
from caselore.files.profiles import Profile
from caselore.files.values import PLACEHOLDERS, TYPED, without_unit

Convert = Callable[[str], Any]
_ABSENT = MISSING | PLACEHOLDERS
_DATE_NAME = re.compile(r"^date\b|(?<!to )\bdate$|^created at$")
_LIST_NAME = re.compile(r"(tags|labels|keywords|categories|skills|topics)$", re.IGNORECASE)


@dataclass(kw_only=True)
class Column:
    """`role` is "feature" or another use, and `name` the feature, result or meta key that the column fills."""

    header: str
    name: str
    profile: Profile
    role: str = "feature"
    decimal: str | None = None
    date_order: str | None = None
    stored: Sequence[str] = ()
    # In caselore's own CSV every cell says what it is, so nothing is tidied or guessed.
    exported: bool = False

    def evident_kind(self) -> str | None:
        """The type that the cells' spelling shows, or None where it takes statistics to tell."""
        profile = self.profile
        if self.exported:
            return next((kind for kind in ("number", "date") if 0 < profile.kinds[kind] == profile.filled), None)
        if profile.kinds["code"] and not profile.hints["number ."] + profile.hints["number ,"]:
            return "category" if profile.kinds["code"] + profile.kinds["number"] == profile.filled else None
        if self.has_serial_dates():
            return "date"
        if profile.unit:
            return "number"
        for kind in ("number", "date"):
            if profile.mostly(kind):
                return kind
        if profile.kinds["list"] == profile.filled:
            return None
        return "set" if 2 * profile.kinds["list"] > profile.filled or self._looks_like_set() else None

    def has_serial_dates(self) -> bool:
        sample = self.profile.sample
        return bool(sample and _DATE_NAME.search(name_key(self.name))) and all(map(values.is_serial, sample))

    def _separators(self) -> str:
        sample = self.profile.sample
        return "".join(mark for mark in ";|" if any(mark in cell for cell in sample)) or ","

    def _looks_like_set(self) -> bool:
        separators, named = self._separators(), bool(_LIST_NAME.search(self.name))
        lists = [values.to_members(cell, separators) for cell in self.profile.sample]
        members = [str(member) for each in lists for member in each]
        if not members or 10 * sum(len(member.split()) > 4 for member in members) > len(members):
            return False
        several = [each for each in lists if len(each) > 1]
        if named:
            return True
        if separators != ",":
            return 10 * len(several) >= len(lists)
        # "Egypt, Cairo" is one value. Members of a set come in varying numbers and turn up alone too.
        alone = {str(each[0]) for each in lists if len(each) == 1}
        joined = [str(member) for each in several for member in each]
        return 5 * len(several) >= len(lists) and 2 * sum(member in alone for member in joined) > len(joined)

    def converter(self, kind: str | None) -> Convert:
        """Reads a cell as `kind`: a feature type, "verdict", "name", or None for whatever the cell looks like."""
        if kind in ("number", "date", "verdict", "vector"):
            return self._strict(kind)
        if self.exported:
            return self._exported_text if kind in ("name", "text") else self._exported_value
        if kind == "name":
            return lambda cell: values.to_text(cell) or None
        if kind == "text":
            return lambda cell: None if len(cell) < 8 and cell.lower() in MISSING else values.to_text(cell)
        if kind == "paths":
            # Not respelled as a set's members are, since two files may differ only in case.
            return lambda cell: None if cell.lower() in MISSING else values.to_members(cell, self._separators())
        if kind in ("set", "sequence"):
            return self._listed(repeats=kind == "sequence")
        return self._category()

    def _strict(self, kind: str) -> Convert:
        decimal, order, unit = self.decimal, self.date_order, self.profile.unit
        readers: dict[str, Convert] = {
            "number": lambda cell: values.to_number(without_unit(cell, unit) if unit else cell, decimal),
            "date": lambda cell: values.to_date(cell, order),
            "verdict": values.parse_verdict,
            "vector": values.to_vector,
        }
        read = readers[kind]
        return lambda cell: None if cell.lower() in _ABSENT else read(cell)

    def _listed(self, *, repeats: bool) -> Convert:
        separators = self._separators()
        counts: Counter[str] = Counter()
        for cell, count in self.profile.spellings.items():
            counts.update({each: count for each in values.to_members(cell, separators) if isinstance(each, str)})
        usual = _usual(counts, self.stored)

        def convert(cell: str) -> Any:
            if cell.lower() in MISSING or cell == "NA":
                return None
            members = values.to_items(cell, separators)
            if cell[0] in (TYPED, "["):
                return members
            spelled = [usual.get(_spelling_key(member), member) for member in members]
            return spelled if repeats else list(dict.fromkeys(spelled))

        return convert

    def _category(self) -> Convert:
        profile = self.profile
        words = {cell.lower() for cell in profile.spellings}
        # A column of nothing but "n" is more likely a code, such as nominal or north, than a no.
        if profile.kinds["flag"] == profile.filled > 0 and words - PLACEHOLDERS != {"n"}:
            return lambda cell: BOOLEANS.get(cell.lower())
        usual = _usual(profile.spellings, self.stored)
        # R writes a missing value as NA, which beside other two-letter codes is Namibia or North America.
        has_codes = any(len(cell) in (2, 3, 4) and cell.isupper() and cell != "NA" for cell in profile.spellings)
        has_lists = profile.kinds["list"] == profile.filled

        def convert(cell: str) -> Any:
            if cell.lower() in MISSING or (cell == "NA" and not has_codes):
                return None
            if has_lists:
                return None if cell.lower() in PLACEHOLDERS else values.to_members(cell)
            if cell[0] == TYPED and cell[1] in "[{":
                return values.json_in(cell)
            return values.to_text(usual.get(_spelling_key(cell), cell) if len(cell) <= 200 else cell)

        return convert

    @staticmethod
    def _exported_text(cell: str) -> str | None:
        return cell.removeprefix("'") if cell else None

    def _exported_value(self, cell: str) -> Any:
        if cell.startswith("'"):
            return cell[1:]
        if (structured := values.json_in(cell)) is not None:
            return structured
        kind, _ = values.classify(cell)
        if kind == "number" or (kind == "code" and cell[0] not in "0+"):
            return values.to_number(cell, self.decimal)
        if kind == "date":
            return cell if cell[:4].isdigit() else values.to_date(cell, self.date_order)
        return None if kind == "missing" else BOOLEANS[cell.lower()] if kind == "flag" else cell


def _spelling_key(text: str) -> str:
    return fold(text).removesuffix(".")


def _usual(spellings: Counter[str], stored: Sequence[str]) -> dict[str, str]:
    """Each value's stored spelling, else its commonest. Single letters keep their case, which matters in codes."""
    usual: dict[str, str] = {}
    for spelling in (*stored, *(each for each, _ in spellings.most_common())):
        if len(spelling) > 1:
            usual.setdefault(_spelling_key(spelling), spelling)
    return usual
