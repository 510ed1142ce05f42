"""Removing cases for good, with the logged queries about them, including those that are not logged yet."""

from collections.abc import Collection
from itertools import islice

from caselore.cases import times, validation
from caselore.cases.capture import rejection_id
from caselore.retain import contexts, fits, logged_answers
from caselore.retain.books import Session
from caselore.retain.store import select_in
from caselore.retain.vectors import digest

# The tables that hold a case's rows.
TABLES = ("cases", "history", "outcomes", "feedback", "citations", "tallies", "changes", "vectors")
# An erasure leaves only this many bits of each problem text's digest: too few to identify a text, but enough to tell
# it from nearly all of the queries that other processes have yet to log.
_MARK_BITS = 16
# How long those marks are needed. A query that waited longer to be logged is left out after any erasure.
_MARK_LIFE = times.DAY
_BATCH_ROWS = 500


def erase(session: Session, ids: Collection[str]) -> None:
    """Replace cases by tombstones. Erasing one again is no error, so that an interrupted erase can be finished."""
    done = still_erased(session, ids)
    slots = {case_id: session.slot(case_id) for case_id in ids if case_id not in done}
    if not slots:
        return
    # The answer that a run rejected is stored apart, with the run's problem.
    slots |= session.find(list(map(rejection_id, slots)))
    problems = _problem_texts(session, list(slots.values()))
    texts = logged_answers.texts_of_cases(session, slots.values())
    for case_id, slot in slots.items():
        for table in TABLES:
            session.change(f"DELETE FROM {table} WHERE book = ? AND slot = ?", session.book, slot)
        session.change("INSERT INTO tombstones VALUES (?, ?, ?, ?)", session.book, slot, case_id, session.seq)
    session.erased += len(slots)
    _forget_contexts(session, problems, *_forget_queries(session, slots, problems))
    logged_answers.forget(session, slots, texts)
    fits.clear(session)
    forget_old_erasures(session)
    erasure = validation.encode_json({"ids": list(slots), "marks": sorted(set(map(_mark, problems)))})
    session.change("INSERT INTO erasures VALUES (?, ?, ?, ?)", session.book, session.seq, session.now, erasure)


def still_erased(session: Session, ids: Collection[str]) -> set[str]:
    """Those of `ids` whose case has been erased, and not retained again."""
    sql = "SELECT id FROM tombstones WHERE book = ? AND id IN ({})"
    erased = {case_id for (case_id,) in select_in(session.tx, sql, (session.book,), list(ids))}
    return erased - session.find(list(erased)).keys()


def forget_old_erasures(session: Session) -> None:
    session.tx.execute("DELETE FROM erasures WHERE book = ? AND at < ?", (session.book, session.now - _MARK_LIFE))


class ErasedSince:
    """The erasures since the write `after`, which cannot have reached queries that were not logged at the time."""

    def __init__(self, session: Session, after: int) -> None:
        rows = (
            session.rows("SELECT seq, body FROM erasures WHERE book = ? AND seq > ?", after) if session.erased else []
        )
        # By case id and by mark, the last write that erased it.
        self._ids: dict[str, int] = {}
        self._marks: dict[int, int] = {}
        for seq, body in sorted(rows):
            erasure = validation.decode_json(body)
            self._ids |= dict.fromkeys(erasure["ids"], seq)
            self._marks |= dict.fromkeys(erasure["marks"], seq)
        self._latest = max((seq for seq, _ in rows), default=0)
        self._forgotten_before = times.now() - _MARK_LIFE if session.erased else 0

    def follows(self, seq: int, at: int) -> bool:
        """Whether any case may have been erased after a query that was asked at time `at`, after the write `seq`."""
        return self._latest > seq or at < self._forgotten_before

    def covers(self, origin: str | None, problem: str | None, seq: int, at: int) -> bool:
        """Whether erasing would have removed a query that was asked at time `at`, just after the write `seq`."""
        if at < self._forgotten_before:
            return True
        if origin is not None:
            return self._ids.get(origin, 0) > seq
        return bool(problem and self._marks) and self._marks.get(_mark(problem or ""), 0) > seq


def _mark(problem: str) -> int:
    return digest(problem) % (1 << _MARK_BITS)


def _problem_texts(session: Session, slots: list[int]) -> set[str]:
    """Every problem text that these cases have had."""
    sql = "SELECT body FROM {} WHERE book = ? AND slot IN ({{}})"
    rows = (
        row
        for table in ("cases", "history")
        for row in select_in(session.tx, sql.format(table), (session.book,), slots)
    )
    return {problem for (body,) in rows if (problem := validation.decode_json(body).get("problem"))}


def _forget_queries(session: Session, ids: Collection[str], problems: set[str]) -> tuple[set[str], set[str]]:
    """Delete the logged queries that were about these cases, or that quote one of their problems.

    Returns the ids of those queries, and of those that keep an equal text because it is another case's.
    """
    sql = "SELECT id, origin FROM queries WHERE book = ? AND {} IN ({{}})"
    about = select_in(session.tx, sql.format("origin"), (session.book,), list(ids))
    quoting = list(select_in(session.tx, sql.format("problem"), (session.book,), list(map(digest, problems))))
    # An attempt that never finished has no case of its own, by which its queries could be erased.
    stored = session.find(list({origin for _, origin in quoting if origin is not None}))
    gone = {query for query, _ in about} | {query for query, origin in quoting if origin not in stored}
    session.tx.executemany("DELETE FROM queries WHERE book = ? AND id = ?", [(session.book, query) for query in gone])
    return gone, {query for query, _ in quoting} - gone


def _forget_contexts(session: Session, problems: set[str], gone: set[str], spared: set[str]) -> None:
    """Blank the copies of those queries and problems in feedback on other cases."""
    changes = []
    sql = (
        "SELECT f.seq, f.line, r.query, f.asked, f.body FROM feedback f "
        "LEFT JOIN retrievals r ON r.book = f.book AND r.id = f.retrieval WHERE f.book = ?"
    )
    rows = iter(session.tx.stream(sql, (session.book,)))
    while batch := list(islice(rows, _BATCH_ROWS)):
        expanded = contexts.expand(session, [row[-1] for row in batch])
        for (seq, line, query, asked, body), whole_body in zip(batch, expanded, strict=True):
            forgotten = query in gone or (asked is not None and asked.decode() in problems and query not in spared)
            content = validation.decode_json(whole_body)
            # A reference to an erased case expands to no context, and so can stay.
            kept_body = validation.encode_json(content) if content.pop("context", "") in problems else body
            if (kept := (None if forgotten else asked, kept_body)) != (asked, body):
                changes.append((*kept, session.book, seq, line))
    session.tx.executemany("UPDATE feedback SET asked = ?, body = ? WHERE book = ? AND seq = ? AND line = ?", changes)
