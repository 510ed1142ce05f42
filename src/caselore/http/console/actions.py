"""The changes that a person can make to a case. Each applies only to the case as its page showed it, and only once."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.responses import Response

from caselore import Entry, InputError, Outcome, admin
from caselore.attempts.runs import is_run_key
from caselore.cases.errors import quote
from caselore.cases.interchange import ACTIVE, RETIRED, SUPERSEDED
from caselore.cases.parser import Parser, parse_verdict
from caselore.http.console import background, forms
from caselore.http.console.pages import Visit, digest, redirect, safe_return_url

# How the key starts under which a casebook's state notes a signal that someone has decided to live with.
KEPT_PREFIX = "console.kept."
# The parameters of an action's address that its Undo needs too.
_UNDO_PARAMS = ("key", "log", "signal", "place")


class ChangedError(InputError):
    """The case is no longer as the page showed it."""


def fingerprint(entry: Entry) -> str:
    """Stands for a case's content and status. A form carries it, so that an action cannot undo what it has not seen."""
    return digest(entry.revision, entry.status, entry.superseded_by, entry.reason)


def open_runs(entry: Entry) -> list[str]:
    """The keys of the case's runs that await a verdict."""
    return [str(outcome.key) for outcome in entry.outcomes if outcome.success is None and is_run_key(outcome.key)]


def _reason(visit: Visit) -> str | None:
    return forms.filled_fields(visit.form).get("reason")


def _retire(visit: Visit, entry: Entry) -> None:
    visit.book.retire(str(entry.case.id), _reason(visit))


def _is_retired(visit: Visit, entry: Entry) -> bool:
    return (entry.status, entry.reason) == (RETIRED, _reason(visit))


def _successor_id(visit: Visit) -> str:
    typed = forms.parse_name(visit.form.get("new", ""), "Replaced by")
    # Spaces around the id are dropped, unless they are part of it.
    return typed if typed in visit.book else typed.strip()


def _supersede(visit: Visit, entry: Entry) -> None:
    new_id = _successor_id(visit)
    if (status := visit.book.get(new_id).status) != ACTIVE:
        raise InputError(
            f"Case {quote(new_id)} is {status}, so queries would find neither case. "
            "Reinstate it first, or name an active case."
        )
    visit.book.supersede(str(entry.case.id), new_id, _reason(visit))


def _is_superseded(visit: Visit, entry: Entry) -> bool:
    return (entry.status, entry.superseded_by, entry.reason) == (SUPERSEDED, _successor_id(visit), _reason(visit))


def _reinstate(visit: Visit, entry: Entry) -> None:
    visit.book.reinstate(str(entry.case.id))


def _is_active(_: Visit, entry: Entry) -> bool:
    return entry.status == ACTIVE


def _record_outcome(visit: Visit, entry: Entry) -> None:
    fields, parser = forms.filled_fields(visit.form), Parser(visit.book)
    success = parse_verdict(fields["success"]) if "success" in fields else None
    agent = parser.agent(forms.parse_name(fields["agent"].strip(), "Agent")) if "agent" in fields else None
    results, note = forms.parse_results(fields, parser), fields.get("note")
    if success is None and not (agent or results or note):
        raise InputError("There is nothing to record. Choose a verdict, or fill in a field.")

    # A verdict completes a run that the page showed as unjudged. Anything else goes under the form's own key.
    was_open = fields.get("runs", "").split()
    runs = [run for run in entry.outcomes if run.key in was_open and (agent is None or run.agent in (None, agent))]
    if success is not None and runs:
        key = runs[-1].key
        recorded = None if runs[-1].success is None else runs[-1]
        conflict = "Someone has judged this run since you opened the page."
    else:
        key = fields.get("key")
        recorded = next((outcome for outcome in entry.outcomes if outcome.key == key), None)
        conflict = "This form has already recorded another outcome, shown below. To add this one too, send it again."

    if recorded is None:
        visit.book.record_outcome(str(entry.case.id), success, agent=agent, results=results, note=note, key=key)
    elif not _includes(recorded, Outcome(success=success, agent=agent, results=results, note=note)):
        raise ChangedError(conflict)


def _includes(recorded: Outcome, typed: Outcome) -> bool:
    """Whether a recorded outcome already says all that was typed, as it does when a form is sent twice."""
    return (
        typed.success == recorded.success
        and typed.agent in (None, recorded.agent)
        and typed.note in (None, recorded.note)
        and typed.results.items() <= recorded.results.items()
    )


def _retract(visit: Visit, entry: Entry) -> None:
    visit.book.retract(str(entry.case.id), visit.required_param("key"), log=visit.params.get("log"))


def _restore(visit: Visit, entry: Entry) -> None:
    admin.restore_line(visit.book, str(entry.case.id), visit.required_param("key"), visit.required_param("log"))


def _keep(visit: Visit, entry: Entry) -> None:
    visit.book.state[KEPT_PREFIX + visit.required_param("signal")] = True


def _unkeep(visit: Visit, entry: Entry) -> None:
    visit.book.state.pop(KEPT_PREFIX + visit.required_param("signal"), None)


def _require_unchanged(visit: Visit, entry: Entry) -> None:
    if visit.params.get("seen") not in (None, fingerprint(entry)):
        successor = f" by {quote(entry.superseded_by)}" if entry.superseded_by else ""
        raise ChangedError(
            f"This case has changed since you opened the page. It is now {entry.status}{successor}, "
            f"at revision {entry.revision}, as shown below."
        )


class Action(NamedTuple):
    """A change to a case.

    Attributes:
        apply: Makes the change.
        confirmation: The words that confirm it, before the case's id.
        undo: The name of the action that undoes it.
        is_done: For a change of status, whether the case already is as asked. A form that is sent twice finds the
            case changed by itself, which is no conflict.
    """

    apply: Callable[[Visit, Entry], None]
    confirmation: str
    undo: str | None = None
    is_done: Callable[[Visit, Entry], bool] | None = None


ACTIONS = {
    "outcome": Action(_record_outcome, "Recorded an outcome for"),
    "retract": Action(_retract, "Withdrew an outcome or feedback from", "restore"),
    "restore": Action(_restore, "Put back what was withdrawn from"),
    "retire": Action(_retire, "Retired", "reinstate", _is_retired),
    "supersede": Action(_supersede, "Superseded", "reinstate", _is_superseded),
    "reinstate": Action(_reinstate, "Reinstated", is_done=_is_active),
    "keep": Action(_keep, "Kept", "unkeep"),
    "unkeep": Action(_unkeep, "Put back in the queue:"),
}


def apply(visit: Visit, name: str) -> Response:
    """Make a change, and go back to the place on the page that asked for it."""
    book, case_id = visit.book, visit.required_param("id")
    action, entry = ACTIONS[name], book.get(case_id)
    if not (action.is_done and action.is_done(visit, entry)):
        _require_unchanged(visit, entry)
        action.apply(visit, entry)
    background.note_change(book, case_id)
    back = safe_return_url(visit.params.get("back"), visit.url("case", id=case_id))
    done = {"id": case_id, "mark": visit.book_mark, "seen": fingerprint(book.get(case_id))}
    done |= {param: visit.params[param] for param in _UNDO_PARAMS if param in visit.params}
    confirmation = urlencode({"done": name} | {f"done.{param}": value for param, value in done.items()})
    return redirect(f"{back}{'&' if '?' in back else '?'}{confirmation}#done")


def action_context(visit: Visit, back: str | None) -> dict[str, Any]:
    """The variables of templates/actions.html. `back` is where an action leads, if not to its case."""
    params, done = forms.filled_fields(visit.params, "done."), None
    action = ACTIONS.get(visit.params.get("done", ""))
    # The address may be loaded again after signing in to another tenant, where nothing was done.
    if action and params.get("mark") == visit.book_mark and "id" in params and params["id"] in visit.book:
        undo_params = {name: params[name] for name in (*_UNDO_PARAMS, "seen") if name in params}
        done = {"action": action, "id": params["id"], "params": undo_params, "place": params.get("place")}
    return {
        "back": back,
        "done": done,
        "results": visit.book.results,
        "fingerprint": fingerprint,
        "open_runs": open_runs,
    }
