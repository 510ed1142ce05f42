"""A casebook's schema: which features its cases have, how each is compared, and its inference from records."""

import random
from collections.abc import Container, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, closest_name, did_you_mean, quote
from caselore.cases.features import (
    Feature,
    Number,
    Text,
    Unregistered,
    feature_from_dict,
    infer_feature,
    is_feature_value,
    redeclare,
)
from caselore.cases.records import Case, field_names

PROBLEM = "problem"
# Filters use these to reach a case's meta and its own fields.
META_PREFIX, CASE_PREFIX = RESERVED_PREFIXES = ("meta.", "case.")
# How many of a feature's values inference looks at.
_SAMPLE_SIZE = 2000
_MAX_DOTS = 6
_OWN_FIELDS = {*field_names(Case), "outcomes", "feedback", "citations", "agent", "success"}


@dataclass(frozen=True)
class Schema:
    """Which features a casebook's cases have, and how each is compared.

    Args:
        features: Each feature's type, by name, such as `{"trade": Category(), "rooms": Number()}`.
        problem: How the problem text is compared, and how much it counts.
        prior: Where a case's `confidence` and `usefulness` start, from 0 to 1.
        learning_rate: How far each outcome or piece of feedback moves them toward itself, from 0 to 1.
        aliases: Other names that queries and filters may use for a feature, a meta key or a case's own field, such
            as `{"outcome": "meta.outcome"}`. A query's value for one that is no feature is ignored, with a note,
            and a new case's is kept as meta. `files.read` lists here the columns that it renames or leaves out.
            A feature of the same name wins.
    """

    features: Mapping[str, Feature] = field(default_factory=dict)
    _: KW_ONLY
    problem: Text = field(default_factory=Text)
    prior: float = 0.5
    learning_rate: float = 0.2
    aliases: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", dict(validation.mapping(self.features, "features")))
        if len(self.features) > limits.FEATURES:
            raise InputError(f"The schema has {len(self.features):,} features; the limit is {limits.FEATURES:,}.")
        for name, feature in self.features.items():
            is_reserved = validation.name(name, "A feature's name") == PROBLEM or str(name).startswith(
                RESERVED_PREFIXES
            )
            if is_reserved or not isinstance(name, str):
                raise InputError(f"{quote(name)} cannot name a feature, because queries use it for something else.")
            if not isinstance(feature, Feature) or type(feature) is Feature:
                raise InputError(f"Feature {quote(name)} must be a type such as Category(), not {quote(feature)}.")
            if feature.traits.text and getattr(feature, "memory", None) is not None:
                raise InputError(f"Feature {quote(name)} cannot have a memory. Give it to the schema's problem.")
        # Not a subclass either: a process that had not registered it could not open the casebook.
        if type(self.problem) is not Text:
            raise InputError(f"problem must be a Text(), not {quote(self.problem)}.")
        for name in ("prior", "learning_rate"):
            object.__setattr__(self, name, validation.number(getattr(self, name), name, 0, 1))
        aliases = validation.mapping(self.aliases, "aliases")
        for name, target in aliases.items():
            validation.text(target, f"The alias {quote(validation.text(name, 'An alias'))}")
        object.__setattr__(self, "aliases", {name: aliases[name] for name in aliases if name not in self.features})

    @classmethod
    def infer(cls, records: Iterable[Any]) -> "Schema":
        """Choose a type and a scale for each feature of some cases.

        Args:
            records: `Case` objects, mappings with their features under "features", or flat mappings, in which
                every key is a feature but those of a case's own fields, such as "id" and "problem".

        Returns:
            The schema. A feature that is the same in every case, or that only numbers them, has weight 0.

        Raises:
            InputError: If no built-in type suits all of a feature's values.

        Examples:
            >>> Schema.infer([{"features": {"tags": ["a"]}}, {"features": {"tags": ["a", "b"]}}]).features
            {'tags': Set(weight=1.0, rarity=False)}
        """
        return cls(infer_features(records))

    @cached_property
    def parts(self) -> Mapping[str, Feature]:
        """All that a query can give: the problem text and the features."""
        return {PROBLEM: self.problem, **self.features}

    @cached_property
    def _respelled(self) -> frozenset[str]:
        """The features whose values a table spells otherwise than they are stored, such as "1:30" for 1.5."""
        return frozenset(
            name
            for name, feature in self.features.items()
            if getattr(feature, "duration" if isinstance(feature, Number) else "value_type", None)
        )

    def _translate(self, case: Case) -> Case:
        """A case that names and spells its features as an imported table did, as the import would have stored it."""
        names = case.features.keys()
        if names.isdisjoint(self.aliases.keys()) and names.isdisjoint(self._respelled):
            return case
        features: dict[str, Any] = {}
        meta = dict(case.meta)
        for name, value in case.features.items():
            target = self.aliases.get(name, name)
            if target in self.features and (target == name or target not in names):
                features[target] = self.features[target]._as_stored(value)
            elif name in self.aliases:
                meta.setdefault(target.removeprefix(META_PREFIX) if target.startswith(META_PREFIX) else name, value)
            else:
                features[name] = value
        is_same = features == case.features
        return case if is_same else replace(case, features=features, meta=meta)

    def check(self, features: Mapping[str, Any], owner: str = "The schema") -> None:
        """Refuse names that are not features here, and values that are not of their feature's type."""
        for name, value in features.items():
            if (feature := self.features.get(name)) is None:
                hint = did_you_mean(name, self.features)
                way_out = "" if closest_name(name, self.features) else " Add it to the schema, or leave it out."
                raise InputError(f"{owner} has no feature {quote(name)}. {hint}{way_out}")
            try:
                feature.check(value)
            except (ValueError, TypeError) as error:
                raise InputError(f"Feature {quote(name)}: {error}") from None

    def updated(self, newer: "Schema") -> "Schema":
        """`newer`, plus the features that only this schema has: stored cases still hold their values."""
        features = dict(self.features)
        for name, feature in newer.features.items():
            features[name] = redeclare(name, features.get(name, feature), feature)
        return replace(newer, features=features, aliases={**self.aliases, **newer.aliases})

    def to_dict(self) -> dict[str, Any]:
        """The schema as JSON types, as it is stored and as a schema file holds it."""
        return {
            "features": {name: feature.to_dict() for name, feature in self.features.items()},
            "problem": self.problem.to_dict(),
            "prior": self.prior,
            "learning_rate": self.learning_rate,
            **({"aliases": dict(self.aliases)} if self.aliases else {}),
        }

    @classmethod
    def from_dict(cls, stored: Any) -> "Schema":
        """The schema that `to_dict` described.

        Args:
            stored: A mapping with any of "features", "problem", "prior", "learning_rate" and "aliases". A feature is
                a mapping of its "type" and settings, or only the name of its type.

        Raises:
            InputError: If a type or a setting is unknown, or a setting's value is not valid.
        """
        return cls(**_settings(stored, lenient=False))

    def usable(self, name: str) -> Feature:
        """The named part, unless its type is one that this process has not registered."""
        feature = self.parts[name]
        if isinstance(feature, Unregistered):
            raise feature.error()
        return feature


def stored_schema(stored: Any) -> Schema:
    """`Schema.from_dict`, but unregistered feature types are carried along, so that their cases can be read."""
    return Schema(**_settings(stored, lenient=True))


def _settings(stored: Any, *, lenient: bool) -> dict[str, Any]:
    settings = dict(validation.mapping(stored, "A schema"))
    known = ("features", "problem", "prior", "learning_rate", "aliases")
    for name in settings:
        if name not in known:
            raise InputError(f"A schema has no setting {quote(name)}. {did_you_mean(name, known)}")
    features = {}
    for name, feature in validation.mapping(settings.pop("features", None), "features").items():
        try:
            features[name] = feature_from_dict(feature, lenient=lenient)
        except (InputError, TypeError) as error:
            raise InputError(f"Feature {quote(name)}: {error}") from None
    if PROBLEM in settings:
        settings[PROBLEM] = feature_from_dict({"type": "text", **validation.mapping(settings[PROBLEM], PROBLEM)})
    return settings | {"features": features}


def infer_features(records: Iterable[Any]) -> dict[str, Feature]:
    """A type for every feature that has a value in `records`, from a reservoir sample of its values."""
    samples: dict[str, list[Any]] = {}
    seen: dict[str, int] = {}
    draw = random.Random(0).random
    for record in validation.iterable(records, "records"):
        if type(record) is not dict and not isinstance(record, Case | Mapping):
            raise InputError(f"A record must be a Case or a mapping, not {quote(record)}.")
        for name, value in _features_of(record).items():
            if value is None:
                continue
            count = seen[name] = seen.get(name, 0) + 1
            if count <= _SAMPLE_SIZE:
                samples.setdefault(name, []).append(value)
            elif (place := draw() * count) < _SAMPLE_SIZE:
                samples[name][int(place)] = value
        if len(seen) > limits.FEATURES:
            raise InputError(f"The records have more than {limits.FEATURES:,} features, which is the limit.")
    return {name: infer_feature(validation.name(name, "A feature's name"), sample) for name, sample in samples.items()}


def _features_of(record: Case | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(record, Case):
        return record.features
    if "features" in record or "caselore" in record:
        return validation.mapping(record.get("features"), "features")
    return flatten({name: value for name, value in record.items() if name not in _OWN_FIELDS and not _is_nan(value)})


def flatten(record: Mapping[str, Any], keep_whole: Container[str] = (), prefix: str = "") -> dict[str, Any]:
    """A record with the fields of its nested records under dotted names, such as "request.method".

    A value of some feature type, such as a graph, stays whole. So does a record that is nested deeply or whose name
    is in `keep_whole`.
    """
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        if (
            type(value) is dict
            and name not in keep_whole
            and name.count(".") < _MAX_DOTS
            and not is_feature_value(value)
        ):
            flat |= flatten(value, keep_whole, f"{name}.")
        else:
            flat[name] = value
    return flat


def _is_nan(value: Any) -> bool:
    """A data frame's records have NaN for a missing value."""
    return isinstance(value, float) and value != value
