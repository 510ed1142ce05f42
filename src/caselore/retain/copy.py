"""Copying casebooks whole from one store to another, a batch of rows at a time, in portable SQL."""

import os
from itertools import islice

from caselore.cases.errors import InputError, NotFoundError, StoreError
from caselore.retain import tokens
from caselore.retain.books import TABLES
from caselore.retain.store import Row, Store, Transaction, first_row, insert

# Small, because one row may hold a case of several megabytes.
_BATCH = 200


def require_contents(source: Store) -> None:
    """Asked before the target is created, since copying nothing must not pass for success."""
    with source.read() as tx:
        if _is_empty(tx):
            raise NotFoundError(f"The database {source.place} holds nothing to copy. The source comes first.")


def _is_empty(tx: Transaction) -> bool:
    return not any(first_row(tx.execute(f"SELECT 1 FROM {table} LIMIT 1")) for table in ("books", "tokens"))


def copy_database(source: Store, target: Store) -> dict[str, int]:
    """Fill an empty database with another as it is at one moment, all or none. Gives each table's rows."""
    with source.read() as reading, target.write(None) as writing:
        # Merging would let each side's tokens reach the other's casebooks, wherever two tenants share a name.
        if not _is_empty(writing):
            raise InputError(
                "The target already has casebooks or tokens, so nothing was copied. Copy to a new database, "
                "or bring one tenant over with caselore snapshot."
            )
        transfer(reading, writing, None)
        tokens.transfer(reading, writing, None)
        expected, found = _totals(reading), _totals(writing)
        for table, count in expected.items():
            if found[table] != count:
                raise StoreError(
                    f"The source has {count:,} rows of {table} but {found[table]:,} arrived, so nothing was copied. "
                    "The source may be damaged: copy from a snapshot restored into a new database."
                )
    return found


def _totals(tx: Transaction) -> dict[str, int]:
    tables = ("books", *TABLES, "tokens")
    return {table: count for table in tables for (count,) in tx.execute(f"SELECT COUNT(*) FROM {table}")}


def transfer(source: Transaction, target: Transaction, tenant: str | None) -> dict[str, int]:
    """Add a tenant's casebooks, or everyone's, to a target that has none of theirs. Gives each table's rows."""
    copied = dict.fromkeys(("books", *TABLES), 0)
    ((key,),) = target.execute("SELECT COALESCE(MAX(book), 0) FROM books")
    for old, owner, name, _, *rest in _books(source, tenant):
        key += 1
        # A new uid, so that no open casebook or saved index can take the copy for the one that it knows.
        insert(target, "books", [(key, owner, name, os.urandom(16).hex(), *rest)])
        copied["books"] += 1
        for table, order in TABLES.items():
            rows = iter(source.stream(f"SELECT * FROM {table} WHERE book = ? ORDER BY {order}", (old,)))
            while batch := [(key, *row[1:]) for row in islice(rows, _BATCH)]:
                insert(target, table, batch)
                copied[table] += len(batch)
    return copied


def counts(tx: Transaction, tenant: str) -> dict[str, int]:
    """How many rows a tenant has in each table."""
    sql = "SELECT COUNT(*) FROM {} WHERE book IN (SELECT book FROM books WHERE tenant = ?)"
    return {table: count for table in ("books", *TABLES) for (count,) in tx.execute(sql.format(table), (tenant,))}


def _books(tx: Transaction, tenant: str | None) -> list[Row]:
    if tenant is None:
        return list(tx.execute("SELECT * FROM books ORDER BY book"))
    return list(tx.execute("SELECT * FROM books WHERE tenant = ? ORDER BY book", (tenant,)))
