"""`Reviews`: the public interface to a project's past changes, and to advice on the next one."""

import logging
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from functools import cached_property
from pathlib import PurePath
from typing import Any

from caselore import Casebook, InputError, Lore
from caselore.cases.errors import quote
from caselore.reviews import settings
from caselore.reviews.advice import Advice, build_advice
from caselore.reviews.changes import parse_change, parse_texts, parse_time, retain_changes
from caselore.reviews.roster import DEFAULT_INACTIVE_DAYS, Policy
from caselore.reviews.tuning import Tuning, tune_settings
from caselore.reviews.votes import MAX_REVIEWERS_ASKED, MAX_SUGGESTED, Scope

_log = logging.getLogger(__name__)


class Reviews:
    """A project's past changes, kept in a casebook.

    `preset` and `weights` are stored, so a `Reviews` that gives neither uses what was last chosen or tuned.

    Args:
        lore: The database, from `caselore.open`.
        name: The casebook's name. It is opened, or created, when it is first needed.
        preset: How changes are compared and vote: "default" or "devtown".
        weights: Weights that replace the preset's, for any of "title", "paths", "author", "files", "modules",
            "languages", "size", "tests" and "config". A weight of 0 leaves that part out.

    Raises:
        InputError: The preset or a weight is invalid.
    """

    def __init__(
        self, lore: Lore, name: str, *, preset: str | None = None, weights: Mapping[str, float] | None = None
    ) -> None:
        self._lore = lore
        self._name = name
        self._chosen = settings.from_preset(preset, weights)

    @cached_property
    def book(self) -> Casebook:
        """The casebook that holds the changes."""
        return settings.open_casebook(self._lore, self._name, self._chosen)

    def retain_many(self, changes: Iterable[Mapping[str, Any]]) -> int:
        """Store closed changes. Repeating an id corrects the fields that are given, and keeps the others.

        Args:
            changes: Mappings with any of these keys. Other keys are ignored. A new change needs files, a title or an
                author.

                - `id`: One id in two repositories is refused, so use ids such as `acme/api#12`.
                - `repo`, `url`, `title`: Texts.
                - `files`: Paths with `/`. Past 1,000 files or 200,000 characters, an even sample is kept.
                - `additions`, `deletions`: Line counts.
                - `author`, `reviewers`: Names of up to 300 characters, compared without regard to letter case. An
                  author is not their own reviewer. In a correction, `"reviewers": []` clears them.
                - `commenters`: Those who only commented. They get a quarter of a vote, and it makes nobody a reviewer.
                - `outcome`: "merged" is a success, and "rejected", "abandoned", "closed" and "reverted" are failures.
                  With none, the change is not judged. "open" is refused: retain a change once it closes.
                - `created_at`, `closed_at`, `reverted_at`: A change dates from `closed_at`, else `created_at`, else
                  now. Retaining it again does not move that date.

        Returns:
            How many changes were given.

        Raises:
            InputError: A change is invalid, or has the id of a change in another repository. Nothing is stored.
        """
        return retain_changes(self.book, changes)

    def tune(self) -> Tuning:
        """Learn the weights and the voting rule by replaying the latest changes.

        The new settings are kept only if they rank reviewers clearly better on changes that were held out.

        Returns:
            Whether they were kept, the scores before and after, and the settings now in force.
        """
        tuning, best = tune_settings(self.book, settings.load(self.book))
        if tuning.kept:
            settings.save(self._lore, self.book, best)
        return tuning

    def advise(
        self,
        files: Iterable[str | PurePath],
        *,
        author: str | None = None,
        title: str | None = None,
        additions: int | None = None,
        deletions: int | None = None,
        repo: str | None = None,
        since: datetime | date | str | None = None,
        candidates: Iterable[str] | None = None,
        as_of: datetime | date | str | None = None,
        exclude: Iterable[str] = (),
        owners: Mapping[str, Iterable[str]] | None = None,
        limit: int = MAX_SUGGESTED,
        inactive_days: float | None = DEFAULT_INACTIVE_DAYS,
        balance: float = 0,
    ) -> Advice:
        """Find the past changes most like a new one, how they turned out, and who should review it.

        Only people who have reviewed are suggested. Where reviews are not recorded, authors of three changes are.

        Args:
            files: The paths that the change touches, relative to the repository's root.
            author: Who wrote it. They are never suggested as a reviewer.
            title: Its title.
            additions: How many lines it adds.
            deletions: How many lines it deletes.
            repo: Use only this repository's changes.
            since: Show only changes that closed at or after this time, and suggest only people active since then.
            candidates: Suggest only these people, even if they have not reviewed or have long been inactive.
            as_of: Use only what was known at this time.
            exclude: Never suggest these people. In a name, "*" stands for any text.
            owners: The changed files that each code owner has. Owners whom the history knows come first.
            limit: The most reviewers to suggest, from 1 to 100.
            inactive_days: Leave out those who did nothing in this many days before the newest change. None keeps all.
            balance: From 0 to 2. Each person's votes are divided by 1 plus their `load`, to this power.

        Returns:
            The advice. If the history cannot be read, the cause is logged and the advice is empty and `degraded`.

        Raises:
            InputError: An argument is invalid.
        """
        fields = {"files": files, "author": author, "title": title, "additions": additions, "deletions": deletions}
        change = parse_change(fields | {"repo": repo}, "The change")
        if not isinstance(owners, Mapping | None) or not all(isinstance(name, str) for name in owners or ()):
            raise InputError(f'owners must be a mapping such as {{"Ann": ["db/pool.py"]}}, not {quote(owners)}.')
        policy = Policy(
            candidates=None if candidates is None else parse_texts(candidates, "candidates"),
            exclude=parse_texts(exclude, "exclude"),
            owners={name: parse_texts(owned, "Each owner's files") for name, owned in (owners or {}).items()},
            limit=int(_in_range(limit, "limit", 1, MAX_REVIEWERS_ASKED)),
            since=parse_time(since, "since"),
            inactive_days=None if inactive_days is None else _in_range(inactive_days, "inactive_days", 1, 100_000),
            balance=_in_range(balance, "balance", 0, 2),
        )
        end = parse_time(as_of, "as_of")
        try:
            scope = Scope(self.book, end).narrow("repo", eq=change.repo)
            return build_advice(scope, change, policy, settings.load(self.book))
        except InputError:
            raise
        except Exception as error:
            _log.warning("No review advice, because the history could not be read: %s", error)
            return Advice(notes=(f"The history could not be read: {error}",), degraded=True)


def _in_range(value: Any, name: str, low: int, high: int) -> float:
    if not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"{name} must be a number from {low} to {high:,}, not {quote(value)}.")
    return value
