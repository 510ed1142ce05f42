"""Each operation, described once. The CLI, the HTTP API, the MCP tools and the reference manual are built from these.

An entry names a method of `Casebook` or `Lore`. The method's signature gives the parameters' names, types and defaults
and the result's type, and its docstring gives the help. The entry adds only what those cannot say.

>>> k = OPERATIONS["retrieve"].parameters["k"]
>>> k.type, k.default, k.minimum
(<class 'int'>, 5, 1)
"""

import inspect
import re
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, reduce
from operator import or_
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from caselore.casebook import Casebook
from caselore.cases import limits
from caselore.cases.frames import Scan
from caselore.lore import Lore
from caselore.reuse.batch import BATCH_JOBS
from caselore.reuse.jobs import JOBS

REQUIRED: Any = inspect.Parameter.empty
Lane = Literal["read", "write", "slow"]


class Group(StrEnum):
    """The headings under which operations are listed, the everyday ones first."""

    ASK = "Ask about a new problem"
    RECORD = "Record what happened"
    BROWSE = "Look at what is stored"
    CURATE = "Curate cases"
    LEARN = "Tune and evaluate"
    ADMINISTER = "Manage casebooks"


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """One parameter of an operation, as a caller outside Python passes it.

    Attributes:
        name: Its name in the method's signature.
        json_name: Its name in a JSON body, which is nearly always the same.
        type: The type of its JSON value, apart from null: `str`, `int`, `float`, `bool`, a `list[…]`, a
            `dict[str, …]`, or a union of those.
        nullable: Whether the method takes None.
        default: The method's default, or `REQUIRED`.
        help: Its entry under "Args" in the method's docstring, on one line.
        minimum: The least number that it takes, if there is one.
        maximum: The greatest number that it takes, if there is one.
        choices: The only texts that it takes, if it is limited to some.
        refers_to: What its text stands for. An interface that takes typed text matches that to the stored spelling.
    """

    name: str
    json_name: str
    type: Any
    nullable: bool
    default: Any
    help: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    refers_to: Literal["features", "filters", "feature", "agent", "action", "result", "time"] | None = None

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


# What a signature cannot say of a parameter. It holds for every operation that has a parameter of that name.
_DETAILS: dict[str, dict[str, Any]] = {
    "features": {"refers_to": "features"},
    "where": {"refers_to": "filters"},
    "feature": {"refers_to": "feature"},
    "skip": {"refers_to": "feature"},
    "as_of": {"refers_to": "time"},
    "at": {"refers_to": "time"},
    "agent": {"refers_to": "agent"},
    "agents": {"refers_to": "agent"},
    "candidates": {"refers_to": "agent"},
    "tried": {"refers_to": "agent"},
    "action": {"refers_to": "action"},
    "done": {"refers_to": "action"},
    "without": {"refers_to": "action"},
    "result": {"refers_to": "result"},
    "costs": {"refers_to": "result"},
    # Whole numbers stay whole, and null is a result that was not measured.
    "results": {"refers_to": "result", "type": dict[str, float | int | None]},
    "k": {"minimum": 1, "maximum": limits.K},
    "min_similarity": {"minimum": 0, "maximum": 1},
    "max_chars": {"minimum": 1, "maximum": limits.TEXT_CHARS},
    "coverage": {"minimum": 0.01, "maximum": 0.999},
    "precision": {"minimum": 0, "maximum": 1},
    "seed": {"minimum": 0},
    "success": {"minimum": 0, "maximum": 1},
    "helped": {"minimum": 0, "maximum": 1},
    "min_days": {"minimum": 0},
    "stale_days": {"minimum": 0},
    "keep_days": {"minimum": 0},
    "rank": {"choices": ("similarity", "usefulness")},
    "job": {"choices": tuple(JOBS)},
    "log": {"choices": ("outcomes", "feedback")},
    "method": {"choices": ("replay", "folds")},
}


@dataclass(frozen=True)
class Operation:
    """One method of `Casebook` or `Lore`, as the interfaces offer it.

    Attributes:
        function: The method.
        group: The heading that it is listed under.
        route: Its HTTP method and its path below /v1/casebooks/{casebook}, if that is not "POST /NAME". A name in
            braces stands for the method's first parameter. A listing that is read with GET comes in pages.
        writes: Whether it changes what is stored, and so needs a read-write token. Logging a query does not count.
        destructive: Whether it can remove or overwrite something for good.
        repeatable: Whether a second, identical call gives the same answer and changes nothing more.
        lane: Which of a server's threads run it, if not "write" for what writes and "read" for the rest.
        result_field: The field that holds the result in JSON, for a result that is a bare number, flag or text.
        tool: Its name as an MCP tool, if it is one.
        details: Fields of `Parameter` by parameter name, where this operation differs from the others.
    """

    function: Callable[..., Any]
    group: Group
    route: str | None = None
    writes: bool = False
    destructive: bool = False
    repeatable: bool = True
    lane: Lane | None = None
    result_field: str | None = None
    tool: str | None = None
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        """The docstring's first paragraph, on one line."""
        return " ".join(self.description.partition("\n\n")[0].split())

    @property
    def description(self) -> str:
        """The docstring up to its first section."""
        return self._docstring[""]

    @property
    def result(self) -> Any:
        """The type that the method returns."""
        return self._type_hints["return"]

    @property
    def result_help(self) -> str:
        """The docstring's "Returns" section, on one line."""
        return " ".join(self._docstring.get("Returns", "").split())

    @property
    def is_query(self) -> bool:
        """Whether it asks about a new problem, and so takes `problem`, `features`, `where` and their companions."""
        return "track" in self.parameters

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters by name, in the signature's order. One that takes a function is for Python alone."""
        helps = section_entries(self._docstring.get("Args", ""))
        parameters = {}
        for name, declared in list(inspect.signature(self.function).parameters.items())[1:]:
            hint = self._type_hints[name]
            if (json_type := _json_type(hint)) is None:
                continue
            fields = {
                "json_name": name,
                "type": json_type,
                "nullable": NoneType in _alternatives(hint),
                "default": declared.default,
                "help": helps.get(name, ""),
                "choices": tuple(choice for each in _alternatives(hint) for choice in _literal_values(each)),
            }
            fields |= {**_DETAILS.get(name, {}), **self.details.get(name, {})}
            parameters[name] = Parameter(name=name, **fields)
        return parameters

    @property
    def http_method(self) -> str:
        return (self.route or "POST").partition(" ")[0]

    @property
    def path(self) -> str:
        """Its path below /v1/casebooks/{casebook}."""
        return self.route.partition(" ")[2] if self.route else f"/{self.name}"

    @cached_property
    def path_parameters(self) -> dict[str, Parameter]:
        """The parameter that each name in its path stands for."""
        return dict(zip(re.findall(r"\{(\w+)\}", self.path), self.parameters.values(), strict=False))

    @property
    def is_paged(self) -> bool:
        """Whether its result comes in pages over HTTP."""
        return self.http_method == "GET" and get_origin(self.result) in (list, dict, abc.Iterator, Scan)

    def writes_with(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a call with these arguments changes what is stored. A dry run does not."""
        return self.writes and not arguments.get("dry_run")

    @cached_property
    def _type_hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    @cached_property
    def _docstring(self) -> dict[str, str]:
        return docstring_sections(self.function)


_ENTRIES = (
    Operation(Casebook.retrieve, Group.ASK, tool="recall"),
    Operation(Casebook.brief, Group.ASK, result_field="brief", tool="brief"),
    Operation(Casebook.lessons, Group.ASK, tool="lessons"),
    Operation(Casebook.examples, Group.ASK),
    Operation(Casebook.calibrate, Group.ASK, tool="calibrate"),
    # Its decision is a durable write, so it may wait for a writer.
    Operation(Casebook.route, Group.ASK, lane="write", tool="route"),
    Operation(Casebook.adapt, Group.ASK, tool="adapt"),
    Operation(Casebook.suggest, Group.ASK, tool="suggest"),
    Operation(Casebook.questions, Group.ASK, tool="questions"),
    Operation(Casebook.batch, Group.ASK, lane="slow", details={"job": {"choices": BATCH_JOBS}}),
    Operation(Casebook.explain, Group.ASK, "GET /decisions/{id}"),
    Operation(Casebook.retain, Group.RECORD, "POST /cases", writes=True),
    Operation(Casebook.retain_many, Group.RECORD, "POST /import", writes=True, result_field="count"),
    Operation(Casebook.record_outcome, Group.RECORD, "POST /cases/{id}/outcomes", writes=True, tool="record_outcome"),
    Operation(Casebook.record_feedback, Group.RECORD, "POST /cases/{id}/feedback", writes=True, tool="record_feedback"),
    Operation(Casebook.retract, Group.RECORD, "POST /cases/{id}/retract", writes=True, destructive=True),
    Operation(Casebook.cite, Group.RECORD, "POST /citations", writes=True, result_field="count"),
    Operation(Casebook.get, Group.BROWSE, "GET /cases/{id}", tool="get_case"),
    Operation(Casebook.scan, Group.BROWSE, "GET /cases"),
    Operation(Casebook.values, Group.BROWSE, "GET /values/{feature}"),
    Operation(Casebook.feedback, Group.BROWSE, "GET /cases/{id}/feedback"),
    Operation(Casebook.citations, Group.BROWSE, "GET /citations"),
    Operation(Casebook.export, Group.BROWSE, "GET /export"),
    Operation(Casebook.signals, Group.CURATE, "GET /signals", lane="slow"),
    Operation(Casebook.usage, Group.CURATE, "GET /usage", lane="slow"),
    Operation(Casebook.savings, Group.CURATE, "GET /savings", lane="slow"),
    Operation(Casebook.retire, Group.CURATE, "POST /cases/{id}/retire", writes=True),
    Operation(Casebook.supersede, Group.CURATE, "POST /cases/{id}/supersede", writes=True),
    Operation(Casebook.reinstate, Group.CURATE, "POST /cases/{id}/reinstate", writes=True),
    Operation(Casebook.erase, Group.CURATE, writes=True, destructive=True, details={"id": {"json_name": "ids"}}),
    Operation(Casebook.revise, Group.CURATE, writes=True, repeatable=False, lane="slow"),
    Operation(Casebook.changes, Group.CURATE, "GET /changes"),
    Operation(Casebook.unrevise, Group.CURATE, writes=True, repeatable=False),
    Operation(Casebook.evaluate, Group.LEARN, lane="slow"),
    Operation(Casebook.tune, Group.LEARN, writes=True, lane="slow"),
    Operation(Casebook.untune, Group.LEARN, writes=True, result_field="untuned"),
    Operation(Casebook.embed, Group.ADMINISTER, writes=True, lane="slow", result_field="count"),
    Operation(Casebook.compact, Group.ADMINISTER, writes=True, destructive=True, lane="slow", result_field="count"),
    Operation(Lore.drop, Group.ADMINISTER, "DELETE", writes=True, destructive=True, lane="slow"),
)
OPERATIONS: dict[str, Operation] = {operation.name: operation for operation in _ENTRIES}

_SECTION_TITLE = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Examples?|Notes?):[ \t]*$", re.MULTILINE)
_ENTRY_NAME = re.compile(r"^ {4}\*{0,2}(\w+):", re.MULTILINE)


def docstring_sections(documented: object) -> dict[str, str]:
    """The sections of a Google-style docstring by title, without doctests. The opening text has the title ""."""
    prose = inspect.cleandoc(documented.__doc__ or "").partition(">>>")[0]
    description, *sections = _SECTION_TITLE.split(prose)
    return {"": description.strip()} | dict(zip(sections[::2], sections[1::2], strict=True))


def section_entries(section: str) -> dict[str, str]:
    """The text for each name in an "Args" or "Attributes" section, on one line."""
    _, *pieces = _ENTRY_NAME.split(section)
    return {name: " ".join(text.split()) for name, text in zip(pieces[::2], pieces[1::2], strict=True)}


def _alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type itself."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _literal_values(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) is Literal else ()


def _json_type(hint: Any) -> Any:
    """The part of a Python type that JSON can carry, apart from null. None if there is no such part.

    >>> _json_type(Mapping[str, float] | None), _json_type(abc.Iterable[str] | str), _json_type(Callable[[], int])
    (dict[str, float], list[str], None)
    """
    kinds: list[Any] = []
    for alternative in _alternatives(hint):
        origin, arguments = get_origin(alternative), get_args(alternative)
        if alternative in (str, int, float, bool, Any):
            kinds.append(alternative)
        elif origin is Literal:
            kinds.append(str)
        elif origin in (abc.Mapping, dict):
            kinds.append(GenericAlias(dict, (str, _json_type(arguments[1]))))
        elif origin in (abc.Iterable, abc.Collection, abc.Sequence, list, tuple):
            # Python also takes one item in place of a list. JSON has one form, the list.
            return GenericAlias(list, _json_type(arguments[0]))
    return reduce(or_, kinds) if kinds else None
