"""A casebook's schema: which features its cases have, how each is compared, and its inference from records."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Category, Date, Feature, Number, Set, Text, Unregistered, Vector, feature_from_dict
from caselore.cases.records import Case
from caselore.cases.times import to_utc

_SAMPLE = 2000
# With fewer values than this, quantiles say more about the sample than about the feature.
_RANKED = 100
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)")
_ID_LIKE = re.compile(r"(?i:^|[\W_])(?i:id|key|code|no|num|number|index|row|record\w*|project)$|[a-z](Id|ID|Code)$|^#$")


def infer_features(records: Iterable[Any]) -> dict[str, Feature]:
    """A type for every feature that has a value in `records`, from a bounded sample of each."""
    samples: dict[str, list[Any]] = {}
    seen: dict[str, int] = {}
    chance = random.Random(0).random
    for record in validation.iterable(records, "records"):
        if type(record) is not dict and not isinstance(record, Case | Mapping):
            raise InputError(f"A record must be a Case or a mapping, not {quote(record)}.")
        given = record.features if isinstance(record, Case) else validation.mapping(record.get("features"), "features")
        for name, value in given.items():
            if value is None:
                continue
            count = seen[name] = seen.get(name, 0) + 1
            if count <= _SAMPLE:
                samples.setdefault(name, []).append(value)
            elif (place := chance() * count) < _SAMPLE:
                samples[name][int(place)] = value
        if len(seen) > limits.FEATURES:
            raise InputError(f"The records have more than {limits.FEATURES:,} features, which is the limit.")
    return {name: infer_feature(validation.name(name, "A feature's name"), sample) for name, sample in samples.items()}


def infer_feature(name: str, sample: Sequence[Any], kind: str | None = None) -> Feature:
    """The feature that suits `sample`. Naming its `kind` settles the type and keeps the weight at 1."""
    what = f"Feature {quote(name)}"
    sample = [value for given in sample if (value := validation.json_value(given, what)) is not None]
    feature = feature_from_dict(kind or _kind(name, sample))
    for value in sample:
        try:
            feature.check(value)
        except ValueError as error:
            raise InputError(f"Feature {quote(name)}: {error}") from None
    if not sample:
        return feature
    if type(feature) is Number:
        feature = _number(np.array(sample, float))
    elif type(feature) is Date:
        days = np.array([Date.days(value) for value in sample])
        feature = Date(scale=_rounded(float(np.std(days))) if np.ptp(days) else 365, curve="exponential")
    elif type(feature) is Vector:
        feature = Vector(dimensions=len(sample[0]))
    return replace(feature, weight=0.0) if kind is None and _useless(name, feature, sample) else feature


def _kind(name: str, sample: list[Any]) -> str:
    if not sample:
        return Category.kind
    if all(map(validation.is_number, sample)):
        return Number.kind
    if any(type(value) is dict for value in sample):
        raise InputError(f"Feature {quote(name)} holds mappings, which no built-in type compares. Put them in meta.")
    if any(type(value) is list for value in sample):
        lists = [value for value in sample if type(value) is list]
        members = [member for value in lists for member in value]
        dense = all(map(validation.is_number, members)) and any(type(member) is float for member in members)
        return Vector.kind if dense and len({len(value) for value in lists}) == 1 else Set.kind
    if not all(type(value) is str for value in sample):
        return Category.kind
    if all(map(_is_date, sample)):
        return Date.kind
    distinct = set(sample)
    # A script without spaces takes about two characters, or six bytes, a word.
    words = np.mean(
        [max(len(value.split()), (len(value.encode(errors="replace")) - len(value)) / 4) for value in distinct]
    )
    varied = len(distinct) > 0.5 * len(sample) or len(distinct) > 200
    return Text.kind if words >= 8 or (words >= 3 and varied) else Category.kind


def _is_date(value: str) -> bool:
    try:
        return bool(_ISO_DATE.match(value) and to_utc(value))
    except InputError:
        return False


def _number(sample: Any) -> Number:
    """Ranks, which outliers and clusters cannot distort; but log space for amounts that span orders of magnitude."""
    if len(sample) < 5 or np.ptp(sample) < 1e-20:
        return Number(curve="exponential")
    lopsided = _lopsidedness(sample)
    if sample.min() >= 0 and lopsided > 0.25:
        unit = _rounded(max(float(np.quantile(sample[sample > 0], 0.02)), 1e-20))
        logs = np.log1p(sample / unit)
        if _lopsidedness(logs) < (lopsided if len(sample) < _RANKED else 0.12):
            return Number(scale=_spread(logs), curve="exponential", log=True, unit=unit)
    if len(sample) < _RANKED:
        return Number(scale=_spread(sample), curve="exponential")
    marks = np.quantile(sample, np.linspace(0, 1, 21), method="nearest")
    return Number(scale=0.3, curve="exponential", quantiles=marks.tolist())


def _lopsidedness(sample: Any) -> float:
    """How badly plain distance tells these numbers apart: 0 when it follows their ranks, near 1 when outliers rule."""
    _, place, repeats = np.unique(sample, return_inverse=True, return_counts=True)
    if len(repeats) < 2:
        return 1.0
    ranks = (np.cumsum(repeats) - repeats / 2)[place]
    return float(1 - np.corrcoef(ranks, sample / np.ptp(sample))[0, 1] ** 2)


def _spread(sample: Any) -> float:
    return _rounded(1.1 * float(np.std(sample)))


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _useless(name: str, feature: Feature, sample: list[Any]) -> bool:
    """Whether the feature is the same in every case, or merely numbers them."""
    if len(sample) < 10 or isinstance(feature, Vector):
        return False
    distinct = len(set(map(validation.token, sample)))
    if distinct == 1:
        return True
    if distinct < len(sample) or isinstance(feature, Text | Set | Date):
        return False
    if isinstance(feature, Category):
        return True
    return all(type(value) is int for value in sample) and bool(_ID_LIKE.search(name))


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
        object.__setattr__(self, "features", dict(validation.mapping(self.features, "features")))
        if len(self.features) > limits.FEATURES:
            raise InputError(f"The schema has {len(self.features):,} features; the limit is {limits.FEATURES:,}.")
        for name, feature in self.features.items():
            if (
                validation.name(name, "A feature's name") != name
                or name == PROBLEM
                or name.startswith(("meta.", "case."))
            ):
                raise InputError(f"{quote(name)} cannot name a feature, because queries use it for something else.")
            if not isinstance(feature, Feature) or type(feature) is Feature:
                raise InputError(f"Feature {quote(name)} must be a type such as Category(), not {quote(feature)}.")
            if isinstance(feature, Text) and feature.memory is not None:
                raise InputError(f"Feature {quote(name)} cannot have a memory. Give it to the schema's problem.")
        # Not a subclass either: a process that had not registered it could not open the casebook.
        if type(self.problem) is not Text:
            raise InputError(f"problem must be a Text(), not {quote(self.problem)}.")
        for name in ("prior", "learning_rate"):
            object.__setattr__(self, name, validation.number(getattr(self, name), name, 0, 1))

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
                hint = did_you_mean(name, self.features)
                way_out = "" if hint.startswith("Did") else " Add it to the schema, or leave it out."
                raise InputError(f"{owner} has no feature {quote(name)}. {hint}{way_out}")
            try:
                feature.check(value)
            except (ValueError, TypeError) as error:
                raise InputError(f"Feature {quote(name)}: {error}") from None

    def updated(self, newer: "Schema") -> "Schema":
        """`newer`, plus the features that only this schema has: stored cases still hold their values."""
        features = dict(self.features)
        for name, feature in newer.features.items():
            old = features.get(name, feature)
            was, now = old.to_dict()["type"], feature.to_dict()["type"]
            if was != now:
                raise InputError(
                    f"Feature {quote(name)} is stored as {quote(was)} and cannot become {quote(now)}. "
                    "Add it under another name, or start another casebook."
                )
            if isinstance(old, Vector) and isinstance(feature, Vector) and old.dimensions:
                if feature.dimensions not in (None, old.dimensions):
                    raise InputError(
                        f"Feature {quote(name)} holds vectors of {old.dimensions} numbers, which is fixed."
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
    settings = dict(validation.mapping(stored, "A schema"))
    known = ("features", "problem", "prior", "learning_rate")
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
