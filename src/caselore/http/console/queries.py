"""The query form with its answers, and the log of past decisions."""

import json
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from starlette.responses import Response

from caselore import Calibration, Casebook, Entry, InputError, NotFoundError, Routing
from caselore.cases.format import format_value
from caselore.http.console import forms
from caselore.http.console.pages import PAGE, Form, Visit
from caselore.lore import decisions

MATCHES = 50
ADDRESS_CHARS = 8000
_ESTIMATES = 6
_HINTS = {
    "number": "a number",
    "date": "year-month-day",
    "set": "with commas",
    "paths": "with commas",
    "sequence": "in order, with commas",
    "vector": "numbers, with commas",
}


def query(visit: Visit) -> Response:
    book, typed, tests = visit.book, dict(visit.asked), forms.tests(visit.asked, visit.book)
    vocabulary = forms.Vocabulary(book)
    answered: dict[str, Any] = {}
    if any(name not in ("book", *forms.Test._fields) for name in typed):
        try:
            answered = {"answer": _answer(book, typed, vocabulary, vocabulary.where(tests))}
        except (InputError, NotFoundError) as error:
            answered = {"code": 422, "refusal": str(error)}
    options = [typed.get("as_of"), typed.get("k"), typed.get("candidates"), forms.prefixed(typed, "cost."), tests]
    return visit.page(
        "query",
        typed=typed,
        tests=tests,
        fields=vocabulary.fields(),
        inputs=[
            {"name": name, "hint": _HINTS.get(feature.kind, ""), "choices": vocabulary.choices(name)}
            for name, feature in vocabulary.features.items()
        ],
        has_options=any(options),
        example=next((each.case for each in vocabulary.sample if each.status == "active"), None),
        **answered,
    )


def fields_of(asked: Mapping[str, Any]) -> dict[str, str]:
    """The form's fields for a logged query."""
    fields = {name: asked[name] for name in ("problem", "like") if name in asked}
    for name, value in asked.get("features", {}).items():
        fields[f"f.{name}"] = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else format_value(value)
    return fields


def _answer(book: Casebook, typed: Form, vocabulary: forms.Vocabulary, where: dict[str, Any]) -> dict[str, Any]:
    filled = forms.prefixed(typed, "")
    asked: dict[str, Any] = {name: filled.get(name) for name in ("problem", "like", "as_of")}
    asked["features"] = {name: vocabulary.value(name, each) for name, each in forms.prefixed(typed, "f.").items()}
    asked |= {"where": where, "track": False}
    candidates = [name.strip() for name in filled.get("candidates", "").split(",") if name.strip()] or None
    costs = forms.numbers(typed, "cost.")

    retrieval = book.retrieve(**asked, k=forms.whole(filled.get("k", "5").strip(), "Matches", 1, MATCHES))
    calibration, plan = book.calibrate(**asked), book.adapt(**asked)
    estimates = list(_estimates(book, calibration))
    notes = [*retrieval.notes, *(calibration.notes if estimates else ()), *(plan.notes if plan.steps else ())]
    lacking = [] if estimates else ["There is no estimate, since no outcome in scope has a result such as a cost."]
    routing = None
    try:
        routing = book.route(**asked, candidates=candidates, costs=costs)
        notes += routing.notes
    except InputError as error:
        if candidates or costs:
            raise
        lacking.append(f"There is no routing. {error}")
    if not plan.steps:
        lacking.append("There is no plan, since no case in scope has steps to follow.")
    return {
        "matches": retrieval.matches,
        "estimates": estimates,
        "routing": routing,
        "plan": plan,
        "notes": dict.fromkeys(notes),
        "lacking": lacking,
    }


def _estimates(book: Casebook, calibration: Calibration) -> Iterator[tuple[str, Any, dict[str, float]]]:
    """Each result's figures, and its amount in those of its precedents that came with the answer."""
    for name in [name for name in book.results if name in calibration.stats][:_ESTIMATES]:
        stat = calibration.stats[name]
        # Not read afresh, since with `as_of` their outcomes may have been others.
        behind = (each for each in calibration.precedents if each.case.id in stat.precedents)
        yield name, stat, {str(each.case.id): fmean(found) for each in behind if (found := _amounts(each, name))}


def _amounts(entry: Entry, name: str) -> list[float]:
    return [outcome.results[name] for outcome in entry.outcomes if name in outcome.results]


_KINDS = {"routing": "Routing", "retrieval": "Retrieval", "calibration": "Estimate", "plan": "Plan"}


def latest(visit: Visit) -> Response:
    book, kind, before = visit.book, visit.asked.get("kind", ""), visit.asked.get("before")
    found = decisions(book, PAGE + 1, kind, before)
    return visit.page(
        "decisions",
        decisions=found[:PAGE],
        kinds=_KINDS,
        kind=kind,
        first=before and visit.here(before=None),
        following=len(found) > PAGE and visit.here(before=found[PAGE - 1].id),
    )


def decision(visit: Visit) -> Response:
    past = visit.book.explain(visit.needed("id").strip())
    again = fields_of(past.query)
    if again and isinstance(past, Routing):
        again |= {f"cost.{name}": repr(cost) for name, cost in past.costs.items()}
    link = visit.url("query", **again)
    return visit.page(
        "decision",
        decision=past,
        is_routing=isinstance(past, Routing),
        matches=past.precedents if isinstance(past, Routing) else past.matches,
        most=MATCHES,
        again=link if again and len(link) < ADDRESS_CHARS else None,
    )
