"""Telling bots by how they behave, whatever they are called."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from caselore.reviews.history.records import PastChange, Person

# Fewer changes or merges than this, or fewer reviews than the next, show no habit.
_MIN_CHANGES, _MIN_REVIEWS = 10, 5
# Titles come from a template if this share of their words recur in most of them.
_TEMPLATE_SHARE = 0.7
# This many titles are enough to show that somebody writes freely.
_MIN_FREE_TITLES = 5
# Nobody reads most pull requests within this many seconds of their opening.
_INSTANT_SECONDS = 300
# A merge queue merges what others have approved, at least this often.
_APPROVED_SHARE = 0.9
_VARIABLE_WORD = re.compile(r"\S*[\d/@]\S*")


@dataclass(slots=True)
class _Habits:
    """What one account has done.

    Attributes:
        titles: The titles of the changes that it wrote.
        approvals: How many changes of others it approved, or asked to have changed.
        comments: How many it only commented on.
        merges: For each change of another that it merged, whether somebody else had approved.
        delays: For each pull request that it reviewed, how many seconds after the opening it first did.
    """

    titles: list[str] = field(default_factory=list)
    approvals: int = 0
    comments: int = 0
    merges: list[bool] = field(default_factory=list)
    delays: list[int] = field(default_factory=list)

    def only_merges_what_is_approved(self) -> bool:
        is_habit = len(self.merges) >= _MIN_CHANGES and sum(self.merges) >= _APPROVED_SHARE * len(self.merges)
        return is_habit and not self.approvals and not self.comments


def find_bots(changes: Iterable[PastChange], names: Mapping[Person, str]) -> dict[str, str]:
    """The accounts that behave like machines, each with what gives it away. `names` has everybody's canonical name."""
    accounts = _habits(changes, names)
    templated = {name for name, habits in accounts.items() if _is_templated(habits.titles)}
    # Where everybody follows a template, that is the project's style.
    has_free_writers = any(len(accounts[name].titles) >= _MIN_FREE_TITLES for name in accounts.keys() - templated)
    bots = {}
    for name, habits in accounts.items():
        if habits.titles:
            if name in templated and has_free_writers and len(habits.titles) >= _MIN_CHANGES and not habits.approvals:
                bots[name] = "its titles follow a template"
        elif len(habits.delays) >= _MIN_REVIEWS and median(habits.delays) <= _INSTANT_SECONDS:
            bots[name] = "it reviews within minutes, and writes nothing"
        elif habits.only_merges_what_is_approved():
            bots[name] = "it only merges what others have approved"
    return bots


def _habits(changes: Iterable[PastChange], names: Mapping[Person, str]) -> dict[str, _Habits]:
    accounts: dict[str, _Habits] = defaultdict(_Habits)
    for change in changes:
        author = names.get(change.author) if change.author else None
        approvers, commenters, mergers = (
            {names[person] for person in people if names.get(person, author) != author}
            for people in (change.reviewers, change.commenters, change.mergers)
        )
        if author:
            accounts[author].titles.append(change.title)
        for name in approvers:
            accounts[name].approvals += 1
        for name in commenters:
            accounts[name].comments += 1
        for name in mergers:
            accounts[name].merges.append(bool(approvers - {name}))
        for person, seconds in change.review_delays:
            if names.get(person, author) != author:
                accounts[names[person]].delays.append(seconds)
    return accounts


def _is_templated(titles: Sequence[str]) -> bool:
    """Whether titles are mostly the same words, apart from their numbers and paths.

    >>> _is_templated(["Bump ruff from 1.0 to 1.1", "Bump mypy from 2 to 3"])
    True
    >>> _is_templated(["fix: a leak", "fix: typos"])
    False
    """
    words = [_VARIABLE_WORD.sub("#", title.casefold()).split() for title in titles]
    title_counts = Counter(word for title in words for word in set(title))
    recurring = sum(2 * title_counts[word] > len(titles) for title in words for word in title)
    return recurring >= _TEMPLATE_SHARE * sum(map(len, words))
