"""An index as one file: a checksummed header, then its arrays. A file that is wrong in any way is ignored."""

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from caselore.cases import validation
from caselore.retain.books import Session
from caselore.retrieve.columnar import ColumnarIndex, same_kinds
from caselore.retrieve.columns import column_for

# Raise the number whenever the arrays or the way text is cut into words change.
_MAGIC = b"caselore index 5"
_PREFIX = struct.Struct("<16sII")


def path_in(folder: Path, book: int) -> Path:
    return folder / f"{book}.index"


def save(index: ColumnarIndex, uid: str, path: Path) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in index.arrays()}
    header = validation.encode_json(
        {
            "state": [uid, index.seq, index.stamp, index.erased],
            "columns": index.kinds(),
            "arrays": [[name, array.dtype.str, len(array), zlib.crc32(array.data)] for name, array in arrays.items()],
        }
    )
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "wb", opener=_private) as file:
            file.write(_PREFIX.pack(_MAGIC, len(header), zlib.crc32(header)) + header)
            for array in arrays.values():
                file.write(array.data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    # Copying the database's mode would not do: its group may differ, and it may be made stricter later.
    return os.open(path, flags, 0o600)


def load(session: Session, uid: str, path: Path) -> ColumnarIndex | None:
    with suppress(OSError, ValueError, KeyError, struct.error), path.open("rb") as file:
        magic, length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
        if magic != _MAGIC or length > path.stat().st_size or zlib.crc32(encoded := file.read(length)) != checksum:
            return None
        header, index = validation.decode_json(encoded), ColumnarIndex()
        owner, index.seq, index.stamp, index.erased = header["state"]
        if (owner, index.erased) != (uid, session.erased) or not session.descends_from(index.seq, index.stamp):
            return None
        if not same_kinds(header["columns"], session.settings.schema):
            return None
        arrays = {}
        for name, dtype, length, checksum in header["arrays"]:
            array = arrays[name] = np.empty(length, dtype)
            if file.readinto(array.data) != array.nbytes or zlib.crc32(array.data) != checksum:
                return None
        parts = session.settings.schema.parts
        index.columns = {name: column_for(parts[name], index.population) for name in header["columns"]}
        index.restore(arrays)
        return index
    return None


def discard(path: Path) -> None:
    """Remove a saved index, with any drafts that a killed process left."""
    for each in path.parent.glob(f"{path.name}*"):
        each.unlink(missing_ok=True)
