"""Keeping a text memory equal to a casebook's problem texts, and scoring problems with it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import StoreError, quote
from caselore.cases.features.text import TextMemory
from caselore.cases.format import pluralize
from caselore.cases.schema import PROBLEM, Schema
from caselore.retain import books, feed, forks
from caselore.retain.books import Book, CasebookGoneError, Session
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import dense_scores
from caselore.retrieve.view import View

# Embedding services refuse long texts.
_CHARS = 4000
# Past this many cases, one listing is cheaper than a look-up for each.
_LOOKUPS = 100
# A steady stream of writes must not keep a query waiting for ever.
_ROUNDS = 5
_RETRY_SECONDS = 60
_log = logging.getLogger("caselore")

# More than are shown, since other features can lift a case whose text is not among the best.
_CANDIDATES = 200


class _Change(NamedTuple):
    slot: int
    version: int
    text: str


class Mirror(forks.Locking):
    """Sends a casebook's problem texts to a text memory, and removes those that are gone.

    How far it has got is not stored, so a new process also repairs a memory that has lost texts.
    """

    def __init__(self, book: Book, memory: TextMemory) -> None:
        self.memory, self._book = memory, book
        # A digest, because memories trim, fold or refuse some characters of a name.
        self.scope = blake2b(validation.encode_json([book.tenant, book.name]), digest_size=16).hexdigest()
        # For each slot, the version that was mirrored and the digest of its text.
        self.mirrored: Array = np.full((0, 2), -1)
        self._reached: tuple[int, int] | None = None
        self._refused: dict[str, _Change] = {}
        self._retry_at = 0.0
        super().__init__()

    @contextmanager
    def failure_to(self, purpose: str) -> Iterator[None]:
        """Turn any exception from the memory into a `StoreError` that says what it failed to do."""
        try:
            yield
        except Exception as error:
            raise StoreError(
                f"{self._book.label}: its text memory failed to {purpose} ({type(error).__name__}: {error}). "
                "The cases are stored, and the memory catches up once it works again."
            ) from error

    def catch_up(self) -> int:
        """Send what has changed, and count the texts sent."""
        try:
            return self._catch_up()
        except CasebookGoneError:
            # This may have sent a text after the process that dropped the casebook had removed them all.
            self.drop()
            raise

    def drop(self) -> None:
        """Remove every text of a casebook that is gone, unless a new casebook of its name has taken them over."""
        with self._lock:
            held = self._list_texts(None)
            if self._book.name not in books.names(self._book.store, self._book.tenant):
                for id in held:
                    with self.failure_to(f"remove case {quote(id)}"):
                        self.memory.remove(self.scope, id)

    def _catch_up(self) -> int:
        sent = 0
        with self._lock:
            retry = bool(self._refused) and time.monotonic() >= self._retry_at
            # Looking again undoes anything stale that this sent while another process wrote.
            for _ in range(_ROUNDS):
                with self._book.reading() as session:
                    if (session.seq, session.stamp) == self._reached and not retry:
                        break
                    follows = self._reached is not None and session.descends_from(*self._reached)
                sent += self._send_changes(self._reached[0] if follows and self._reached else None, retry)
                retry = False
        return sent

    def _send_changes(self, after: int | None, retry: bool) -> int:
        """Send the changes since the write `after`, or with None compare everything. Returns how many were sent."""
        held = None
        if after is None:
            # Listed before the store is read, so that another process's new case is not taken for a stray.
            held, self.mirrored, self._refused = self._list_texts(None), self.mirrored[:0], {}
        with self._book.reading() as session:
            mirrored = np.pad(self.mirrored, ((0, session.slots - len(self.mirrored)), (0, 0)), constant_values=-1)
            changes, reached = _changes(session, after or 0, mirrored), (session.seq, session.stamp)
            erased = feed.erased_ids(session, after or 0)
        refused = {id: self._refused[id] for id in self._refused.keys() - changes.keys() - set(erased)}
        if retry:
            changes, refused = refused | changes, {}
        wanted = dict.fromkeys(erased if held is None else held, "") | {id: new.text for id, new in changes.items()}
        if held is None:
            held = self._list_texts(list(wanted) if len(wanted) <= _LOOKUPS else None) if wanted else {}
        # Removals come first, so that an embedder that is down cannot hold up an erase.
        for id in [id for id, text in wanted.items() if not text and id in held]:
            with self.failure_to(f"remove case {quote(id)}"):
                self.memory.remove(self.scope, id)
        missing = {id: text for id, text in wanted.items() if text and held.get(id) != text}
        failed = {id: changes[id] for id, text in missing.items() if not self._put(id, text, replaces=id in held)}
        for id, change in changes.items():
            mirrored[change.slot] = -1 if id in failed else (change.version, digest(change.text))
        self.mirrored, self._reached, self._refused = mirrored, reached, refused | failed
        if failed:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        return len(missing) - len(failed)

    def _put(self, id: str, text: str, *, replaces: bool) -> bool:
        """False if the memory refuses this text but otherwise works."""
        with self.failure_to(f"take case {quote(id)}"):
            try:
                self.memory.put(self.scope, id, text)
            except Exception as error:
                # In an outage this raises too.
                self.memory.search(self.scope, "test", 1)
                if replaces:
                    self.memory.remove(self.scope, id)
                _log.warning("%s: its text memory refused case %s (%r).", self._book.label, quote(id), error)
                return False
        return True

    def _list_texts(self, ids: list[str] | None) -> dict[str, Any]:
        with self.failure_to("list its texts"):
            return dict(self.memory.texts(self.scope, ids))


class TextMemoryScorer:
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

    def is_missing(self) -> bool:
        """Whether the casebook has a text memory that this process was not given."""
        with self._book.reading() as session:
            return self._mirror is None and session.settings.schema.problem.memory is not None

    def drop(self) -> None:
        if self._mirror:
            self._mirror.drop()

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
        held = _mirrored_rows(mirror.mirrored, view)
        scores = _search(mirror, view, held, max(k, _CANDIDATES))
        view.caveats += ("Approximate: the text memory scored only its best hits, so a closer case may be missing.",)
        if len(others := np.flatnonzero(view.visible & ~held)):
            scores[others] = view.scores[PROBLEM].at(others)
            view.caveats += (
                f"The text memory lacks the text of {pluralize(len(others), 'case')}, so keywords stood in.",
            )
        view.scores[PROBLEM] = dense_scores(scores)


def excerpt(text: str | None) -> str:
    """What a memory gets of a text."""
    return (text or "").strip()[:_CHARS]


def _changes(session: Session, after: int, mirrored: Array) -> dict[str, _Change]:
    return {
        row.id: _Change(row.slot, row.version, excerpt(validation.decode_json(row.body).get(PROBLEM)))
        for batch in feed.current_versions(session, after)
        for row in batch
        # An outcome marks its case too, but makes no new version.
        if mirrored[row.slot, 0] != row.version
    }


def _mirrored_rows(mirrored: Array, view: View) -> Array:
    """The visible rows whose text is the one in the memory. With `as_of`, some have an earlier text."""
    slots = view.index.slots.data
    rows = np.flatnonzero(view.visible & (slots < len(mirrored)))
    held = np.zeros(len(slots), bool)
    held[rows] = mirrored[slots[rows], 0] == view.index.versions.data[rows]
    if len(rows := rows[~held[rows]]):
        held[rows] = mirrored[slots[rows], 1] == [digest(excerpt(body.get(PROBLEM))) for body in view.bodies(rows)]
    return held


def _search(mirror: Mirror, view: View, held: Array, wanted: int) -> Array:
    """Each row's score. The memory knows no filters, so it is asked for more until enough hits are visible."""
    slots, text = view.index.slots.data, excerpt(view.query.parts[PROBLEM])
    by_slot = np.zeros(view.session.slots)
    limit, wanted = 2 * wanted, min(wanted, int(held.sum()))
    while wanted:
        with mirror.failure_to("search"):
            hits = [(str(id), float(score)) for id, score in mirror.memory.search(mirror.scope, text, limit)]
        scores = dict(sorted(hits, key=lambda hit: hit[1]))
        found = view.session.find(list(scores))
        by_slot[list(found.values())] = [scores[id] for id in found]
        if len(hits) < limit or np.isin(slots[held], list(found.values())).sum() >= wanted:
            break
        limit *= 8
    return np.where(held, np.nan_to_num(by_slot[slots], posinf=0).clip(0, 1), 0.0)
