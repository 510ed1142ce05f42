"""Grouping a repository's commits into changes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import NamedTuple

from caselore.reviews.history import messages, records
from caselore.reviews.history.git import Git, edits_between
from caselore.reviews.history.people import is_bot
from caselore.reviews.history.records import Edits, Past, Person

_LASTING = r"(?:(?:origin|upstream)/)?(?:main|master|trunk|develop|release/[^']*)"
# A pull, a back-merge that was then fast-forwarded, or a release. Each of its parents is a main line.
_JOIN = re.compile(rf"Merge (?:remote-tracking )?branch '{_LASTING}'|Merge branch '([^']+)' of \S+ into \1$")
_RELEASE = re.compile(r"Merge pull request #\d+ from [^/]+/(?:dev|develop|staging|release\S*)$")


class _Node(NamedTuple):
    time: int
    parents: list[str]
    subject: str


@dataclass(frozen=True, slots=True)
class Landing:
    """The change from `before` to `after`, made of `commits` (oldest first) and brought in by `merge`, if any."""

    before: str | None
    after: str
    commits: tuple[str, ...]
    merge: str | None = None


def find_landings(git: Git, tip: str, most: int) -> tuple[list[Landing], bool]:
    """The latest `most` changes up to `tip`, oldest first, and whether there are older ones."""
    graph = _graph(git, tip, most * records.COMMITS_PER_CHANGE)
    line = _main_line(graph, tip)
    taken = set(line)
    found = [each for commit in line for each in _landed(graph, commit, taken)]
    # Where a shallow clone is cut, a commit seems to add every file. At the graph's edge a branch may be incomplete.
    whole = [each for each in found if each.after not in git.boundary and (each.before in graph or not each.before)]
    return whole[-most:], len(whole) > most or len(graph) == most * records.COMMITS_PER_CHANGE


def _graph(git: Git, tip: str, most: int) -> dict[str, _Node]:
    output = git.run("rev-list", f"--max-count={most}", "--encoding=UTF-8", "--format=%x00%H %ct %P%x00%s", tip, "--")
    fields = output.split("\0")[1:]
    graph = {}
    for heading, rest in zip(fields[::2], fields[1::2], strict=True):
        commit, time, parents = heading.split(" ", 2)
        graph[commit] = _Node(int(time or 0), parents.split(), rest.partition("\n")[0])
    return graph


def _is_join(graph: dict[str, _Node], node: _Node) -> bool:
    if len(node.parents) != 2:
        return False
    merged = graph.get(node.parents[1])
    # A contributor's own branch may be called "develop" too, but it does not end in a merge.
    return bool(_JOIN.match(node.subject) or (_RELEASE.match(node.subject) and merged and merged.parents[1:]))


def _main_line(graph: dict[str, _Node], tip: str) -> list[str]:
    """In order of time, but never a commit before its parent, whatever the clocks said."""
    times: dict[str, int] = {}
    stack = [tip]
    while stack:
        node = graph[stack[-1]]
        parents = [each for each in node.parents[: 2 if _is_join(graph, node) else 1] if each in graph]
        if waiting := [each for each in parents if each not in times]:
            stack += waiting
        else:
            times[stack.pop()] = max([node.time, *(times[each] for each in parents)])
    return sorted(times, key=times.__getitem__)


def _landed(graph: dict[str, _Node], commit: str, taken: set[str]) -> Iterator[Landing]:
    node = graph[commit]
    first, *branches = node.parents or [""]
    if not branches:
        yield Landing(first or None, commit, (commit,))
    elif not _is_join(graph, node):
        for branch in branches:
            if not (own := _branch(graph, branch, taken)):
                continue
            kept = tuple(own[-records.BRANCH_COMMITS :])
            if len(branches) == 1:
                yield Landing(first, commit, kept, commit)
            else:
                yield Landing(next(iter(graph[own[0]].parents), None), branch, kept, commit)


def _branch(graph: dict[str, _Node], tip: str, taken: set[str]) -> list[str]:
    """The commits that only this branch brought, without its merges, oldest first."""
    own, stack = [], [tip]
    while stack:
        if (commit := stack.pop()) in graph and commit not in taken:
            taken.add(commit)
            stack += graph[commit].parents
            if len(graph[commit].parents) < 2:
                own.append(commit)
    return own[::-1]


SHORT = 12
_FIELDS = ("%H", "%an", "%ae", "%at", "%cn", "%ce", "%ct", "%B", "")
_YEAR_9999 = 253_370_764_800


class Commit(NamedTuple):
    author: Person
    authored: int
    committer: Person
    committed: int
    message: str


def read(git: Git, hashes: Iterable[str]) -> dict[str, Commit]:
    layout = "".join(f"%x00{each}" for each in _FIELDS)
    output = git.run("rev-list", "--no-walk", "--encoding=UTF-8", f"--format={layout}", "--stdin", lines=hashes)
    fields = output.split("\0")[1:]
    found = {}
    for at in range(0, len(fields), len(_FIELDS)):
        commit, name, email, authored, by, by_email, committed, message, _ = fields[at : at + len(_FIELDS)]
        if len(message) > records.MESSAGE_CHARS:
            # The subject is at the start and the trailers are at the end.
            message = f"{message[: records.MESSAGE_CHARS // 2]}\n\n{message[-records.MESSAGE_CHARS // 2 :]}"
        found[commit] = Commit(_person(name, email), _time(authored), _person(by, by_email), _time(committed), message)
    return found


def read_changes(git: Git, landings: Sequence[Landing]) -> list[Past]:
    commits = read(git, {commit for each in landings for commit in (*each.commits, each.merge) if commit})
    edited = edits_between(git, [(each.before, each.after) for each in landings])
    return [_change(each, commits, made) for each, made in zip(landings, edited, strict=True)]


def main_author(commits: Sequence[Commit]) -> Person:
    """Who wrote most of a branch, else who began it. A bot's branch stays the bot's, and a bot's fixes do not count."""
    first = commits[0].author
    return first if is_bot(first) else mode(each.author for each in commits if not is_bot(each.author))


def _change(landing: Landing, commits: dict[str, Commit], edited: Edits) -> Past:
    own = [commits[each] for each in landing.commits]
    last = commits[landing.merge or landing.after]
    told = [each.message for each in ([last, *own] if landing.merge else own)]
    reviewers = [person for message in told for person in messages.reviewers(message)]
    number = messages.number(last.message)
    if landing.merge:
        reviewers.append(last.author)
    elif not reviewers and (number or messages.is_signed_by(last.message, last.committer)):
        # Without such a sign of review, the committer may only have rebased or imported the commit.
        reviewers.append(last.committer)
    return Past(
        id=landing.after[:SHORT],
        title=(landing.merge and messages.title(last.message)) or messages.subject(own[0].message),
        created=min(last.committed, *(each.authored for each in own)),
        closed=last.committed,
        edits=edited,
        author=main_author(own),
        reviewers=tuple(dict.fromkeys(reviewers))[: records.REVIEWERS],
        number=number,
        commits=tuple(dict.fromkeys(each[:SHORT] for each in (landing.after, *landing.commits))),
        reverts=_reverts(landing, commits),
    )


def _reverts(landing: Landing, commits: dict[str, Commit]) -> tuple[str, ...]:
    """Leaves out what a branch undid of its own work, and reverts that it took back."""
    undone: set[str] = set()
    named = messages.reverts(commits[landing.merge].message) if landing.merge else []
    for commit in reversed(landing.commits):
        if commit not in undone:
            targets = messages.reverts(commits[commit].message)
            inner = {each for each in landing.commits for target in targets if each.startswith(target)}
            undone |= inner
            named += [] if inner else targets
    return tuple(dict.fromkeys(named))


def _person(name: str, email: str) -> Person:
    return Person(messages.one_line(name, records.NAME_CHARS), messages.one_line(email, records.NAME_CHARS))


def _time(seconds: str) -> int:
    return min(int(seconds), _YEAR_9999) if seconds.isdecimal() else 0
