"""The log of the changes that rules have made."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import values
from caselore.cases.frozen import Value
from caselore.cases.times import from_micros, micros
from caselore.retain.books import Book, Session

_BODY = ("rule", "case_id", "action", "reason", "evidence", "before", "after")


@dataclass(frozen=True, kw_only=True, slots=True)
class RuleChange(Value):
    """What one rule did to one case. `action` is "retire", "supersede" or "set", and `id` is None in a dry run.

    `before` and `after` hold `status` and `superseded_by`, or for "set" the feature by its name.
    `evidence` has the figures that `reason` states.
    """

    id: str | None
    rule: str
    case_id: str
    action: str
    reason: str
    evidence: Mapping[str, Any]
    before: Mapping[str, Any]
    after: Mapping[str, Any]
    at: datetime
    undone: bool = False


class Logged(NamedTuple):
    """`seen` are digests of the outcomes and feedback that the case had when it was last changed or restored."""

    change: RuleChange
    slot: int
    seen: list[str]

    @property
    def feature(self) -> str | None:
        """The feature that was set, or None if it was the status that changed."""
        return next(iter(self.change.after)) if self.change.action == "set" else None


def history(stored: Book) -> list[RuleChange]:
    """Every change, the oldest first."""
    with stored.reading() as session:
        return [each.change for each in _read(session, "")]


def of_case(session: Session, slot: int) -> list[Logged]:
    return _read(session, "AND slot = ?", slot)


def by_id(session: Session, change_id: str) -> Logged | None:
    return next(iter(_read(session, "AND id = ?", change_id)), None)


def append(session: Session, logged: Logged) -> None:
    change = logged.change
    ((place,),) = session.rows("SELECT COALESCE(MAX(place), 0) + 1 FROM changes WHERE book = ?")
    row = (session.book, change.id, logged.slot, place, micros(change.at), _body(logged))
    session.change("INSERT INTO changes VALUES (?, ?, ?, ?, ?, 0, ?)", *row)


def mark_undone(session: Session, logged: Logged) -> None:
    sql = "UPDATE changes SET undone = 1, body = ? WHERE book = ? AND id = ?"
    session.change(sql, _body(logged), session.book, logged.change.id)


def _body(logged: Logged) -> bytes:
    return values.encode({name: getattr(logged.change, name) for name in _BODY} | {"seen": logged.seen})


def _read(session: Session, condition: str, *parameters: object) -> list[Logged]:
    sql = f"SELECT id, slot, at, undone, body FROM changes WHERE book = ? {condition} ORDER BY place"
    found = []
    for change_id, slot, at, undone, body in session.rows(sql, *parameters):
        stored = values.decode(body)
        fields = {name: stored[name] for name in _BODY}
        change = RuleChange(id=change_id, at=from_micros(at), undone=bool(undone), **fields)
        found.append(Logged(change, slot, stored["seen"]))
    return found
