"""Synchronising a casebook with a repository's history.

Git is asked about each change once, and the answer is cached in the casebook's state. Names, moves and reverts reach
back over all changes, so each sync reconciles them afresh, and writes only the changes that come out differently.
"""

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from caselore import Casebook, InputError, NotFoundError
from caselore.cases.errors import quote
from caselore.cases.format import pluralize
from caselore.reviews.changes import retain_changes
from caselore.reviews.history.branches import find_base
from caselore.reviews.history.commits import find_landings, read_changes
from caselore.reviews.history.git import UNSHALLOW_HINT, Git
from caselore.reviews.history.github import read_pulls
from caselore.reviews.history.people import People, mailmap_digest
from caselore.reviews.history.rebases import join_rebased
from caselore.reviews.history.reconciliation import reconcile, redact
from caselore.reviews.history.records import DEFAULT_CHANGES, MAX_CHANGES, SHORT_HASH, PastChange
from caselore.reviews.reviews import Reviews
from caselore.reviews.roster import ACTIVITY_KEY

T = TypeVar("T")
_log = logging.getLogger(__name__)

# Raise this when the readers find something new in a commit, so that everything is read again.
_READER_VERSION = 4
# A sync reads batches of changes, the newest first, until this time is up. The next sync reads on.
_READ_SECONDS = 30
_BATCH_SIZE = 200
# A cached table is spread over this many values of the state, so that one new change rewrites little.
_PAGES = 16
# What stands in place of the digest of a change that has left the history.
_RETIRED = ""


def sync_git(
    reviews: Reviews, folder: str | os.PathLike[str] = ".", *, base: str | None = None, limit: int = DEFAULT_CHANGES
) -> int:
    """Make `reviews` hold the latest changes of a git repository's base branch.

    The repository is only read. A change that has left the history is retired. Whatever limits the history, such as a
    shallow clone, is logged as a warning.

    Args:
        reviews: Where to keep the changes.
        folder: Any folder of the repository.
        base: The branch or commit whose history is read. By default it is the target branch that CI names, or else
            the repository's main branch.
        limit: The most changes to hold, from 1 to 1,000,000.

    Returns:
        How many changes were new or differed from what was stored.

    Raises:
        InputError: `limit` is invalid, or `base` does not exist.
        CaseloreError: Git is missing, or the folder is not in a repository.
    """
    if not isinstance(limit, int) or not 1 <= limit <= MAX_CHANGES:
        raise InputError(f"limit must be a whole number from 1 to {MAX_CHANGES:,}, not {quote(limit)}.")
    git = Git(folder)
    branch = find_base(git, base)
    tip = branch.commit if branch else None
    result = sync_history(reviews, git.name, git, tip, limit=limit)
    for note in result.notes:
        _log.warning("%s", note)
    return result.written


def read_pull_requests(text: str, *, repo: str | None = None) -> list[dict[str, Any]]:
    """Read the closed pull requests in the output of `gh pr list --json`.

    Args:
        text: What `gh` printed: one list, several lists, or one object on each line.
        repo: The repository's name. By default it is taken from the pull requests' addresses.

    Returns:
        Changes for `Reviews.retain_many`, the oldest first. Open pull requests, bots' and plain reverts are left out.

    Raises:
        InputError: The text is not such output, or has the pull requests of several repositories.
    """
    if not isinstance(text, str):
        raise InputError(f"The pull requests must be the text that gh printed, not {type(text).__name__}.")
    pulls, repo = read_pulls(text, repo)
    history = reconcile([], pulls, repo, None)
    for note in history.notes:
        _log.warning("%s", note)
    return history.changes


class SyncResult(NamedTuple):
    """How many changes a sync wrote, the names that the history uses, and what limits that history."""

    written: int
    people: People
    notes: tuple[str, ...]


def sync_history(
    reviews: Reviews,
    repo: str,
    git: Git | None,
    tip: str | None,
    *,
    pulls: Sequence[PastChange] = (),
    exclude: Sequence[str] = (),
    limit: int = DEFAULT_CHANGES,
    humans: Sequence[str] = (),
) -> SyncResult:
    """Make a casebook mirror a repository's commits and pull requests.

    Args:
        reviews: Where to keep the changes.
        repo: The repository's name.
        git: The repository, or None to use only pull requests.
        tip: The latest commit to read, or None to read none.
        pulls: Pull requests to add to those that earlier syncs were given.
        exclude: The commits under review. A pull request that became one of them is left out.
        limit: The most changes to read from git.
        humans: The names, addresses and logins that are not to be taken for bots.
    """
    book = reviews.book
    cache = _Cache(book, repo)
    pulls_by_id = cache.load_table("pulls", PastChange) | {pull.id: _with_all_files(pull, git) for pull in pulls}
    all_pulls = sorted(pulls_by_id.values(), key=lambda pull: (pull.closed, pull.id))
    excluded_hashes = {commit[:SHORT_HASH] for commit in exclude}
    excluded_pulls = {pull.id for pull in all_pulls if excluded_hashes.intersection(pull.commits)}

    naming = git and (mailmap_digest(git), git.remote)
    inputs = digest([_reader_digest(git), tip, limit, naming, all_pulls, sorted(excluded_pulls), humans])
    # With the same inputs there is nothing to do, unless the number of cases shows that one was erased.
    if (last_sync := cache.get("cursor")) and last_sync["at"] == [inputs, len(book)]:
        return SyncResult(0, People(cache.load_table("people", str)), tuple(last_sync["notes"]))
    cache.put("cursor", None)

    stored_digests = cache.load_table("stored", str)
    erased = {case_id for case_id in stored_digests if case_id not in book}
    landed, notes, is_complete = _read_landed(cache, git, tip, limit) if git and tip else ([], [], True)
    if erased:
        # A rebased series is one change, but its commits are cached one by one.
        series = [change for change in join_rebased(landed, all_pulls) if change.id in erased]
        redacted = redact([*landed, *all_pulls], erased.union(*(change.commits for change in series)))
        landed, all_pulls = redacted[: len(landed)], redacted[len(landed) :]
    cache.save_table("pulls", {pull.id: pull for pull in all_pulls if pull.requested is None})
    cache.save_table("landed", {change.id: change for change in landed})
    cache.put("view", _reader_digest(git))

    other_pulls = [pull for pull in all_pulls if pull.id not in excluded_pulls]
    changes, people, activity, history_notes = reconcile(landed, other_pulls, repo, git, humans)
    notes += history_notes
    book.state[f"{ACTIVITY_KEY} {digest(repo)}"] = activity
    cache.save_table("people", people.names)
    if newly_erased := [case_id for case_id in erased if stored_digests[case_id] != _RETIRED]:
        # Erasing again scrubs the database's files of the cached rows that were just replaced.
        book.erase(newly_erased)
    written = _write_changes(book, cache, stored_digests, changes)
    if is_complete:
        cache.put("cursor", {"at": [inputs, len(book)], "notes": notes})
    return SyncResult(written, people, tuple(notes))


def _with_all_files(pull: PastChange, git: Git | None) -> PastChange:
    """A pull request with the files that gh left out, if the clone has its merge commit."""
    if not (pull.has_more_files and git and pull.commits and (commit := git.resolve(pull.commits[0]))):
        return pull
    (merged,) = git.edits_between([(git.resolve(f"{commit}^"), commit)])
    if not set(pull.edits.files) <= set(merged.files):
        return pull
    return replace(pull, edits=merged, has_more_files=False)


def digest(value: Any) -> str:
    """A short hash of any value that can be written as JSON."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


class _Cache:
    """What a casebook's state keeps of one repository between syncs.

    The tables are "landed" and "pulls" (changes as they were read), "people" (canonical names) and "stored" (a digest
    of each change as it was written). The values are "view" (the reader's digest) and "cursor" (the last full sync).
    """

    def __init__(self, book: Casebook, repo: str) -> None:
        self._state = book.state
        self._prefix = f"history {digest(repo)}"

    def get(self, name: str) -> Any:
        return self._state.get(f"{self._prefix} {name}")

    def put(self, name: str, value: Any) -> None:
        if self.get(name) != value:
            self._state[f"{self._prefix} {name}"] = value

    def load_table(self, name: str, row_type: type[T]) -> dict[str, T]:
        rows = (msgspec.json.decode(text) for page in range(_PAGES) for text in self.get(f"{name} {page}") or ())
        return {key: msgspec.convert(value, row_type) for key, value in rows}

    def save_table(self, name: str, rows: Mapping[str, Any]) -> None:
        pages: list[list[str]] = [[] for _ in range(_PAGES)]
        for key in sorted(rows):
            pages[zlib.crc32(key.encode()) % _PAGES].append(msgspec.json.encode([key, rows[key]]).decode())
        for number, page in enumerate(pages):
            self.put(f"{name} {number}", page or None)


def _reader_digest(git: Git | None) -> str:
    """A hash of all that decides what is read from a commit, besides the commit itself."""
    return digest([_READER_VERSION, git and (sorted(git.shallow_boundary), git.is_partial)])


def _read_landed(cache: _Cache, git: Git, tip: str, limit: int) -> tuple[list[PastChange], list[str], bool]:
    """The latest changes up to `tip`, notes on what limits them, and whether there was time to read them all."""
    landings, has_older = find_landings(git, tip, limit)
    wanted = {landing.after[:SHORT_HASH]: landing for landing in landings}
    known = cache.load_table("landed", PastChange) if cache.get("view") == _reader_digest(git) else {}
    unread = [landing for change_id, landing in wanted.items() if change_id not in known]
    deadline = time.monotonic() + _READ_SECONDS
    while unread:
        known |= {change.id: change for change in read_changes(git, unread[-_BATCH_SIZE:])}
        del unread[-_BATCH_SIZE:]
        if time.monotonic() > deadline:
            break
    landed = [known[change_id] for change_id in wanted if change_id in known]
    notes = []
    if git.shallow_boundary:
        notes.append(f"The clone is shallow, which hides older history. {UNSHALLOW_HINT}")
    if not git.is_partial and (damaged := sum(change.edits.additions is None for change in landed if change.title)):
        notes.append(f"Git could not read all the content of {pluralize(damaged, 'past change')}. Run git fsck.")
    if unread:
        notes.append(f"Only the latest {len(landed):,} of {len(wanted):,} changes are read yet. Each run reads more.")
    elif has_older:
        notes.append(f"The history is limited to the latest {len(landed):,} changes.")
    return landed, notes, not unread


def _write_changes(book: Casebook, cache: _Cache, stored_digests: dict[str, str], changes: list[dict[str, Any]]) -> int:
    """Store the changes that differ, and count them.

    A change that has left the history is retired, which keeps its feedback for when it comes back.
    """
    digests = {change["id"]: digest(change) for change in changes}
    different = [change for change in changes if stored_digests.get(change["id"]) != digests[change["id"]]]
    retain_changes(book, different, repo_may_change=True)
    for case_id in digests:
        if stored_digests.get(case_id) == _RETIRED:
            book.reinstate(case_id)
    for case_id, stored_digest in stored_digests.items():
        if stored_digest != _RETIRED and case_id not in digests:
            with suppress(NotFoundError):
                book.retire(case_id, "Not in the history of the base branch")
    cache.save_table("stored", dict.fromkeys(stored_digests, _RETIRED) | digests)
    return len(different)
