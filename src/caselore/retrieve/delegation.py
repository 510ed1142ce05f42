"""Taking a query's problem scores from a text memory."""

import logging

import numpy as np

from caselore.cases.memory import TextMemory
from caselore.cases.schema import PROBLEM, Schema
from caselore.cases.wording import count
from caselore.retain.books import Book
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import dense
from caselore.retrieve.mirror import Mirror, excerpt
from caselore.retrieve.view import View

# More than are shown, since other features can lift a case whose text is not among the best.
_CANDIDATES = 200
_log = logging.getLogger("caselore")


class Delegation:
    """One casebook's text memory, if this process was given it."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._mirror: Mirror | None = None
        self._warned = False

    def adopt(self, schema: Schema) -> None:
        memory = schema.problem.memory
        if isinstance(memory, TextMemory) and (self._mirror is None or self._mirror.memory is not memory):
            self._mirror = Mirror(self._book, memory)

    def catch_up(self) -> int:
        return self._mirror.catch_up() if self._mirror else 0

    def rescore(self, view: View, k: int) -> None:
        """Replace the view's keyword scores for the problem, wherever the memory holds a row's text."""
        if view.schema.problem.memory is None or PROBLEM not in view.query.parts:
            return
        if (mirror := self._mirror) is None:
            if not self._warned:
                self._warned = True
                _log.warning("%s has a text memory. Until you pass it, keywords alone match.", self._book.label)
            view.caveats += ("The problem was matched by keywords alone, since this process lacks the text memory.",)
            return
        held = _held(mirror.mirrored, view)
        scores = _searched(mirror, view, held, max(k, _CANDIDATES))
        view.caveats += ("Approximate: the text memory scored only its best hits, so a closer case may be missing.",)
        if len(others := np.flatnonzero(view.visible & ~held)):
            scores[others] = view.scores[PROBLEM].at(others)
            view.caveats += (f"The text memory lacks the text of {count(len(others), 'case')}, so keywords stood in.",)
        view.scores[PROBLEM] = dense(scores)


def _held(mirrored: Array, view: View) -> Array:
    """The visible rows whose text is the one in the memory. With `as_of`, some have an earlier text."""
    slots = view.index.slots.data
    rows = np.flatnonzero(view.visible & (slots < len(mirrored)))
    held = np.zeros(len(slots), bool)
    held[rows] = mirrored[slots[rows], 0] == view.index.versions.data[rows]
    if len(rows := rows[~held[rows]]):
        held[rows] = mirrored[slots[rows], 1] == [digest(excerpt(body.get(PROBLEM))) for body in view.bodies(rows)]
    return held


def _searched(mirror: Mirror, view: View, held: Array, wanted: int) -> Array:
    """The memory knows no filters, so it is asked for more until enough of its hits are visible."""
    slots, text = view.index.slots.data, excerpt(view.query.parts[PROBLEM])
    by_slot = np.zeros(view.session.slots)
    limit, wanted = 2 * wanted, min(wanted, int(held.sum()))
    while wanted:
        with mirror.calling("search"):
            hits = [(str(id), float(score)) for id, score in mirror.memory.search(mirror.scope, text, limit)]
        scores = dict(sorted(hits, key=lambda hit: hit[1]))
        found = view.session.find(list(scores))
        by_slot[list(found.values())] = [scores[id] for id in found]
        if len(hits) < limit or np.isin(slots[held], list(found.values())).sum() >= wanted:
            break
        limit *= 8
    return np.where(held, np.nan_to_num(by_slot[slots], posinf=0).clip(0, 1), 0.0)
