"""Verbs for the entries of `caselore.operations`: options and help come from the operation, and a presenter shows it.

A presenter is a function with the operation's name. It runs the call and says how the result reads:

    @presenter()
    def compact(call: Call) -> None:
        dropped = call.run()
        call.show(dropped, f"Dropped {pluralize(dropped, 'logged retrieval')}.")

It may declare options of its own, as any verb does. Its docstring, if it has one, is added to the operation's help.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

from caselore import admin
from caselore.casebook import Casebook
from caselore.cases.parser import parse_verdict
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import Argument, Option, UsageError, Verb, flag_for, parameters_of
from caselore.cli.display import print_fields
from caselore.cli.sources import Database, DatabaseOrFile, FileOptions
from caselore.cli.syntax import Where, WordReader, Words, guess_value, json_or_text, parse_pairs
from caselore.cli.terminal import Output, View, warn
from caselore.lore import Lore
from caselore.operations import OPERATIONS, Operation, Parameter

# What stands for a value in the help, by what the parameter refers to and otherwise by its type.
_METAVARS = {"agent": "AGENT", "action": "ACTION", "feature": "FEATURE", "result": "NAME", "time": "TIME"}
_TYPE_METAVARS = {int: "N", float: "X"}
_CODE_SPAN = re.compile(r"`([^`]+)`")


class Call:
    """One use of an operation at the command line, with its database open.

    Attributes:
        operation: The operation.
        lore: The open database. With `--from`, it is in memory and holds the file's cases.
        output: Whether to print JSON or readable text.
        file: The file of `--from`, if that was given.
        file_options: The options for reading a file.
        typed: What was typed for the operation's parameters, by their names, and a query's `words`.
    """

    def __init__(
        self, operation: Operation, typed: dict[str, Any], source: Database | DatabaseOrFile, lore: Lore, output: Output
    ) -> None:
        self.operation, self.typed, self.lore, self.output = operation, typed, lore, output
        self.file = source.file if isinstance(source, DatabaseOrFile) else None
        self.file_options = source.file_options if isinstance(source, DatabaseOrFile) else FileOptions()
        self._source = source

    @cached_property
    def book(self) -> Casebook:
        """The chosen casebook."""
        return self.lore.casebook(self._source.book_name(self.lore))

    @cached_property
    def reader(self) -> WordReader:
        """Reads typed words for the casebook."""
        reaches_hidden_cases = self.operation.name == "scan" or self.typed.get("as_of") is not None
        return WordReader(self.book, hidden=reaches_hidden_cases)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The method's arguments, parsed from what was typed. A presenter may change them before `run`."""
        arguments: dict[str, Any] = {}
        for name, typed in self.typed.items():
            if name == "words":
                arguments[PROBLEM], arguments["features"] = self.reader.problem_and_features(typed)
            elif typed is not None:
                arguments[name] = self._parse(self.operation.parameters[name], typed)
        return arguments

    @property
    def is_logged(self) -> bool:
        """Whether the answer is kept in a retrieval log, so that `explain` can show it again."""
        return self.file is None and self.arguments.get("track", True)

    def run(self, **more_arguments: Any) -> Any:
        """Call the method, and give its result."""
        if self.arguments.get(PROBLEM) and len(self.book) and not admin.has_problem_text(self.book):
            way_out = "Pass" if self.file else "Import them with"
            warn(f"Note: The cases have no problem text to compare yours with. {way_out} --problem COLUMN.")
        owner = self.book if hasattr(Casebook, self.operation.name) else self.lore
        return getattr(owner, self.operation.name)(**self.arguments | more_arguments)

    def show(self, result: Any, view: View) -> None:
        """Print the result as JSON, in the same shape as over HTTP, if that was asked for. Otherwise print `view`."""
        field = self.operation.result_field
        self.output.show({field: result} if field else result, view)

    def query_parts(self) -> dict[str, Any]:
        """The problem and features that a query compares, with those of its `--like` case."""
        parts: dict[str, Any] = {}
        if (like := self.arguments.get("like")) is not None:
            case = self.book.get(like).case
            parts = {PROBLEM: case.problem, **case.features}
        if self.arguments[PROBLEM] is not None:
            parts[PROBLEM] = self.arguments[PROBLEM]
        return {name: value for name, value in (parts | self.arguments["features"]).items() if value is not None}

    def _parse(self, parameter: Parameter, typed: Any) -> Any:
        if parameter.refers_to == "filters":
            return self.reader.where(typed)
        if parameter.name == "results":
            return self.reader.results(typed)
        if parameter.name == "costs":
            return self.reader.costs(typed)
        if get_origin(parameter.type) is dict:
            return {name: guess_value(text) for name, text in parse_pairs(typed, _flags(parameter)[0]).items()}
        if get_origin(parameter.type) is list:
            return [self._parse_one(parameter, get_args(parameter.type)[0], word) for word in typed]
        return self._parse_one(parameter, parameter.type, typed)

    def _parse_one(self, parameter: Parameter, kind: Any, typed: Any) -> Any:
        match parameter.refers_to:
            case "agent":
                return self.reader.parser.agent(typed)
            case "action":
                return self.reader.parser.action(typed)
            case "feature":
                return self.reader.feature_name(typed)
            case "result":
                return self.reader.quantity_name(typed)
        if kind in (str, int, float, bool):
            return typed
        return parse_verdict(typed.strip()) if kind == bool | float else json_or_text(typed)


def _show_fields(call: Call) -> None:
    result = call.run()
    result = list(result) if isinstance(result, Iterator) else result
    call.show(result, lambda: print_fields(result))


class OperationVerb(Verb):
    """The verb for one operation.

    A required parameter is positional, and any other is an option. One that takes several values is repeated, and has
    its flag in the singular too: `candidates` gives `--candidate` and `--candidates`.

    Args:
        operation: The operation.
        function: Its presenter. The default prints the result's fields.
        positional: The parameters that are positional, if not the required ones.
        rename: Names for parameters that the command line calls something else.
        file_flags: Flags for reading a file that the presenter also gives a meaning without `--from`. They replace the
            operation's options of the same spelling. A verb that has some takes `--from`, as every query does.
    """

    def __init__(
        self,
        operation: Operation,
        function: Callable[..., None] = _show_fields,
        *,
        positional: Collection[str] | None = None,
        rename: Mapping[str, str] | None = None,
        file_flags: Collection[str] = (),
    ) -> None:
        super().__init__(function)
        self.operation = operation
        self._positional, self._rename, self._file_flags = positional, rename or {}, file_flags

    @property
    def help(self) -> str:
        return "\n\n".join(filter(None, [self._as_help(self.operation.description), super().help]))

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        takes_file = self.operation.is_query or self._file_flags
        return [
            *([_parameter("words", Words, None)] if self.operation.is_query else []),
            *(self._declare(name, parameter) for name, parameter in self._generated.items()),
            *self._own,
            # These names are ones that no operation's parameter has.
            _parameter("_output", Output),
            _parameter("_source", DatabaseOrFile if takes_file else Database),
        ]

    @property
    def flags(self) -> dict[str, str]:
        flags = super().flags
        return flags | {name: flags[new_name] for name, new_name in self._rename.items() if new_name in flags}

    def invoke(self, arguments: dict[str, Any]) -> None:
        source = arguments["_source"]
        if isinstance(source, DatabaseOrFile) and source.file is None:
            for flag in source.file_options.given_flags():
                if flag not in self._file_flags:
                    raise UsageError(f"{flag} says how to read a file, so it needs --from FILE.")
        typed = {"words": arguments["words"]} if self.operation.is_query else {}
        typed |= {parameter.name: arguments[name] for name, parameter in self._generated.items()}
        own = {parameter.name: arguments[parameter.name] for parameter in self._own}
        with source.open() as lore:
            self.function(Call(self.operation, typed, source, lore, arguments["_output"]), **own)

    @cached_property
    def _own(self) -> list[inspect.Parameter]:
        """The presenter's parameters after the call."""
        return parameters_of(self.function)[1:]

    @cached_property
    def _generated(self) -> dict[str, Parameter]:
        """The operation's parameters that become options or arguments, by their names at the command line."""
        covered = {parameter.name for parameter in self._own}
        covered |= {PROBLEM, "features"} if self.operation.is_query else set()
        return {
            self._rename.get(name, name): parameter
            for name, parameter in self.operation.parameters.items()
            if name not in covered and flag_for(name) not in self._file_flags
        }

    def _declare(self, name: str, parameter: Parameter) -> inspect.Parameter:
        """An operation's parameter as a hand-written verb would declare it."""
        if parameter.refers_to == "filters":
            return _parameter(name, Where, None)
        is_repeated = get_origin(parameter.type) in (list, dict)
        hint: Any = list[str] if is_repeated else parameter.type if parameter.type in (int, float, bool) else str
        default = None if is_repeated and not parameter.required else parameter.default
        help = self._as_help(parameter.help)
        if parameter.required if self._positional is None else parameter.name in self._positional:
            return _parameter(name, Annotated[hint, Argument(help=help)], default)
        option = Option(
            *_flags(parameter, name),
            help=f"{help} Repeatable." if is_repeated else help,
            metavar=_metavar(parameter),
            min=parameter.minimum,
            max=parameter.maximum,
        )
        return _parameter(name, Annotated[hint, option], default)

    def _as_help(self, docstring: str) -> str:
        """A docstring's text with its code as it is typed here: `dry_run` as --dry-run, and `{"a": 1}` as a=1."""

        def as_typed(code: str) -> str:
            if code.isidentifier() and (parameter := self.operation.parameters.get(code)) and not parameter.required:
                return code if code in (PROBLEM, "features") else _flags(parameter, self._rename.get(code))[0]
            if isinstance(pairs := json_or_text(code), dict):
                return " ".join(f"{name}={value}" for name, value in pairs.items())
            return code

        return _CODE_SPAN.sub(lambda span: as_typed(span[1]), docstring)


def presenter(
    *,
    positional: Collection[str] | None = None,
    rename: Mapping[str, str] | None = None,
    file_flags: Collection[str] = (),
) -> Callable[[Callable[..., None]], OperationVerb]:
    """Make a function the presenter of the operation that has its name. The arguments are those of `OperationVerb`."""

    def decorate(function: Callable[..., None]) -> OperationVerb:
        operation = OPERATIONS[function.__name__]
        return OperationVerb(operation, function, positional=positional, rename=rename, file_flags=file_flags)

    return decorate


def _parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _flags(parameter: Parameter, name: str | None = None) -> Sequence[str]:
    flag = flag_for(name or parameter.name)
    is_plural = get_origin(parameter.type) in (list, dict) and flag.endswith("s")
    return (flag.removesuffix("s"), flag) if is_plural else (flag,)


def _metavar(parameter: Parameter) -> str:
    if get_origin(parameter.type) is dict:
        return "NAME=N" if parameter.name in ("results", "costs") else "NAME=VALUE"
    if parameter.name == "like":
        return "CASE_ID"
    if parameter.choices:
        return "|".join(parameter.choices)
    return _METAVARS.get(parameter.refers_to or "") or _TYPE_METAVARS.get(parameter.type, "TEXT")
