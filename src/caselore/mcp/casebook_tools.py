"""The tools over any casebook. Each docstring is what the model reads."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field

from caselore import Casebook, InputError, Lore, NotFoundError
from caselore.cases.errors import did_you_mean, quote
from caselore.mcp import replies, summaries
from caselore.mcp.replies import reply
from caselore.mcp.server import Access, Grant, Server

_INSTRUCTIONS = (
    "Experience memory: past problems, what was tried and how it went. Before a task, call recall. Afterwards, call "
    "record_feedback for each case that you relied on, and remember the task with its result, failures too. "
    "describe lists the features that queries may use."
)
_FIRST_BOOK = "cases"

Book = Annotated[str | None, Field(description="The casebook. Needed only if describe lists several.")]
CaseId = Annotated[str, Field(description="A case's id, from recall or remember.")]
Problem = Annotated[str | None, Field(description="The problem in plain words, with any exact error text.")]
Features = Annotated[dict[str, Any] | None, Field(description="Values by feature name, as describe lists them.")]
Where = Annotated[
    dict[str, Any] | None,
    Field(
        description="Hard filters by feature, meta.<key> or created_at: a value, or an object with one of in, ne, "
        'lt, lte, gt, gte, any, all. Example: {"rooms": {"gte": 2}}.'
    ),
]
Success = Annotated[bool | float | None, Field(description="true, false or 0 to 1. Leave out if not yet known.")]
Agent = Annotated[str | None, Field(description="Who or what did the work: a model, tool or person.")]
Results = Annotated[dict[str, float] | None, Field(description='Measured numbers, such as {"cost": 380}.')]
Note = Annotated[str | None, Field(description="Why, in a sentence.")]


def casebook_server(
    grant: Grant,
    book: str | None = None,
    *,
    remote: bool = False,
    hidden: Callable[[Lore], str | None] = lambda _: None,
) -> Server:
    """A server over the casebooks of whichever `Lore` a request is granted, or over the one named `book` alone.

    `hidden` names a casebook that other tools look after.
    """
    server, tools = Server(grant, _INSTRUCTIONS, remote=remote), _Tools(book, hidden)
    for reading in (tools.describe, tools.recall, tools.get_case, tools.calibrate, tools.route):
        server.offer(reading)
    for writing in (tools.remember, tools.record_outcome, tools.record_feedback):
        server.offer(writing, writes=True)
    return server


class _Tools:
    def __init__(self, only: str | None, hidden: Callable[[Lore], str | None]) -> None:
        self._only, self._hidden = only, hidden

    def describe(self, access: Access, casebook: Book = None) -> str:
        """List the casebooks, with their features (type and example values), result names and agents.

        Call this once before you pass features, where, candidates or costs to another tool.
        """
        if not (names := self._names(access)):
            return "Nothing is stored yet. remember starts a casebook, and learns its features from the cases."
        books = [self._book(access, name) for name in ([casebook] if casebook else names)]
        return reply("Examples are a sample.", {"casebooks": [summaries.casebook(book) for book in books]})

    def recall(
        self,
        access: Access,
        problem: Problem = None,
        features: Features = None,
        where: Where = None,
        k: Annotated[int, Field(ge=1, le=replies.RECALLED, description="How many cases at most.")] = 5,
        min_similarity: Annotated[float, Field(ge=0, le=1, description="Leave out weaker matches.")] = 0.1,
        max_chars: Annotated[int, Field(ge=1000, le=replies.REPLY_CHARS)] = replies.RECALL_CHARS,
        casebook: Book = None,
    ) -> str:
        """Find the past cases most like a new problem, with what was done and how it went. Use it before a task.

        Give a problem, features or both. A failed case is a warning. `confidence` is how well the case's own work
        went, and `usefulness` whether it has helped others; each means little while its count is low.
        """
        if not (problem and problem.strip()) and not features:
            raise InputError("Give a problem, features or both.")
        if not self._names(access):
            return "No similar past case was found: nothing is stored yet."
        book = self._book(access, casebook)
        unseen = _unseen(book, features or {})
        features = {name: value for name, value in (features or {}).items() if name not in unseen}
        if not (problem and problem.strip()) and not features:
            return reply("No similar past case was found.", {"notes": list(unseen.values())}, max_chars)
        found = book.retrieve(
            problem,
            features,
            where=where,
            k=k,
            min_similarity=min_similarity,
            rank="usefulness",
            track=access.may_write,
        )
        if found.matches and not access.may_write:
            lead = "Best first. get_case gives a whole case."
        elif found.matches:
            lead = f'Best first. Pass retrieval="{found.id}" to record_feedback. get_case gives a whole case.'
        else:
            lead = "No similar past case was found."
        matches = [summaries.match(each) for each in found.matches]
        return reply(lead, {"id": found.id, "notes": [*unseen.values(), *found.notes], "matches": matches}, max_chars)

    def get_case(self, access: Access, case_id: CaseId, casebook: Book = None) -> str:
        """Read one case with all its outcomes, for when recall has shortened it."""
        return reply("The case.", self._book(access, casebook).get(case_id).to_dict())

    def calibrate(
        self,
        access: Access,
        problem: Problem = None,
        features: Features = None,
        where: Where = None,
        agent: Annotated[str | None, Field(description="Go by this agent's work only.")] = None,
        coverage: Annotated[float, Field(description="How often the interval should hold the truth.")] = 0.8,
        casebook: Book = None,
    ) -> str:
        """Estimate what a new problem will cost, how long it will take and whether it will work, from similar cases.

        Each number has an `estimate` with an interval from `low` to `high`. `notes` says where evidence is thin.
        """
        book = self._book(access, casebook)
        answer = book.calibrate(problem, features, where=where, agent=agent, coverage=coverage, track=access.may_write)
        return reply("The estimates.", summaries.calibration(answer), replies.RECALL_CHARS)

    def route(
        self,
        access: Access,
        problem: Problem = None,
        features: Features = None,
        where: Where = None,
        candidates: Annotated[list[str] | None, Field(description="Who is available. Default: all known.")] = None,
        costs: Annotated[
            dict[str, float] | None,
            Field(description='Success worth giving up for a unit of a result: {"dollars": 0.1} is 10 points each.'),
        ] = None,
        casebook: Book = None,
    ) -> str:
        """Choose who should take a problem (a model, tool or person), by how each did on similar cases.

        `agent` is the choice. Each option has its expected `success`, and the `support` in outcomes behind it.
        """
        book = self._book(access, casebook)
        answer = book.route(problem, features, where=where, candidates=candidates, costs=costs, track=access.may_write)
        return reply("Options are best first.", summaries.routing(answer), replies.RECALL_CHARS)

    def remember(
        self,
        access: Access,
        problem: Problem = None,
        solution: Annotated[
            str | dict[str, Any] | list[Any] | None, Field(description="What was done, so that it can be repeated.")
        ] = None,
        features: Features = None,
        success: Success = None,
        agent: Agent = None,
        results: Results = None,
        note: Note = None,
        plan: Annotated[
            list[str | dict[str, Any]] | None,
            Field(description="The steps taken: actions, or objects with action, agent and success."),
        ] = None,
        meta: Annotated[dict[str, Any] | None, Field(description="Labels to filter by. Never scored.")] = None,
        id: Annotated[
            str | None, Field(description="Your own id. With a known id, only what you give changes.")
        ] = None,
        casebook: Book = None,
    ) -> str:
        """Store a problem, what was done about it and how that went. Store failures too: they warn the next agent.

        Needs a problem or features. Gives the case's id. The same content is one case, which collects each different
        outcome. Repeating the call stores nothing twice.
        """
        book = self._book(access, casebook, create=True)
        parts = {"problem": problem, "solution": solution, "features": features, "plan": plan, "meta": meta}
        given = {name: part for name, part in parts.items() if part}
        # The core's own id would cover the outcome too, and so split one case by its verdicts.
        case_id = id or _key(given)
        stored = book.get(case_id) if case_id in book else None
        outcome: dict[str, Any] = {"success": success, "agent": agent, "results": results or None, "note": note}
        lead, key, outcomes = "Remembered.", _key(outcome), []
        if stored and any(each.key == key for each in stored.outcomes):
            lead = "The case has this outcome already. For another attempt, call record_outcome with a new key."
        elif any(each is not None for each in outcome.values()):
            outcomes.append(outcome | {"key": key, "at": datetime.now(UTC) if stored else None})
        book.retain((stored.case.to_dict() if stored else {}) | given | {"id": case_id}, outcomes)
        return reply(lead, {"id": case_id, **summaries.standing(book.get(case_id))})

    def record_outcome(
        self,
        access: Access,
        case_id: CaseId,
        success: Success = None,
        agent: Agent = None,
        results: Results = None,
        note: Note = None,
        key: Annotated[
            str | None,
            Field(description="Names this attempt. Reuse it to correct a report; vary it for identical attempts."),
        ] = None,
        casebook: Book = None,
    ) -> str:
        """Record how the work on a stored case itself went. This changes later estimates and routing.

        To say whether a recalled case helped with another problem, use record_feedback. Identical calls count once.
        """
        outcome: dict[str, Any] = {"success": success, "agent": agent, "results": results or None, "note": note}
        if all(each is None for each in outcome.values()):
            raise InputError("There is nothing to record. Give success, results, agent or note.")
        key = key or _key(outcome)
        entry = self._book(access, casebook).record_outcome(case_id, **outcome, key=key)
        return reply("Recorded.", {"id": case_id, "key": key, **summaries.standing(entry)})

    def record_feedback(
        self,
        access: Access,
        case_id: CaseId,
        helped: Annotated[bool | float, Field(description="true, false or 0 to 1. A useful warning helped.")],
        retrieval: Annotated[str | None, Field(description="The id of the recall that showed the case.")] = None,
        context: Annotated[str | None, Field(description="Your problem, if you have no retrieval id.")] = None,
        source: Annotated[str | None, Field(description="Your work item, such as acme/api#12.")] = None,
        note: Note = None,
        casebook: Book = None,
    ) -> str:
        """Say whether a recalled case helped with your problem. It then ranks higher or lower for similar problems.

        A case gets one rating for each source, or else each retrieval or context: a later call replaces the earlier.
        """
        if not (about := source or retrieval or context):
            raise InputError("Say what the case was used for: give retrieval (the id from recall), context or source.")
        entry = self._book(access, casebook).record_feedback(
            case_id, helped, retrieval=retrieval, context=context, source=source, note=note, key=_key(about)
        )
        return reply("Recorded.", {"id": case_id, **summaries.standing(entry)})

    def _names(self, access: Access) -> list[str]:
        hidden = self._hidden(access.lore)
        return [name for name in access.lore.casebooks() if self._only in (None, name) and name != hidden]

    def _book(self, access: Access, name: str | None, *, create: bool = False) -> Casebook:
        """Only the first casebook is ever created, so that a misspelt name cannot split the memory in two."""
        names = self._names(access)
        if name and self._only not in (None, name):
            raise NotFoundError(f"This server has only the casebook {quote(self._only)}. Leave out casebook.")
        if not names:
            if not create:
                raise NotFoundError("Nothing is stored yet. Store cases with remember first.")
            return access.lore.casebook(name or self._only or _FIRST_BOOK)
        if not name and len(names) > 1:
            raise InputError(f"There are several casebooks, so give casebook. {did_you_mean(None, names)}")
        if name and name not in names:
            raise NotFoundError(f"There is no casebook {quote(name)}. {did_you_mean(name, names)}")
        return access.lore.casebook(name or names[0])


def _unseen(book: Casebook, features: dict[str, Any]) -> dict[str, str]:
    """A note for each feature that a casebook has yet to learn. Under a declared schema it is a mistake instead."""
    known = book.schema.features
    if features.keys() <= known.keys() or next(book.export()).get("declared"):
        return {}
    note = "No case has the feature {}, so it was ignored. {}"
    return {name: note.format(quote(name), did_you_mean(name, known)) for name in features if name not in known}


def _key(content: object) -> str:
    """A model that retries sends the same arguments again, and cannot be relied on to name its attempt."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
