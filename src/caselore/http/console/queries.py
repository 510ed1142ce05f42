"""The page for trying a query, with every answer to it, and the pages of past decisions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from starlette.responses import Response

from caselore import (
    Calibration,
    Casebook,
    Entry,
    Explanation,
    InputError,
    Match,
    NotFoundError,
    Plan,
    Routing,
    Stat,
    Suggestion,
    admin,
)
from caselore.cases.format import format_value
from caselore.cases.parser import Parser
from caselore.cases.schema import PROBLEM
from caselore.cases.times import to_utc
from caselore.http.console import background, forms
from caselore.http.console.case_list import current_entries
from caselore.http.console.forms import Filter, Form
from caselore.http.console.pages import PAGE_SIZE, Visit, error_context
from caselore.reuse.route.decision import MAX_TRIES

_MAX_MATCHES = 50
_DECISION_KINDS = {
    "routing": "Routing",
    "retrieval": "Retrieval",
    "calibration": "Estimate",
    "plan": "Plan",
    "suggestion": "Suggestion",
    "questions": "Questions",
}
# The fields that are folded away with the filters, unless one is filled in.
_OPTIONS = ("as_of", "k", "candidates", "tries", "tried", "feature", "agent", "steps", "logged_filter")


class _Question(NamedTuple):
    """A filled-in form: the query that all the answers share, and the options that only one of them takes."""

    query: dict[str, Any]
    k: int
    routing: dict[str, Any]
    feature: str | None
    agent: str | None
    done: list[str]


class _Estimate(NamedTuple):
    """A number's statistics, with its amount in those of its precedents that are at hand, by case id."""

    name: str
    stat: Stat
    amounts: dict[str, float]


def query_page(visit: Visit) -> Response:
    """A form made from the schema and, once it is filled in, the answers to it."""
    book, parser = visit.book, Parser(visit.book)
    form = _logged_form(book, visit.params["again"]) if "again" in visit.params else dict(visit.params)
    filters = forms.read_filters(visit.params)
    features = book.schema.features

    def page(**result: Any) -> Response:
        return visit.render(
            "query",
            typed=form,
            filters=filters,
            fields=forms.filter_fields(book),
            inputs=[
                (name, feature.traits.hint, parser.choices(name)[: forms.MAX_CHOICES])
                for name, feature in features.items()
            ],
            categories=[
                name for name, feature in features.items() if feature.traits.labels and not feature.traits.listed
            ],
            costs=list(dict.fromkeys([*forms.filled_fields(form, "cost."), *book.results])),
            has_options=any([*map(form.get, _OPTIONS), forms.filled_fields(form, "cost."), filters]),
            **result,
        )

    def answer_or_notice(question: _Question) -> Response:
        try:
            return page(answer=_answer(book, question))
        except (InputError, NotFoundError) as error:
            return page(code=422, refusal=forms.explain(error))
        except Exception as error:
            return visit.render("notice", **error_context(error))

    if form.keys() <= {"book", *Filter._fields}:
        # The empty page offers the newest case to start from.
        newest = book.retrieve(k=1, track=False).matches
        return page(example=newest[0].case if newest else None)
    try:
        question = _read_question(book, form, filters, parser)
    except (InputError, NotFoundError) as error:
        return page(code=422, refusal=forms.explain(error))
    return background.with_progress(lambda: answer_or_notice(question), lambda: visit.render("progress"))


def _read_question(book: Casebook, form: Form, filters: Sequence[Filter], parser: Parser) -> _Question:
    fields = forms.filled_fields(form)
    problem, features = fields.get(PROBLEM), forms.parse_features(form, book.schema, parser)
    like = forms.parse_name(fields["like"], "Starting from case") if "like" in fields else None
    if "exactly" in fields:
        # The case is only left out of the answer. What is blank stays blank.
        problem, features = problem or "", dict.fromkeys(book.schema.features) | features
    where = _with_logged_filter(forms.parse_filters(filters, book.schema, parser), fields.get("logged_filter"))
    as_of = to_utc(fields["as_of"], '"As of"') if "as_of" in fields else None
    return _Question(
        query={"problem": problem, "features": features, "where": where, "as_of": as_of, "like": like, "track": False},
        k=forms.parse_integer(fields.get("k", "5").strip(), '"Matches"', 1, _MAX_MATCHES),
        routing=_routing_options(fields, parser),
        feature=fields.get("feature", "").strip() or None,
        agent=parser.agent(forms.parse_name(fields["agent"].strip(), "Agent")) if "agent" in fields else None,
        done=[parser.action(name) for name in forms.parse_names(fields.get("steps", ""), "Steps done")],
    )


def _routing_options(fields: Form, parser: Parser) -> dict[str, Any]:
    """The arguments of `route` that are filled in."""
    options = {
        "candidates": parser.agents(forms.parse_names(fields.get("candidates", ""), "Candidates")),
        "costs": forms.parse_costs(fields),
        "tries": "tries" in fields and forms.parse_integer(fields["tries"].strip(), '"Tries"', 1, MAX_TRIES),
        "tried": parser.agents(forms.parse_names(fields.get("tried", ""), "Already failed")),
    }
    return {name: value for name, value in options.items() if value}


def _with_logged_filter(where: dict[str, Any], logged_json: str | None) -> dict[str, Any]:
    """The typed filters together with a past query's, which may have tests that the form cannot spell."""
    try:
        logged = dict(json.loads(logged_json or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise InputError("The past query's filter is damaged. Open the decision, and ask again from there.") from None
    if both := sorted(where.keys() & logged.keys()):
        raise InputError(f"The past query already filters by {both[0]}. Remove one of the two filters.")
    return logged | where


def _answer(book: Casebook, question: _Question) -> dict[str, Any]:
    """Retrieve, suggest, estimate, route and plan, without logging any of it."""
    query = question.query
    retrieval, plan = book.retrieve(**query, k=question.k), book.adapt(**query, done=question.done)
    calibration = book.calibrate(**query, agent=question.agent)
    suggestion = book.suggest(**query, feature=question.feature)
    estimates = list(_estimates(book, calibration, retrieval.query))
    # Each note is shown once, under the name of the answer that it is about. Those on the query itself have none.
    notes, lacking, routing = {note: note for note in retrieval.notes}, [], None

    def add_notes(answer_name: str, sentences: Sequence[str]) -> None:
        notes.update({note: f"{answer_name}: {note}" for note in sentences if note not in notes})

    if suggestion.options:
        add_notes("Suggestion", suggestion.notes)
    else:
        lacking.append(" ".join(["There is no suggestion.", *suggestion.notes[:1]]))
    if estimates:
        add_notes("Estimates", calibration.notes)
    else:
        lacking.append("There is no estimate, since no case in scope has a number such as a cost.")
    if plan.steps or plan.next:
        add_notes("Plan", plan.notes)
    else:
        lacking.append("There is no plan, since no case in scope has steps to follow.")
    try:
        routing = book.route(**query, **question.routing)
        add_notes("Routing", routing.notes)
    except InputError as error:
        if question.routing:
            raise
        lacking.append(f"There is no routing. {forms.explain(error)}")
    return {
        "query": retrieval.query,
        "matches": retrieval.matches,
        "suggestion": suggestion,
        "questions": book.questions(**query, feature=question.feature),
        "estimates": estimates,
        "routing": routing,
        "plan": plan,
        "notes": list(notes.values()),
        "lacking": lacking,
    }


def _estimates(book: Casebook, calibration: Calibration, query: Mapping[str, Any]) -> Iterator[_Estimate]:
    """The results, and then the numeric features. As on the command line, not those given or of weight 0."""
    features, results = book.schema.features, book.results
    for name, stat in calibration.stats.items():
        is_dull = name in query.get("features", {}) or (name in features and not features[name].weight)
        if name in results or not is_dull:
            # The precedents are not read afresh, since in the past their outcomes may have been others.
            precedents = (match for match in calibration.precedents if match.case.id in stat.precedents)
            amounts = {str(match.case.id): _amounts(match, name, name in results) for match in precedents}
            yield _Estimate(name, stat, {case_id: fmean(values) for case_id, values in amounts.items() if values})


def _amounts(entry: Entry, name: str, is_result: bool) -> list[float]:
    if is_result:
        return [outcome.results[name] for outcome in entry.outcomes if name in outcome.results]
    return [value] if isinstance(value := entry.case.features.get(name), int | float) else []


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
    """One logged query with the answer and notes that it was given, and with what has changed since."""
    book = visit.book
    decision = book.explain(forms.parse_name(visit.required_param("id").strip(), "Open by id"))
    answer = decision.answer if isinstance(decision, Explanation) else decision
    matches = decision.precedents if isinstance(decision, Routing) else decision.matches
    return visit.render(
        "decision",
        decision=decision,
        routing=answer if isinstance(answer, Routing) else None,
        suggestion=answer if isinstance(answer, Suggestion) else None,
        plan=answer if isinstance(answer, Plan) else None,
        estimates=list(_estimates(book, answer, decision.query)) if isinstance(answer, Calibration) else None,
        matches=matches,
        changes=_changes_since(book, matches[:_MAX_MATCHES]),
        limit=_MAX_MATCHES,
    )


def _changes_since(book: Casebook, matches: Sequence[Match]) -> dict[str | None, list[str]]:
    """By case id, the ways in which each of these past matches differs from its case today."""
    today = {entry.case.id: entry for entry in current_entries(book, [str(match.case.id) for match in matches])}
    changes = {}
    for match in matches:
        if entry := today.get(match.case.id):
            differences = {
                f"{entry.status} since": entry.status != match.status,
                "rewritten since": entry.revision != match.revision,
                "outcomes changed since": entry.outcomes != match.outcomes,
            }
            changes[match.case.id] = [words for words, differs in differences.items() if differs]
    return changes


def _logged_form(book: Casebook, decision_id: str) -> dict[str, str]:
    """The query form as it would be filled in to ask a logged query again today."""
    decision = book.explain(decision_id)
    query = decision.query
    fields = {PROBLEM: query.get(PROBLEM, "")}
    if "like" in query and query["like"] in book:
        fields |= {"like": query["like"], "exactly": "yes"}
    for name, value in query.get("features", {}).items():
        is_exact_as_json = isinstance(value, list | float)
        fields[f"f.{name}"] = json.dumps(value, ensure_ascii=False) if is_exact_as_json else format_value(value)
    if "where" in query:
        fields["logged_filter"] = json.dumps(query["where"], ensure_ascii=False)
    if isinstance(decision, Routing):
        fields |= {f"cost.{name}": repr(cost) for name, cost in decision.costs.items()}
        fields["candidates"] = forms.format_names(decision.candidates or ())
        fields |= {
            "tries": str(decision.tries) if decision.tries > 1 else "",
            "tried": forms.format_names(decision.tried),
        }
    return fields
