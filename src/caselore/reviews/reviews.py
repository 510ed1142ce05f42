"""The history of a project's changes, and what it says about the next one."""

import logging
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from functools import cached_property
from pathlib import PurePath
from typing import Any

from caselore import Casebook, InputError, Lore
from caselore.reviews import advice, changes, settings, tuning
from caselore.reviews.advice import Advice
from caselore.reviews.changes import retain_changes
from caselore.reviews.votes import Scope

_log = logging.getLogger(__name__)
Time = datetime | date | str | None


class Reviews:
    """Past changes, kept in the casebook `name`, which is first opened when it is needed.

    `preset` is "default" or "devtown", and `weights` are laid over the preset's. Both are stored, so a `Reviews` that
    gives neither goes by what was last chosen or tuned.
    """

    def __init__(
        self, lore: Lore, name: str, *, preset: str | None = None, weights: Mapping[str, float] | None = None
    ) -> None:
        self._lore, self._name, self._choice = lore, name, settings.chosen(preset, weights)

    @cached_property
    def book(self) -> Casebook:
        return settings.casebook(self._lore, self._name, self._choice)

    def retain_many(self, changes: Iterable[Mapping[str, Any]]) -> int:
        """Store changes, and give their count. Repeating an id corrects the fields that are given."""
        return retain_changes(self.book, changes)

    def tune(self) -> tuning.Tuning:
        """Learn the weights and the voting by replaying the latest changes, and keep them only if they win."""
        found, measure = tuning.tune(self.book, settings.in_use(self.book))
        if found.kept:
            settings.use(self._lore, self.book, measure)
        return found

    def advise(
        self,
        files: Iterable[str | PurePath],
        *,
        author: str | None = None,
        title: str | None = None,
        additions: int | None = None,
        deletions: int | None = None,
        repo: str | None = None,
        since: Time = None,
        candidates: Iterable[str] | None = None,
        as_of: Time = None,
    ) -> Advice:
        """Advice from the changes in `repo` that closed from `since` to `as_of`, suggesting only `candidates`.

        Bad arguments raise. Any other failure is logged, and gives advice that is `degraded`.
        """
        given = {"files": files, "author": author, "title": title, "additions": additions, "deletions": deletions}
        change = changes.parse(given | {"repo": repo}, "The change")
        names = None if candidates is None else changes.texts(candidates, "candidates")
        start, end = changes.moment(since, "since"), changes.moment(as_of, "as_of")
        try:
            scope = Scope(self.book, end).within("repo", eq=change.repo).within("created_at", gte=start)
            return advice.advise(scope, change, names, settings.in_use(self.book))
        except InputError:
            raise
        except Exception as error:
            _log.warning("No review advice, because the history could not be read: %s", error)
            return Advice(notes=(f"The history could not be read: {error}",), degraded=True)
