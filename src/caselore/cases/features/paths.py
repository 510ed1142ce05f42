"""The feature type for places in a tree, such as the files of a change."""

import math
from dataclasses import dataclass
from typing import Any

from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import Rarity
from caselore.cases.features.discrete import Set

_EVEN = Rarity()
_LONGEST = 4096
# Each directory repeats the names above it, so without a bound a deep path would grow with its square.
_DEEPEST = 32
# No member's token starts like this, so a filter never mistakes a directory for a member.
_DIRECTORY = "\0/"


@dataclass(frozen=True, kw_only=True)
class Paths(Set):
    """Cosine over the paths and the directories above them. With `rarity`, those that few cases have count more.

    >>> round(Paths().similarity(["src/db/pool.py"], ["src/db/query.py"]), 2)
    0.67
    """

    rarity: bool = True

    def check(self, value: Any) -> None:
        if type(value) is not list:
            raise InputError(f'paths are a list such as ["src/app.py"], not {quote(value)}.')
        super().check(value)
        for path in value:
            if type(path) is not str or len(path) > _LONGEST:
                raise InputError(f"a path is a text of at most {_LONGEST:,} characters, not {quote(path)}.")

    def places(self, value: Any) -> set[str]:
        """The tokens of the paths, and of each directory that holds one."""
        places = self.members(value)
        for directory in {path.rpartition("/")[0] for path in value}:
            above = _DIRECTORY
            for name in [name for name in directory.split("/") if name][:_DEEPEST]:
                places.add(above := f"{above}{name}/")
        return places

    def similarity(self, query: Any, case: Any, rarity: Rarity = _EVEN) -> float:
        ours, theirs = self.places(query), self.places(case)
        if not ours or not theirs:
            return float(ours == theirs)

        def mass(places: set[str]) -> float:
            return math.fsum(rarity(place) ** 2 for place in places) if self.rarity else len(places)

        return min(1.0, mass(ours & theirs) / math.sqrt(mass(ours) * mass(theirs)))
