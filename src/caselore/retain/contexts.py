"""Feedback whose context is the problem of the case that is its source, which is stored as a reference to that case.

An attempt rates each precedent that it was shown, so its text would otherwise be stored again for each.
"""

from collections.abc import Sequence

from caselore.cases import validation
from caselore.retain.books import Session
from caselore.retain.store import select_in

# The key, in a feedback's body, of the slot and version whose problem is its context.
_REFERENCE = "context_of"
_MARK = f'"{_REFERENCE}"'.encode()
# A shorter text is cheaper to repeat than to look up.
_MIN_CHARS = 100


def shorten(session: Session, body: bytes) -> bytes:
    """A feedback's body as it is stored."""
    feedback = validation.decode_json(body)
    if len(feedback.get("context", "")) >= _MIN_CHARS and "source" in feedback:
        sql = "SELECT slot, version, body FROM cases WHERE book = ? AND id = ?"
        for slot, version, case in session.rows(sql, feedback["source"]):
            if validation.decode_json(case).get("problem") == feedback["context"]:
                del feedback["context"]
                return validation.encode_json(feedback | {_REFERENCE: [slot, version]})
    return body


def expand(session: Session, bodies: Sequence[bytes]) -> list[bytes]:
    """The bodies that `shorten` was given. One whose source has been erased has no context."""
    decoded = {place: validation.decode_json(body) for place, body in enumerate(bodies) if _MARK in body}
    references = {place: tuple(content.pop(_REFERENCE)) for place, content in decoded.items() if _REFERENCE in content}
    problems, expanded = _problems(session, set(references.values())), list(bodies)
    for place, reference in references.items():
        context = {"context": problems[reference]} if reference in problems else {}
        expanded[place] = validation.encode_json(decoded[place] | context)
    return expanded


def _problems(session: Session, wanted: set[tuple[int, ...]]) -> dict[tuple[int, ...], str]:
    """The problem of each of these slots and versions that is still stored."""
    problems: dict[tuple[int, ...], str] = {}
    for table in ("cases", "history"):
        sql = f"SELECT slot, version, body FROM {table} WHERE book = ? AND slot IN ({{}})"
        slots = list({slot for slot, _ in wanted - problems.keys()})
        for slot, version, body in select_in(session.tx, sql, (session.book,), slots):
            if (slot, version) in wanted:
                problems[slot, version] = validation.decode_json(body)["problem"]
    return problems
