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

# A verdict or rating runs from 0 to 1. From this mark up it counts as a success, or as helpful.
PASS_MARK = 0.5

field_names: Callable[[Any], tuple[str, ...]] = cache(lambda kind: tuple(item.name for item in fields(kind)))


class Value:
    """The base of every record and result: a frozen dataclass that can be given as JSON."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """This value as JSON types, as the command line and the HTTP API give it."""
        return {name: _as_json(getattr(self, name)) for name in field_names(self.__class__)}

    def to_frame(self, library: str = "pandas") -> Any:
        """This value as a data frame, as `caselore.to_frame` describes.

        Args:
            library: "pandas", "polars" or "pyarrow".
        """
        from caselore.cases.frames import to_frame

        return to_frame(self, library)

    def _repr_html_(self) -> str | None:
        from caselore.cases.notebook import to_html

        return to_html(self)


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
B = TypeVar("B", bound="_BulkRecord")


class Record(Value):
    """A value that callers write, as an object or as a mapping of its fields."""

    __slots__ = ()

    @classmethod
    def _coerce(cls, raw: Any) -> Self:
        if isinstance(raw, cls):
            return raw
        known = field_names(cls)
        for key in validation.mapping(raw, cls.__name__):
            if key not in known:
                raise InputError(f"{cls.__name__} has no field {quote(key)}. {did_you_mean(key, known)}")
        try:
            return cls(**raw)
        except TypeError:
            raise InputError(f'{cls.__name__} needs "{known[0]}", but got {quote(raw)}.') from None

    def _check_optional(self, check: Any, *optional: str) -> None:
        for name in optional:
            if (value := getattr(self, name)) is not None:
                _set(self, name, check(value, name))


class _BulkRecord(Record):
    """A record that imports make by the million, so a mapping fills it directly, and each field is set once."""

    __slots__ = ()

    def __post_init__(self) -> None:
        self._fill(self.__getattribute__)

    def _fill(self, get: Callable[[str], Any]) -> None:
        """Check and set the fields that `get` gives by name."""
        raise NotImplementedError

    @classmethod
    def _coerce(cls, raw: Any) -> Self:
        if type(raw) is dict and raw.keys() <= cls.__dataclass_fields__.keys():  # type: ignore[attr-defined]
            return checked_record(cls, raw.get)
        return super()._coerce(raw)


def checked_record(kind: type[B], get: Callable[[str], Any]) -> B:
    """A case or outcome from the fields that `get` gives by name, checked."""
    record = object.__new__(kind)
    record._fill(get)
    return record


def as_records(kind: type[R], raw: Iterable[Any] | None, what: str) -> list[R]:
    return [] if raw is None else [kind._coerce(item) for item in validation.iterable(raw, what)]


def unchecked_record(kind: type[R], *content: Any) -> R:
    """A record from fields, in order, that were checked before they were stored. Any left off the end are None."""
    record = object.__new__(kind)
    for name, value in zip_longest(field_names(kind), content):
        _set(record, name, value)
    return record


@dataclass(frozen=True, kw_only=True, slots=True)
class Step(Record):
    """One action of a plan.

    Args:
        action: What was done, such as a tool's name.
        agent: Who did it.
        success: Whether it worked: a bool, a degree from 0 to 1, or None if that is not known.
        params: The action's arguments, as JSON values.
        error: Why it failed. With an error, `success` is False unless it is given.
        output: What it gave. Attempts and imported runs keep the start and the end.
    """

    action: str
    agent: str | None = None
    success: bool | float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        _set(self, "action", validation.name(self.action, "A step's action"))
        self._check_optional(validation.name, "agent")
        self._check_optional(validation.verdict, "success")
        _set(self, "params", validation.json_value(validation.mapping(self.params, "params"), "params"))
        self._check_optional(validation.text, "error", "output")
        if self.error and self.success is None:
            _set(self, "success", False)


@dataclass(frozen=True, kw_only=True, slots=True)
class Case(_BulkRecord):
    """A problem, and what was done about it. It needs a problem text or at least one feature.

    Args:
        id: Its name in the casebook. With none, it gets one when it is retained.
        problem: What was wrong or wanted, in words.
        features: Values by feature name, which are compared as the schema says. None is a missing value.
        solution: What was done or answered, as any JSON value.
        plan: The steps that were taken. Each is a `Step`, a mapping of its fields, or only its action.
        meta: JSON values by name, which can be filtered by but are never scored.
        created_at: When the case arose. By default, when it is retained. A time with no zone is in UTC.

    Examples:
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
        _set(self, "id", None if (raw := get("id")) is None else validation.name(raw, "id"))
        _set(self, "problem", None if (raw := get("problem")) is None else validation.text(raw, "problem"))
        _set(self, "created_at", None if (raw := get("created_at")) is None else to_utc(raw, "created_at"))
        _set(self, "features", json_features(get("features")))
        _set(self, "solution", None if (raw := get("solution")) is None else validation.json_value(raw, "solution"))
        _set(self, "plan", plan_steps(get("plan")))
        _set(
            self,
            "meta",
            {} if (raw := get("meta")) is None else validation.json_value(validation.mapping(raw, "meta"), "meta"),
        )
        if not self.features and not (self.problem and self.problem.strip()):
            raise InputError("A case needs a problem or at least one feature.")


def json_features(raw: Any) -> dict[str, Any]:
    """Feature values as JSON types, without those that are None."""
    features = validation.mapping(raw, "features")
    if len(features) > limits.FEATURES:
        raise InputError(f"{len(features):,} features were given; the limit is {limits.FEATURES:,}.")
    checked, budget = {}, validation.new_budget()
    for name, value in features.items():
        if type(name) is not str:
            name = validation.text(name, "A feature's name")
        kind = type(value)
        # The usual values need no conversion, and skipping the call matters in a large import.
        is_label = kind is str and len(value) <= limits.NAME_CHARS and value.isascii()
        if is_label or ((kind is float or kind is int) and abs(value) <= limits.MAGNITUDE):
            checked[name] = value
            continue
        try:
            if (value := validation.json_value(value, "The value", budget)) is not None:
                checked[name] = value
        except InputError as error:
            raise InputError(f"Feature {quote(name)}: {error}") from None
    return checked


def plan_steps(plan: Any) -> tuple[Step, ...]:
    """A plan's steps, from `Step` objects, mappings or the names of actions."""
    if plan is None:
        return ()
    steps, size = [], 0
    for raw in validation.iterable(plan, "plan"):
        steps.append(step := Step(action=raw) if isinstance(raw, str) else Step._coerce(raw))
        # Measured step by step, since a plan that holds one large step many times could fill any memory.
        size += (
            len('{"action":""}') + len(step.action) + (len(validation.encode_json(step.params)) if step.params else 0)
        )
        size += len(step.error or "") + len(step.output or "")
        if size > limits.CASE_BYTES:
            raise InputError(f"The plan takes more than {limits.CASE_BYTES:,} bytes, which is the limit for a case.")
    return tuple(steps)


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome(_BulkRecord):
    """How the work on a case went.

    Args:
        success: Whether it worked: a bool, a degree from 0 to 1, or None until someone has judged it.
        agent: Who did the work.
        results: Numbers by name, such as a cost or a duration, which `calibrate` estimates.
        note: A remark, in words.
        key: Identifies the outcome within its case, so that sending it again corrects it and does not count twice.
        at: When it happened. By default, when it is recorded.
        exception: The name of the exception that cut an attempt short, or None if the work ran to its end or was
            judged afterwards.
        passed_on: True for a failed try after which the work passed to another agent. It then says nothing about the
            case's solution. Otherwise None.
    """

    success: bool | float | None = None
    agent: str | None = None
    results: Mapping[str, float] = field(default_factory=dict)
    note: str | None = None
    key: str | None = None
    at: datetime | None = None
    exception: str | None = None
    passed_on: bool | None = None

    def _fill(self, get: Callable[[str], Any]) -> None:
        _set(self, "success", None if (raw := get("success")) is None else validation.verdict(raw, "success"))
        _set(self, "agent", None if (raw := get("agent")) is None else validation.name(raw, "agent"))
        _set(self, "key", None if (raw := get("key")) is None else validation.name(raw, "key"))
        _set(self, "note", None if (raw := get("note")) is None else validation.text(raw, "note"))
        _set(self, "at", None if (raw := get("at")) is None else to_utc(raw, "at"))
        _set(self, "exception", None if (raw := get("exception")) is None else validation.name(raw, "exception"))
        _set(
            self,
            "passed_on",
            None if (raw := get("passed_on")) is None else validation.boolean(raw, "passed_on") or None,
        )
        results = {}
        for name, value in validation.mapping(get("results"), "results").items():
            if value is not None:
                is_valid = validation.is_number(value) and abs(value) <= limits.MAGNITUDE
                number = value if is_valid else validation.number(value, f"Result {quote(name)}")
                results[validation.name(name, "A result's name")] = number
        _set(self, "results", results)


# The key in `meta` that names the case whose solution was given again, without doing the work.
REUSED_FROM = "reused_from"


def solution_outcomes(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The outcomes that judge a case's stored solution. A failed try says something only about its agent."""
    return [outcome for outcome in outcomes if not outcome.passed_on]


def mean_verdict(outcomes: Iterable[Outcome]) -> float | None:
    """How well a case's stored solution did, or None if it has not been judged."""
    verdicts = [outcome.success for outcome in solution_outcomes(outcomes) if outcome.success is not None]
    return sum(verdicts) / len(verdicts) if verdicts else None


@dataclass(frozen=True, kw_only=True, slots=True)
class Feedback(Record):
    """Whether a case helped with another problem.

    Args:
        helped: A bool, or a degree from 0 to 1.
        context: The problem that the case was consulted for.
        retrieval: The id of the retrieval that found the case, whose problem is the default `context`.
        source: Who or what gave the feedback.
        note: A remark, in words.
        key: Identifies the feedback within its case, so that sending it again corrects it and does not count twice.
        at: When it was given. By default, when it is recorded.
        revision: The version of the case that was read.
    """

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
        self._check_optional(validation.text, "context", "note")
        self._check_optional(validation.name, "retrieval", "source", "key")
        self._check_optional(to_utc, "at")
        self._check_optional(lambda value, what: validation.integer(value, what, 1, 2**31), "revision")


@dataclass(frozen=True, kw_only=True, slots=True)
class Citation(Record):
    """A record that a case was consulted.

    Args:
        source: The work item that it was consulted for, such as a ticket.
        by: Who consulted it.
        at: When.
    """

    source: str
    by: str | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        _set(self, "source", validation.name(self.source, "source"))
        self._check_optional(validation.name, "by")
        self._check_optional(to_utc, "at")
