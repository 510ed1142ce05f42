"""Turning what was read from git and GitHub into the changes that `Reviews.retain_many` takes.

These steps need the whole history: joining pull requests to their commits, giving each person one name, finding what
was reverted, and following moved files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from heapq import merge
from operator import attrgetter
from statistics import mode
from typing import Any, NamedTuple

from msgspec.structs import replace

from caselore.cases.format import pluralize
from caselore.cases.times import to_iso
from caselore.reviews.changes import person_key
from caselore.reviews.history.automation import find_bots
from caselore.reviews.history.git import Git
from caselore.reviews.history.people import People, apply_mailmap, is_bot, parse_people
from caselore.reviews.history.rebases import join_rebased
from caselore.reviews.history.records import SHORT_HASH, Edits, PastChange, Person

_COMMIT_URLS = {"github.com": "https://github.com/{}/commit/{}", "gitlab.com": "https://gitlab.com/{}/-/commit/{}"}
# Git abbreviates a hash to no fewer characters than this by default.
_SHORTEST_HASH = 7


class Reconciled(NamedTuple):
    """One history.

    Attributes:
        changes: Its changes, the oldest first.
        people: The canonical names that they use.
        activity: By person, the time of their last activity ("people") and their open review requests ("requests").
        notes: What was left out, or is incomplete.
    """

    changes: list[dict[str, Any]]
    people: People
    activity: dict[str, dict[str, int]]
    notes: list[str]


def reconcile(
    landed: Sequence[PastChange], pulls: Sequence[PastChange], repo: str, git: Git | None, humans: Sequence[str] = ()
) -> Reconciled:
    """Combine commits and pull requests into one history, without bots' changes and plain reverts.

    Args:
        landed: The changes read from git, the oldest first.
        pulls: The pull requests. Open ones show only who is active and busy.
        repo: The repository's name.
        git: The repository, if there is one, for its mailmap and its remote.
        humans: The names, addresses and logins that are not to be taken for bots.
    """
    open_pulls = [pull for pull in pulls if pull.requested is not None]
    closed_pulls = [pull for pull in pulls if pull.requested is None]
    changes, git_authors = _join_pulls(join_rebased(landed, closed_pulls), closed_pulls)
    names, people = _canonical_names(landed, [*changes, *open_pulls], git_authors, git, humans)
    vouched_for = set(map(people.find_mention, humans))
    bots = {name: sign for name, sign in find_bots([*changes, *open_pulls], names).items() if name not in vouched_for}
    names = {spelling: name for spelling, name in names.items() if name not in bots}
    # Without a remote, `repo` is only a folder's name, which a reference to a pull request need not match.
    targets = _revert_targets(changes, repo if not git or git.remote else None)
    reverted_at = _revert_times(changes, targets)
    paths = _current_paths(changes)

    mappings = []
    for change in changes:
        undone_files = {path for target in targets.get(change.id, ()) for path in paths[target]}
        # A plain revert shows in the outcome of what it undid. It is no success, and nobody's experience.
        is_plain_revert_or_empty = undone_files.issuperset(paths[change.id])
        is_by_bot = change.author and change.author not in names
        if is_plain_revert_or_empty or is_by_bot:
            continue
        author = names[change.author] if change.author else None
        reviewers = _named(change.reviewers + change.mergers, names, without=[author])
        is_reverted = change.id in reverted_at
        mapping = {
            "id": change.id,
            "repo": repo,
            "created_at": _iso_time(change.created),
            "closed_at": _iso_time(change.closed),
            "title": change.title or None,
            "author": author,
            "files": paths[change.id],
            "additions": change.edits.additions,
            "deletions": change.edits.deletions,
            "reviewers": reviewers,
            "commenters": _named(change.commenters, names, without=[author, *reviewers]) or None,
            "outcome": "rejected" if change.is_rejected else "reverted" if is_reverted else "merged",
            "reverted_at": _iso_time(max(reverted_at[change.id], change.closed)) if is_reverted else None,
            "url": change.url or _commit_url(git, change),
        }
        mappings.append({name: value for name, value in mapping.items() if value is not None})
    notes = [f"{name} is taken for a bot: {sign}." for name, sign in sorted(bots.items())]
    if incomplete := sum(change.has_more_files for change in changes):
        notes.append(
            f"gh listed only the first files of {pluralize(incomplete, 'pull request')} that git does not have."
        )
    return Reconciled(mappings, people, _activity([*changes, *open_pulls], names), notes)


def _named(spellings: Iterable[Person], names: Mapping[Person, str], without: Collection[str | None] = ()) -> list[str]:
    """The distinct names of those who are people."""
    found = (names[spelling] for spelling in spellings if spelling in names)
    return list(dict.fromkeys(name for name in found if name not in without))


def _activity(changes: Sequence[PastChange], names: Mapping[Person, str]) -> dict[str, dict[str, int]]:
    """Who did anything when, also on the changes that make no case, and who is asked to review how much."""
    last_times: dict[str, int] = {}
    for change in changes:
        for spelling, at in change.activity:
            if spelling in names:
                key = person_key(names[spelling])
                last_times[key] = max(at, last_times.get(key, 0))
    requests = Counter(person_key(name) for change in changes for name in _named(change.requested or (), names))
    return {"people": last_times, "requests": dict(requests)}


def _join_pulls(
    landed: Sequence[PastChange], pulls: Sequence[PastChange]
) -> tuple[list[PastChange], dict[Person, list[Person]]]:
    """Make one change of each pull request and the commit that it became.

    Returns:
        All the changes in order, and for each GitHub author the git authors of their pull requests.
    """
    changes = list(landed)
    indexes: dict[str | int | None, int] = {change.number: i for i, change in enumerate(landed) if change.number}
    indexes |= {commit: i for i, change in enumerate(landed) for commit in change.commits}
    git_authors, unmatched = defaultdict(list), []
    for pull in pulls:
        index = next((indexes[key] for key in (*pull.commits[:1], pull.number) if key in indexes), None)
        if index is None:
            unmatched.append(pull)
            continue
        if pull.is_rejected:
            # Some projects close a pull request and push its commits, which is no rejection.
            continue
        change = changes[index]
        changes[index] = replace(
            change,
            title=pull.title or change.title,
            reviewers=change.reviewers + pull.reviewers,
            commenters=pull.commenters,
            mergers=change.mergers + pull.mergers,
            activity=change.activity + pull.activity,
            review_delays=pull.review_delays,
            reverts=change.reverts + pull.reverts,
            number=pull.number,
            url=pull.url,
        )
        if pull.author and change.author:
            git_authors[pull.author].append(change.author)
    # Merged in, not sorted, so that the commits keep their order whatever their clocks said.
    closing_time = attrgetter("closed")
    return list(merge(changes, sorted(unmatched, key=closing_time), key=closing_time)), git_authors


def _canonical_names(
    landed: Sequence[PastChange],
    changes: Sequence[PastChange],
    git_authors: dict[Person, list[Person]],
    git: Git | None,
    humans: Sequence[str],
) -> tuple[dict[Person, str], People]:
    """The canonical name of each spelling that is not a bot's, and the `People` that gave them."""
    authors = [change.author for change in changes if change.author]
    others = [
        person
        for change in changes
        for group in (change.reviewers, change.mergers, change.commenters, change.requested, dict(change.activity))
        for person in group or ()
    ]
    known_humans = People({})
    for person in (person for text in humans for person in parse_people(text)):
        known_humans.add(person)
    corrected = {
        spelling: person
        for spelling, person in apply_mailmap(git, [*git_authors, *authors, *others]).items()
        if known_humans.find(person) or not (is_bot(spelling) or is_bot(person))
    }
    people = People.from_authors(corrected[change.author] for change in landed if change.author in corrected)
    # A trailer without an address may use a name that the mailmap has replaced.
    for spelling, person in corrected.items():
        if person != spelling:
            people.add(Person(spelling.name), people.add(person))
    # A GitHub account is the person who most often authored the commits of its pull requests.
    for account, commit_authors in git_authors.items():
        if account in corrected and (author := mode(commit_authors)) in corrected:
            people.add(corrected[account], people.find(corrected[author]))
    # Full names are added first, then logins, then bare addresses, so that a new person gets the fullest.
    in_order = sorted(corrected, key=lambda key: (" " not in corrected[key].name, not corrected[key].name))
    return {spelling: name for spelling in in_order if (name := people.add(corrected[spelling]))}, people


def _revert_targets(changes: Sequence[PastChange], repo: str | None) -> dict[str, set[str]]:
    """For each merged change, the ids of the earlier changes that it undid."""
    earlier: dict[str, PastChange] = {}
    targets = {}
    for change in changes:
        if change.is_rejected:
            continue
        references = [_normalize_reference(target, repo) for target in change.reverts if not _is_title(target)]
        titles = list(filter(_is_title, change.reverts))
        # A title is the last resort: it finds a change whose hash a rebase has replaced.
        keys = [reference for reference in references if reference in earlier] or titles
        targets[change.id] = {earlier[key].id for key in keys if key in earlier}
        earlier |= dict.fromkeys(_references_to(change), change)
    return targets


def _revert_times(changes: Sequence[PastChange], targets: dict[str, set[str]]) -> dict[str, int]:
    """When each change was undone, unless that revert was itself undone."""
    reverted_at: dict[str, int] = {}
    for change in reversed(changes):
        if change.id not in reverted_at:
            reverted_at |= dict.fromkeys(targets.get(change.id, ()), change.closed)
    return reverted_at


def _references_to(change: PastChange) -> Iterator[str]:
    """Every way in which a revert may refer to a change: its number, its quoted title and its hashes."""
    if change.number is not None:
        yield f"#{change.number}"
    title_without_number = re.sub(r" \(#\d+\)$", "", change.title)
    yield from (f'"{change.title}"', f'"{title_without_number}"')
    for commit in change.commits:
        yield from (commit, commit[:_SHORTEST_HASH])


def _is_title(reference: str) -> bool:
    return reference.startswith('"')


def _normalize_reference(reference: str, repo: str | None) -> str:
    """A hash or a pull request, as `_references_to` writes it. With no `repo`, any project counts as this one."""
    project, hash_sign, number = reference.partition("#")
    if not hash_sign:
        return reference[:_SHORTEST_HASH] if len(reference) < SHORT_HASH else reference[:SHORT_HASH]
    # Owners are not compared, since a fork has another.
    is_this_repo = not project or not repo or project.rpartition("/")[2].lower() == repo.rpartition("/")[2].lower()
    return f"#{number}" if is_this_repo else reference


def _current_paths(changes: Sequence[PastChange]) -> dict[str, list[str]]:
    """Each change's files by its id, under the paths that they have since moved to."""
    moved_to: dict[str, str] = {}
    paths = {}
    for change in reversed(changes):
        paths[change.id] = list(dict.fromkeys(moved_to.get(path, path) for path in change.edits.files if path.strip()))
        moved_to |= {old: moved_to.get(new, new) for old, new in change.edits.moves.items()}
    return paths


def _commit_url(git: Git | None, change: PastChange) -> str | None:
    if git and git.remote and change.id in change.commits:
        host, project = git.remote
        if host in _COMMIT_URLS:
            return _COMMIT_URLS[host].format(project, change.id)
    return None


def _iso_time(seconds: int) -> str:
    return to_iso(datetime.fromtimestamp(seconds, UTC))


def redact(changes: Sequence[PastChange], erased_ids: Collection[str]) -> list[PastChange]:
    """Remove all text from the erased changes, from their pull requests, and from the reverts that quote them.

    Hashes and numbers stay, so that these changes are not read again. Without files they make no case.
    """
    erased = set(erased_ids)
    redacted = []
    for change in changes:
        own = {reference for reference in _references_to(change) if not _is_title(reference)}
        undone = {target if _is_title(target) else _normalize_reference(target, None) for target in change.reverts}
        if erased.isdisjoint({change.id, *own, *undone}):
            redacted.append(change)
            continue
        erased.update(_references_to(change))
        redacted.append(
            PastChange(
                id=change.id,
                title="",
                created=change.closed,
                closed=change.closed,
                edits=Edits(),
                number=change.number,
                commits=change.commits,
                reverts=tuple(target for target in change.reverts if not _is_title(target)),
                is_rejected=change.is_rejected,
            )
        )
    return redacted
