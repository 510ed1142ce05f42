"""The values that reads and retrievals give back."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from caselore.cases.records import Case, Outcome, Value


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry(Value):
    """A stored case with its status and its track record.

    Attributes:
        case: The case, as it is in this revision.
        status: "active", "retired" or "superseded". Queries find only active cases.
        outcomes: How the work on it went, each time.
        confidence: How well it has worked, from 0 to 1. It starts at the schema's prior; recent outcomes count most.
        outcome_count: How many judged outcomes are behind `confidence`.
        usefulness: How well it has helped with other problems, from 0 to 1, by its feedback.
        feedback_count: How many pieces of feedback are behind `usefulness`.
        revision: Starts at 1, and rises with each change to the case's content.
        reason: Why it was retired or superseded.
        superseded_by: The id of the case that replaced it.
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
    """How one part of a query, the problem or a feature, compares with a case.

    Attributes:
        similarity: From 0 to 1.
        weight: The part's share of the total. The shares of a breakdown add up to 1.
        missing: Whether the case has no value for the part.
    """

    similarity: float
    weight: float
    missing: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Match(Entry):
    """An entry that a query found.

    Attributes:
        similarity: From 0 to 1: the sum of similarity times weight over `breakdown`.
        score: What matches are ranked by: the similarity, adjusted for feedback, failures and age where those apply.
        breakdown: How each part of the query compares, by name.
    """

    similarity: float
    score: float
    breakdown: Mapping[str, Part]


@dataclass(frozen=True, kw_only=True, slots=True)
class Retrieval(Value):
    """The answer to a query.

    Attributes:
        id: Names the retrieval in `explain` and `record_feedback`.
        matches: The cases that were found, best first.
        notes: Warnings about parts of the query that have nothing to go by.
        approximate: Whether an index such as Qdrant chose the candidates, so that a better match may exist.
        query: What was asked, as JSON types.
        at: When it was asked.
    """

    id: str
    matches: tuple[Match, ...]
    notes: tuple[str, ...] = ()
    approximate: bool = False
    query: Mapping[str, Any]
    at: datetime
