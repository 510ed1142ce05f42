"""One case, and the changes that a person can make to it."""

from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from caselore import InputError, NotFoundError
from caselore.files.cells import to_verdict
from caselore.http import access
from caselore.http.console import browsing, charts, forms, slow
from caselore.http.console.pages import Visit, redirect, within

ACTIONS = {
    "outcome": "Recorded an outcome for",
    "retract": "Withdrew an outcome or feedback from",
    "retire": "Retired",
    "supersede": "Superseded",
    "reinstate": "Reinstated",
}
_LINES = 100


def case(visit: Visit, **refused: Any) -> Response:
    book, case_id = visit.book, visit.needed("id")
    entry, feedback, schema = book.get(case_id), book.feedback(case_id), book.schema
    return visit.page(
        "case",
        entry=entry,
        feedback=feedback,
        citations=book.citations(case_id),
        confidence=charts.course([(each.at, each.success) for each in entry.outcomes], schema),
        usefulness=charts.course([(each.at, each.helped) for each in feedback], schema),
        most=_LINES,
        **offer(visit, visit.asked.get("back")),
        **refused,
    )


def offer(visit: Visit, back: str | None) -> dict[str, Any]:
    """What templates/actions.html needs. `back` is where a change leads, if not to its case."""
    action, changed, done = visit.asked.get("done"), visit.asked.get("changed"), None
    if action in ACTIONS and changed and changed in visit.book:
        done = {"said": ACTIONS[action], "id": changed, "is_reversible": action in ("retire", "supersede")}
    return {"back": back, "done": done, "typed": visit.form, "results": visit.book.results}


def change(visit: Visit) -> Response:
    access.require_write(visit.access)
    book, case_id, action = visit.book, visit.needed("id"), visit.request.url.path.rpartition("/")[2]
    try:
        _apply(visit, action, case_id)
    except (InputError, NotFoundError) as error:
        return case(visit, code=422, error=f"Nothing was changed. {error}", failed=action)
    slow.forget(book, browsing.SCANS)
    back = within(visit.asked.get("back"), visit.url("case", id=case_id))
    confirmation = urlencode({"done": action, "changed": case_id})
    return redirect(f"{back}{'&' if '?' in back else '?'}{confirmation}")


def _apply(visit: Visit, action: str, case_id: str) -> None:
    book, typed = visit.book, forms.prefixed(visit.form, "")
    if action == "retire":
        book.retire(case_id, typed.get("reason"))
    elif action == "supersede":
        new = typed.get("new", "")
        book.supersede(case_id, new if new and new in book else new.strip(), typed.get("reason"))
    elif action == "reinstate":
        book.reinstate(case_id)
    elif action == "retract":
        book.retract(case_id, visit.needed("key"))
    else:
        book.record_outcome(
            case_id,
            to_verdict(typed["success"]) if "success" in typed else None,
            agent=typed.get("agent", "").strip() or None,
            results=forms.numbers(typed, "result."),
            note=typed.get("note"),
            key=typed.get("key"),
        )
