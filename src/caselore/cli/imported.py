"""What a casebook keeps from its imports: the roles of columns and the units of numbers."""

from collections.abc import Mapping

from caselore.casebook import Casebook
from caselore.cases.errors import InputError, shown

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
            raise InputError(f"{shown(name)} is stored in {stored}, not {units[name]}. Units are not converted.")
