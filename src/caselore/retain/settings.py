"""What a casebook stores about itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown
from caselore.cases.features import Feature
from caselore.cases.schema import Schema, stored_schema

JOBS = ("route", "calibrate", "adapt")


def kind(feature: Feature) -> str:
    """The stored name of a feature's type, whether or not this process has registered it."""
    return str(feature.to_dict()["type"])


def job_settings(key: str, stored: Any) -> dict[str, Any]:
    """What this release knows of one job's stored tuning, checked. A later release may add jobs and settings."""
    if key.partition(":")[0] not in JOBS:
        return {}
    try:
        given, known = values.mapping(stored, "it"), dict[str, Any]()
        if "k" in given:
            known["k"] = values.whole(given["k"], "k", 1, limits.K)
        if "shrinkage" in given:
            known["shrinkage"] = values.number(given["shrinkage"], "shrinkage", 0.001, 1000)
        if given.get("weights") is not None:
            weights = values.mapping(given["weights"], "weights").items()
            known["weights"] = {name: values.number(each, f"the weight of {shown(name)}", 0) for name, each in weights}
    except InputError as error:
        raise InputError(f"The tuning of {shown(key)}: {error} Remove it from the header, or untune the job.") from None
    return known


@dataclass(frozen=True)
class Settings:
    """`declared` is false until someone gives a schema; until then, new features are `inferred` as they arrive."""

    schema: Schema = field(default_factory=Schema)
    declared: bool = False
    results: tuple[str, ...] = ()
    tuning: Mapping[str, Any] = field(default_factory=dict)
    inferred: tuple[str, ...] = ()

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

    def with_feature(self, name: str, feature: Feature) -> "Settings":
        """Replace an inferred feature. Tuning is dropped only if it was fitted to another type."""
        schema = replace(self.schema, features={**self.schema.features, name: feature})
        kept = kind(feature) == kind(self.schema.features[name])
        return replace(self, schema=schema, tuning=self.tuning if kept else {})

    def filled_from(self, other: "Settings") -> "Settings":
        """These settings, with what only `other` has."""
        tuning = {**other.tuning, **self.tuning}
        if not self.has_schema:
            return replace(other, results=self.results, tuning=tuning)
        absent = {name: each for name, each in other.schema.features.items() if name not in self.schema.features}
        inferred = () if self.declared else (*self.inferred, *(name for name in other.inferred if name in absent))
        schema = replace(self.schema, features={**self.schema.features, **absent})
        return replace(self, schema=schema, tuning=tuning, inferred=inferred)

    @property
    def has_schema(self) -> bool:
        return self.declared or self.schema != Schema()

    def with_results(self, names: Iterable[str]) -> "Settings":
        results = tuple(dict.fromkeys((*self.results, *names)))
        return self if results == self.results else replace(self, results=results)

    def encoded(self) -> bytes:
        stored = {"schema": self.schema.to_dict(), "declared": self.declared, "inferred": self.inferred}
        return values.encode(stored | {"results": self.results, "tuning": self.tuning})

    @classmethod
    def decoded(cls, body: bytes) -> "Settings":
        stored = values.decode(body)
        schema = stored_schema(stored["schema"])
        return cls(schema, stored["declared"], tuple(stored["results"]), stored["tuning"], tuple(stored["inferred"]))
