"""The latest lines of the retrieval log, for a person to pick from."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import values
from caselore.cases.times import from_micros
from caselore.retain.books import Book


class Headline(NamedTuple):
    """`cases` counts those that were shown, and `agent` is a routing's choice."""

    id: str
    kind: str
    at: datetime
    query: Mapping[str, Any]
    cases: int
    agent: str | None


def headlines(book: Book, most: int, kind: str | None = None, before: str | None = None) -> list[Headline]:
    """The latest first, since ids sort by time. `before` is the id that the previous page ended on."""
    given = {"kind = ?": kind, "id < ?": before}
    tests = {test: values.name(value, "A decision's kind or id") for test, value in given.items() if value}
    sql = f"SELECT id, kind, at, query, answer FROM retrievals WHERE {' AND '.join(['book = ?', *tests])}"
    with book.reading() as session:
        rows = session.rows(f"{sql} ORDER BY id DESC LIMIT ?", *tests.values(), most)
    return [_headline(*row) for row in rows]


def _headline(decision_id: str, kind: str, at: int, query: bytes, body: bytes) -> Headline:
    answer = values.decode(body)
    agent = answer.get("routing", {}).get("agent")
    return Headline(decision_id, kind, from_micros(at), values.decode(query), len(answer["cases"]), agent)
