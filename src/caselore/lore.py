"""Opening a database, and one tenant's casebooks in it."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from caselore.casebook import Casebook
from caselore.cases import validation
from caselore.cases.errors import InputError, NotFoundError, StoreError, did_you_mean, quote, requires_extra
from caselore.cases.schema import Schema
from caselore.retain import books, cases, postgres_url
from caselore.retain.books import Book
from caselore.retain.log_buffer import LogBuffer
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store
from caselore.retrieve import index_file
from caselore.retrieve.index import Index, LocalIndex

if TYPE_CHECKING:
    from caselore.retrieve.qdrant import Connection

_LOCATIONS = 'the path of a file, ":memory:", or a postgresql:// or https:// URL as a string'
# How long the garbage collector waits for an unclosed casebook's log and index to be written. The work then goes on.
_COLLECT_SECONDS = 2
_log = logging.getLogger("caselore")


def open(
    location: str | os.PathLike[str],
    *,
    tenant: str = "default",
    timeout: float = 120,
    index: str | None = None,
    token: str | None = None,
) -> "Lore":
    """Open a database, creating its file or schema if it is new.

    Args:
        location: The path of a SQLite file, ":memory:", a "postgresql://…" URL, or the "https://…" or "http://…"
            URL of a `caselore serve`.
        tenant: Whose casebooks to use. Tenants share a database and see nothing of each other. On a server, the
            token chooses the tenant.
        timeout: How many seconds a write waits for another to finish. A call to a server is tried again for this
            long while the server is busy or restarting.
        index: A Qdrant to search through in place of the local index: an "http://…" or "https://…" URL, or
            "qdrant-local:FOLDER".
        token: A server's token, from `caselore token create`. The default is the environment's CASELORE_TOKEN.

    Returns:
        The tenant's casebooks. Use it in a `with` block, or call `close`.

    Raises:
        InputError: An argument is not acceptable.
        StoreError: The database cannot be opened, or was written by another program or a newer caselore.

    Examples:
        >>> with open(":memory:") as lore:
        ...     lore.casebook("jobs").retain({"id": "j1", "problem": "Leak under the sink"})
        'j1'
    """
    tenant = validation.name(tenant, "tenant")
    timeout = validation.number(timeout, "timeout", 0, 86_400)
    if is_server_url(location):
        return _connect_server(str(location), tenant, timeout, index, token)
    if token is not None:
        raise InputError('A token is for a server, so the location must start with "https://" or "http://".')
    qdrant = None if index is None else _connect_qdrant(index)
    try:
        return Lore(_connect_store(location, timeout), tenant, qdrant)
    except BaseException:
        if qdrant:
            qdrant.close()
        raise


class Lore:
    """One tenant's casebooks in one database. Get one from `caselore.open`. It may be shared between threads.

    Attributes:
        tenant: Whose casebooks these are.
    """

    def __init__(self, store: Store, tenant: str, qdrant: "Connection | None" = None) -> None:
        self.tenant = tenant
        self._store, self._qdrant = store, qdrant
        self._casebooks: dict[str, _OpenCasebook] = {}
        self._forgetting = threading.Lock()
        # Told of each casebook that is asked for.
        self._on_use: Callable[[Lore, Casebook], None] | None = None

    def casebook(self, name: str, schema: Schema | None = None) -> Casebook:
        """Open a casebook, creating it if it is new.

        Args:
            name: The casebook's name.
            schema: Its features, and how each is compared. This is stored, so later calls may leave it out unless it
                holds an embedding function or a text memory. A casebook that never had one infers its features.

        Returns:
            The casebook. It stays usable until this `Lore` is closed.

        Raises:
            InputError: The name is not acceptable, or the schema changes the type of a declared feature.
        """
        name = validation.name(name, "A casebook's name")
        if schema is not None and not isinstance(schema, Schema):
            raise InputError(f"schema must be a Schema, such as Schema({{...}}), not {quote(schema)}.")
        casebook = self._open(name, create=True)
        if schema is not None:
            cases.declare_schema_if_changed(casebook._book, schema)
            casebook._adopt(schema)
        return casebook

    def casebooks(self) -> list[str]:
        """List this tenant's casebooks.

        Returns:
            Their names, in alphabetical order.
        """
        return books.names(self._store, self.tenant)

    def drop(self, name: str) -> None:
        """Remove a casebook for good, with its logs, its saved index and its Qdrant collection.

        If the casebook has a text memory, first open it with the schema that holds the memory, so that its texts are
        removed too. Wherever the casebook is still open, in any process, it raises `StoreError` from then on.

        Snapshots are not changed. A SQLite file is rewritten to leave no trace, but PostgreSQL may keep the bytes
        until it reuses the space, and in its write-ahead log, standbys and backups.

        Args:
            name: The casebook's name, which is then free for a new one.

        Raises:
            NotFoundError: There is no such casebook.
            StoreError: The database, Qdrant or the text memory failed. The message says what remains.
        """
        casebook = self._open(validation.name(name, "A casebook's name"), create=False)
        book, misses_memory = casebook._book, casebook._memory.is_missing()
        # Only the casebook knows its collection's name, so while Qdrant is down the casebook has to stay.
        casebook._index.drop()
        book.drop()
        self._close_gone(casebook)
        try:
            try:
                # Again, since a query may have saved or rebuilt the index meanwhile.
                casebook._index.drop()
            finally:
                self._store.scrub()
        except StoreError as error:
            way_out = "Create a casebook and drop it to rewrite them."
            raise StoreError(f"Dropped, but traces remain in the files. {way_out} {error}") from error
        way_out = "Open a casebook of that name with the memory, and drop it."
        try:
            casebook._memory.drop()
        except StoreError as error:
            raise StoreError(f"Dropped, but the text memory may still hold its texts. {way_out} {error}") from error
        if misses_memory:
            _log.warning("%s was dropped without its text memory, which keeps its texts. %s", book.label, way_out)

    def close(self) -> None:
        """Flush the retrieval log, save the indexes and close the connections.

        A program that does not call this has it done once nothing refers to the `Lore` or its casebooks, or at exit.
        """
        try:
            self._close_casebooks()
        finally:
            self._store.close()
            if self._qdrant:
                self._qdrant.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, name: str, *, create: bool) -> Casebook:
        casebook = self._find_or_open(name, create=create)
        if self._on_use:
            self._on_use(self, casebook)
        return casebook

    def _find_or_open(self, name: str, *, create: bool) -> Casebook:
        if (known := self._casebooks.get(name)) is not None:
            if not known.casebook._book.is_gone():
                return known.casebook
            self._close_gone(known.casebook)
        # No lock: creating a casebook may wait for a writer, and opening another must not wait with it.
        try:
            book = Book(self._store, self.tenant, name, create=create)
        except NotFoundError as error:
            raise NotFoundError(f"{error} {did_you_mean(name, self.casebooks())}") from None
        opened = _OpenCasebook(Casebook(name, book, self._index_factory()))
        return self._casebooks.setdefault(name, opened).casebook

    def _index_factory(self) -> Callable[..., Index]:
        if self._qdrant is None:
            return LocalIndex
        from caselore.retrieve.qdrant import QdrantIndex

        return partial(QdrantIndex, self._qdrant)

    def _forget(self, casebook: Casebook) -> "_OpenCasebook | None":
        """Stop holding a casebook, and give its entry unless another thread has already taken that."""
        with self._forgetting:
            known = self._casebooks.get(casebook.name)
            return self._casebooks.pop(casebook.name, None) if known and known.casebook is casebook else None

    def _close_gone(self, casebook: Casebook) -> None:
        if opened := self._forget(casebook):
            opened.close()

    def _close_casebooks(self) -> None:
        while self._casebooks:
            self._casebooks.popitem()[1].close()

    def _flush(self) -> None:
        """Write the retrievals that are still buffered."""
        for opened in list(self._casebooks.values()):
            opened.casebook._log_buffer.flush()

    def _drop_indexes(self, replaced: Sequence[books.Identity]) -> None:
        """Remove the indexes of the casebooks that a restore has replaced."""
        if folder := self._store.index_folder:
            try:
                for book in replaced:
                    index_file.discard(index_file.path_in(folder, book.key))
            except OSError as error:
                raise StoreError(f"Restored, but old indexes remain in {folder}. Delete it. {error}") from error
        if self._qdrant:
            try:
                self._qdrant.drop_collections([book.uid for book in replaced])
            except StoreError as error:
                raise StoreError(f"Restored, but old collections remain. {error}") from error


@dataclass(frozen=True)
class _Resources:
    """What a casebook has to release. None of it refers to the `Casebook`, which can therefore be collected."""

    book: Book
    log_buffer: LogBuffer
    index: Index

    def release(self) -> None:
        self.log_buffer.close()
        self.index.close()
        # Checked after the index is saved, so that whichever of this and a drop or restore comes last removes it.
        with suppress(StoreError):
            if self.book.is_gone():
                self.index.drop()

    def release_when_collected(self) -> None:
        if not threading.main_thread().is_alive():
            # The interpreter is exiting, and will not wait for a new thread.
            self.release()
            return
        # The collector can interrupt a thread that holds one of the locks which releasing needs.
        worker = threading.Thread(target=self.release, name="caselore-release", daemon=False)
        worker.start()
        worker.join(_COLLECT_SECONDS)


class _OpenCasebook:
    """A casebook whose resources are released once: when it is closed, when it is collected, or at exit."""

    def __init__(self, casebook: Casebook) -> None:
        self.casebook = casebook
        self._resources = _Resources(casebook._book, casebook._log_buffer, casebook._index)
        self._finalizer = weakref.finalize(casebook, self._resources.release_when_collected)

    def close(self) -> None:
        if self._finalizer.detach():
            self._resources.release()


def _connect_store(location: str | os.PathLike[str], timeout: float) -> Store:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The database must be {_LOCATIONS}, not {type(location).__name__}.")
    target = os.fspath(location)
    if target.startswith(postgres_url.SCHEMES):
        address = postgres_url.parse(target)
        with requires_extra("PostgreSQL", "postgres"):
            from caselore.retain.postgres import PostgresStore
        return PostgresStore(address, timeout)
    # A URL that has been through pathlib has lost a slash, and would become a folder named after its password.
    if not target or "\0" in target or "://" in target or target.startswith(("postgresql:", "postgres:")):
        raise InputError(f"The database must be {_LOCATIONS}.")
    return SQLiteStore(target, timeout)


def is_server_url(location: object) -> bool:
    """Whether a location names a `caselore serve`."""
    return isinstance(location, str) and location.lower().startswith(("http://", "https://"))


def _connect_server(url: str, tenant: str, timeout: float, index: str | None, token: str | None) -> Lore:
    if index is not None:
        raise InputError("A server searches through its own index, so give the index to caselore serve instead.")
    with requires_extra("A server's URL", "client"):
        from caselore.client.remote import connect
    return connect(url, token or os.environ.get("CASELORE_TOKEN") or None, tenant, timeout)


def _connect_qdrant(url: str) -> "Connection":
    if not isinstance(url, str):
        raise InputError(f'index must be a URL, such as "http://localhost:6333", not a {type(url).__name__}.')
    with requires_extra("An index URL", "qdrant"):
        from caselore.retrieve.qdrant import Connection
    return Connection(url)
