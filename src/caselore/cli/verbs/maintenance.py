"""Verbs that check and copy a database, and manage its tokens."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import typer

from caselore.cases.errors import NotFoundError, StoreError, quote
from caselore.cases.format import pluralize
from caselore.cases.records import Value
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import draw, one_line, table
from caselore.cli.terminal import Output, note, say
from caselore.lore import Lore, store_of
from caselore.retain import integrity as stored
from caselore.retain import sqlite, tokens
from caselore.retain.books import Book
from caselore.retain.copy import copy_database, require_contents, uids
from caselore.retain.store import Store
from caselore.retain.tokens import Token
from caselore.retrieve import index as indexes

_DAMAGED = 3
_UNCHECKED = "unchecked"
_INDEX = {
    indexes.NONE: "no saved index",
    indexes.SOUND: "its index agrees",
    indexes.REBUILT: "its index was damaged or out of date, and has been rebuilt",
    _UNCHECKED: "its index was left as it is",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class CheckedBook(Value):
    tenant: str
    name: str
    cases: int
    index: str
    problems: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Checked(Value):
    """`problems` are those outside any one casebook."""

    ok: bool
    problems: tuple[str, ...]
    casebooks: tuple[CheckedBook, ...]


def check(database: Database, output: Output) -> None:
    """Verify the database and its saved indexes, and rebuild an index that is wrong. No record is changed."""
    if database.book is not None:
        raise UsageError("check covers every casebook of every tenant. Leave out --book.")
    # Opening would make a new database of it.
    if os.path.isfile(database.location) and not os.path.getsize(database.location):
        raise StoreError(f"The file {database.whereabouts} is empty. Check --db, or restore a snapshot.")
    with database.open() as lore:
        checked = _checked(store_of(lore))
    if database.index_url:
        note("Qdrant's collections were not compared with the database.")
    output.show(checked, lambda: _show(checked))
    if not checked.ok:
        raise typer.Exit(_DAMAGED)


def _checked(store: Store) -> Checked:
    problems = _found(lambda: stored.check_database(store))
    with store.read() as tx:
        names = sorted(tx.execute("SELECT tenant, name FROM books"))
    # An index may hold the last good copy of what a damaged database has lost.
    casebooks = tuple(_checked_book(store, tenant, name, may_repair=not problems) for tenant, name in names)
    return Checked(
        ok=not problems and not any(each.problems for each in casebooks), problems=problems, casebooks=casebooks
    )


def _checked_book(store: Store, tenant: str, name: str, *, may_repair: bool) -> CheckedBook:
    cases, index = 0, _UNCHECKED

    def findings() -> Iterator[str]:
        nonlocal cases, index
        book, is_sound = Book(store, tenant, name), may_repair
        with book.reading() as session:
            cases = session.slots - session.erased
            for finding in stored.check_casebook(session):
                is_sound = False
                yield finding
        if is_sound:
            index = indexes.check_saved_index(book)

    problems = _found(findings)
    return CheckedBook(tenant=tenant, name=name, cases=cases, index=index, problems=problems)


def _found(findings: Callable[[], Iterator[str]]) -> tuple[str, ...]:
    """Damage can also stop a check, in any way. That is one more finding, and the other checks go on."""
    found = []
    try:
        for finding in findings():
            found.append(finding)
    except StoreError as error:
        found.append(str(error))
    except Exception as error:
        found.append(f"Its records cannot be read: {type(error).__name__}: {error}")
    return tuple(found)


def _show(checked: Checked) -> None:
    for problem in checked.problems:
        say(problem)
    for each in checked.casebooks:
        say(
            f"{quote(each.name)} of tenant {quote(each.tenant)}: {pluralize(each.cases, 'case')}; {_INDEX[each.index]}."
        )
        for problem in each.problems:
            say(f"  {problem}")
    if checked.ok:
        say(f"The database is sound, with {pluralize(len(checked.casebooks), 'casebook')}.")
    else:
        say("Problems remain, and no record was changed. If records are damaged, restore a snapshot to a new --db.")


def copy(
    source: Annotated[str, typer.Argument(help="The database to read: a path or a postgresql:// URL.")],
    target: Annotated[str, typer.Argument(help="A new or empty database.")],
    output: Output,
) -> None:
    """Copy a whole database to another store: every tenant, with logs and tokens."""
    if any(not each.strip() or each == sqlite.MEMORY for each in (source, target)):
        raise UsageError("Give a path or a postgresql:// URL for both the source and the target.")
    if not (origin := Database(db=source)).exists:
        raise NotFoundError(f"There is no database {origin.whereabouts} to copy. Check the source.")
    with origin.open() as old:
        require_contents(store_of(old))
        with Database(db=target).open(create=True) as new:
            counts, place = copy_database(store_of(old), store_of(new)), store_of(new).place
        left = [f"caselore-{uid}" for uid in uids(store_of(old))] if origin.index_url else []
    copied = f"{pluralize(counts['books'], 'casebook')} with {pluralize(counts['cases'], 'case')}"
    summary = f"Copied {copied} and {pluralize(counts['tokens'], 'token')} to {place}. Every table's row count matches."
    output.show({"target": place, "counts": counts}, summary)
    if left:
        note(f"Erasing in the copy misses the source's Qdrant collections. Once moved, delete: {' '.join(left)}")


def create(
    database: Database,
    output: Output,
    name: Annotated[str | None, typer.Argument(help="Who or what it is for.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="It may ask, but changes nothing.")] = False,
) -> None:
    """Make a token for the tenant, and print it this once. From then on the server requires tokens."""
    is_new = not database.exists
    with _opened(database, create=True) as lore:
        token, text = tokens.create(store_of(lore), lore.tenant, may_write=not read_only, name=name)
    output.show(token.to_dict() | {"token": text}, text)
    if not output.as_json:
        note(f"Token {token.id} is {_rights(token)} for tenant {one_line(token.tenant)}. It cannot be shown again.")
        note(f"It is for the database {database.whereabouts}.")
    if is_new:
        note(f"Warning: there was no database {database.whereabouts}, so one was created. It guards no other.")


def list_tokens(database: Database, output: Output) -> None:
    """List every tenant's tokens, revoked ones too."""
    with _opened(database) as lore:
        found = tokens.list_all(store_of(lore))
    rows = [
        [
            each.id,
            each.tenant,
            each.name or "",
            "revoked" if each.revoked_at else _rights(each),
            f"{each.created_at:%F}",
        ]
        for each in found
    ]
    view = (lambda: draw(table(["id", "tenant", "name", "access", "created"], rows))) if rows else "No tokens."
    output.show([each.to_dict() for each in found], view)


def revoke(
    id: Annotated[str, typer.Argument(help="An id from caselore token list, or the token itself.")],
    database: Database,
    output: Output,
) -> None:
    """Refuse a token from now on, on every server."""
    with _opened(database) as lore:
        token = tokens.revoke(store_of(lore), id)
    output.show(token, f"Revoked token {token.id} of tenant {one_line(token.tenant)}.")


def _opened(database: Database, *, create: bool = False) -> Lore:
    if database.book is not None:
        raise UsageError("A token covers all of a tenant's casebooks. Leave out --book.")
    return database.open(create=create)


def _rights(token: Token) -> str:
    return "read-write" if token.may_write else "read-only"


TOKEN: dict[str, Callable[..., None]] = {"create": create, "list": list_tokens, "revoke": revoke}
