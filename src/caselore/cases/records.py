"""The records that callers write. Each checks itself when it is made, so one that exists is valid."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from itertools import zip_longest
from typing import Any, Self, TypeVar

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.times import to_iso, to_utc

field_names: Callable[[Any], tuple[str, ...]] = cache(lambda kind: tuple(each.name for each in fields(kind)))


class Value:
    """A frozen dataclass that can be given as JSON."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """This value as JSON types, as `--json` prints it."""
        return {name: _as_json(getattr(self, name)) for name in field_names(self.__class__)}


def _as_json(value: Any) -> Any:
    if isinstance(value, Value):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return to_iso(value) if isinstance(value, datetime) else value


_set = object.__setattr__
R = TypeVar("R", bound="Record")
B = TypeVar("B", bound="_Bulk")


class Record(Value):
    """A value that callers write, as an object or as a mapping of its fields."""

    __slots__ = ()

    @classmethod
    def _of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        known = field_names(cls)
        for key in validation.mapping(given, cls.__name__):
            if key not in known:
                raise InputError(f"{cls.__name__} has no field {quote(key)}. {did_you_mean(key, known)}")
        try:
            return cls(**given)
        except TypeError:
            raise InputError(f'{cls.__name__} needs "{known[0]}", but got {quote(given)}.') from None

    def _check(self, check: Any, *optional: str) -> None:
        for name in optional:
            if (value := getattr(self, name)) is not None:
                _set(self, name, check(value, name))


class _Bulk(Record):
    """A record that imports make by the million, so a mapping fills it directly, and each field is set once."""

    __slots__ = ()

    def __post_init__(self) -> None:
        self._fill(self.__getattribute__)

    def _fill(self, get: Callable[[str], Any]) -> None:
        """Check and set the fields that `get` gives by name."""
        raise NotImplementedError

    @classmethod
    def _of(cls, given: Any) -> Self:
        if type(given) is dict and given.keys() <= cls.__dataclass_fields__.keys():  # type: ignore[attr-defined]
            return checked_record(cls, given.get)
        return super()._of(given)


def checked_record(kind: type[B], get: Callable[[str], Any]) -> B:
    """A case or outcome from the fields that `get` gives by name, checked."""
    made = object.__new__(kind)
    made._fill(get)
    return made


def as_record(kind: type[R], given: Any) -> R:
    """`given` as a record, whether it is one already or a mapping of its fields."""
    return kind._of(given)


def as_records(kind: type[R], given: Iterable[Any] | None, what: str) -> list[R]:
    return [] if given is None else [kind._of(each) for each in validation.iterable(given, what)]


def unchecked_record(kind: type[R], *content: Any) -> R:
    """A record from fields, in order, that were checked before they were stored. Any left off the end are None."""
    made = object.__new__(kind)
    for name, value in zip_longest(field_names(kind), content):
        _set(made, name, value)
    return made


@dataclass(frozen=True, kw_only=True, slots=True)
class Step(Record):
    """One action of a plan, who took it and whether it worked."""

    action: str
    agent: str | None = None
    success: bool | float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _set(self, "action", validation.name(self.action, "A step's action"))
        self._check(validation.name, "agent")
        self._check(validation.verdict, "success")
        _set(self, "params", validation.json_value(validation.mapping(self.params, "params"), "params"))


@dataclass(frozen=True, kw_only=True, slots=True)
class Case(_Bulk):
    """A problem, and what was done about it. It needs a problem text or at least one feature.

    >>> Case(problem="Leak under the sink", features={"tags": {"urgent", "kitchen"}, "rooms": None}).features
    {'tags': ['kitchen', 'urgent']}
    """

    id: str | None = None
    problem: str | None = None
    features: Mapping[str, Any] = field(default_factory=dict)
    solution: Any = None
    plan: tuple[Step, ...] = ()
    meta: Mapping[str, Any] = field(default_factory=dict)
    created_at: datetime | None = None

    def _fill(self, get: Callable[[str], Any]) -> None:
        _set(self, "id", None if (given := get("id")) is None else validation.name(given, "id"))
        _set(self, "problem", None if (given := get("problem")) is None else validation.text(given, "problem"))
        _set(self, "created_at", None if (given := get("created_at")) is None else to_utc(given, "created_at"))
        _set(self, "features", json_features(get("features")))
        _set(self, "solution", None if (given := get("solution")) is None else validation.json_value(given, "solution"))
        _set(self, "plan", plan_steps(get("plan")))
        _set(
            self,
            "meta",
            {} if (given := get("meta")) is None else validation.json_value(validation.mapping(given, "meta"), "meta"),
        )
        if not self.features and not (self.problem and self.problem.strip()):
            raise InputError("A case needs a problem or at least one feature.")


def json_features(given: Any) -> dict[str, Any]:
    """Feature values as JSON types, without those that are None."""
    features = validation.mapping(given, "features")
    if len(features) > limits.FEATURES:
        raise InputError(f"{len(features):,} features were given; the limit is {limits.FEATURES:,}.")
    checked, room = {}, validation.new_budget()
    for name, value in features.items():
        if type(name) is not str:
            name = validation.text(name, "A feature's name")
        kind = type(value)
        is_label = kind is str and len(value) <= limits.NAME_CHARS and value.isascii()
        if is_label or ((kind is float or kind is int) and abs(value) <= limits.MAGNITUDE):
            checked[name] = value
            continue
        try:
            if (value := validation.json_value(value, "The value", room)) is not None:
                checked[name] = value
        except InputError as error:
            raise InputError(f"Feature {quote(name)}: {error}") from None
    return checked


def plan_steps(plan: Any) -> tuple[Step, ...]:
    if plan is None:
        return ()
    steps, size = [], 0
    for given in validation.iterable(plan, "plan"):
        steps.append(step := Step(action=given) if isinstance(given, str) else Step._of(given))
        # Measured step by step, since a plan that holds one large step many times could fill any memory.
        size += (
            len('{"action":""}') + len(step.action) + (len(validation.encode_json(step.params)) if step.params else 0)
        )
        if size > limits.CASE_BYTES:
            raise InputError(f"The plan takes more than {limits.CASE_BYTES:,} bytes, which is the limit for a case.")
    return tuple(steps)


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome(_Bulk):
    """How the work on a case went. `success` is None until someone has judged it."""

    success: bool | float | None = None
    agent: str | None = None
    results: Mapping[str, float] = field(default_factory=dict)
    note: str | None = None
    key: str | None = None
    at: datetime | None = None
    exception: str | None = None

    def _fill(self, get: Callable[[str], Any]) -> None:
        _set(self, "success", None if (given := get("success")) is None else validation.verdict(given, "success"))
        _set(self, "agent", None if (given := get("agent")) is None else validation.name(given, "agent"))
        _set(self, "key", None if (given := get("key")) is None else validation.name(given, "key"))
        _set(self, "note", None if (given := get("note")) is None else validation.text(given, "note"))
        _set(self, "at", None if (given := get("at")) is None else to_utc(given, "at"))
        _set(self, "exception", None if (given := get("exception")) is None else validation.name(given, "exception"))
        results = {}
        for name, value in validation.mapping(get("results"), "results").items():
            if value is not None:
                is_fine = validation.is_number(value) and abs(value) <= limits.MAGNITUDE
                number = value if is_fine else validation.number(value, f"Result {quote(name)}")
                results[validation.name(name, "A result's name")] = number
        _set(self, "results", results)


@dataclass(frozen=True, kw_only=True, slots=True)
class Feedback(Record):
    """Whether a case helped with another problem. `revision` is the version of the case that was read."""

    helped: bool | float
    context: str | None = None
    retrieval: str | None = None
    source: str | None = None
    note: str | None = None
    key: str | None = None
    at: datetime | None = None
    revision: int | None = None

    def __post_init__(self) -> None:
        _set(self, "helped", validation.verdict(self.helped, "helped"))
        self._check(validation.text, "context", "note")
        self._check(validation.name, "retrieval", "source", "key")
        self._check(to_utc, "at")
        self._check(lambda value, what: validation.integer(value, what, 1, 2**31), "revision")


@dataclass(frozen=True, kw_only=True, slots=True)
class Citation(Record):
    """A case was consulted for the work item `source`."""

    source: str
    by: str | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        _set(self, "source", validation.name(self.source, "source"))
        self._check(validation.name, "by")
        self._check(to_utc, "at")
