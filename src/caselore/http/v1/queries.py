"""The questions about a new problem."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from caselore import Calibration, Plan, Retrieval, Routing
from caselore.cases import limits
from caselore.http.endpoints import Call, Operations, Strict
from caselore.http.v1 import paging
from caselore.http.v1.shapes import BOOK, Costs, K, Name, Names, Page, Paging, Share, Time

api = Operations("Queries", BOOK)


class Query(Strict):
    problem: Annotated[str, Meta(examples=["Dripping pipe"])] | None = None
    features: dict[str, Any] | None = None
    where: Annotated[dict[str, Any], Meta(description='Filters, such as {"rooms": {"gte": 2}}.')] | None = None
    as_of: Time | None = None
    like: Annotated[Name, Meta(description="Start from this stored case, and leave it out.")] | None = None
    track: Annotated[bool, Meta(description="Log the answer. A read-only token never does.")] = True

    def asked(self, call: Call) -> dict[str, Any]:
        return self.arguments() | {"track": self.track and call.access.may_write}


class Retrieve(Query):
    k: K = 5
    min_similarity: Share = 0
    rank: Literal["similarity", "usefulness"] = "similarity"


class Brief(Query):
    max_chars: Annotated[int, Meta(ge=1, le=limits.TEXT_CHARS)] = 4000


class Briefing(Struct):
    brief: str


class Calibrate(Query):
    k: K | None = None
    agent: Name | None = None
    coverage: Annotated[float, Meta(ge=0.01, le=0.999)] = 0.8


class Route(Query):
    candidates: Names | None = None
    costs: Costs | None = None
    explore: bool = False
    seed: Annotated[int, Meta(ge=0)] | None = None


class Adapt(Query):
    agents: Names | None = None
    without: Names = field(default_factory=list)


class Logged(Paging):
    kind: Literal["retrieval", "calibration", "routing", "plan"] | None = None


class Decision(Struct):
    """`cases` counts those that were shown, and `agent` is a routing's choice."""

    id: str
    kind: str
    at: datetime
    query: dict[str, Any]
    cases: int
    agent: str | None


@api.reads("POST", "/retrieve")
def retrieve(call: Call, body: Retrieve) -> Retrieval:
    """Find the most similar cases, each with the breakdown of its similarity."""
    return call.book.retrieve(**body.asked(call))


@api.reads("POST", "/brief")
def brief(call: Call, body: Brief) -> Briefing:
    """Give the most useful precedents as text for a prompt."""
    return Briefing(call.book.brief(**body.asked(call)))


@api.reads("POST", "/calibrate")
def calibrate(call: Call, body: Calibrate) -> Calibration:
    """Estimate each result and numeric feature, with an interval."""
    return call.book.calibrate(**body.asked(call))


# Its decision is a durable write, so it may wait for a writer.
@api.reads("POST", "/route", lane="write")
def route(call: Call, body: Route) -> Routing:
    """Choose who should take a problem."""
    return call.book.route(**body.asked(call))


@api.reads("POST", "/adapt")
def adapt(call: Call, body: Adapt) -> Plan:
    """Give the steps to follow."""
    return call.book.adapt(**body.asked(call))


@api.reads("GET", "/decisions")
def decisions(call: Call, query: Logged) -> Page[Decision]:
    """List the logged queries and routings, the latest first."""
    page = paging.of_decisions(call.book, query.kind, query)
    return Page([Decision(**each._asdict()) for each in page.items], page.next)


@api.reads("GET", "/decisions/{id}")
def explain(call: Call, id: str) -> Annotated[Any, Retrieval, Routing]:
    """Show a past retrieval or routing as it was decided."""
    return call.book.explain(id)
