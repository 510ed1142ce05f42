"""The logs, as a maintainer reads and trims them."""

from dataclasses import dataclass
from datetime import datetime

from caselore.cases import times, values
from caselore.cases.frozen import Value
from caselore.cases.records import Feedback
from caselore.retain import activity, compaction, entries
from caselore.retain.books import Book
from caselore.retain.citations import matching


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage(Value):
    """How a case has been used. `retrievals` and `last_retrieved` count tracked queries alone.

    `outdated_count` is how much of the feedback was given before the case was rewritten.
    """

    case_id: str
    usefulness: float
    feedback_count: int
    outdated_count: int
    confidence: float
    outcome_count: int
    retrievals: int
    last_retrieved: datetime | None
    citations: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Cited(Value):
    """A case was consulted for the work item `source`."""

    case_id: str
    source: str
    by: str | None
    at: datetime


def usage(book: Book) -> list[Usage]:
    with book.reading() as session:
        cases = activity.of_active_cases(session)
        rated = (case.slot for case in cases if case.feedback_count)
        current = {slot: len(activity.ratings_of_current_content(session, slot)) for slot in rated}
    cases.sort(key=lambda case: (-case.usefulness, -case.feedback_count, -case.citations, -case.retrievals, case.id))
    return [
        Usage(
            case_id=case.id,
            usefulness=case.usefulness,
            feedback_count=case.feedback_count,
            outdated_count=case.feedback_count - current.get(case.slot, 0),
            confidence=case.confidence,
            outcome_count=case.outcome_count,
            retrievals=case.retrievals,
            last_retrieved=None if case.last_retrieved is None else times.from_micros(case.last_retrieved),
            citations=case.citations,
        )
        for case in cases
    ]


def feedback(book: Book, case_id: str) -> list[Feedback]:
    with book.reading() as session:
        slot = session.slot(values.name(case_id, "case_id"))
        return entries.feedback(session, [slot])[slot]


def citations(book: Book, case_id: str | None, source: str | None) -> list[Cited]:
    with book.reading() as session:
        slot = None if case_id is None else session.slot(values.name(case_id, "case_id"))
        rows = matching(session, slot, None if source is None else values.name(source, "source"))
    return [Cited(case_id=cited, source=item, by=by, at=times.from_micros(at)) for cited, item, by, at in rows]


def compact(book: Book, keep_days: float) -> int:
    span = values.number(keep_days, "keep_days", 0) * times.DAY
    with book.writing() as session:
        return compaction.compact(session, session.now - round(min(span, session.now)))
