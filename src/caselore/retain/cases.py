"""Writing cases: new ones in bulk, revisions and changes of status, and the changes of schema that come with them."""

from collections.abc import Container, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from caselore.cases import interchange, validation
from caselore.cases.confidence import moving_average
from caselore.cases.errors import InputError, quote
from caselore.cases.features import Feature
from caselore.cases.interchange import ACTIVE, CaseRecord, Status
from caselore.cases.schema import Schema, infer_features
from caselore.cases.times import FOREVER, from_micros, to_micros
from caselore.retain import books, logs
from caselore.retain.books import Book, Session, Settings, type_name
from caselore.retain.intake import Intake, Ready
from caselore.retain.store import insert, select_in

# From this many cases on, inferred features no longer change.
_SETTLED_AT = 4096


def declare_schema_if_changed(book: Book, schema: Schema) -> None:
    """Declare `schema`. Repeating the stored one takes no write, so it also works on a read-only database."""
    book.reload()
    with book.reading() as session:
        stored = session.settings
    if not stored.declared or stored.with_schema(schema).encoded() != stored.encoded():
        with book.writing() as session:
            declare_schema(session, schema)


def declare_schema(session: Session, schema: Schema) -> None:
    """Use `schema`. Its types replace inferred ones if the stored values allow it."""
    settings = session.settings
    for name in settings.inferred:
        wanted = schema.features.get(name)
        if (
            wanted
            and type_name(wanted) != type_name(settings.schema.features[name])
            and (fit := _fitted(session, name, wanted))
        ):
            settings = settings.with_feature(name, fit)
    _use_settings(session, replace(settings.with_schema(schema), declared=True, inferred=()))


def _use_settings(session: Session, settings: Settings) -> None:
    """Change the settings, and with them every standing if the prior or learning rate is new."""
    old, new = session.settings.schema, settings.schema
    session.settings = settings
    if (new.prior, new.learning_rate) != (old.prior, old.learning_rate):
        logs.recompute_standings(session)


def _infer_features_again(session: Session, count_before: int) -> None:
    """Refit the inferred features if the count of cases has passed a power of two, which keeps the cost linear."""
    passed = session.case_count.bit_length() > count_before.bit_length()
    if not passed or count_before >= _SETTLED_AT or not session.settings.inferred:
        return
    sql = "SELECT body FROM cases WHERE book = ? ORDER BY slot LIMIT ?"
    cases = [_features(body) for (body,) in session.tx.stream(sql, (session.book, _SETTLED_AT))]
    for name in session.settings.inferred:
        # Values that were accepted one at a time may suggest no type together, which must not fail the write.
        with suppress(InputError):
            found = infer_features({"features": {name: case.get(name)}} for case in cases).get(name)
            if found and _may_become(session, name, found):
                session.settings = session.settings.with_feature(name, found)


def _may_become(session: Session, name: str, found: Feature) -> bool:
    old = session.settings.schema.features[name]
    if type(old) is type(found):
        return True
    # With few cases, labels are easily taken for prose or prose for labels. No other change of type is allowed.
    pair = (old.traits, found.traits)
    is_label_and_prose = any(one.text and other.labels and not other.listed for one, other in (pair, pair[::-1]))
    return is_label_and_prose and _fitted(session, name, found) is not None


def _fitted(session: Session, name: str, feature: Feature) -> Feature | None:
    """`feature` as the stored values settle it, or None if one of them is not of its type."""
    try:
        for value in _stored_values(session, name):
            feature.check(value)
            if not feature._is_settled:
                feature = feature._settled_by(value)
    except (ValueError, TypeError):
        return None
    return feature


def _stored_values(session: Session, name: str) -> Iterator[Any]:
    # Old revisions count, because `as_of` scores them with today's schema.
    for table in ("cases", "history"):
        for (body,) in session.tx.stream(f"SELECT body FROM {table} WHERE book = ?", (session.book,)):
            if (value := _features(body).get(name)) is not None:
                yield value


def _features(body: bytes) -> Any:
    return validation.decode_json(body).get("features", {})


def retain_records(book: Book, records: Iterable[Any], jobs: Container[str]) -> int:
    """Store all of `records` or none, and give their count. For `jobs`, see `Intake`."""
    with book.reading() as session:
        intake = Intake(session.settings, book.label, jobs)
    with closing(intake):
        intake.take(records)
        if intake.count or intake.headers:
            with book.writing() as session:
                write_intake(session, intake)
    return intake.count


def write_intake(session: Session, intake: Intake) -> None:
    """Store checked records, with the settings and state that they bring."""
    count_before = session.case_count
    restoring = not session.settings.has_schema and any(header.has_schema for header in intake.headers)
    _adopt_settings(session, intake)
    schema = session.settings.schema
    # Another writer may have changed a type since the records were checked.
    retyped = any(
        type_name(feature) != type_name(schema.features[name])
        for name, feature in intake.settings.schema.features.items()
    )
    for batch in intake.batches():
        for _, _, body, *_ in batch if retyped else ():
            schema.check(validation.decode_json(body).get("features", {}), session.label)
        _write(session, batch)
    if not restoring:
        _infer_features_again(session, count_before)


def first_replaced_problem(session: Session, intake: Intake) -> str | None:
    """The id of a stored case whose problem these records would replace, if there is one."""
    for batch in intake.batches():
        bodies = {record[0]: record[2] for record in batch}
        sql = "SELECT id, body FROM cases WHERE book = ? AND id IN ({})"
        for case_id, stored in select_in(session.tx, sql, (session.book,), list(bodies)):
            old, new = (validation.decode_json(body).get("problem") for body in (stored, bodies[case_id]))
            if old not in (None, new):
                return str(case_id)
    return None


def _adopt_settings(session: Session, intake: Intake) -> None:
    for header in intake.headers:
        _use_settings(session, session.settings.filled_from(header))
    books.fill_state(session, intake.state)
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
    """Insert the new cases in bulk, then go one by one through those that exist or bring more than plain outcomes."""
    known = session.find([record[0] for record in batch])
    new, one_by_one = list[Ready](), list[Ready]()
    for record in batch:
        case_id, created_at, body, lines, rest = record
        is_new = case_id not in known
        has_distinct_keys = len(lines) < 2 or len({line[0] for line in lines}) == len(lines)
        if is_new:
            new.append(record if has_distinct_keys else (case_id, created_at, body, [], rest))
        if not is_new or not has_distinct_keys or rest:
            one_by_one.append(record)
    _insert(session, new)
    if one_by_one:
        _update(session, one_by_one, known)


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
            confidence = moving_average([success for _, _, success in sorted(judged)], prior, rate)
        revision = rest.revision if rest else 1
        version = (1, revision, ACTIVE, None, None, created_at, seq)
        cases.append((book, slot, case_id, created_at, *version, confidence, len(judged), prior, 0, body))
        session.slots += 1
    if cases:
        session.changed = True
        insert(session.tx, "cases", cases)
        insert(session.tx, "outcomes", outcomes)


def _update(session: Session, records: list[Ready], known: Container[str]) -> None:
    """Bring stored cases in line with their records. `known` has the ids that existed before this write."""
    sql = "SELECT id, slot, created_at, body FROM cases WHERE book = ? AND id IN ({})"
    rows = select_in(session.tx, sql, (session.book,), [record[0] for record in records])
    stored = {row[0]: row[1:] for row in rows}
    # Read together, so that importing an unchanged file costs no statement per outcome.
    arrivals = logs.arrivals(session, logs.OUTCOMES, [slot for slot, *_ in stored.values()])
    for case_id, _, body, lines, rest in records:
        slot, created_at, stored_body = stored[case_id]
        arrived = arrivals.pop(slot, {})
        status = rest.status if rest else None
        # Decided first, because a revision makes the current version as new as this write.
        if status and case_id in known and not _is_later_status(session, slot, status):
            status = None
        if stored_body != body and _canonical(stored_body) != _canonical(body):
            revise_content(session, slot, body)
        # Of several outcomes under one key only the last counts, and writing the others would never settle.
        for line in {line[0]: logs.Line(*line) for line in lines}.values():
            if line.key not in arrived or not logs.is_retry(line, *arrived[line.key]):
                logs.append(session, logs.OUTCOMES, slot, line, created_at, arrived=True)
        if rest:
            _write_rest(session, slot, created_at, rest._replace(status=status))


def _write_rest(session: Session, slot: int, created_at: int, record: CaseRecord) -> None:
    """Store a record's feedback, citations and status."""
    for key, feedback in {feedback.key: feedback for feedback in record.feedback}.items():
        logs.append_feedback(session, slot, feedback, logs.to_line(feedback, key), created_at, arrived=True)
    for citation in record.citations:
        logs.cite(session, slot, citation)
    if record.status:
        set_status(session, slot, record.status)


def _canonical(body: bytes) -> bytes:
    return validation.encode_json(validation.decode_json(body), canonical=True)


def revise_content(session: Session, slot: int, body: bytes) -> None:
    """Give a case new content, as its next revision."""
    _archive_version(session, slot, session.now)
    session.change(
        "UPDATE cases SET revision = revision + 1, body = ? WHERE book = ? AND slot = ?", body, session.book, slot
    )


def set_feature(session: Session, slot: int, name: str, value: Any) -> None:
    """Revise one feature of a case, or with None remove it."""
    ((case_id, created_at, body),) = session.rows(
        "SELECT id, created_at, body FROM cases WHERE book = ? AND slot = ?", slot
    )
    case = interchange.decode_case(case_id, body, from_micros(created_at))
    case = replace(case, features={**case.features, name: value})
    session.settings.schema.check(case.features, session.label)
    revise_content(session, slot, interchange.encode_body(interchange.content(case)))


def change_status(session: Session, case_id: str, status: Status) -> int:
    """Set a case's status, refusing a successor that is unknown or leads back to it, and give its slot."""
    slot, successor, seen = session.slot(case_id), status.superseded_by, {case_id}
    if successor is not None:
        session.slot(successor)
    while successor is not None and successor not in seen:
        seen.add(successor)
        later = session.rows("SELECT successor FROM cases WHERE book = ? AND id = ?", successor)
        successor = later[0][0] if later else None
    if successor == case_id:
        raise InputError(
            f"Case {quote(case_id)} cannot be superseded by {quote(status.superseded_by)}, which leads back to it."
        )
    set_status(session, slot, status)
    return slot


def set_status(session: Session, slot: int, status: Status) -> None:
    wanted = (status.name, None if status.reason is None else status.reason.encode(), status.superseded_by)
    if session.rows("SELECT status, reason, successor FROM cases WHERE book = ? AND slot = ?", slot) != [wanted]:
        _archive_version(session, slot, session.now if status.at is None else to_micros(status.at))
        sql = "UPDATE cases SET status = ?, reason = ?, successor = ? WHERE book = ? AND slot = ?"
        session.change(sql, *wanted, session.book, slot)


def _is_later_status(session: Session, slot: int, status: Status) -> bool:
    """Whether a status that a record brings is known to be later than the stored one."""
    ((since, current),) = session.rows("SELECT since, status FROM cases WHERE book = ? AND slot = ?", slot)
    if status.at is not None:
        return bool(to_micros(status.at) > since)
    hidden = "SELECT 1 FROM history WHERE book = ? AND slot = ? AND status <> ? LIMIT 1"
    return current == ACTIVE and not session.rows(hidden, slot, ACTIVE)


def _archive_version(session: Session, slot: int, at: int) -> None:
    """Move a case's current version to the history, as of `at`, and start the next."""
    ((since,),) = session.rows("SELECT since FROM cases WHERE book = ? AND slot = ?", slot)
    change = (max(at, since), session.seq, session.book, slot)
    session.change(
        "INSERT INTO history SELECT book, slot, version, revision, status, reason, successor, since, ?, ?, body "
        "FROM cases WHERE book = ? AND slot = ?",
        *change,
    )
    session.change("UPDATE cases SET version = version + 1, since = ?, seq = ? WHERE book = ? AND slot = ?", *change)
