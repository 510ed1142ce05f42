"""The retrieval log: what was asked, and what was found or decided."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from caselore.cases import values
from caselore.cases.errors import NotFoundError, shown
from caselore.cases.records import Feedback
from caselore.cases.times import FOREVER, from_micros, iso
from caselore.retain import compaction, logs
from caselore.retain.books import Session
from caselore.retain.erasure import ERASED_QUERY
from caselore.retain.store import among, insert


class Decision(NamedTuple):
    """`answer` holds no case's content: under "cases" it lists each one shown, as its slot, version and revision."""

    id: str
    kind: str
    at: int
    query: Mapping[str, Any]
    answer: Mapping[str, Any]


def new_id(at: int) -> str:
    """Ids sort by time, so the log only ever grows at its end."""
    return f"{at // 1000:011x}{os.urandom(5).hex()}"


def write(session: Session, decisions: Sequence[Decision]) -> None:
    # A commit whose answer was lost may have stored some of them already.
    sql = "SELECT id FROM retrievals WHERE book = ? AND id IN ({})"
    logged = set(among(session.tx, sql, (session.book,), [each.id for each in decisions]))
    decisions = [each for each in decisions if (each.id,) not in logged]
    origins = list({each.query["like"] for each in decisions if "like" in each.query})
    buried = among(session.tx, "SELECT id FROM tombstones WHERE book = ? AND id IN ({})", (session.book,), origins)
    erased = {case_id for (case_id,) in buried} - session.find(origins).keys()
    rows, problems = [], {}
    for each in decisions:
        origin, problem = each.query.get("like"), each.query.get("problem")
        problems[each.id] = problem.encode() if problem and origin not in erased else None
        query = ERASED_QUERY if origin in erased else values.encode(each.query)
        rows.append(
            (session.book, each.id, each.kind, each.at, origin, problems[each.id], query, values.encode(each.answer))
        )
    insert(session.tx, "retrievals", rows)
    _tally(session, [each for each in decisions if each.kind == "retrieval"])
    _complete_feedback(session, {each.id: each for each in decisions}, problems)


def _complete_feedback(session: Session, arrived: Mapping[str, Decision], problems: Mapping[str, bytes | None]) -> None:
    """Give feedback that came before its retrieval the query, and the revision that was shown."""
    # With DISTINCT, SQLite would scan all of the feedback.
    early = "SELECT retrieval, slot FROM feedback WHERE book = ? AND retrieval IN ({})"
    for named, slot in set(among(session.tx, early, (session.book,), list(arrived))):
        # The `seq` of a closed row says when it was closed, which `explain` relies on.
        session.change(
            "UPDATE feedback SET asked = ?, revision = COALESCE(?, revision), "
            "seq = CASE WHEN until = ? THEN ? ELSE seq END WHERE book = ? AND retrieval = ? AND slot = ?",
            *(problems[named], _revision_shown(arrived[named], slot), FOREVER, session.seq, session.book, named, slot),
        )


def _revision_shown(decision: Decision, slot: int) -> int | None:
    return next((case[2] for case in decision.answer["cases"] if case[0] == slot), None)


def _tally(session: Session, retrievals: Sequence[Decision]) -> None:
    times = Counter(case[0] for each in retrievals for case in each.answer["cases"])
    last = {case[0]: each.at for each in retrievals for case in each.answer["cases"]}
    session.tx.executemany(
        "INSERT INTO tallies SELECT book, slot, ?, ? FROM cases WHERE book = ? AND slot = ? "
        "ON CONFLICT (book, slot) DO UPDATE SET times = tallies.times + excluded.times, "
        "last_at = CASE WHEN excluded.last_at > tallies.last_at THEN excluded.last_at ELSE tallies.last_at END",
        [(times[slot], last[slot], session.book, slot) for slot in sorted(times)],
    )


def read(session: Session, decision_id: str) -> Decision | None:
    """The decision, if it was logged. One from the compacted part of the log is an error that says so."""
    decision = _logged(session, decision_id)
    if decision is None and re.fullmatch("[0-9a-f]{21}", decision_id):
        horizon = compaction.horizon(session)
        if int(decision_id[:11], 16) * 1000 < horizon:
            raise NotFoundError(
                f"{session.label} has no retrieval {shown(decision_id)}: compact dropped those from before "
                f"{iso(from_micros(horizon).replace(microsecond=0))}. An earlier snapshot may hold it."
            )
    return decision


def _logged(session: Session, decision_id: str) -> Decision | None:
    for kind, at, query, answer in session.rows(
        "SELECT kind, at, query, answer FROM retrievals WHERE book = ? AND id = ?", decision_id
    ):
        return Decision(decision_id, kind, at, values.decode(query), values.decode(answer))
    return None


def rate(session: Session, slot: int, feedback: Feedback, waiting: Decision | None) -> None:
    """Store feedback. If its retrieval is still in another process's buffer, the query is filled in on arrival."""
    decision = waiting or (_logged(session, feedback.retrieval) if feedback.retrieval else None)
    line, asked = logs.line(feedback), None
    if decision is not None:
        asked = decision.query.get("problem")
        feedback = replace(feedback, revision=_revision_shown(decision, slot))
    logs.rate(session, slot, feedback, line, session.now, asked)
