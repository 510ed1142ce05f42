"""Answers as the retrieval log keeps them, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from caselore.cases import validation
from caselore.cases.records import field_names
from caselore.cases.results import Match, Part, Retrieval
from caselore.cases.times import from_micros, to_micros, to_utc
from caselore.retain import lookup
from caselore.retain.books import Session
from caselore.retain.logged_answers import CONTENT
from caselore.retain.retrieval_log import Decision
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.adapt.plan import Plan
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing, from_log, to_log
from caselore.reuse.suggest.questions import Question
from caselore.reuse.suggest.suggestion import Suggestion

Answer = TypeVar("Answer", Retrieval, Calibration, Routing, Plan, Suggestion)

RETRIEVAL, ROUTING, QUESTIONS = "retrieval", "routing", "questions"
# The kinds of answer that `explain` gives back whole, by their name in the log and in `Explanation`.
_ANSWER_TYPES: Mapping[str, type[Any]] = {"calibration": Calibration, "plan": Plan, "suggestion": Suggestion}
_KINDS = {Retrieval: RETRIEVAL, Routing: ROUTING} | {answer_type: kind for kind, answer_type in _ANSWER_TYPES.items()}
# The key of the options in a logged answer's content. A routing has its own as fields.
_OPTIONS = "arguments"
_ERASED_NOTE = "The answer is no longer kept, because a case that it may have drawn on has been erased."


@dataclass(frozen=True, kw_only=True, slots=True)
class Explanation(Retrieval):
    """A past estimate, plan or suggestion: its query, notes and precedents as a `Retrieval`, and the answer itself.

    The answer is in the field of its kind, and the other two are None. All are None if the answer repeated something
    of a case that has since been erased, or was logged by a release that kept no answers.

    Attributes:
        calibration: The estimate as it was given.
        plan: The plan as it was given.
        suggestion: The suggestion as it was given.
    """

    calibration: Calibration | None = None
    plan: Plan | None = None
    suggestion: Suggestion | None = None

    @property
    def answer(self) -> Calibration | Plan | Suggestion | None:
        """The answer, whatever its kind."""
        return self.calibration or self.plan or self.suggestion


def changed_options(method: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """Those of a query method's options that are not at their defaults, and so are worth logging."""
    defaults = method.__kwdefaults__ or {}
    return {name: value for name, value in options.items() if value != defaults[name]}


def logged_options(decision: Decision) -> dict[str, Any]:
    """The options that a decision was asked with, by argument. They are erased with its answer."""
    content = validation.decode_json(decision.answer.get(CONTENT, "{}").encode())
    return dict((content or {}).get(_OPTIONS, {}))


def logged_questions(decision: Decision) -> list[str] | None:
    """The features that a call of `questions` said to ask about, if the log has them."""
    content = validation.decode_json(decision.answer.get(CONTENT, "{}").encode())
    return (content or {}).get(QUESTIONS)


def conclude(
    view: View, answer: Answer, rows: Array, track: bool, options: Mapping[str, Any] | None
) -> tuple[Answer, Decision | None]:
    """The answer with the index's caveats among its notes, and with `track` its log entry."""
    if view.caveats:
        answer = replace(answer, notes=answer.notes + view.caveats)
    return answer, _to_decision(view, answer, rows, options) if track else None


def _to_decision(view: View, answer: Any, rows: Array, options: Mapping[str, Any] | None) -> Decision:
    """The log entry from which `explain` can show a query's result again. `rows` are those of its precedents."""
    kind = _KINDS[type(answer)]
    decided: dict[str, Any] = {ROUTING: to_log(answer)} if kind == ROUTING else {}
    content: dict[str, Any] = {_OPTIONS: options} if options else {}
    if kind in _ANSWER_TYPES:
        content |= replace(answer, precedents=()).to_dict()
    elif answer.notes:
        content["notes"] = answer.notes
    if content:
        decided[CONTENT] = validation.encode_json(content).decode()
    return to_bare_decision(view, kind, rows, answer.matches if kind == RETRIEVAL else answer.precedents, **decided)


def cited_to_decision(view: View, _: object, rows: Array, matches: Sequence[Match]) -> Decision:
    """The log entry for a brief, lessons or examples, which count as a retrieval of the cases behind them."""
    return to_bare_decision(view, RETRIEVAL, rows, matches)


def question_logger(options: Mapping[str, Any]) -> Callable[[View, list[Question], Array, Sequence[Match]], Decision]:
    """What makes the log entry for a call of `questions`, with its options and the features that it chose."""

    def to_decision(view: View, found: list[Question], rows: Array, matches: Sequence[Match]) -> Decision:
        content = validation.encode_json({_OPTIONS: options, QUESTIONS: [question.feature for question in found]})
        return to_bare_decision(view, QUESTIONS, rows, matches, **{CONTENT: content.decode()})

    return to_decision


def to_bare_decision(view: View, kind: str, rows: Array, matches: Sequence[Match], **decided: Any) -> Decision:
    """The log entry for a query and its matches. It holds none of their content."""
    cases: list[list[Any]] = []
    for slot, version, match in zip(*view.stored(rows), matches, strict=True):
        parts = [None if part.missing else part.similarity for part in match.breakdown.values()]
        cases.append(
            [slot, version, match.revision, match.similarity, match.score, match.confidence, match.usefulness, *parts]
        )
    weights = {name: part.weight for name, part in matches[0].breakdown.items()} if matches else {}
    answer = {"cases": cases, "weights": weights, "seq": view.session.seq, "lines": view.session.lines, **decided}
    if view.caveats:
        answer["approximate"] = True
    # Copied through JSON now, because the caller may change it before the log is flushed.
    query = validation.decode_json(validation.encode_json(view.query.asked))
    return Decision(view.id, kind, view.at, query, answer, view.session.stamp)


def explain(session: Session, decision: Decision) -> Retrieval | Explanation | Routing:
    """A logged decision as it was given, with its cases as they were then."""
    # None stands for content that has been erased.
    content = validation.decode_json(decision.answer.get(CONTENT, "{}").encode())
    retrieval = Retrieval(
        id=decision.id,
        matches=_matches(session, decision),
        notes=tuple((content or {}).get("notes", ())),
        approximate="approximate" in decision.answer,
        query=decision.query,
        at=from_micros(decision.at),
    )
    if decision.kind == ROUTING:
        return from_log(decision.answer[ROUTING], retrieval)
    if decision.kind not in _ANSWER_TYPES:
        return retrieval
    explanation = Explanation(**{name: getattr(retrieval, name) for name in field_names(Retrieval)})
    if not content:
        return replace(explanation, notes=(_ERASED_NOTE,) if content is None else ())
    answer = msgspec.convert(content, _ANSWER_TYPES[decision.kind])
    return replace(explanation, **{decision.kind: replace(answer, precedents=retrieval.matches)})


def _matches(session: Session, decision: Decision) -> tuple[Match, ...]:
    answer, as_of = decision.answer, decision.query.get("as_of")
    moment = lookup.Moment(None if as_of is None else to_micros(to_utc(as_of)), answer["seq"], answer["lines"])
    slots, versions = ([case[place] for case in answer["cases"]] for place in (0, 1))
    matches = []
    for fields, case in zip(lookup.fields(session, slots, versions, moment), answer["cases"], strict=True):
        similarity, score, confidence, usefulness, *parts = case[3:]
        breakdown = {}
        if fields["status"] != lookup.ERASED:
            fields |= {"confidence": confidence, "usefulness": usefulness}
            for (name, weight), part in zip(answer["weights"].items(), parts, strict=True):
                breakdown[name] = Part(similarity=part or 0.0, weight=weight, missing=part is None)
        matches.append(Match(**fields, similarity=similarity, score=score, breakdown=breakdown))
    return tuple(matches)
