"""The log of the changes that rules have made, and their reversal."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.errors import InputError, NotFoundError, quote
from caselore.cases.interchange import ACTIVE, Status
from caselore.cases.records import Value
from caselore.cases.results import Entry
from caselore.cases.times import from_micros, to_micros
from caselore.retain import cases
from caselore.retain.books import Book, Session
from caselore.revise.rules.language import subjects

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
    row = (session.book, change.id, logged.slot, place, to_micros(change.at), _body(logged))
    session.change("INSERT INTO changes VALUES (?, ?, ?, ?, ?, 0, ?)", *row)


def mark_undone(session: Session, logged: Logged) -> None:
    sql = "UPDATE changes SET undone = 1, body = ? WHERE book = ? AND id = ?"
    session.change(sql, _body(logged), session.book, logged.change.id)


def _body(logged: Logged) -> bytes:
    return validation.encode_json({name: getattr(logged.change, name) for name in _BODY} | {"seen": logged.seen})


def _read(session: Session, condition: str, *parameters: object) -> list[Logged]:
    sql = f"SELECT id, slot, at, undone, body FROM changes WHERE book = ? {condition} ORDER BY place"
    found = []
    for change_id, slot, at, undone, body in session.rows(sql, *parameters):
        stored = validation.decode_json(body)
        fields = {name: stored[name] for name in _BODY}
        change = RuleChange(id=change_id, at=from_micros(at), undone=bool(undone), **fields)
        found.append(Logged(change, slot, stored["seen"]))
    return found


def undo(stored: Book, given: Any) -> list[RuleChange]:
    """Reverse all of these changes or none. One that is already undone is left so, which makes a retry safe."""
    listed = [given] if isinstance(given, RuleChange | str | int) else list(validation.iterable(given, "The changes"))
    if any(isinstance(each, RuleChange) and each.id is None for each in listed):
        raise InputError("A change from a dry run was never made, so there is nothing to undo.")
    ids = validation.names([each.id if isinstance(each, RuleChange) else each for each in listed], "A change's id")
    with stored.writing() as session:
        slots = dict.fromkeys(_slot(session, each) for each in ids)
        wanted, undone = set(ids), {}
        for slot in slots:
            later: list[Logged] = []
            for each in reversed(of_case(session, slot)):
                if each.change.id in wanted:
                    undone[each.change.id] = each.change if each.change.undone else _reverse(session, each, later)
                elif not each.change.undone:
                    later.append(each)
        return [undone[each] for each in ids]


def _slot(session: Session, change_id: str) -> int:
    if (found := by_id(session, change_id)) is None:
        raise NotFoundError(f"{session.label} has no change {quote(change_id)}. List its changes to see the ids.")
    return found.slot


def _reverse(session: Session, logged: Logged, later: list[Logged]) -> RuleChange:
    (subject,), change = subjects(session, [logged.slot]), logged.change
    try:
        _check_unchanged(logged, subject.entry, later)
        if logged.feature is None:
            cases.set_status(session, logged.slot, Status(ACTIVE))
        else:
            cases.set_feature(session, logged.slot, logged.feature, change.before[logged.feature])
    except InputError as error:
        raise InputError(
            f"Change {quote(change.id)} cannot be undone, because case {quote(change.case_id)} has changed since. "
            f"{error} Nothing was undone."
        ) from None
    change = replace(change, undone=True)
    mark_undone(session, Logged(change, logged.slot, subject.seen))
    return change


def _check_unchanged(logged: Logged, entry: Entry, later: list[Logged]) -> None:
    change, name = logged.change, logged.feature
    if newer := [each.change.id for each in later if each.feature == name]:
        raise InputError(f"Undo the later change {quote(newer[0])} first.")
    if name is not None:
        if (value := entry.case.features.get(name)) != change.after[name]:
            raise InputError(
                f"Its {quote(name)} is now {quote(value)}, not {quote(change.after[name])}. "
                f"To go back to {quote(change.before[name])}, retain the case with that value."
            )
    elif entry.status == ACTIVE:
        raise InputError("It is active again.")
    elif entry.reason != change.reason or change.after != {
        "status": entry.status,
        "superseded_by": entry.superseded_by,
    }:
        raise InputError(f"It is now {entry.status} for another reason. To bring it back anyway, reinstate it.")
