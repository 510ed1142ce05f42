"""The past changes that a question may see."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from caselore import Casebook, Match, Routing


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
        return self.book.retrieve(**self._query(parts), k=k, min_similarity=floor).matches

    def route(self, parts: Mapping[str, Any], agents: list[str]) -> Routing:
        return self.book.route(**self._query(parts), candidates=agents)

    def _query(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        features = {name: value for name, value in parts.items() if name != "title"}
        asked = {"problem": parts.get("title"), "features": features}
        return asked | {"where": self.where, "as_of": self.as_of, "track": False}
