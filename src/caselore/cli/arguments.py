"""Parses typed arguments: problem text, NAME=VALUE pairs and filters."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

import typer

from caselore.casebook import Casebook
from caselore.cases import filters, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Feature, Number
from caselore.cases.literals import split_unit
from caselore.cases.parser import BOOLEANS, fold, has_members, members, name_key, operand, parse_value, parse_verdict
from caselore.cases.results import Entry
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import UsageError

_KEY = "import"


def recall(book: Casebook, part: str) -> dict[str, str]:
    # The state is open to anyone, so its shape cannot be relied on.
    kept = book.state.get(_KEY)
    found = kept.get(part) if isinstance(kept, dict) else None
    return {name: each for name, each in found.items() if isinstance(each, str)} if isinstance(found, dict) else {}


def remember(book: Casebook, **parts: Mapping[str, str]) -> None:
    before = {part: recall(book, part) for part in parts}
    after = {part: before[part] | dict(given) for part, given in parts.items()}
    if after != before:
        book.state[_KEY] = after


def check_units(book: Casebook, units: Mapping[str, str]) -> None:
    for name, stored in recall(book, "units").items():
        if units.get(name, stored) != stored:
            raise InputError(f"{quote(name)} is stored in {stored}, not {units[name]}. Units are not converted.")


SAMPLE = 2000
# No feature's name may start with "case.".
AGENT, ACTION = "case.agent", "case.action"


class Spellings:
    """Values of features, `meta.<key>`, agents and actions in a sample of cases, read only as far as is needed."""

    def __init__(self, book: Casebook) -> None:
        self._book = book
        self._unread: Iterator[Entry] | None = None
        self._seen: dict[str, Counter[Any]] = {}
        self._spelled = [name for name, each in book.schema.features.items() if each.kind in ("category", "set")]

    def value(self, name: str, text: str, feature: Feature) -> Any:
        """The value of `feature` that someone means by `text`."""
        value = parse_value(self.bare(name, text) if feature.kind == "number" else text, feature)
        if feature.kind not in ("category", "set") or value is None:
            return value
        seen = self._seen.setdefault(name, Counter())
        while not all(member in seen for member in members(value)) and self._read_more():
            pass
        return parse_value(text, feature, _commonest_first(seen))

    def names(self, kind: str, typed: Iterable[str] | None) -> list[str]:
        """The stored spelling of each `AGENT` or `ACTION` that has one."""
        wanted, seen = list(typed or ()), self._seen.setdefault(kind, Counter())
        while not all(name in seen for name in wanted) and self._read_more():
            pass
        usual = {fold(name): name for name in reversed(_commonest_first(seen))}
        return [name if name in seen else usual.get(fold(name), name) for name in wanted]

    def bare(self, name: str, text: str) -> str:
        """`text` without its unit, if that is the one that `name` was imported in or is named for."""
        number, unit = split_unit(text.strip())
        if not unit:
            return text
        check_units(self._book, {name: unit})
        is_named = {unit, f"{unit}s"} & set(name_key(name).split())
        return number if is_named or name in recall(self._book, "units") else text

    def refuse_result(self, typed: str) -> None:
        for name in self._book.results:
            if name_key(name) == name_key(typed.removeprefix("result.")):
                raise InputError(
                    f"{quote(name)} is a result, not a feature, so cases are not matched or filtered by it. "
                    "calibrate estimates it, and --result records it."
                )

    def by_feature(self) -> Mapping[str, list[Any]]:
        while self._spelled and self._read_more():
            pass
        return {name: _commonest_first(seen) for name, seen in self._seen.items() if name in self._spelled}

    def _read_more(self) -> bool:
        if self._unread is None:
            self._unread = islice(self._book.scan(), SAMPLE)
        if (entry := next(self._unread, None)) is None:
            return False
        case = entry.case
        found = {name: case.features.get(name) for name in self._spelled}
        found[AGENT] = [each.agent for each in entry.outcomes] + [step.agent for step in case.plan]
        found[ACTION] = [step.action for step in case.plan]
        for name, value in (found | {f"meta.{key}": each for key, each in case.meta.items()}).items():
            self._seen.setdefault(name, Counter()).update(members(value))
        return True


def _commonest_first(seen: Counter[Any]) -> list[Any]:
    return [value for value, _ in seen.most_common()]


_NEW, _NEW_RESULT = "feature.", "result."


def stored_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that differs from `name` at most in case and in how its words are joined."""
    names = list(known)
    return name if name in names else next((each for each in names if _letters(each) == _letters(name)), None)


def _letters(name: str) -> str:
    return name_key(name).replace(" ", "")


def parse_words(
    words: Iterable[str], known: Mapping[str, Feature], spellings: Spellings, owner: str, *, open_ended: bool = False
) -> tuple[str | None, dict[str, Any]]:
    """The problem and features in `words`. With `open_ended`, a name unlike any known one is a new feature."""
    text: list[str] = []
    features: dict[str, Any] = {}
    for word in words:
        typed, equals, value = word.partition("=")
        typed = typed.strip()
        name = stored_name(typed.removeprefix(_NEW), known) if equals else None
        if equals and name is None:
            spellings.refuse_result(typed)
        if equals and typed.lower() == PROBLEM:
            text.append(value)
        elif not equals or (name is None and _is_prose(typed, known)):
            text.append(word)
        elif (name or typed) in features:
            raise UsageError(f"{quote(name or typed)} is given twice. For a set, write {typed}=a,b")
        elif name is not None:
            try:
                features[name] = spellings.value(name, value, known[name])
            except InputError as error:
                raise InputError(f"Feature {quote(name)}: {error}") from None
        elif open_ended and (typed.startswith(_NEW) or not _resembles(typed, known)):
            features[typed.removeprefix(_NEW)] = guessed(value) if value else None
        else:
            way_out = f"To add it, write {_NEW}{typed}=…" if open_ended else 'For problem text, write problem="…"'
            raise InputError(f"{owner} has no feature {quote(typed)}. {did_you_mean(typed, known)} {way_out}")
    return " ".join(text) if text else None, features


def _is_prose(before_equals: str, known: Iterable[str]) -> bool:
    is_one_word = len(before_equals.split()) == 1 and not set(before_equals) & set("?<>!")
    return not is_one_word and not _resembles(before_equals, known)


def _resembles(name: str, known: Iterable[str], cutoff: float = 0.8) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(name_key(name[:200]), map(name_key, known), n=1, cutoff=cutoff))


def pairs(words: Iterable[str] | None, flag: str) -> dict[str, str]:
    found = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not (equals and name.strip()):
            raise UsageError(f"{flag} takes NAME=VALUE, not {quote(word)}.")
        found[name.strip()] = value
    return found


def numbers(words: Iterable[str] | None, flag: str, known: Iterable[str] = ()) -> dict[str, Any]:
    """The numbers of `name=number` words, each under its known name if it has one."""
    found, names = {}, list(known)
    for name, text in pairs(words, flag).items():
        try:
            found[stored_name(name, names) or name] = parse_value(text, Number())
        except InputError as error:
            raise InputError(f"{flag} {quote(name)}: {error}") from None
    return found


def results(words: Iterable[str] | None, known: Sequence[str], spellings: Spellings) -> dict[str, Any]:
    """The numbers of `--result`. A new name that resembles a known one is a slip, unless it is marked as new."""
    bare = []
    for typed, text in pairs(words, "--result").items():
        name = stored_name(typed.removeprefix(_NEW_RESULT), known)
        if name is None and not typed.startswith(_NEW_RESULT) and _resembles(typed, known, 0.75):
            raise InputError(
                f"There is no result {quote(typed)}. {did_you_mean(typed, known)} "
                f"To add it, write --result {_NEW_RESULT}{typed}=…"
            )
        name = name or typed.removeprefix(_NEW_RESULT)
        bare.append(f"{name}={spellings.bare(name, text)}")
    return numbers(bare, "--result")


def estimable(typed: str, book: Casebook) -> str:
    """The stored name of a result or numeric feature."""
    known = [*book.results, *(name for name, feature in book.schema.features.items() if feature.kind == "number")]
    if (name := stored_name(typed, known) or stored_name(typed.removeprefix(_NEW_RESULT), known)) is None:
        raise InputError(f"There is no result or numeric feature {quote(typed)}. {did_you_mean(typed, known)}")
    return name


def costs(words: Iterable[str] | None, book: Casebook) -> dict[str, float]:
    """The weights of `--cost`."""
    found = numbers(words, "--cost", book.results)
    for name, weight in found.items():
        if weight is None:
            raise UsageError(f"--cost {quote(name)} needs a weight, as in {name}=0.01")
        if name not in book.results and stored_name(name, book.schema.features):
            raise InputError(
                f"{quote(name)} is a feature, and --cost weighs results. Read its column with --result instead."
            )
    return found


def verdict(text: str) -> bool | float:
    return parse_verdict(text.strip())


def json_or_text(text: str) -> Any:
    try:
        return validation.decode_json(validation.text(text, "The value"))
    except (ValueError, RecursionError):
        return text


def guessed(text: str) -> Any:
    """A value whose type nothing declares.

    >>> [guessed(text) for text in ("2", "007", "yes", '["a"]', "north")]
    [2, '007', True, ['a'], 'north']
    """
    return BOOLEANS[text.lower()] if len(text) > 1 and text.lower() in BOOLEANS else json_or_text(text)


Where = Annotated[
    list[str] | None,
    typer.Option("--where", "-w", metavar="TEST", help="Only cases with rooms>=2, trade=a|b, meta.x!=y, or JSON."),
]
_OPERATORS = {">=": "gte", "<=": "lte", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_CONDITION = re.compile(rf"([^<>=!]+)({'|'.join(_OPERATORS)})(?![<>=])(.*)", re.DOTALL)


def parse_where(tests: Iterable[str] | None, known: Mapping[str, Feature], spellings: Spellings) -> dict[str, Any]:
    where: dict[str, dict[str, Any]] = {}
    for test in tests or ():
        given = _from_json(test) if test.lstrip().startswith("{") else _from_text(test, known, spellings)
        for name, condition in given.items():
            if name not in known and name not in ("id", "status", "created_at", *filters.TRACK_RECORD):
                spellings.refuse_result(name)
            merged = where.setdefault(name, {})
            for operator, value in (condition if isinstance(condition, dict) else {"eq": condition}).items():
                if operator == "all" and isinstance(value, list) and isinstance(merged.get("all"), list):
                    merged["all"] += value
                elif merged.setdefault(operator, value) != value:
                    raise UsageError(f"--where tests {quote(name)} twice in the same way. For either value, write a|b")
    return where


def _from_json(test: str) -> dict[str, Any]:
    if not isinstance(given := json_or_text(test), dict):
        raise UsageError(f'--where {quote(test)} is not valid JSON. An example: {{"rooms": {{"gte": 2}}}}')
    return given


def _from_text(test: str, known: Mapping[str, Feature], spellings: Spellings) -> dict[str, Any]:
    if not (found := _CONDITION.fullmatch(test)):
        raise UsageError(f"--where {quote(test)} is not a test such as 'rooms>=2'. Use = != < <= > >=, in quotes.")
    typed, operator, text = found[1].strip(), _OPERATORS[found[2]], found[3].strip()
    name = stored_name(typed, known) or typed
    is_quoted = text.startswith('"')
    try:
        operands = [
            operand(name, operator, each.strip(), known, spellings.value) if each else None
            for each in ([text] if is_quoted else text.split("|"))
        ]
    except InputError as error:
        raise InputError(f"Filter on {quote(name)}: {error}") from None
    if has_members(name, known) and text:
        if operator != "eq":
            raise UsageError(f"{quote(name)} is a set. Test for members with {name}=a, {name}=a,b or {name}=a|b")
        return {name: {"any" if len(operands) > 1 else "all": [each for some in operands for each in some or ()]}}
    if len(operands) > 1 and operator != "eq":
        raise UsageError(f"--where {quote(test)}: alternatives go only with =.")
    return {name: {"in": operands} if len(operands) > 1 else {operator: operands[0]}}
