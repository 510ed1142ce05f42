"""The tokens that let a request use one tenant's casebooks. Only their digests are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from caselore.cases import times, validation
from caselore.cases.errors import NotFoundError, quote
from caselore.cases.records import Value
from caselore.retain.store import Row, Store, Transaction, first_row

_FIELDS = "id, tenant, name, may_write, created_at, revoked_at"
# No casebook has this key, so a revocation need not wait for one's writer.
_LOCK = -1


@dataclass(frozen=True, kw_only=True, slots=True)
class Token(Value):
    """A token, without its text.

    Attributes:
        id: Names it for revoking. It is also part of the text.
        tenant: Whose casebooks it opens.
        name: Who or what it is for.
        may_write: Whether it may change anything.
        created_at: When it was made.
        revoked_at: When it was revoked, if it has been.
    """

    id: str
    tenant: str
    name: str | None
    may_write: bool
    created_at: datetime
    revoked_at: datetime | None


def create(store: Store, tenant: str, *, may_write: bool, name: str | None = None) -> tuple[Token, str]:
    """A new token and its text, which cannot be had again."""
    name = None if name is None else validation.name(name, "A token's name")
    # The id is part of the text, so whoever finds a leaked token knows which one to revoke.
    row = (secrets.token_hex(6), tenant, name, int(may_write), times.now(), None)
    text = f"lore_{row[0]}_{secrets.token_hex(24)}"
    with store.write(_LOCK) as tx:
        tx.execute(f"INSERT INTO tokens ({_FIELDS}, digest) VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, _digest(text)))
    return _token(row), text


def list_all(store: Store) -> list[Token]:
    """Every tenant's tokens, revoked ones too, the oldest first."""
    with store.read() as tx:
        return [_token(row) for row in tx.execute(f"SELECT {_FIELDS} FROM tokens ORDER BY created_at, id")]


def revoke(store: Store, token_id: str) -> Token:
    """The row stays, so that a database that has had tokens goes on requiring them."""
    token_id = validation.name(token_id, "A token's id")
    if token_id.startswith("lore_"):
        token_id = token_id.split("_")[1]
    with store.write(_LOCK) as tx:
        tx.execute("UPDATE tokens SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL", (times.now(), token_id))
        if row := first_row(tx.execute(f"SELECT {_FIELDS} FROM tokens WHERE id = ?", (token_id,))):
            return _token(row)
    raise NotFoundError(f"There is no token {quote(token_id)}. See caselore token list.")


def authenticate(store: Store, text: str) -> Token | None:
    """The token with this text, unless it is revoked."""
    with store.read() as tx:
        row = first_row(tx.execute(f"SELECT {_FIELDS} FROM tokens WHERE digest = ?", (_digest(text),)))
    return _token(row) if row and row[-1] is None else None


def any_created(store: Store) -> bool:
    with store.read() as tx:
        return first_row(tx.execute("SELECT 1 FROM tokens LIMIT 1")) is not None


def transfer(source: Transaction, target: Transaction, tenant: str | None) -> int:
    """Copy a tenant's tokens, or everyone's, and count them. One that the target has stays as it is there."""
    rows = [row for row in source.execute(f"SELECT {_FIELDS}, digest FROM tokens") if tenant in (None, row[1])]
    target.executemany(
        f"INSERT INTO tokens ({_FIELDS}, digest) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows
    )
    return len(rows)


def _digest(text: str) -> str:
    # 192 random bits cannot be guessed, so a slow hash would add nothing but time to each request.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _token(row: Row) -> Token:
    token_id, tenant, name, may_write, created_at, revoked_at = row
    return Token(
        id=token_id,
        tenant=tenant,
        name=name,
        may_write=bool(may_write),
        created_at=times.from_micros(created_at),
        revoked_at=None if revoked_at is None else times.from_micros(revoked_at),
    )
