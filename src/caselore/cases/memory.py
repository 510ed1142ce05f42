"""What a casebook asks of a text memory."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class TextMemory(Protocol):
    """Holds one text for each case id, and searches them. `scope` stands for one tenant's casebook.

    Any call may be repeated, and may come from several threads or processes at once.
    """

    def texts(self, scope: str, ids: Sequence[str] | None) -> Mapping[str, str]:
        """The texts held for these case ids, or with None for all."""

    def put(self, scope: str, id: str, text: str) -> None:
        """Make this the only text held for the case."""

    def remove(self, scope: str, id: str) -> None:
        """Forget the case's text, if there is one."""

    def search(self, scope: str, text: str, limit: int) -> Sequence[tuple[str, float]]:
        """The `limit` best case ids, each with a score from 0 (unrelated) to 1. Fewer means that no more match."""
