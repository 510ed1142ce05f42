"""What every feature type has, and the registry that turns a stored schema back into types."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.records import field_names

_registry: dict[str, type["Feature"]] = {}


@dataclass(frozen=True, kw_only=True)
class Feature:
    """How one feature is compared. Subclass it with a `kind` to register a type of your own.

    The subclass is a frozen dataclass whose fields are JSON values, because they are stored with the schema.
    """

    kind: ClassVar[str]
    weight: float = 1.0

    def __init_subclass__(cls, kind: str | None = None) -> None:
        # `dataclass(slots=True)` makes the class a second time, without its keywords.
        cls.kind = kind or vars(cls).get("kind") or cls.__name__.lower()
        taken = _registry.get(cls.kind)
        if taken and taken.__module__.startswith(__package__):
            raise InputError(f"The feature type {quote(cls.kind)} is built in. Give {cls.__name__} another kind.")
        _registry[cls.kind] = cls

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", validation.number(self.weight, "A weight", 0))

    def check(self, value: Any) -> None:
        """Raise ValueError if `value`, a JSON value other than None, is not one of this type."""

    def similarity(self, query: Any, case: Any) -> float:
        """How alike two values are, from 0 to 1."""
        raise InputError(f"The feature type {quote(self.kind)} must define similarity(query, case).")

    def to_dict(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in field_names(self.__class__)}
        return {"type": self.kind} | validation.json_value(settings, f"A setting of {quote(self.kind)}")  # type: ignore[no-any-return]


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
    """The feature that `to_dict` described. With `lenient`, an unknown type becomes `Unregistered`."""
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


@dataclass(frozen=True, slots=True)
class Rarity:
    """How common each word or member is among a casebook's active cases."""

    cases: int = 0
    holding: Callable[[str], int] = Counter[str]().__getitem__
    mean_length: float = 0.0

    def __call__(self, token: str) -> float:
        return float(self.of_count(self.holding(token)))

    def of_count(self, holding: Any) -> Any:
        """BM25's inverse document frequency, for a token that so many cases hold."""
        # An unseen token counts like one seen once: in a young casebook it would otherwise drown all the others.
        return np.log((max(self.cases, 1) + 1) / (holding + (holding == 0) + 0.5))
