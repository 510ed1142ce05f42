"""What a casebook stores about itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown
from caselore.cases.schema import Schema


@dataclass(frozen=True)
class Settings:
    """`declared` is false until someone gives a schema; until then, new features are inferred as they arrive."""

    schema: Schema = field(default_factory=Schema)
    declared: bool = False
    results: tuple[str, ...] = ()
    tuning: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.results) > limits.FEATURES:
            raise InputError(f"A casebook can have at most {limits.FEATURES:,} differently named results.")
        for name in self.results:
            if name in self.schema.features:
                raise InputError(f"{shown(name)} cannot be both a feature and a result. Give one of them another name.")

    def with_schema(self, newer: Schema) -> "Settings":
        """Tuning is dropped when a stored part changes, since it would override the change."""
        schema = self.schema.updated(newer)
        kept = all(schema.parts[name].to_dict() == part.to_dict() for name, part in self.schema.parts.items())
        return replace(self, schema=schema, tuning=self.tuning if kept else {})

    def with_results(self, names: Iterable[str]) -> "Settings":
        results = tuple(dict.fromkeys((*self.results, *names)))
        return self if results == self.results else replace(self, results=results)

    def encoded(self) -> bytes:
        stored = {"schema": self.schema.to_dict(), "declared": self.declared}
        return values.encode(stored | {"results": self.results, "tuning": self.tuning})

    @classmethod
    def decoded(cls, body: bytes) -> "Settings":
        stored = values.decode(body)
        schema = Schema.from_dict(stored["schema"], lenient=True)
        return cls(schema, stored["declared"], tuple(stored["results"]), stored["tuning"])
