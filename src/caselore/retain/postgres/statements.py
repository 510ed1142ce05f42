"""Running portable SQL on PostgreSQL, in few round trips."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from psycopg import Cursor

from caselore.retain.postgres.server import Connection
from caselore.retain.store import Row

_GIVES_ROWS = re.compile(r"^\s*(SELECT|WITH|FETCH)\b|\bRETURNING\b")
_INSERT = re.compile(r"INSERT INTO (\w+)")
_WHOLE_ROWS = re.compile(r"INSERT INTO (\w+) VALUES \([?, ]+\)")
_COPY_FROM = 10
_ANALYSE_FROM = 300
_MOST_QUEUED = 200
_FETCH_BYTES = 4_000_000


class Statements:
    """A `Transaction`. A statement that gives no rows travels with the next one that does, or with the commit."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._queued: list[tuple[str, Sequence[Any]]] = []
        self._cursors = count()
        self._added = Counter[str]()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        if inserting := _INSERT.match(sql):
            self._grown(inserting[1], 1)
        native, gives_rows = _translated(sql)
        self._queued.append((native, parameters))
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
            rows = self.execute(f"FETCH {wanted} FROM {cursor}")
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
            last = self._send(*queued[0])
        else:
            with self.connection.pipeline():
                last = [self._send(*each) for each in queued][-1]
        return [] if last.rownumber is None else last.fetchall()

    def _send(self, sql: str, parameters: Sequence[Any]) -> Cursor[Row]:
        # A prepared FETCH would remember the columns of an earlier cursor of the same name.
        prepare = False if sql.startswith("FETCH") else None
        return self.connection.execute(sql, parameters, prepare=prepare, binary=True)

    def _copy(self, table: str, rows: list[Sequence[Any]]) -> None:
        self.flush()
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        self._grown(table, len(rows))

    def _grown(self, table: str, rows: int) -> None:
        """Autovacuum cannot see these rows yet, and plans made for an empty table would make an import quadratic."""
        self._added[table] += rows
        if self._added[table] - rows < _ANALYSE_FROM <= self._added[table]:
            thought_small = "SELECT 1 FROM pg_class WHERE oid = ?::regclass AND reltuples < ?"
            if self.execute(thought_small, (table, _ANALYSE_FROM)):
                self.execute(f"ANALYZE (SKIP_LOCKED) {table}")


@lru_cache(maxsize=512)
def _translated(sql: str) -> tuple[str, bool]:
    """The statement in PostgreSQL's dialect, and whether it gives rows."""
    numbers = count(1)
    native = re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)
    if re.match(r"\s*(CREATE|ALTER) TABLE", native):
        # "C" orders by code point, as SQLite does, whatever the database's locale.
        native = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', re.sub(r"\bBLOB\b", "BYTEA", native))
    return native, bool(_GIVES_ROWS.search(sql))
