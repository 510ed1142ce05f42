"""Tables with a row for each attempt, in which rows that share an id are one case with several outcomes."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from caselore.cases.duplicate_ids import clash_message
from caselore.cases.errors import Message
from caselore.cases.times import to_utc
from caselore.files.columns import Column
from caselore.files.options import role_argument
from caselore.files.source import NumberedCase
from caselore.files.streams import Stream

# The roles in which rows that are attempts at one case may differ.
_ATTEMPT_ROLES = ("agent", "success", "result", "date", "ignored")
NAME_THE_ATTEMPTS = Message(
    " For attempts at one case, name the columns that differ with ",
    *(role_argument("success"), ", ", role_argument("result"), ", ", role_argument("date")),
    *(" or ", role_argument("ignore"), "."),
)


def attempt_columns(columns: list[Column], guesses: Mapping[str, Column]) -> list[int]:
    """The positions in which one case's rows may differ. Without an agent, a repeated id is more likely a slip."""
    guessed = {column.header: role for role, column in guesses.items()}
    roles = [guessed.get(column.header, column.role) for column in columns]
    if "agent" not in roles or columns[0].exported:
        return []
    return [index for index, role in enumerate(roles) if role in _ATTEMPT_ROLES]


def join_cells(row: list[str], positions: list[int]) -> bytes:
    return "\x1f".join([row[index] for index in positions]).encode()


def merge_attempts(rows: Iterable[NumberedCase], stream: Stream) -> Iterator[dict[str, Any]]:
    """Cases in the order of their first rows. The rows wait in a temporary file, since they may be far apart."""
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE rows (id TEXT, content BLOB)")
        db.executemany("INSERT INTO rows VALUES (?, ?)", ((row[1].get("id"), pickle.dumps(row)) for row in rows))
        ordered = db.execute(
            "SELECT CASE WHEN id IS NULL THEN rowid ELSE min(rowid) OVER (PARTITION BY id) END AS first, content "
            "FROM rows ORDER BY first, rowid"
        )
        for _, group in groupby(ordered, itemgetter(0)):
            yield _merge_rows([pickle.loads(content) for _, content in group], stream)


def _merge_rows(rows: list[NumberedCase], stream: Stream) -> dict[str, Any]:
    first_line, case = rows[0]
    outcomes: list[dict[str, Any]] = []
    dates: list[str] = []
    for line, row in rows:
        when = {"at": row.pop("created_at")} if "created_at" in row else {}
        dates += when.values()
        outcomes += [outcome | when for outcome in row.pop("outcomes", ())]
        # A column that was only named like an outcome's has turned out to be a feature.
        if row != case:
            raise stream.error(Message(clash_message(case["id"], first_line, line), NAME_THE_ATTEMPTS), line)
    if dates:
        case["created_at"] = min(dates, key=lambda date: to_utc(date, "The date"))
    return case | {"outcomes": outcomes} if outcomes else case
