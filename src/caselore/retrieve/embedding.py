"""Computing the embeddings that a casebook lacks. No lock is held meanwhile, so queries and writes go on."""

from collections.abc import Callable
from typing import cast

from caselore.cases import values
from caselore.cases.features import Text
from caselore.cases.schema import PROBLEM
from caselore.retain import entries, feed, vectors
from caselore.retain.books import Book, Session
from caselore.retrieve.columns import is_embedded
from caselore.retrieve.embedders import Embedder, Embedders, same_model

_BATCH = 64


def complete(book: Book, embedders: Embedders, progress: Callable[[int, int], object] | None) -> int:
    with book.reading() as session:
        parts = {name: cast(Text, each) for name, each in session.settings.schema.parts.items() if is_embedded(each)}
    # A process without the user's function may still write; the next one that has it catches up.
    usable = {name: embedders.of(name, each) for name, each in parts.items() if embedders.at_hand(name, each)}
    missing, reached = {}, {}
    for name, embedder in usable.items():
        if _adopt_model(book, name, embedder):
            embedders.done.pop(name, None)
        with book.reading() as session:
            last, seq, stamp = embedders.done.get(name, (None, 0, 0))
            missing[name] = _missing(
                session, name, seq if last is embedder and session.descends_from(seq, stamp) else 0
            )
            reached[name] = (embedder, session.seq, session.stamp)
    done, total = 0, sum(map(len, missing.values()))
    for name, cases in missing.items():
        for start in range(0, len(cases), _BATCH):
            done += _store(book, name, usable[name], cases[start : start + _BATCH])
            if progress:
                progress(done, total)
    embedders.done.update(reached)
    return done


def _adopt_model(book: Book, part: str, embedder: Embedder) -> bool:
    """Discard the vectors of another model, and say whether that was needed."""
    fingerprint = embedder.fingerprint
    with book.reading() as session:
        if same_model(fingerprint, vectors.model(session, part)):
            return False
    with book.writing() as session:
        if not same_model(fingerprint, vectors.model(session, part)):
            vectors.start_over(session, part, fingerprint)
    return True


def _text(case: dict[str, dict[str, str]], part: str) -> str:
    return str((case if part == PROBLEM else case.get("features", {})).get(part, ""))


def _missing(session: Session, part: str, after: int) -> list[tuple[int, int]]:
    """The slot and version of each case changed since the write `after` whose text has no vectors."""
    missing = []
    for batch in feed.current_versions(session, after):
        held = vectors.held(session, part, [row[0] for row in batch])
        for row in batch:
            if (text := _text(values.decode(row[7]), part)).strip() and (row[0], vectors.digest(text)) not in held:
                missing.append((row[0], row[1]))
    return missing


def _store(book: Book, part: str, embedder: Embedder, cases: list[tuple[int, int]]) -> int:
    with book.reading() as session:
        erased = set(feed.erased_slots(session, 0)) if session.erased else set()
        slots, versions = ([case[place] for case in cases if case[0] not in erased] for place in (0, 1))
        bodies = entries.bodies(session, slots, versions)
    texts = {slot: text for slot, body in zip(slots, bodies, strict=True) if (text := _text(body, part)).strip()}
    if texts:
        rows = list(zip(texts, map(vectors.digest, texts.values()), embedder.texts(list(texts.values())), strict=True))
        with book.writing() as session:
            # Another process may have changed the model meanwhile.
            if same_model(embedder.fingerprint, vectors.model(session, part)):
                vectors.add(session, part, rows)
    return len(cases)
