"""The retrieval log: what was asked and what was answered.

Answers and queries are compressed, and a long query is stored once however many retrievals ask it.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.errors import NotFoundError, quote
from caselore.cases.records import Feedback
from caselore.cases.times import FOREVER, from_micros, to_iso
from caselore.retain import answer_rows, erasure, logged_answers, logs
from caselore.retain.books import Book, Session
from caselore.retain.compression import compress, decompress
from caselore.retain.store import Transaction, first_row, insert, select_in
from caselore.retain.vectors import digest

# Stands for a query that was about an erased case.
_ERASED_QUERY = {"erased": True}
# A shorter query takes less room than the index entry that would find it again.
_SHARED_BYTES = 100
_SELECT = f"""SELECT r.id, r.kind, r.at, q.body, {answer_rows.COLUMNS} FROM retrievals r {answer_rows.JOIN}
    LEFT JOIN queries q ON q.book = r.book AND q.id = r.query WHERE r.book = ?"""
# A query about a case stays while feedback names it: that is how erasing the case finds the feedback's copy of it.
_COMPACTABLE = """FROM retrievals WHERE book = ? AND at < ? AND kind <> 'routing' AND NOT EXISTS
    (SELECT 1 FROM feedback f, queries q WHERE f.book = retrievals.book AND f.retrieval = retrievals.id
    AND q.book = retrievals.book AND q.id = retrievals.query AND q.origin IS NOT NULL)"""


class Decision(NamedTuple):
    """One entry of the log.

    Attributes:
        id: Its id, from `new_id`.
        kind: What kind of answer it is, such as "retrieval" or "routing".
        at: When it was asked.
        query: What was asked.
        answer: What was found. Its "cases" start with their slot, version and revision, and "seq" is the last write
            that it saw. Only its `logged_answers.CONTENT` can repeat what a case holds.
        stamp: The stamp of that write, until the decision is logged.
    """

    id: str
    kind: str
    at: int
    query: Mapping[str, Any]
    answer: Mapping[str, Any]
    stamp: int | None = None


def new_id(at: int) -> str:
    """Ids sort by time, so the log only ever grows at its end."""
    return f"{at // 1000:011x}{os.urandom(5).hex()}"


def write(session: Session, decisions: Sequence[Decision]) -> None:
    """Log these decisions, leaving out the query of any that is about a case which has been erased meanwhile."""
    # A commit whose answer was lost may have stored some of them already.
    sql = "SELECT id FROM retrievals WHERE book = ? AND id IN ({})"
    logged = set(select_in(session.tx, sql, (session.book,), [decision.id for decision in decisions]))
    decisions = _still_valid(session, [decision for decision in decisions if (decision.id,) not in logged])
    insert_decisions(session.tx, session.book, decisions)
    _count_retrievals(session, [decision for decision in decisions if decision.kind == "retrieval"])
    _complete_feedback(session, {decision.id: decision for decision in decisions})


def insert_decisions(tx: Transaction, book: int, decisions: Sequence[Decision]) -> None:
    """Add a row for each decision, and for each query that is not stored yet. The migration to format 2 calls this."""
    bodies = {decision.id: compress(decision.query) for decision in decisions if decision.query != _ERASED_QUERY}
    digests = {body: digest(body) for body in bodies.values() if len(body) >= _SHARED_BYTES}
    sql = "SELECT body, id FROM queries WHERE book = ? AND digest IN ({})"
    query_ids: dict[bytes, str] = dict(select_in(tx, sql, (book,), list(digests.values())))
    queries, answers = [], []
    for decision in decisions:
        query_id = decision.id
        if (body := bodies.get(decision.id)) is not None:
            query_id = query_ids.setdefault(body, decision.id)
            if query_id == decision.id:
                origin, problem = decision.query.get("like"), decision.query.get("problem")
                queries.append((book, query_id, origin, digest(problem) if problem else None, digests.get(body), body))
        answers.append(((decision.id, decision.kind, decision.at, query_id), decision.answer))
    insert(tx, "queries", queries)
    answer_rows.add(tx, book, answers)


def _still_valid(session: Session, decisions: Sequence[Decision]) -> Sequence[Decision]:
    """Of decisions that are not logged yet, those whose cases a failover has not rolled back, without erased text."""
    sql = "SELECT seq, stamp FROM writes WHERE book = ? AND seq IN ({})"
    earlier = list({decision.answer["seq"] for decision in decisions})
    history = set(select_in(session.tx, sql, (session.book,), earlier))
    kept = [decision for decision in decisions if (decision.answer["seq"], decision.stamp) in history]
    return _without_erased_queries(session, kept)


def _without_erased_queries(session: Session, decisions: Sequence[Decision]) -> Sequence[Decision]:
    """Decisions that are not logged yet, as they would be if erasing had found them in the log."""
    if not decisions or not session.erased:
        return decisions
    erased = erasure.ErasedSince(session, min(decision.answer["seq"] for decision in decisions))
    origins = {decision.query["like"] for decision in decisions if "like" in decision.query}
    absent, stored = erasure.still_erased(session, origins), session.find(list(origins))

    def is_erased(decision: Decision) -> bool:
        origin, problem = decision.query.get("like"), decision.query.get("problem")
        own_case = origin if origin in stored else None
        return origin in absent or erased.covers(own_case, problem, decision.answer["seq"], decision.at)

    def cleared(decision: Decision) -> Decision:
        # What the erased cases held is no longer known, so any answer from before may repeat it.
        if erased.follows(decision.answer["seq"], decision.at):
            decision = decision._replace(answer=logged_answers.without_content(dict(decision.answer)))
        return decision._replace(query=_ERASED_QUERY) if is_erased(decision) else decision

    return list(map(cleared, decisions))


def _count_retrievals(session: Session, retrievals: Sequence[Decision]) -> None:
    """Add to each case's count of how often it was found, which outlasts the log."""
    times = Counter(case[0] for decision in retrievals for case in decision.answer["cases"])
    last = {case[0]: decision.at for decision in retrievals for case in decision.answer["cases"]}
    session.tx.executemany(
        "INSERT INTO tallies SELECT book, slot, ?, ? FROM cases WHERE book = ? AND slot = ? "
        "ON CONFLICT (book, slot) DO UPDATE SET times = tallies.times + excluded.times, "
        "last_at = CASE WHEN excluded.last_at > tallies.last_at THEN excluded.last_at ELSE tallies.last_at END",
        [(times[slot], last[slot], session.book, slot) for slot in sorted(times)],
    )


def _complete_feedback(session: Session, arrived: Mapping[str, Decision]) -> None:
    """Give feedback that came before its retrieval the query, and the revision that was shown."""
    # With DISTINCT, SQLite would scan all of the feedback.
    early = "SELECT retrieval, slot FROM feedback WHERE book = ? AND retrieval IN ({})"
    for retrieval, slot in set(select_in(session.tx, early, (session.book,), list(arrived))):
        problem = arrived[retrieval].query.get("problem")
        # The `seq` of a closed row says when it was closed, which `explain` relies on.
        session.change(
            "UPDATE feedback SET asked = ?, revision = COALESCE(?, revision), "
            "seq = CASE WHEN until = ? THEN ? ELSE seq END WHERE book = ? AND retrieval = ? AND slot = ?",
            *(
                problem.encode() if problem else None,
                _revision_shown(arrived[retrieval], slot),
                FOREVER,
                session.seq,
                session.book,
                retrieval,
                slot,
            ),
        )


def record_feedback(session: Session, slot: int, feedback: Feedback, waiting: Decision | None) -> None:
    """Store feedback. If its retrieval is still in another process's buffer, the query is filled in on arrival."""
    decision = _find(session, feedback.retrieval, waiting) if feedback.retrieval else None
    line, asked = logs.to_line(feedback), None
    if decision is not None:
        asked = decision.query.get("problem")
        feedback = replace(feedback, revision=_revision_shown(decision, slot))
    logs.append_feedback(session, slot, feedback, line, session.now, asked)


def _revision_shown(decision: Decision, slot: int) -> int | None:
    return next((case[2] for case in decision.answer["cases"] if case[0] == slot), None)


def read(session: Session, decision_id: str, waiting: Decision | None = None) -> Decision | None:
    """The decision, if it is logged or `waiting` in this process's buffer.

    One from the compacted part of the log is an error that says so.
    """
    decision = _find(session, decision_id, waiting)
    if decision is None and re.fullmatch("[0-9a-f]{21}", decision_id):
        horizon = _compacted_before(session)
        if int(decision_id[:11], 16) * 1000 < horizon:
            raise NotFoundError(
                f"{session.label} has no retrieval {quote(decision_id)}: compact dropped those from before "
                f"{to_iso(from_micros(horizon).replace(microsecond=0))}. An earlier snapshot may hold it."
            )
    return decision


def _find(session: Session, decision_id: str, waiting: Decision | None) -> Decision | None:
    if waiting is not None:
        return next(iter(_still_valid(session, [waiting])), None)
    if (row := first_row(session.rows(f"{_SELECT} AND r.id = ?", decision_id))) is None:
        return None
    decision = _decode(*row)
    return decision._replace(answer=answer_rows.unpack(session.tx, session.book, decision.answer))


def _decode(decision_id: str, kind: str, at: int, query: bytes | None, head: bytes, tail: bytes | None) -> Decision:
    """A row of `_SELECT`, with its answer still packed."""
    asked = dict(_ERASED_QUERY) if query is None else decompress(query)
    return Decision(decision_id, kind, at, asked, answer_rows.decode(head, tail))


class DecisionSummary(NamedTuple):
    """An entry of the log as a list shows it. `cases` counts those found, and `agent` is a routing's choice."""

    id: str
    kind: str
    at: datetime
    query: Mapping[str, Any]
    cases: int
    agent: str | None


def latest(book: Book, limit: int, kind: str | None = None, before: str | None = None) -> list[DecisionSummary]:
    """The latest first, since ids sort by time. `before` is the id that the previous page ended on."""
    filters = {"r.kind = ?": kind, "r.id < ?": before}
    tests = {test: validation.name(value, "A decision's kind or id") for test, value in filters.items() if value}
    sql = f"{' AND '.join([_SELECT, *tests])} ORDER BY r.id DESC LIMIT ?"
    with book.reading() as session:
        rows = session.rows(sql, *tests.values(), limit)
    return [_summary(_decode(*row)) for row in rows]


def _summary(decision: Decision) -> DecisionSummary:
    cases, agent = len(decision.answer["cases"]), decision.answer.get("routing", {}).get("agent")
    return DecisionSummary(decision.id, decision.kind, from_micros(decision.at), decision.query, cases, agent)


def compact(session: Session, before: int) -> int:
    """Drop the retrievals from before this time, and count them. Routing decisions stay."""
    count: int = session.rows(f"SELECT COUNT(*) {_COMPACTABLE}", before)[0][0]
    if count:
        # Not a `change`, since no index follows this log.
        tails = f"DELETE FROM answer_tails WHERE book = ? AND id IN (SELECT id {_COMPACTABLE})"
        session.tx.execute(tails, (session.book, session.book, before))
        session.tx.execute(f"DELETE {_COMPACTABLE}", (session.book, before))
        _delete_unused_queries(session)
        session.tx.execute(
            "INSERT INTO compactions VALUES (?, ?) ON CONFLICT (book) DO UPDATE SET horizon = excluded.horizon",
            (session.book, max(before, _compacted_before(session))),
        )
    erasure.forget_old_erasures(session)
    return count


def _delete_unused_queries(session: Session) -> None:
    def ids(sql: str) -> set[str]:
        return {query_id for (query_id,) in session.tx.stream(sql, (session.book,))}

    unused = ids("SELECT id FROM queries WHERE book = ?") - ids("SELECT query FROM retrievals WHERE book = ?")
    session.tx.executemany(
        "DELETE FROM queries WHERE book = ? AND id = ?", [(session.book, id) for id in sorted(unused)]
    )


def _compacted_before(session: Session) -> int:
    """The time before which retrievals have been dropped, or 0."""
    return next((at for (at,) in session.rows("SELECT horizon FROM compactions WHERE book = ?")), 0)
