"""Changing a stored case's content or status. The version it replaces moves to the history."""

from dataclasses import replace
from typing import Any

from caselore.cases import interchange
from caselore.cases.errors import InputError, shown
from caselore.cases.interchange import ACTIVE, Status
from caselore.cases.times import from_micros, micros
from caselore.retain.books import Session


def revise(session: Session, slot: int, body: bytes) -> None:
    _archive(session, slot, session.now)
    session.change(
        "UPDATE cases SET revision = revision + 1, body = ? WHERE book = ? AND slot = ?", body, session.book, slot
    )


def set_feature(session: Session, slot: int, name: str, value: Any) -> None:
    """Revise one feature of a case, or with None remove it."""
    ((case_id, created_at, body),) = session.rows(
        "SELECT id, created_at, body FROM cases WHERE book = ? AND slot = ?", slot
    )
    case = interchange.stored_case(case_id, body, from_micros(created_at))
    case = replace(case, features={**case.features, name: value})
    session.settings.schema.check(case.features, session.label)
    revise(session, slot, interchange.body(interchange.content(case)))


def set_status(session: Session, slot: int, status: Status) -> None:
    wanted = (status.name, None if status.reason is None else status.reason.encode(), status.superseded_by)
    if session.rows("SELECT status, reason, successor FROM cases WHERE book = ? AND slot = ?", slot) != [wanted]:
        _archive(session, slot, session.now if status.at is None else micros(status.at))
        sql = "UPDATE cases SET status = ?, reason = ?, successor = ? WHERE book = ? AND slot = ?"
        session.change(sql, *wanted, session.book, slot)


def is_news(session: Session, slot: int, status: Status) -> bool:
    """Whether a status that a record brings is known to be later than the stored one."""
    ((since, current),) = session.rows("SELECT since, status FROM cases WHERE book = ? AND slot = ?", slot)
    if status.at is not None:
        return bool(micros(status.at) > since)
    hidden = "SELECT 1 FROM history WHERE book = ? AND slot = ? AND status <> ? LIMIT 1"
    return current == ACTIVE and not session.rows(hidden, slot, ACTIVE)


def change_status(session: Session, case_id: str, status: Status) -> int:
    """Set a case's status, refusing a successor that is unknown or leads back to it, and give its slot."""
    slot, successor, seen = session.slot(case_id), status.superseded_by, {case_id}
    if successor is not None:
        session.slot(successor)
    while successor is not None and successor not in seen:
        seen.add(successor)
        later = session.rows("SELECT successor FROM cases WHERE book = ? AND id = ?", successor)
        successor = later[0][0] if later else None
    if successor == case_id:
        raise InputError(
            f"Case {shown(case_id)} cannot be superseded by {shown(status.superseded_by)}, which leads back to it."
        )
    set_status(session, slot, status)
    return slot


def _archive(session: Session, slot: int, at: int) -> None:
    ((since,),) = session.rows("SELECT since FROM cases WHERE book = ? AND slot = ?", slot)
    change = (max(at, since), session.seq, session.book, slot)
    session.change(
        "INSERT INTO history SELECT book, slot, version, revision, status, reason, successor, since, ?, ?, body "
        "FROM cases WHERE book = ? AND slot = ?",
        *change,
    )
    session.change("UPDATE cases SET version = version + 1, since = ?, seq = ? WHERE book = ? AND slot = ?", *change)
