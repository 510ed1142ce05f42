"""What a database engine must provide. tests/retain holds the contract that each one passes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

Row = tuple[Any, ...]


class Transaction(Protocol):
    """Runs portable SQL with `?` placeholders. A statement's failure may surface at a later one, or at the commit."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Row]: ...

    def stream(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Row]:
        """`execute`, for a SELECT whose rows may not fit in memory."""

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Store(Protocol):
    """A transactional SQL database in caselore's layout. Engine failures surface as `StoreError`."""

    @property
    def place(self) -> str | None:
        """Its path, or its URL without credentials. One in memory has none."""

    @property
    def scrub_leaves(self) -> str | None:
        """A sentence on what `scrub` cannot remove, if anything."""

    @property
    def index_folder(self) -> Path | None:
        """Where indexes may be saved, if anywhere."""

    @property
    def snapshot_folder(self) -> Path | None:
        """Where snapshots go unless the caller says, if anywhere."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view of what is committed. It never waits for a writer."""

    def write(self, book: int | None, wait: float | None = None) -> AbstractContextManager[Transaction]:
        """An all-or-nothing, durable change, serialised with other writes to `book`, or with None to any casebook.

        `wait` is in seconds.
        """

    def scrub(self) -> None:
        """Remove what deleted rows have left behind in the engine's files."""

    def damage(self) -> list[str]:
        """What the engine's own check finds wrong with its files, as sentences."""

    def close(self) -> None: ...


def first_row(rows: Iterable[Row]) -> Row | None:
    return next(iter(list(rows)), None)


def insert(tx: Transaction, table: str, rows: Sequence[Row]) -> None:
    """Add whole rows, in the form of statement that an engine can load in bulk."""
    if rows:
        tx.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def select_in(tx: Transaction, sql: str, parameters: Sequence[Any], keys: Sequence[Any]) -> Iterator[Row]:
    """Run `sql`, whose last placeholder is `IN ({})`, over any number of keys."""
    for start in range(0, len(keys), 500):
        some = keys[start : start + 500]
        yield from tx.execute(sql.format(",".join("?" * len(some))), (*parameters, *some))
