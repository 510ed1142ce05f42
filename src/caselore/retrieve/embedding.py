"""Computing the embeddings that a casebook lacks. No lock is held meanwhile, so queries and writes go on."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from caselore.cases import values
from caselore.cases.features import Text
from caselore.cases.schema import PROBLEM
from caselore.retain import entries, feed, vectors
from caselore.retain.books import Book, Session
from caselore.retrieve.columns import is_embedded
from caselore.retrieve.embedders import Embedder, Embedders, same_model

_BATCH = 64


class _Missing(NamedTuple):
    """Cases whose text has no vectors. The first batch has its texts, so that a `retain` reads nothing twice."""

    texts: dict[int, str]
    later: list[tuple[int, int]]


def complete(book: Book, embedders: Embedders, progress: Callable[[int, int], object] | None) -> int:
    with book.reading() as session:
        parts = {name: cast(Text, each) for name, each in session.settings.schema.parts.items() if is_embedded(each)}
    # A process without the user's function may still write; the next one that has it catches up.
    usable = {name: embedders.of(name, each) for name, each in parts.items() if embedders.at_hand(name, each)}
    missing, reached = {}, {}
    for name, embedder in usable.items():
        # Made before the transaction, since it runs the model.
        fingerprint = embedder.fingerprint
        last, seq, stamp = embedders.done.get(name, (None, 0, 0))
        with book.reading() as session:
            if same_model(fingerprint, vectors.model(session, name)):
                after = seq if last is embedder and session.descends_from(seq, stamp) else 0
                missing[name], reached[name] = _missing(session, name, after), (embedder, session.seq, session.stamp)
                continue
        embedders.done.pop(name, None)
        _adopt_model(book, name, embedder)
        with book.reading() as session:
            missing[name], reached[name] = _missing(session, name, 0), (embedder, session.seq, session.stamp)
    done, total = 0, sum(len(each.texts) + len(each.later) for each in missing.values())
    for name, cases in missing.items():
        for count, texts in _batches(book, name, cases):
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
            vectors.start_over(session, part, embedder.fingerprint)


def _text(case: dict[str, dict[str, str]], part: str) -> str:
    return str((case if part == PROBLEM else case.get("features", {})).get(part, ""))


def _missing(session: Session, part: str, after: int) -> _Missing:
    """Of the cases changed since the write `after`. The later ones are given by slot and version."""
    missing = _Missing({}, [])
    for batch in feed.current_versions(session, after):
        held = vectors.held(session, part, [row[0] for row in batch])
        for row in batch:
            if (text := _text(values.decode(row[7]), part)).strip() and (row[0], vectors.digest(text)) not in held:
                if len(missing.texts) < _BATCH:
                    missing.texts[row[0]] = text
                else:
                    missing.later.append((row[0], row[1]))
    return missing


def _batches(book: Book, part: str, missing: _Missing) -> Iterator[tuple[int, dict[int, str]]]:
    """How many cases each batch stands for, and the texts, by slot, of those that still exist."""
    if missing.texts:
        yield len(missing.texts), missing.texts
    for start in range(0, len(missing.later), _BATCH):
        cases = missing.later[start : start + _BATCH]
        with book.reading() as session:
            erased = set(feed.erased_slots(session, 0)) if session.erased else set()
            slots, versions = ([case[place] for case in cases if case[0] not in erased] for place in (0, 1))
            bodies = zip(slots, entries.bodies(session, slots, versions), strict=True)
        yield len(cases), {slot: text for slot, body in bodies if (text := _text(body, part)).strip()}


def _store(book: Book, part: str, embedder: Embedder, texts: dict[int, str]) -> None:
    if texts:
        rows = list(zip(texts, map(vectors.digest, texts.values()), embedder.texts(list(texts.values())), strict=True))
        with book.writing() as session:
            # Another process may have changed the model meanwhile.
            if same_model(embedder.fingerprint, vectors.model(session, part)):
                vectors.add(session, part, rows)
