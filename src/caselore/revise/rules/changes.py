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
from caselore.revise.rules.language import load_evidence

# The keys of a stored change's body: these fields of `RuleChange`, and one for the digests.
_BODY_FIELDS = ("rule", "case_id", "action", "reason", "evidence", "before", "after")
_DIGESTS_KEY = "seen"


@dataclass(frozen=True, kw_only=True, slots=True)
class RuleChange(Value):
    """What one rule did to one case.

    Attributes:
        id: The change's id, for `Casebook.unrevise`. It is None in a dry run.
        rule: The rule's name.
        case_id: The case that was changed.
        action: "retire", "supersede" or "set".
        reason: Why, in words.
        evidence: The figures that `reason` states.
        before: The case's `status` and `superseded_by` before the change, or for "set" the feature by its name.
        after: The same values after the change.
        at: When the change was made.
        undone: Whether it has since been reversed.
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


class LoggedChange(NamedTuple):
    """A change as the log keeps it, with the digests of the case's evidence when it was made or undone."""

    change: RuleChange
    slot: int
    digests: list[str]

    @property
    def feature(self) -> str | None:
        """The feature that was set, or None if it was the status that changed."""
        return next(iter(self.change.after)) if self.change.action == "set" else None


def history(book: Book) -> list[RuleChange]:
    """Every change, the oldest first."""
    with book.reading() as session:
        return [logged.change for logged in _select(session, "")]


def of_case(session: Session, slot: int) -> list[LoggedChange]:
    """One case's changes, the oldest first."""
    return _select(session, "AND slot = ?", slot)


def append(session: Session, logged: LoggedChange) -> None:
    change = logged.change
    ((place,),) = session.rows("SELECT COALESCE(MAX(place), 0) + 1 FROM changes WHERE book = ?")
    row = (session.book, change.id, logged.slot, place, to_micros(change.at), _encode_body(logged))
    session.change("INSERT INTO changes VALUES (?, ?, ?, ?, ?, 0, ?)", *row)


def undo(book: Book, changes: Any) -> list[RuleChange]:
    """Reverse all of these changes or none. One that is already undone is left so, which makes a retry safe."""
    ids = _change_ids(changes)
    wanted = set(ids)
    undone = {}
    with book.writing() as session:
        for slot in dict.fromkeys(_slot_of(session, change_id) for change_id in ids):
            # Newest first, so that each change is undone on the state that it left.
            later_in_force: list[LoggedChange] = []
            for logged in reversed(of_case(session, slot)):
                change = logged.change
                if change.id in wanted:
                    undone[change.id] = change if change.undone else _reverse(session, logged, later_in_force)
                elif not change.undone:
                    later_in_force.append(logged)
    return [undone[change_id] for change_id in ids]


def _change_ids(changes: Any) -> list[str]:
    is_single = isinstance(changes, RuleChange | str | int)
    items = [changes] if is_single else list(validation.iterable(changes, "The changes"))
    if any(isinstance(item, RuleChange) and item.id is None for item in items):
        raise InputError("A change from a dry run was never made, so there is nothing to undo.")
    ids = [item.id if isinstance(item, RuleChange) else item for item in items]
    return list(validation.names(ids, "A change's id"))


def _slot_of(session: Session, change_id: str) -> int:
    if not (matching := _select(session, "AND id = ?", change_id)):
        raise NotFoundError(f"{session.label} has no change {quote(change_id)}. List its changes to see the ids.")
    return matching[0].slot


def _reverse(session: Session, logged: LoggedChange, later_in_force: list[LoggedChange]) -> RuleChange:
    change = logged.change
    (case,) = load_evidence(session, [logged.slot])
    try:
        _check_unchanged(logged, case.entry, later_in_force)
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
    # With today's evidence, so that no rule makes the change again until there is more.
    body = _encode_body(LoggedChange(change, logged.slot, case.digests))
    session.change("UPDATE changes SET undone = 1, body = ? WHERE book = ? AND id = ?", body, session.book, change.id)
    return change


def _check_unchanged(logged: LoggedChange, entry: Entry, later_in_force: list[LoggedChange]) -> None:
    """Raise unless the feature or status that a change set is still as the change left it."""
    change, feature = logged.change, logged.feature
    if newer := [later.change.id for later in later_in_force if later.feature == feature]:
        raise InputError(f"Undo the later change {quote(newer[0])} first.")
    if feature is not None:
        if (value := entry.case.features.get(feature)) != change.after[feature]:
            raise InputError(
                f"Its {quote(feature)} is now {quote(value)}, not {quote(change.after[feature])}. "
                f"To go back to {quote(change.before[feature])}, retain the case with that value."
            )
        return
    if entry.status == ACTIVE:
        raise InputError("It is active again.")
    status = {"status": entry.status, "superseded_by": entry.superseded_by}
    if entry.reason != change.reason or status != change.after:
        raise InputError(f"It is now {entry.status} for another reason. To bring it back anyway, reinstate it.")


def _encode_body(logged: LoggedChange) -> bytes:
    fields = {name: getattr(logged.change, name) for name in _BODY_FIELDS}
    return validation.encode_json(fields | {_DIGESTS_KEY: logged.digests})


def _select(session: Session, condition: str, *parameters: object) -> list[LoggedChange]:
    sql = f"SELECT id, slot, at, undone, body FROM changes WHERE book = ? {condition} ORDER BY place"
    selected = []
    for change_id, slot, at, undone, encoded in session.rows(sql, *parameters):
        body = validation.decode_json(encoded)
        fields = {name: body[name] for name in _BODY_FIELDS}
        change = RuleChange(id=change_id, at=from_micros(at), undone=bool(undone), **fields)
        selected.append(LoggedChange(change, slot, body[_DIGESTS_KEY]))
    return selected
