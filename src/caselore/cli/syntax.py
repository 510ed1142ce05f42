"""The command line's own syntax: problem text among NAME=VALUE words, `--where` tests, and lists of pairs.

This module only splits words and checks their names. Each value is read by `caselore.cases.parser`, as on every
interface.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from caselore import admin
from caselore.casebook import Casebook
from caselore.cases import filters, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Number
from caselore.cases.parser import BOOLEANS, Parser, name_key, parse_value, stored_name
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import Argument, Option, UsageError

Words = Annotated[list[str] | None, Argument(help="The problem text, and features as NAME=VALUE.")]
Where = Annotated[
    list[str] | None,
    Option("--where", "-w", metavar="TEST", help="Only cases with rooms>=2, trade=a|b, meta.x!=y, or JSON."),
]

# These prefixes say that a name is meant to be new, though it resembles a stored one.
_NEW_FEATURE, _NEW_RESULT = "feature.", "result."
# The `difflib` ratio from which a new name counts as a slip. Results have short names, where one swap costs more.
_FEATURE_SLIP, _RESULT_SLIP = 0.8, 0.75
_OPERATORS = {">=": "gte", "<=": "lte", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_TEST = re.compile(rf"([^<>=!]+)({'|'.join(_OPERATORS)})(?![<>=])(.*)", re.DOTALL)
_BUILT_IN_FIELDS = ("id", "status", "created_at", *filters.TRACK_RECORD)


class _WithHiddenCases:
    """A casebook for `Parser`, whose values include those of retired and superseded cases."""

    def __init__(self, book: Casebook) -> None:
        self._book = book
        self.schema, self.state = book.schema, book.state

    def values(self, feature: str) -> dict[Any, int]:
        return admin.values(self._book, feature, hidden=True)


class WordReader:
    """Reads typed words for one casebook, whose names and spellings they may match loosely.

    Args:
        book: The casebook.
        hidden: Whether the words may also be about cases that are now retired or superseded.
    """

    def __init__(self, book: Casebook, *, hidden: bool = False) -> None:
        self.parser = Parser(_WithHiddenCases(book) if hidden else book)
        self._book = book
        schema = book.schema
        self._features, self._names = schema.features, [*schema.features, *schema.aliases]

    def problem_and_features(
        self, words: Iterable[str] | None, *, allow_new: bool = False
    ) -> tuple[str | None, dict[str, Any]]:
        """Split words into problem text and features. With `allow_new`, a name unlike any stored one is a feature."""
        prose: list[str] = []
        features: dict[str, Any] = {}
        for word in words or ():
            typed, equals, value = word.partition("=")
            typed = typed.strip()
            name = stored_name(typed.removeprefix(_NEW_FEATURE), self._names) if equals else None
            if equals and name is None:
                self._refuse_result(typed)
            if equals and typed.lower() == PROBLEM:
                prose.append(value)
            elif not equals or (name is None and self._is_prose(typed)):
                prose.append(word)
            elif (name or typed) in features:
                raise UsageError(f"{quote(name or typed)} is given twice. For a set, write {typed}=a,b")
            elif name is not None:
                features[name] = self._feature_value(name, value)
            elif allow_new and (typed.startswith(_NEW_FEATURE) or not _resembles(typed, self._features)):
                features[typed.removeprefix(_NEW_FEATURE)] = guess_value(value) if value else None
            else:
                way_out = (
                    f"To add it, write {_NEW_FEATURE}{typed}=…" if allow_new else 'For problem text, write problem="…"'
                )
                raise InputError(
                    f'Casebook "{self._book.name}" has no feature {quote(typed)}. '
                    f"{did_you_mean(typed, self._features)} {way_out}"
                )
        return " ".join(prose) if prose else None, features

    def feature_name(self, typed: str) -> str:
        """The stored name of a feature, or `typed` itself if there is none."""
        return stored_name(typed, self._names) or typed

    def where(self, tests: Iterable[str] | None) -> dict[str, Any]:
        """The library's filter for tests that must all hold, each such as `rooms>=2` or in JSON."""
        where: dict[str, dict[str, Any]] = {}
        for test in tests or ():
            conditions = _json_test(test) if test.lstrip().startswith("{") else self._text_test(test)
            for name, condition in conditions.items():
                if name not in self._features and name not in _BUILT_IN_FIELDS:
                    self._refuse_result(name)
                _add_condition(where.setdefault(name, {}), name, condition)
        return where

    def results(self, words: Iterable[str] | None) -> dict[str, Any]:
        """The numbers of `--result NAME=N`. A new name that resembles a stored one is refused as a slip."""
        known, results = self._book.results, {}
        for typed, text in parse_pairs(words, "--result").items():
            name = stored_name(typed.removeprefix(_NEW_RESULT), known)
            if name is None and not typed.startswith(_NEW_RESULT) and _resembles(typed, known, _RESULT_SLIP):
                raise InputError(
                    f"There is no result {quote(typed)}. {did_you_mean(typed, known)} "
                    f"To add it, write --result {_NEW_RESULT}{typed}=…"
                )
            name = name or typed.removeprefix(_NEW_RESULT)
            try:
                results[name] = self.parser.result(name, text)
            except InputError as error:
                raise InputError(f"--result {quote(name)}: {error}") from None
        return results

    def costs(self, words: Iterable[str] | None) -> dict[str, float]:
        """The weights of `--cost NAME=N`, each under the stored name of its result."""
        known, costs = self._book.results, {}
        for typed, weight in parse_numbers(words, "--cost").items():
            name = stored_name(typed, known) or typed
            if weight is None:
                raise UsageError(f"--cost {quote(name)} needs a weight, as in {name}=0.01")
            if name not in known and stored_name(name, self._features):
                raise InputError(
                    f"{quote(name)} is a feature, and --cost weighs results. Read its column with --result instead."
                )
            costs[name] = weight
        return costs

    def quantity_name(self, typed: str) -> str:
        """The stored name of something that can be estimated: a result or a numeric feature."""
        known = [*self._book.results, *(name for name, feature in self._features.items() if feature.traits.numeric)]
        if (name := stored_name(typed, known) or stored_name(typed.removeprefix(_NEW_RESULT), known)) is None:
            raise InputError(f"There is no result or numeric feature {quote(typed)}. {did_you_mean(typed, known)}")
        return name

    def _feature_value(self, name: str, text: str) -> Any:
        try:
            return self.parser.value(name, text)
        except InputError as error:
            raise InputError(f"Feature {quote(name)}: {error}") from None

    def _is_prose(self, before_equals: str) -> bool:
        """Whether a word with "=" in it is text, such as "fails when x=1", and not a misspelt feature."""
        is_one_word = len(before_equals.split()) == 1 and not set(before_equals) & set("?<>!")
        return not is_one_word and not _resembles(before_equals, self._features)

    def _refuse_result(self, typed: str) -> None:
        for name in self._book.results:
            if name_key(name) == name_key(typed.removeprefix(_NEW_RESULT)):
                raise InputError(
                    f"{quote(name)} is a result, not a feature, so cases are not matched or filtered by it. "
                    "calibrate estimates it, and --result records it."
                )

    def _text_test(self, test: str) -> dict[str, Any]:
        if not (found := _TEST.fullmatch(test)):
            raise UsageError(f"--where {quote(test)} is not a test such as 'rooms>=2'. Use = != < <= > >=, in quotes.")
        name, operator, text = self.feature_name(found[1].strip()), _OPERATORS[found[2]], found[3].strip()
        alternatives = [text] if text.startswith('"') else text.split("|")
        try:
            operands = [self.parser.operand(name, operator, each.strip()) if each else None for each in alternatives]
        except InputError as error:
            raise InputError(f"Filter on {quote(name)}: {error}") from None
        if text and self.parser.has_members(name):
            if operator != "eq":
                raise UsageError(f"{quote(name)} is a set. Test for members with {name}=a, {name}=a,b or {name}=a|b")
            members = [member for operand in operands for member in operand or ()]
            return {name: {"any" if len(operands) > 1 else "all": members}}
        if len(operands) == 1:
            return {name: {operator: operands[0]}}
        if operator != "eq":
            raise UsageError(f"--where {quote(test)}: alternatives go only with =.")
        return {name: {"in": operands}}


def _json_test(test: str) -> dict[str, Any]:
    if not isinstance(conditions := json_or_text(test), dict):
        raise UsageError(f'--where {quote(test)} is not valid JSON. An example: {{"rooms": {{"gte": 2}}}}')
    return conditions


def _add_condition(operands: dict[str, Any], name: str, condition: Any) -> None:
    """Add to the operands, by operator, that earlier tests gave for `name`. Required members add up."""
    for operator, value in (condition if isinstance(condition, dict) else {"eq": condition}).items():
        if operator == "all" and isinstance(value, list) and isinstance(operands.get("all"), list):
            operands["all"] += value
        elif operands.setdefault(operator, value) != value:
            raise UsageError(f"--where tests {quote(name)} twice in the same way. For either value, write a|b")


def _resembles(name: str, known: Iterable[str], cutoff: float = _FEATURE_SLIP) -> bool:
    from difflib import get_close_matches

    # Cut short, since the "name" may be a long problem text, and the comparison is quadratic.
    return bool(get_close_matches(name_key(name[:200]), map(name_key, known), n=1, cutoff=cutoff))


def parse_pairs(words: Iterable[str] | None, flag: str) -> dict[str, str]:
    """The text of each NAME=VALUE word that was given to `flag`."""
    pairs = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not (equals and name.strip()):
            raise UsageError(f"{flag} takes NAME=VALUE, not {quote(word)}.")
        pairs[name.strip()] = value
    return pairs


def parse_numbers(words: Iterable[str] | None, flag: str) -> dict[str, Any]:
    """The number of each NAME=N word that was given to `flag`, or None where it is left out."""
    numbers = {}
    for name, text in parse_pairs(words, flag).items():
        try:
            numbers[name] = parse_value(text, Number())
        except InputError as error:
            raise InputError(f"{flag} {quote(name)}: {error}") from None
    return numbers


def json_or_text(text: str) -> Any:
    """The value that `text` spells in JSON, or else the text itself."""
    try:
        return validation.decode_json(validation.text(text, "The value"))
    except (ValueError, RecursionError):
        return text


def guess_value(text: str) -> Any:
    """A value whose type nothing declares. A lone "y" or "n" stays text.

    >>> [guess_value(text) for text in ("2", "007", "yes", '["a"]', "north")]
    [2, '007', True, ['a'], 'north']
    """
    return BOOLEANS[text.lower()] if len(text) > 1 and text.lower() in BOOLEANS else json_or_text(text)
