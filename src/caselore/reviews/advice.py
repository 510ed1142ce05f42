"""The values that `Reviews` gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from caselore.cases.frozen import Value
from caselore.cases.results import Part


@dataclass(frozen=True, kw_only=True, slots=True)
class Precedent(Value):
    """A similar past change. `at` is when it closed, and `shared_files` names up to five that both changes touch."""

    id: str
    title: str | None
    url: str | None
    repo: str | None
    author: str | None
    reviewers: tuple[str, ...]
    at: datetime
    outcome: str | None
    reverted_at: datetime | None
    similarity: float
    breakdown: Mapping[str, Part]
    shared_files: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Reviewer(Value):
    """Someone to ask. `score` is their share of the votes.

    `similar` is how often the similar changes that they reviewed were merged and stayed, out of `support`.
    `overall` is that rate over all `count` of their reviews, and `success` is what to expect, from both. Each is None
    if nothing is recorded. `precedents` are the ids of the changes that speak most for them, and
    `last_active` is when the newest of all that do closed.
    """

    name: str
    score: float
    reasons: tuple[str, ...]
    last_active: datetime
    success: float | None
    similar: float | None
    support: int
    overall: float | None
    count: int
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Record(Value):
    """How many past changes with a known outcome a contributor or module has, and how many of them `failed`."""

    name: str
    changes: int
    failed: int


@dataclass(frozen=True, kw_only=True, slots=True)
class History(Value):
    """All the changes in scope, those of the author if one was named, and those of the modules touched most."""

    changes: int = 0
    failed: int = 0
    contributor: Record | None = None
    areas: tuple[Record, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Advice(Value):
    """`risk` is the chance that the change is rejected or reverted, and `base_rate` the share of all that were.

    `signals` words the similar changes that failed. `notes` says what limits the advice. It is `degraded`, and
    empty, if the history could not be read.
    """

    reviewers: tuple[Reviewer, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    history: History = field(default_factory=History)
    risk: float = 0.0
    base_rate: float = 0.0
    signals: tuple[str, ...] = ()
    has_risk_signals: bool = False
    notes: tuple[str, ...] = ()
    degraded: bool = False
