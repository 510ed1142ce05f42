"""The PostgreSQL store: one schema of a database, shared by any number of processes."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

import psycopg
from psycopg.pq import TransactionStatus

from caselore.cases.errors import NotFoundError, StoreError
from caselore.retain import layout
from caselore.retain.pool import CLOSED, Pool
from caselore.retain.postgres.address import Address
from caselore.retain.postgres.server import READ_ONLY, Connection, Server, milliseconds
from caselore.retain.postgres.statements import Statements
from caselore.retain.store import Transaction

_FORMAT = "caselore_format"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_RELATIONS = "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ?"


class _Pools:
    """Two, so that writers waiting for their turn cannot leave a reader without a connection."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.server = Server(address, timeout)
        self.readers = Pool(self.server.connect, most=address.pool_size)
        self.writers = Pool(self.server.connect, most=address.pool_size)


# A service opens the database once for each tenant, and must not use up the server's connections by that.
_shared: WeakValueDictionary[tuple[Address, float], _Pools] = WeakValueDictionary()


class PostgresStore:
    scrub_leaves: str | None = (
        "PostgreSQL may keep erased text in its files until it reuses the space, and in its write-ahead log, "
        "standbys and backups."
    )

    def __init__(self, address: Address, timeout: float, *, create: bool = True) -> None:
        pools = _shared.setdefault((address, timeout), _Pools(address, timeout))
        self._pools: _Pools | None = pools
        self._server, self._readers, self._writers = pools.server, pools.readers, pools.writers
        self._schema, self._timeout = address.schema, timeout
        self.place: str | None = self._server.place
        self.index_folder, self.snapshot_folder = address.index_folder, address.snapshot_folder
        # Advisory locks are shared by the whole database, so each schema numbers its own apart.
        self._locks = zlib.crc32(f"caselore {address.schema}".encode()) >> 1
        self._format = f'SELECT format FROM "{address.schema}".{_FORMAT}'
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        with self._transaction(self._readers, _READ, self._timeout) as tx:
            if not self._pending(tx):
                return
            if not create and not tx.execute(f"SELECT 1 {_RELATIONS}", (self._schema,)):
                raise NotFoundError(f"{self._server.name} has nothing in that schema.")
        with self._writing(None, self._timeout, check="") as tx:
            # Asked again under the lock, since another process may have migrated meanwhile.
            if statements := self._pending(tx):
                self._migrate(tx, statements)

    def _pending(self, tx: Statements) -> list[str]:
        relations = tx.execute(f"SELECT c.relname {_RELATIONS}", (self._schema,))
        if relations and (_FORMAT,) not in relations:
            raise StoreError(
                f"{self._server.name} has tables of another program in that schema, so it was left alone. "
                "Choose another with ?schema=NAME in the URL."
            )
        return layout.pending(tx.execute(self._format)[0][0] if relations else 0, self._server.name)

    def _migrate(self, tx: Statements, statements: list[str]) -> None:
        # IF NOT EXISTS would need the right to create a schema even where one has been provided.
        if not tx.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
            tx.execute(f'CREATE SCHEMA "{self._schema}"')
        tx.execute(f"CREATE TABLE IF NOT EXISTS {_FORMAT} (format BIGINT PRIMARY KEY)")
        for statement in statements:
            tx.execute(statement)
        tx.execute(f"DELETE FROM {_FORMAT}")
        tx.execute(f"INSERT INTO {_FORMAT} VALUES (?)", (layout.current(),))
        # The planner's samples of a column would outlive an erase. Ids do so anyway, in tombstones.
        contents = (
            "SELECT attrelid::regclass::text, quote_ident(attname) FROM pg_attribute "
            "WHERE atttypid IN ('bytea'::regtype, 'text'::regtype) AND attname <> 'id' "
            f"AND attrelid IN (SELECT c.oid {_RELATIONS} AND c.relkind = 'r')"
        )
        for table, column in tx.execute(contents, (self._schema,)):
            tx.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._transaction(self._readers, f"{_READ}; {self._format}", self._timeout) as tx:
            yield tx

    @contextmanager
    def write(self, book: int | None, wait: float | None = None) -> Iterator[Transaction]:
        with self._writing(book, self._timeout if wait is None else wait, check=self._format) as tx:
            yield tx

    @contextmanager
    def _writing(self, book: int | None, wait: float, check: str) -> Iterator[Statements]:
        """The locks are held until the commit is visible, so a casebook's writes appear in the order of their `seq`."""
        deadline = time.monotonic() + wait
        locks = f"SELECT pg_advisory_xact_lock({self._locks}, {book or 0})"
        if book is not None:
            locks = f"SELECT pg_advisory_xact_lock_shared({self._locks}, 0); {locks}"
        # Threads queue here, so that those waiting for one casebook hold a single connection between them.
        with self._writers.turn(book, wait, self._server.name):
            left = max(0, deadline - time.monotonic())
            # Under repeatable read, the view would date from before the wait for the locks.
            begin = (
                f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds(left)}; {locks}; "
                f"SET LOCAL lock_timeout = {milliseconds(self._timeout)}; {check}"
            )
            with self._transaction(self._writers, begin, left) as tx:
                yield tx
                self._commit(tx)

    def _commit(self, tx: Statements) -> None:
        try:
            tx.execute("COMMIT")
            tx.flush()
        except psycopg.Error as error:
            if not tx.connection.closed:
                raise
            raise StoreError(
                f"{self._server.name} was cut off while committing, so the write may or may not be stored. "
                "It is safe to try again with the same id or key."
            ) from error

    @contextmanager
    def _transaction(self, pool: Pool[Connection], begin: str, wait: float) -> Iterator[Statements]:
        """`begin` may end by selecting the format, in case a newer caselore has migrated it since this one opened."""
        if self._pools is None:
            raise StoreError(CLOSED)
        connection, reuse = None, True
        try:
            for is_last in (False, False, True):
                connection = pool.take(wait)
                try:
                    begun = connection.execute(begin, prepare=False)
                    break
                except psycopg.Error:
                    if is_last or not connection.closed:
                        raise
                # Nothing has been done yet, and whatever ended this connection has most likely ended the idle ones.
                pool.give_back(connection, reuse=False)
                connection = None
                pool.drain()
            assert connection is not None
            if begin.endswith(self._format):
                while begun.nextset():
                    pass
                layout.pending(begun.fetchall()[0][0], self._server.name)
            yield Statements(connection)
        except psycopg.Error as error:
            # After a failover, a new connection may find the server that takes writes.
            reuse = error.sqlstate != READ_ONLY
            raise self._server.failure(error, lost=connection is not None and connection.closed) from error
        finally:
            if connection is not None:
                try:
                    _end(connection, "COMMIT" if pool is self._readers else "ROLLBACK")
                finally:
                    is_idle = connection.info.transaction_status == TransactionStatus.IDLE
                    pool.give_back(connection, reuse=reuse and is_idle and self._pools is not None)

    def scrub(self) -> None:
        # VACUUM FULL would rewrite the files, but every query of every tenant would wait for it.
        with self._transaction(self._writers, "SELECT", self._timeout) as tx:
            tables = tx.execute(f"SELECT c.oid::regclass::text {_RELATIONS} AND c.relkind = 'r'", (self._schema,))
            tx.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {', '.join(name for (name,) in tables)}")
            tx.flush()

    def damage(self) -> list[str]:
        """PostgreSQL checks a page as it reads it. Only the amcheck extension compares an index with its table."""
        indexes = f"FROM pg_index WHERE indexrelid IN (SELECT c.oid {_RELATIONS})"
        checker = (
            "SELECT pronamespace::regnamespace::text FROM pg_proc "
            "WHERE proname = 'bt_index_check' AND has_function_privilege(oid, 'EXECUTE') LIMIT 1"
        )
        with self.read() as tx:
            invalid = tx.execute(f"SELECT indexrelid::regclass::text {indexes} AND NOT indisvalid", (self._schema,))
            for (home,) in tx.execute(checker):
                comparing = f"SELECT COUNT({home}.bt_index_check(indexrelid, true)) {indexes} AND indisvalid"
                tx.execute(comparing, (self._schema,))
        return [f"PostgreSQL marks its index {name} as invalid. REINDEX it." for (name,) in invalid]

    def close(self) -> None:
        self._pools = None
        self._readers.drain()
        self._writers.drain()


def _end(connection: Connection, how: str) -> None:
    """Readers commit, because psycopg forgets its prepared statements at a rollback."""
    if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
        with suppress(psycopg.Error):
            connection.execute(how, prepare=False)
