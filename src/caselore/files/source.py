"""A file that has been examined and is ready to be read."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from caselore.cases.errors import Argument, InputError, render
from caselore.cases.interchange import Destination
from caselore.cases.schema import Schema

Records = Iterator[dict[str, Any]]
# A case, after the line of its row.
NumberedCase = tuple[int, dict[str, Any]]


@dataclass(frozen=True, kw_only=True, slots=True)
class Source:
    """The cases of a file. Iterating reads them afresh, as the mappings that `Casebook.retain_many` takes.

    Attributes:
        schema: The features that were inferred, together with those that were declared.
        count: How many cases there are.
        columns: Each column's role ("id", "result", "ignored"…) or, for a feature, its type.
        notes: Sentences for the user about what was assumed.
        units: The unit that was written after the numbers of a feature or result.
    """

    schema: Schema = field(repr=False)
    count: int
    columns: dict[str, str]
    notes: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict)
    _records: Callable[[], Records] = field(repr=False)
    # The same records, sooner, for a caller that checks them anyway.
    _unchecked: Callable[[], Records] | None = field(default=None, repr=False)
    # The records with their lines, if each is one row of a table.
    _numbered: Callable[[], Iterator[NumberedCase]] | None = field(default=None, repr=False)
    # Gives the source as it is for one casebook, which may already hold some of its rows.
    _fit: Callable[[Destination], "Source"] | None = field(default=None, repr=False)
    _messages: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        # Callers get plain strings, since some serializers refuse a subclass such as `Message`.
        object.__setattr__(self, "_messages", self._messages or self.notes)
        object.__setattr__(self, "notes", tuple(map(str, self.notes)))

    def _for_casebook(self, book: Destination) -> "Source":
        """The cases with the ids and types that a casebook already has for them. `retain_many` calls this itself.

        Args:
            book: A casebook that an earlier release, or an import with other options, may have filled from this table.
        """
        return self._fit(book) if self._fit else self

    def __iter__(self) -> Records:
        return self._records()


def render_notes(source: Source, spell: Callable[[Argument], str]) -> list[str]:
    """The source's notes, with each argument that they name written by `spell`."""
    return [render(message, spell) for message in source._messages]


def feed(source: Source, take: Callable[[Records], object]) -> None:
    """Give the cases to `take`, which checks each. Only if it refuses one is the file read again, to name the line."""
    try:
        take((source._unchecked or source._records)())
    except InputError:
        if source._unchecked:
            deque(source, maxlen=0)
        raise
