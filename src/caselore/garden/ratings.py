"""Ratings of notes: recording one for a work item, reading recent failures, and carrying them over to a new id."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from caselore import Case, Casebook, Entry, Feedback, InputError
from caselore.cases.errors import quote
from caselore.cases.records import PASS_MARK, Value
from caselore.garden.manifest import content_digest

# The key of an issue in Jira, Linear and the like.
TRACKER_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,49}-[0-9]{1,19}")
_MAX_WORK_ITEM_CHARS = 400
# A failure is recent while it is among this many of a note's latest ratings.
RECENT_RATINGS = 10


@dataclass(frozen=True, kw_only=True, slots=True)
class Failure(Value):
    """A time that a note did not help.

    Attributes:
        reason: What was wrong, if the rating said.
        context: The problem that the note was tried on.
        work_item: The issue or ticket that it was tried for.
        at: When it was rated.
        outdated: Whether the note's body has been edited since.
    """

    reason: str | None
    context: str | None
    work_item: str | None
    at: datetime | None
    outdated: bool


def work_item_name(work_item: object) -> str:
    """A work item in the one spelling that is stored, in which a tracker's key is in capitals."""
    if type(work_item) not in (str, int) or not 0 < len(name := str(work_item).strip()) <= _MAX_WORK_ITEM_CHARS:
        raise InputError(f'A work item is a short name such as "ENG-12" or "acme/api#12", not {quote(work_item)}.')
    return name.upper() if TRACKER_KEY.fullmatch(name) else name


def rate(
    book: Casebook,
    entry_id: str,
    helped: bool | float,
    *,
    work_item: str | None,
    context: str | None,
    reason: str | None,
    retrieval: str | None = None,
) -> Entry:
    """Record a rating, replacing any other for the same work item, or else the same retrieval or context."""
    occasion = retrieval or context
    key = work_item or (content_digest(str(occasion).encode(errors="replace")) if occasion else None)
    entry = book.record_feedback(
        entry_id, helped, context=context or None, retrieval=retrieval, source=work_item, note=reason or None, key=key
    )
    if work_item and has_rating(book, entry_id, label_key(work_item)):
        return book.retract(entry_id, label_key(work_item))
    return entry


def label_key(work_item: str) -> str:
    """The key of a relevance label, which a rating for the same work item replaces."""
    return f"{work_item} label"


def has_rating(book: Casebook, entry_id: str, key: str) -> bool:
    return any(feedback.key == key for feedback in book.feedback(entry_id))


def recent_failures(book: Casebook, entry: Entry) -> list[Failure]:
    """The failures among an entry's latest ratings, the newest first."""
    latest = book.feedback(str(entry.case.id))[-RECENT_RATINGS:] if entry.feedback_count else []
    return [
        Failure(
            reason=rating.note,
            context=rating.context,
            work_item=rating.source,
            at=rating.at,
            outdated=_is_outdated(rating, entry),
        )
        for rating in reversed(latest)
        if rating.helped < PASS_MARK
    ]


def copy_ratings(book: Casebook, old_id: str, new_id: str) -> None:
    """Give a note's ratings to its new id, each with the text that it was about. Doing it twice adds nothing."""
    old, ratings = book.get(old_id), book.feedback(old_id)
    earlier = [rating for rating in ratings if _is_outdated(rating, old)]
    current = [rating for rating in ratings if not _is_outdated(rating, old)]
    for group, edition in ((earlier, "earlier"), (current, old.case.meta.get("_edition"))):
        if group:
            case = replace(old.case, id=new_id, meta={**old.case.meta, "_edition": edition})
            copies = [replace(rating, revision=None, retrieval=None).to_dict() for rating in group]
            book.retain_many([mark_rewrite(book, case).to_dict() | {"feedback": copies}], embed=False)


def mark_rewrite(book: Casebook, case: Case) -> Case:
    """A case that is about to be stored, marked with the last revision that had another body."""
    if case.id not in book:
        return _with_rewritten_after(case, 0)
    stored = book.get(str(case.id))
    is_rewritten = stored.case.meta.get("_edition") != case.meta["_edition"]
    return _with_rewritten_after(case, stored.revision if is_rewritten else _rewritten_after(stored.case))


def _with_rewritten_after(case: Case, revision: int) -> Case:
    if revision == _rewritten_after(case):
        return case
    return replace(case, meta={**case.meta, "_garden": {**case.meta["_garden"], "rewritten_after": revision}})


def _rewritten_after(case: Case) -> int:
    return int(case.meta.get("_garden", {}).get("rewritten_after", 0))


def _is_outdated(rating: Feedback, entry: Entry) -> bool:
    return (rating.revision or entry.revision) <= _rewritten_after(entry.case)
