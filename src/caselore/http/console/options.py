"""The options of the query form: how each is typed, and which argument of which answer it sets."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from caselore import Number, Retrieval, Routing
from caselore.admin import DecisionDetails
from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.parser import Parser, parse_value
from caselore.http.console import forms
from caselore.http.console.forms import Form
from caselore.reuse.route.decision import MAX_TRIES

MAX_MATCHES = 50
_YES_OR_NO = {"yes": True, "no": False}
# Reads what was typed in the field with this label.
_Reader = Callable[[str, str, Parser], Any]


class Kind(NamedTuple):
    """A kind of answer: what pages call it, and the job that `evaluate` scores it as, if it can."""

    title: str
    job: str | None = None


# By their names in the retrieval log. The overview judges by the first job that it can. Plans come before
# suggestions, since the last words of an agent's run are a solution that never comes again.
KINDS = {
    "retrieval": Kind("Retrieval"),
    "calibration": Kind("Estimate", "calibrate"),
    "routing": Kind("Routing", "route"),
    "plan": Kind("Plan", "adapt"),
    "suggestion": Kind("Suggestion", "suggest"),
    "questions": Kind("Questions"),
}


def _integer(high: int) -> _Reader:
    return lambda text, label, _: forms.parse_integer(text, quote(label), 1, high)


def _share(low: float = 0, high: float = 1) -> _Reader:
    def read(text: str, label: str, _: Parser) -> float:
        try:
            return validation.number(parse_value(text, Number()), label, low, high)
        except InputError:
            raise InputError(f"{quote(label)} must be a number from {low} to {high}, not {quote(text)}.") from None

    return read


def _choice(field: str, label: str, kind: str, values: Mapping[str, Any]) -> "Option":
    """An option that is one of a few words, each of which stands for a value of the argument named as the field."""
    hint = " or ".join(values)

    def read(text: str, label: str, _: Parser) -> Any:
        if text.lower() not in values:
            raise InputError(f"{quote(label)} must be {hint}, not {quote(text)}.")
        return values[text.lower()]

    return Option(field, label, hint, kind, field, read, tuple(values))


def _name(text: str, label: str, _: Parser) -> str:
    return forms.parse_name(text, label)


def _names(text: str, label: str, _: Parser) -> list[str]:
    return forms.parse_names(text, label)


def _agent(text: str, label: str, parser: Parser) -> str:
    return parser.agent(forms.parse_name(text, label))


def _agents(text: str, label: str, parser: Parser) -> list[str] | None:
    return parser.agents(forms.parse_names(text, label))


def _actions(text: str, label: str, parser: Parser) -> list[str] | None:
    return parser.actions(forms.parse_names(text, label))


class Option(NamedTuple):
    """A field of the form, which sets `argument` for the answer of this `kind`, as the retrieval log names it."""

    field: str
    label: str
    hint: str
    kind: str
    argument: str
    read: _Reader
    choices: tuple[str, ...] = ()


OPTIONS = (
    Option("k", "Matches", f"1 to {MAX_MATCHES}", "retrieval", "k", _integer(MAX_MATCHES)),
    Option("min_similarity", "Least similarity", "0 to 1", "retrieval", "min_similarity", _share()),
    _choice("rank", "Rank by", "retrieval", {"similarity": "similarity", "usefulness": "usefulness"}),
    _choice("all_text", "Match any text", "retrieval", _YES_OR_NO),
    Option("agent", "Agent", "to estimate for", "calibration", "agent", _agent),
    Option("neighbours", "Neighbours", "to estimate from", "calibration", "k", _integer(limits.K)),
    Option("coverage", "Coverage", "of intervals, such as 0.9", "calibration", "coverage", _share(0.01, 0.999)),
    Option("feature", "Suggest a value of", "a category; else the solution", "suggestion", "feature", _name),
    Option("precision", "Precision", "to suggest at, such as 0.95", "suggestion", "precision", _share()),
    Option("questions", "Questions", "how many to ask", "questions", "k", _integer(limits.K)),
    Option("skip", "Do not ask about", "features, with commas", "questions", "skip", _names),
    Option("steps", "Steps done", "actions, with commas", "plan", "done", _actions),
    Option("without", "Plan without", "actions, with commas", "plan", "without", _actions),
    Option("agents", "Plan for", "agents, with commas", "plan", "agents", _agents),
    Option("candidates", "Candidates", "agents, with commas", "routing", "candidates", _agents),
    Option("tries", "Tries", "agents in turn", "routing", "tries", _integer(MAX_TRIES)),
    Option("tried", "Already failed", "agents, with commas", "routing", "tried", _agents),
    _choice("explore", "Explore", "routing", _YES_OR_NO),
)


def parse(form: Form, parser: Parser) -> dict[str, dict[str, Any]]:
    """By kind of answer, the arguments that are filled in."""
    fields = forms.filled_fields(form)
    arguments: dict[str, dict[str, Any]] = {option.kind: {} for option in OPTIONS}
    for option in OPTIONS:
        if option.field in fields and (value := option.read(fields[option.field].strip(), option.label, parser)) != []:
            arguments[option.kind][option.argument] = value
    if costs := forms.parse_costs(fields):
        arguments["routing"]["costs"] = costs
    # Questions are asked in order to be surer of the suggestion.
    arguments["questions"]["feature"] = arguments["suggestion"].get("feature")
    return arguments


def filled_kinds(form: Form) -> set[str]:
    """The kinds of answer of which some option is filled in."""
    kinds = {option.kind for option in OPTIONS if option.field in forms.filled_fields(form)}
    return kinds | {"routing"} if forms.filled_fields(form, "cost.") else kinds


def logged_fields(decision: Retrieval | Routing, details: DecisionDetails) -> dict[Option, str]:
    """What to type in order to give the options that a decision was asked with."""
    arguments = _routing_arguments(decision) if isinstance(decision, Routing) else details.options
    chosen = [option for option in OPTIONS if option.kind == details.kind]
    if details.kind == "questions":
        chosen += [option for option in OPTIONS if option.field == "feature"]
    return {option: _format(arguments[option.argument]) for option in chosen if option.argument in arguments}


def _routing_arguments(routing: Routing) -> dict[str, Any]:
    """The arguments of `route` that were not left at their defaults."""
    arguments = {"candidates": routing.candidates, "tries": routing.tries > 1 and routing.tries}
    arguments |= {"tried": routing.tried, "explore": routing.explore}
    return {name: value for name, value in arguments.items() if value}


def _format(value: Any) -> str:
    if isinstance(value, list | tuple):
        return forms.format_names(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)
