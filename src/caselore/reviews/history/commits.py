"""Reading a repository's commits as changes, and parsing what their messages say.

A change is a merged branch, or a commit made directly on the main line.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import NamedTuple

from caselore.reviews.history.git import Git
from caselore.reviews.history.people import is_bot, parse_people
from caselore.reviews.history.records import (
    MAX_BRANCH_COMMITS,
    MAX_MESSAGE_CHARS,
    MAX_NAME_CHARS,
    MAX_REVIEWERS,
    SHORT_HASH,
    Edits,
    PastChange,
    Person,
    latest_activity,
    one_line,
)

# Grouping commits into changes

# How many commits are walked for each change wanted.
_COMMITS_PER_CHANGE = 20
_LONG_LIVED_BRANCH = r"(?:(?:origin|upstream)/)?(?:main|master|trunk|develop|release/[^']*)"
# The subject that git gives a pull, or a back-merge that was then fast-forwarded.
_SYNC_MERGE = re.compile(
    rf"Merge (?:remote-tracking )?branch '{_LONG_LIVED_BRANCH}'|Merge branch '([^']+)' of \S+ into \1$"
)
_RELEASE_MERGE = re.compile(r"Merge pull request #\d+ from [^/]+/(?:dev|develop|staging|release\S*)$")


@dataclass(frozen=True, slots=True)
class Landing:
    """The commits that reached the main line as one change.

    Attributes:
        before: The commit before the change, or None at the root.
        after: The commit that has the whole change.
        commits: The change's own commits, the oldest first.
        merge: The merge commit that brought them in, if any.
    """

    before: str | None
    after: str
    commits: tuple[str, ...]
    merge: str | None = None


class _Node(NamedTuple):
    time: int
    parents: list[str]
    subject: str


_Graph = dict[str, _Node]


def find_landings(git: Git, tip: str, limit: int) -> tuple[list[Landing], bool]:
    """The latest `limit` changes up to the commit `tip`, the oldest first, and whether there are older ones."""
    max_commits = limit * _COMMITS_PER_CHANGE
    graph = _read_graph(git, tip, max_commits)
    main_line = _main_line(graph, tip)
    visited = set(main_line)
    landings = [landing for commit in main_line for landing in _landings_at(graph, commit, visited)]
    # Where a shallow clone is cut, a commit seems to add every file. At the graph's edge a branch may be incomplete.
    complete = [
        landing
        for landing in landings
        if landing.after not in git.shallow_boundary and (landing.before in graph or not landing.before)
    ]
    return complete[-limit:], len(complete) > limit or len(graph) == max_commits


def _read_graph(git: Git, tip: str, limit: int) -> _Graph:
    output = git.run("rev-list", f"--max-count={limit}", "--encoding=UTF-8", "--format=%x00%H %ct %P%x00%s", tip, "--")
    fields = output.split("\0")[1:]
    graph = {}
    for heading, rest in zip(fields[::2], fields[1::2], strict=True):
        commit, time, parents = heading.split(" ", 2)
        graph[commit] = _Node(int(time or 0), parents.split(), rest.partition("\n")[0])
    return graph


def _joins_main_lines(graph: _Graph, node: _Node) -> bool:
    """Whether both parents of a merge are main lines, as in a pull or a release."""
    if len(node.parents) != 2:
        return False
    merged = graph.get(node.parents[1])
    # A contributor's own branch may be called "develop" too, but it does not end in a merge.
    is_release = _RELEASE_MERGE.match(node.subject) and merged and len(merged.parents) > 1
    return bool(_SYNC_MERGE.match(node.subject) or is_release)


def _main_line(graph: _Graph, tip: str) -> list[str]:
    """The main line's commits in order of time, but never one before its parent, whatever the clocks said."""
    times: dict[str, int] = {}
    stack = [tip]
    while stack:
        node = graph[stack[-1]]
        followed = node.parents[: 2 if _joins_main_lines(graph, node) else 1]
        parents = [parent for parent in followed if parent in graph]
        if unvisited := [parent for parent in parents if parent not in times]:
            stack += unvisited
        else:
            times[stack.pop()] = max([node.time, *(times[parent] for parent in parents)])
    return sorted(times, key=times.__getitem__)


def _landings_at(graph: _Graph, commit: str, visited: set[str]) -> Iterator[Landing]:
    """The changes that a main-line commit brought in. An octopus merge brings one for each branch."""
    node = graph[commit]
    first_parent, *branches = node.parents or [""]
    if not branches:
        yield Landing(first_parent or None, commit, (commit,))
    elif not _joins_main_lines(graph, node):
        for branch in branches:
            if not (commits := _branch_commits(graph, branch, visited)):
                continue
            latest = tuple(commits[-MAX_BRANCH_COMMITS:])
            if len(branches) == 1:
                yield Landing(first_parent, commit, latest, merge=commit)
            else:
                fork_point = next(iter(graph[commits[0]].parents), None)
                yield Landing(fork_point, branch, latest, merge=commit)


def _branch_commits(graph: _Graph, tip: str, visited: set[str]) -> list[str]:
    """The commits that only this branch brought, without its merges, the oldest first. They are added to `visited`."""
    commits, stack = [], [tip]
    while stack:
        if (commit := stack.pop()) in graph and commit not in visited:
            visited.add(commit)
            stack += graph[commit].parents
            if len(graph[commit].parents) < 2:
                commits.append(commit)
    return commits[::-1]


# Reading commits

# The last, empty field takes the text that git prints between commits.
_FORMAT_FIELDS = ("%H", "%an", "%ae", "%at", "%cn", "%ce", "%ct", "%B", "")
# The start of the year 9999, past which a time could not be stored.
_MAX_TIMESTAMP = 253_370_764_800


class Commit(NamedTuple):
    """One commit. Times are seconds since 1970."""

    author: Person
    authored_at: int
    committer: Person
    committed_at: int
    message: str


def read_changes(git: Git, landings: Sequence[Landing]) -> list[PastChange]:
    """One past change for each landing."""
    hashes = {commit for landing in landings for commit in (*landing.commits, landing.merge) if commit}
    commits = read_commits(git, hashes)
    all_edits = git.edits_between([(landing.before, landing.after) for landing in landings])
    return [_to_change(landing, commits, edits) for landing, edits in zip(landings, all_edits, strict=True)]


def read_commits(git: Git, hashes: Iterable[str]) -> dict[str, Commit]:
    """The commits with these hashes, by hash."""
    layout = "".join(f"%x00{field}" for field in _FORMAT_FIELDS)
    output = git.run("rev-list", "--no-walk", "--encoding=UTF-8", f"--format={layout}", "--stdin", stdin=hashes)
    fields = output.split("\0")[1:]
    commits = {}
    for start in range(0, len(fields), len(_FORMAT_FIELDS)):
        row = fields[start : start + len(_FORMAT_FIELDS)]
        commit, author, author_email, authored_at, committer, committer_email, committed_at, message, _ = row
        if len(message) > MAX_MESSAGE_CHARS:
            # The subject is at the start and the trailers are at the end.
            message = f"{message[: MAX_MESSAGE_CHARS // 2]}\n\n{message[-MAX_MESSAGE_CHARS // 2 :]}"
        commits[commit] = Commit(
            author=_person(author, author_email),
            authored_at=_timestamp(authored_at),
            committer=_person(committer, committer_email),
            committed_at=_timestamp(committed_at),
            message=message,
        )
    return commits


def main_author(commits: Sequence[Commit]) -> Person:
    """Who wrote most of a branch, else who began it. A bot's branch stays the bot's, and a bot's fixes do not count."""
    first = commits[0].author
    return first if is_bot(first) else mode(commit.author for commit in commits if not is_bot(commit.author))


def _to_change(landing: Landing, commits: dict[str, Commit], edits: Edits) -> PastChange:
    own = [commits[commit] for commit in landing.commits]
    last = commits[landing.merge or landing.after]
    with_merge = [last, *own] if landing.merge else own
    reviewers = [person for commit in with_merge for person in parse_reviewers(commit.message)]
    number = parse_request_number(last.message)
    # Without a sign of review, the committer may only have rebased or imported the commit.
    was_applied = not reviewers and (number or _is_signed_off_by(last.message, last.committer))
    mergers = (last.author,) if landing.merge else (last.committer,) if was_applied else ()
    activity = [(person, last.committed_at) for person in reviewers]
    for commit in with_merge:
        activity += [(person, commit.authored_at) for person in (commit.author, *parse_coauthors(commit.message))]
        activity.append((commit.committer, commit.committed_at))
    return PastChange(
        id=landing.after[:SHORT_HASH],
        title=(landing.merge and _parse_title(last.message)) or parse_subject(own[0].message),
        created=min(last.committed_at, *(commit.authored_at for commit in own)),
        closed=last.committed_at,
        edits=edits,
        author=main_author(own),
        reviewers=tuple(dict.fromkeys(reviewers))[:MAX_REVIEWERS],
        mergers=mergers,
        # A wrong clock can date a commit after its own merge.
        activity=latest_activity((person, min(at, last.committed_at)) for person, at in activity),
        number=number,
        commits=tuple(dict.fromkeys(commit[:SHORT_HASH] for commit in (landing.after, *landing.commits))),
        reverts=_net_reverts(landing, commits),
    )


def _net_reverts(landing: Landing, commits: dict[str, Commit]) -> tuple[str, ...]:
    """What a landing undoes, leaving out what a branch undid of its own work, and reverts that it took back."""
    undone: set[str] = set()
    reverts = parse_reverts(commits[landing.merge].message) if landing.merge else []
    for commit in reversed(landing.commits):
        if commit not in undone:
            targets = parse_reverts(commits[commit].message)
            own_targets = {own for own in landing.commits for target in targets if own.startswith(target)}
            undone |= own_targets
            reverts += [] if own_targets else targets
    return tuple(dict.fromkeys(reverts))


def _person(name: str, email: str) -> Person:
    return Person(one_line(name, MAX_NAME_CHARS), one_line(email, MAX_NAME_CHARS))


def _timestamp(seconds: str) -> int:
    return min(int(seconds), _MAX_TIMESTAMP) if seconds.isdecimal() else 0


# Parsing commit messages and pull request descriptions

_REVIEW_TRAILER = re.compile(r"[ \t]*(?:reviewed[- ]by|reviewers?|approved[- ]by|acked-by)[ \t]*:(.*)", re.IGNORECASE)
_COAUTHOR_TRAILER = re.compile(r"^[ \t]*co-authored-by:(.{1,1000})", re.IGNORECASE | re.MULTILINE)
_SIGN_OFF_TRAILER = re.compile(r"^signed-off-by:.*<([^<>\n]+)>", re.IGNORECASE | re.MULTILINE)
_ANY_TRAILER = re.compile(r"\s*[\w -]{1,40}:")
# As GitHub, Azure DevOps and Bitbucket write a pull request's number in a subject, and GitLab in a body.
_PULL_NUMBER = re.compile(r"^Merge pull request #(\d{1,9})\b|^Merged PR (\d{1,9}):|\((?:pull request )?#(\d{1,9})\)$")
_MERGE_REQUEST_NUMBER = re.compile(r"^See merge request \S*!(\d{1,9})$", re.MULTILINE)
_DEFAULT_MERGE_SUBJECT = re.compile(
    r"Merge (pull request #|(remote-tracking )?branch(es)? '|tag '|commit '|[0-9a-f]{7,})|Merged in "
)
_NOT_A_TITLE = re.compile(r"[\w-]+-by:|Reviewers?:|See merge request|#|Conflicts:|\* ", re.IGNORECASE)
_REVERTED_COMMIT = re.compile(r"\bThis reverts\s+commit\s+([0-9a-f]{7,64})\b", re.IGNORECASE)
_REVERTED_PULL = re.compile(r"^(?:This )?reverts ((?:[\w.-]+/[\w.-]+)?#\d{1,9})\b", re.IGNORECASE | re.MULTILINE)
_REVERTED_TITLE = re.compile(r'Revert (".+")(?: \(#\d+\))?')


def parse_subject(message: str) -> str:
    """A message's first line."""
    return one_line(message.strip().partition("\n")[0])


def _parse_title(message: str) -> str | None:
    """The subject or, where that is a merge's default one, the title under it. None if there is none."""
    if not _DEFAULT_MERGE_SUBJECT.match(message):
        return parse_subject(message)
    next_line = parse_subject(message.partition("\n")[2])
    return next_line if next_line and not _NOT_A_TITLE.match(next_line) else None


def parse_request_number(message: str) -> int | None:
    """The number of the pull or merge request that a commit closed.

    >>> parse_request_number('Revert "Cache sessions (#12)" (#15)')
    15
    """
    match = _PULL_NUMBER.search(parse_subject(message)) or _MERGE_REQUEST_NUMBER.search(message)
    return int(next(filter(None, match.groups()))) if match else None


def parse_reverts(message: str) -> list[str]:
    """What a message says it undoes, in the forms of `PastChange.reverts`."""
    reverts = _REVERTED_PULL.findall(message) + [commit.lower() for commit in _REVERTED_COMMIT.findall(message)]
    if quoted_title := _REVERTED_TITLE.fullmatch(_parse_title(message) or ""):
        reverts.append(quoted_title[1])
    return reverts


def parse_coauthors(message: str) -> list[Person]:
    """The people in Co-authored-by trailers."""
    return [person for trailer in _COAUTHOR_TRAILER.findall(message) for person in parse_people(trailer)]


def parse_reviewers(message: str) -> list[Person]:
    r"""The people in review trailers, which may be lists that wrap anywhere.

    >>> [name for name, _ in parse_reviewers("Fix\n\nReviewers: Ann <a@example.org>, Bo\nLi <b@example.org>, @cy")]
    ['Ann', 'Bo Li', 'cy']
    """
    trailers: list[str] = []
    in_trailer = False
    for line in message.splitlines()[1:]:
        if match := _REVIEW_TRAILER.fullmatch(line):
            trailers.append(match[1])
            in_trailer = True
        elif in_trailer and _continues_trailer(trailers[-1], line):
            trailers[-1] += f" {line}"
        else:
            in_trailer = False
    return [person for trailer in trailers for person in parse_people(trailer)][:MAX_REVIEWERS]


def _continues_trailer(trailer: str, line: str) -> bool:
    if not line.strip() or _ANY_TRAILER.match(line):
        return False
    return line[0].isspace() or "@" in line or trailer.rstrip()[-1:] in ("", ",")


def _is_signed_off_by(message: str, person: Person) -> bool:
    return person.email.casefold() in map(str.casefold, _SIGN_OFF_TRAILER.findall(message))
