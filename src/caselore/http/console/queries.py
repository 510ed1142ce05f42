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
    Retrieval,
    Routing,
    Stat,
    Suggestion,
    admin,
)
from caselore.cases.errors import quote
from caselore.cases.format import format_value
from caselore.cases.parser import Parser
from caselore.cases.schema import PROBLEM
from caselore.cases.times import to_utc
from caselore.http.console import background, forms, options
from caselore.http.console.case_list import current_entries
from caselore.http.console.forms import Filter, Form
from caselore.http.console.options import MAX_MATCHES, OPTIONS, Option
from caselore.http.console.pages import PAGE_SIZE, Visit, error_context
from caselore.reuse.calibrate import DEFAULT_COVERAGE

_DECISION_KINDS = {
    "routing": "Routing",
    "retrieval": "Retrieval",
    "calibration": "Estimate",
    "plan": "Plan",
    "suggestion": "Suggestion",
    "questions": "Questions",
}
# The fields that are folded away with the filters, unless one is filled in.
_FOLDED_FIELDS = ("as_of", "logged_filter", *(option.field for option in OPTIONS))


class _Question(NamedTuple):
    """A filled-in form: the query that all the answers share, and by kind of answer the arguments of its own."""

    query: dict[str, Any]
    arguments: dict[str, dict[str, Any]]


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
            options=OPTIONS,
            categories=[
                name for name, feature in features.items() if feature.traits.labels and not feature.traits.listed
            ],
            costs=list(dict.fromkeys([*forms.filled_fields(form, "cost."), *book.results])),
            has_options=any([*map(form.get, _FOLDED_FIELDS), forms.filled_fields(form, "cost."), filters]),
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
        arguments=options.parse(fields, parser),
    )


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
    query, arguments = question
    retrieval = book.retrieve(**query, **arguments["retrieval"])
    calibration = book.calibrate(**query, **arguments["calibration"])
    suggestion = book.suggest(**query, **arguments["suggestion"])
    plan = book.adapt(**query, **arguments["plan"])
    estimates = list(_estimates(book, calibration, retrieval.query))
    lacking, routing = [], None
    if not suggestion.options:
        lacking.append(" ".join(["There is no suggestion.", *suggestion.notes[:1]]))
    if not estimates:
        by_agent = f" from {quote(agent)}" if (agent := arguments["calibration"].get("agent")) else ""
        lacking.append(f"There is no estimate, since no case in scope has a number such as a cost{by_agent}.")
    if not (plan.steps or plan.next):
        lacking.append("There is no plan, since no case in scope has steps to follow.")
    try:
        routing = book.route(**query, **arguments["routing"])
    except InputError as error:
        if arguments["routing"]:
            raise
        lacking.append(f"There is no routing. {forms.explain(error)}")
    return {
        "query": retrieval.query,
        # A case that has nothing in common with the query is no match. With a filter alone, nothing is scored.
        "matches": [match for match in retrieval.matches if match.similarity or not match.breakdown],
        "brief": book.brief(**query),
        "suggestion": suggestion,
        "questions": book.questions(**query, feature=arguments["suggestion"].get("feature")),
        "calibration": calibration,
        "estimates": estimates,
        "coverage": arguments["calibration"].get("coverage", DEFAULT_COVERAGE),
        "routing": routing,
        "plan": plan,
        "notes": retrieval.notes,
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
    kind, typed_options = _logged_options(book, decision)
    return visit.render(
        "decision",
        kind=_DECISION_KINDS.get(kind, kind).lower(),
        options=typed_options,
        decision=decision,
        routing=answer if isinstance(answer, Routing) else None,
        suggestion=answer if isinstance(answer, Suggestion) else None,
        plan=answer if isinstance(answer, Plan) else None,
        estimates=list(_estimates(book, answer, decision.query)) if isinstance(answer, Calibration) else None,
        matches=matches,
        changes=_changes_since(book, matches[:MAX_MATCHES]),
        limit=MAX_MATCHES,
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


def _logged_options(book: Casebook, decision: Retrieval | Routing) -> tuple[str, dict[Option, str]]:
    """A decision's kind, and its options as they would be typed."""
    kind, arguments = admin.decision_options(book, decision.id)
    if isinstance(decision, Routing):
        arguments = options.routing_arguments(decision)
    return kind, options.to_fields(kind, arguments)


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
    fields |= {option.field: text for option, text in _logged_options(book, decision)[1].items()}
    if "k" in fields:
        fields["k"] = str(min(int(fields["k"]), MAX_MATCHES))
    return fields
