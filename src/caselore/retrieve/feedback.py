"""The feedback log as columns, with its contexts searchable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caselore.cases import values
from caselore.cases.features import Text
from caselore.retrieve.arrays import Growing, Vocabulary
from caselore.retrieve.columns import Population
from caselore.retrieve.columns.texts import Texts
from caselore.retrieve.outcomes import Lines
from caselore.retrieve.postings import Postings

NO_CONTEXT = -1
CONTEXT_CHARS = 4000


class Ratings(Lines):
    """`contexts` has each line's place in `texts`, which holds each distinct context once."""

    def __init__(self) -> None:
        super().__init__()
        self.contexts, self.revisions = Growing(np.int32), Growing(np.int32)
        self.by_context = Postings()
        self.texts, self.population = Vocabulary(), Population()
        self.words = Texts(Text(), self.population)

    def take(self, batch: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        new, known = super().take(batch), len(self.texts.tokens)
        self.contexts.pad(len(self.slots.data), NO_CONTEXT)
        self.revisions.pad(len(self.slots.data), 0)
        # Not only the new lines: a context arrives late when its retrieval was in another process's buffer.
        rows = self.row_of_line.data[[row[0] for row in batch]]
        given = [values.decode(row[6]).get("context") or (row[7] or b"").decode() for row in batch]
        codes = iter(self.texts.add(text[:CONTEXT_CHARS] for text in given if text.strip()))
        contexts = np.array([next(codes) if text.strip() else NO_CONTEXT for text in given])
        fresh = (contexts != self.contexts.data[rows]) & (contexts != NO_CONTEXT)
        self.by_context.add(contexts[fresh], rows[fresh])
        self.contexts.data[rows] = contexts
        self.revisions.data[rows] = [row[8] for row in batch]
        if added := self.texts.tokens[known:]:
            self.words.extend(added)
            self.population.live.pad(known + len(added), True)
            self.population.memo.clear()
        return new
