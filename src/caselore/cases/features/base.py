"""What every feature type has, the registry of types, and choosing one for some sample values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features.measures import Measure
from caselore.cases.literals import Notation, is_code, is_quoted, read_json, read_number
from caselore.cases.records import field_names

_registry: dict[str, type["Feature"]] = {}

# How well a type suits some sample values. Inference takes the built-in type that suits them best.
UNSUITED, FALLBACK, SUITED, SPECIALIZED, CERTAIN = range(5)
# A smaller sample cannot show that a feature is constant, or that it only numbers the cases.
MIN_SAMPLE_TO_IGNORE = 10
UNKNOWN_NOTATION = Notation()


@dataclass(frozen=True, kw_only=True, slots=True)
class Traits:
    """What filters, estimates, tables and forms may assume about a feature type's values.

    Attributes:
        numeric: Values are amounts, which `calibrate` can estimate and a rule can adjust.
        ordered: Filters and sorting compare values as the numbers that `Feature.as_number` gives.
        labels: Values, or their items, are labels that recur. Typed text takes their stored spelling.
        listed: A value is a list of texts, numbers or bools.
        members: That list's order means nothing, and filters ask for its members with "any" and "all".
        text: Values are prose. A blank one counts as missing.
        long: Values are too long to show several as examples.
        filterable: Whether `where` and `order_by` can name the feature.
        hint: A few words on how to type a value, for a form.
    """

    numeric: bool = False
    ordered: bool = False
    labels: bool = False
    listed: bool = False
    members: bool = False
    text: bool = False
    long: bool = False
    filterable: bool = True
    hint: str = ""


@dataclass(frozen=True, kw_only=True)
class Feature:
    """How one feature is compared. Subclass it with a `kind` to register a type of your own.

    The subclass is a frozen dataclass whose fields are JSON values, because they are stored with the schema. It
    defines `similarity`, and may define `check`, `from_text` and `traits`. A subclass of a built-in type inherits them.

    Args:
        weight: How much the feature counts beside the others. With 0 it is stored and filtered, but not scored.

    Attributes:
        kind: The type's name in a stored schema: the `kind` given to the class, or else its name in lower case.
        traits: What other code may assume about the values.
    """

    kind: ClassVar[str]
    traits: ClassVar[Traits] = Traits()
    weight: float = 1.0

    def __init_subclass__(cls, kind: str | None = None) -> None:
        # `dataclass(slots=True)` makes the class a second time, without its keywords.
        cls.kind = kind or vars(cls).get("kind") or cls.__name__.lower()
        taken = _registry.get(cls.kind)
        if taken and _is_built_in(taken):
            raise InputError(f"The feature type {quote(cls.kind)} is built in. Give {cls.__name__} another kind.")
        _registry[cls.kind] = cls

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", validation.number(self.weight, "A weight", 0))

    def check(self, value: Any) -> None:
        """Refuse a value that is not of this type. By default, any is accepted.

        Args:
            value: A JSON value other than None.

        Raises:
            ValueError: If it is not of this type. The message says why.
        """

    def similarity(self, query: Any, case: Any) -> float:
        """How alike two values are.

        Args:
            query: The query's value.
            case: A stored case's value.

        Returns:
            A number from 0 (unrelated) to 1 (the same).
        """
        raise InputError(f"The feature type {quote(self.kind)} must define similarity(query, case).")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        """Read a value that was typed, or written in a table's cell.

        By default that is a JSON list or object, a number, or else the text. Double quotes keep it as text.

        Args:
            text: Trimmed text that is not empty.
            notation: The `decimal` mark, `date_order`, list `separators` and `stored` labels, as far as they are known.

        Returns:
            A JSON value, which is then given to `check`.

        Raises:
            ValueError: If the text is no value of this type.
        """
        if (structured := read_json(text)) is not None:
            return structured
        if is_quoted(text):
            return text[1:-1]
        number = read_number(text, notation.decimal or ".")
        return text if number is None or is_code(text) else number

    def as_number(self, value: Any) -> float:
        """The number that filters and sorting compare, for a type whose `traits` are `ordered`.

        Args:
            value: A value, or a filter's bound.

        Raises:
            ValueError: If it is not of this type.
        """
        return float(validation.number(value, "the value"))

    def _as_stored(self, value: Any) -> Any:
        """A value from a query or a filter, in the form in which it would be stored. By default, unchanged.

        Args:
            value: A JSON value that has not been checked yet.
        """
        return value

    @property
    def _allowed_labels(self) -> Sequence[Any]:
        """All the labels that a value can be, if the type lists them. Otherwise none."""
        return ()

    @property
    def _is_settled(self) -> bool:
        """False while a setting waits for the first stored value, as a vector's length does."""
        return True

    def _settled_by(self, value: Any) -> "Feature":
        """This feature with the settings that its first value fixes, or unchanged if the value fixes none.

        Args:
            value: A value that is about to be stored. It may not have been checked yet.
        """
        return self

    def to_dict(self) -> dict[str, Any]:
        """The type's name and settings as JSON, as a schema stores them."""
        settings = {name: getattr(self, name) for name in field_names(self.__class__)}
        stored: dict[str, Any] = validation.json_value(settings, f"A setting of {quote(self.kind)}")
        return {"type": self.kind} | stored

    # The hooks below are for built-in types. The functions of this module call them.

    def _measure(self) -> Measure | None:
        """The family that `similarity` belongs to, if any."""
        return None

    def _replacing(self, stored: "Feature") -> "Feature":
        """This feature as it takes the place of a stored one of its type."""
        return self

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        """How well the type suits these values, from `UNSUITED` to `CERTAIN`."""
        return UNSUITED

    @classmethod
    def _is_own_mapping(cls, value: dict[str, Any]) -> bool:
        """Whether a mapping is one value of this type, and not a record whose fields are features."""
        return False

    @classmethod
    def _is_own_text(cls, text: str) -> bool:
        """Whether a text that is inferred to be a label looks like a value of this type, as users should be told."""
        return False

    @classmethod
    def _from_levels(cls, levels: Sequence[Any]) -> "Feature | None":
        """A feature for labels that are known to have this order, if the type can keep it."""
        return None

    def _completed(self, name: str, sample: list[Any]) -> "Feature":
        """This feature with the settings that are needed even to check these values, such as an ordinal's levels."""
        return self

    def _fitted(self, sample: list[Any]) -> "Feature":
        """A feature of this type with settings, such as a scale, that suit these checked values."""
        return self

    def _is_uninformative(self, name: str, sample: list[Any]) -> bool:
        """Whether these values cannot tell similar cases from others. By default, if they are all the same."""
        return len(sample) >= MIN_SAMPLE_TO_IGNORE and count_distinct(sample) == 1


def name_words(name: str) -> set[str]:
    """The words of a feature's name, in lower case, however they are joined."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def count_distinct(values: Sequence[Any]) -> int:
    return len(set(map(validation.token, values)))


def _is_built_in(feature_type: type[Feature]) -> bool:
    return feature_type.__module__.startswith(f"{__package__}.")


def built_in_kinds() -> list[str]:
    """The names of the built-in types, in alphabetical order."""
    return sorted(kind for kind, feature_type in _registry.items() if _is_built_in(feature_type))


@cache
def _types_with(hook: str) -> list[type[Feature]]:
    """The built-in types that define this hook."""
    return [_registry[kind] for kind in built_in_kinds() if hook in vars(_registry[kind])]


def is_feature_value(mapping: dict[str, Any]) -> bool:
    """Whether a mapping is one value of a built-in type, such as a graph."""
    return any(feature_type._is_own_mapping(mapping) for feature_type in _types_with("_is_own_mapping"))


def likely_kind(texts: Sequence[str]) -> str | None:
    """The built-in type that all these texts look like values of, though inference takes them as labels."""
    candidates = _types_with("_is_own_text") if texts else ()
    return next((candidate.kind for candidate in candidates if all(map(candidate._is_own_text, texts))), None)


def ordered_feature(levels: Sequence[Any]) -> Feature | None:
    """A feature that keeps the order of these labels, if a built-in type can."""
    return next(filter(None, (feature_type._from_levels(levels) for feature_type in _types_with("_from_levels"))), None)


def measure_of(feature: Feature) -> Measure | None:
    """The family of a built-in type's measure. A user's type or subclass has none, since it may compare in any way."""
    return feature._measure() if _is_built_in(type(feature)) else None


@dataclass(frozen=True, kw_only=True)
class Unregistered(Feature):
    """Stands in for a stored type that this process has not defined, so its cases can still be read."""

    stored: Mapping[str, Any] = field(default_factory=dict)

    def error(self) -> InputError:
        return InputError(
            f"The feature type {quote(self.stored['type'])} is not registered. "
            "Import the module that defines it before opening the casebook."
        )

    def to_dict(self) -> dict[str, Any]:
        return {**self.stored, "weight": self.weight}


del _registry["unregistered"]


def feature_from_dict(stored: Any, *, lenient: bool = False) -> Feature:
    """The feature that `to_dict` or a type's name describes. With `lenient`, an unknown type is `Unregistered`."""
    settings = dict(validation.mapping({"type": stored} if isinstance(stored, str) else stored, "A feature"))
    kind = validation.name(settings.pop("type", ""), "A feature's type")
    if kind not in _registry:
        if lenient:
            return Unregistered(weight=settings.get("weight", 1.0), stored=validation.json_value(stored, "A feature"))
        raise InputError(f"There is no feature type {quote(kind)}. {did_you_mean(kind, _registry)}")
    known = field_names(_registry[kind])
    for name in settings:
        if name not in known:
            raise InputError(f"The type {quote(kind)} has no setting {quote(name)}. {did_you_mean(name, known)}")
    return _registry[kind](**settings)


def provisional(feature: Feature) -> Feature:
    """Mark a feature whose type is only a guess, so that it gives way to another type that a casebook already has."""
    object.__setattr__(feature, "_is_provisional", True)
    return feature


def redeclare(name: str, stored: Feature, new: Feature) -> Feature:
    """`new` as it takes the place of the `stored` feature, unless the stored values would no longer fit."""
    old_kind, new_kind = stored.to_dict()["type"], new.to_dict()["type"]
    if old_kind != new_kind:
        if getattr(new, "_is_provisional", False):
            return stored
        raise InputError(
            f"Feature {quote(name)} is stored as {quote(old_kind)} and cannot become {quote(new_kind)}. "
            "Add it under another name, or start another casebook."
        )
    try:
        return new._replacing(stored)
    except InputError as error:
        raise InputError(f"Feature {quote(name)} {error}") from None


def infer_feature(name: str, sample: Sequence[Any], kind: str | None = None) -> Feature:
    """The feature that suits `sample`, with weight 0 if it tells nothing. Naming its `kind` keeps the weight at 1."""
    what = f"Feature {quote(name)}"
    values = [value for raw in sample if (value := validation.json_value(raw, what)) is not None]
    feature = feature_from_dict(kind or _best_kind(name, values))
    try:
        feature = feature._completed(name, values)
        for value in values:
            feature.check(value)
    except ValueError as error:
        raise InputError(f"{what}: {error}") from None
    if values and _is_built_in(type(feature)):
        feature = feature._fitted(values)
    if kind is None and feature._is_uninformative(name, values):
        feature = replace(feature, weight=0.0)
    # An earlier release may have stored these values as a more general type.
    return provisional(feature) if kind is None and feature._suitability(name, values) >= SPECIALIZED else feature


def _best_kind(name: str, sample: list[Any]) -> str:
    suitability = {kind: _registry[kind]._suitability(name, sample) for kind in built_in_kinds()}
    best = max(suitability, key=suitability.__getitem__)
    if suitability[best] == UNSUITED:
        raise InputError(f"Feature {quote(name)} holds mappings, which no built-in type compares. Put them in meta.")
    return best
