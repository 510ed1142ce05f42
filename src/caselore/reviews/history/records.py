"""What the readers find, before names, moves and reverts are settled."""

from typing import NamedTuple

from msgspec import Struct, field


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
