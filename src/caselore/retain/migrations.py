"""The stored format, as the steps that build it. A released step never changes; a new format adds one.

Times are microseconds since 1970 UTC, and bodies are JSON. A row with `since` and `until` was in force for that
span, which is how `as_of` is answered. `seq` is the casebook's write that last touched a row, which is how an
index catches up. `slot` numbers a casebook's cases, and is never reused. `place` orders log rows of equal `at`: it
is the `line` of the row that a correction replaces, or else the row's own. `arrived` is 1 for a log row that came with
its case, which is how an unchanged file is told from an edited one.
"""

import re
from collections.abc import Callable, Iterable
from itertools import islice

from caselore.cases import validation
from caselore.cases.errors import StoreError
from caselore.retain import answer_rows
from caselore.retain.retrieval_log import Decision, insert_decisions
from caselore.retain.store import Transaction, insert

# SQL, or a function that rewrites rows.
Statement = str | Callable[[Transaction], None]

_BATCH = 200
_LOG = """book BIGINT NOT NULL, line BIGINT NOT NULL, slot BIGINT NOT NULL, key TEXT NOT NULL, at BIGINT NOT NULL,
    since BIGINT NOT NULL, until BIGINT NOT NULL, seq BIGINT NOT NULL, value DOUBLE PRECISION, body BLOB NOT NULL,
    place BIGINT NOT NULL, arrived BIGINT NOT NULL"""

_FORMAT_1 = (
    """CREATE TABLE books (book BIGINT PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL,
    seq BIGINT NOT NULL, stamp BIGINT NOT NULL, slots BIGINT NOT NULL, lines BIGINT NOT NULL, erased BIGINT NOT NULL,
    settings_stamp BIGINT NOT NULL, UNIQUE (tenant, name))""",
    "CREATE TABLE settings (book BIGINT PRIMARY KEY, body BLOB NOT NULL)",
    # A random stamp for each write tells a database from a copy of it that has since gone its own way.
    "CREATE TABLE writes (book BIGINT NOT NULL, seq BIGINT NOT NULL, stamp BIGINT NOT NULL, PRIMARY KEY (book, seq))",
    # `version` counts changes of content or status, `revision` those of content. The standing caches the logs.
    """CREATE TABLE cases (book BIGINT NOT NULL, slot BIGINT NOT NULL, id TEXT NOT NULL, created_at BIGINT NOT NULL,
    version BIGINT NOT NULL, revision BIGINT NOT NULL, status TEXT NOT NULL, reason BLOB, successor TEXT,
    since BIGINT NOT NULL, seq BIGINT NOT NULL, confidence DOUBLE PRECISION NOT NULL, outcome_count BIGINT NOT NULL,
    usefulness DOUBLE PRECISION NOT NULL, feedback_count BIGINT NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (book, slot), UNIQUE (book, id))""",
    "CREATE INDEX cases_by_seq ON cases (book, seq)",
    """CREATE TABLE history (book BIGINT NOT NULL, slot BIGINT NOT NULL, version BIGINT NOT NULL,
    revision BIGINT NOT NULL, status TEXT NOT NULL, reason BLOB, successor TEXT, since BIGINT NOT NULL,
    until BIGINT NOT NULL, seq BIGINT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (book, slot, version))""",
    "CREATE INDEX history_by_seq ON history (book, seq)",
    """CREATE TABLE tombstones (book BIGINT NOT NULL, slot BIGINT NOT NULL, id TEXT NOT NULL, seq BIGINT NOT NULL,
    PRIMARY KEY (book, slot))""",
    "CREATE INDEX tombstones_by_id ON tombstones (book, id)",
    f"CREATE TABLE outcomes ({_LOG})",
    # `asked` is the text of the retrieval that the feedback names, copied so that the log can be compacted.
    f"CREATE TABLE feedback ({_LOG}, revision BIGINT, retrieval TEXT, asked BLOB)",
    *(
        statement
        for log in ("outcomes", "feedback")
        for statement in (
            f"CREATE INDEX {log}_by_case ON {log} (book, slot, until, at, place)",
            f"CREATE INDEX {log}_by_key ON {log} (book, slot, key, until)",
            f"CREATE INDEX {log}_by_seq ON {log} (book, seq, line)",
        )
    ),
    "CREATE INDEX feedback_by_retrieval ON feedback (book, retrieval) WHERE retrieval IS NOT NULL",
    """CREATE TABLE citations (book BIGINT NOT NULL, slot BIGINT NOT NULL, source TEXT NOT NULL, cited_by TEXT,
    at BIGINT NOT NULL, PRIMARY KEY (book, slot, source))""",
    "CREATE INDEX citations_by_source ON citations (book, source)",
    """CREATE TABLE retrievals (book BIGINT NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL, at BIGINT NOT NULL,
    origin TEXT, problem BLOB, query BLOB NOT NULL, answer BLOB NOT NULL, PRIMARY KEY (book, id))""",
    """CREATE TABLE tallies (book BIGINT NOT NULL, slot BIGINT NOT NULL, times BIGINT NOT NULL,
    last_at BIGINT NOT NULL, PRIMARY KEY (book, slot))""",
    "CREATE TABLE compactions (book BIGINT PRIMARY KEY, horizon BIGINT NOT NULL)",
    "CREATE TABLE state (book BIGINT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (book, key))",
    # The embeddings of a part's text, as 16-bit floats. Slot -1 holds those of a fixed text, which identify the model.
    """CREATE TABLE vectors (book BIGINT NOT NULL, slot BIGINT NOT NULL, part TEXT NOT NULL, digest BIGINT NOT NULL,
    seq BIGINT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (book, slot, part, digest))""",
    "CREATE INDEX vectors_by_seq ON vectors (book, seq)",
    # What rules have done to cases. Here `place` numbers the changes in the order that they were made.
    """CREATE TABLE changes (book BIGINT NOT NULL, id TEXT NOT NULL, slot BIGINT NOT NULL, place BIGINT NOT NULL,
    at BIGINT NOT NULL, undone BIGINT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (book, id), UNIQUE (book, place))""",
    "CREATE INDEX changes_by_case ON changes (book, slot, place)",
    # Tokens belong to no casebook, so restoring a snapshot neither revives nor removes one.
    """CREATE TABLE tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, name TEXT,
    may_write BIGINT NOT NULL, created_at BIGINT NOT NULL, revoked_at BIGINT)""",
)

# Format 1 said only in an outcome's note that an exception had cut an attempt short. These are the notes that it
# wrote: "Stopped by KeyboardInterrupt", "Raised KeyError", "Raised httpx.ReadTimeout: ...", and a SyntaxError's place.
_ATTEMPT_KEY = re.compile(r"attempt-[0-9]+")
_STOPPED_NOTE = re.compile(r"Stopped by (_*[A-Z]\w*)")
_RAISED_NOTE = re.compile(r"Raised (?:(?:[\w<>]+\.)+(\w+)|(_*[A-Z]\w*))(?:: .*)?", re.DOTALL)
_SYNTAX_NOTE = re.compile(r'Raised File ".*", line [0-9]+')


def _record_exceptions(tx: Transaction) -> None:
    """Give each attempt's outcome the `exception` that its note describes."""
    changes = []
    sql = "SELECT book, seq, line, key, body FROM outcomes WHERE key LIKE 'attempt-%'"
    for book, seq, line, key, body in tx.stream(sql):
        try:
            outcome = validation.decode_json(body)
            exception = exception_in_note(key, outcome.get("success"), outcome.get("note"))
        except Exception:
            # A damaged row must not keep the database shut. `caselore check` reports it.
            continue
        if exception:
            changes.append((validation.encode_json(outcome | {"exception": exception}), book, seq, line))
    tx.executemany("UPDATE outcomes SET body = ? WHERE book = ? AND seq = ? AND line = ?", changes)


def exception_in_note(key: str | None, success: object, note: str | None) -> str | None:
    """The name of the exception that a format 1 outcome describes, if it is that of an attempt which one ended."""
    if not note or not key or not _ATTEMPT_KEY.fullmatch(key):
        return None
    if stopped := _STOPPED_NOTE.fullmatch(note):
        return stopped[1]
    if success is not False:
        return None
    if raised := _RAISED_NOTE.fullmatch(note):
        return raised[1] or raised[2]
    return "SyntaxError" if _SYNTAX_NOTE.fullmatch(note) else None


def _split_retrievals(tx: Transaction) -> None:
    """Copy the retrieval log into its new tables, with each query stored once and every body compressed."""
    for (book,) in list(tx.execute("SELECT book FROM books")):
        sql = "SELECT id, kind, at, query, answer FROM old_retrievals WHERE book = ? ORDER BY id"
        rows = iter(tx.stream(sql, (book,)))
        while batch := list(islice(rows, _BATCH)):
            decisions, damaged = [], []
            for decision_id, kind, at, query, answer in batch:
                try:
                    asked, found = (dict(validation.decode_json(body)) for body in (query, answer))
                    answer_rows.check(found)
                    decisions.append(Decision(decision_id, kind, at, asked, found))
                except Exception:
                    # Kept without its query, for `caselore check` to report.
                    damaged.append((book, decision_id, kind, at, decision_id, b""))
            insert_decisions(tx, book, decisions)
            insert(tx, "retrievals", damaged)


_FORMAT_2: tuple[Statement, ...] = (
    _record_exceptions,
    "ALTER TABLE retrievals RENAME TO old_retrievals",
    # `query` is an id in `queries`. If that has no row, the query was about a case that has been erased.
    """CREATE TABLE retrievals (book BIGINT NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL, at BIGINT NOT NULL,
    query TEXT NOT NULL, answer BLOB NOT NULL, PRIMARY KEY (book, id))""",
    # The end of an answer that would otherwise take a page to itself.
    "CREATE TABLE answer_tails (book BIGINT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (book, id))",
    # `problem` is a digest of the problem text, for erasing. `digest` is one of a long body, for storing it once.
    """CREATE TABLE queries (book BIGINT NOT NULL, id TEXT NOT NULL, origin TEXT, problem BIGINT, digest BIGINT,
    body BLOB NOT NULL, PRIMARY KEY (book, id))""",
    *(
        f"CREATE INDEX queries_by_{column} ON queries (book, {column}) WHERE {column} IS NOT NULL"
        for column in ("origin", "problem", "digest")
    ),
    _split_retrievals,
    "DROP TABLE old_retrievals",
    # Recent erasures, by which a process knows which of the queries that it has yet to log must be left out.
    """CREATE TABLE erasures (book BIGINT NOT NULL, seq BIGINT NOT NULL, at BIGINT NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (book, seq))""",
    """CREATE TABLE fits (book BIGINT NOT NULL, key TEXT NOT NULL, at BIGINT NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (book, key))""",
)

STEPS: tuple[tuple[Statement, ...], ...] = (_FORMAT_1, _FORMAT_2)


def current_format() -> int:
    return len(STEPS)


def pending_statements(version: int, where: str) -> list[Statement]:
    """The statements that bring a database in format `version` up to date, to be run as one transaction."""
    if version > current_format():
        raise StoreError(
            f"{where} was written by a newer caselore (format {version}; this one reads up to {current_format()}). "
            "Upgrade caselore to open it. The database was not changed."
        )
    return [statement for step in STEPS[version:] for statement in step]


def run(tx: Transaction, statements: Iterable[Statement]) -> None:
    for statement in statements:
        if isinstance(statement, str):
            tx.execute(statement)
        else:
            statement(tx)
