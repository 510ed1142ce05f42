"""What the command line and the server need beyond the public API: copy, check, tokens, imports and listings.

This is the only module outside the core that reaches into a `Lore` or a `Casebook`. It is not part of the public API.
The client registers its own version of each `singledispatch` function here. The others refuse a server's URL.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Literal, NamedTuple, cast

from caselore.attempts import credit
from caselore.casebook import Casebook
from caselore.cases import validation
from caselore.cases.errors import NotFoundError, StoreError, quote
from caselore.cases.records import Value
from caselore.cases.schema import PROBLEM, Schema
from caselore.lore import Lore
from caselore.retain import books, cases, integrity, postgres_url, retrieval_log, snapshot_files, tokens
from caselore.retain.books import Book, Settings
from caselore.retain.copy import copy_database, require_contents
from caselore.retain.intake import Intake
from caselore.retain.lookup import Position, Scan
from caselore.retain.retrieval_log import DecisionSummary
from caselore.retain.sqlite import MEMORY
from caselore.retain.store import Store
from caselore.retain.tokens import Token
from caselore.retrieve import index_file, value_counts
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.view import query_builder
from caselore.reuse import explain
from caselore.reuse.jobs import JOBS
from caselore.revise import signals
from caselore.revise.edits import CaseEdit
from caselore.revise.signals import Signal, Survey

__all__ = [
    "CaseEdit",
    "Checked",
    "CheckedBook",
    "Copied",
    "DecisionSummary",
    "Import",
    "Leftovers",
    "Position",
    "Scan",
    "Token",
    "authenticate",
    "check",
    "check_index",
    "copy",
    "create_token",
    "decisions",
    "existing",
    "exists",
    "first_replaced_problem",
    "has_problem_text",
    "index_is_failing",
    "is_blank",
    "leftovers",
    "list_tokens",
    "postgres_schema",
    "prepare_import",
    "requires_tokens",
    "revoke_token",
    "scan",
    "store_import",
    "uid",
    "values",
]

_CONNECT_SECONDS = 120


# Databases


def exists(location: str) -> bool:
    """Whether opening this path or URL would find a database there, and not create one."""
    if not location.startswith(postgres_url.SCHEMES):
        return location == MEMORY or "://" in location or os.path.exists(location)
    address = postgres_url.parse(location)
    # Without the extra, it is opening that says how to install it.
    with suppress(ImportError):
        from caselore.retain.postgres import PostgresStore

        try:
            PostgresStore(address, _CONNECT_SECONDS, create=False).close()
        except NotFoundError:
            return False
    return True


def postgres_schema(location: str) -> str | None:
    """The schema that a PostgreSQL URL names, or None for any other location. It is safe to show, as a URL is not."""
    return postgres_url.parse(location).schema if location.startswith(postgres_url.SCHEMES) else None


class Copied(NamedTuple):
    """What `copy` did.

    Attributes:
        target: The new database's path, or its URL without credentials.
        counts: The number of rows copied to each table.
        collections: The source's Qdrant collections, which erasing in the copy will not reach.
    """

    target: str | None
    counts: dict[str, int]
    collections: list[str]


def copy(source: Lore, open_target: Callable[[], Lore]) -> Copied:
    """Copy a whole database, with every tenant's casebooks and tokens, all or nothing.

    Args:
        source: The database to read.
        open_target: Opens a new or empty database. It is not called if the source is empty.

    Raises:
        NotFoundError: The source holds nothing.
        InputError: The target is not empty.
    """
    require_contents(source._store)
    with open_target() as target:
        counts = copy_database(source._store, target._store)
    collections = []
    if qdrant := source._qdrant:
        with source._store.read() as tx:
            collections = [qdrant.collection_name(book.uid) for book in books.identities(tx)]
    return Copied(target._store.place, counts, collections)


def check_index(lore: Lore) -> None:
    """Connect to the Qdrant that this database was opened with, if any, and raise `StoreError` if it cannot be used."""
    if lore._qdrant:
        lore._qdrant.check()


def index_is_failing(lore: Lore) -> bool:
    """Whether the last call to this database's Qdrant failed."""
    return lore._qdrant is not None and lore._qdrant.is_failing


class Leftovers(NamedTuple):
    """Where the content of an erased case or a dropped casebook may remain.

    Attributes:
        traces: A sentence on what the database engine may keep, if anything.
        snapshots: The paths of the snapshots that hold the casebook, and of unfinished ones.
        warning: Why the snapshots could not be listed, if they could not.
    """

    traces: str | None
    snapshots: list[str]
    warning: str | None = None


@singledispatch
def leftovers(lore: Lore, name: str) -> Leftovers:
    """What erasing from the casebook of this name, or dropping it, does not reach."""
    traces, folder = lore._store.scrub_leaves, lore._store.snapshot_folder
    if folder is None:
        return Leftovers(traces, [])
    try:
        snapshots, strays = snapshot_files.survey(folder, lore.tenant)
    except StoreError as error:
        return Leftovers(traces, [], str(error))
    return Leftovers(traces, [snapshot.path for snapshot in snapshots if name in snapshot.casebooks] + list(strays))


# Checking


@dataclass(frozen=True, kw_only=True, slots=True)
class CheckedBook(Value):
    """What `check` found in one casebook.

    Attributes:
        tenant: Whose casebook it is.
        name: Its name.
        cases: How many cases it has.
        index: "none" if no index is saved, "sound" if that agrees with the store, "rebuilt" if it did not, and
            "unchecked" if the store is damaged.
        problems: What is wrong with its records, as sentences.
    """

    tenant: str
    name: str
    cases: int
    index: index_file.Verdict | Literal["unchecked"]
    problems: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Checked(Value):
    """What `check` found.

    Attributes:
        ok: Whether no problem was found anywhere.
        problems: What is wrong outside any one casebook, as sentences.
        casebooks: Every casebook of every tenant.
    """

    ok: bool
    problems: tuple[str, ...]
    casebooks: tuple[CheckedBook, ...]


def check(lore: Lore) -> Checked:
    """Verify every tenant's records and saved indexes, and rebuild an index that is wrong. No record is changed."""
    store = lore._store
    problems = _collect(integrity.check_database(store))
    with store.read() as tx:
        names = sorted((book.tenant, book.name) for book in books.identities(tx))
    # An index may hold the last good copy of what a damaged database has lost.
    casebooks = tuple(_check_book(store, tenant, name, may_repair=not problems) for tenant, name in names)
    ok = not problems and not any(casebook.problems for casebook in casebooks)
    return Checked(ok=ok, problems=problems, casebooks=casebooks)


def _check_book(store: Store, tenant: str, name: str, *, may_repair: bool) -> CheckedBook:
    case_count = 0
    index: index_file.Verdict | Literal["unchecked"] = "unchecked"

    def findings() -> Iterator[str]:
        nonlocal case_count, index
        book, is_sound = Book(store, tenant, name, create=False), may_repair
        with book.reading() as session:
            case_count = session.case_count
            for finding in integrity.check_casebook(session):
                is_sound = False
                yield finding
        if is_sound:
            index = index_file.verify(book)

    problems = _collect(findings())
    return CheckedBook(tenant=tenant, name=name, cases=case_count, index=index, problems=problems)


def _collect(findings: Iterator[str]) -> tuple[str, ...]:
    """Damage can stop a check with any exception. That is one more finding, and the other checks go on."""
    found = []
    try:
        for finding in findings:
            found.append(finding)
    except StoreError as error:
        found.append(str(error))
    except Exception as error:
        found.append(f"Its records cannot be read: {type(error).__name__}: {error}")
    return tuple(found)


# Tokens


def create_token(lore: Lore, *, may_write: bool, name: str | None = None) -> tuple[Token, str]:
    """Make a token for this tenant. Returns it with its text, which is not stored and cannot be had again."""
    return tokens.create(lore._store, lore.tenant, may_write=may_write, name=name)


def list_tokens(lore: Lore) -> list[Token]:
    """Every tenant's tokens, revoked ones too, the oldest first."""
    return tokens.list_all(lore._store)


def revoke_token(lore: Lore, id: str) -> Token:
    """Refuse a token from now on. `id` is its id or its text."""
    return tokens.revoke(lore._store, id)


def authenticate(lore: Lore, text: str) -> Token | None:
    """The token with this text, of any tenant, or None if it is unknown or revoked."""
    return tokens.authenticate(lore._store, text)


def requires_tokens(lore: Lore) -> bool:
    """Whether the database has ever had a token. This reads the database, so it also serves as a health check."""
    return tokens.any_created(lore._store)


# Casebooks


def existing(lore: Lore, name: str) -> Casebook | None:
    """The casebook of this name, or None. It is never created."""
    with suppress(NotFoundError):
        return lore._open(validation.name(name, "A casebook's name"), create=False)
    return None


def uid(casebook: Casebook) -> str:
    """An id that changes when the casebook is copied, restored, or dropped and created again."""
    return casebook._book.uid


@singledispatch
def is_blank(casebook: Casebook) -> bool:
    """Whether the casebook has never had a case or a schema."""
    with casebook._book.reading() as session:
        return not session.slots and not session.settings.has_schema


@singledispatch
def has_problem_text(casebook: Casebook) -> bool:
    """Whether any active case has a problem text."""
    with casebook._index.view(query_builder()) as view:
        return cast(TextColumn, view.index.columns[PROBLEM]).rarity().cases > 0


def scan(casebook: Casebook, where: Any = None, order_by: str | None = None) -> Scan:
    """`Casebook.scan` in a form that can be read a page at a time, by any process."""
    return Scan(casebook._book, where, order_by)


def decisions(
    casebook: Casebook, limit: int, kind: str | None = None, before: str | None = None
) -> list[DecisionSummary]:
    """The latest entries of the retrieval log, the newest first. `before` is the id that the last page ended on."""
    casebook._log_buffer.flush()
    return retrieval_log.latest(casebook._book, limit, kind, before)


class DecisionDetails(NamedTuple):
    """What the log holds of a decision, beyond what `Casebook.explain` gives.

    Attributes:
        kind: What kind of answer it was.
        options: The arguments that were not left at their defaults. A routing holds its own.
        questions: For a call of `questions`, the features that it said to ask about.
    """

    kind: str
    options: dict[str, Any]
    questions: list[str] | None


def decision_details(casebook: Casebook, decision_id: str) -> DecisionDetails:
    waiting = casebook._log_buffer.waiting(decision_id)
    with casebook._book.reading() as session:
        decision = retrieval_log.read(session, decision_id, waiting)
    if decision is None:
        raise NotFoundError(f"{session.label} has no decision {quote(decision_id)}.")
    return DecisionDetails(decision.kind, explain.logged_options(decision), explain.logged_questions(decision))


@singledispatch
def values(casebook: Casebook, name: str, *, hidden: bool = False) -> dict[Any, int]:
    """`Casebook.values`. With `hidden`, retired and superseded cases count too."""
    counts = casebook.values(name)
    return value_counts.with_hidden_cases(casebook._book, name, counts) if hidden else counts


def count(casebook: Casebook, where: Any) -> int:
    """How many active cases pass a filter. Under an approximate index, only its candidates are counted."""
    with casebook._index.view(query_builder(where=where)) as view:
        return int(view.visible.sum())


@contextmanager
def editing(casebook: Casebook, case_id: str) -> Iterator[CaseEdit]:
    """One transaction in which to check a case and change it. The block must not use the casebook itself."""
    with casebook._book.writing() as session:
        yield (edit := CaseEdit(session, case_id))
        entry = edit.entry()
    credit.rate_after_verdict(casebook, entry, edit.changed_outcome)


def count_erased(casebook: Casebook) -> int:
    """How many cases have ever been erased. What was read before this last rose may hold their text."""
    with casebook._book.reading() as session:
        return session.erased


def survey_signals(casebook: Casebook) -> Survey:
    """Every curation signal, kept ones too. This reads every case."""
    casebook._log_buffer.flush()
    with casebook._book.reading() as session:
        return signals.survey(session)


def split_survey(casebook: Casebook, survey: Survey) -> tuple[dict[str, Signal], dict[str, Signal]]:
    """A survey's open and kept signals by their ids, as they stand now. This reads only what has changed."""
    with casebook._book.reading() as session:
        return signals.split_survey(session, survey)


class Import:
    """Records that are checked against a schema before any casebook is opened, so that a bad one creates none.

    Attributes:
        schema: What they are checked against.
        records: The records, for a store that has to read them again.
    """

    def __init__(self, schema: Schema, records: Iterable[Any], intake: Intake) -> None:
        self.schema, self.records, self._intake = schema, records, intake

    def take(self, records: Iterable[Any]) -> None:
        """Check these records and hold them for `store_import`."""
        self._intake.take(records)


@singledispatch
def first_replaced_problem(casebook: Casebook, checked: Import) -> str | None:
    """The id of a stored case whose problem text an import would replace, if there is one."""
    with casebook._book.reading() as session:
        return cases.first_replaced_problem(session, checked._intake)


@singledispatch
def store_import(casebook: Casebook, checked: Import) -> None:
    """Declare the schema and store the records in one transaction, so a stopped import fixes no type."""
    with casebook._book.writing() as session:
        cases.declare_schema(session, checked.schema)
        cases.write_intake(session, checked._intake)
    casebook.embed()


@contextmanager
def prepare_import(schema: Schema, records: Iterable[Any]) -> Iterator[Import]:
    """An empty `Import` for records of this schema. Its temporary files go when the block ends."""
    with closing(Intake(Settings(schema, declared=True), "The schema", JOBS)) as intake:
        yield Import(schema, records, intake)
