"""Finding what is wrong in a store, by reading alone. Each finding is a sentence."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import quote
from caselore.cases.interchange import decode_case
from caselore.cases.times import FOREVER, from_micros
from caselore.retain import answer_rows, books, compression, erasure, lookup, vectors
from caselore.retain.books import Session
from caselore.retain.store import Row, Store

_STANDING = "confidence, outcome_count, usefulness, feedback_count"
_ITS_CASE = "SELECT 1 FROM cases c WHERE c.book = t.book AND c.slot = t.slot"


def _case(body: bytes) -> object:
    return decode_case("", body, from_micros(0))


def _mapping(body: bytes) -> object:
    return validation.decode_json(body).keys()


def _compressed_mapping(body: bytes) -> object:
    return compression.decompress(body).keys()


# A table, the column that names its rows, an encoded column and its reader.
_BODIES: tuple[tuple[str, str, str, Callable[[bytes], object]], ...] = (
    ("cases", "id", "body", _case),
    ("history", "slot", "body", _case),
    ("outcomes", "key", "body", _mapping),
    ("feedback", "key", "body", _mapping),
    ("queries", "id", "body", _compressed_mapping),
    ("changes", "id", "body", validation.decode_json),
    ("state", "key", "body", validation.decode_json),
    ("vectors", "slot", "body", vectors.decode),
)


def check_database(store: Store) -> Iterator[str]:
    """What is wrong outside any one casebook."""
    yield from store.damage()
    with store.read() as tx:
        for table in books.TABLES:
            strays = tx.stream(f"SELECT book FROM {table} WHERE book NOT IN (SELECT book FROM books)")
            yield from _finding(f"Rows of {table} belong to no casebook", "casebook number", strays)


def check_casebook(session: Session) -> Iterator[str]:
    """What is wrong in one casebook's rows."""
    for check in (_check_counters, _check_bodies, _check_orphans, _check_versions, _check_standings):
        yield from check(session)


def _finding(what: str, name: str, rows: Iterable[Row]) -> Iterator[str]:
    """One sentence however many `rows` there are, with the first as an example."""
    remaining = iter(rows)
    if (example := next(remaining, None)) is not None:
        yield f"{what}: {1 + sum(1 for _ in remaining):,}, such as {name} {quote(example[0])}."


def _streamed(session: Session, sql: str, *parameters: object) -> Iterable[Row]:
    return session.tx.stream(sql, (session.book, *parameters))


def _check_counters(session: Session) -> Iterator[str]:
    for table, expected in (("cases", session.case_count), ("tombstones", session.erased)):
        ((found,),) = session.rows(f"SELECT COUNT(*) FROM {table} WHERE book = ?")
        if found != expected:
            yield f"It should have {expected:,} rows of {table}, but has {found:,}."
    if session.rows("SELECT stamp FROM writes WHERE book = ? AND seq = ?", session.seq) != [(session.stamp,)]:
        yield "Its latest write is not in the list of writes."
    # The next write would reuse such a row's number, and an index would then pass it over.
    for table, column, end in (
        ("cases", "slot", session.slots),
        ("outcomes", "line", session.lines),
        ("feedback", "line", session.lines),
    ):
        ahead = f"SELECT {column} FROM {table} WHERE book = ? AND (seq > ? OR {column} >= ?)"
        what = f"Rows of {table} are newer than its latest write"
        yield from _finding(what, column, _streamed(session, ahead, session.seq, end))


def _check_bodies(session: Session) -> Iterator[str]:
    for table, name, column, read in _BODIES:
        rows = _streamed(session, f"SELECT {name}, {column} FROM {table} WHERE book = ?")
        yield from _finding(f"Rows of {table} cannot be decoded", name, (row for row in rows if _fails(read, row[1])))
    answers = f"SELECT r.id, {answer_rows.COLUMNS} FROM retrievals r {answer_rows.JOIN} WHERE r.book = ?"
    damaged = (row for row in _streamed(session, answers) if _fails(answer_rows.decode, *row[1:]))
    yield from _finding("Rows of retrievals cannot be decoded", "id", damaged)


def _fails(read: Callable[..., object], *columns: Any) -> bool:
    try:
        read(*columns)
    except Exception:
        # Damaged bytes can fail in any way.
        return True
    return False


def _check_orphans(session: Session) -> Iterator[str]:
    for table in erasure.TABLES[1:]:
        sql = f"SELECT slot FROM {table} t WHERE book = ? AND slot <> ? AND NOT EXISTS ({_ITS_CASE})"
        yield from _finding(f"Rows of {table} belong to no case", "slot", _streamed(session, sql, vectors.MODEL))
    still_stored = f"SELECT id FROM tombstones t WHERE book = ? AND EXISTS ({_ITS_CASE})"
    yield from _finding("Erased cases are still stored", "id", _streamed(session, still_stored))


def _check_versions(session: Session) -> Iterator[str]:
    earlier = "SELECT COUNT(*) FROM history h WHERE h.book = c.book AND h.slot = c.slot"
    gaps = f"SELECT id FROM cases c WHERE book = ? AND version <> 1 + ({earlier})"
    yield from _finding("Cases do not have each of their earlier versions", "id", _streamed(session, gaps))
    for log in ("outcomes", "feedback"):
        twice = f"SELECT key FROM {log} WHERE book = ? AND until = ? GROUP BY slot, key HAVING COUNT(*) > 1"
        yield from _finding(f"Keys of {log} count more than once", "key", _streamed(session, twice, FOREVER))


def _check_standings(session: Session) -> Iterator[str]:
    def differing() -> Iterator[Row]:
        rows = iter(_streamed(session, f"SELECT id, slot, {_STANDING} FROM cases WHERE book = ?"))
        while batch := list(islice(rows, 500)):
            logged = lookup.standings(session, [row[1] for row in batch], lookup.NOW)
            for row, expected in zip(batch, logged, strict=True):
                if not all(math.isclose(*pair, abs_tol=1e-9) for pair in zip(row[2:], expected, strict=True)):
                    yield row

    yield from _finding("Cases have a confidence, usefulness or count that their logs do not give", "id", differing())
