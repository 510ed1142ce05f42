"""What a postgresql:// URL says. No message here repeats any of it, because it may hold a password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from caselore.cases.errors import InputError

SCHEMES = ("postgresql://", "postgres://")
_OWN_OPTIONS = ("schema", "pool_size", "index_folder", "snapshot_folder")
MALFORMED = (
    "The PostgreSQL URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
    f"percent-encoding any of @ / ? & % in a part. The options are libpq's, and {', '.join(_OWN_OPTIONS)}."
)


@dataclass(frozen=True, kw_only=True)
class Address:
    """A URL's options for caselore, and the `url` that remains for libpq."""

    url: str = field(repr=False)
    schema: str
    pool_size: int
    index_folder: Path | None
    snapshot_folder: Path | None


def parse(url: str) -> Address:
    # A stray @ or / would make libpq take part of the password for the host or database, which messages name.
    parts = re.fullmatch(r"(\w+://(?:[^@/?]*@)?[^@?]*)(?:\?([^@]*))?", url)
    if parts is None or not url.isprintable() or "%00" in url:
        raise InputError(MALFORMED)
    own, for_libpq = {}, []
    for option in filter(None, (parts[2] or "").split("&")):
        key, _, value = option.partition("=")
        if key in _OWN_OPTIONS:
            own[key] = unquote(value)
        else:
            for_libpq.append(option)
    schema, pool_size = own.get("schema", "caselore"), own.get("pool_size", "5")
    if not re.fullmatch("(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
        raise InputError("The URL's schema must be up to 63 of a-z, 0-9 and _, and not start with a digit or pg_.")
    if not re.fullmatch("[1-9][0-9]{0,2}", pool_size):
        raise InputError("The URL's pool_size must be a whole number from 1 to 999.")
    return Address(
        url=f"{parts[1]}?{'&'.join(for_libpq)}" if for_libpq else parts[1],
        schema=schema,
        pool_size=int(pool_size),
        index_folder=_folder(own.get("index_folder")),
        snapshot_folder=_folder(own.get("snapshot_folder")),
    )


def _folder(path: str | None) -> Path | None:
    return Path(os.path.abspath(os.path.expanduser(path))) if path else None
