"""Bringing a collection up to date with the store. Any number of processes may do so at once, and stop at any point."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from caselore.cases.errors import StoreError
from caselore.retain import feed
from caselore.retain.books import Book, Session
from caselore.retrieve.qdrant import payloads
from caselore.retrieve.qdrant.client import Collection, MissingError, one_of, ranged
from caselore.retrieve.qdrant.ledger import Cursor, Ledger, Statistics
from caselore.retrieve.qdrant.points import Batch, Layout, dense_name

# The most cases, and bytes of them, in one step. A step's changes to the counts have to fit in one request.
_CASES, _BYTES = 500, 1 << 20
_RESTARTS = 8
_PAUSE = 0.02


class Follower:
    """Keeps one collection in step with its casebook."""

    def __init__(self, book: Book, collection: Collection) -> None:
        self._book, self._collection, self.ledger = book, collection, Ledger(collection)

    def catch_up(self) -> Cursor:
        """The cursor, once Qdrant has every write that was committed when this was called."""
        wanted, restarts, unclaimed = None, 0, list[int]()
        while restarts < _RESTARTS:
            try:
                # Read before the transaction begins, so that a cursor ahead of the store can only mean a restore.
                cursor = self.ledger.cursor()
                with self._book.reading() as session:
                    layout, wanted = Layout.of(session), min(session.seq, session.seq if wanted is None else wanted)
                    if cursor is None or not self._is_usable(cursor, session, layout):
                        self._rebuild(layout, cursor)
                        restarts += 1
                        continue
                    # A slower process may have written a case again after a quicker one erased it.
                    self._erase(session, unclaimed)
                    cursor = self.ledger.apply_pending(cursor)
                    if cursor.seq >= wanted:
                        return cursor
                    cursor, unclaimed = self._write_changes(session, layout, cursor)
                    if cursor and cursor.seq >= wanted:
                        return cursor
                time.sleep(_PAUSE)
            except MissingError:
                if (restarts := restarts + 1) >= _RESTARTS:
                    raise
        raise StoreError(
            f"{self._book.label} keeps having its Qdrant collection replaced. Give each copy of a database its own "
            "Qdrant, and run one version of caselore."
        )

    @staticmethod
    def _is_usable(cursor: Cursor, session: Session, layout: Layout) -> bool:
        return session.descends_from(cursor.newest, cursor.stamp) and layout.extends(cursor.shapes)

    def _rebuild(self, layout: Layout, unusable: Cursor | None) -> None:
        if unusable is not None:
            if (now := self.ledger.cursor()) is None or now.epoch != unusable.epoch:
                return
            self._collection.drop()
        if self._collection.create({dense_name(name): params for name, params in layout.dense.items()}):
            self._collection.add_indexes(payloads.indexes(layout.keys))
            self.ledger.begin(layout.shapes)
        else:
            self._collection.drop()

    def _write_changes(self, session: Session, layout: Layout, cursor: Cursor) -> tuple[Cursor | None, list[int]]:
        """Write the changed cases. If another process overtakes this one, give no cursor, and the slots in hand."""
        if layout.shapes != cursor.shapes:
            self._collection.add_indexes(payloads.indexes(layout.keys))
        # A pass that another began vouches only for what that one could see.
        target = cursor.target if cursor.slot else session.seq
        for slots, is_last in self._batches(session, cursor):
            batch = Batch(session, layout, cursor, Statistics(self.ledger, cursor), slots)
            if batch.points:
                self._collection.put(batch.points, ranged("step", lte=session.seq))
            self._erase(session, slots)
            ahead = replace(cursor, target=target, newest=session.seq, stamp=session.stamp)
            ahead = replace(ahead, seq=target, slot=0) if is_last else replace(ahead, slot=slots[-1] + 1)
            ahead = replace(ahead, shapes=layout.shapes, extents=batch.extents)
            if (moved := self.ledger.advance(cursor, ahead, batch.tallies)) is None:
                return None, slots
            cursor = moved
        return cursor, []

    @staticmethod
    def _batches(session: Session, cursor: Cursor) -> Iterator[tuple[list[int], bool]]:
        """Changed slots, and whether they are the last."""
        batch, size = list[int](), 0
        for slots in feed.changed_slots(session, cursor.seq, cursor.slot):
            sizes = feed.sizes_of(session, slots)
            for slot in slots:
                if len(batch) >= _CASES or size >= _BYTES:
                    yield batch, False
                    batch, size = [], 0
                batch.append(slot)
                size += sizes.get(slot, 0)
        yield batch, True

    def _erase(self, session: Session, slots: list[int]) -> None:
        if session.erased and (erased := feed.erased_among(session, slots)):
            self._collection.delete(one_of("slot", erased))
