"""Storing changes, and correcting those that are already known."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from caselore import Casebook, Entry, InputError
from caselore.cases.errors import shown
from caselore.reviews import changes
from caselore.reviews.changes import Change


def retain(book: Casebook, records: Iterable[Mapping[str, Any]], *, may_move: bool = False) -> int:
    """`may_move` is for ids that name one change anywhere, as hashes do, in a repository that may be renamed."""
    if isinstance(records, str | Mapping) or not isinstance(records, Iterable):
        raise InputError("retain_many takes a list of changes. Put a single one in a list.")
    latest: dict[str | int, Change] = {}
    held: dict[str | int, Entry] = {}
    count, has_any = 0, len(book) > 0
    for count, record in enumerate(records, 1):
        change = changes.parse(record, f"Change {count}")
        key = count if change.id is None else str(change.id)
        if isinstance(key, str) and key not in latest and has_any and key in book:
            held[key] = book.get(key)
            latest[key] = changes.from_entry(held[key])
        if key in latest and not may_move:
            _check_repo(latest[key], change)
        latest[key] = _updated(latest[key], change) if key in latest else change
    cases = {key: changes.to_case(change) for key, change in latest.items()}
    # A revert is stored as a correction of the merge, so that `as_of` a time before it does not know of it.
    merges = {
        key: changes.to_case(replace(change, outcome="merged", reverted_at=None))
        for key, change in latest.items()
        if change.reverted_at and key not in held and isinstance(key, str)
    }
    book.retain_many((cases | merges).values())
    book.retain_many([cases[key] for key in merges])
    for key, entry in held.items():
        _reconcile(book, entry, cases[key]["outcomes"])
    return count


def _check_repo(old: Change, new: Change) -> None:
    if old.repo and new.repo and old.repo != new.repo:
        raise InputError(
            f"Change {shown(new.id)} of {shown(new.repo)} has the id of a change of {shown(old.repo)}. "
            f"Give ids that differ between repositories, such as '{new.repo}#{new.id}'."
        )


def _updated(old: Change, new: Change) -> Change:
    """What `new` leaves out stays as it was."""
    given = {name: value for name, value in asdict(new).items() if value is not None}
    given["files"] = new.files or old.files
    if new.outcome not in (None, "reverted"):
        given["reverted_at"] = new.reverted_at
    return replace(old, **given)


def _reconcile(book: Casebook, before: Entry, outcomes: list[dict[str, Any]]) -> None:
    """Retaining neither withdraws the outcome of a reviewer who is no longer listed, nor restores one who is again."""
    case_id, had = str(before.case.id), {each.key for each in before.outcomes if each.key and each.key == each.agent}
    for key in had - {each["key"] for each in outcomes}:
        book.retract(case_id, key)
    for outcome in outcomes:
        if outcome["key"] not in had:
            book.record_outcome(case_id, **outcome)
