"""The page for trying a query, with every answer to it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.responses import Response

from caselore import Casebook, InputError, NotFoundError, Routing, admin
from caselore.cases.errors import quote
from caselore.cases.format import format_value
from caselore.cases.parser import Parser
from caselore.cases.schema import PROBLEM
from caselore.cases.times import to_utc
from caselore.http.console import answers, forms, options
from caselore.http.console.forms import Filter, Form
from caselore.http.console.options import KINDS, MAX_MATCHES, OPTIONS
from caselore.http.console.pages import Visit

# As many pitfalls as a person will read beside the other answers.
_MAX_LESSONS = 3


class _Question(NamedTuple):
    """A filled-in form: the query that all the answers share, and by kind of answer the arguments of its own."""

    query: dict[str, Any]
    arguments: dict[str, dict[str, Any]]


def query_page(visit: Visit) -> Response:
    """A form made from the schema and, once it is filled in, the answers to it."""
    book, parser = visit.book, Parser(visit.book)
    form = _logged_form(book, visit.params["again"]) if "again" in visit.params else dict(visit.params)
    filters = forms.read_filters(visit.params)
    features = forms.offered_features(book, also=forms.filled_fields(form, "f."))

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
            kinds=KINDS,
            categories=[
                name for name, feature in features.items() if feature.traits.labels and not feature.traits.listed
            ],
            costs=list(dict.fromkeys([*forms.filled_fields(form, "cost."), *book.results])),
            filled_kinds=options.filled_kinds(form),
            **result,
        )

    if form.keys() <= {"book", *Filter._fields}:
        # The empty page offers the newest case to start from.
        newest = book.retrieve(k=1, track=False).matches
        return page(example=newest[0].case if newest else None)
    try:
        answer = _answer(
            book, _read_question(book, form, filters, forms.literal_parser(book) if "again" in visit.params else parser)
        )
    except (InputError, NotFoundError) as error:
        return page(code=422, refusal=forms.explain(error))
    return page(answer=answer)


def _read_question(book: Casebook, form: Form, filters: Sequence[Filter], parser: Parser) -> _Question:
    fields = forms.filled_fields(form)
    problem, features = fields.get(PROBLEM), forms.parse_features(form, book.schema, parser)
    like = forms.parse_name(fields["like"], "Starting from case") if "like" in fields else None
    if "exactly" in fields:
        # The case is only left out of the answer. What is blank stays blank.
        problem, features = problem or "", dict.fromkeys(book.schema.features) | features
    wanted = book.schema.features.get(name := fields.get("feature", "").strip())
    if wanted and wanted.traits.numeric and not wanted.traits.labels:
        raise InputError(f'"Suggest a value of" takes a category. To estimate {quote(name)}, leave its field blank.')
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
    limits = [name for name, key in (("filter", "where"), ("as-of time", "as_of")) if query[key]]
    if limits and not retrieval.matches and "min_similarity" not in arguments["retrieval"]:
        return {"notes": [f"The {' and '.join(limits)} left no case to go by. Widen the query, and run it again."]}
    calibration = book.calibrate(**query, **arguments["calibration"])
    suggestion = book.suggest(**query, **arguments["suggestion"])
    plan = book.adapt(**query, **arguments["plan"])
    estimates = answers.estimates(book, calibration, retrieval.query)

    # By kind of answer, why there is none.
    lacking, routing = {}, None
    if not suggestion.options:
        lacking["suggestion"] = " ".join(["There is no suggestion.", *suggestion.notes[:1]])
    if not estimates:
        by_agent = f" from {quote(agent)}" if (agent := arguments["calibration"].get("agent")) else ""
        lacking["calibration"] = f"There is no estimate, since no case in scope has a number such as a cost{by_agent}."
    if not (plan.steps or plan.next):
        lacking["plan"] = "There is no plan, since no case in scope has steps to follow."
    try:
        routing = book.route(**query, **arguments["routing"])
    except InputError as error:
        if arguments["routing"]:
            raise
        lacking["routing"] = f"There is no routing. {forms.explain(error)}"

    notes = {"suggestion": suggestion.notes, "calibration": calibration.notes, "plan": plan.notes}
    notes["routing"] = routing.notes if routing else ()
    return {
        "query": retrieval.query,
        # A case that has nothing in common with the query is no match. With a filter alone, nothing is scored.
        "matches": [match for match in retrieval.matches if match.similarity or not match.breakdown],
        "lessons": answers.with_links(book.lessons(**query, k=_MAX_LESSONS)),
        "brief": book.brief(**query),
        "suggestion": suggestion,
        "questions": book.questions(**query, **arguments["questions"]),
        "estimates": estimates,
        "coverage": answers.coverage(arguments["calibration"]),
        "routing": routing,
        "plan": answers.with_examples(plan, arguments["plan"].get("done", ())),
        # The lack of an answer is said first if its options were filled in, and otherwise last.
        "notes": [*retrieval.notes, *(reason for kind, reason in lacking.items() if arguments[kind])],
        "lacking": [reason for kind, reason in lacking.items() if not arguments[kind]],
        # What is said of the query itself is said once.
        "own_notes": {kind: [note for note in own if note not in retrieval.notes] for kind, own in notes.items()},
    }


def _logged_form(book: Casebook, decision_id: str) -> dict[str, str]:
    """The query form as it would be filled in to ask a logged query again today."""
    decision = book.explain(decision_id)
    query = decision.query
    fields = {PROBLEM: query.get(PROBLEM, "")}
    if "like" in query and query["like"] in book:
        fields |= {"like": query["like"], "exactly": "yes"}
    for name, value in query.get("features", {}).items():
        if name in book.schema.features and book.schema.features[name].traits.text:
            # A field of one line would drop line breaks, and so join words.
            value = " ".join(value.split())
        is_exact_as_json = isinstance(value, list | float)
        fields[f"f.{name}"] = json.dumps(value, ensure_ascii=False) if is_exact_as_json else format_value(value)
    if "where" in query:
        fields["logged_filter"] = json.dumps(query["where"], ensure_ascii=False)
    if isinstance(decision, Routing):
        fields |= {f"cost.{name}": repr(cost) for name, cost in decision.costs.items()}
    typed_options = options.logged_fields(decision, admin.decision_details(book, decision.id))
    fields |= {option.field: text for option, text in typed_options.items()}
    if "k" in fields:
        fields["k"] = str(min(int(fields["k"]), MAX_MATCHES))
    return fields
