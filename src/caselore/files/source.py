"""A file that has been examined and is ready to be read."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from caselore.cases.errors import InputError
from caselore.cases.schema import Schema


@dataclass(frozen=True, kw_only=True, slots=True)
class Source:
    """The cases of a file as interchange mappings, read afresh each time they are iterated.

    `count` leaves out an export's header. `columns` gives each column's role ("id", "result", "ignored"…)
    or, for a feature, its type. `notes` are sentences for the user about what was assumed. `units` gives
    the unit that was written after the numbers of a feature or result.
    """

    schema: Schema = field(repr=False)
    count: int
    columns: dict[str, str]
    notes: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict)
    _records: Callable[[], Iterator[dict[str, Any]]] = field(repr=False)
    _unchecked: Callable[[], Iterator[dict[str, Any]]] | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._records()


def feed(source: Source, take: Callable[[Iterator[dict[str, Any]]], object]) -> None:
    """Give the cases to `take`, which checks each, so that only a faulty file is checked here too, for the line."""
    try:
        take((source._unchecked or source._records)())
    except InputError:
        if source._unchecked:
            deque(source, maxlen=0)
        raise
