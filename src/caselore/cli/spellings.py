"""The spellings that a casebook stores, so that "Plumbing" as typed finds "plumbing"."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from caselore.casebook import Casebook
from caselore.cases.errors import InputError, shown
from caselore.cases.features import Feature
from caselore.cases.results import Entry
from caselore.cli import imported
from caselore.files.cells import folded, name_key, parse_value
from caselore.files.operands import members
from caselore.files.units import split_unit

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
        usual = {folded(name): name for name in reversed(_commonest_first(seen))}
        return [name if name in seen else usual.get(folded(name), name) for name in wanted]

    def bare(self, name: str, text: str) -> str:
        """`text` without its unit, if that is the one that `name` was imported in or is named for."""
        number, unit = split_unit(text.strip())
        if not unit:
            return text
        imported.check_units(self._book, {name: unit})
        is_named = {unit, f"{unit}s"} & set(name_key(name).split())
        return number if is_named or name in imported.recall(self._book, "units") else text

    def refuse_result(self, typed: str) -> None:
        for name in self._book.results:
            if name_key(name) == name_key(typed.removeprefix("result.")):
                raise InputError(
                    f"{shown(name)} is a result, not a feature, so cases are not matched or filtered by it. "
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
