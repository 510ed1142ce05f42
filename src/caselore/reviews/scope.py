"""The past changes that a question may see."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from caselore import Casebook, Match


@dataclass(frozen=True, slots=True)
class Scope:
    book: Casebook
    as_of: datetime | None = None
    where: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def within(self, name: str, **tests: Any) -> Self:
        """This scope with more conditions on one field. Those that are None are left out."""
        given = {operator: value for operator, value in tests.items() if value is not None}
        return replace(self, where={**self.where, name: {**self.where.get(name, {}), **given}}) if given else self

    def nearest(self, parts: Mapping[str, Any], k: int, floor: float = 0) -> tuple[Match, ...]:
        """With no parts, these are the newest."""
        features = {name: value for name, value in parts.items() if name != "title"}
        return self.book.retrieve(parts.get("title"), features, **self._seen(), k=k, min_similarity=floor).matches

    def records(self, agents: list[str]) -> dict[str, Any]:
        """Each agent's overall record, as an option of `route`."""
        # With parts, `route` would first fit a model, for seconds, in each process and for each scope.
        return {option.agent: option for option in self.book.route(**self._seen(), candidates=agents).options}

    def _seen(self) -> dict[str, Any]:
        return {"where": self.where, "as_of": self.as_of, "track": False}
