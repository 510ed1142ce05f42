"""The records that history readers produce, and their size limits."""

from typing import NamedTuple

from msgspec import Struct, field

DEFAULT_CHANGES = 5_000
MAX_CHANGES = 1_000_000
# Commits whose parents are looked at, for each change wanted.
COMMITS_PER_CHANGE = 20
BRANCH_COMMITS = 250
FILES = 5_000
REVIEWERS = 50
TITLE_CHARS = 300
NAME_CHARS = 200
MESSAGE_CHARS = 50_000
MAX_INPUT_BYTES = 200_000_000
SYNC_SECONDS = 30
GIT_SECONDS = 300


class Person(NamedTuple):
    """One spelling of somebody. Either part may be empty."""

    name: str
    email: str = ""


class Edits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The files that a change touches. `moves` maps old paths to new ones, and `files` has the new."""

    files: tuple[str, ...] = ()
    moves: dict[str, str] = field(default_factory=dict)
    additions: int | None = None
    deletions: int | None = None


class Past(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change that was merged or rejected. Times are seconds since 1970.

    `commits` are the hashes it is known by. Each of `reverts` is a hash, `owner/repo#12` or a title in double quotes.
    """

    id: str
    title: str
    created: int
    closed: int
    edits: Edits
    author: Person | None = None
    reviewers: tuple[Person, ...] = ()
    number: int | None = None
    commits: tuple[str, ...] = ()
    reverts: tuple[str, ...] = ()
    is_rejected: bool = False
    url: str | None = None


class Proposal(Struct, frozen=True, kw_only=True):
    """The change under review. `source` says in words where it came from, and `commits` are its own."""

    edits: Edits
    source: str
    title: str | None = None
    author: Person | None = None
    coauthors: tuple[Person, ...] = ()
    commits: tuple[str, ...] = ()
