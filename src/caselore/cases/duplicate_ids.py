"""Finding the ids that occur more than once in an import, in little memory."""

import sqlite3
from array import array
from hashlib import blake2b
from tempfile import SpooledTemporaryFile

import numpy as np

from caselore.cases.errors import StoreError, quote

_BLOCK_BYTES = 1 << 20
_MAX_PASSES = 64


def temp_space_error(error: OSError) -> StoreError:
    return StoreError(f"The records do not fit in the temporary folder: {error}. Nothing was written.")


class RepeatedHashes:
    """The hashes of the ids met so far, which spill to a temporary file. Different ids may share one."""

    def __init__(self) -> None:
        self._spool = SpooledTemporaryFile(max_size=_BLOCK_BYTES)  # noqa: SIM115
        self._waiting = array("q")

    def add(self, id: str) -> None:
        self._waiting.append(hash(id))
        if len(self._waiting) == 4096:
            self._flush()

    def _flush(self) -> None:
        try:
            self._spool.write(self._waiting)
        except OSError as error:
            raise temp_space_error(error) from error
        del self._waiting[:]

    def hashes(self) -> set[int]:
        """Those that were added twice or more. Each pass sorts only a share of them."""
        self._flush()
        size, repeated = self._spool.tell(), set[int]()
        passes = min(-(-size // _BLOCK_BYTES), _MAX_PASSES) if size > 8 else 0
        for share in range(passes):
            self._spool.seek(0)
            blocks = (np.frombuffer(self._spool.read(_BLOCK_BYTES), np.int64) for _ in range(0, size, _BLOCK_BYTES))
            found = np.sort(np.concatenate([block[block % passes == share] for block in blocks]))
            repeated.update(found[1:][found[1:] == found[:-1]].tolist())
        return repeated

    def close(self) -> None:
        self._spool.close()


def clash_message(id: str, first: int, second: int) -> str:
    return f"the id {quote(id)} is on line {first} and, with other content, on line {second}. Give each its own id."


class IdTable:
    """The ids met so far. They spill to a temporary file, so memory stays flat however many there are."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE seen (id TEXT, line INTEGER, content BLOB, attempt BLOB)")
        self._waiting: list[tuple[str, int, bytes, bytes]] = []

    def add(self, id: str, line: int, content: bytes, attempt: bytes = b"") -> None:
        """`content` describes the case, and `attempt` is what may differ between its rows."""
        self._waiting.append((id, line, _digest(content), _digest(attempt)))
        if len(self._waiting) >= 4096:
            self._flush()

    def _flush(self) -> None:
        self._db.executemany("INSERT INTO seen VALUES (?, ?, ?, ?)", self._waiting)
        self._waiting.clear()

    def clash(self) -> tuple[str, int, int] | None:
        """An id that two different rows have, and their lines."""
        self._flush()
        found = self._db.execute(
            "SELECT id, min(line) FROM seen GROUP BY id HAVING min(content) != max(content) ORDER BY 2 LIMIT 1"
        ).fetchone()
        if found is None:
            return None
        query = "SELECT min(line) FROM seen WHERE id = ? AND content != (SELECT content FROM seen WHERE line = ?)"
        return found[0], found[1], self._db.execute(query, found).fetchone()[0]

    def further_attempts(self) -> int:
        """How many rows repeat an id, if any two of them tell of different attempts."""
        self._flush()
        if not self._db.execute("SELECT 1 FROM seen GROUP BY id HAVING min(attempt) != max(attempt)").fetchone():
            return 0
        return int(self._db.execute("SELECT count(*) - count(DISTINCT id) FROM seen").fetchone()[0])

    def close(self) -> None:
        self._db.close()


def _digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=12).digest() if content else b""
