"""Which outcome a repeated run or a late verdict is about."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count

from caselore.cases.records import Outcome

_KEY = "attempt-"
_RAISED, _STOPPED = "Raised ", "Stopped by "
_NOTE_CHARS = 300


def failed(outcome: Outcome, error: BaseException) -> Outcome:
    said = traceback.format_exception_only(error)[0].strip()[:_NOTE_CHARS]
    return replace(outcome, success=False, note=_RAISED + said.encode(errors="replace").decode())


def stopped(outcome: Outcome, error: BaseException) -> Outcome:
    return replace(outcome, note=_STOPPED + type(error).__name__)


def is_stopped(outcome: Outcome) -> bool:
    return outcome.success is None and (outcome.note or "").startswith(_STOPPED)


def _of_attempts(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [each for each in outcomes if (each.key or "").startswith(_KEY)]


def of_run(new: Outcome, earlier: Iterable[Outcome], new_solution: bool) -> list[Outcome]:
    """What a run writes. It replaces its agent's last outcome, but never a verdict by the lack of one."""
    runs = _of_attempts(earlier)
    if last := next((each for each in reversed(runs) if each.agent == new.agent), None):
        crashed = (last.note or "").startswith(_RAISED)
        if new.success is not None or last.success is None or crashed:
            return [replace(new, key=last.key, results=new.results or ({} if crashed else last.results))]
        if not new_solution:
            return []
    taken = {each.key for each in runs}
    return [replace(new, key=next(key for number in count(1) if (key := f"{_KEY}{number}") not in taken))]


def completed(given: Outcome, stored: Callable[[], Iterable[Outcome]]) -> Outcome:
    """`given`, as a correction of the attempt's outcome that it judges, if there is one."""
    if not (given.success is not None if given.key is None else given.key.startswith(_KEY)):
        return given
    runs = _of_attempts(stored())
    if given.key is None:
        last = [each for each in runs if given.agent is None or each.agent in (None, given.agent)][-1:]
        # An equal verdict is the same message delivered again.
        meant = [each for each in last if each.success in (None, given.success)]
    else:
        meant = [each for each in runs if each.key == given.key]
    if not meant:
        return given
    (old,) = meant
    success = old.success if given.success is None else given.success
    return replace(
        given,
        success=success,
        key=old.key,
        agent=given.agent or old.agent,
        results={**old.results, **given.results},
        note=given.note or (old.note if success == old.success else None),
    )
