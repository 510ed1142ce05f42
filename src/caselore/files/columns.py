"""A table's columns: the role of each, the feature type that its cells show, and how they become values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from caselore.cases import literals
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import Category, Date, Feature, Number, Set, feature_from_dict, infer_feature
from caselore.cases.literals import BOOLEANS, MISSING, Notation, fold, name_key
from caselore.files.options import SINGLE_ROLES, Options, find_column, role_argument
from caselore.files.streams import Stream
from caselore.files.values import MAX_LABEL_CHARS, PLACEHOLDERS, TYPED, Profile, classify, json_in, to_members, to_text

# Turns a cell that is not empty into its value, or into None if it means "missing".
Converter = Callable[[str], Any]

# The fields of an outcome that only caselore's own CSV has columns for.
OUTCOME_FIELDS = ("note", "key", "at", "exception")
# And those of a case.
CASE_FIELDS = ("plan", "status", "reason", "superseded_by", "status_at")

_ROLE_BY_NAME = {name: name for name in ("id", "problem", "solution", "agent", "success")} | {"created at": "date"}
_ROLE_BY_PREFIX = {"result.": "result", "meta.": "meta", "feature.": "feature"}
_EXPORTED_ROLES = {f"case.{name}": name for name in CASE_FIELDS} | {f"outcome.{name}": name for name in OUTCOME_FIELDS}
_PROBLEM_NAME = re.compile(r"(\w+ )?(description|title|summary)|desc|subject")
_DATE_NAME = re.compile(r"^date\b|(?<!to )\bdate$|^created at$")
_LIST_NAME = re.compile(r"(tags|labels|keywords|categories|skills|topics)$", re.IGNORECASE)
_ABSENT = MISSING | PLACEHOLDERS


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
    """

    header: str
    name: str
    profile: Profile
    role: str = "feature"
    decimal: str | None = None
    date_order: str | None = None
    stored: Sequence[str] = ()
    exported: bool = False

    def infer_feature(self, kind: str | None) -> Feature:
        """The feature that suits the cells. If the caller named its `kind`, only the settings are inferred."""
        evident = kind or self._evident_kind()
        convert, sample = self.converter(feature_from_dict(evident) if evident else None), []
        for cell in self.profile.sample:
            with suppress(InputError):  # It is reported with its line when the rows are converted.
                if (value := convert(cell)) is not None:
                    sample.append(value)

        def infer(values: list[Any]) -> Feature:
            feature = infer_feature(self.name, values, kind)
            # The whole column has shown that it is not of dates, even if the sample is.
            is_false_date = feature.kind == Date.kind and not self.exported
            wanted = evident or (Category.kind if is_false_date else feature.kind)
            return feature if feature.kind == wanted else infer_feature(self.name, values, wanted)

        try:
            return infer(sample)
        except InputError:
            # Where the sample is at odds with itself, its first value sets the type and the odd row is named later.
            return infer(sample[:1])

    def _evident_kind(self) -> str | None:
        """The feature type that the cells' spelling shows, or None where it takes their values to tell."""
        profile, kinds = self.profile, self.profile.kinds
        spelled = {"number": Number.kind, "date": Date.kind}
        if self.exported:
            return next((spelled[kind] for kind in spelled if 0 < kinds[kind] == profile.filled), None)
        if kinds["code"] and not profile.convention("number"):
            return Category.kind if kinds["code"] + kinds["number"] == profile.filled else None
        if self.has_serial_dates():
            return Date.kind
        if profile.unit:
            return Number.kind
        for kind in spelled:
            if profile.is_mostly(kind):
                return spelled[kind]
        if kinds["list"] == profile.filled:
            return None
        return Set.kind if 2 * kinds["list"] > profile.filled or self._looks_like_set() else None

    def has_serial_dates(self) -> bool:
        """Whether it is named like a date, and holds the day counts that a spreadsheet keeps dates as."""
        sample = self.profile.sample
        is_named = bool(sample and _DATE_NAME.search(name_key(self.name)))
        return is_named and all(literals.is_serial_date(cell.removeprefix(TYPED)) for cell in sample)

    def _separators(self) -> str:
        return "".join(mark for mark in ";|" if any(mark in cell for cell in self.profile.sample)) or ","

    def _looks_like_set(self) -> bool:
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
        if has_parser and not traits.labels and not traits.listed:
            return self._parsing_converter(feature)
        return self.converter(None)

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
        return lambda cell: None if len(cell) < 8 and cell.lower() in MISSING else to_text(cell)

    @staticmethod
    def to_verdict(cell: str) -> bool | float | None:
        return None if cell.lower() in _ABSENT else literals.parse_verdict(cell.removeprefix(TYPED))

    def _parsing_converter(self, feature: Feature) -> Converter:
        notation, json_notation = Notation(self.decimal, self.date_order), Notation(".", self.date_order)
        unit = self.profile.unit if feature.traits.numeric else None

        def convert(cell: str) -> Any:
            if cell.lower() in _ABSENT:
                return None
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
        usual = _usual_spellings(counts, self.stored)

        def convert(cell: str) -> Any:
            if cell.lower() in MISSING or (cell == "NA" and traits.labels):
                return None
            items = feature.from_text(to_text(cell), notation)
            if not traits.labels or cell[0] in (TYPED, "[") or type(items) is not list:
                return items
            spelled = [usual.get(_spelling_key(item), item) if type(item) is str else item for item in items]
            return list(dict.fromkeys(spelled)) if traits.members else spelled

        return convert

    def _label_converter(self) -> Converter:
        profile = self.profile
        words = {cell.lower() for cell in profile.spellings}
        # A column of nothing but "n" is more likely a code, such as nominal or north, than a no.
        if profile.kinds["flag"] == profile.filled > 0 and words - PLACEHOLDERS != {"n"}:
            return lambda cell: BOOLEANS.get(cell.lower())
        usual = _usual_spellings(profile.spellings, self.stored)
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
            return to_text(usual.get(_spelling_key(cell), cell) if len(cell) <= MAX_LABEL_CHARS else cell)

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


def _spelling_key(text: str) -> str:
    return fold(text).removesuffix(".")


def _usual_spellings(counts: Counter[str], stored: Sequence[str]) -> dict[str, str]:
    """Each label's stored spelling, else its commonest. Single letters keep their case, which matters in codes."""
    usual: dict[str, str] = {}
    for spelling in (*stored, *(spelling for spelling, _ in counts.most_common())):
        if len(spelling) > 1:
            usual.setdefault(_spelling_key(spelling), spelling)
    return usual


def feature_header(name: str) -> str:
    """The header under which a feature is read back as that feature, and not given a role."""
    key = name_key(name)
    looks_like_role = key in _ROLE_BY_NAME or name in _EXPORTED_ROLES or key.startswith(tuple(_ROLE_BY_PREFIX))
    return f"feature.{name}" if looks_like_role else name


def assign_named_roles(columns: list[Column], options: Options, stream: Stream) -> None:
    """Give each column the role that its prefix, the caller or an earlier import names."""
    by_header = {column.header: column for column in columns}
    for column in columns:
        for prefix, role in _ROLE_BY_PREFIX.items():
            if column.header.lower().startswith(prefix) and column.header[len(prefix) :].strip():
                column.role, column.name = role, column.header[len(prefix) :]
        if column.exported and column.header in _EXPORTED_ROLES:
            column.role = _EXPORTED_ROLES[column.header]
    named: dict[str, str] = {}
    for role, name in options.roles:
        column = by_header[find_column(name, by_header, role_argument(role), stream)]
        if (other := named.setdefault(column.header, role)) != role:
            message = Message("it is given to both ", role_argument(other), " and ", role_argument(role), ".")
            raise stream.error(message, column=column.header)
        column.role = "ignored" if role == "ignore" else role
    unnamed = [column for column in columns if column.header not in named]
    _assign_known_roles(unnamed, set(named.values()), options, stream)


def _assign_known_roles(columns: list[Column], taken: set[str], options: Options, stream: Stream) -> None:
    known = {name_key(name): role for name, role in options.known_roles.items()}
    features = _feature_keys(options)
    reused: list[str | Argument] = []
    for column in columns:
        role = known.get(key := name_key(column.header))
        if role is None or column.exported or key in features or (role in SINGLE_ROLES and role in taken):
            continue
        column.role = "ignored" if role == "ignore" else role
        taken.add(role)
        reused += [" ", role_argument(role, column.header)]
    if reused:
        stream.note(Message("As the casebook has them, took", *reused, "."))


def _feature_keys(options: Options) -> set[str]:
    """The keys of the names that the caller or the casebook treats as features."""
    return {name_key(name) for name in (*options.types, *options.weights, *options.declared_features())}


def guess_roles(columns: list[Column], options: Options) -> dict[str, Column]:
    """For each role that is still free, the column whose name suggests it."""
    taken, features = {column.role for column in columns}, _feature_keys(options) - {"problem"}
    free = [column for column in columns if column.role == "feature"]
    guesses = {
        role: column
        for column in free
        if (role := _ROLE_BY_NAME.get(name_key(column.header)))
        and role not in taken
        and (column.exported or name_key(column.header) not in features)
    }
    texts = [column for column in free if _PROBLEM_NAME.fullmatch(name_key(column.header))]
    if len(texts) == 1 and "problem" not in {*taken, *guesses}:
        (text,) = texts
        if not text.exported and text.name == text.header and name_key(text.header) not in features:
            guesses["problem"] = text
    return guesses


def assign_guessed_roles(guesses: dict[str, Column], stream: Stream) -> None:
    """Give each column its guessed role, if its values fit that."""
    assigned = []
    for role, column in guesses.items():
        if column.exported or _fits_role(column, role):
            column.role = role
            assigned.append(f"{quote(column.header)} as the {role}")
        elif name_key(column.header) in _ROLE_BY_NAME:
            reason = f"Column {quote(column.header)} is a feature, because not all of it reads as a {role}."
            stream.note(Message(reason, " Pass ", role_argument(role), " to see which row does not."))
    if assigned:
        stream.note(f"Going by their names, took {', '.join(assigned)}.")


def _fits_role(column: Column, role: str) -> bool:
    profile = column.profile
    if role == "date":
        return profile.is_mostly("date") or column.has_serial_dates() or not profile.filled
    if role == "problem" and name_key(column.header) != role:
        # A title of single words, such as Mr and Dr, is a category.
        return profile.is_mostly("text") and any(" " in cell or not cell.isascii() for cell in profile.sample)
    if role != "success":
        return True
    # A few cells that do not fit are slips, to be reported with their lines rather than hidden in a feature.
    misfits = 0
    for cell in profile.sample:
        try:
            column.to_verdict(cell)
        except InputError:
            misfits += 1
    return 10 * misfits <= len(profile.sample)
