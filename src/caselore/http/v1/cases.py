"""Storing, reading and hiding cases, and adding to their logs."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import StreamingResponse

from caselore import Entry, Feedback
from caselore.cases import validation
from caselore.http import limits
from caselore.http.access import check_nesting
from caselore.http.endpoints import Call, Operations, Strict, decoded
from caselore.http.v1 import intake, paging
from caselore.http.v1.shapes import BOOK, Count, Name, Names, Page, Paging, Share, Time, described_as
from caselore.revise.signals import Cited

api = Operations("Cases", BOOK)
_LINES = "application/jsonl"
_RECORD = described_as("CaseRecord")
_RECORDS = Meta(extra_json_schema={"type": "array", "items": _RECORD.extra_json_schema, "maxItems": limits.BATCH})


class Scan(Paging):
    where: Annotated[str, Meta(description="Filters, as a JSON object.", examples=['{"status": "active"}'])] = ""
    order_by: Annotated[str, Meta(description='A field; "-name" orders descending.', examples=["-created_at"])] = ""


class Retained(Struct):
    """`replaced` says that a case already had the id that was given."""

    id: str
    replaced: bool


class NewOutcome(Strict):
    success: bool | Share | None = None
    agent: Name | None = None
    results: dict[str, float | int | None] | None = None
    note: str | None = None
    key: Annotated[Name, Meta(description="Repeating a key is a retry, or else a correction.")] | None = None
    at: Time | None = None


class NewFeedback(Strict):
    helped: bool | Share
    context: str | None = None
    retrieval: Name | None = None
    source: Name | None = None
    note: str | None = None
    key: Name | None = None
    at: Time | None = None


class Retract(Strict):
    key: Name


class Cite(Strict):
    case_ids: Names
    source: Name
    by: Name | None = None


class Citing(Paging):
    case_id: str = ""
    source: str = ""


class Retire(Strict):
    reason: str | None = None


class Supersede(Strict):
    new: Name
    reason: str | None = None


class Erase(Strict):
    ids: Names


@api.writes("POST", "/cases")
def retain(call: Call, body: Annotated[bytes, _RECORD]) -> Retained:
    """Store a case, or a new revision of it. Creates the casebook if it is new."""
    record = decoded(body, dict[str, Any], "The body")
    book = intake.creating(call, lambda scratch: scratch.retain(record))
    replaced = record.get("id") is not None and record["id"] in book
    return Retained(book.retain(record), replaced)


@api.reads("GET", "/cases")
def scan(call: Call, query: Scan) -> Page[Entry]:
    """List the cases that pass `where`, hidden ones too, as stored or by a field."""
    check_nesting(where := query.where.encode() or b"{}")
    return paging.of_cases(call.book, decoded(where, dict[str, Any], "where"), query.order_by, query)


@api.writes("POST", "/import")
def retain_many(call: Call, body: Annotated[bytes, _RECORDS]) -> Count:
    """Store a JSON array or JSON Lines of cases, all or none. Creates the casebook if it is new."""
    if not (records := intake.batch(call, body)):
        return Count(call.book.retain_many(records))
    return Count(intake.creating(call, lambda scratch: scratch.retain_many(records, embed=False)).retain_many(records))


@api.reads("GET", "/export", media=_LINES)
def export(call: Call) -> StreamingResponse:
    """Stream a header and every case as JSON Lines, from which an import restores the casebook."""
    rest = call.book.export()
    # The header is read now, while a failure can still have its status.
    records = chain([next(rest)], rest)

    def chunks() -> Iterator[bytes]:
        while some := list(islice(records, 200)):
            yield b"".join(validation.encode_json(each) + b"\n" for each in some)

    return StreamingResponse(chunks(), media_type=_LINES)


@api.reads("GET", "/cases/{id}")
def get(call: Call, id: str) -> Entry:
    """Read a case with its outcomes and standing."""
    return call.book.get(id)


@api.writes("POST", "/erase", status=204)
def erase(call: Call, body: Erase) -> None:
    """Remove cases for good. Several cost about as much as one."""
    call.book.erase(body.ids)


@api.writes("POST", "/cases/{id}/outcomes")
def record_outcome(call: Call, id: str, body: NewOutcome) -> Entry:
    """Record how the work on a case went."""
    return call.book.record_outcome(id, **body.arguments())


@api.writes("POST", "/cases/{id}/feedback")
def record_feedback(call: Call, id: str, body: NewFeedback) -> Entry:
    """Record whether a case helped with another problem."""
    return call.book.record_feedback(id, **body.arguments())


@api.reads("GET", "/cases/{id}/feedback")
def feedback(call: Call, id: str, query: Paging) -> Page[Feedback]:
    """List the feedback on a case, the oldest first."""
    return paging.of_list(book := call.book, book.feedback(id), query, "feedback", id)


@api.writes("POST", "/cases/{id}/retract")
def retract(call: Call, id: str, body: Retract) -> Entry:
    """Withdraw the outcome or feedback with this key."""
    return call.book.retract(id, body.key)


@api.writes("POST", "/cases/{id}/retire")
def retire(call: Call, id: str, body: Retire) -> Entry:
    """Hide a case from queries."""
    return call.book.retire(id, body.reason)


@api.writes("POST", "/cases/{id}/supersede")
def supersede(call: Call, id: str, body: Supersede) -> Entry:
    """Hide a case in favour of the case `new`."""
    return call.book.supersede(id, body.new, body.reason)


@api.writes("POST", "/cases/{id}/reinstate")
def reinstate(call: Call, id: str) -> Entry:
    """Show a hidden case to queries again."""
    return call.book.reinstate(id)


@api.writes("POST", "/citations")
def cite(call: Call, body: Cite) -> Count:
    """Record that cases were consulted for a work item, and count those that were not yet."""
    return Count(call.book.cite(**body.arguments()))


@api.reads("GET", "/citations")
def citations(call: Call, query: Citing) -> Page[Cited]:
    """List which cases were consulted for which work items, the oldest first."""
    asked = (query.case_id or None, query.source or None)
    return paging.of_list(book := call.book, book.citations(*asked), query, "citations", asked)
