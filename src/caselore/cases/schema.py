"""A casebook's schema: which features its cases have and how each is compared."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.features import Feature, Text, Unregistered, Vector, feature_from_dict
from caselore.cases.infer import infer_features

PROBLEM = "problem"


@dataclass(frozen=True)
class Schema:
    """Feature types by name. `confidence` and `usefulness` start at `prior` and move by `learning_rate`."""

    features: Mapping[str, Feature] = field(default_factory=dict)
    _: KW_ONLY
    problem: Text = field(default_factory=Text)
    prior: float = 0.5
    learning_rate: float = 0.2

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", dict(values.mapping(self.features, "features")))
        if len(self.features) > limits.FEATURES:
            raise InputError(f"The schema has {len(self.features):,} features; the limit is {limits.FEATURES:,}.")
        for name, feature in self.features.items():
            if values.name(name, "A feature's name") != name or name == PROBLEM or name.startswith(("meta.", "case.")):
                raise InputError(f"{shown(name)} cannot name a feature, because queries use it for something else.")
            if not isinstance(feature, Feature) or type(feature) is Feature:
                raise InputError(f"Feature {shown(name)} must be a type such as Category(), not {shown(feature)}.")
            if isinstance(feature, Text) and feature.memory is not None:
                raise InputError(f"Feature {shown(name)} cannot have a memory. Give it to the schema's problem.")
        # Not a subclass either: a process that had not registered it could not open the casebook.
        if type(self.problem) is not Text:
            raise InputError(f"problem must be a Text(), not {shown(self.problem)}.")
        for name in ("prior", "learning_rate"):
            object.__setattr__(self, name, values.number(getattr(self, name), name, 0, 1))

    @classmethod
    def infer(cls, records: Iterable[Any]) -> "Schema":
        """A schema for these cases or interchange mappings. A feature that tells nothing gets weight 0.

        >>> Schema.infer([{"features": {"tags": ["a"]}}, {"features": {"tags": ["a", "b"]}}]).features
        {'tags': Set(weight=1.0, rarity=False)}
        """
        return cls(infer_features(records))

    @cached_property
    def parts(self) -> Mapping[str, Feature]:
        """All that a query can give: the problem text and the features."""
        return {PROBLEM: self.problem, **self.features}

    def check(self, features: Mapping[str, Any], owner: str = "The schema") -> None:
        """Refuse names that are not features here, and values that are not of their feature's type."""
        for name, value in features.items():
            if (feature := self.features.get(name)) is None:
                hint = suggestion(name, self.features)
                way_out = "" if hint.startswith("Did") else " Add it to the schema, or leave it out."
                raise InputError(f"{owner} has no feature {shown(name)}. {hint}{way_out}")
            try:
                feature.check(value)
            except (ValueError, TypeError) as error:
                raise InputError(f"Feature {shown(name)}: {error}") from None

    def updated(self, newer: "Schema") -> "Schema":
        """`newer`, plus the features that only this schema has: stored cases still hold their values."""
        features = dict(self.features)
        for name, feature in newer.features.items():
            old = features.get(name, feature)
            was, now = old.to_dict()["type"], feature.to_dict()["type"]
            if was != now:
                raise InputError(
                    f"Feature {shown(name)} is stored as {shown(was)} and cannot become {shown(now)}. "
                    "Add it under another name, or start another casebook."
                )
            if isinstance(old, Vector) and isinstance(feature, Vector) and old.dimensions:
                if feature.dimensions not in (None, old.dimensions):
                    raise InputError(
                        f"Feature {shown(name)} holds vectors of {old.dimensions} numbers, which is fixed."
                    )
                feature = replace(feature, dimensions=old.dimensions)
            features[name] = feature
        return replace(newer, features=features)

    def to_dict(self) -> dict[str, Any]:
        return {
            "features": {name: feature.to_dict() for name, feature in self.features.items()},
            "problem": self.problem.to_dict(),
            "prior": self.prior,
            "learning_rate": self.learning_rate,
        }

    @classmethod
    def from_dict(cls, stored: Any) -> "Schema":
        """The schema that `to_dict` described."""
        return cls(**_settings(stored, lenient=False))

    def usable(self, name: str) -> Feature:
        feature = self.parts[name]
        if isinstance(feature, Unregistered):
            raise feature.error()
        return feature


def stored_schema(stored: Any) -> Schema:
    """`Schema.from_dict`, but unregistered feature types are carried along, so that their cases can be read."""
    return Schema(**_settings(stored, lenient=True))


def _settings(stored: Any, *, lenient: bool) -> dict[str, Any]:
    settings = dict(values.mapping(stored, "A schema"))
    known = ("features", "problem", "prior", "learning_rate")
    for name in settings:
        if name not in known:
            raise InputError(f"A schema has no setting {shown(name)}. {suggestion(name, known)}")
    features = {}
    for name, feature in values.mapping(settings.pop("features", None), "features").items():
        try:
            features[name] = feature_from_dict(feature, lenient=lenient)
        except (InputError, TypeError) as error:
            raise InputError(f"Feature {shown(name)}: {error}") from None
    if PROBLEM in settings:
        settings[PROBLEM] = feature_from_dict({"type": "text", **values.mapping(settings[PROBLEM], PROBLEM)})
    return settings | {"features": features}
