"""How a function becomes a verb: its annotated parameters are parsed by Click and listed in `--help`.

A parameter is annotated with an `Option` or an `Argument`, and its type and default say how it is parsed. A parameter
whose type is a dataclass is an option group: it stands for that dataclass's fields, so that options which several verbs
share are declared once. A verb's own option hides a group's option of the same name or flag.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

import click

from caselore.cases import errors
from caselore.cases.errors import InputError

HELP_FLAGS = ("-h", "--help")
HELP_WIDTH = 110
_OWN_HEADING = "Options"


class UsageError(InputError):
    """The command line itself is wrong, which is exit code 2."""


class Option:
    """Marks a parameter as an option. A `bool` is a switch, and a `list` may be repeated.

    Args:
        *flags: Its spellings. The default is the parameter's name, as in `--dry-run`.
        help: What it does, in a sentence.
        metavar: What stands for its value in the help.
        min: The least number that it takes.
        max: The greatest number that it takes.
    """

    def __init__(
        self, *flags: str, help: str, metavar: str | None = None, min: float | None = None, max: float | None = None
    ) -> None:
        self.flags, self.help, self.metavar = flags, help, metavar
        self.min, self.max = min, max


class Argument:
    """Marks a parameter as positional. A `list` takes all the words that remain.

    Args:
        help: What it is, in a sentence.
        metavar: What stands for it in the help. The default is its name in capitals.
    """

    def __init__(self, *, help: str, metavar: str | None = None) -> None:
        self.help, self.metavar = help, metavar


class _Entry(NamedTuple):
    """One option or argument of a verb, and where its help is listed."""

    parameter: click.Parameter
    heading: str
    help: str


class Verb:
    """A function that the command line can run. Its docstring is the help."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    @property
    def help(self) -> str:
        """The text at the top of `--help`. Its first sentence stands in the list of verbs."""
        return inspect.getdoc(self.function) or ""

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The options, arguments and option groups."""
        return parameters_of(self.function)

    @cached_property
    def command(self) -> click.Command:
        """The Click command that parses this verb's words."""
        return _Command(self.help, _entries(self.parameters, _OWN_HEADING))

    @property
    def flags(self) -> dict[str, str]:
        """The flag of each option, by the name of the Python parameter that it sets."""
        options = (each for each in self.command.params if isinstance(each, click.Option))
        return {str(option.name): option.opts[0] for option in options}

    def run(self, program: str, words: Sequence[str]) -> None:
        """Parse `words` and run the verb. `program` is the command line so far, such as "caselore garden sync"."""
        try:
            context = self.command.make_context(program, list(words))
        except click.UsageError as error:
            lines = [error.format_message(), f"See {program} --help."]
            takes_text = any(each.name == "words" for each in self.command.params)
            if takes_text and isinstance(error, click.NoSuchOption):
                lines.insert(1, "Text that starts with a dash goes last, after --.")
            raise UsageError("\n".join(lines)) from None
        # Click gives a tuple for what may be repeated. If that is empty, the parameter's default applies.
        values = {name: value for name, value in context.params.items() if value != ()}
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        self.invoke(_bind(self.parameters, values))

    def invoke(self, arguments: dict[str, Any]) -> None:
        """Do the work, given a value for each of `parameters`."""
        self.function(**arguments)


class SubVerbs:
    """A verb whose next word chooses what it does, such as `caselore snapshot create`.

    Args:
        help: What they are for, in a sentence.
        **functions: The function of each sub-verb.
    """

    def __init__(self, help: str, **functions: Callable[..., None]) -> None:
        self.help = help
        self.verbs = {name: Verb(function) for name, function in functions.items()}


def flag_for(name: str) -> str:
    """The usual flag for a parameter.

    >>> flag_for("dry_run"), flag_for("k")
    ('--dry-run', '-k')
    """
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def with_flags(flags: Mapping[str, str]) -> Callable[[errors.Argument], str]:
    """How a message names an argument at the command line, for `caselore.cases.errors.render`."""
    return lambda argument: argument.as_flag(flags.get(argument.name))


class _Command(click.Command):
    """A command whose help explains its arguments, and lists each option group under its own heading."""

    def __init__(self, help: str, entries: list[_Entry]) -> None:
        settings = {"help_option_names": list(HELP_FLAGS), "max_content_width": HELP_WIDTH}
        super().__init__(None, settings, params=[entry.parameter for entry in entries], help=help)
        self._entries = entries

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], _OWN_HEADING: []}
        for parameter, heading, help in self._entries:
            if isinstance(parameter, click.Argument):
                sections["Arguments"].append((parameter.human_readable_name.strip("[]."), help))
            elif row := parameter.get_help_record(ctx):
                sections.setdefault(heading, []).append(row)
        sections[_OWN_HEADING].append((", ".join(HELP_FLAGS), "Show this help."))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters of a function, or the fields of an option group."""
    return list(inspect.signature(function).parameters.values())


def _entries(parameters: Sequence[Parameter], heading: str) -> list[_Entry]:
    """The parameters' own entries, then those of their groups. A group's `HEADING` starts a section of the help."""
    entries = [_entry(each, heading) for each in parameters if not is_dataclass(each.annotation)]
    taken = {spelling for entry in entries for spelling in _spellings(entry.parameter)}
    for group in (each.annotation for each in parameters if is_dataclass(each.annotation)):
        shared = _entries(parameters_of(group), getattr(group, "HEADING", heading))  # type: ignore[arg-type]
        entries += [entry for entry in shared if taken.isdisjoint(_spellings(entry.parameter))]
    return entries


def _spellings(parameter: click.Parameter) -> Iterator[str]:
    yield str(parameter.name)
    yield from parameter.opts


def _entry(parameter: Parameter, heading: str) -> _Entry:
    hint, marker = get_args(parameter.annotation)
    if get_origin(hint) in (Union, UnionType):
        (hint,) = (each for each in get_args(hint) if each is not NoneType)
    is_list = get_origin(hint) is list
    is_required = parameter.default is Parameter.empty
    settings: dict[str, Any] = {"required": is_required, "metavar": marker.metavar}
    if not is_required and not is_list:
        settings["default"] = parameter.default

    if isinstance(marker, Argument):
        argument = click.Argument([parameter.name], nargs=-1 if is_list else 1, type=_value_type(hint), **settings)
        return _Entry(argument, heading, marker.help)

    flags = list(marker.flags or [flag_for(parameter.name)])
    if hint is bool:
        settings["is_flag"] = True
        if parameter.default is True:
            flags[0] += f"/--no-{flags[0].lstrip('-')}"
    else:
        settings |= {"multiple": is_list, "show_default": True, "type": _value_type(hint, marker.min, marker.max)}
    return _Entry(click.Option([*flags, parameter.name], help=marker.help, **settings), heading, marker.help)


def _value_type(hint: Any, least: Any = None, greatest: Any = None) -> Any:
    if hint not in (int, float):
        return str
    if least is None and greatest is None:
        return hint
    return click.IntRange(least, greatest) if hint is int else click.FloatRange(least, greatest)


def _bind(parameters: Sequence[Parameter], values: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each parameter. Each group is built from the values that the other parameters leave."""
    groups = {each.name: each.annotation for each in parameters if is_dataclass(each.annotation)}
    own = {each.name: values.get(each.name, each.default) for each in parameters if each.name not in groups}
    rest = {name: value for name, value in values.items() if name not in own}
    return own | {name: group(**_bind(parameters_of(group), rest)) for name, group in groups.items()}  # type: ignore
