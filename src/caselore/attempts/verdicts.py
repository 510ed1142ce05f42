"""Which outcome a repeated run or a late verdict is about."""

import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from caselore.cases.errors import InputError, shown
from caselore.cases.records import Outcome
from caselore.cases.wording import encodable

# The keys and the notes' openings are stored format.
_KEY = re.compile(r"attempt-([0-9]+)")
_RAISED, _STOPPED = "Raised ", "Stopped by "
_NOTE_CHARS = 300


def failed(outcome: Outcome, error: BaseException) -> Outcome:
    said = traceback.format_exception_only(error)[0].strip()[:_NOTE_CHARS]
    return replace(outcome, success=False, note=_RAISED + encodable(said))


def stopped(outcome: Outcome, error: BaseException) -> Outcome:
    return replace(outcome, note=_STOPPED + type(error).__name__)


def is_cut_short(outcome: Outcome) -> bool:
    return (outcome.note or "").startswith((_RAISED, _STOPPED))


def _runs(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [each for each in outcomes if _KEY.fullmatch(each.key or "")]


def numbered(new: Outcome, earlier: Iterable[Outcome]) -> Outcome:
    """Under a key that no earlier run had, so that a late verdict on one of them cannot land on it."""
    numbers = (int(found[1]) for each in earlier if (found := _KEY.fullmatch(each.key or "")))
    return replace(new, key=f"attempt-{max(numbers, default=0) + 1}")


def of_same_work(new: Outcome, earlier: Sequence[Outcome]) -> list[Outcome]:
    """What a run that repeats the stored work writes. It replaces its agent's outcome, but no verdict by none."""
    last = next((each for each in reversed(_runs(earlier)) if each.agent == new.agent), None)
    if last is None:
        return [numbered(new, earlier)]
    if is_cut_short(last):
        return [replace(new, key=last.key)]
    if new.success is None and last.success is not None:
        return []
    return [replace(new, key=last.key, results=new.results or last.results)]


def completed(given: Outcome, stored: Callable[[], Iterable[Outcome]]) -> Outcome:
    """`given`, as a correction of the attempt's outcome that it judges, if there is one."""
    if not (given.success is not None if given.key is None else _KEY.fullmatch(given.key)):
        return given
    runs = _runs(stored())
    if given.key is None:
        meant = [each for each in runs if given.agent is None or each.agent in (None, given.agent)]
    elif not (meant := [each for each in runs if each.key == given.key]) and runs:
        raise InputError(
            f"This case holds no run {shown(given.key)}: a later run may have replaced its solution. "
            f"To judge the stored solution, give the key {shown(runs[-1].key)}."
        )
    if not meant:
        return given
    old = meant[-1]
    success = old.success if given.success is None else given.success
    return replace(
        given,
        success=success,
        key=old.key,
        agent=given.agent or old.agent,
        results={**old.results, **given.results},
        note=given.note or (old.note if success == old.success else None),
    )
