"""The records that callers write. Each checks itself when it is made, so one that exists is valid."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypeVar

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.frozen import Value, field_names
from caselore.cases.times import instant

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
        for key in values.mapping(given, cls.__name__):
            if key not in known:
                raise InputError(f"{cls.__name__} has no field {shown(key)}. {suggestion(key, known)}")
        try:
            return cls(**given)
        except TypeError:
            raise InputError(f'{cls.__name__} needs "{known[0]}", but got {shown(given)}.') from None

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
            return filled(cls, given.get)
        return super()._of(given)


def filled(kind: type[B], get: Callable[[str], Any]) -> B:
    """A case or outcome from the fields that `get` gives by name, checked."""
    made = object.__new__(kind)
    made._fill(get)
    return made


def record(kind: type[R], given: Any) -> R:
    """`given` as a record, whether it is one already or a mapping of its fields."""
    return kind._of(given)


def records(kind: type[R], given: Iterable[Any] | None, what: str) -> list[R]:
    return [] if given is None else [kind._of(each) for each in values.items(given, what)]


def stored(kind: type[R], *content: Any) -> R:
    """A record from fields, in order, that were checked before they were stored."""
    made = object.__new__(kind)
    for name, value in zip(field_names(kind), content, strict=True):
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
        _set(self, "action", values.name(self.action, "A step's action"))
        self._check(values.name, "agent")
        self._check(values.verdict, "success")
        _set(self, "params", values.plain(values.mapping(self.params, "params"), "params"))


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
        _set(self, "id", None if (given := get("id")) is None else values.name(given, "id"))
        _set(self, "problem", None if (given := get("problem")) is None else values.text(given, "problem"))
        _set(self, "created_at", None if (given := get("created_at")) is None else instant(given, "created_at"))
        _set(self, "features", plain_features(get("features")))
        _set(self, "solution", None if (given := get("solution")) is None else values.plain(given, "solution"))
        _set(self, "plan", plan_steps(get("plan")))
        _set(
            self, "meta", {} if (given := get("meta")) is None else values.plain(values.mapping(given, "meta"), "meta")
        )
        if not self.features and not (self.problem and self.problem.strip()):
            raise InputError("A case needs a problem or at least one feature.")


def plain_features(given: Any) -> dict[str, Any]:
    """Feature values as JSON types, without those that are None."""
    features = values.mapping(given, "features")
    if len(features) > limits.FEATURES:
        raise InputError(f"{len(features):,} features were given; the limit is {limits.FEATURES:,}.")
    checked, room = {}, values.new_room()
    for name, value in features.items():
        if type(name) is not str:
            name = values.text(name, "A feature's name")
        kind = type(value)
        is_label = kind is str and len(value) <= limits.NAME_CHARS and value.isascii()
        if is_label or ((kind is float or kind is int) and abs(value) <= limits.MAGNITUDE):
            checked[name] = value
            continue
        try:
            if (value := values.plain(value, "The value", room)) is not None:
                checked[name] = value
        except InputError as error:
            raise InputError(f"Feature {shown(name)}: {error}") from None
    return checked


def plan_steps(plan: Any) -> tuple[Step, ...]:
    if plan is None:
        return ()
    steps, size = [], 0
    for given in values.items(plan, "plan"):
        steps.append(step := Step(action=given) if isinstance(given, str) else Step._of(given))
        # Measured step by step, since a plan that holds one large step many times could fill any memory.
        size += len('{"action":""}') + len(step.action) + (len(values.encode(step.params)) if step.params else 0)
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

    def _fill(self, get: Callable[[str], Any]) -> None:
        _set(self, "success", None if (given := get("success")) is None else values.verdict(given, "success"))
        _set(self, "agent", None if (given := get("agent")) is None else values.name(given, "agent"))
        _set(self, "key", None if (given := get("key")) is None else values.name(given, "key"))
        _set(self, "note", None if (given := get("note")) is None else values.text(given, "note"))
        _set(self, "at", None if (given := get("at")) is None else instant(given, "at"))
        results = {}
        for name, value in values.mapping(get("results"), "results").items():
            if value is not None:
                is_fine = values.is_number(value) and abs(value) <= limits.MAGNITUDE
                number = value if is_fine else values.number(value, f"Result {shown(name)}")
                results[values.name(name, "A result's name")] = number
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
        _set(self, "helped", values.verdict(self.helped, "helped"))
        self._check(values.text, "context", "note")
        self._check(values.name, "retrieval", "source", "key")
        self._check(instant, "at")
        self._check(lambda value, what: values.whole(value, what, 1, 2**31), "revision")


@dataclass(frozen=True, kw_only=True, slots=True)
class Citation(Record):
    """A case was consulted for the work item `source`."""

    source: str
    by: str | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        _set(self, "source", values.name(self.source, "source"))
        self._check(values.name, "by")
        self._check(instant, "at")
