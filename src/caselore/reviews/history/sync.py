"""Synchronising a casebook with a repository's history.

Making a casebook mirror a repository's history.

Git is asked about each change once, and the answer is kept. Names, moves and reverts reach back over all changes, so
those are settled afresh from the answers, and only the changes that come out differently are written.
"""

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec

from caselore import Casebook, InputError, NotFoundError
from caselore.cases.errors import quote
from caselore.reviews.changes import retain_changes
from caselore.reviews.history import commits, records
from caselore.reviews.history.branches import DEEPEN, find_base
from caselore.reviews.history.git import Git
from caselore.reviews.history.github import closed_pulls
from caselore.reviews.history.people import People, mailmap_digest
from caselore.reviews.history.reconciliation import key_of, known_as, settled
from caselore.reviews.history.records import Edits, Past
from caselore.reviews.reviews import Reviews

T = TypeVar("T")
# A table is spread over this many values, so that one new change rewrites little.
_PAGES = 16
# Raise this when the readers find something new in a commit, so that everything is read again.
VERSION = 2


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


class Ledger:
    def __init__(self, book: Casebook, repo: str) -> None:
        self._state, self._prefix = book.state, f"history {digest(repo)}"

    def get(self, name: str) -> Any:
        return self._state.get(f"{self._prefix} {name}")

    def put(self, name: str, value: Any) -> None:
        if self.get(name) != value:
            self._state[f"{self._prefix} {name}"] = value

    def table(self, name: str, kind: type[T]) -> dict[str, T]:
        pages = (msgspec.json.decode(text) for page in range(_PAGES) for text in self.get(f"{name} {page}") or ())
        return {key: msgspec.convert(value, kind) for key, value in pages}

    def put_table(self, name: str, rows: Mapping[str, Any]) -> None:
        pages: list[list[str]] = [[] for _ in range(_PAGES)]
        for key in sorted(rows):
            pages[zlib.crc32(key.encode()) % _PAGES].append(msgspec.json.encode([key, rows[key]]).decode())
        for number, page in enumerate(pages):
            self.put(f"{name} {number}", page or None)


def blanked(changes: Sequence[Past], erased: Collection[str]) -> list[Past]:
    """The changes, with no text left in the erased ones, in their pull requests, or in the reverts that quote them.

    Hashes and numbers stay, so that they are not read again. Without files they make no case.
    """
    keys = set(erased)
    kept = []
    for change in changes:
        own = {key for key in known_as(change) if not key.startswith('"')}
        undone = {key if key.startswith('"') else key_of(key, None) for key in change.reverts}
        if keys.isdisjoint({change.id, *own, *undone}):
            kept.append(change)
            continue
        keys.update(known_as(change))
        kept.append(
            Past(
                id=change.id,
                title="",
                created=change.closed,
                closed=change.closed,
                edits=Edits(),
                number=change.number,
                commits=change.commits,
                reverts=tuple(key for key in change.reverts if not key.startswith('"')),
                is_rejected=change.is_rejected,
            )
        )
    return kept


_BATCH = 200
_RETIRED = ""


class Synced(NamedTuple):
    written: int
    people: People
    notes: tuple[str, ...]


def sync_history(
    reviews: Reviews,
    repo: str,
    git: Git | None,
    tip: str | None,
    *,
    pulls: Sequence[Past] = (),
    own: Sequence[str] = (),
    most: int = records.DEFAULT_CHANGES,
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
    landings, has_older = commits.find_landings(git, tip, most)
    wanted = {each.after[: commits.SHORT]: each for each in landings}
    known = ledger.table("landed", Past) if ledger.get("view") == _view(git) else {}
    unread = [landing for key, landing in wanted.items() if key not in known]
    deadline = time.monotonic() + records.SYNC_SECONDS
    while unread:
        known |= {each.id: each for each in commits.read_changes(git, unread[-_BATCH:])}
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
    retain_changes(book, changed, may_move=True)
    for case_id in (each for each in digests if stored.get(each) == _RETIRED):
        book.reinstate(case_id)
    for case_id in (each for each in stored if stored[each] != _RETIRED and each not in digests):
        with suppress(NotFoundError):
            book.retire(case_id, "Not in the history of the base branch")
    ledger.put_table("stored", dict.fromkeys(stored, _RETIRED) | digests)
    return len(changed)


_log = logging.getLogger(__name__)


def sync_git(
    reviews: Reviews,
    folder: str | os.PathLike[str] = ".",
    *,
    base: str | None = None,
    limit: int = records.DEFAULT_CHANGES,
) -> int:
    """Make `reviews` hold the latest `limit` changes of the base branch, and count those that were new or differed."""
    if not isinstance(limit, int) or not 1 <= limit <= records.MAX_CHANGES:
        raise InputError(f"limit must be a whole number from 1 to {records.MAX_CHANGES:,}, not {quote(limit)}.")
    git = Git(folder)
    found = find_base(git, base)
    synced = sync_history(reviews, git.name, git, found.commit if found else None, most=limit)
    for note in synced.notes:
        _log.warning("%s", note)
    return synced.written


def read_pull_requests(text: str, *, repo: str | None = None) -> list[dict[str, Any]]:
    """The closed pull requests in the output of `gh pr list --json`, as changes for `Reviews.retain_many`."""
    if not isinstance(text, str):
        raise InputError(f"The pull requests must be the text that gh printed, not {type(text).__name__}.")
    pulls, repo = closed_pulls(text, repo)
    return settled([], pulls, repo, None)[0]
