"""Copying casebooks whole from one store to another, a batch of rows at a time, in portable SQL."""

import os
from itertools import islice

from caselore.cases.errors import InputError, shown
from caselore.retain.store import Row, Store, Transaction, first

# Every table but `books`, with the order in which an index of it holds a casebook's rows. `book` is its first column.
TABLES = {
    "settings": "book",
    "writes": "seq",
    "cases": "slot",
    "history": "slot, version",
    "tombstones": "slot",
    "outcomes": "seq, line",
    "feedback": "seq, line",
    "citations": "slot, source",
    "retrievals": "id",
    "tallies": "slot",
    "compactions": "book",
    "state": "key",
    "vectors": "slot, part, digest",
    "changes": "place",
}
# Small, because one row may hold a case of several megabytes.
_BATCH = 200


def copy(source: Store, target: Store, tenant: str | None = None) -> dict[str, int]:
    """Add a tenant's casebooks, or everyone's, as they are at one moment, all or none. Gives each table's rows."""
    with source.read() as reading, target.write(None) as writing:
        return transfer(reading, writing, tenant)


def transfer(source: Transaction, target: Transaction, tenant: str | None) -> dict[str, int]:
    """`copy`, within transactions that the caller holds."""
    copied = dict.fromkeys(("books", *TABLES), 0)
    ((key,),) = target.execute("SELECT COALESCE(MAX(book), 0) FROM books")
    for old, owner, name, _, *rest in _books(source, tenant):
        if first(target.execute("SELECT 1 FROM books WHERE tenant = ? AND name = ?", (owner, name))):
            raise InputError(
                f"The target already has a casebook {shown(name)} for tenant {shown(owner)}, so nothing was copied. "
                "Copy to a database without it."
            )
        key += 1
        # A new uid, so that no open casebook or saved index can take the copy for the one that it knows.
        _insert(target, "books", [(key, owner, name, os.urandom(16).hex(), *rest)])
        copied["books"] += 1
        for table, order in TABLES.items():
            rows = iter(source.execute(f"SELECT * FROM {table} WHERE book = ? ORDER BY {order}", (old,)))
            while batch := [(key, *row[1:]) for row in islice(rows, _BATCH)]:
                _insert(target, table, batch)
                copied[table] += len(batch)
    return copied


def counts(tx: Transaction, tenant: str) -> dict[str, int]:
    """How many rows a tenant has in each table."""
    sql = "SELECT COUNT(*) FROM {} WHERE book IN (SELECT book FROM books WHERE tenant = ?)"
    return {table: count for table in ("books", *TABLES) for (count,) in tx.execute(sql.format(table), (tenant,))}


def keys(tx: Transaction, tenant: str) -> list[int]:
    return [row[0] for row in _books(tx, tenant)]


def remove(tx: Transaction, books: list[int]) -> None:
    for table in (*TABLES, "books"):
        tx.executemany(f"DELETE FROM {table} WHERE book = ?", [(key,) for key in books])


def _books(tx: Transaction, tenant: str | None) -> list[Row]:
    if tenant is None:
        return list(tx.execute("SELECT * FROM books ORDER BY book"))
    return list(tx.execute("SELECT * FROM books WHERE tenant = ? ORDER BY book", (tenant,)))


def _insert(tx: Transaction, table: str, rows: list[Row]) -> None:
    tx.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
