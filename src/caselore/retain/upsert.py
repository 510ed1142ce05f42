"""Writing records: new cases in bulk, known ones as revisions."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from caselore.cases import values
from caselore.cases.interchange import ACTIVE, Parsed
from caselore.cases.standing import drift
from caselore.cases.times import FOREVER
from caselore.retain import citations, logs, schemas, state, versions
from caselore.retain.books import Book, Session
from caselore.retain.intake import Intake, Ready
from caselore.retain.settings import kind
from caselore.retain.store import among, insert


def retain(book: Book, records: Iterable[Any]) -> int:
    """Store all of `records` or none, and give their count."""
    with book.reading() as session:
        intake = Intake(session.settings, book.label)
    with closing(intake):
        intake.take(records)
        if intake.count or intake.headers:
            with book.writing() as session:
                store(session, intake)
    return intake.count


def store(session: Session, intake: Intake) -> None:
    count = session.slots - session.erased
    restoring = not session.settings.has_schema and any(header.has_schema for header in intake.headers)
    _adopt_settings(session, intake)
    schema = session.settings.schema
    # Another writer may have changed a type since the records were checked.
    retyped = any(kind(each) != kind(schema.features[name]) for name, each in intake.settings.schema.features.items())
    for batch in intake.batches():
        for _, _, body, *_ in batch if retyped else ():
            schema.check(values.decode(body).get("features", {}), session.label)
        _write(session, batch)
    if not restoring:
        schemas.infer_again(session, count)


def first_restated(session: Session, intake: Intake) -> str | None:
    """The id of a stored case whose problem these records would replace, if there is one."""
    for batch in intake.batches():
        bodies = {record[0]: record[2] for record in batch}
        sql = "SELECT id, body FROM cases WHERE book = ? AND id IN ({})"
        for case_id, stored in among(session.tx, sql, (session.book,), list(bodies)):
            if values.decode(stored).get("problem") not in (None, values.decode(bodies[case_id]).get("problem")):
                return str(case_id)
    return None


def _adopt_settings(session: Session, intake: Intake) -> None:
    for header in intake.headers:
        schemas.use(session, session.settings.filled_from(header))
    state.fill(session, intake.state)
    if intake.settled:
        _adopt_features(session, intake)
    session.settings = session.settings.with_results(intake.settings.results)


def _adopt_features(session: Session, intake: Intake) -> None:
    settings, found = session.settings, intake.settings.schema.features
    schema = settings.schema
    added = replace(schema, features={name: found[name] for name in found if name in intake.settled})
    new = () if settings.declared else [name for name in added.features if name not in schema.features]
    # What another writer has declared since the records were checked wins over what was inferred.
    schema = schema.updated(added).updated(schema)
    session.settings = replace(settings, schema=schema, inferred=(*settings.inferred, *new))


def _write(session: Session, batch: list[Ready]) -> None:
    known = session.find([record[0] for record in batch])
    new, later = list[Ready](), list[Ready]()
    for record in batch:
        case_id, given_at, body, lines, rest = record
        is_new = case_id not in known
        plain = len(lines) < 2 or len({line[0] for line in lines}) == len(lines)
        if is_new:
            new.append(record if plain else (case_id, given_at, body, [], rest))
        if not is_new or not plain or rest:
            later.append(record)
    _insert(session, new)
    if not later:
        return
    sql = "SELECT id, slot, created_at, body FROM cases WHERE book = ? AND id IN ({})"
    held = {row[0]: row[1:] for row in among(session.tx, sql, (session.book,), [record[0] for record in later])}
    # Read together, so that importing an unchanged file costs no statement per outcome.
    arrivals = logs.arrivals(session, logs.OUTCOMES, [slot for slot, *_ in held.values()])
    for case_id, _, body, lines, rest in later:
        slot, created_at, stored = held[case_id]
        arrived = arrivals.pop(slot, {})
        status = rest.status if rest else None
        # Decided first, because a revision makes the current version as new as this write.
        if status and case_id in known and not versions.is_news(session, slot, status):
            status = None
        if stored != body and _canonical(stored) != _canonical(body):
            versions.revise(session, slot, body)
        # Of several outcomes under one key only the last counts, and writing the others would never settle.
        for line in {line[0]: logs.Line(*line) for line in lines}.values():
            if line.key not in arrived or not logs.repeats(line, *arrived[line.key]):
                logs.append(session, logs.OUTCOMES, slot, line, created_at, arrived=True)
        if rest:
            _write_rest(session, slot, created_at, rest._replace(status=status))


def _canonical(body: bytes) -> bytes:
    return values.encode(values.decode(body), canonical=True)


def _insert(session: Session, records: Iterable[Ready]) -> None:
    book, seq, schema = session.book, session.seq, session.settings.schema
    prior, rate = schema.prior, schema.learning_rate
    cases, outcomes = [], []
    for case_id, created_at, body, lines, rest in records:
        slot, created_at = session.slots, session.now if created_at is None else created_at
        judged = []
        for key, at, value, content in lines:
            at = created_at if at is None else at
            outcomes.append((book, session.lines, slot, key, at, at, FOREVER, seq, value, content, session.lines, 1))
            if value is not None:
                judged.append((at, session.lines, value))
            session.lines += 1
        confidence = prior
        if judged:
            confidence = drift([each[2] for each in sorted(judged)], prior, rate)
        revision = rest.revision if rest else 1
        version = (1, revision, ACTIVE, None, None, created_at, seq)
        cases.append((book, slot, case_id, created_at, *version, confidence, len(judged), prior, 0, body))
        session.slots += 1
    if cases:
        session.changed = True
        insert(session.tx, "cases", cases)
        insert(session.tx, "outcomes", outcomes)


def _write_rest(session: Session, slot: int, created_at: int, record: Parsed) -> None:
    for key, feedback in {feedback.key: feedback for feedback in record.feedback}.items():
        logs.rate(session, slot, feedback, logs.line(feedback, key), created_at, arrived=True)
    for citation in record.citations:
        citations.cite(session, slot, citation)
    if record.status:
        versions.set_status(session, slot, record.status)
