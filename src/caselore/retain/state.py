"""A casebook's small stored mapping for applications."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from caselore.cases import interchange, validation
from caselore.cases.errors import NotFoundError, quote
from caselore.retain.books import Book, Session


class MissingKeyError(NotFoundError, KeyError):
    def __str__(self) -> str:
        return f"The state has no key {quote(self.args[0])}."


def put(session: Session, key: str, value: Any) -> None:
    session.tx.execute(
        "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (book, key) DO UPDATE SET body = excluded.body",
        (
            session.book,
            validation.name(key, "A state key"),
            interchange.encode_body(validation.json_value(value, f"State {quote(key)}")),
        ),
    )


def fill(session: Session, defaults: dict[str, Any]) -> None:
    """Store those of `defaults` that the state lacks."""
    for key, value in defaults.items():
        if not session.rows("SELECT 1 FROM state WHERE book = ? AND key = ?", validation.name(key, "A state key")):
            put(session, key, value)


def read_all(session: Session) -> dict[str, Any]:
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
            put(session, key, value)

    def __delitem__(self, key: str) -> None:
        with self._book.writing() as session:
            if not session.rows(
                "DELETE FROM state WHERE book = ? AND key = ? RETURNING key", validation.name(key, "A state key")
            ):
                raise MissingKeyError(key)

    def __iter__(self) -> Iterator[str]:
        with self._book.reading() as session:
            return iter(sorted(key for (key,) in session.rows("SELECT key FROM state WHERE book = ?")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
