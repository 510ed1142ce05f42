"""Choosing the store that a location names."""

import os

from caselore.cases.errors import InputError, shown
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store


def connect(location: str | os.PathLike[str], timeout: float) -> Store:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f'The database must be a path or ":memory:", not {shown(location)}.')
    target = os.fspath(location)
    if not target or "\0" in target or "://" in target:
        raise InputError('The database must be the path of a file, or ":memory:".')
    return SQLiteStore(target, timeout)
