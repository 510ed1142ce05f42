"""Stored embeddings, found by a digest of their text, so that an edit elsewhere in a case costs no new ones."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caselore.retain.books import Session
from caselore.retain.store import select_in

# The slot under which a model's fingerprint is stored.
MODEL = -1


def digest(text: str | bytes) -> int:
    """Identifies a text. It is never 0, which stands for no text."""
    return int.from_bytes(blake2b(text.encode() if isinstance(text, str) else text, digest_size=7).digest()) + 1


def decode(body: bytes) -> NDArray[np.float32]:
    return np.frombuffer(body, "<f2").astype(np.float32)


def model(session: Session, part: str) -> NDArray[np.float32] | None:
    """The fingerprint of the model behind this part's vectors: its embedding of a fixed text."""
    rows = session.rows("SELECT body FROM vectors WHERE book = ? AND slot = ? AND part = ?", MODEL, part)
    return decode(rows[0][0]) if rows else None


def replace_model(session: Session, part: str, fingerprint: NDArray[Any]) -> None:
    """Discard this part's vectors, and record the model that will make the new ones."""
    session.change("DELETE FROM vectors WHERE book = ? AND part = ?", session.book, part)
    session.change(
        "INSERT INTO vectors VALUES (?, ?, ?, 0, ?, ?)", session.book, MODEL, part, session.seq, _encoded(fingerprint)
    )


def stored_keys(session: Session, part: str, slots: Sequence[int]) -> set[tuple[int, ...]]:
    """The pairs of slot and digest that these cases have vectors for."""
    sql = "SELECT slot, digest FROM vectors WHERE book = ? AND part = ? AND slot IN ({})"
    return set(select_in(session.tx, sql, (session.book, part), slots))


def add(session: Session, part: str, rows: Sequence[tuple[int, int, NDArray[Any]]]) -> None:
    """Store rows of slot, digest and vectors, except for a case that has been erased meanwhile."""
    session.changed = True
    session.tx.executemany(
        "INSERT INTO vectors SELECT book, slot, ?, ?, ?, ? FROM cases WHERE book = ? AND slot = ? "
        "ON CONFLICT (book, slot, part, digest) DO NOTHING",
        [(part, key, session.seq, _encoded(embedding), session.book, slot) for slot, key, embedding in rows],
    )


def _encoded(embedding: NDArray[Any]) -> bytes:
    return embedding.astype("<f2").tobytes()
