"""The SQLite store: one file in write-ahead mode, or memory."""

import logging
import os
import shutil
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from caselore.cases.errors import StoreError
from caselore.retain import migrations
from caselore.retain.store import ConnectionPool, Row, Transaction

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"lore")
# The oldest release that the tests have passed on. Write no SQL that it lacks, such as RETURNING.
_OLDEST_SQLITE = (3, 26, 0)
_POLL_SECONDS = 0.01
# The pool's turn for scrubbing, which is apart from that for writing.
_SCRUBBING = 0
_ADVICE = {
    "SQLITE_BUSY": "Another process has held it for too long; try again when that has finished.",
    "SQLITE_READONLY": "It is read-only; make the file and its folder writable.",
    "SQLITE_CANTOPEN": "Check that it is a file, and that its folder exists and is writable.",
    "SQLITE_FULL": "The disk is full; free some space. Nothing was half written.",
    "SQLITE_IOERR": "The disk may be full or failing. Nothing was half written.",
    "SQLITE_NOTADB": "It is not a caselore database; to read cases from a file, import it.",
    "SQLITE_CORRUPT": "It is damaged; move it aside with its -wal and -shm files, and restore a snapshot.",
}
_log = logging.getLogger("caselore")


def snapshot_folder(database: Path) -> Path:
    return database.with_name(database.name + "-snapshots")


class _Connection(sqlite3.Connection):
    stream = sqlite3.Connection.execute


@dataclass
class _Connector:
    """Opens connections. It is apart from the store so that the pool, which calls it, does not keep the store alive."""

    path: Path | None
    timeout: float
    read_only: bool = False

    def connect(self) -> _Connection:
        target = MEMORY
        if self.path is not None:
            # With no write-ahead log, SQLite would have to create one just to read, which a read-only folder forbids.
            mode = "?mode=ro" if self.has_log() else "?immutable=1"
            target = self.path.as_uri() + (mode if self.read_only else "")
        connection = sqlite3.connect(
            target, timeout=self.timeout, isolation_level=None, check_same_thread=False, factory=_Connection, uri=True
        )
        try:
            # On macOS, only a full sync keeps a checkpoint's writes in order through a power cut.
            connection.executescript("PRAGMA checkpoint_fullfsync = ON; PRAGMA journal_size_limit = 16000000")
        except BaseException:
            connection.close()
            raise
        return connection

    def has_log(self) -> bool:
        return os.path.exists(f"{self.path}-wal")


class SQLiteStore:
    scrub_leaves: str | None = None

    def __init__(self, location: str, timeout: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise StoreError(
                f"caselore needs SQLite {needed} or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a Python with a newer one, or a PostgreSQL database."
            )
        self.path = None if location == MEMORY else Path(os.path.realpath(os.path.expanduser(location)))
        self._name = "The in-memory database" if self.path is None else f"The database {location}"
        self._timeout = timeout
        self._scrubs_begun = self._last_scrub_done = 0
        self._connector = _Connector(self.path, timeout)
        connect = self._connector.connect
        self._pool = ConnectionPool(connect) if self.path else ConnectionPool(connect, most=1, inherited=True)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @property
    def place(self) -> str | None:
        return os.fsencode(self.path).decode(errors="backslashreplace") if self.path else None

    @property
    def index_folder(self) -> Path | None:
        return self.path and self.path.with_name(self.path.name + "-index")

    @property
    def snapshot_folder(self) -> Path | None:
        return self.path and snapshot_folder(self.path)

    def _prepare(self) -> None:
        if self.path is not None:
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            exists = os.path.isfile(self.path)
            writable = all(os.access(each, os.W_OK) for each in (self.path, self.path.parent))
            # Looked at read-only first: closing a writable connection would fold a newer version's log into its file.
            self._connector.read_only = exists and (not writable or self._connector.has_log())
            with self.read() as tx:
                statements = self._pending(tx)
                ((version,),) = tx.execute("PRAGMA user_version")
            self._connector.read_only = exists and not writable
            if not statements:
                return
            if version and self._connector.read_only:
                self._read_migrated_copy()
                return
            self._use_write_ahead_log()
        with self.write(None) as tx:
            migrations.run(tx, self._pending(tx))
            tx.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            tx.execute(f"PRAGMA user_version = {migrations.current_format()}")

    def _pending(self, tx: Transaction) -> list[migrations.Statement]:
        ((owner,),), ((version,),) = tx.execute("PRAGMA application_id"), tx.execute("PRAGMA user_version")
        if owner != _APPLICATION_ID and (owner or version or list(tx.execute("SELECT 1 FROM sqlite_master LIMIT 1"))):
            raise StoreError(f"{self._name} belongs to another program, so it was left alone. Choose another path.")
        return migrations.pending_statements(version, self._name)

    def _read_migrated_copy(self) -> None:
        """A read-only file in an older format cannot be migrated, so a temporary copy of it is, and is read instead."""
        _log.warning("%s is read-only and in an older format, so it is read from a copy made now.", self._name)
        folder = tempfile.mkdtemp(prefix="caselore-")
        weakref.finalize(self._connector, _remove_copy, folder, os.getpid())
        copy = Path(folder, "lore.db")
        with self._connection() as original, closing(sqlite3.connect(copy)) as target:
            original.backup(target)
        SQLiteStore(str(copy), self._timeout).close()
        self._connector.path = copy

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for locks when it changes mode, and several processes may be creating the file at once.
        deadline = time.monotonic() + self._timeout
        with self._connection() as connection:
            while True:
                try:
                    connection.execute("PRAGMA journal_mode = WAL").fetchall()
                    return
                except sqlite3.OperationalError as error:
                    if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                        raise
                    time.sleep(_POLL_SECONDS)

    @contextmanager
    def _connection(self, begin: str | None = None) -> Iterator[_Connection]:
        try:
            connection = self._pool.take()
            try:
                if begin:
                    connection.execute(begin)
                yield connection
            finally:
                try:
                    connection.rollback()
                finally:
                    self._pool.give_back(connection, reuse=not self._connector.read_only)
        except sqlite3.Error as error:
            kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            raise StoreError(f"{self._name} cannot be used: {error}. {_ADVICE.get(kind, '')}".strip()) from error

    def read(self) -> AbstractContextManager[Transaction]:
        return self._connection("BEGIN")

    @contextmanager
    def write(self, book: int | None, wait: float | None = None, durable: bool = True) -> Iterator[Transaction]:
        # Threads queue here, because SQLite's own waiting is by polling, and can starve one of them.
        wait = self._timeout if wait is None else wait
        with self._pool.turn(None, wait, self._name), self._connection() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._waiting(connection, wait):
                connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _waiting(self, connection: _Connection, seconds: float) -> Iterator[None]:
        """Meanwhile, the connection waits this long for a lock."""
        connection.execute(f"PRAGMA busy_timeout = {int(1000 * seconds)}")
        try:
            yield
        finally:
            connection.execute(f"PRAGMA busy_timeout = {int(1000 * self._timeout)}")

    def scrub(self) -> None:
        """Rewrite the file. Writers wait for that, so threads that ask during one rewrite share the next."""
        asked_at = self._scrubs_begun
        with self._pool.turn(_SCRUBBING, 2 * self._timeout, self._name):
            if self._last_scrub_done > asked_at:
                return
            with self._pool.turn(None, self._timeout, self._name), self._connection() as connection:
                self._scrubs_begun += 1
                _rewrite(connection)
            self._empty_log()
            self._last_scrub_done = self._scrubs_begun

    def _empty_log(self) -> None:
        """Move the write-ahead log into the file and truncate it, which has to wait for earlier readers."""
        deadline = time.monotonic() + self._timeout

        def checkpoint(mode: str, wait: float) -> Row:
            with self._connection() as connection, self._waiting(connection, wait):
                result: Row = connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
            return result

        def pause(seconds: float) -> None:
            if time.monotonic() > deadline:
                raise StoreError(f"{self._name} has a reader that keeps its old pages alive.")
            time.sleep(seconds)

        # TRUNCATE holds up writers while it waits for readers. PASSIVE does not, so slow readers are outwaited first.
        _, rewritten, moved = checkpoint("PASSIVE", 0)
        frames = rewritten
        while moved < min(rewritten, frames):
            pause(_POLL_SECONDS)
            _, frames, moved = checkpoint("PASSIVE", 0)
        wait = _POLL_SECONDS
        while checkpoint("TRUNCATE", wait)[0]:
            pause(wait)
            wait = min(2 * wait, max(_POLL_SECONDS, deadline - time.monotonic()))

    def damage(self) -> list[str]:
        with self.read() as tx:
            found = [line for (line,) in tx.execute("PRAGMA integrity_check(10)") if line != "ok"]
        return [f"SQLite's own check fails: {' '.join(line.split())}." for line in found]

    def close(self) -> None:
        self._pool.close()


def _rewrite(connection: _Connection) -> None:
    """Write the whole database afresh into the write-ahead log.

    `secure_delete` would cost only what is erased, but it misses the copies that a row leaves in a page's unused space
    when pages are rebalanced. With it, the text of about one erased case in 300 stayed in the file.
    """
    ((usual_pages,),) = connection.execute("PRAGMA wal_autocheckpoint")
    # Moving the log into the file takes as long again, and writers need not wait for that.
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    try:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("VACUUM")
    finally:
        connection.execute(f"PRAGMA wal_autocheckpoint = {usual_pages}")


def _remove_copy(folder: str, owner: int) -> None:
    # A forked child exits before its parent has finished with the copy.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
