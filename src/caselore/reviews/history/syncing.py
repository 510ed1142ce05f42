"""Making a casebook mirror a repository's history.

Git is asked about each change once, and the answer is kept. Names, moves and reverts reach back over all changes, so
those are settled afresh from the answers, and only the changes that come out differently are written.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from caselore import Casebook, NotFoundError
from caselore.reviews import retaining
from caselore.reviews.history import commits, limits, mainline
from caselore.reviews.history.branches import DEEPEN
from caselore.reviews.history.erasing import blanked
from caselore.reviews.history.git import Git
from caselore.reviews.history.ledger import VERSION, Ledger, digest
from caselore.reviews.history.people import People, mailmap_digest
from caselore.reviews.history.records import Past
from caselore.reviews.history.settling import settled
from caselore.reviews.reviews import Reviews

_BATCH = 200
_RETIRED = ""


class Synced(NamedTuple):
    written: int
    people: People
    notes: tuple[str, ...]


def sync(
    reviews: Reviews,
    repo: str,
    git: Git | None,
    tip: str | None,
    *,
    pulls: Sequence[Past] = (),
    own: Sequence[str] = (),
    most: int = limits.CHANGES,
) -> Synced:
    """Mirror the history up to `tip`, and all pull requests given so far but those that are the commits `own`."""
    book, ledger = reviews.book, Ledger(reviews.book, repo)
    by_id = ledger.table("pulls", Past) | {each.id: each for each in pulls}
    known_pulls = sorted(by_id.values(), key=lambda each: (each.closed, each.id))
    shortened = {each[: commits.SHORT] for each in own}
    left_out = {pull.id for pull in known_pulls if shortened.intersection(pull.commits)}
    cursor = digest([_view(git), tip, most, git and (mailmap_digest(git), git.remote), known_pulls, sorted(left_out)])
    # The count tells of an erasure.
    if (last := ledger.get("cursor")) and last["at"] == [cursor, len(book)]:
        return Synced(0, People(ledger.table("people", str)), tuple(last["notes"]))

    ledger.put("cursor", None)
    stored = ledger.table("stored", str)
    erased = {case_id for case_id in stored if case_id not in book}
    landed, notes, is_whole = _landed(ledger, git, tip, most) if git and tip else ([], [], True)
    if erased:
        kept = blanked([*landed, *known_pulls], erased)
        landed, known_pulls = kept[: len(landed)], kept[len(landed) :]
    ledger.put_table("pulls", {each.id: each for each in known_pulls})
    ledger.put_table("landed", {each.id: each for each in landed})
    ledger.put("view", _view(git))
    changes, people = settled(landed, [each for each in known_pulls if each.id not in left_out], repo, git)
    ledger.put_table("people", people.names)
    if newly := [case_id for case_id in erased if stored[case_id] != _RETIRED]:
        # Erasing again clears the files of the rows that were just replaced.
        book.erase(newly)
    written = _mirror(book, ledger, stored, changes)
    if is_whole:
        ledger.put("cursor", {"at": [cursor, len(book)], "notes": notes})
    return Synced(written, people, tuple(notes))


def _view(git: Git | None) -> str:
    """All that decides what git says of a commit, besides its hash."""
    return digest([VERSION, git and (sorted(git.boundary), git.is_partial)])


def _landed(ledger: Ledger, git: Git, tip: str, most: int) -> tuple[list[Past], list[str], bool]:
    landings, has_older = mainline.landings(git, tip, most)
    wanted = {each.after[: commits.SHORT]: each for each in landings}
    known = ledger.table("landed", Past) if ledger.get("view") == _view(git) else {}
    unread = [landing for key, landing in wanted.items() if key not in known]
    deadline = time.monotonic() + limits.SYNC_SECONDS
    while unread:
        known |= {each.id: each for each in commits.changes(git, unread[-_BATCH:])}
        del unread[-_BATCH:]
        if time.monotonic() > deadline:
            break
    landed = [known[key] for key in wanted if key in known]
    notes = []
    if git.boundary:
        notes.append(f"The clone is shallow, which hides older history. {DEEPEN}")
    if unread:
        notes.append(f"Only the latest {len(landed):,} of {len(wanted):,} changes are read yet. Each run reads more.")
    elif has_older:
        notes.append(f"The history is limited to the latest {len(landed):,} changes.")
    return landed, notes, not unread


def _mirror(book: Casebook, ledger: Ledger, stored: dict[str, str], changes: list[dict[str, Any]]) -> int:
    """A change that has left the history is retired, which keeps its feedback for when it comes back."""
    digests = {each["id"]: digest(each) for each in changes}
    changed = [each for each in changes if stored.get(each["id"]) != digests[each["id"]]]
    retaining.retain(book, changed, may_move=True)
    for case_id in (each for each in digests if stored.get(each) == _RETIRED):
        book.reinstate(case_id)
    for case_id in (each for each in stored if stored[each] != _RETIRED and each not in digests):
        with suppress(NotFoundError):
            book.retire(case_id, "Not in the history of the base branch")
    ledger.put_table("stored", dict.fromkeys(stored, _RETIRED) | digests)
    return len(changed)
