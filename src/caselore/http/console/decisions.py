"""The pages of past decisions: the list of them with their answers, and each one as it was decided."""

from collections.abc import Sequence
from datetime import datetime

from starlette.responses import Response

from caselore import Calibration, Casebook, Explanation, Match, NotFoundError, Plan, Routing, Suggestion, admin
from caselore.admin import DecisionSummary
from caselore.cases.format import abbreviate, estimates_to_show, pluralize
from caselore.cases.interchange import ACTIVE
from caselore.http.console import answers, forms, options
from caselore.http.console.case_list import current_entries
from caselore.http.console.options import KINDS, MAX_MATCHES
from caselore.http.console.pages import PAGE_SIZE, Visit, format_estimate, percent

# Enough for five precedents of each of sixty agents.
_MAX_CHECKED_CASES = 300
# A line of the list names this many cases or estimates, and is cut at this length.
_FEW, _MAX_ANSWER_CHARS = 3, 120


def decisions_page(visit: Visit) -> Response:
    """The logged queries with their answers, the newest first."""
    book, kind, before = visit.book, visit.params.get("kind", ""), visit.params.get("before")
    decisions = admin.decisions(book, PAGE_SIZE + 1, kind, before)
    return visit.render(
        "decisions",
        decisions=[(summary, _short_answer(book, summary)) for summary in decisions[:PAGE_SIZE]],
        kinds=KINDS,
        kind=kind,
        first_url=before and visit.current_url(before=None),
        next_url=len(decisions) > PAGE_SIZE and visit.current_url(before=decisions[PAGE_SIZE - 1].id),
    )


def _short_answer(book: Casebook, summary: DecisionSummary) -> str:
    try:
        return abbreviate(_describe_answer(book, summary), _MAX_ANSWER_CHARS)
    except NotFoundError:
        # It was compacted away after it was listed.
        return "No longer kept"


def _describe_answer(book: Casebook, summary: DecisionSummary) -> str:
    if summary.kind == "retrieval" and summary.cases > MAX_MATCHES:
        # Naming the first few would mean reading them all.
        return pluralize(summary.cases, "case")
    if summary.kind == "questions" and (features := admin.decision_details(book, summary.id).questions) is not None:
        return f"Ask about {', '.join(features)}" if features else "Nothing more to ask"
    decision = book.explain(summary.id)
    match decision.answer if isinstance(decision, Explanation) else decision:
        case Routing() as routing:
            return f"To {', then '.join(routing.order or [routing.agent])}"
        case Suggestion(value=None):
            return "No suggestion"
        case Suggestion(value=value, probability=probability):
            return f"{abbreviate(value, _MAX_ANSWER_CHARS // 2)} ({percent(probability)})"
        case Plan(steps=steps):
            return " → ".join(step.action for step in steps) or "No steps"
        case Calibration(stats=stats):
            names = estimates_to_show(stats, decision.query.get("features", {}), book.schema.features)[:_FEW]
            return ", ".join(f"{name} {format_estimate(stats[name])}" for name in names) or "No estimate"
        case found if found is not None and summary.kind == "retrieval":
            ids = [str(match.case.id) for match in found.matches]
            more = f" and {len(ids) - _FEW} more" if len(ids) > _FEW else ""
            return f"Found {', '.join(ids[:_FEW])}{more}" if ids else "No case found"
    return "No longer kept"


def decision_page(visit: Visit) -> Response:
    """One logged query with the answer and notes that it was given, and with what has changed since."""
    book = visit.book
    decision = book.explain(forms.parse_name(visit.required_param("id").strip(), "Open by id"))
    details = admin.decision_details(book, decision.id)
    answer = decision.answer if isinstance(decision, Explanation) else decision
    matches = decision.precedents if isinstance(decision, Routing) else decision.matches
    done = details.options.get("done", ())
    return visit.render(
        "decision",
        kind=KINDS[details.kind].title.lower() if details.kind in KINDS else details.kind,
        options=options.logged_fields(decision, details),
        decision=decision,
        routing=answer if isinstance(answer, Routing) else None,
        suggestion=answer if isinstance(answer, Suggestion) else None,
        plan=answers.with_examples(answer, done) if isinstance(answer, Plan) else None,
        estimates=answers.estimates(book, answer, decision.query) if isinstance(answer, Calibration) else None,
        coverage=answers.coverage(details.options),
        questions=details.questions,
        matches=matches,
        changes=_changes_since(book, matches[:MAX_MATCHES]),
        other_changes=_changes_to_named_cases(book, answer, decision.at, matches),
        limit=MAX_MATCHES,
    )


def _changes_to_named_cases(book: Casebook, answer: object, at: datetime, matches: Sequence[Match]) -> dict[str, str]:
    """What has become of the cases that an answer names by id alone, as each agent's own precedents are."""
    parts = (*getattr(answer, "options", ()), *getattr(answer, "stats", {}).values(), *getattr(answer, "changes", ()))
    shown = {match.case.id for match in matches}
    named = dict.fromkeys(case_id for part in parts for case_id in part.precedents if case_id not in shown)
    changes = {}
    for entry in current_entries(book, list(named)[:_MAX_CHECKED_CASES]):
        if entry.status != ACTIVE:
            changes[str(entry.case.id)] = entry.status
        elif any(outcome.at and outcome.at > at for outcome in entry.outcomes):
            changes[str(entry.case.id)] = "a new outcome"
    return changes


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
