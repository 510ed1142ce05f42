"""The page for trying a query, with every answer to it, and the pages of past decisions."""

import json
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from starlette.responses import Response

from caselore import (
    Calibration,
    Casebook,
    Entry,
    Explanation,
    InputError,
    NotFoundError,
    Plan,
    Routing,
    Suggestion,
    admin,
)
from caselore.cases.format import format_value
from caselore.cases.parser import Parser
from caselore.http.console import forms
from caselore.http.console.forms import Form
from caselore.http.console.pages import PAGE_SIZE, Visit

_MAX_MATCHES = 50
_MAX_ESTIMATES = 6
# Common proxies refuse a longer address.
_MAX_URL_CHARS = 8000
_DECISION_KINDS = {
    "routing": "Routing",
    "retrieval": "Retrieval",
    "calibration": "Estimate",
    "plan": "Plan",
    "suggestion": "Suggestion",
    "questions": "Questions",
}


def query_page(visit: Visit) -> Response:
    """A form made from the schema and, once it is filled in, the answers to it."""
    book, form = visit.book, dict(visit.params)
    parser = Parser(book)
    filters = forms.read_filters(visit.params, parser)
    result: dict[str, Any] = {}
    if any(name not in ("book", *forms.Filter._fields) for name in form):
        try:
            result = {"answer": _answer(book, form, parser, forms.parse_filters(filters, parser))}
        except (InputError, NotFoundError) as error:
            result = {"code": 422, "refusal": str(error)}
    inputs = [
        {"name": name, "hint": feature.traits.hint, "choices": parser.choices(name)[: forms.MAX_CHOICES]}
        for name, feature in book.schema.features.items()
    ]
    options = [*map(form.get, ("as_of", "k", "candidates", "feature")), forms.filled_fields(form, "cost."), filters]
    # The empty page offers the newest case to start from.
    newest = () if result else book.retrieve(k=1, track=False).matches
    return visit.render(
        "query",
        typed=form,
        filters=filters,
        fields=forms.filter_fields(book),
        inputs=inputs,
        categories=[
            name
            for name, feature in book.schema.features.items()
            if feature.traits.labels and not feature.traits.listed
        ],
        has_options=any(options),
        example=newest[0].case if newest else None,
        **result,
    )


def _answer(book: Casebook, form: Form, parser: Parser, where: dict[str, Any]) -> dict[str, Any]:
    """Retrieve, suggest, estimate, route and plan for the query in a form, without logging any of it."""
    fields = forms.filled_fields(form)
    query: dict[str, Any] = {name: fields.get(name) for name in ("problem", "like", "as_of")}
    query |= {"features": forms.parse_features(form, book.schema, parser), "where": where, "track": False}
    candidates = parser.agents(
        [name.strip() for name in fields.get("candidates", "").split(",") if name.strip()] or None
    )
    costs = forms.parse_costs(form)
    k = forms.parse_integer(fields.get("k", "5").strip(), "Matches", 1, _MAX_MATCHES)

    retrieval, calibration, plan = book.retrieve(**query, k=k), book.calibrate(**query), book.adapt(**query)
    estimates = list(_estimates(book, calibration))
    notes = [*retrieval.notes, *(calibration.notes if estimates else ()), *(plan.notes if plan.steps else ())]
    lacking = [] if estimates else ["There is no estimate, since no outcome in scope has a result such as a cost."]
    target = fields.get("feature", "").strip() or None
    suggestion, questions = book.suggest(**query, feature=target), book.questions(**query, feature=target)
    if suggestion.options:
        notes += suggestion.notes
    else:
        lacking.append(f"There is no suggestion. {suggestion.notes[0]}")
    routing = None
    try:
        routing = book.route(**query, candidates=candidates, costs=costs)
        notes += routing.notes
    except InputError as error:
        if candidates or costs:
            raise
        lacking.append(f"There is no routing. {error}")
    if not plan.steps:
        lacking.append("There is no plan, since no case in scope has steps to follow.")
    return {
        "matches": retrieval.matches,
        "suggestion": suggestion,
        "questions": questions,
        "estimates": estimates,
        "routing": routing,
        "plan": plan,
        "notes": dict.fromkeys(notes),
        "lacking": lacking,
    }


def _estimates(book: Casebook, calibration: Calibration) -> Iterator[tuple[str, Any, dict[str, float]]]:
    """Each result's name, its statistics, and its mean amount in each of its precedents, by case id."""
    for name in [name for name in book.results if name in calibration.stats][:_MAX_ESTIMATES]:
        stat = calibration.stats[name]
        # The precedents are not read afresh, since with `as_of` their outcomes may have been others.
        precedents = (match for match in calibration.precedents if match.case.id in stat.precedents)
        means = {str(match.case.id): fmean(amounts) for match in precedents if (amounts := _amounts(match, name))}
        yield name, stat, means


def _amounts(entry: Entry, result: str) -> list[float]:
    return [outcome.results[result] for outcome in entry.outcomes if result in outcome.results]


def decisions_page(visit: Visit) -> Response:
    """The logged queries, the newest first."""
    kind, before = visit.params.get("kind", ""), visit.params.get("before")
    decisions = admin.decisions(visit.book, PAGE_SIZE + 1, kind, before)
    return visit.render(
        "decisions",
        decisions=decisions[:PAGE_SIZE],
        kinds=_DECISION_KINDS,
        kind=kind,
        first_url=before and visit.current_url(before=None),
        next_url=len(decisions) > PAGE_SIZE and visit.current_url(before=decisions[PAGE_SIZE - 1].id),
    )


def decision_page(visit: Visit) -> Response:
    """One logged query as it was answered, with a link that asks it again."""
    decision = visit.book.explain(visit.required_param("id").strip())
    fields = _form_fields(decision.query)
    if fields and isinstance(decision, Routing):
        fields |= {f"cost.{name}": repr(cost) for name, cost in decision.costs.items()}
    ask_again_url = visit.url("query", **fields)
    answer = decision.answer if isinstance(decision, Explanation) else None
    return visit.render(
        "decision",
        suggestion=answer if isinstance(answer, Suggestion) else None,
        plan=answer if isinstance(answer, Plan) else None,
        estimates=list(_estimates(visit.book, answer)) if isinstance(answer, Calibration) else None,
        decision=decision,
        is_routing=isinstance(decision, Routing),
        matches=decision.precedents if isinstance(decision, Routing) else decision.matches,
        limit=_MAX_MATCHES,
        again=ask_again_url if fields and len(ask_again_url) < _MAX_URL_CHARS else None,
    )


def _form_fields(query: Mapping[str, Any]) -> dict[str, str]:
    """The query form's fields for a logged query."""
    fields = {name: query[name] for name in ("problem", "like") if name in query}
    for name, value in query.get("features", {}).items():
        fields[f"f.{name}"] = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else format_value(value)
    return fields
