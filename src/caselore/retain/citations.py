"""The citation log: which cases were consulted for which work."""

from caselore.cases.records import Citation, stored
from caselore.cases.times import from_micros, micros
from caselore.retain.books import Session
from caselore.retain.store import Row, among


def cite(session: Session, slot: int, citation: Citation) -> bool:
    """Record a citation, and say whether it is new."""
    at = session.now if citation.at is None else micros(citation.at)
    sql = "INSERT INTO citations VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING slot"
    return bool(session.rows(sql, slot, citation.source, citation.by, at))


def of_cases(session: Session, slots: list[int]) -> dict[int, list[Citation]]:
    found: dict[int, list[Citation]] = {slot: [] for slot in slots}
    sql = "SELECT slot, source, cited_by, at FROM citations WHERE book = ? AND slot IN ({}) ORDER BY at, source"
    for slot, source, by, at in among(session.tx, sql, (session.book,), slots):
        found[slot].append(stored(Citation, source, by, from_micros(at)))
    return found


def matching(session: Session, slot: int | None, source: str | None) -> list[Row]:
    """Rows of case id, source, citer and time, the oldest first."""
    given = {column: value for column, value in (("slot", slot), ("source", source)) if value is not None}
    return session.rows(
        "SELECT c.id, n.source, n.cited_by, n.at FROM citations n JOIN cases c ON c.book = n.book AND c.slot = n.slot "
        f"WHERE n.book = ? {''.join(f'AND n.{column} = ? ' for column in given)}ORDER BY n.at, n.source, n.slot",
        *given.values(),
    )
