"""Opening a database, and one tenant's casebooks in it."""

import atexit
import os
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from caselore.casebook import Casebook
from caselore.cases import validation
from caselore.cases.errors import InputError, StoreError, needs_extra, quote
from caselore.cases.schema import Schema
from caselore.retain import books, postgres_url, retrieval_log, schemas
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store
from caselore.retrieve import index_file

_KINDS = 'the path of a file, ":memory:", or a postgresql:// URL as a string'


def connect(location: str | os.PathLike[str], timeout: float) -> Store:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The database must be {_KINDS}, not {type(location).__name__}.")
    target = os.fspath(location)
    if target.startswith(postgres_url.SCHEMES):
        return _postgres(postgres_url.parse(target), timeout)
    # A URL that has been through pathlib has lost a slash, and would become a folder named after its password.
    if not target or "\0" in target or "://" in target or target.startswith(("postgresql:", "postgres:")):
        raise InputError(f"The database must be {_KINDS}.")
    return SQLiteStore(target, timeout)


def _postgres(where: postgres_url.Address, timeout: float) -> Store:
    try:
        from caselore.retain.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(f"{needs_extra('PostgreSQL', 'postgres')}. {error}.") from error
    return PostgresStore(where, timeout)


if TYPE_CHECKING:
    from caselore.retrieve.qdrant import Connection


def open(
    location: str | os.PathLike[str], *, tenant: str = "default", timeout: float = 120, index: str | None = None
) -> "Lore":
    """Open the path of a SQLite file, ":memory:", or a "postgresql://…" URL. A new file or schema is created.

    A write waits `timeout` seconds for another. `index` is a Qdrant to search through: an "http://…" or "https://…"
    URL, or "qdrant-local:FOLDER".

    >>> with open(":memory:") as lore:
    ...     lore.casebook("jobs").retain({"id": "j1", "problem": "Leak under the sink"})
    'j1'
    """
    tenant, timeout = validation.name(tenant, "tenant"), validation.number(timeout, "timeout", 0, 86_400)
    qdrant = None if index is None else _qdrant(index)
    try:
        return Lore(connect(location, timeout), tenant, qdrant)
    except BaseException:
        if qdrant:
            qdrant.close()
        raise


def _qdrant(url: str) -> "Connection":
    if not isinstance(url, str):
        raise InputError(f'index must be a URL, such as "http://localhost:6333", not a {type(url).__name__}.')
    try:
        from caselore.retrieve.qdrant import Connection
    except ImportError as error:
        raise InputError(needs_extra("An index URL", "qdrant")) from error
    return Connection(url)


class Lore:
    """One tenant's casebooks in one database. It may be shared between threads."""

    def __init__(self, store: Store, tenant: str, qdrant: "Connection | None" = None) -> None:
        self.tenant = tenant
        self._store, self._qdrant = store, qdrant
        self._uids: set[str] = set()
        self._casebooks: dict[str, Casebook] = {}
        self._replacing = threading.Lock()
        atexit.register(self.close)

    def casebook(self, name: str, schema: Schema | None = None) -> Casebook:
        """The casebook of this name, created if it is new. One that was never given a schema infers its features."""
        name = validation.name(name, "A casebook's name")
        if schema is not None and not isinstance(schema, Schema):
            raise InputError(f"schema must be a Schema, such as Schema({{...}}), not {quote(schema)}.")
        casebook = self._opened(name)
        book = casebook._book
        if schema is not None:
            book.reload()
            with book.reading() as session:
                stored = session.settings
            if not stored.declared or stored.with_schema(schema).encoded() != stored.encoded():
                with book.writing() as session:
                    schemas.declare(session, schema)
            casebook._adopt(schema)
        return casebook

    def _opened(self, name: str) -> Casebook:
        if (known := self._casebooks.get(name)) is not None:
            if not known._book.is_gone():
                return known
            with self._replacing:
                if self._casebooks.get(name) is known:
                    del self._casebooks[name]
            _release(known)
        # No lock: creating a casebook may wait for a writer, and opening another must not wait with it.
        book = books.Book(self._store, self.tenant, name)
        if self._qdrant is None:
            return self._casebooks.setdefault(name, Casebook(name, book))
        from caselore.retrieve.qdrant import QdrantIndex

        return self._casebooks.setdefault(name, Casebook(name, book, partial(QdrantIndex, self._qdrant)))

    def _stored_uids(self) -> set[str]:
        """What names this tenant's collections in Qdrant."""
        if self._qdrant is None:
            return set()
        with self._store.read() as tx:
            return {uid for (uid,) in tx.execute("SELECT uid FROM books WHERE tenant = ?", (self.tenant,))}

    def _flush(self) -> None:
        """Prepare for a snapshot or a restore. After a restore, the store no longer says which casebooks it had."""
        self._uids = self._stored_uids()
        for casebook in list(self._casebooks.values()):
            casebook._tracker.flush()

    def _forget_indexes(self, keys: list[int]) -> None:
        if folder := self._store.index_folder:
            try:
                for key in keys:
                    index_file.discard(index_file.path_in(folder, key))
            except OSError as error:
                raise StoreError(f"Restored, but old indexes remain in {folder}. Delete it. {error}") from error
        if self._qdrant:
            from caselore.retrieve.qdrant import QdrantIndex

            gone = sorted(self._uids - self._stored_uids())
            try:
                for uid in gone:
                    QdrantIndex.drop(self._qdrant, uid)
            except StoreError as error:
                names = ", ".join(f"caselore-{uid}" for uid in gone)
                raise StoreError(f"Restored, but old collections remain. Delete {names}. {error}") from error

    def casebooks(self) -> list[str]:
        """The names of this tenant's casebooks."""
        return books.names(self._store, self.tenant)

    def close(self) -> None:
        """Flush the retrieval log and save the indexes. A program that forgets to has it done as it exits."""
        atexit.unregister(self.close)
        try:
            while self._casebooks:
                _release(self._casebooks.popitem()[1])
        finally:
            self._store.close()
            if self._qdrant:
                self._qdrant.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def store_of(lore: Lore) -> Store:
    return lore._store


def qdrant_of(lore: Lore) -> "Connection | None":
    return lore._qdrant


def book_of(casebook: Casebook) -> books.Book:
    return casebook._book


def existing(lore: Lore, name: str) -> Casebook | None:
    """The casebook of this name, without creating it."""
    name = validation.name(name, "A casebook's name")
    # One that is open already is checked with one query, where listing and opening take two.
    if (known := lore._casebooks.get(name)) is not None and not known._book.is_gone():
        return known
    return lore.casebook(name) if name in lore.casebooks() else None


def decisions(
    casebook: Casebook, most: int, kind: str | None, before: str | None
) -> list[retrieval_log.DecisionSummary]:
    """The latest lines of the retrieval log, with those that this process had yet to write."""
    casebook._tracker.flush()
    return retrieval_log.latest(casebook._book, most, kind, before)


def _release(casebook: Casebook) -> None:
    casebook._close()
    # Checked after the index is saved, so that whichever of this and a restore comes last removes the file.
    with suppress(StoreError):
        if casebook._book.is_gone():
            casebook._index.forget()
