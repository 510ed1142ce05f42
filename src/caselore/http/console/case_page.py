"""A case's page: its content, its steps with their errors and fixes, its logs, and any action that it refused."""

from typing import Any

from starlette.responses import Response

from caselore import Case, InputError, NotFoundError
from caselore.cases import failures
from caselore.http import access
from caselore.http.console import actions, charts, forms, login, notes
from caselore.http.console.pages import Visit
from caselore.http.errors import RefusedError

# The most outcomes, feedback or citations that the page lists.
_MAX_LOG_ROWS = 100
_OTHER_CASEBOOK = (
    "Nothing was changed. That page showed another casebook of this name: you have since signed in to another tenant, "
    "or the casebook was replaced. Open the case again."
)


def case_page(visit: Visit, **refusal: Any) -> Response:
    """A case with its logs and actions. `refusal` holds the template variables for an action that just failed."""
    book, case_id = visit.book, visit.required_param("id")
    entry, feedback = book.get(case_id), book.feedback(case_id)
    return visit.render(
        "case",
        entry=entry,
        note=notes.read_note(book, entry),
        fixes=_fixes(entry.case),
        feedback=feedback,
        citations=book.citations(case_id),
        confidence=charts.timeline([(outcome.at, outcome.success) for outcome in entry.outcomes], book.schema),
        usefulness=charts.timeline([(rating.at, rating.helped) for rating in feedback], book.schema),
        limit=_MAX_LOG_ROWS,
        **actions.action_context(visit, visit.params.get("back")),
        **refusal,
    )


def post_action(visit: Visit) -> Response:
    """Apply the action that the address ends in. If it is refused, show its case with the reason and what was typed."""
    access.require_write(visit.access)
    name = visit.request.url.path.rpartition("/")[2]
    if not visit.is_same_casebook():
        raise RefusedError(409, _OTHER_CASEBOOK)
    try:
        return actions.apply(visit, name)
    except (InputError, NotFoundError) as error:
        code = 409 if isinstance(error, actions.ChangedError) else 422
        return case_page(
            visit, code=code, error=f"Nothing was changed. {forms.explain(error)}", failed=name, typed=visit.form
        )


def resume_action(visit: Visit) -> Response:
    """After signing in again: the case's page, with the form that had been sent filled in as it was."""
    if not visit.is_same_casebook():
        raise RefusedError(409, _OTHER_CASEBOOK)
    error = "Nothing was changed, because you had been signed out. Check the case, and then try again."
    typed = forms.filled_fields(visit.form, login.TYPED_PREFIX)
    return case_page(visit, error=error, failed=visit.params.get("retry"), typed=typed)


def _fixes(case: Case) -> dict[int, int | None]:
    """For the position of each step that has an error, that of the step that got past it."""
    plan = [step.to_dict() for step in case.plan]
    failed = (position for position, step in enumerate(plan) if step["error"] and failures.has_failed(step))
    return {position: failures.find_fix(plan, position) for position in failed}
