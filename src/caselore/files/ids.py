"""Finding rows that share an id."""

import sqlite3
from hashlib import blake2b

from caselore.cases.errors import shown

NO_IDS = (
    "With no id column, each case gets its id from its content, so a row that is edited and imported again "
    "becomes a new case. To update rows in place, add an id column and pass --id."
)


def clash_message(id: str, first: int, second: int) -> str:
    return f"the id {shown(id)} is on line {first} and, with other content, on line {second}. Give each its own id."


class Ids:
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
