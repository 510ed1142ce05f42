"""Reading commits, and making one past change of those that landed together."""

from collections.abc import Iterable, Sequence
from statistics import mode
from typing import NamedTuple

from caselore.reviews.history import edits, limits, messages
from caselore.reviews.history.git import Git
from caselore.reviews.history.mainline import Landing
from caselore.reviews.history.people import is_bot
from caselore.reviews.history.records import Edits, Past, Person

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
        if len(message) > limits.MESSAGE_CHARS:
            # The subject is at the start and the trailers are at the end.
            message = f"{message[: limits.MESSAGE_CHARS // 2]}\n\n{message[-limits.MESSAGE_CHARS // 2 :]}"
        found[commit] = Commit(_person(name, email), _time(authored), _person(by, by_email), _time(committed), message)
    return found


def changes(git: Git, landings: Sequence[Landing]) -> list[Past]:
    commits = read(git, {commit for each in landings for commit in (*each.commits, each.merge) if commit})
    edited = edits.between(git, [(each.before, each.after) for each in landings])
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
        reviewers=tuple(dict.fromkeys(reviewers))[: limits.REVIEWERS],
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
    return Person(messages.one_line(name, limits.NAME_CHARS), messages.one_line(email, limits.NAME_CHARS))


def _time(seconds: str) -> int:
    return min(int(seconds), _YEAR_9999) if seconds.isdecimal() else 0
