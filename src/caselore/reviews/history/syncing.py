"""Making a casebook mirror a repository's history.

Git is asked about each change once, and the answer is kept. Names, moves and reverts reach back over all changes, so
those are settled afresh from the answers, and only the changes that come out differently are written.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from caselore import NotFoundError
from caselore.reviews.history import commits, limits, mainline
from caselore.reviews.history.branches import DEEPEN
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
    ledger = Ledger(reviews.book, repo)
    known_pulls = ledger.table("pulls", Past) | {each.id: each for each in pulls}
    if pulls:
        ledger.put_table("pulls", known_pulls)
    shortened = {each[: commits.SHORT] for each in own}
    others = [pull for _, pull in sorted(known_pulls.items()) if shortened.isdisjoint(pull.commits)]
    cursor = digest([_view(git), tip, most, git and (mailmap_digest(git), git.remote), others])
    if (last := ledger.get("cursor")) and last["at"] == cursor:
        return Synced(0, People(ledger.table("people", str)), tuple(last["notes"]))

    ledger.put("cursor", None)
    landed, notes, is_whole = _landed(ledger, git, tip, most) if git and tip else ([], [], True)
    changes, people = settled(landed, others, repo, git)
    written = _mirror(reviews, ledger, changes)
    ledger.put_table("people", people.names)
    if is_whole:
        ledger.put("cursor", {"at": cursor, "notes": notes})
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
    ledger.put_table("landed", {each.id: each for each in landed})
    ledger.put("view", _view(git))
    notes = []
    if git.boundary:
        notes.append(f"The clone is shallow, which hides older history. {DEEPEN}")
    if unread:
        notes.append(f"Only the latest {len(landed):,} of {len(wanted):,} changes are read yet. Each run reads more.")
    elif has_older:
        notes.append(f"The history is limited to the latest {len(landed):,} changes.")
    return landed, notes, not unread


def _mirror(reviews: Reviews, ledger: Ledger, changes: list[dict[str, Any]]) -> int:
    """A change that has left the history is retired, which keeps its feedback for when it comes back."""
    stored = ledger.table("stored", str)
    digests = {each["id"]: digest(each) for each in changes}
    changed = [each for each in changes if stored.get(each["id"]) != digests[each["id"]]]
    # An empty list would leave the stored reviewers as they are, while the author alone replaces them with nobody.
    reviews.retain_many(each | {"reviewers": each["reviewers"] or [each.get("author", "")]} for each in changed)
    for case_id in (each for each in digests if stored.get(each) == _RETIRED):
        reviews.book.reinstate(case_id)
    for case_id in (each for each in stored if stored[each] != _RETIRED and each not in digests):
        with suppress(NotFoundError):
            reviews.book.retire(case_id, "Not in the history of the base branch")
    ledger.put_table("stored", dict.fromkeys(stored, _RETIRED) | digests)
    return len(changed)
