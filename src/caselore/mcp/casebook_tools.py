"""The MCP tools over any casebook, and the part of each result that a model needs.

Every operation that names a tool in `operations.py` becomes one, with that operation's parameters. A method of
`_Tools` takes over where a model needs more than the plain call. Its docstring is what the model reads.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from caselore import Casebook, Entry, InputError, Match
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.parser import Parser, stored_name
from caselore.mcp.protocol import Access, Server
from caselore.mcp.replies import ANSWER_CHARS, REPLY_CHARS, reply
from caselore.mcp.scope import CasebookName, Scope
from caselore.operations import OPERATIONS, Operation, Parameter

# How much of each list is worth a model's context window.
_MOST_RECALLED = 50
_EXAMPLE_VALUES = 12
_EXAMPLE_NUMBERS = 3
_LATEST_OUTCOMES = 5
_PRECEDENTS = 5

# Parameters that a model does not set. It would make up a time, and the rest are the server's to choose.
_OMITTED = {"track", "rank", "all_text", "at"}
# Where a tool's parameter differs from its operation's, by tool and parameter. None leaves the parameter out.
_CHANGED: dict[tuple[str, str], dict[str, Any] | None] = {
    ("recall", "k"): {"maximum": _MOST_RECALLED},
    ("recall", "min_similarity"): {"default": 0.1},
    ("brief", "max_chars"): {"maximum": REPLY_CHARS},
    ("get_case", "id"): {"json_name": "case_id"},
    ("record_feedback", "key"): None,
    # All floats, so that a retry has the same key whether it writes 380 or 380.0.
    ("record_outcome", "results"): {"type": dict[str, float]},
}
# What a model is told about a parameter, after its own help. A person has the manual for this.
_PARAMETER_GUIDES = {
    "problem": "Include any exact error text.",
    "features": "describe lists them.",
    "where": "The tests are in, ne, lt, lte, gt, gte, any and all.",
    "as_of": "Write it in ISO 8601.",
    "retrieval": "recall gives it. After search, give context or source instead.",
    "source": "It may be a ticket, such as ENG-12.",
}
# What a model is told about reading a tool's answer, after the operation's own description.
_READING_GUIDES = {
    "calibrate": "Each number has an `estimate` with an interval from `low` to `high`. "
    "`notes` says where evidence is thin.",
    "route": "`agent` is the choice. Options are best first, each with its expected `success` and the `support` in "
    "outcomes behind it.",
    "suggest": "`value` is the answer, and is absent when there is none to trust: `notes` then says why. Each option "
    "has its `probability`, and how often it `worked` and `failed`.",
    "questions": "Find out the first `feature`, add it to features, and call this or suggest again.",
    "lessons": "When a tool fails, pass its name as action and its message as error. `text` says what got past it.",
    "adapt": "`steps` is the plan. `changes` says how it differs from the nearest case's plan, and why.",
}

# Some clients reject an array whose items have no type.
_JSON_ITEMS = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
_AnyList = Annotated[list[Any], WithJsonSchema({"type": "array", "items": _JSON_ITEMS})]


def add_casebook_tools(server: Server, scope: Scope) -> None:
    """Add describe, remember, and the tool of each operation that has one."""
    tools = _Tools(scope)
    server.offer(tools.describe)
    for operation in OPERATIONS.values():
        if operation.tool:
            function = getattr(tools, operation.tool, None) or tools.plain_call(operation)
            parameters = _tool_parameters(operation)
            server.offer(
                function,
                operation.tool,
                parameters,
                writes=operation.writes,
                destructive=operation.destructive,
                lane=operation.lane,
            )
    # With a known id, it overwrites the case's parts.
    server.offer(tools.remember, parameters=_remember_parameters(), writes=True, destructive=True)


def _tool_parameters(operation: Operation) -> list[Parameter]:
    parameters = []
    for name, parameter in operation.parameters.items():
        changes = _CHANGED.get((str(operation.tool), name), {})
        if name not in _OMITTED and changes is not None:
            guided_help = f"{parameter.help} {_PARAMETER_GUIDES.get(name, '')}".strip()
            parameters.append(replace(parameter, help=guided_help, **changes))
    return parameters


def _remember_parameters() -> list[Parameter]:
    """Those that describe a problem, and those that describe an outcome."""
    candidates = [*_tool_parameters(OPERATIONS["retrieve"]), *_tool_parameters(OPERATIONS["record_outcome"])]
    wanted = ("problem", "features", "success", "agent", "results", "note")
    return [parameter for parameter in candidates if parameter.name in wanted]


class _Tools:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def plain_call(self, operation: Operation) -> Callable[..., str]:
        """The tool that calls an operation's method and gives its result."""

        def tool(access: Access, casebook: CasebookName = None, **arguments: Any) -> str:
            result = _call(self._scope.book(access, casebook), operation.name, access, arguments)
            if operation.result_field or isinstance(result, list):
                answer = {operation.result_field or "items": _summary(result)}
            else:
                answer = _summary(result)
            return reply("The answer.", answer, ANSWER_CHARS)

        tool.__doc__ = f"{operation.description}\n\n{_READING_GUIDES.get(operation.name, '')}".strip()
        return tool

    def describe(self, access: Access, casebook: CasebookName = None) -> str:
        """List the casebooks, with their features (type and commonest values), result names and agents.

        Call this once before you pass features, where, candidates or costs to another tool.
        """
        if not (names := self._scope.names(access)):
            return "Nothing is stored yet. remember starts a casebook, and learns its features from the cases."
        books = [self._scope.book(access, name) for name in ([casebook] if casebook else names)]
        return reply("Examples are the commonest values.", {"casebooks": [_casebook_summary(book) for book in books]})

    def recall(
        self,
        access: Access,
        max_chars: Annotated[
            int, Field(ge=1000, le=REPLY_CHARS, description="The most characters that the reply may take.")
        ] = ANSWER_CHARS,
        casebook: CasebookName = None,
        **query: Any,
    ) -> str:
        """Find the past cases most like a new problem, with what was done and how it went. Use it before a task.

        Give a problem, features or both. A failed case is a warning. `confidence` is how well the case's own work
        went, and `usefulness` whether it has helped others; each means little while its count is low.
        """
        if _is_empty(query):
            raise InputError("Give a problem, features or both, or else like.")
        if not self._scope.names(access):
            return "No similar past case was found: nothing is stored yet."
        book = self._scope.book(access, casebook)
        features = query["features"] or {}
        unlearned = _unlearned_features(book, features)
        query["features"] = {name: value for name, value in features.items() if name not in unlearned}
        if _is_empty(query):
            return reply("No similar past case was found.", {"notes": list(unlearned.values())}, max_chars)
        found = _call(book, "retrieve", access, query | {"rank": "usefulness", "all_text": True})
        if not found.matches:
            lead = "No similar past case was found."
        elif access.may_write:
            lead = f'Best first. Pass retrieval="{found.id}" to record_feedback. get_case gives a whole case.'
        else:
            lead = "Best first. get_case gives a whole case."
        notes, matches = [*unlearned.values(), *found.notes], [_match_summary(match) for match in found.matches]
        return reply(lead, {"id": found.id, "notes": notes, "matches": matches}, max_chars)

    def brief(self, access: Access, casebook: CasebookName = None, **query: Any) -> str:
        """Give the most useful past cases as compact text, to read or to put in another agent's prompt.

        Give a problem, features or both. To rate the cases afterwards, use recall instead.
        """
        # A brief has a fence of its own.
        text: str = _call(self._scope.book(access, casebook), "brief", access, query)
        return text

    def get_case(self, access: Access, casebook: CasebookName = None, **arguments: Any) -> str:
        """Read one case with all its outcomes, for when recall has shortened it."""
        book = self._book_of_case(access, arguments["id"], casebook)
        return reply("The case.", book.get(**arguments).to_dict())

    def remember(
        self,
        access: Access,
        solution: Annotated[
            str | dict[str, Any] | _AnyList | None, Field(description="What was done, so that it can be repeated.")
        ] = None,
        plan: Annotated[
            list[str | dict[str, Any]] | None,
            Field(description="The steps taken: actions, or objects with action, agent and success."),
        ] = None,
        meta: Annotated[dict[str, Any] | None, Field(description="Labels to filter by. Never scored.")] = None,
        id: Annotated[
            str | None, Field(description="Your own id. With a known id, only what you give changes.")
        ] = None,
        casebook: CasebookName = None,
        **arguments: Any,
    ) -> str:
        """Store a problem, what was done about it and how that went. Store failures too: they warn the next agent.

        Needs a problem or features. Gives the case's id. The same content is one case, which collects each different
        outcome. Repeating the call stores nothing twice.
        """
        book, is_new = self._scope.book_to_fill(access, casebook)
        problem, features = arguments.pop("problem"), arguments.pop("features")
        parts = {"problem": problem, "solution": solution, "features": features, "plan": plan, "meta": meta}
        content = {name: part for name, part in parts.items() if part}
        # The core's own id would cover the outcome too, and so split one case by its verdicts.
        case_id = id or _content_key(content)
        stored = book.get(case_id) if case_id in book else None
        outcome = _outcome_fields(arguments)
        lead, key, outcomes = "Remembered.", _content_key(outcome), []
        if stored and any(earlier.key == key for earlier in stored.outcomes):
            lead = "The case has this outcome already. For another attempt, call record_outcome with a new key."
        elif any(value is not None for value in outcome.values()):
            outcome = _parse(book, "record_outcome", outcome)
            outcomes.append(outcome | {"key": key, "at": datetime.now(UTC) if stored else None})
        if features:
            content["features"] = Parser(book).features(features)
        book.retain((stored.case.to_dict() if stored else {}) | content | {"id": case_id}, outcomes)
        if is_new:
            lead += f" This started the casebook {quote(book.name)}."
        return reply(lead, {"id": case_id, **_track_record(book.get(case_id))})

    def record_outcome(self, access: Access, casebook: CasebookName = None, **arguments: Any) -> str:
        """Record how the work on a stored case itself went. This changes later estimates and routing.

        To say whether a recalled case helped with another problem, use record_feedback. Identical calls count once,
        so give each of several identical attempts its own key.
        """
        outcome = _outcome_fields(arguments)
        if all(value is None for value in outcome.values()):
            raise InputError("There is nothing to record. Give success, results, agent or note.")
        key = arguments["key"] or _content_key(outcome)
        book = self._book_of_case(access, arguments["case_id"], casebook)
        entry = _call(book, "record_outcome", access, arguments | outcome | {"key": key})
        return reply("Recorded.", {"id": entry.case.id, "key": key, **_track_record(entry)})

    def record_feedback(self, access: Access, casebook: CasebookName = None, **arguments: Any) -> str:
        """Say whether a note or a case helped with your problem. It then ranks higher or lower for similar problems.

        If it misled you, say why in note. A useful warning counts as help. An entry gets one rating for each
        source, or else each retrieval or context: a later call replaces the earlier.
        """
        if not (used_for := arguments["source"] or arguments["retrieval"] or arguments["context"]):
            raise InputError("Say what it was used for: give retrieval (the id from recall), context or source.")
        case_id = arguments["case_id"]
        if self._scope.watcher(access) and self._scope.book_of_case(access, case_id, casebook) is None:
            details = {"work_item": arguments["source"], "context": arguments["context"], "reason": arguments["note"]}
            entry = self._scope.garden(access).rate(case_id, arguments["helped"], **details)
        else:
            book = self._book_of_case(access, case_id, casebook)
            entry = book.record_feedback(**arguments, key=_content_key(used_for))
        return reply("Recorded.", {"id": entry.case.id, **_track_record(entry)})

    def _book_of_case(self, access: Access, case_id: str, name: str | None) -> Casebook:
        """If no casebook has the case, the one that the call means, which then says so."""
        return self._scope.book_of_case(access, case_id, name) or self._scope.book(access, name)


# Arguments


def _call(book: Casebook, operation: str, access: Access, arguments: Mapping[str, Any]) -> Any:
    """Call an operation with arguments that a model wrote."""
    tracking = {"track": access.may_write} if OPERATIONS[operation].is_query else {}
    return getattr(book, operation)(**_parse(book, operation, arguments), **tracking)


def _parse(book: Casebook, operation: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with their text read as on the command line, so that "Acme" finds "acme"."""
    parser, parsed = Parser(book), dict(arguments)
    for name, value in arguments.items():
        match OPERATIONS[operation].parameters[name].refers_to, value:
            case "features", dict():
                parsed[name] = parser.features(value)
            case "filters", dict():
                parsed[name] = parser.where(value)
            case "agent", str():
                parsed[name] = parser.agent(value)
            case "agent", list():
                parsed[name] = parser.agents(value)
            case "action", str():
                parsed[name] = parser.action(value)
            case "action", list():
                parsed[name] = parser.actions(value)
            case "feature", str():
                parsed[name] = stored_name(value, book.schema.features) or value
            case "feature", list():
                parsed[name] = [stored_name(item, book.schema.features) or item for item in value]
            case "result", dict():
                parsed[name] = _with_stored_names(value, book.results)
    return parsed


def _with_stored_names(amounts: Mapping[str, float], known: Sequence[str]) -> dict[str, float]:
    """Amounts by result name, in the stored spelling. Two names that would become one are left as they are."""
    respelled = {stored_name(name, known) or name: amount for name, amount in amounts.items()}
    return respelled if len(respelled) == len(amounts) else dict(amounts)


def _is_empty(query: Mapping[str, Any]) -> bool:
    return not ((query["problem"] or "").strip() or query["features"] or query["like"])


def _unlearned_features(book: Casebook, features: Mapping[str, Any]) -> dict[str, str]:
    """A note for each feature that a casebook has yet to learn. Under a declared schema it is a mistake instead."""
    known = book.schema.features
    if features.keys() <= known.keys() or next(book.export()).get("declared"):
        return {}
    note = "No case has the feature {}, so it was ignored. {}"
    return {name: note.format(quote(name), did_you_mean(name, known)) for name in features if name not in known}


def _outcome_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in ("success", "agent", "note")} | {"results": arguments["results"] or None}


def _content_key(content: object) -> str:
    """A model that retries sends the same arguments again, and cannot be relied on to name its attempt."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


# Results, under the names that `to_dict` gives


def _casebook_summary(book: Casebook) -> dict[str, Any]:
    features = []
    for name, feature in book.schema.features.items():
        count = _EXAMPLE_VALUES if feature.traits.labels else _EXAMPLE_NUMBERS
        examples = [] if feature.traits.long else list(islice(book.values(name), count))
        features.append({"name": name, "type": feature.kind, "weight": feature.weight, "examples": examples})
    agents = list(islice(book.values("case.agent"), _EXAMPLE_VALUES))
    return {"name": book.name, "cases": len(book), "schema": features, "results": book.results, "agents": agents}


def _summary(result: Any) -> Any:
    """Any operation's result, with its precedents in brief and without the query that the model has just sent."""
    if isinstance(result, list):
        return [_summary(item) for item in result]
    if not hasattr(result, "to_dict"):
        return result
    summary = result.to_dict() | {"query": None, "at": None}
    if hasattr(result, "precedents"):
        summary["precedents"] = _precedent_summaries(result.precedents)
    if hasattr(result, "stats"):
        summary["stats"] = {name: stat | {"precedents": None} for name, stat in summary["stats"].items()}
    return summary


def _precedent_summaries(matches: Sequence[Match]) -> list[dict[str, Any]]:
    return [
        {
            "similarity": match.similarity,
            "outcomes": _latest_outcomes(match),
            "case": {"id": match.case.id, "problem": match.case.problem},
        }
        for match in matches[:_PRECEDENTS]
    ]


def _match_summary(match: Match) -> dict[str, Any]:
    return {
        "case": match.case.to_dict(),
        "similarity": match.similarity,
        "breakdown": {name: part.similarity for name, part in match.breakdown.items()},
        "outcomes": _latest_outcomes(match),
        **_track_record(match),
    }


def _latest_outcomes(entry: Entry) -> list[dict[str, Any]]:
    return [outcome.to_dict() | {"key": None} for outcome in entry.outcomes[-_LATEST_OUTCOMES:]]


def _track_record(entry: Entry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in ("confidence", "outcome_count", "usefulness", "feedback_count")}
