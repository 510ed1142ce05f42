"""The fields and records that several operations share."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from caselore import Case, Feedback, Outcome, Step
from caselore.cases import limits as core
from caselore.cases.records import Citation
from caselore.http import limits
from caselore.http.endpoints import Strict

T = TypeVar("T")
BOOK = "/v1/casebooks/{casebook}"

Name = Annotated[str, Meta(min_length=1, max_length=core.NAME_CHARS)]
Names = Annotated[list[Name], Meta(max_length=limits.BATCH)]
Share = Annotated[float, Meta(ge=0, le=1)]
Days = Annotated[float, Meta(ge=0)]
K = Annotated[int, Meta(ge=1, le=limits.K)]
Time = Annotated[str, Meta(description="ISO 8601; UTC unless it says.", examples=["2026-03-01T09:00:00Z"])]
Costs = Annotated[dict[str, float], Meta(description="The success that a unit of each result is worth.")]


def described_as(name: str) -> Meta:
    """For a body that the core checks itself, in better words than a decoder's."""
    return Meta(extra_json_schema={"$ref": f"#/components/schemas/{name}"})


@dataclass(frozen=True, kw_only=True)
class CaseRecord(Case):
    """A case in the interchange format. It needs a problem or a feature."""

    plan: tuple[Step | str, ...] = ()  # type: ignore[assignment]
    outcomes: tuple[Outcome, ...] = ()
    feedback: tuple[Feedback, ...] = ()
    citations: tuple[Citation, ...] = ()
    status: Literal["active", "retired", "superseded"] | None = None
    reason: str | None = None
    superseded_by: str | None = None
    status_at: datetime | None = None
    revision: int = 1


@dataclass(frozen=True, kw_only=True)
class SchemaRecord:
    """A feature is its type's name, or an object with "type" and that type's settings."""

    features: dict[str, str | dict[str, Any]] = field(default_factory=dict)
    problem: dict[str, Any] = field(default_factory=dict)
    prior: Share = 0.5
    learning_rate: Share = 0.2


DESCRIBED = (CaseRecord, SchemaRecord)


class Paging(Strict, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=limits.PAGE)] = 100
    cursor: Annotated[str, Meta(description="The `next` of the page before.")] = ""


class Page(Struct, Generic[T]):
    """`next` is the cursor of the next page, or null after the last. A page may be short before the end."""

    items: list[T]
    next: str | None


class Count(Struct):
    count: int
