"""The values that reads and retrievals give back."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from caselore.cases.records import Case, Outcome, Value


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry(Value):
    """A case with its standing. `status` is "active", "retired" or "superseded", and `reason` says why.

    `outcome_count` counts the judged outcomes, which are those behind `confidence`.
    """

    case: Case
    status: str
    outcomes: tuple[Outcome, ...]
    confidence: float
    outcome_count: int
    usefulness: float
    feedback_count: int
    revision: int
    reason: str | None = None
    superseded_by: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Part(Value):
    """One line of a breakdown. `weight` is the part's share of the total, so the shares add up to 1."""

    similarity: float
    weight: float
    missing: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Match(Entry):
    """An entry that a query found. `similarity` is the sum of similarity times weight over `breakdown`."""

    similarity: float
    score: float
    breakdown: Mapping[str, Part]


@dataclass(frozen=True, kw_only=True, slots=True)
class Retrieval(Value):
    """The answer to a query, best first. `id` names it in `explain` and `record_feedback`.

    `notes` warns of parts of the query that have nothing to go by. `approximate` is true if an index such as Qdrant
    chose the candidates, so that a better match may exist.
    """

    id: str
    matches: tuple[Match, ...]
    notes: tuple[str, ...] = ()
    approximate: bool = False
    query: Mapping[str, Any]
    at: datetime
