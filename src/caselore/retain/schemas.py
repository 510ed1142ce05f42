"""Changing a casebook's schema: by declaring one, from an export's header, or by inferring it again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import InputError
from caselore.cases.features import Feature
from caselore.cases.schema import Schema, infer_features
from caselore.retain import logs
from caselore.retain.books import Book, Session, Settings, type_name

# From this many cases on, inferred features no longer change.
_SETTLED_AT = 4096


def declare_if_changed(book: Book, schema: Schema) -> None:
    """Declare `schema`. Repeating the stored one takes no write, so it also works on a read-only database."""
    book.reload()
    with book.reading() as session:
        stored = session.settings
    if not stored.declared or stored.with_schema(schema).encoded() != stored.encoded():
        with book.writing() as session:
            declare(session, schema)


def declare(session: Session, schema: Schema) -> None:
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
    use(session, replace(settings.with_schema(schema), declared=True, inferred=()))


def use(session: Session, settings: Settings) -> None:
    """Change the settings, and with them every standing if the prior or learning rate is new."""
    old, new = session.settings.schema, settings.schema
    session.settings = settings
    if (new.prior, new.learning_rate) != (old.prior, old.learning_rate):
        logs.recompute_standings(session)


def infer_again(session: Session, count_before: int) -> None:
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
            if not feature.is_settled:
                feature = feature.settled_by(value)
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
