"""Removing from the retrieval log the answers that repeat something of an erased case.

An answer can hold a case's solution, steps or numbers, and a note can quote a value of any case. So an answer goes if
an erased case is among its precedents, if its query was erased, or if it holds a text that only erased cases had.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from caselore.cases import validation
from caselore.retain import answer_rows
from caselore.retain.books import Session
from caselore.retain.store import select_in

# The key, in a logged decision, of the answer and its notes as JSON text. Nothing else there holds a case's content.
CONTENT = "content"
_TABLES_WITH_TEXT = ("cases", "history", "outcomes")
# A note cuts a long value short, so a value is recognised by how it starts.
_PREFIX_CHARS = 24
_WORD = re.compile(r"\w+")


def texts_of_cases(session: Session, slots: Collection[int]) -> set[str]:
    """Every text in these cases, their earlier revisions and their outcomes."""
    texts = set[str]()
    for table in _TABLES_WITH_TEXT:
        sql = f"SELECT body FROM {table} WHERE book = ? AND slot IN ({{}})"
        for (body,) in select_in(session.tx, sql, (session.book,), list(slots)):
            texts.update(_texts(validation.decode_json(body)))
    return texts


def forget(session: Session, erased: dict[str, int], texts: set[str]) -> None:
    """Remove the answers that these cases show through. Call it once the cases and their queries are deleted.

    Args:
        session: The write that erases them.
        erased: Their slots, by id.
        texts: What `texts_of_cases` gave for them beforehand.
    """
    slots, finder = set(erased.values()), _Finder(texts)
    # By decision: what it becomes if it must go, and the erased cases' texts in it.
    doomed: dict[str, dict[str, Any]] = {}
    quoting: dict[str, tuple[dict[str, Any], set[str]]] = {}
    sql = (
        f"SELECT r.id, q.id, {answer_rows.COLUMNS} FROM retrievals r {answer_rows.JOIN} "
        "LEFT JOIN queries q ON q.book = r.book AND q.id = r.query WHERE r.book = ?"
    )
    for decision_id, query_id, head, tail in session.tx.stream(sql, (session.book,)):
        if CONTENT not in (answer := _readable(head, tail)):
            continue
        held = set(_texts(validation.decode_json(answer[CONTENT].encode())))
        is_cited = any(case[0] in slots for case in answer["cases"]) or not held.isdisjoint(erased)
        if query_id is None or is_cited:
            doomed[decision_id] = without_content(answer)
        elif found := finder.find(held):
            quoting[decision_id] = without_content(answer), found
    gone = _held_by_no_case(session, {text for _, found in quoting.values() for text in found})
    doomed |= {decision_id: answer for decision_id, (answer, found) in quoting.items() if not found.isdisjoint(gone)}
    answer_rows.replace(session.tx, session.book, doomed)


def without_content(answer: dict[str, Any]) -> dict[str, Any]:
    """A logged answer with its content, if it had any, marked as erased."""
    return {**answer, CONTENT: "null"} if CONTENT in answer else answer


class _Finder:
    """Finds which of many texts an answer holds, whole or quoted in a sentence."""

    def __init__(self, texts: set[str]) -> None:
        self._texts = texts
        self._by_first_word = defaultdict[str, list[str]](list)
        for text in texts:
            if word := _WORD.search(text[:_PREFIX_CHARS]):
                self._by_first_word[word[0]].append(text)

    def find(self, held: set[str]) -> set[str]:
        prose = "\n".join(text for text in held if " " in text)
        words = {word[:_PREFIX_CHARS] for word in _WORD.findall(prose)}
        candidates = (text for word in words for text in self._by_first_word.get(word, ()))
        return (held & self._texts) | {text for text in candidates if _is_quoted(text[:_PREFIX_CHARS], prose)}


def _is_quoted(text: str, prose: str) -> bool:
    return text in prose or repr(text)[1:-1] in prose


def _held_by_no_case(session: Session, texts: set[str]) -> set[str]:
    for table in _TABLES_WITH_TEXT if texts else ():
        for (body,) in session.tx.stream(f"SELECT body FROM {table} WHERE book = ?", (session.book,)):
            if texts:
                texts.difference_update(_texts(validation.decode_json(body)))
    return texts


def _readable(head: bytes, tail: bytes | None) -> dict[str, Any]:
    """A damaged entry, which `caselore check` reports, must not stop an erasure."""
    try:
        return answer_rows.decode(head, tail)
    except Exception:
        return {}


def _texts(value: Any) -> Iterator[str]:
    """The texts in a JSON value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
