"""Choosing the store that a location names."""

import os

from caselore.cases.errors import InputError, StoreError, needs_extra
from caselore.retain.postgres import address
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store

_KINDS = 'the path of a file, ":memory:", or a postgresql:// URL as a string'


def connect(location: str | os.PathLike[str], timeout: float) -> Store:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The database must be {_KINDS}, not {type(location).__name__}.")
    target = os.fspath(location)
    if target.startswith(address.SCHEMES):
        return _postgres(address.parse(target), timeout)
    # A URL that has been through pathlib has lost a slash, and would become a folder named after its password.
    if not target or "\0" in target or "://" in target or target.startswith(("postgresql:", "postgres:")):
        raise InputError(f"The database must be {_KINDS}.")
    return SQLiteStore(target, timeout)


def _postgres(where: address.Address, timeout: float) -> Store:
    try:
        from caselore.retain.postgres.store import PostgresStore
    except ImportError as error:
        raise StoreError(f"{needs_extra('PostgreSQL', 'postgres')}. {error}.") from error
    return PostgresStore(where, timeout)
