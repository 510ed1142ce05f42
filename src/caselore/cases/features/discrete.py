"""Feature types whose values are labels: one, a set of them, paths in a tree, or a sequence."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import (
    FALLBACK,
    MIN_SAMPLE_TO_IGNORE,
    SPECIALIZED,
    SUITED,
    UNKNOWN_NOTATION,
    UNSUITED,
    Feature,
    Traits,
    count_distinct,
)
from caselore.cases.features.measures import UNIFORM, LabelMeasure, OverlapMeasure, Rarity
from caselore.cases.literals import (
    BOOLEANS,
    Notation,
    is_code,
    is_quoted,
    match_spellings,
    read_json,
    read_list,
    read_number,
    split_items,
)
from caselore.cases.validation import token

# Whole numbers under such a name are identifiers: two that are close have nothing in common.
_IDENTIFIER = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|pk|fk|rowid|sku|isbn|key|zip|zipcode|postcode)$|^id[\W_]|(?<!of)[\W_]code$)"
    r"|(?i:^(?:(?:customer|client|account|employee|supplier|vendor)[\W_]?(?:no\.?|nr|number)|phone(?:[\W_]?number)?)$)"
    r"|[a-z](?:Id|ID|Key)$|[a-z](?<!Of)Code$"
)
_MAX_PATH_CHARS = 4096
# Each directory repeats the names above it, so without a bound a deep path would grow with its square.
_MAX_PATH_DEPTH = 32
# No member's token starts like this, so a filter never mistakes a directory for a member.
DIRECTORY_PREFIX = "\0/"
# Comparing two sequences takes time in proportion to the product of their lengths.
_MAX_SEQUENCE_ITEMS = 10_000


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    """One text, number or bool, which matches only itself unless a table says otherwise.

    Args:
        weight: How much the feature counts beside the others.
        table: Similarities from 0 to 1 between pairs of labels. An entry holds both ways unless its reverse is given.
        value_type: What the values are, if a query or a filter may spell them otherwise: "boolean" reads "Y" as true,
            "number" reads "7" as 7, "text" reads 3.9 as "3.9", and zeros such as "00000" read 1231 as "01231".
            A table's columns get this by themselves.

    Examples:
        >>> Category(table={"van": {"truck": 0.6}}).similarity("truck", "van")
        0.6
    """

    traits: ClassVar[Traits] = Traits(labels=True)
    table: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    value_type: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_zeros = isinstance(self.value_type, str) and set(self.value_type) == {"0"}
        if not is_zeros and self.value_type not in (None, "boolean", "number", "text"):
            expected = '"boolean", "number", "text", zeros or None'
            raise InputError(f"value_type must be {expected}, not {quote(self.value_type)}.")
        table = validation.json_value(validation.mapping(self.table, "table"), "table")
        for row in table.values():
            for similarity in validation.mapping(row or {}, "A row of the table").values():
                validation.number(similarity, "A likeness", 0, 1)
        object.__setattr__(self, "table", {label: row or {} for label, row in table.items()})

    def check(self, value: Any) -> None:
        if type(value) is not str and isinstance(value, list | dict):
            raise InputError(f"a category is one text, number or bool, not {quote(value)}. Use a Set for several.")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        if text in notation.stored:
            return text
        if (structured := read_json(text)) is not None:
            return structured
        if is_quoted(text):
            return text[1:-1]
        if notation.stored:
            return match_spellings([text], notation.stored)[0]
        # A lone "y" or "n" is more likely a code.
        return BOOLEANS.get(text.lower(), text) if len(text) > 1 else text

    def _as_stored(self, value: Any) -> Any:
        if self.value_type == "boolean" and type(value) is str:
            return BOOLEANS.get(value.strip().lower(), value)
        if self.value_type == "number" and type(value) is str and not is_code(value):
            return value if (number := read_number(value, ".")) is None else number
        if self.value_type and self.value_type[0] == "0" and type(value) is int:
            return str(value).zfill(len(self.value_type))
        return str(value) if self.value_type == "text" and validation.is_number(value) else value

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "value_type" or value}

    def likes(self, query: Any) -> dict[str, float]:
        """The tokens of the labels that resemble `query`, each with its similarity."""
        key = token(query)
        reverse = {label: row[key] for label, row in self.table.items() if key in row}
        return {**reverse, **self.table.get(key, {}), key: 1.0}

    def similarity(self, query: Any, case: Any) -> float:
        return self.likes(query).get(token(case), 0.0)

    def _measure(self) -> LabelMeasure:
        return LabelMeasure(self.likes, exact=not self.table)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        if (
            sample
            and _IDENTIFIER.search(name)
            and all(validation.is_number(value) and not value % 1 for value in sample)
        ):
            return SPECIALIZED
        return UNSUITED if any(isinstance(value, list | dict) for value in sample) else FALLBACK

    def _is_uninformative(self, name: str, sample: list[Any]) -> bool:
        return len(sample) >= MIN_SAMPLE_TO_IGNORE and count_distinct(sample) in (1, len(sample))


@dataclass(frozen=True, kw_only=True)
class Set(Feature):
    """A list of labels in no order, compared by the Jaccard index: shared members over all members.

    Args:
        weight: How much the feature counts beside the others.
        rarity: Whether members that few cases have count more.

    Examples:
        >>> Set().similarity(["a", "b"], ["b", "c", "d"]), Set().similarity([], [])
        (0.25, 1.0)
    """

    traits: ClassVar[Traits] = Traits(labels=True, listed=True, members=True, hint="with commas")
    rarity: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rarity", validation.boolean(self.rarity, "rarity"))

    def check(self, value: Any) -> None:
        _check_labels(value, "set", "a member", limits.SET_MEMBERS)

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        if (listed := read_list(text)) is not None:
            return listed
        return match_spellings(dict.fromkeys(split_items(text, notation.separators)), notation.stored)

    def members(self, value: Any) -> set[str]:
        """The tokens of a value's members."""
        return set(map(token, value))

    def similarity(self, query: Any, case: Any, rarity: Rarity = UNIFORM) -> float:
        ours, theirs = self.members(query), self.members(case)
        if not ours and not theirs:
            return 1.0
        if not self.rarity:
            return len(ours & theirs) / len(ours | theirs)
        return sum(map(rarity, ours & theirs)) / sum(map(rarity, ours | theirs))

    def _measure(self) -> OverlapMeasure:
        return OverlapMeasure(self.members, rarity_power=int(self.rarity))

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        types = set(map(type, sample))
        return SUITED if list in types and dict not in types else UNSUITED


@dataclass(frozen=True, kw_only=True)
class Paths(Set):
    """A list of paths, such as the files of a change, compared by a cosine over them and the directories above them.

    Args:
        weight: How much the feature counts beside the others.
        rarity: Whether paths and directories that few cases have count more.

    Examples:
        >>> round(Paths().similarity(["src/db/pool.py"], ["src/db/query.py"]), 2)
        0.67
    """

    # Not labels, which are respelled: two files may differ only in case.
    traits: ClassVar[Traits] = Traits(listed=True, members=True, hint="with commas")
    rarity: bool = True

    def check(self, value: Any) -> None:
        if type(value) is not list:
            raise InputError(f'paths are a list such as ["src/app.py"], not {quote(value)}.')
        super().check(value)
        for path in value:
            if type(path) is not str or len(path) > _MAX_PATH_CHARS:
                raise InputError(f"a path is a text of at most {_MAX_PATH_CHARS:,} characters, not {quote(path)}.")

    def places(self, value: Any) -> set[str]:
        """The tokens of the paths, and of each directory that holds one."""
        places = self.members(value)
        for directory in {path.rpartition("/")[0] for path in value}:
            ancestor = DIRECTORY_PREFIX
            for name in [name for name in directory.split("/") if name][:_MAX_PATH_DEPTH]:
                ancestor = f"{ancestor}{name}/"
                places.add(ancestor)
        return places

    def similarity(self, query: Any, case: Any, rarity: Rarity = UNIFORM) -> float:
        ours, theirs = self.places(query), self.places(case)
        if not ours or not theirs:
            return float(ours == theirs)

        def squared_norm(places: set[str]) -> float:
            return math.fsum(rarity(place) ** 2 for place in places) if self.rarity else len(places)

        return min(1.0, squared_norm(ours & theirs) / math.sqrt(squared_norm(ours) * squared_norm(theirs)))

    def _measure(self) -> OverlapMeasure:
        return OverlapMeasure(self.places, rarity_power=2 * self.rarity, cosine=True)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        return UNSUITED


@dataclass(frozen=True, kw_only=True)
class Sequence(Feature):
    """A list of labels in order, compared by edit distance (optimal string alignment) over the longer length.

    An edit adds, removes or replaces an item, or swaps two neighbours.

    Args:
        weight: How much the feature counts beside the others.

    Examples:
        >>> Sequence().similarity(["pull", "build", "test", "ship"], ["pull", "test", "build", "ship"])
        0.75
    """

    traits: ClassVar[Traits] = Traits(labels=True, listed=True, hint="in order, with commas")

    def check(self, value: Any) -> None:
        _check_labels(value, "sequence", "an item", _MAX_SEQUENCE_ITEMS)

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        if (listed := read_list(text)) is not None:
            return listed
        return match_spellings(split_items(text, notation.separators), notation.stored)

    def items(self, value: Any) -> list[str]:
        """The tokens of a value's items."""
        return list(map(token, value))

    def similarity(self, query: Any, case: Any) -> float:
        from rapidfuzz.distance import OSA

        return OSA.normalized_similarity(self.items(query), self.items(case))

    def _measure(self) -> OverlapMeasure:
        def items_and_bigrams(value: Any) -> set[str]:
            items = self.items(value)
            return {*items, *(token(list(pair)) for pair in pairwise(items))}

        return OverlapMeasure(items_and_bigrams)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        is_named = name.lower().endswith(("sequence", "order", "ordering", "ranking"))
        are_labels = all(type(value) is list and all(type(item) in (str, int) for item in value) for value in sample)
        return SPECIALIZED if is_named and sample and are_labels else UNSUITED


def _check_labels(value: Any, whole: str, one: str, limit: int) -> None:
    """Refuse all but a list of texts, numbers and bools. `whole` and `one` are words such as "set" and "a member"."""
    if type(value) is not list:
        raise InputError(f"a {whole} is a list of {one.split()[-1]}s, not {quote(value)}.")
    if len(value) > limit:
        raise InputError(f"the {whole} has {len(value):,} {one.split()[-1]}s; the limit is {limit:,}.")
    for item in value:
        if type(item) is not str and (item is None or isinstance(item, list | dict)):
            raise InputError(f"{one} of a {whole} is one text, number or bool, not {quote(item)}.")
