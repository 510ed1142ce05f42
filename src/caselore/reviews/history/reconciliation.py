"""From what was read to the mappings that `Reviews.retain_many` takes: names, moves and reverts are settled here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from heapq import merge
from operator import attrgetter
from statistics import mode
from typing import Any

from msgspec.structs import replace

from caselore.reviews.history.commits import SHORT
from caselore.reviews.history.git import Git
from caselore.reviews.history.people import People, is_bot, mailmapped
from caselore.reviews.history.records import Past, Person

_PAGES = {"github.com": "https://github.com/{}/commit/{}", "gitlab.com": "https://gitlab.com/{}/-/commit/{}"}
_SHORTEST_HASH = 7
_CLOSED = attrgetter("closed")


def settled(
    landed: Sequence[Past], pulls: Sequence[Past], repo: str, git: Git | None
) -> tuple[list[dict[str, Any]], People]:
    """The changes, oldest first, and the names they use. A pull request and the commit it became are one change."""
    changes, logins = _joined(landed, pulls)
    names, people = _named(landed, changes, logins, git)
    targets = _targets(changes, repo, is_repo_sure=not git or bool(git.remote))
    reverted = _reverted(changes, targets)
    paths = {change.id: files for change, files in _under_latest_paths(changes)}
    mappings = []
    for change in changes:
        files, undone = paths[change.id], {path for each in targets.get(change.id, ()) for path in paths[each]}
        # A mere revert is told by the outcome of what it undid. It is no success, and nobody's experience.
        if undone.issuperset(files) or (change.author and change.author not in names):
            continue
        author = names[change.author] if change.author else None
        reviewers = dict.fromkeys(names[each] for each in change.reviewers if names.get(each, author) != author)
        mapping = {
            "id": change.id,
            "repo": repo,
            "created_at": _iso(change.created),
            "closed_at": _iso(change.closed),
            "title": change.title or None,
            "author": author,
            "files": files,
            "additions": change.edits.additions,
            "deletions": change.edits.deletions,
            "reviewers": list(reviewers),
            "outcome": "rejected" if change.is_rejected else "reverted" if change.id in reverted else "merged",
            "reverted_at": _iso(max(reverted[change.id], change.closed)) if change.id in reverted else None,
            "url": change.url or _page(git, change),
        }
        mappings.append({name: value for name, value in mapping.items() if value is not None})
    return mappings, people


def _joined(landed: Sequence[Past], pulls: Sequence[Past]) -> tuple[list[Past], dict[Person, list[Person]]]:
    """Also gives, for each GitHub author, the git authors of their pull requests."""
    changes = list(landed)
    places: dict[str | int | None, int] = {each.number: at for at, each in enumerate(landed) if each.number}
    places |= {commit: at for at, each in enumerate(landed) for commit in each.commits}
    logins, others = defaultdict(list), []
    for pull in pulls:
        at = next((places[key] for key in (*pull.commits[:1], pull.number) if key in places), None)
        if at is None or pull.is_rejected:
            # Some projects close a pull request and push its commits, which is no rejection.
            others += [pull] if at is None else []
            continue
        change = changes[at]
        changes[at] = replace(
            change,
            title=pull.title or change.title,
            reviewers=change.reviewers + pull.reviewers,
            reverts=change.reverts + pull.reverts,
            number=pull.number,
            url=pull.url,
        )
        if pull.author and change.author:
            logins[pull.author].append(change.author)
    # Merged in, not sorted, so that the commits keep their order whatever their clocks said.
    return list(merge(changes, sorted(others, key=_CLOSED), key=_CLOSED)), logins


def _named(
    landed: Sequence[Past], changes: Sequence[Past], logins: dict[Person, list[Person]], git: Git | None
) -> tuple[dict[Person, str], People]:
    """The name of each spelling that is not a bot's."""
    spellings = [each.author for each in changes if each.author] + [who for each in changes for who in each.reviewers]
    mapped = mailmapped(git, [*logins, *spellings])
    mapped = {each: proper for each, proper in mapped.items() if not is_bot(each) and not is_bot(proper)}
    people = People.of_authors(mapped[each.author] for each in landed if each.author in mapped)
    # A trailer without an address may use a name that the mailmap has replaced.
    for each in (each for each in mapped if mapped[each] != each):
        people.add(Person(each.name), people.add(mapped[each]))
    for login, authors in logins.items():
        if login in mapped and (author := mode(authors)) in mapped:
            people.add(mapped[login], people.find(mapped[author]))
    fullest = sorted(mapped, key=lambda each: (" " not in mapped[each].name, not mapped[each].name))
    return {each: name for each in fullest if (name := people.add(mapped[each]))}, people


def _targets(changes: Sequence[Past], repo: str, *, is_repo_sure: bool) -> dict[str, set[str]]:
    """For each merged change, the ids of those that it undid."""
    earlier: dict[str, Past] = {}
    targets = {}
    for change in (each for each in changes if not each.is_rejected):
        named = [each for each in change.reverts if not each.startswith('"')]
        keys = [key_of(each, repo if is_repo_sure else None) for each in named]
        # A title is the last resort: it finds a change whose hash a rebase has replaced.
        found = [key for key in keys if key in earlier] or [key for key in change.reverts if key[0] == '"']
        targets[change.id] = {earlier[key].id for key in found if key in earlier}
        earlier |= dict.fromkeys(known_as(change), change)
    return targets


def _reverted(changes: Sequence[Past], targets: dict[str, set[str]]) -> dict[str, int]:
    """When each change was undone, unless that revert was itself undone."""
    reverted: dict[str, int] = {}
    for change in reversed(changes):
        if change.id not in reverted:
            reverted |= dict.fromkeys(targets.get(change.id, ()), change.closed)
    return reverted


def key_of(target: str, repo: str | None) -> str:
    project, mark, number = target.partition("#")
    if not mark:
        return target[:_SHORTEST_HASH] if len(target) < SHORT else target[:SHORT]
    # Owners are not compared, since a fork has another.
    is_here = not project or not repo or project.rpartition("/")[2].lower() == repo.rpartition("/")[2].lower()
    return f"#{number}" if is_here else target


def known_as(change: Past) -> Iterable[str]:
    if change.number is not None:
        yield f"#{change.number}"
    yield from (f'"{change.title}"', '"' + re.sub(r" \(#\d+\)$", "", change.title) + '"')
    for commit in change.commits:
        yield from (commit, commit[:_SHORTEST_HASH])


def _under_latest_paths(changes: Sequence[Past]) -> Iterator[tuple[Past, list[str]]]:
    """Newest first, each change with the paths that its files have since moved to."""
    latest: dict[str, str] = {}
    for change in reversed(changes):
        yield change, list(dict.fromkeys(latest.get(path, path) for path in change.edits.files if path.strip()))
        latest |= {old: latest.get(new, new) for old, new in change.edits.moves.items()}


def _page(git: Git | None, change: Past) -> str | None:
    if git and git.remote and git.remote[0] in _PAGES and change.id in change.commits:
        return _PAGES[git.remote[0]].format(git.remote[1], change.id)
    return None


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
