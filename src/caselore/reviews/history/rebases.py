"""Making one change of the commits that a rebase, or a series of patches, put on the main line together."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from caselore.reviews.history.records import MAX_FILES, Edits, PastChange, latest_activity

# A rebase stamps its commits within this many seconds of each other, and long after they were written.
_SAME_PUSH_SECONDS, _REWRITTEN_SECONDS = 5, 60
# With only git to go by, a longer run is more likely an import or a rewritten history.
_MAX_GUESSED_COMMITS = 20


def join_rebased(landed: Sequence[PastChange], pulls: Iterable[PastChange]) -> list[PastChange]:
    """The landed changes, the oldest first, with each rebased series as one change that has its last commit's id."""
    # GitHub names a rebased pull request's last commit as its merge commit.
    pulls_by_commit = {pull.commits[0]: pull for pull in pulls if pull.commits and not pull.is_rejected}
    joined, end = [], len(landed)
    while end:
        start, pull = end - 1, pulls_by_commit.get(landed[end - 1].id)
        while start and landed[start - 1].id not in pulls_by_commit:
            if not _belongs(landed[start - 1], landed[start:end], pull):
                break
            start -= 1
        joined.append(_combine(landed[start:end]))
        end = start
    return joined[::-1]


def _belongs(earlier: PastChange, series: Sequence[PastChange], pull: PastChange | None) -> bool:
    """Whether a commit is part of the series that follows it."""
    first = series[0]
    # A merge, a squash and a revert each stand alone.
    if any(len(change.commits) != 1 or change.number or change.reverts for change in (earlier, first)):
        return False
    is_same_push = abs(first.closed - earlier.closed) <= _SAME_PUSH_SECONDS
    if pull is None:
        were_rewritten = earlier.closed - earlier.created > _REWRITTEN_SECONDS
        is_alike = (earlier.author, earlier.reviewers) == (first.author, first.reviewers)
        return is_same_push and were_rewritten and is_alike and len(series) < _MAX_GUESSED_COMMITS
    if pull.subjects:
        # GitHub shortens a long subject with an ellipsis.
        subjects = tuple(subject.rstrip("…") for subject in pull.subjects if subject)
        return len(series) < len(pull.subjects) and all(one.title.startswith(subjects) for one in (earlier, first))
    if not earlier.edits.files or not (pull.has_more_files or set(earlier.edits.files) <= set(pull.edits.files)):
        return False
    edits = _total_edits(series)
    lacks_files = not set(pull.edits.files) <= set(edits.files)
    lacks_lines = edits.additions is not None and edits.additions < (pull.edits.additions or 0)
    is_same_author = earlier.author == first.author
    return is_same_author + is_same_push + (lacks_files or lacks_lines) >= 2


def _combine(series: Sequence[PastChange]) -> PastChange:
    if len(series) == 1:
        return series[0]
    return replace(
        series[-1],
        title=series[0].title,
        author=series[0].author,
        created=min(change.created for change in series),
        edits=_total_edits(series),
        reviewers=tuple(dict.fromkeys(person for change in series for person in change.reviewers)),
        activity=latest_activity(event for change in series for event in change.activity),
        commits=tuple(change.id for change in reversed(series)),
    )


def _total_edits(series: Sequence[PastChange]) -> Edits:
    files: dict[str, None] = {}
    moves: dict[str, str] = {}
    for change in series:
        moved = change.edits.moves
        files = dict.fromkeys([*(moved.get(path, path) for path in files), *change.edits.files])
        moves = {old: moved.get(new, new) for old, new in moves.items()} | moved
    is_counted = all(change.edits.additions is not None for change in series)
    return Edits(
        files=tuple(files)[:MAX_FILES],
        moves=moves,
        additions=sum(change.edits.additions or 0 for change in series) if is_counted else None,
        deletions=sum(change.edits.deletions or 0 for change in series) if is_counted else None,
    )
