"""The verb that verifies a database and repairs its indexes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import typer

from caselore.cases.errors import StoreError, shown
from caselore.cases.frozen import Value
from caselore.cases.wording import count
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output, note, say
from caselore.lore import store_of
from caselore.retain import checking as stored
from caselore.retain.books import Book
from caselore.retain.store import Store
from caselore.retrieve import checking as indexes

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
    problems = _found(lambda: stored.of_database(store))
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
            for finding in stored.of_casebook(session):
                is_sound = False
                yield finding
        if is_sound:
            index = indexes.check(book)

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
        say(f"{shown(each.name)} of tenant {shown(each.tenant)}: {count(each.cases, 'case')}; {_INDEX[each.index]}.")
        for problem in each.problems:
            say(f"  {problem}")
    if checked.ok:
        say(f"The database is sound, with {count(len(checked.casebooks), 'casebook')}.")
    else:
        say("Problems remain, and no record was changed. If records are damaged, restore a snapshot to a new --db.")
