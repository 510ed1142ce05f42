"""What a snapshot says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from caselore.cases.frozen import Value, field_names
from caselore.cases.times import instant

FILE = "manifest.json"


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot(Value):
    """One tenant's casebooks at one moment. `counts` has each table's rows; `size` and `sha256` describe the data.

    `safety` marks one that a restore took of what it replaced. `source` is the database's path or URL, if it had one.
    """

    name: str
    path: str
    tenant: str
    created_at: datetime
    safety: bool
    format: int
    casebooks: tuple[str, ...]
    counts: Mapping[str, int]
    size: int
    sha256: str
    source: str | None = None


def encoded(snapshot: Snapshot) -> bytes:
    # The name and path are the directory's own, so that it can be moved or renamed.
    fields = {name: getattr(snapshot, name) for name in field_names(Snapshot) if name not in ("name", "path")}
    return msgspec.json.format(msgspec.json.encode(fields)) + b"\n"


def read(directory: Path) -> Snapshot:
    """Raises OSError or ValueError if the directory has no manifest of ours."""
    try:
        fields = msgspec.json.decode((directory / FILE).read_bytes(), type=dict)
        fields |= {"name": directory.name, "path": str(directory), "created_at": instant(fields.get("created_at"))}
        return msgspec.convert(fields, Snapshot)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from error
