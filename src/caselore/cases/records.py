"""The records that callers write. Each checks itself when it is made, so one that exists is valid."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from typing import Any, Self, TypeVar

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.times import instant, iso

_set = object.__setattr__
R = TypeVar("R", bound="Record")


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
    return iso(value) if isinstance(value, datetime) else value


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
class Case(Record):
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

    def __post_init__(self) -> None:
        self._check(values.name, "id")
        self._check(values.text, "problem")
        self._check(instant, "created_at")
        _set(self, "features", plain_features(self.features))
        _set(self, "solution", values.plain(self.solution, "solution"))
        _set(self, "plan", plan_steps(self.plan))
        _set(self, "meta", values.plain(values.mapping(self.meta, "meta"), "meta"))
        if not self.features and not (self.problem and self.problem.strip()):
            raise InputError("A case needs a problem or at least one feature.")


def plain_features(given: Any) -> dict[str, Any]:
    """Feature values as JSON types, without those that are None."""
    features = values.mapping(given, "features")
    if len(features) > limits.FEATURES:
        raise InputError(f"{len(features):,} features were given; the limit is {limits.FEATURES:,}.")
    checked = {}
    for name, value in features.items():
        if type(name) is not str:
            name = values.text(name, "A feature's name")
        try:
            if (value := values.plain(value, "The value")) is not None:
                checked[name] = value
        except InputError as error:
            raise InputError(f"Feature {shown(name)}: {error}") from None
    return checked


def plan_steps(plan: Any) -> tuple[Step, ...]:
    if plan is None:
        return ()
    return tuple(Step(action=step) if isinstance(step, str) else Step._of(step) for step in values.items(plan, "plan"))


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome(Record):
    """How the work on a case went. `success` is None until someone has judged it."""

    success: bool | float | None = None
    agent: str | None = None
    results: Mapping[str, float] = field(default_factory=dict)
    note: str | None = None
    key: str | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        self._check(values.verdict, "success")
        self._check(values.name, "agent", "key")
        self._check(values.text, "note")
        self._check(instant, "at")
        results = {}
        for name, value in values.mapping(self.results, "results").items():
            if value is not None:
                results[values.name(name, "A result's name")] = values.number(value, f"Result {shown(name)}")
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
