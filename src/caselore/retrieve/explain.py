"""Retrievals as the log keeps them, and back."""

from collections.abc import Sequence
from typing import Any

from caselore.cases import validation
from caselore.cases.results import Match, Part, Retrieval
from caselore.cases.times import from_micros, to_micros, to_utc
from caselore.retain import lookup
from caselore.retain.books import Session
from caselore.retain.retrieval_log import Decision
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View


def to_decision(view: View, kind: str, rows: Array, matches: Sequence[Match], **decided: Any) -> Decision:
    """The log entry from which `to_retrieval` can show these matches again. It holds none of their content."""
    cases: list[list[Any]] = []
    for slot, version, match in zip(*view.stored(rows), matches, strict=True):
        parts = [None if part.missing else part.similarity for part in match.breakdown.values()]
        cases.append(
            [slot, version, match.revision, match.similarity, match.score, match.confidence, match.usefulness, *parts]
        )
    weights = {name: part.weight for name, part in matches[0].breakdown.items()} if matches else {}
    answer = {"cases": cases, "weights": weights, "seq": view.session.seq, "lines": view.session.lines, **decided}
    # Copied through JSON now, because the caller may change it before the log is flushed.
    return Decision(view.id, kind, view.at, validation.decode_json(validation.encode_json(view.query.asked)), answer)


def to_retrieval(session: Session, decision: Decision) -> Retrieval:
    """A logged decision's matches, with their cases as they were then."""
    # Notes are not logged: one can quote any case's value as a suggestion, where erasing that case would not reach.
    return Retrieval(
        id=decision.id, matches=_matches(session, decision), query=decision.query, at=from_micros(decision.at)
    )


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
