"""Opening a database."""

import atexit
import os
import threading
from contextlib import suppress
from typing import Self

from caselore.casebook import Casebook
from caselore.cases import values
from caselore.cases.errors import InputError, StoreError, shown
from caselore.cases.schema import Schema
from caselore.retain import books, engines, schemas
from caselore.retain.store import Store
from caselore.retrieve import saving


def open(location: str | os.PathLike[str], *, tenant: str = "default", timeout: float = 120) -> "Lore":
    """Open a SQLite file, creating it if it is new, or ":memory:". A write waits `timeout` seconds for another.

    >>> with open(":memory:") as lore:
    ...     lore.casebook("jobs").retain({"id": "j1", "problem": "Leak under the sink"})
    'j1'
    """
    tenant = values.name(tenant, "tenant")
    return Lore(engines.connect(location, values.number(timeout, "timeout", 0, 86_400)), tenant)


class Lore:
    """One tenant's casebooks in one database. It may be shared between threads."""

    def __init__(self, store: Store, tenant: str) -> None:
        self.tenant = tenant
        self._store = store
        self._casebooks: dict[str, Casebook] = {}
        self._replacing = threading.Lock()
        atexit.register(self.close)

    def casebook(self, name: str, schema: Schema | None = None) -> Casebook:
        """The casebook of this name, created if it is new. One that was never given a schema infers its features."""
        name = values.name(name, "A casebook's name")
        if schema is not None and not isinstance(schema, Schema):
            raise InputError(f"schema must be a Schema, such as Schema({{...}}), not {shown(schema)}.")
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
        return self._casebooks.setdefault(name, Casebook(name, books.Book(self._store, self.tenant, name)))

    def _flush(self) -> None:
        for casebook in list(self._casebooks.values()):
            casebook._tracker.flush()

    def _forget_indexes(self, keys: list[int]) -> None:
        if folder := self._store.index_folder:
            try:
                for key in keys:
                    saving.discard(saving.path_in(folder, key))
            except OSError as error:
                raise StoreError(f"Restored, but old indexes remain in {folder}. Delete it. {error}") from error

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _release(casebook: Casebook) -> None:
    casebook._close()
    # Checked after the index is saved, so that whichever of this and a restore comes last removes the file.
    with suppress(StoreError):
        if casebook._book.is_gone():
            casebook._index.forget()
