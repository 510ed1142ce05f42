"""One casebook inside a store, and the transactions that read and change it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from caselore.cases import times
from caselore.cases.errors import NotFoundError, StoreError, shown
from caselore.retain.settings import Settings
from caselore.retain.store import Row, Store, Transaction, among, first

# A key that no casebook has, nor the tokens, so that creating a casebook holds up no other's writer.
_CREATING = -2


@dataclass(slots=True)
class Session:
    """A transaction on one casebook. In a write, `seq` is that write's own number."""

    tx: Transaction
    book: int
    label: str
    settings: Settings
    seq: int
    stamp: int
    slots: int
    lines: int
    erased: int
    now: int = 0
    changed: bool = False

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Run `sql`, whose first placeholder is the casebook."""
        return list(self.tx.execute(sql, (self.book, *parameters)))

    def change(self, sql: str, *parameters: object) -> None:
        self.changed = True
        self.tx.execute(sql, parameters)

    def find(self, ids: list[str]) -> dict[str, int]:
        """The slots of those of `ids` that exist."""
        return dict(among(self.tx, "SELECT id, slot FROM cases WHERE book = ? AND id IN ({})", (self.book,), ids))

    def slot(self, case_id: str) -> int:
        if found := self.find([case_id]):
            return found[case_id]
        raise NotFoundError(f"{self.label} has no case {shown(case_id)}.")

    def descends_from(self, seq: int, stamp: int) -> bool:
        """Whether the write that an index last saw is part of this casebook's past."""
        if seq == self.seq:
            return stamp == self.stamp
        return self.rows("SELECT stamp FROM writes WHERE book = ? AND seq = ?", seq) == [(stamp,)]


class Book:
    """The stored side of a casebook. Making one creates it if it is new."""

    def __init__(self, store: Store, tenant: str, name: str) -> None:
        self.store = store
        self.label = f"Casebook {shown(name)}"
        self._settings = (-1, Settings())
        lookup = "SELECT book, uid FROM books WHERE tenant = ? AND name = ?"
        with store.read() as tx:
            row = first(tx.execute(lookup, (tenant, name)))
        if row is None:
            with store.write(_CREATING) as tx:
                row = first(tx.execute(lookup, (tenant, name))) or _create(tx, tenant, name)
        self.key: int = row[0]
        self.uid: str = row[1]

    def _session(self, tx: Transaction) -> Session:
        sql = "SELECT settings_stamp, seq, stamp, slots, lines, erased FROM books WHERE book = ? AND uid = ?"
        head = first(tx.execute(sql, (self.key, self.uid)))
        if head is None:
            raise StoreError(f"{self.label} is gone, because the database was restored or replaced. Open it again.")
        known = self._settings
        if known[0] != head[0]:
            ((body,),) = tx.execute("SELECT body FROM settings WHERE book = ?", (self.key,))
            known = self._settings = (head[0], Settings.decoded(body))
        return Session(tx, self.key, self.label, known[1], *head[1:])

    def is_gone(self) -> bool:
        """Whether a restore has replaced or removed this casebook."""
        with self.store.read() as tx:
            return not first(tx.execute("SELECT 1 FROM books WHERE book = ? AND uid = ?", (self.key, self.uid)))

    def reload(self) -> None:
        """Read the settings afresh, since a feature type may have been registered meanwhile."""
        self._settings = (-1, Settings())

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self.store.read() as tx:
            yield self._session(tx)

    @contextmanager
    def writing(self, wait: float | None = None) -> Iterator[Session]:
        """A write. It takes a sequence number only if it changes something that an index follows."""
        with self.store.write(self.key, wait) as tx:
            session = self._session(tx)
            before = session.settings
            session.seq, session.stamp, session.now = session.seq + 1, _stamp(), times.now()
            yield session
            if session.settings is not before and (body := session.settings.encoded()) != before.encoded():
                session.change("UPDATE settings SET body = ? WHERE book = ?", body, self.key)
                session.change("UPDATE books SET settings_stamp = ? WHERE book = ?", session.stamp, self.key)
            if session.changed:
                tx.execute(
                    "UPDATE books SET seq = ?, stamp = ?, slots = ?, lines = ?, erased = ? WHERE book = ?",
                    (session.seq, session.stamp, session.slots, session.lines, session.erased, self.key),
                )
                tx.execute("INSERT INTO writes VALUES (?, ?, ?)", (self.key, session.seq, session.stamp))


def names(store: Store, tenant: str) -> list[str]:
    with store.read() as tx:
        return sorted(name for (name,) in tx.execute("SELECT name FROM books WHERE tenant = ?", (tenant,)))


def _create(tx: Transaction, tenant: str, name: str) -> Row:
    ((key,),) = tx.execute("SELECT COALESCE(MAX(book), 0) + 1 FROM books")
    uid = os.urandom(16).hex()
    tx.execute("INSERT INTO books VALUES (?, ?, ?, ?, 0, 0, 0, 0, 0, 0)", (key, tenant, name, uid))
    tx.execute("INSERT INTO settings VALUES (?, ?)", (key, Settings().encoded()))
    tx.execute("INSERT INTO writes VALUES (?, 0, 0)", (key,))
    return key, uid


def _stamp() -> int:
    return int.from_bytes(os.urandom(7))
