"""Feature types whose values are labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import Feature, Rarity
from caselore.cases.validation import token

_EVEN = Rarity()


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    """Exact match, or a table of partial likeness. An entry holds both ways unless its reverse is given too.

    >>> Category(table={"van": {"truck": 0.6}}).similarity("truck", "van")
    0.6
    """

    table: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        table = validation.json_value(validation.mapping(self.table, "table"), "table")
        for row in table.values():
            for likeness in validation.mapping(row or {}, "A row of the table").values():
                validation.number(likeness, "A likeness", 0, 1)
        object.__setattr__(self, "table", {label: row or {} for label, row in table.items()})

    def check(self, value: Any) -> None:
        if type(value) is not str and isinstance(value, list | dict):
            raise InputError(f"a category is one text, number or bool, not {quote(value)}. Use a Set for several.")

    def likes(self, query: Any) -> dict[str, float]:
        """The tokens of the labels that resemble `query`, with how much."""
        asked = token(query)
        reverse = {label: row[asked] for label, row in self.table.items() if asked in row}
        return {**reverse, **self.table.get(asked, {}), asked: 1.0}

    def similarity(self, query: Any, case: Any) -> float:
        return self.likes(query).get(token(case), 0.0)


@dataclass(frozen=True, kw_only=True)
class Set(Feature):
    """Jaccard: shared members over all members. With `rarity`, members that few cases have count more.

    >>> Set().similarity(["a", "b"], ["b", "c", "d"]), Set().similarity([], [])
    (0.25, 1.0)
    """

    rarity: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rarity", validation.boolean(self.rarity, "rarity"))

    def check(self, value: Any) -> None:
        check_scalars(value, "set", "a member", limits.SET_MEMBERS)

    def members(self, value: Any) -> set[str]:
        return set(map(token, value))

    def similarity(self, query: Any, case: Any, rarity: Rarity = _EVEN) -> float:
        ours, theirs = self.members(query), self.members(case)
        if not ours and not theirs:
            return 1.0
        if not self.rarity:
            return len(ours & theirs) / len(ours | theirs)
        return sum(map(rarity, ours & theirs)) / sum(map(rarity, ours | theirs))


def check_scalars(value: Any, whole: str, one: str, most: int) -> None:
    """Refuse all but a list of texts, numbers and bools. `whole` and `one` are words such as "set" and "a member"."""
    if type(value) is not list:
        raise InputError(f"a {whole} is a list of {one.split()[-1]}s, not {quote(value)}.")
    if len(value) > most:
        raise InputError(f"the {whole} has {len(value):,} {one.split()[-1]}s; the limit is {most:,}.")
    for each in value:
        if type(each) is not str and (each is None or isinstance(each, list | dict)):
            raise InputError(f"{one} of a {whole} is one text, number or bool, not {quote(each)}.")
