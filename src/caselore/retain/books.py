"""One casebook inside a store: its settings, its application state, and the transactions that read and change it."""

import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from caselore.cases import interchange, limits, times, validation
from caselore.cases.errors import InputError, NotFoundError, StoreError, quote
from caselore.cases.features import Feature
from caselore.cases.schema import Schema, stored_schema
from caselore.retain.store import Row, Store, Transaction, first_row, select_in

# The tables of a casebook's rows, with the order in which an index of each holds them. `book` is the first column.
TABLES = {
    "settings": "book",
    "writes": "seq",
    "cases": "slot",
    "history": "slot, version",
    "tombstones": "slot",
    "outcomes": "seq, line",
    "feedback": "seq, line",
    "citations": "slot, source",
    "queries": "id",
    "retrievals": "id",
    "answer_tails": "id",
    "tallies": "slot",
    "compactions": "book",
    "state": "key",
    "vectors": "slot, part, digest",
    "changes": "place",
    "erasures": "seq",
    "fits": "key",
}
# The write lock for creating casebooks. No casebook has this key, so creating one holds up no other's writer.
_CREATING = -2


class CasebookGoneError(StoreError):
    """The casebook was dropped, or replaced by a restore, after it was opened."""


@dataclass(frozen=True)
class Settings:
    """What a casebook stores about itself.

    Attributes:
        schema: Its features, and how each is compared.
        declared: Whether anyone has given a schema. Until then, new features are inferred as they arrive.
        results: The names of the results that outcomes have reported.
        tuning: Each job's tuned settings, by key.
        inferred: The features whose type was inferred, and may still change.
    """

    schema: Schema = field(default_factory=Schema)
    declared: bool = False
    results: tuple[str, ...] = ()
    tuning: Mapping[str, Any] = field(default_factory=dict)
    inferred: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.results) > limits.FEATURES:
            raise InputError(f"A casebook can have at most {limits.FEATURES:,} differently named results.")
        for name in self.results:
            if name in self.schema.features:
                raise InputError(f"{quote(name)} cannot be both a feature and a result. Give one of them another name.")

    def with_schema(self, newer: Schema) -> "Settings":
        """Tuning is dropped when a stored part changes, since it would override the change."""
        schema = self.schema.updated(newer)
        kept = all(schema.parts[name].to_dict() == part.to_dict() for name, part in self.schema.parts.items())
        return replace(self, schema=schema, tuning=self.tuning if kept else {})

    def with_feature(self, name: str, feature: Feature) -> "Settings":
        """Replace an inferred feature. Tuning is dropped only if it was fitted to another type."""
        schema = replace(self.schema, features={**self.schema.features, name: feature})
        kept = type_name(feature) == type_name(self.schema.features[name])
        return replace(self, schema=schema, tuning=self.tuning if kept else {})

    def filled_from(self, other: "Settings") -> "Settings":
        """These settings, plus the features and tuning that only `other` has."""
        tuning = {**other.tuning, **self.tuning}
        if not self.has_schema:
            return replace(other, results=self.results, tuning=tuning)
        absent = {name: feature for name, feature in other.schema.features.items() if name not in self.schema.features}
        inferred = () if self.declared else (*self.inferred, *(name for name in other.inferred if name in absent))
        schema = replace(self.schema, features={**self.schema.features, **absent})
        return replace(self, schema=schema, tuning=tuning, inferred=inferred)

    @property
    def has_schema(self) -> bool:
        return self.declared or self.schema != Schema()

    def with_results(self, names: Iterable[str]) -> "Settings":
        results = tuple(dict.fromkeys((*self.results, *names)))
        return self if results == self.results else replace(self, results=results)

    def encoded(self) -> bytes:
        stored = {"schema": self.schema.to_dict(), "declared": self.declared, "inferred": self.inferred}
        return validation.encode_json(stored | {"results": self.results, "tuning": self.tuning})

    @classmethod
    def decoded(cls, body: bytes) -> "Settings":
        stored = validation.decode_json(body)
        schema = stored_schema(stored["schema"])
        return cls(schema, stored["declared"], tuple(stored["results"]), stored["tuning"], tuple(stored["inferred"]))


def type_name(feature: Feature) -> str:
    """The stored name of a feature's type, whether or not this process has registered it."""
    return str(feature.to_dict()["type"])


def job_settings(key: str, stored: Any) -> dict[str, Any]:
    """What this release knows of one job's stored tuning, checked. A later release may add settings."""
    try:
        tuning = validation.mapping(stored, "it")
        known: dict[str, Any] = {}
        if "k" in tuning:
            known["k"] = validation.integer(tuning["k"], "k", 1, limits.K)
        if "shrinkage" in tuning:
            known["shrinkage"] = validation.number(tuning["shrinkage"], "shrinkage", 0.001, 1000)
        if tuning.get("weights") is not None:
            weights = validation.mapping(tuning["weights"], "weights").items()
            known["weights"] = {
                name: validation.number(weight, f"the weight of {quote(name)}", 0) for name, weight in weights
            }
    except InputError as error:
        raise InputError(f"The tuning of {quote(key)}: {error} Remove it from the header, or untune the job.") from None
    return known


@dataclass(slots=True)
class Session:
    """A transaction on one casebook.

    Attributes:
        tx: The database transaction.
        book: The casebook's key in every table.
        label: How messages name the casebook.
        settings: Its settings. Assigning to this in a write stores them.
        seq: The number of its latest write. In a write, that write's own number.
        stamp: A random number that identifies the write `seq`.
        slots: How many cases it has ever had, which is also the next case's slot.
        lines: How many outcome and feedback lines it has ever had, which is also the next one's number.
        erased: How many of its cases have been erased.
        now: In a write, the time of that write.
        changed: Whether this write has changed something that an index follows.
    """

    tx: Transaction
    book: int
    label: str
    settings: Settings
    seq: int
    stamp: int
    slots: int
    lines: int
    erased: int
    now: int = 0
    changed: bool = False

    @property
    def case_count(self) -> int:
        return self.slots - self.erased

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Run `sql`, whose first placeholder is the casebook."""
        return list(self.tx.execute(sql, (self.book, *parameters)))

    def change(self, sql: str, *parameters: object) -> None:
        """Run a statement whose effect an index has to follow."""
        self.changed = True
        self.tx.execute(sql, parameters)

    def find(self, ids: list[str]) -> dict[str, int]:
        """The slots of those of `ids` that exist."""
        return dict(select_in(self.tx, "SELECT id, slot FROM cases WHERE book = ? AND id IN ({})", (self.book,), ids))

    def slot(self, case_id: str) -> int:
        if found := self.find([case_id]):
            return found[case_id]
        trimmed = case_id.strip()
        similar = self.find([trimmed, trimmed.lower(), trimmed.upper(), trimmed.capitalize()])
        hint = f" Did you mean {quote(min(similar))}?" if similar else ""
        raise NotFoundError(f"{self.label} has no case {quote(case_id)}.{hint}")

    def descends_from(self, seq: int, stamp: int) -> bool:
        """Whether the write that an index last saw is part of this casebook's past."""
        if seq == self.seq:
            return stamp == self.stamp
        return self.rows("SELECT stamp FROM writes WHERE book = ? AND seq = ?", seq) == [(stamp,)]


class Book:
    """The stored side of a casebook. Making one creates the casebook if it is new, unless `create` is false."""

    def __init__(self, store: Store, tenant: str, name: str, *, create: bool = True) -> None:
        self.store, self.tenant, self.name = store, tenant, name
        self.label = f"Casebook {quote(name)}"
        self._settings = (-1, Settings())
        lookup = "SELECT book, uid FROM books WHERE tenant = ? AND name = ?"
        with store.read() as tx:
            row = first_row(tx.execute(lookup, (tenant, name)))
        if row is None:
            if not create:
                raise NotFoundError(f"There is no casebook {quote(name)}.")
            with store.write(_CREATING) as tx:
                row = first_row(tx.execute(lookup, (tenant, name))) or _create(tx, tenant, name)
        # A key may be used again after a drop, but a uid never is.
        self.key: int = row[0]
        self.uid: str = row[1]

    def _session(self, tx: Transaction) -> Session:
        sql = "SELECT settings_stamp, seq, stamp, slots, lines, erased FROM books WHERE book = ? AND uid = ?"
        head = first_row(tx.execute(sql, (self.key, self.uid)))
        if head is None:
            raise CasebookGoneError(
                f"{self.label} is gone, because it was dropped or the database was restored or replaced. Open it again."
            )
        settings_stamp, *counters = head
        cached_stamp, settings = self._settings
        if cached_stamp != settings_stamp:
            ((body,),) = tx.execute("SELECT body FROM settings WHERE book = ?", (self.key,))
            settings = Settings.decoded(body)
            self._settings = (settings_stamp, settings)
        return Session(tx, self.key, self.label, settings, *counters)

    def is_gone(self) -> bool:
        """Whether this casebook has been dropped, or replaced by a restore."""
        with self.store.read() as tx:
            return not first_row(tx.execute("SELECT 1 FROM books WHERE book = ? AND uid = ?", (self.key, self.uid)))

    def reload(self) -> None:
        """Read the settings afresh, since a feature type may have been registered meanwhile."""
        self._settings = (-1, Settings())

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A consistent view of what is committed."""
        with self.store.read() as tx:
            yield self._session(tx)

    @contextmanager
    def writing(self, wait: float | None = None, *, durable: bool = True) -> Iterator[Session]:
        """A write, as `Store.write` describes. It takes a sequence number only if an index has to follow it."""
        with self.store.write(self.key, wait, durable) as tx:
            session = self._session(tx)
            before = session.settings
            session.seq, session.stamp, session.now = session.seq + 1, _random_stamp(), times.now()
            yield session
            if session.settings is not before and (body := session.settings.encoded()) != before.encoded():
                session.change("UPDATE settings SET body = ? WHERE book = ?", body, self.key)
                session.change("UPDATE books SET settings_stamp = ? WHERE book = ?", session.stamp, self.key)
            if session.changed:
                tx.execute(
                    "UPDATE books SET seq = ?, stamp = ?, slots = ?, lines = ?, erased = ? WHERE book = ?",
                    (session.seq, session.stamp, session.slots, session.lines, session.erased, self.key),
                )
                tx.execute("INSERT INTO writes VALUES (?, ?, ?)", (self.key, session.seq, session.stamp))

    def drop(self) -> None:
        """Delete every row of the casebook."""
        with self.store.write(self.key) as tx:
            # Raises if it is gone already, when the key may belong to another casebook.
            self._session(tx)
            delete(tx, [self.key])


class Identity(NamedTuple):
    """The ways in which a casebook is named."""

    key: int
    tenant: str
    name: str
    uid: str


def identities(tx: Transaction, tenant: str | None = None) -> list[Identity]:
    """A tenant's casebooks, or with None every tenant's."""
    condition, parameters = ("", ()) if tenant is None else ("WHERE tenant = ?", (tenant,))
    rows = tx.execute(f"SELECT book, tenant, name, uid FROM books {condition} ORDER BY book", parameters)
    return [Identity(*row) for row in rows]


def names(store: Store, tenant: str) -> list[str]:
    with store.read() as tx:
        return sorted(name for (name,) in tx.execute("SELECT name FROM books WHERE tenant = ?", (tenant,)))


def delete(tx: Transaction, keys: Iterable[int]) -> None:
    """Delete every row of these casebooks."""
    parameters = [(key,) for key in keys]
    for table in (*TABLES, "books"):
        tx.executemany(f"DELETE FROM {table} WHERE book = ?", parameters)


def _create(tx: Transaction, tenant: str, name: str) -> Row:
    ((key,),) = tx.execute("SELECT COALESCE(MAX(book), 0) + 1 FROM books")
    uid = os.urandom(16).hex()
    tx.execute("INSERT INTO books VALUES (?, ?, ?, ?, 0, 0, 0, 0, 0, 0)", (key, tenant, name, uid))
    tx.execute("INSERT INTO settings VALUES (?, ?)", (key, Settings().encoded()))
    tx.execute("INSERT INTO writes VALUES (?, 0, 0)", (key,))
    return key, uid


def _random_stamp() -> int:
    return int.from_bytes(os.urandom(7))


class MissingKeyError(NotFoundError, KeyError):
    def __str__(self) -> str:
        return f"The state has no key {quote(self.args[0])}."


def _put_state(session: Session, key: str, value: Any) -> None:
    session.tx.execute(
        "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (book, key) DO UPDATE SET body = excluded.body",
        (
            session.book,
            validation.name(key, "A state key"),
            interchange.encode_body(validation.json_value(value, f"State {quote(key)}")),
        ),
    )


def fill_state(session: Session, defaults: dict[str, Any]) -> None:
    """Store those of `defaults` that the state lacks."""
    for key, value in defaults.items():
        if not session.rows("SELECT 1 FROM state WHERE book = ? AND key = ?", validation.name(key, "A state key")):
            _put_state(session, key, value)


def read_state(session: Session) -> dict[str, Any]:
    return {
        key: validation.decode_json(body)
        for key, body in sorted(session.rows("SELECT key, body FROM state WHERE book = ?"))
    }


class State(MutableMapping[str, Any]):
    """JSON values by name. Each assignment is a durable write; changing a value in place stores nothing."""

    def __init__(self, book: Book) -> None:
        self._book = book

    def __getitem__(self, key: str) -> Any:
        with self._book.reading() as session:
            for (body,) in session.rows(
                "SELECT body FROM state WHERE book = ? AND key = ?", validation.name(key, "A state key")
            ):
                return validation.decode_json(body)
        raise MissingKeyError(key)

    def __setitem__(self, key: str, value: Any) -> None:
        with self._book.writing() as session:
            _put_state(session, key, value)

    def __delitem__(self, key: str) -> None:
        with self._book.writing() as session:
            if not session.rows("SELECT 1 FROM state WHERE book = ? AND key = ?", validation.name(key, "A state key")):
                raise MissingKeyError(key)
            session.tx.execute("DELETE FROM state WHERE book = ? AND key = ?", (session.book, key))

    def __iter__(self) -> Iterator[str]:
        with self._book.reading() as session:
            return iter(sorted(key for (key,) in session.rows("SELECT key FROM state WHERE book = ?")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
