"""Which commits of a history are one change: a merged branch, or a commit made on the main line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from caselore.reviews.history import limits
from caselore.reviews.history.git import Git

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


def landings(git: Git, tip: str, most: int) -> tuple[list[Landing], bool]:
    """The latest `most` changes up to `tip`, oldest first, and whether there are older ones."""
    graph = _graph(git, tip, most * limits.COMMITS_PER_CHANGE)
    line = _main_line(graph, tip)
    taken = set(line)
    found = [each for commit in line for each in _landed(graph, commit, taken)]
    # Where a shallow clone is cut, a commit seems to add every file. At the graph's edge a branch may be incomplete.
    whole = [each for each in found if each.after not in git.boundary and (each.before in graph or not each.before)]
    return whole[-most:], len(whole) > most or len(graph) == most * limits.COMMITS_PER_CHANGE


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
            kept = tuple(own[-limits.BRANCH_COMMITS :])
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
