"""The values that a garden gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from caselore import Match
from caselore.cases.frozen import Value


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenEntry(Value):
    """A note as it was last synced. `path` is within the folder, and `front_matter` has every key of the file's."""

    id: str
    title: str
    domain: str | None
    type: str | None
    score: float | None
    tags: tuple[str, ...]
    body: str
    path: str | None
    see_also: tuple[str, ...]
    front_matter: Mapping[str, Any]
    status: str


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenMatch(Match):
    """A match, with the entry's title and the part of its body that best fits the search."""

    title: str
    passage: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FileProblem(Value):
    """Something wrong with one file. It is reported by every sync until it is put right."""

    path: str
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Synced(Value):
    """How many entries a sync found in each state. Each entry is counted once."""

    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    restored: int = 0
    unchanged: int = 0
    problems: tuple[FileProblem, ...] = ()
