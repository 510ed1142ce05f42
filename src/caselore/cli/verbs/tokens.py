"""Make, list and revoke the tokens of `caselore serve`."""

from collections.abc import Callable
from typing import Annotated

import typer

from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output, note
from caselore.cli.views.drawing import draw, table
from caselore.cli.views.phrases import one_line
from caselore.lore import Lore, store_of
from caselore.retain import tokens
from caselore.retain.tokens import Token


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
        found = tokens.listed(store_of(lore))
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
