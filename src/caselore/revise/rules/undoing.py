"""Reversing changes."""

from dataclasses import replace
from typing import Any

from caselore.cases import values
from caselore.cases.errors import InputError, NotFoundError, shown
from caselore.cases.interchange import ACTIVE, Status
from caselore.cases.results import Entry
from caselore.retain import versions
from caselore.retain.books import Book, Session
from caselore.revise.rules import log
from caselore.revise.rules.evidence import subjects
from caselore.revise.rules.log import Logged, RuleChange


def undo(stored: Book, given: Any) -> list[RuleChange]:
    """Reverse all of these changes or none. One that is already undone is left so, which makes a retry safe."""
    listed = [given] if isinstance(given, RuleChange | str | int) else list(values.items(given, "The changes"))
    if any(isinstance(each, RuleChange) and each.id is None for each in listed):
        raise InputError("A change from a dry run was never made, so there is nothing to undo.")
    ids = values.names([each.id if isinstance(each, RuleChange) else each for each in listed], "A change's id")
    with stored.writing() as session:
        slots = dict.fromkeys(_slot(session, each) for each in ids)
        wanted, undone = set(ids), {}
        for slot in slots:
            later: list[Logged] = []
            for each in reversed(log.of_case(session, slot)):
                if each.change.id in wanted:
                    undone[each.change.id] = each.change if each.change.undone else _reverse(session, each, later)
                elif not each.change.undone:
                    later.append(each)
        return [undone[each] for each in ids]


def _slot(session: Session, change_id: str) -> int:
    if (found := log.by_id(session, change_id)) is None:
        raise NotFoundError(f"{session.label} has no change {shown(change_id)}. List its changes to see the ids.")
    return found.slot


def _reverse(session: Session, logged: Logged, later: list[Logged]) -> RuleChange:
    (subject,), change = subjects(session, [logged.slot]), logged.change
    try:
        _check_unchanged(logged, subject.entry, later)
        if logged.feature is None:
            versions.set_status(session, logged.slot, Status(ACTIVE))
        else:
            versions.set_feature(session, logged.slot, logged.feature, change.before[logged.feature])
    except InputError as error:
        raise InputError(
            f"Change {shown(change.id)} cannot be undone, because case {shown(change.case_id)} has changed since. "
            f"{error} Nothing was undone."
        ) from None
    change = replace(change, undone=True)
    log.mark_undone(session, Logged(change, logged.slot, subject.seen))
    return change


def _check_unchanged(logged: Logged, entry: Entry, later: list[Logged]) -> None:
    change, name = logged.change, logged.feature
    if newer := [each.change.id for each in later if each.feature == name]:
        raise InputError(f"Undo the later change {shown(newer[0])} first.")
    if name is not None:
        if (value := entry.case.features.get(name)) != change.after[name]:
            raise InputError(
                f"Its {shown(name)} is now {shown(value)}, not {shown(change.after[name])}. "
                f"To go back to {shown(change.before[name])}, retain the case with that value."
            )
    elif entry.status == ACTIVE:
        raise InputError("It is active again.")
    elif entry.reason != change.reason or change.after != {
        "status": entry.status,
        "superseded_by": entry.superseded_by,
    }:
        raise InputError(f"It is now {entry.status} for another reason. To bring it back anyway, reinstate it.")
