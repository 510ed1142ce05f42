"""The changes that a person can make to a case. Each applies only to the case as its page showed it, and only once.

The console keeps no session, so a form's address says what the page showed:

- `book` and `id` name the case. `log` and `key` name one of its outcomes or ratings, and `signal` one of its signals.
- `casebook` is `Visit.casebook_id`. A form is refused if the name now means another casebook, as another tenant's.
- `version` is `version_of` the case, and of the outcome or rating if one is named. It is compared in the transaction
  that makes the change. If it differs, the form is refused, unless the change has already been made: a form that is
  sent twice finds the case changed by itself. If someone else made that change, there is no Undo.
- `back` is the page to return to, and `position` the case's place in that page's list.

After a change, the address of the page returned to has `done`, the action's name, and the parameters above as
`done.id` and so on, with the new version. From these that page draws the confirmation and its Undo, which is a form
like any other. Nothing that was typed is ever in an address: an Undo reads what it restores from the case's history.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlencode

from starlette.responses import Response

from caselore import Entry, Feedback, InputError, Outcome, admin
from caselore.admin import CaseEdit
from caselore.attempts.runs import merge_outcome
from caselore.cases.errors import quote
from caselore.cases.interchange import ACTIVE, RETIRED, SUPERSEDED, Status
from caselore.cases.parser import Parser, parse_verdict
from caselore.http.console import background, forms
from caselore.http.console.pages import Visit, digest, redirect, safe_return_url
from caselore.retrieve.arrays import LruCache

_OUTCOMES, _FEEDBACK = "outcomes", "feedback"
# Values of the outcome form's lists.
_NOT_JUDGED, _NEW_OUTCOME = "none", "new"
# The parameters of an action's address that its confirmation and its Undo need too.
_TARGET_PARAMS = ("log", "key", "signal", "position")
# By a digest of each recent form, the version that it left, so that its second sending can offer the same Undo.
_versions_left = LruCache(1000)
_versions_lock = threading.Lock()


class ChangedError(InputError):
    """The case is no longer as the page showed it."""


def version_of(entry: Entry, record: Outcome | Feedback | None = None) -> str:
    """Stands for a case's content and status, and for one of its outcomes or ratings if that is what a form changes."""
    return digest(entry.case, entry.revision, entry.status, entry.superseded_by, entry.reason, record)


def unjudged_outcomes(entry: Entry) -> dict[str, Outcome]:
    """The outcomes that await a verdict, however they were recorded, by a name that is safe in a form."""
    return {digest(outcome.key): outcome for outcome in entry.outcomes if outcome.success is None}


class Action:
    """One change. It reads its form when it is made, since the casebook cannot be used inside the transaction.

    Attributes:
        name: The last part of its address.
        confirmation: The words that confirm it, before "case" and its id. `{record}` names the outcome or rating.
        undo: The name of the action that undoes it.
        target: The `_TARGET_PARAMS` that say which part of the case it changes.
    """

    name: str
    confirmation: ClassVar[str]
    undo: ClassVar[str | None] = None

    def __init__(self, visit: Visit) -> None:
        self.target = {name: visit.params[name] for name in _TARGET_PARAMS if name in visit.params}

    def apply(self, edit: CaseEdit) -> None:
        raise NotImplementedError

    def is_done(self, edit: CaseEdit) -> bool:
        """Whether the case already is as this would leave it."""
        return False

    def record(self, edit: CaseEdit) -> Outcome | Feedback | None:
        """The outcome or rating that `target` names, if it is in force."""
        log = edit.feedback() if self.target.get("log") == _FEEDBACK else edit.entry().outcomes
        return _with_key(log, self.target.get("key"))


# Status


class _SetStatus(Action):
    def status(self, edit: CaseEdit) -> Status:
        raise NotImplementedError

    def apply(self, edit: CaseEdit) -> None:
        status = self.status(edit)
        if status.superseded_by is not None and (hidden := edit.status_of(status.superseded_by)) != ACTIVE:
            raise InputError(
                f"Case {quote(status.superseded_by)} is {hidden}, so queries would find neither case. "
                "Reinstate it first, or supersede this one by an active case."
            )
        edit.set_status(status)

    def is_done(self, edit: CaseEdit) -> bool:
        entry = edit.entry()
        return Status(entry.status, entry.reason, entry.superseded_by) == self.status(edit)


class _Retire(_SetStatus):
    name, confirmation, undo = "retire", "Retired", "reinstate"

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._reason = forms.filled_fields(visit.form).get("reason")

    def status(self, edit: CaseEdit) -> Status:
        return Status(RETIRED, self._reason)


class _Supersede(_Retire):
    name, confirmation = "supersede", "Superseded"

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        typed = forms.parse_name(visit.form.get("new", ""), "Replaced by")
        # Spaces around the id are dropped, unless they are part of it.
        self._successor = typed if typed in visit.book else typed.strip()

    def status(self, edit: CaseEdit) -> Status:
        return Status(SUPERSEDED, self._reason, self._successor)


class _Reinstate(_SetStatus):
    name, confirmation, undo = "reinstate", "Reinstated", "hide-again"

    def status(self, edit: CaseEdit) -> Status:
        return Status(ACTIVE)


class _HideAgain(_SetStatus):
    name, confirmation = "hide-again", "Put back the earlier status and reason of"

    def status(self, edit: CaseEdit) -> Status:
        return edit.last_hidden_status()


# Outcomes and feedback


class _RecordAction(Action):
    """A change to the outcome or rating that the address names."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self.key = forms.parse_name(visit.required_param("key"), "key")

    def outcome(self, edit: CaseEdit) -> Outcome:
        if not isinstance(outcome := self.record(edit), Outcome):
            raise ChangedError("That outcome has been withdrawn since you opened the page.")
        return outcome


class _Judge(_RecordAction):
    name, confirmation, undo = "judge", "Gave a verdict to {record} on", "revert"

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._verdict = Outcome(success=parse_verdict(visit.form.get("success", "")))

    def apply(self, edit: CaseEdit) -> None:
        _complete(edit, self.outcome(edit), self._verdict)

    def is_done(self, edit: CaseEdit) -> bool:
        return self.outcome(edit).success == self._verdict.success


class _Unjudge(_RecordAction):
    name, confirmation, undo = "unjudge", "Cleared the verdict, and kept the rest, of {record} on", "revert"

    def apply(self, edit: CaseEdit) -> None:
        edit.put_outcome(replace(self.outcome(edit), success=None))

    def is_done(self, edit: CaseEdit) -> bool:
        return self.outcome(edit).success is None


class _Revert(_RecordAction):
    name, confirmation = "revert", "Undid the change to {record} on"

    def apply(self, edit: CaseEdit) -> None:
        edit.revert_outcome(self.key)

    def is_done(self, edit: CaseEdit) -> bool:
        return edit.is_outcome_reverted(self.key)


class _Retract(_RecordAction):
    name, confirmation, undo = "retract", "Withdrew {record} from", "restore"

    def apply(self, edit: CaseEdit) -> None:
        edit.retract(self.target.get("log"), self.key)

    def is_done(self, edit: CaseEdit) -> bool:
        return self.record(edit) is None


class _Restore(_RecordAction):
    name, confirmation = "restore", "Put {record} back on"

    def apply(self, edit: CaseEdit) -> None:
        edit.restore(self.target.get("log", _OUTCOMES), self.key)

    def is_done(self, edit: CaseEdit) -> bool:
        return self.record(edit) is not None


class _RecordOutcome(Action):
    """The outcome form. A verdict completes an outcome that the page showed as unjudged, or else adds one."""

    name, confirmation, undo = "outcome", "Recorded an outcome for", "retract"

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        fields, parser = forms.filled_fields(visit.form), Parser(visit.book)
        if "success" not in fields:
            raise InputError('Choose a "Verdict". If the work has not been judged yet, choose "Not judged".')
        self._typed = Outcome(
            success=None if fields["success"] == _NOT_JUDGED else parse_verdict(fields["success"]),
            agent=parser.agent(forms.parse_name(fields["agent"].strip(), "Agent")) if "agent" in fields else None,
            results=forms.parse_results(fields, parser),
            note=fields.get("note"),
            # Each drawing of the form has its own, so sending it twice adds one outcome.
            key=fields.get("key"),
        )
        if replace(self._typed, key=None) == Outcome():
            raise InputError("There is nothing to record. Choose a verdict, or fill in a field.")
        self._chosen = fields.get("applies_to")
        self._shown_unjudged = visit.form["unjudged"].split() if "unjudged" in visit.form else None
        self._shown_versions = visit.form["unjudged_versions"].split() if "unjudged_versions" in visit.form else None

    def apply(self, edit: CaseEdit) -> None:
        entry = edit.entry()
        if unjudged := self._outcome_to_complete(entry):
            is_as_shown = self._shown_versions is None or version_of(entry, unjudged) in self._shown_versions
            if unjudged.success is None and not is_as_shown:
                raise ChangedError("The unjudged outcome has changed since you opened the page, as shown below.")
            _complete(edit, unjudged, self._typed)
            self.name, key = _Judge.name, str(unjudged.key)
        elif (sent := next((old for old in entry.outcomes if old.key == self._typed.key), None)) is None:
            key = edit.put_outcome(self._typed)
        elif _includes(sent, self._typed):
            key = str(sent.key)
        else:
            raise ChangedError(
                "This form has already recorded another outcome, shown below. To add this one too, send it again."
            )
        self.target |= {"log": _OUTCOMES, "key": key}

    def _outcome_to_complete(self, entry: Entry) -> Outcome | None:
        """The one that was chosen, or else the only one that fits the agent. It may have been judged meanwhile."""
        agent, is_chosen = self._typed.agent, self._chosen is not None
        if self._chosen == _NEW_OUTCOME or (self._typed.success is None and not is_chosen):
            return None
        if self._typed.success is None:
            raise InputError('That outcome already is "Not judged". Choose a verdict for it, or "A new outcome".')
        names = [self._chosen] if self._chosen else self._shown_unjudged
        by_name = {digest(outcome.key): outcome for outcome in entry.outcomes}
        if not by_name.keys() >= set(names or ()):
            raise ChangedError(
                "An unjudged outcome has been withdrawn since you opened the page. Check, and try again."
            )
        fitting = [by_name[name] for name in (unjudged_outcomes(entry) if names is None else names)]
        if agent is not None:
            own = [outcome for outcome in fitting if outcome.agent == agent]
            fitting = own or [outcome for outcome in fitting if outcome.agent is None]
        if is_chosen and not fitting:
            raise InputError(f'That outcome is not by {quote(agent)}. Leave "Agent" blank, or choose "A new outcome".')
        if len(fitting) > 1:
            raise InputError(f'{len(fitting)} outcomes await a verdict. Say which one you mean, under "Applies to".')
        return next(iter(fitting), None)


def _complete(edit: CaseEdit, unjudged: Outcome, typed: Outcome) -> None:
    """Give an outcome its verdict, keeping its agent, results, note and time. A verdict is never replaced."""
    if unjudged.success is None:
        notes = dict.fromkeys(note for note in (unjudged.note, typed.note) if note)
        edit.put_outcome(merge_outcome(unjudged, replace(typed, note="\n".join(notes) or None)))
    elif not _includes(unjudged, typed):
        raise ChangedError("Someone has judged this outcome since you opened the page, as shown below.")


def _includes(recorded: Outcome, typed: Outcome) -> bool:
    """Whether a recorded outcome already says all that was typed, as it does when a form is sent twice."""
    return (
        typed.success == recorded.success
        and typed.agent in (None, recorded.agent)
        and (typed.note is None or typed.note == recorded.note or (recorded.note or "").endswith(f"\n{typed.note}"))
        and typed.results.items() <= recorded.results.items()
    )


# Signals


class _Keep(Action):
    name, confirmation = "keep", "Kept"
    undo: ClassVar[str | None] = "unkeep"
    is_kept: ClassVar[bool] = True

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._signal_id = visit.required_param("signal")

    def apply(self, edit: CaseEdit) -> None:
        edit.set_kept(self._signal_id, self.is_kept)


class _Unkeep(_Keep):
    name, confirmation, undo, is_kept = "unkeep", "Stopped keeping", None, False


ACTIONS: dict[str, type[Action]] = {
    action.name: action
    for action in (
        *(_Retire, _Supersede, _Reinstate, _HideAgain),
        *(_RecordOutcome, _Judge, _Unjudge, _Revert, _Retract, _Restore),
        *(_Keep, _Unkeep),
    )
}


def apply(visit: Visit, name: str) -> Response:
    """Make a change, and go back to the place on the page that asked for it."""
    case_id, action = visit.required_param("id"), ACTIONS[name](visit)
    with admin.editing(visit.book, case_id) as edit:
        entry = edit.entry()
        if visit.params.get("version") in (None, version_of(entry, action.record(edit))):
            action.apply(edit)
        elif not action.is_done(edit):
            successor = f" by {quote(entry.superseded_by)}" if entry.superseded_by else ""
            if isinstance(action, _RecordAction):
                raise ChangedError("This case or that row of it has changed since you opened the page, as shown below.")
            raise ChangedError(
                f"This case has changed since you opened the page. It is now {entry.status}{successor}, "
                f"at revision {entry.revision}, as shown below."
            )
        new_version = version_of(edit.entry(), action.record(edit))
        is_own_change = _is_own_change(visit, name, new_version, edit.has_written)
    background.invalidate(visit, background.SCAN_TOPIC)
    if isinstance(action, _Reinstate):
        # A survey that was made while the case was hidden lacks it.
        background.invalidate(visit, background.SIGNALS_TOPIC)
    back = safe_return_url(visit.params.get("back"), visit.url("case", id=case_id))
    done = {"id": case_id, "casebook": visit.casebook_id, **action.target}
    done |= {"version": new_version} if is_own_change else {}
    confirmation = urlencode({"done": action.name} | {f"done.{param}": value for param, value in done.items()})
    return redirect(f"{back}{'&' if '?' in back else '?'}{confirmation}#done")


def _is_own_change(visit: Visit, name: str, version: str, has_written: bool) -> bool:
    """Whether this form brought the case to this version, now or when it was first sent."""
    form = digest(visit.casebook_id, name, list(visit.params.items()), dict(visit.form))
    with _versions_lock:
        if has_written:
            _versions_left.pop(form, None)
            _versions_left.get_or_make(form, lambda: version)
        return _versions_left.get(form) == version


def action_context(visit: Visit, back: str | None) -> dict[str, Any]:
    """The variables of templates/actions.html. `back` is where an action leads, if not to its case."""
    return {
        "back": back,
        "done": _confirmation(visit),
        "results": visit.book.results,
        "version_of": version_of,
        "unjudged_outcomes": unjudged_outcomes,
        "verdicts": [("", "Choose…"), ("yes", "Succeeded"), ("no", "Failed"), (_NOT_JUDGED, "Not judged")],
        "new_outcome": _NEW_OUTCOME,
    }


def _confirmation(visit: Visit) -> dict[str, Any] | None:
    """What the address says has just been done, with the parameters of its Undo."""
    action, params = ACTIONS.get(visit.params.get("done", "")), forms.filled_fields(visit.params, "done.")
    # The address may be loaded again after signing in to another tenant, where nothing was done.
    if (
        not action
        or params.get("casebook") != visit.casebook_id
        or "id" not in params
        or params["id"] not in visit.book
    ):
        return None
    is_own_change = "version" in params
    if is_own_change and params["version"] != _current_version(visit, params):
        # The address has been opened again, as by Back, after an Undo or another change.
        return None
    words = action.confirmation if is_own_change else "Nothing changed, since that had already been done to"
    return {
        "words": words.format(record=_name_record(visit, params)),
        "id": params["id"],
        "undo": action.undo if is_own_change else None,
        "undo_params": {name: params[name] for name in (*_TARGET_PARAMS, "version") if name in params},
        "position": params.get("position"),
    }


def _current_version(visit: Visit, params: dict[str, str]) -> str:
    entry = visit.book.get(params["id"])
    log = visit.book.feedback(params["id"]) if params.get("log") == _FEEDBACK else entry.outcomes
    return version_of(entry, _with_key(log, params.get("key")))


def _with_key(log: Iterable[Outcome | Feedback], key: str | None) -> Outcome | Feedback | None:
    return next((record for record in log if record.key == key), None)


def _name_record(visit: Visit, params: dict[str, str]) -> str:
    if params.get("log") == _FEEDBACK:
        return "feedback"
    outcomes = visit.book.get(params["id"]).outcomes
    agent = next((outcome.agent for outcome in outcomes if outcome.key == params.get("key")), None)
    return f"the outcome by {agent}" if agent else "an outcome"
