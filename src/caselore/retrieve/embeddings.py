"""Computing the embeddings that a casebook lacks. No lock is held meanwhile, so queries and writes go on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any, cast

from caselore.cases import interchange, validation
from caselore.cases.features import Text
from caselore.cases.schema import PROBLEM, Schema
from caselore.retain import cases, feed, lookup, vectors
from caselore.retain.books import Book, Session
from caselore.retain.intake import Intake
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import is_embedded
from caselore.retrieve.embedders import Embedder, Embedders, Progress, same_model

_BATCH = 64


def retain(book: Book, embedders: Embedders, record: interchange.CaseRecord) -> str:
    """Store one case and its vectors in one commit, and give its id."""
    with ExitStack() as stack:
        with book.reading() as before:
            intake = stack.enter_context(closing(Intake(before.settings, book.label)))
            intake.take([record])
            parts = _embedded_parts(before.settings.schema, embedders)
            # A part that this process has yet to complete may be stored under another model.
            reached = {name: last for name in parts if (last := embedders.done.get(name))}
            texts = _new_texts(before, intake.last_id, interchange.content(record.case), reached)
        found: dict[str, Array] = {}
        try:
            ready = {
                name: last.embedder
                for name, last in reached.items()
                if embedders.of(name, parts[name]) is last.embedder
            }
            found = {name: ready[name].texts([text])[0] for name, text in texts.items() if name in ready}
        finally:
            # The case is kept even if the model has failed.
            with book.writing() as session:
                cases.write_intake(session, intake)
                for name, embedding in found.items():
                    row = session.slot(intake.last_id), vectors.digest(texts[name]), embedding
                    _add(session, name, ready[name], [row])
    was_complete = all(reached.get(name) == (ready.get(name), before.seq, before.stamp) for name in parts)
    if was_complete and session.changed and session.seq == before.seq + 1:
        embedders.done.update(
            {name: Progress(embedder, session.seq, session.stamp) for name, embedder in ready.items()}
        )
    else:
        complete(book, embedders, None)
    return intake.last_id


def _embedded_parts(schema: Schema, embedders: Embedders) -> dict[str, Text]:
    embedded = {name: cast(Text, feature) for name, feature in schema.parts.items() if is_embedded(feature)}
    # A process without the user's function may still write; the next one that has it catches up.
    return {name: feature for name, feature in embedded.items() if embedders.is_available(name, feature)}


def _new_texts(session: Session, case_id: str, case: dict[str, Any], parts: Iterable[str]) -> dict[str, str]:
    """By part, the texts of a case about to be stored that have no vectors."""
    texts = {part: text for part in parts if (text := _text(case, part)).strip()}
    if not texts or (slot := session.find([case_id]).get(case_id)) is None:
        return texts
    return {
        part: text
        for part, text in texts.items()
        if (slot, vectors.digest(text)) not in vectors.stored_keys(session, part, [slot])
    }


def complete(book: Book, embedders: Embedders, progress: Callable[[int, int], object] | None) -> int:
    """Embed every text that has no vectors, and count them. `progress` is told how many are done, of how many."""
    with book.reading() as session:
        parts = _embedded_parts(session.settings.schema, embedders)
    usable = {name: embedders.of(name, feature) for name, feature in parts.items()}
    missing, reached = {}, {}
    for name, embedder in usable.items():
        # Made before the transaction, since it runs the model.
        fingerprint = embedder.fingerprint
        last, seq, stamp = embedders.done.get(name, (None, 0, 0))
        with book.reading() as session:
            if same_model(fingerprint, vectors.model(session, name)):
                after = seq if last is embedder and session.descends_from(seq, stamp) else 0
                missing[name], reached[name] = (
                    _missing(session, name, after),
                    Progress(embedder, session.seq, session.stamp),
                )
                continue
        embedders.done.pop(name, None)
        _adopt_model(book, name, embedder)
        with book.reading() as session:
            missing[name], reached[name] = _missing(session, name, 0), Progress(embedder, session.seq, session.stamp)
    done, total = 0, sum(map(len, missing.values()))
    for name, unembedded in missing.items():
        for count, texts in _batches(book, name, unembedded):
            _store(book, name, usable[name], texts)
            done += count
            if progress:
                progress(done, total)
    embedders.done.update(reached)
    return done


def _adopt_model(book: Book, part: str, embedder: Embedder) -> None:
    """Discard the vectors of another model."""
    with book.writing() as session:
        if not same_model(embedder.fingerprint, vectors.model(session, part)):
            vectors.replace_model(session, part, embedder.fingerprint)


def _text(case: dict[str, dict[str, str]], part: str) -> str:
    return str((case if part == PROBLEM else case.get("features", {})).get(part, ""))


def _missing(session: Session, part: str, after: int) -> list[tuple[int, int]]:
    """The slot and version of each case changed since the write `after` whose text has no vectors."""
    missing = []
    for batch in feed.current_versions(session, after):
        stored = vectors.stored_keys(session, part, [row.slot for row in batch])
        for row in batch:
            text = _text(validation.decode_json(row.body), part)
            if text.strip() and (row.slot, vectors.digest(text)) not in stored:
                missing.append((row.slot, row.version))
    return missing


def _batches(book: Book, part: str, missing: list[tuple[int, int]]) -> Iterator[tuple[int, dict[int, str]]]:
    """How many cases each batch stands for, and the texts, by slot, of those that still exist."""
    for start in range(0, len(missing), _BATCH):
        cases = missing[start : start + _BATCH]
        with book.reading() as session:
            erased = set(feed.erased_slots(session, 0)) if session.erased else set()
            slots, versions = ([case[place] for case in cases if case[0] not in erased] for place in (0, 1))
            bodies = zip(slots, lookup.bodies(session, slots, versions), strict=True)
        yield len(cases), {slot: text for slot, body in bodies if (text := _text(body, part)).strip()}


def _store(book: Book, part: str, embedder: Embedder, texts: dict[int, str]) -> None:
    if texts:
        rows = list(zip(texts, map(vectors.digest, texts.values()), embedder.texts(list(texts.values())), strict=True))
        with book.writing() as session:
            _add(session, part, embedder, rows)


def _add(session: Session, part: str, embedder: Embedder, rows: list[tuple[int, int, Array]]) -> None:
    # Another process may have changed the model meanwhile.
    if same_model(embedder.fingerprint, vectors.model(session, part)):
        vectors.add(session, part, rows)
