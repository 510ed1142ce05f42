"""The retrieval log: what was asked and what was answered, and the buffer that writes it."""

import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.errors import NotFoundError, StoreError, quote
from caselore.cases.records import Feedback
from caselore.cases.times import FOREVER, from_micros, to_iso
from caselore.retain import forks, logs
from caselore.retain.books import Book, CasebookGoneError, Session
from caselore.retain.erasure import ERASED_QUERY
from caselore.retain.store import insert, select_in

# A query about a case stays while feedback names it: that is how erasing the case finds the feedback's copy of it.
_COMPACTABLE = """FROM retrievals WHERE book = ? AND at < ? AND kind <> 'routing' AND (origin IS NULL OR NOT EXISTS
    (SELECT 1 FROM feedback f WHERE f.book = retrievals.book AND f.retrieval = retrievals.id))"""

# Seconds between a retrieval and the write that logs it, with any others of that time.
_DELAY = 0.5
_MOST_WAITING = 20_000
_log = logging.getLogger("caselore")


class Decision(NamedTuple):
    """One entry of the log.

    Attributes:
        id: Its id, from `new_id`.
        kind: "retrieval", "calibration", "routing" or "plan".
        at: When it was asked.
        query: What was asked.
        answer: What was found, with no case's content. Its "cases" start with their slot, version and revision.
    """

    id: str
    kind: str
    at: int
    query: Mapping[str, Any]
    answer: Mapping[str, Any]


def new_id(at: int) -> str:
    """Ids sort by time, so the log only ever grows at its end."""
    return f"{at // 1000:011x}{os.urandom(5).hex()}"


class LogBuffer:
    """Holds retrievals for a moment, so that a query returns without waiting for a write.

    It does its best: while the database is busy or read-only they stay here, and past a limit the oldest are dropped.
    """

    def __init__(self, book: Book) -> None:
        self._book = book
        self.after_fork(child=True)
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            self._waiting: dict[str, Decision] = {}
            self._lock, self._flushing = threading.Lock(), threading.Lock()
            self._timer: threading.Timer | None = None
            self._closed = False

    def add(self, decision: Decision) -> None:
        with self._lock:
            if len(self._waiting) >= _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]
            self._waiting[decision.id] = decision
            self._schedule(_DELAY)

    def _schedule(self, delay: float) -> None:
        if self._waiting and self._timer is None and not self._closed:
            self._timer = threading.Timer(delay, self._on_timer)
            self._timer.daemon = True
            # No thread can start while the interpreter shuts down; closing flushes instead.
            with suppress(RuntimeError):
                self._timer.start()

    def _on_timer(self) -> None:
        flushed = self.flush()
        with self._lock:
            self._timer = None
            self._schedule(_DELAY if flushed else 4 * _DELAY)

    def waiting(self, decision_id: str) -> Decision | None:
        return self._waiting.get(decision_id)

    def flush(self, wait: float | None = 0.25) -> bool:
        """Write what is waiting, and say whether that worked. `wait` is in seconds, and None is the store's timeout."""
        with self._flushing:
            with self._lock:
                batch = list(self._waiting.values())
            try:
                if batch:
                    with self._book.writing(wait) as session:
                        write(session, batch)
            except CasebookGoneError:
                _log.debug("%d retrievals of a casebook that is gone are dropped.", len(batch))
            except StoreError as error:
                _log.debug("%d retrievals are not logged yet: %s", len(batch), error)
                return False
            except Exception:
                # Trying again would fail again, and keep every later retrieval out of the log.
                _log.warning("%d retrievals cannot be logged, and are dropped.", len(batch), exc_info=True)
            with self._lock:
                for decision in batch:
                    self._waiting.pop(decision.id, None)
            return True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()
        self.flush()


def write(session: Session, decisions: Sequence[Decision]) -> None:
    """Log these decisions, leaving out the query of any that is about a case which has been erased meanwhile."""
    # A commit whose answer was lost may have stored some of them already.
    sql = "SELECT id FROM retrievals WHERE book = ? AND id IN ({})"
    logged = set(select_in(session.tx, sql, (session.book,), [decision.id for decision in decisions]))
    decisions = [decision for decision in decisions if (decision.id,) not in logged]
    erased = _erased_origins(session, decisions)
    rows, problems = [], {}
    for decision in decisions:
        origin, problem = decision.query.get("like"), decision.query.get("problem")
        problems[decision.id] = problem.encode() if problem and origin not in erased else None
        query = ERASED_QUERY if origin in erased else validation.encode_json(decision.query)
        answer = validation.encode_json(decision.answer)
        rows.append(
            (session.book, decision.id, decision.kind, decision.at, origin, problems[decision.id], query, answer)
        )
    insert(session.tx, "retrievals", rows)
    _count_retrievals(session, [decision for decision in decisions if decision.kind == "retrieval"])
    _complete_feedback(session, {decision.id: decision for decision in decisions}, problems)


def _erased_origins(session: Session, decisions: Sequence[Decision]) -> set[str]:
    origins = list({decision.query["like"] for decision in decisions if "like" in decision.query})
    tombstones = select_in(
        session.tx, "SELECT id FROM tombstones WHERE book = ? AND id IN ({})", (session.book,), origins
    )
    return {case_id for (case_id,) in tombstones} - session.find(origins).keys()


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


def _complete_feedback(session: Session, arrived: Mapping[str, Decision], problems: Mapping[str, bytes | None]) -> None:
    """Give feedback that came before its retrieval the query, and the revision that was shown."""
    # With DISTINCT, SQLite would scan all of the feedback.
    early = "SELECT retrieval, slot FROM feedback WHERE book = ? AND retrieval IN ({})"
    for retrieval, slot in set(select_in(session.tx, early, (session.book,), list(arrived))):
        # The `seq` of a closed row says when it was closed, which `explain` relies on.
        session.change(
            "UPDATE feedback SET asked = ?, revision = COALESCE(?, revision), "
            "seq = CASE WHEN until = ? THEN ? ELSE seq END WHERE book = ? AND retrieval = ? AND slot = ?",
            *(
                problems[retrieval],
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
    decision = waiting or (_logged(session, feedback.retrieval) if feedback.retrieval else None)
    line, asked = logs.to_line(feedback), None
    if decision is not None:
        asked = decision.query.get("problem")
        feedback = replace(feedback, revision=_revision_shown(decision, slot))
    logs.append_feedback(session, slot, feedback, line, session.now, asked)


def _revision_shown(decision: Decision, slot: int) -> int | None:
    return next((case[2] for case in decision.answer["cases"] if case[0] == slot), None)


def read(session: Session, decision_id: str) -> Decision | None:
    """The decision, if it was logged. One from the compacted part of the log is an error that says so."""
    decision = _logged(session, decision_id)
    if decision is None and re.fullmatch("[0-9a-f]{21}", decision_id):
        horizon = _compacted_before(session)
        if int(decision_id[:11], 16) * 1000 < horizon:
            raise NotFoundError(
                f"{session.label} has no retrieval {quote(decision_id)}: compact dropped those from before "
                f"{to_iso(from_micros(horizon).replace(microsecond=0))}. An earlier snapshot may hold it."
            )
    return decision


def _logged(session: Session, decision_id: str) -> Decision | None:
    for kind, at, query, answer in session.rows(
        "SELECT kind, at, query, answer FROM retrievals WHERE book = ? AND id = ?", decision_id
    ):
        return Decision(decision_id, kind, at, validation.decode_json(query), validation.decode_json(answer))
    return None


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
    filters = {"kind = ?": kind, "id < ?": before}
    tests = {test: validation.name(value, "A decision's kind or id") for test, value in filters.items() if value}
    sql = f"SELECT id, kind, at, query, answer FROM retrievals WHERE {' AND '.join(['book = ?', *tests])}"
    with book.reading() as session:
        rows = session.rows(f"{sql} ORDER BY id DESC LIMIT ?", *tests.values(), limit)
    return [_summary(*row) for row in rows]


def _summary(decision_id: str, kind: str, at: int, query: bytes, body: bytes) -> DecisionSummary:
    answer = validation.decode_json(body)
    agent = answer.get("routing", {}).get("agent")
    return DecisionSummary(
        decision_id, kind, from_micros(at), validation.decode_json(query), len(answer["cases"]), agent
    )


def compact(session: Session, before: int) -> int:
    """Drop the retrievals from before this time, and count them. Routing decisions stay."""
    count: int = session.rows(f"SELECT COUNT(*) {_COMPACTABLE}", before)[0][0]
    if count:
        # Not a `change`, since no index follows this log.
        session.tx.execute(f"DELETE {_COMPACTABLE}", (session.book, before))
        session.tx.execute(
            "INSERT INTO compactions VALUES (?, ?) ON CONFLICT (book) DO UPDATE SET horizon = excluded.horizon",
            (session.book, max(before, _compacted_before(session))),
        )
    return count


def _compacted_before(session: Session) -> int:
    """The time before which retrievals have been dropped, or 0."""
    return next((at for (at,) in session.rows("SELECT horizon FROM compactions WHERE book = ?")), 0)
