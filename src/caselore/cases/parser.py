"""Typed text as feature values, filter values and names, read one way on every interface."""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, Protocol

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features import Category, Feature, Number
from caselore.cases.filters import LIST_OPERATORS, ORDERINGS, TRACK_RECORD
from caselore.cases.literals import (
    BOOLEANS,
    MISSING,
    Notation,
    fold,
    is_code,
    match_spellings,
    name_key,
    parse_verdict,
    read_number,
    split_unit,
)
from caselore.cases.schema import META_PREFIX, Schema

__all__ = [
    "BOOLEANS",
    "Parser",
    "check_units",
    "fold",
    "members",
    "name_key",
    "parse_value",
    "parse_verdict",
    "recall_import",
    "remember_import",
    "stored_name",
]

_AGENT, _ACTION = "case.agent", "case.action"
# The key of a casebook's state under which imports keep the roles of columns and the units of numbers.
_IMPORT_STATE = "import"


class Book(Protocol):
    """What the parser asks of a casebook."""

    @property
    def schema(self) -> Schema: ...

    @property
    def state(self) -> MutableMapping[str, Any]: ...

    def values(self, feature: str, /) -> Mapping[Any, int]: ...


class Parser:
    """Reads what a person or a model wrote as a casebook stores it, so that "Acme" finds "acme".

    Make one for each command or request: it asks the casebook for a feature's labels once, when it first needs them.
    """

    def __init__(self, book: Book) -> None:
        schema = book.schema
        self._book, self._features, self._aliases = book, schema.features, schema.aliases
        self._labels: dict[str, list[Any]] = {}

    def value(self, name: str, text: str) -> Any:
        """The value of the feature `name` that `text` means, or None for a missing one."""
        name = self._aliases.get(name, name)
        if (feature := self._features.get(name)) is None:
            return text
        if feature.traits.numeric:
            text = self._strip_unit(name, text)
        return parse_value(text, feature, self.choices(name))

    def operand(self, name: str, operator: str, text: str) -> Any:
        """The value that `text` means in a filter on a feature, on `meta.<key>` or on a case's own field."""
        name = self._aliases.get(name, name)
        if name in self._features:
            return self.value(name, text)
        if name.startswith(META_PREFIX):
            if operator in ORDERINGS and not is_code(text) and (number := read_number(text, ".")) is not None:
                return number
            return parse_value(text, Category(), self.choices(name))
        return parse_value(text, Number()) if name.removeprefix("case.") in TRACK_RECORD else text

    def has_members(self, name: str) -> bool:
        """Whether filters on `name` ask for members, so that several of them add up."""
        return name in self._features and self._features[name].traits.members

    def result(self, name: str, text: str) -> Any:
        """The number that `text` means for the result `name`, or None for a missing one."""
        return parse_value(self._strip_unit(name, text), Number())

    def agent(self, text: str) -> str:
        """The stored spelling of an agent's name, or `text` if no agent has it."""
        return self._name(_AGENT, text)

    def action(self, text: str) -> str:
        """The stored spelling of a step's action, or `text` if no step has it."""
        return self._name(_ACTION, text)

    def agents(self, texts: Iterable[str] | None) -> list[str] | None:
        return None if texts is None else list(map(self.agent, texts))

    def actions(self, texts: Iterable[str] | None) -> list[str] | None:
        return None if texts is None else list(map(self.action, texts))

    def features(self, features: Any) -> Any:
        """Feature values from JSON, with labels in their stored spelling, and text read where no text belongs.

        Anything else passes unchanged, for the casebook to accept or refuse.
        """
        if not isinstance(features, Mapping):
            return features
        return {name: self._json_value(name, value) for name, value in features.items()}

    def where(self, where: Any) -> Any:
        """Filters from JSON, with their values read as `features` reads them."""
        if not isinstance(where, Mapping):
            return where
        return {
            name: {operator: self._json_operand(name, operator, operand) for operator, operand in test.items()}
            if isinstance(test, Mapping)
            else self._json_operand(name, "eq", test)
            for name, test in where.items()
        }

    def choices(self, name: str) -> list[Any]:
        """The labels that are stored for a feature or for `meta.<key>`, commonest first. Other types have none."""
        if name not in self._labels:
            feature = self._features.get(name)
            has_labels = feature.traits.labels if feature else name.startswith(META_PREFIX) or name in (_AGENT, _ACTION)
            listed = feature._allowed_labels if feature else ()
            self._labels[name] = list(listed or (self._book.values(name) if has_labels else ()))
        return self._labels[name]

    def spellings(self) -> dict[str, list[Any]]:
        """The stored labels of each feature that has labels, as `caselore.files.read` takes them."""
        return {name: self.choices(name) for name, feature in self._features.items() if feature.traits.labels}

    def _name(self, kind: str, text: str) -> str:
        return str(match_spellings([text], self.choices(kind))[0])

    def _strip_unit(self, name: str, text: str) -> str:
        """`text` without its unit, if that is the one that `name` was imported in or is named for."""
        number, unit = split_unit(text.strip())
        if not unit:
            return text
        check_units(self._book, {name: unit})
        is_in_name = {unit, f"{unit}s"} & set(name_key(name).split())
        return number if is_in_name or name in recall_import(self._book, "units") else text

    def _json_value(self, name: str, value: Any) -> Any:
        feature = self._features.get(name)
        if feature is None:
            return value
        if isinstance(value, str) and not _accepts(feature, value):
            try:
                return self.value(name, value)
            except InputError as error:
                raise InputError(f"Feature {quote(name)}: {error}") from None
        return self._respell(name, value)

    def _json_operand(self, name: str, operator: str, operand: Any) -> Any:
        feature = self._features.get(name)
        if feature is None or feature.traits.labels or feature.traits.listed:
            # A bound such as "M" is compared as it is written, whether or not a case has it.
            return operand if operator in ORDERINGS else self._respell(name, operand)
        if operator in LIST_OPERATORS and isinstance(operand, list):
            return [self._json_value(name, value) for value in operand]
        return self._json_value(name, operand)

    def _respell(self, name: str, value: Any) -> Any:
        if name in (_AGENT, _ACTION):
            return value
        if isinstance(value, str):
            return match_spellings([value], self.choices(name))[0]
        if isinstance(value, list) and any(isinstance(item, str) for item in value):
            return match_spellings(value, self.choices(name))
        return value


def _accepts(feature: Feature, value: Any) -> bool:
    try:
        feature.check(value)
    except (ValueError, TypeError):
        return False
    return True


def parse_value(text: str, feature: Feature, stored: Iterable[Any] = ()) -> Any:
    """One value of `feature` as a person types it, or None for a missing one.

    The `stored` labels settle spelling and type: with them "Plumbing" finds "plumbing", and "2" the number 2.

    >>> from caselore.cases.features import Set
    >>> parse_value("£1,250.50", Number()), parse_value("leak, urgent", Set())
    (1250.5, ['leak', 'urgent'])
    """
    text, labels = validation.text(text, "The value").replace("\0", "").strip(), list(stored)
    means_missing = text.lower() in MISSING and not feature.traits.text and text not in labels
    if not text or means_missing:
        return None
    try:
        return feature.from_text(text, Notation(stored=labels))
    except InputError:
        raise
    except ValueError as error:  # From a type of the user's own.
        raise InputError(str(error)) from None


def stored_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that differs from `name` at most in case and in how its words are joined."""
    names = list(known)
    if name in names:
        return name
    letters = name_key(name).replace(" ", "")
    return next((other for other in names if name_key(other).replace(" ", "") == letters), None)


def members(value: Any) -> list[Any]:
    """The labels in a stored value, be it one or a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str | int | float)]


def recall_import(book: Book, part: str) -> dict[str, str]:
    """What earlier imports kept of their columns' "roles" or their numbers' "units"."""
    # The state is open to anyone, so its shape cannot be relied on.
    kept = book.state.get(_IMPORT_STATE)
    found = kept.get(part) if isinstance(kept, dict) else None
    return {name: text for name, text in found.items() if isinstance(text, str)} if isinstance(found, dict) else {}


def remember_import(book: Book, **parts: Mapping[str, str]) -> None:
    """Add an import's `roles` and `units` to those that the casebook keeps."""
    before = {part: recall_import(book, part) for part in parts}
    after = {part: before[part] | dict(new) for part, new in parts.items()}
    if after != before:
        book.state[_IMPORT_STATE] = after


def check_units(book: Book, units: Mapping[str, str]) -> None:
    """Refuse a unit other than the one that a feature or result was imported in."""
    for name, stored in recall_import(book, "units").items():
        if units.get(name, stored) != stored:
            raise InputError(f"{quote(name)} is stored in {stored}, not {units[name]}. Units are not converted.")
