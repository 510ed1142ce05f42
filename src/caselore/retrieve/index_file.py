"""The saved index: one file of a checksummed header and arrays. A file that is wrong in any way is ignored."""

import logging
import os
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, StoreError
from caselore.cases.schema import PROBLEM
from caselore.retain import lookup
from caselore.retain.books import Book, Session
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex, same_kinds
from caselore.retrieve.columns import EmbeddedTextColumn, column_for

# Raise the number whenever the arrays or the way text is cut into words change.
_MAGIC = b"caselore index 8"
_PREFIX = struct.Struct("<16sII")
# How many stored cases `verify` asks both indexes about.
_PROBES = 8
_IN_USE_SECONDS = 5
_log = logging.getLogger("caselore")

Verdict = Literal["none", "sound", "rebuilt"]


def path_in(folder: Path, book: int) -> Path:
    return folder / f"{book}.index"


def replace(index: ColumnarIndex, book: Book, path: Path) -> None:
    """Save an index if the folder allows it, and if no case of it has been erased nor its casebook dropped."""
    try:
        if book.is_gone():
            return
        save(index, book.uid, path)
        with book.reading() as session:
            # Checked after saving, so that whichever of this and an erase comes last removes the file.
            if session.erased != index.erased:
                discard(path)
    except (OSError, StoreError) as error:
        _log.debug("The index was not saved: %s", error)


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
    """The saved index, or None unless it is intact and belongs to this casebook's past."""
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
    """Remove a saved index, with any drafts of it."""
    discard_drafts(path)
    _remove(path)


def discard_drafts(path: Path) -> None:
    for draft in path.parent.glob(f"{path.name}.*"):
        _remove(draft)


def _remove(path: Path) -> None:
    # Windows refuses while another process has the file open, which it has only for as long as loading takes.
    deadline = time.monotonic() + (_IN_USE_SECONDS if sys.platform == "win32" else 0)
    while True:
        try:
            # The folder may be missing, or something else may have its name.
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


def verify(book: Book) -> Verdict:
    """Compare the saved index, if there is one, with one built afresh from the store. Replace it if they differ."""
    path = book.store.index_folder and path_in(book.store.index_folder, book.key)
    while True:
        # Looked at first, since an index that is saved during the transaction may be ahead of it.
        before = _identity(path)
        with book.reading() as session:
            # Built even with none to compare, which shows that the cases can be searched.
            fresh = ColumnarIndex()
            fresh.catch_up(session)
            if path is None or before is None:
                return "none"
            if _agrees(session, load(session, book.uid, path), fresh):
                return "sound"
        if _identity(path) == before:
            try:
                discard(path)
            except OSError as error:
                raise StoreError(f"The saved index cannot be removed: {error}.") from error
            replace(fresh, book, path)
            return "rebuilt"


def _identity(path: Path | None) -> tuple[int, int] | None:
    with suppress(OSError):
        if path:
            return (found := path.stat()).st_ino, found.st_mtime_ns
    return None


def _agrees(session: Session, saved: ColumnarIndex | None, fresh: ColumnarIndex) -> bool:
    if saved is None:
        return False
    probes = _probes(session, fresh)
    expected = list(_comparable_arrays(fresh, probes))
    try:
        saved.catch_up(session)
        return all(_same(*pair) for pair in zip(_comparable_arrays(saved, probes), expected, strict=True))
    except (LookupError, ValueError):
        # Arrays that do not fit one another.
        return False


def _probes(session: Session, index: ColumnarIndex) -> list[dict[str, Any]]:
    """The parts of a few cases, spread over the casebook."""
    rows = np.unique(np.linspace(0, len(index) - 1, min(len(index), _PROBES), dtype=int))
    bodies = lookup.bodies(session, index.slots.data[rows].tolist(), index.versions.data[rows].tolist())
    return [{**body.get("features", {}), PROBLEM: body.get(PROBLEM)} for body in bodies]


def _comparable_arrays(index: ColumnarIndex, probes: list[dict[str, Any]]) -> Iterator[Array]:
    """What two indexes of one store share, in whatever order their rows arrived."""
    rows = np.lexsort((index.versions.data, index.slots.data))
    for column in (index.slots, index.versions, index.revisions, index.created, index.since, index.until):
        yield column.data[rows]
    yield index.population.live.data[rows]
    yield np.array(index.ids.get(rows), object)
    for column in (index.confidence, index.outcome_count, index.usefulness, index.feedback_count):
        yield column.data
    for names in (index.actions, index.step_agents):
        codes, named_rows = names.postings.everything()
        tokens = np.array(names.vocabulary.tokens, object)[codes]
        yield np.array(sorted(zip(index.ids.get(named_rows), tokens, strict=True)), object)
    for log in (index.outcomes, index.feedback):
        lines = log.row_of_line.data[log.row_of_line.data >= 0]
        for column in (log.slots, log.values, log.at, log.since, log.until):
            yield column.data[lines]
        if log is index.outcomes:
            yield np.array([*index.outcomes.agent_names.tokens, None], object)[index.outcomes.agents.data[lines]]
            for result in sorted(index.outcomes.result_names.tokens):
                yield index.outcomes.amounts(result)[lines]
    for probe in probes:
        for name, value in probe.items():
            if value not in (None, "") and (scores := _scores(index, name, value, rows)) is not None:
                yield scores


def _scores(index: ColumnarIndex, name: str, value: Any, rows: Array) -> Array | None:
    column = index.columns[name]
    if isinstance(column, EmbeddedTextColumn):
        # A check loads no model.
        return np.asarray(column.keywords(value)[rows])
    try:
        return column.scores(value).at(rows)
    except InputError:
        # A type of the user's own, which this process has not registered.
        return None


def _same(ours: Array, theirs: Array) -> bool:
    if ours.shape == theirs.shape and ours.dtype.kind == "f":
        return np.allclose(ours, theirs, rtol=1e-6, atol=1e-6, equal_nan=True)
    return np.array_equal(ours, theirs)
