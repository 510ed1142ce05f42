"""The files and line counts between two states of a repository."""

from collections.abc import Iterator, Sequence

from caselore.reviews.history import limits
from caselore.reviews.history.git import Git
from caselore.reviews.history.records import Edits

_OPTIONS = ("-r", "-z", "-l1000", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers")


def between(git: Git, pairs: Sequence[tuple[str | None, str]]) -> list[Edits]:
    """The edits from each first commit to its second. None stands for the second's own parent, if it has one."""
    lines = [f"{after} {before or ''}".strip() for before, after in pairs]
    output = git.run("diff-tree", "--stdin", "--always", "--root", *_OPTIONS, *_detail(git), lines=lines)
    return list(_parsed(output, is_counted=not git.is_partial))[1:]


def uncommitted(git: Git, since: str | None) -> Edits:
    """The edits from a commit to the tracked files as they are on disk."""
    start = since or git.run("hash-object", "-t", "tree", "--stdin").strip()
    # Only counting compares contents, which tells an edited file from one that was merely touched.
    # It needs the old contents, and of those a partial clone has only the checked-out ones.
    is_counted = not git.is_partial or since == git.commit("HEAD")
    detail = ("--numstat", "-M") if is_counted else _detail(git)
    return next(_parsed(git.run("diff-index", *_OPTIONS, *detail, start, "--"), is_counted=is_counted))


def moves(git: Git, before: str, after: str) -> dict[str, str]:
    output = git.run("diff-tree", *_OPTIONS, "--raw", _detail(git)[1], "--diff-filter=R", before, after, "--")
    return next(_parsed(output, is_counted=False)).moves


def _detail(git: Git) -> tuple[str, str]:
    return ("--raw", "-M100%") if git.is_partial else ("--numstat", "-M")


def _parsed(output: str, *, is_counted: bool) -> Iterator[Edits]:
    """The edits before the first commit's heading, then those after each."""
    fields = iter(output.split("\0"))
    files: list[str] = []
    moves: dict[str, str] = {}
    additions = deletions = 0
    for field in fields:
        if field.startswith(":"):
            path, is_move = ("", True) if " R" in field else (next(fields), False)
        elif "\t" in field:
            added, deleted, path = field.split("\t", 2)
            additions += int(added.replace("-", "0"))
            deletions += int(deleted.replace("-", "0"))
            is_move = not path
        else:
            counts = (additions, deletions) if is_counted else (None, None)
            yield Edits(files=tuple(files[: limits.FILES]), moves=moves, additions=counts[0], deletions=counts[1])
            files, moves, additions, deletions = [], {}, 0, 0
            continue
        if is_move:
            old, path = next(fields), next(fields)
            moves[old] = path
        files.append(path)
