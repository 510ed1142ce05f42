"""Problem text, `name=value` words and single values, as they are typed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from caselore.casebook import Casebook
from caselore.cases import values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.features import Feature, Number
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import UsageError
from caselore.cli.spellings import Spellings
from caselore.files.cells import FLAGS, name_key, parse_value, to_verdict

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
            raise UsageError(f"{shown(name or typed)} is given twice. For a set, write {typed}=a,b")
        elif name is not None:
            try:
                features[name] = spellings.value(name, value, known[name])
            except InputError as error:
                raise InputError(f"Feature {shown(name)}: {error}") from None
        elif open_ended and (typed.startswith(_NEW) or not _resembles(typed, known)):
            features[typed.removeprefix(_NEW)] = guessed(value) if value else None
        else:
            way_out = f"To add it, write {_NEW}{typed}=…" if open_ended else 'For problem text, write problem="…"'
            raise InputError(f"{owner} has no feature {shown(typed)}. {suggestion(typed, known)} {way_out}")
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
            raise UsageError(f"{flag} takes NAME=VALUE, not {shown(word)}.")
        found[name.strip()] = value
    return found


def numbers(words: Iterable[str] | None, flag: str, known: Iterable[str] = ()) -> dict[str, Any]:
    """The numbers of `name=number` words, each under its known name if it has one."""
    found, names = {}, list(known)
    for name, text in pairs(words, flag).items():
        try:
            found[stored_name(name, names) or name] = parse_value(text, Number())
        except InputError as error:
            raise InputError(f"{flag} {shown(name)}: {error}") from None
    return found


def results(words: Iterable[str] | None, known: Sequence[str], spellings: Spellings) -> dict[str, Any]:
    """The numbers of `--result`. A new name that resembles a known one is a slip, unless it is marked as new."""
    bare = []
    for typed, text in pairs(words, "--result").items():
        name = stored_name(typed.removeprefix(_NEW_RESULT), known)
        if name is None and not typed.startswith(_NEW_RESULT) and _resembles(typed, known, 0.75):
            raise InputError(
                f"There is no result {shown(typed)}. {suggestion(typed, known)} "
                f"To add it, write --result {_NEW_RESULT}{typed}=…"
            )
        name = name or typed.removeprefix(_NEW_RESULT)
        bare.append(f"{name}={spellings.bare(name, text)}")
    return numbers(bare, "--result")


def estimable(typed: str, book: Casebook) -> str:
    """The stored name of a result or numeric feature."""
    known = [*book.results, *(name for name, feature in book.schema.features.items() if feature.kind == "number")]
    if (name := stored_name(typed, known) or stored_name(typed.removeprefix(_NEW_RESULT), known)) is None:
        raise InputError(f"There is no result or numeric feature {shown(typed)}. {suggestion(typed, known)}")
    return name


def costs(words: Iterable[str] | None, book: Casebook) -> dict[str, float]:
    """The weights of `--cost`."""
    found = numbers(words, "--cost", book.results)
    for name, weight in found.items():
        if weight is None:
            raise UsageError(f"--cost {shown(name)} needs a weight, as in {name}=0.01")
        if name not in book.results and stored_name(name, book.schema.features):
            raise InputError(
                f"{shown(name)} is a feature, and --cost weighs results. Read its column with --result instead."
            )
    return found


def verdict(text: str) -> bool | float:
    return to_verdict(text.strip())


def json_or_text(text: str) -> Any:
    try:
        return values.decode(values.text(text, "The value"))
    except (ValueError, RecursionError):
        return text


def guessed(text: str) -> Any:
    """A value whose type nothing declares.

    >>> [guessed(text) for text in ("2", "007", "yes", '["a"]', "north")]
    [2, '007', True, ['a'], 'north']
    """
    return FLAGS[text.lower()] if len(text) > 1 and text.lower() in FLAGS else json_or_text(text)
