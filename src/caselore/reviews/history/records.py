"""What the readers of git, GitHub and diffs produce, and the limits on how much they read.

`Person`, `Edits` and `PastChange` are cached in a casebook's state, so their fields keep their names.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

DEFAULT_CHANGES = 5_000
MAX_CHANGES = 1_000_000
MAX_BRANCH_COMMITS = 250
MAX_FILES = 5_000
MAX_REVIEWERS = 50
MAX_TITLE_CHARS = 300
MAX_NAME_CHARS = 200
MAX_MESSAGE_CHARS = 50_000
MAX_INPUT_BYTES = 200_000_000
# How many characters of a commit's hash are kept, and make a change's id.
SHORT_HASH = 12


class Person(NamedTuple):
    """One spelling of somebody. Either part may be empty."""

    name: str
    email: str = ""


class Edits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The files that a change touches.

    Attributes:
        files: Their paths after the change.
        moves: The new path of each moved file, by its old one.
        additions: The lines added, if they could be counted.
        deletions: The lines deleted, if they could be counted.
    """

    files: tuple[str, ...] = ()
    moves: dict[str, str] = field(default_factory=dict)
    additions: int | None = None
    deletions: int | None = None


class PastChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A merged or rejected change as it was read, before names, moves and reverts are reconciled.

    Attributes:
        id: Its short commit hash, or `owner/repo#12` for a pull request.
        title: Its title.
        created: When work on it began, in seconds since 1970.
        closed: When it was merged or rejected, in seconds since 1970.
        edits: The files that it touches.
        author: Who wrote it.
        reviewers: Who approved it, or asked for changes. In what format 1 cached, also who commented or merged.
        commenters: Who only commented on it.
        mergers: Who merged it, which counts as a review.
        activity: Everyone who did anything on it, each with when they last did.
        review_delays: Each reviewer and commenter, with how many seconds after its opening they first answered.
        number: The number of its pull or merge request.
        commits: The short hashes that it is known by.
        reverts: What it undoes. Each is a hash, `owner/repo#12`, or a title in double quotes.
        is_rejected: Whether it was closed without being merged.
        url: Its web page.
        has_more_files: Whether its list of files is known to be incomplete.
        subjects: The subjects of a pull request's commits, if they were listed.
        requested: If it is still open, who is asked to review it. Such a change is not cached, and makes no case.
    """

    id: str
    title: str
    created: int
    closed: int
    edits: Edits
    author: Person | None = None
    reviewers: tuple[Person, ...] = ()
    commenters: tuple[Person, ...] = ()
    mergers: tuple[Person, ...] = ()
    activity: tuple[tuple[Person, int], ...] = ()
    review_delays: tuple[tuple[Person, int], ...] = ()
    number: int | None = None
    commits: tuple[str, ...] = ()
    reverts: tuple[str, ...] = ()
    is_rejected: bool = False
    url: str | None = None
    has_more_files: bool = False
    subjects: tuple[str, ...] = ()
    requested: tuple[Person, ...] | None = None


class Proposal(Struct, frozen=True, kw_only=True):
    """The change under review.

    Attributes:
        edits: The files that it touches.
        source: Where it came from, in words, such as "the diff".
        title: Its title.
        author: Its main author.
        coauthors: Everyone else who wrote some of it.
        commits: The full hashes of its own commits.
    """

    edits: Edits
    source: str
    title: str | None = None
    author: Person | None = None
    coauthors: tuple[Person, ...] = ()
    commits: tuple[str, ...] = ()


def latest_activity(events: Iterable[tuple[Person, int]]) -> tuple[tuple[Person, int], ...]:
    """Each person's last time among these, for `PastChange.activity`."""
    return tuple(dict(sorted(events, key=lambda event: event[1])).items())[-2 * MAX_REVIEWERS :]


def one_line(text: str, max_chars: int = MAX_TITLE_CHARS) -> str:
    """A text with single spaces for all its white space, cut to `max_chars`."""
    return " ".join(text.replace("\0", " ").split())[:max_chars]
