"""The PostgreSQL store: one schema of a database, shared by any number of processes. It needs the postgres extra."""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import psycopg
from psycopg import Cursor, pq
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import Int8Dumper, NumericBinaryLoader

from caselore.cases.errors import CaseloreError, InputError, NotFoundError, StoreError
from caselore.retain import migrations
from caselore.retain.postgres_url import MALFORMED, Address
from caselore.retain.store import CLOSED, ConnectionPool, Row, Transaction

Connection = psycopg.Connection[Row]

_RESTART_SECONDS = 5
# Without these, a peer that vanishes is waited for, and keeps its locks, for hours.
_CLIENT = {"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4}
_SERVER_KEEPALIVES = "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4"
# Settings last for one transaction, because a pooler gives the session to other clients afterwards.
# Each statement is written for an index. Statistics know nothing of a new casebook, so plans must not rest on its key.
_SETTINGS = """SET LOCAL search_path = "{schema}"; SET LOCAL lock_timeout = {timeout};
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off; SET LOCAL jit = off"""
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_NOT_DURABLE = "SET LOCAL synchronous_commit = off"
READ_ONLY = "25006"
_ADVICE = {
    READ_ONLY: "It is read-only; write to the primary, as a role that may.",
    "55P03": "Another process has held it for too long; try again when that has finished.",
    "42501": "Grant the role that right, or connect as the owner of the schema.",
    "53100": "The disk is full; free some space. Nothing was half written.",
}

_GIVES_ROWS = re.compile(r"\s*(SELECT|WITH)\b")
_INSERT = re.compile(r"INSERT INTO (\w+)")
_WHOLE_ROWS = re.compile(r"INSERT INTO (\w+) VALUES \([?, ]+\)")
_COPY_FROM = 10
_ANALYSE_FROM = 300
_MOST_QUEUED = 200
_FETCH_BYTES = 4_000_000

_FORMAT = "caselore_format"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_RELATIONS = "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ?"


class _NumberLoader(NumericBinaryLoader):
    """Sums and averages as SQLite gives them, and not as `Decimal`."""

    def load(self, data: Buffer) -> Any:
        number = super().load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


class Server:
    """Connects to the server and words its failures. `place` names the database and schema, without credentials."""

    def __init__(self, address: Address, timeout: float) -> None:
        options = _options(address.url)
        if options is None:
            raise InputError(MALFORMED)
        known = {
            key: options.get(key) or os.environ.get(variable, "")
            for key, variable in (("host", "PGHOST"), ("port", "PGPORT"), ("dbname", "PGDATABASE"))
        }
        port = f":{known['port']}" if known["port"] else ""
        self.place = f"postgresql://{known['host']}{port}/{known['dbname']}?schema={address.schema}"
        self.name = f"The database {self.place}"
        defaults: dict[str, Any] = _CLIENT | {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10)}
        self._target = make_conninfo(**defaults | options, client_encoding="UTF8", fallback_application_name="caselore")
        self._patience = min(timeout, _RESTART_SECONDS)
        self._was_up = False

    def connect(self) -> Connection:
        """Wait out a restart. A server already known to be down fails at once, so that callers can fail open."""
        deadline = time.monotonic() + (self._patience if self._was_up else 0)
        accepting = False
        while True:
            try:
                connection = self._connect()
            except psycopg.OperationalError as error:
                if accepting or time.monotonic() >= deadline:
                    self._was_up = False
                    raise StoreError(
                        f"{self.name} cannot be reached: {_cause(error)}. Check the URL and the server, and try again."
                    ) from None
                # One that is up and still refuses, as for a wrong password, is not worth waiting for.
                accepting = pq.PGconn.ping(self._target.encode()) == pq.Ping.OK
                time.sleep(0.05)
            else:
                self._was_up = True
                return connection

    def _connect(self) -> Connection:
        connection = psycopg.connect(self._target, autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"{self.name} is encoded in {encoding}. Create one with ENCODING 'UTF8'.")
            # One type for every integer, so that a statement is prepared once.
            connection.adapters.register_dumper(int, Int8Dumper)
            connection.adapters.register_loader("numeric", _NumberLoader)
            # A pooler gives its clients made-up process ids, and passes each transaction to any of its sessions.
            ((process,),) = connection.execute("SELECT pg_backend_pid()", prepare=False)
            if process == connection.info.backend_pid:
                connection.execute(_SERVER_KEEPALIVES, prepare=False)
            else:
                # Prepared statements belong to a session, where another client's may have the same name.
                connection.prepare_threshold = None
        except BaseException:
            connection.close()
            raise
        return connection

    def failure(self, error: psycopg.Error, *, lost: bool) -> CaseloreError:
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            # Names are the only values that caselore does not keep far within PostgreSQL's limits.
            return InputError(
                "An id, key or name is too long for PostgreSQL, which indexes at most 2,600 bytes of UTF-8. "
                "Use a shorter one. Nothing was written."
            )
        advice = "Nothing was written; try again." if lost else _ADVICE.get(error.sqlstate or "", "")
        return StoreError(f"{self.name} cannot be used: {_cause(error)}. {advice}".strip())


class _Statement(NamedTuple):
    sql: str
    parameters: Sequence[Any]
    # None leaves it to psycopg, which prepares a statement that it has sent a few times.
    prepare: bool | None = None


class Statements:
    """A `Transaction`. A statement that gives no rows travels with the next one that does, or with the commit."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._queued: list[_Statement] = []
        self._cursors = count()
        self._added = Counter[str]()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        if inserting := _INSERT.match(sql):
            self._count_inserted(inserting[1], 1)
        native, gives_rows = _translate(sql)
        self._queued.append(_Statement(native, parameters))
        if gives_rows or len(self._queued) >= _MOST_QUEUED:
            return self.flush()
        return []

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        rows = list(rows)
        if len(rows) >= _COPY_FROM and (whole := _WHOLE_ROWS.fullmatch(sql)):
            self._copy(whole[1], rows)
        else:
            for row in rows:
                self.execute(sql, row)

    def stream(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterator[Row]:
        cursor, wanted = f"rows_{next(self._cursors)}", 32
        self.execute(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", parameters)
        while True:
            # A prepared FETCH would remember the columns of an earlier cursor of the same name.
            self._queued.append(_Statement(f"FETCH {wanted} FROM {cursor}", (), prepare=False))
            rows = self.flush()
            yield from rows
            if len(rows) < wanted:
                break
            # A row may be of a few bytes or of megabytes.
            size = sum(len(value) for row in rows for value in row if type(value) is bytes)
            wanted = max(1, min(2000, 4 * wanted, wanted * _FETCH_BYTES // (size + 1)))
        self.execute(f"CLOSE {cursor}")

    def flush(self) -> list[Row]:
        """Send what is queued, and give the last statement's rows."""
        queued, self._queued = self._queued, []
        if not queued:
            return []
        if len(queued) == 1:
            last = self._send(queued[0])
        else:
            with self.connection.pipeline():
                last = [self._send(statement) for statement in queued][-1]
        return [] if last.rownumber is None else last.fetchall()

    def _send(self, statement: _Statement) -> Cursor[Row]:
        return self.connection.execute(statement.sql, statement.parameters, prepare=statement.prepare, binary=True)

    def _copy(self, table: str, rows: list[Sequence[Any]]) -> None:
        self.flush()
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        self._count_inserted(table, len(rows))

    def _count_inserted(self, table: str, rows: int) -> None:
        """Analyse a table once it has grown.

        Autovacuum cannot see uncommitted rows, and plans made for an empty table would make an import quadratic.
        """
        self._added[table] += rows
        if self._added[table] - rows < _ANALYSE_FROM <= self._added[table]:
            thought_small = "SELECT 1 FROM pg_class WHERE oid = ?::regclass AND reltuples < ?"
            if self.execute(thought_small, (table, _ANALYSE_FROM)):
                self.execute(f"ANALYZE (SKIP_LOCKED) {table}")


class _Pools:
    """Two, so that writers waiting for their turn cannot leave a reader without a connection."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.server = Server(address, timeout)
        self.readers = ConnectionPool(self.server.connect, most=address.pool_size)
        self.writers = ConnectionPool(self.server.connect, most=address.pool_size)


# A service opens the database once for each tenant, and must not use up the server's connections by that.
_shared_pools: WeakValueDictionary[tuple[Address, float], _Pools] = WeakValueDictionary()


class PostgresStore:
    """A `Store` in one schema. With `create` false, an empty schema raises `NotFoundError`."""

    scrub_leaves: str | None = (
        "PostgreSQL may keep erased text in its files until it reuses the space, and in its write-ahead log, "
        "standbys and backups."
    )

    def __init__(self, address: Address, timeout: float, *, create: bool = True) -> None:
        pools = _shared_pools.setdefault((address, timeout), _Pools(address, timeout))
        self._pools: _Pools | None = pools
        self._server, self._readers, self._writers = pools.server, pools.readers, pools.writers
        self._schema, self._timeout = address.schema, timeout
        self.place: str | None = self._server.place
        self.index_folder, self.snapshot_folder = address.index_folder, address.snapshot_folder
        # Advisory locks are shared by the whole database, so each schema numbers its own apart.
        self._locks = zlib.crc32(f"caselore {address.schema}".encode()) >> 1
        self._settings = _SETTINGS.format(schema=address.schema, timeout=milliseconds(timeout))
        self._format = f'SELECT format FROM "{address.schema}".{_FORMAT}'
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        with self._transaction(self._readers, f"{_READ}; {self._settings}", self._timeout, checks_format=False) as tx:
            if not self._pending(tx):
                return
            if not create and not tx.execute(f"SELECT 1 {_RELATIONS}", (self._schema,)):
                raise NotFoundError(f"{self._server.name} has nothing in that schema.")
        with self._writing(None, self._timeout, _DURABLE, checks_format=False) as tx:
            # Asked again under the lock, since another process may have migrated meanwhile.
            if statements := self._pending(tx):
                self._migrate(tx, statements)

    def _pending(self, tx: Statements) -> list[migrations.Statement]:
        relations = tx.execute(f"SELECT c.relname {_RELATIONS}", (self._schema,))
        if relations and (_FORMAT,) not in relations:
            raise StoreError(
                f"{self._server.name} has tables of another program in that schema, so it was left alone. "
                "Choose another with ?schema=NAME in the URL."
            )
        return migrations.pending_statements(tx.execute(self._format)[0][0] if relations else 0, self._server.name)

    def _migrate(self, tx: Statements, statements: list[migrations.Statement]) -> None:
        # IF NOT EXISTS would need the right to create a schema even where one has been provided.
        if not tx.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
            tx.execute(f'CREATE SCHEMA "{self._schema}"')
        tx.execute(f"CREATE TABLE IF NOT EXISTS {_FORMAT} (format BIGINT PRIMARY KEY)")
        migrations.run(tx, statements)
        tx.execute(f"DELETE FROM {_FORMAT}")
        tx.execute(f"INSERT INTO {_FORMAT} VALUES (?)", (migrations.current_format(),))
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
        with self._transaction(self._readers, f"{_READ}; {self._settings}", self._timeout) as tx:
            yield tx

    @contextmanager
    def write(self, book: int | None, wait: float | None = None, durable: bool = True) -> Iterator[Transaction]:
        wait = self._timeout if wait is None else wait
        with self._writing(book, wait, _DURABLE if durable else _NOT_DURABLE) as tx:
            yield tx

    @contextmanager
    def _writing(
        self, book: int | None, wait: float, durability: str, *, checks_format: bool = True
    ) -> Iterator[Statements]:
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
                f"{self._settings}; {durability}"
            )
            with self._transaction(self._writers, begin, left, checks_format=checks_format) as tx:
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
    def _transaction(
        self, pool: ConnectionPool[Connection], begin: str, wait: float, *, checks_format: bool = True
    ) -> Iterator[Statements]:
        """Run `begin`, and check that no newer caselore has migrated the schema since this one opened."""
        if self._pools is None:
            raise StoreError(CLOSED)
        if checks_format:
            begin = f"{begin}; {self._format}"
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
            if checks_format:
                while begun.nextset():
                    pass
                migrations.pending_statements(begun.fetchall()[0][0], self._server.name)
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
        # It runs outside a transaction, and so without the schema in the search path.
        with self._transaction(self._writers, "SELECT", self._timeout, checks_format=False) as tx:
            sql = f"SELECT format('%I.%I', n.nspname, c.relname) {_RELATIONS} AND c.relkind = 'r'"
            tables = [name for (name,) in tx.execute(sql, (self._schema,))]
            tx.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {', '.join(tables)}")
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


def milliseconds(seconds: float) -> int:
    """At least 1, because to PostgreSQL a timeout of 0 is none."""
    return max(1, int(1000 * seconds))


def _options(url: str) -> dict[str, Any] | None:
    # libpq's error quotes the URL, so it must not even be the context of ours.
    try:
        options: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None
    # With the host left out, libpq reads USER:PASSWORD as HOST:PORT.
    if not all(port.isdigit() for port in options.get("port", "").split(",") if port):
        return None
    return {key: value for key, value in options.items() if key not in ("client_encoding", "fallback_application_name")}


def _cause(error: psycopg.Error) -> str:
    """Without the details, which can quote a row."""
    return (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")


@lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, bool]:
    """The statement in PostgreSQL's dialect, and whether it gives rows."""
    numbers = count(1)
    native = re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)
    if re.match(r"\s*(CREATE|ALTER) TABLE", native):
        # "C" orders by code point, as SQLite does, whatever the database's locale.
        native = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', re.sub(r"\bBLOB\b", "BYTEA", native))
    return native, bool(_GIVES_ROWS.match(sql))


def _end(connection: Connection, how: str) -> None:
    """Readers commit, because psycopg forgets its prepared statements at a rollback."""
    if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
        with suppress(psycopg.Error):
            connection.execute(how, prepare=False)
