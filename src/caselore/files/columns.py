"""A table's columns: the feature type that the cells of each show, and how they become values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from caselore.cases import literals
from caselore.cases.errors import InputError
from caselore.cases.features import (
    Category,
    Date,
    Feature,
    Number,
    Set,
    feature_from_dict,
    infer_feature,
    is_feature_value,
)
from caselore.cases.features.numeric import HOURS, WORKING_HOURS
from caselore.cases.literals import BOOLEANS, MISSING, Notation, fold, name_key
from caselore.files.values import (
    MAX_LABEL_CHARS,
    NO_DAYS,
    PLACEHOLDERS,
    TYPED,
    Profile,
    classify,
    json_in,
    to_members,
    to_text,
)

# Turns a cell that is not empty into its value, or into None if it means "missing".
Converter = Callable[[str], Any]

_DATE_NAME = re.compile(r"^date\b|(?<!to )\bdate$|^created at$")
_LIST_NAME = re.compile(r"(tags|labels|keywords|categories|skills|topics)$", re.IGNORECASE)
_REMARK_NAME = re.compile(r"^(comments?|attachments?|log work|work notes)$", re.IGNORECASE)
_ABSENT = MISSING | PLACEHOLDERS
_KIND_BY_MEANING = {"version": Category.kind, "label": Category.kind, "date": Date.kind, "list": Set.kind}


@dataclass(kw_only=True)
class Column:
    """One column of a table.

    Attributes:
        header: Its name in the file.
        name: The feature, result or meta key that it fills.
        profile: What its cells look like.
        role: "feature", "ignored", or the field of a case or outcome that it fills.
        decimal: Its decimal mark, if that is known.
        date_order: Its date order, if that is known.
        stored: The labels that the casebook already has for it.
        exported: Whether it is from caselore's own CSV, where every cell says what it is and nothing is guessed.
        is_lenient: Whether a program wrote it, so that an odd cell among numbers or dates is no slip.
        meaning: What its cells are, where their spelling alone would mislead: a "version", which is no amount; a
            "label", which is no list; a "date"; a "list" in braces; or a length of time, in `HOURS` or
            `WORKING_HOURS`.
    """

    header: str
    name: str
    profile: Profile
    role: str = "feature"
    decimal: str | None = None
    date_order: str | None = None
    stored: Sequence[str] = ()
    exported: bool = False
    is_lenient: bool = False
    meaning: str | None = None

    @property
    def is_duration(self) -> bool:
        return self.meaning in (HOURS, WORKING_HOURS)

    def infer_feature(self, kind: str | None) -> Feature:
        """The feature that suits the cells. If the caller named its `kind`, only the settings are inferred."""
        evident = kind or self._evident_kind()
        # An ordinal has no levels yet, and reads its cells as labels.
        convert, sample = self.converter(feature_from_dict(evident) if evident else None), []
        for cell in self.profile.sample:
            with suppress(InputError):  # It is reported with its line when the rows are converted.
                if (value := convert(cell)) is not None:
                    sample.append(value)

        def infer(values: list[Any]) -> Feature:
            feature = infer_feature(self.name, values, kind)
            # The whole column has shown that it is not of dates, even if the sample is.
            is_false_date = feature.kind == Date.kind and not self.exported
            is_identifier = feature.kind == Category.kind and evident == Number.kind and kind is None
            if is_identifier and values and self.decimal != "," and not self.profile.unit:
                return replace(feature, value_type="number")  # type: ignore[call-arg]
            wanted = evident or (Category.kind if is_false_date else feature.kind)
            feature = feature if feature.kind == wanted else infer_feature(self.name, values, wanted)
            if self.is_duration and type(feature) is Number:
                return replace(feature, duration=self.meaning)
            return self._with_spelling(feature, values) if type(feature) is Category else feature

        try:
            return infer(sample)
        except InputError:
            if kind and feature_from_dict(kind).traits.ordered and feature_from_dict(kind).traits.labels:
                raise
            # Where the sample is at odds with itself, its first value sets the type and the odd row is named later.
            return infer(sample[:1])

    def _with_spelling(self, feature: Category, values: list[Any]) -> Category:
        """So that a query can give a label as the file does, or as the number that it looks like."""
        if values and all(type(value) is bool for value in values):
            return replace(feature, value_type="boolean")
        widths = {len(value) if type(value) is str and value.isdecimal() else 0 for value in values}
        if self.profile.kinds["code"] and len(widths) == 1 and (width := widths.pop()) and not self.exported:
            return replace(feature, value_type="0" * width)
        is_numeric = self.profile.kinds["number"] and all(type(value) is str for value in values)
        return replace(feature, value_type="text") if is_numeric and not self.exported else feature

    def numbers_rows(self) -> bool:
        """Whether its cells are whole numbers that never repeat."""
        sample = self.profile.sample
        return all(map(str.isdecimal, sample)) and len(set(sample)) == len(sample)

    def holds_records(self) -> bool:
        """Whether its cells are objects, or lists of objects or of paragraphs, which no feature type compares."""
        values = [json_in(cell) for cell in self.profile.sample if cell[:2] in (f"{TYPED}[", f"{TYPED}{{")]
        items = [item for value in values if isinstance(value, list) for item in value]
        paragraphs = sum(isinstance(item, str) and len(item) > MAX_LABEL_CHARS // 2 for item in items)
        is_remarks = (
            self.is_lenient and bool(items) and (5 * paragraphs > len(items) or bool(_REMARK_NAME.search(self.name)))
        )
        has_objects = any(isinstance(value, dict) and not is_feature_value(value) for value in values)
        return is_remarks or has_objects or any(isinstance(item, list | dict) for item in items)

    def _evident_kind(self) -> str | None:
        """The feature type that the cells' spelling shows, or None where it takes their values to tell."""
        profile, kinds = self.profile, self.profile.kinds
        spelled = {"number": Number.kind, "date": Date.kind}
        if self.exported:
            return next((spelled[kind] for kind in spelled if 0 < kinds[kind] == profile.filled), None)
        if self.meaning:
            return _KIND_BY_MEANING.get(self.meaning, Number.kind)
        if kinds["code"] and not profile.convention("number"):
            return Category.kind if kinds["code"] + kinds["number"] == profile.filled else None
        if self.has_serial_dates():
            return Date.kind
        if profile.unit:
            return Number.kind
        for kind in spelled:
            if profile.is_mostly(kind) and (kinds[kind] == profile.filled or not self.is_lenient):
                return spelled[kind]
        if kinds["list"] == profile.filled:
            return None
        return Set.kind if 2 * kinds["list"] > profile.filled or self.looks_like_set() else None

    def has_foreign_dates(self) -> bool:
        """Whether its cells are dates, and some name their month in a language other than English."""
        if not self.profile.kinds["text"] or self.profile.kinds["number"]:
            return False
        cells = (cell for cell in self.profile.sample if cell.lower() not in PLACEHOLDERS)
        return all(literals.date_order_of(literals.with_english_month(cell)) is not None for cell in cells)

    def has_serial_dates(self) -> bool:
        """Whether it is named like a date, and holds the day counts that a spreadsheet keeps dates as."""
        sample = self.profile.sample
        is_named = bool(sample and _DATE_NAME.search(name_key(self.name)))
        return is_named and all(literals.is_serial_date(cell.removeprefix(TYPED)) for cell in sample)

    def unix_times(self) -> list[str]:
        """Its cells in ISO 8601, if each could be a Unix time."""
        cells = [cell.removeprefix(TYPED) for cell in self.profile.sample if cell.lower() not in PLACEHOLDERS]
        times = list(takewhile(bool, (literals.read_unix_time(cell) or "" for cell in cells)))
        return times if len(times) == len(cells) else []

    def _separators(self) -> str:
        return "".join(mark for mark in ";|" if any(mark in cell for cell in self.profile.sample)) or ","

    def looks_like_set(self) -> bool:
        """Whether its cells are lists of short labels between separators."""
        separators = self._separators()
        lists = [to_members(cell, separators) for cell in self.profile.sample]
        members = [str(member) for items in lists for member in items]
        # Prose has commas too.
        if not members or 10 * sum(len(member.split()) > 4 for member in members) > len(members):
            return False
        if _LIST_NAME.search(self.name):
            return True
        several = [items for items in lists if len(items) > 1]
        if separators != ",":
            return 10 * len(several) >= len(lists)
        # "Egypt, Cairo" is one value. Members of a set come in varying numbers and turn up alone too.
        alone = {str(items[0]) for items in lists if len(items) == 1}
        joined = [str(member) for items in several for member in items]
        return 5 * len(several) >= len(lists) and 2 * sum(member in alone for member in joined) > len(joined)

    def converter(self, feature: Feature | None) -> Converter:
        """Reads cells as values of `feature`, or with None as whatever they look like."""
        if feature is None:
            return self._exported_value if self.exported else self._label_converter()
        traits = feature.traits
        has_parser = traits.numeric or type(feature).from_text is not Feature.from_text
        if traits.text:
            return self.text_converter()
        if traits.listed and not self.exported:
            return self._list_converter(feature)
        if feature._allowed_labels or (has_parser and not traits.labels and not traits.listed):
            return self._parsing_converter(feature)
        convert = self.converter(None)
        return lambda cell: feature._as_stored(convert(cell))

    def meta_converter(self, kind: str | None) -> Converter:
        """Reads cells as the type that the caller named or that all of them show, and otherwise as labels."""
        evident = self._evident_kind()
        is_mixed = evident in (Number.kind, Date.kind) and self.profile.kinds[evident] < self.profile.filled
        kind = kind or (None if is_mixed else evident)
        return self.converter(feature_from_dict(kind) if kind else None)

    def name_converter(self) -> Converter:
        """Reads cells as ids or keys, of which none means "missing"."""
        return self._exported_text if self.exported else lambda cell: to_text(cell) or None

    def text_converter(self) -> Converter:
        if self.exported:
            return self._exported_text
        return lambda cell: None if len(cell) < 8 and cell.lower() in MISSING else to_text(cell.removeprefix(NO_DAYS))

    @staticmethod
    def to_verdict(cell: str) -> bool | float | None:
        return None if cell.lower() in _ABSENT else literals.parse_verdict(cell.removeprefix(TYPED))

    def _parsing_converter(self, feature: Feature) -> Converter:
        notation, json_notation = Notation(self.decimal, self.date_order), Notation(".", self.date_order)
        traits, labels = feature.traits, {fold(str(label)) for label in feature._allowed_labels}
        unit, is_duration = self.profile.unit if traits.numeric else None, self.is_duration and traits.numeric

        def convert(cell: str) -> Any:
            cell = cell.removeprefix("'") if self.exported else cell
            if not cell or (cell.lower() in _ABSENT and fold(cell) not in labels):
                return None
            if is_duration and (hours := literals.read_hours(cell, working=self.meaning == WORKING_HOURS)) is not None:
                return hours
            if cell[0] == TYPED:
                return feature.from_text(cell[1:], json_notation)
            if unit and (quantity := literals.split_unit(cell))[1] == unit:
                return feature.from_text(quantity[0], notation)
            return feature.from_text(cell, notation)

        return convert

    def _list_converter(self, feature: Feature) -> Converter:
        notation, traits = Notation(separators=self._separators()), feature.traits
        counts: Counter[str] = Counter()
        for cell, count in self.profile.spellings.items():
            counts.update({item: count for item in to_members(cell, notation.separators) if isinstance(item, str)})
        usual = usual_spellings(counts, self.stored)

        def convert(cell: str) -> Any:
            if cell.lower() in MISSING or (cell == "NA" and traits.labels):
                return None
            if self.meaning == "list" and (braced := literals.read_braced_list(cell)) is not None:
                return braced
            items = feature.from_text(to_text(cell), notation)
            if not traits.labels or cell[0] in (TYPED, "[") or type(items) is not list:
                return items
            spelled = [usual.get(spelling_key(item), item) if type(item) is str else item for item in items]
            return list(dict.fromkeys(spelled)) if traits.members else spelled

        return convert

    def _label_converter(self) -> Converter:
        profile = self.profile
        words = {cell.lower() for cell in profile.spellings}
        # A column of nothing but "n" is more likely a code, such as nominal or north, than a no.
        if profile.kinds["flag"] == profile.filled > 0 and words - PLACEHOLDERS != {"n"}:
            return lambda cell: BOOLEANS.get(cell.lower())
        usual = usual_spellings(profile.spellings, self.stored)
        # R writes a missing value as NA, which beside other two-letter codes is Namibia or North America.
        has_codes = any(len(cell) in (2, 3, 4) and cell.isupper() and cell != "NA" for cell in profile.spellings)
        has_lists = profile.kinds["list"] == profile.filled

        def convert(cell: str) -> Any:
            if cell.lower() in MISSING or (cell == "NA" and not has_codes):
                return None
            if has_lists:
                return None if cell.lower() in PLACEHOLDERS else to_members(cell)
            if cell[0] == TYPED and cell[1] in "[{":
                return json_in(cell)
            # As a label, a sheet's length of time is spelled as Python spells it.
            cell = cell.removeprefix(NO_DAYS)
            return to_text(usual.get(spelling_key(cell), cell) if len(cell) <= MAX_LABEL_CHARS else cell)

        return convert

    @staticmethod
    def _exported_text(cell: str) -> str | None:
        return cell.removeprefix("'") if cell else None

    def _exported_value(self, cell: str) -> Any:
        if cell.startswith("'"):
            return cell[1:]
        if (structured := json_in(cell)) is not None:
            return structured
        kind, _ = classify(cell)
        if kind == "number" or (kind == "code" and cell[0] not in "0+"):
            return literals.parse_number(cell, self.decimal)
        if kind == "date":
            return cell if cell[:4].isdigit() else literals.parse_date(cell, self.date_order)
        if kind == "flag":
            return BOOLEANS[cell.lower()]
        return None if kind == "missing" else cell


def spelling_key(text: str) -> str:
    return fold(text).removesuffix(".")


def usual_spellings(counts: Counter[str], stored: Sequence[str]) -> dict[str, str]:
    """Each label's stored spelling, else its commonest. Single letters keep their case, which matters in codes."""
    usual: dict[str, str] = {}
    for spelling in (*stored, *(spelling for spelling, _ in counts.most_common())):
        if len(spelling) > 1:
            usual.setdefault(spelling_key(spelling), spelling)
    return usual
