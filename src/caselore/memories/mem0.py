"""mem0 as a text memory."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from caselore.cases.errors import InputError, quote
from caselore.memories.adapter import Adapter

# mem0's default vector store breaks under threads, and several adapters may share one client.
_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


class Mem0(Adapter):
    """A text memory that keeps problem texts in mem0, word for word and without its LLM.

    Args:
        memory: A `mem0.Memory`, with its embedder and vector store.
        namespace: A name for the caselore database. Two databases that share one remove each other's texts.
    """

    def __init__(self, memory: Any, *, namespace: str) -> None:
        super().__init__("mem0", "mem0", namespace)
        from mem0 import Memory  # type: ignore[import-untyped]

        if not isinstance(memory, Memory):
            raise InputError(f"Mem0 takes a mem0.Memory, not {quote(memory)}.")
        self._memory, self._lock = memory, _locks.setdefault(memory, threading.RLock())

    def texts(self, scope: str, ids: Sequence[str] | None) -> Mapping[str, str]:
        """Look up the texts that are held.

        Args:
            scope: Stands for one tenant's casebook.
            ids: The case ids to look up, or None for all.

        Returns:
            The texts, by case id.
        """
        found: dict[str, str] = {}
        for entry in (
            self._entries(scope) if ids is None else (entry for id in ids for entry in self._entries(scope, id))
        ):
            # A case held twice, after an interrupted `put`, reads as wrong so that it is put again.
            found[_case_id(entry)] = "" if _case_id(entry) in found else entry["memory"]
        return found

    def put(self, scope: str, id: str, text: str) -> None:
        """Make this the only text held for a case.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
            text: Its problem text.
        """
        entries = self._entries(scope, id)
        if all(entry["memory"] != text for entry in entries):
            with self._lock:
                added = self._memory.add(text, **self._filters(scope, id), metadata={"case_id": id}, infer=False)
            # Now, because the history is a local file that an erase on another machine cannot reach.
            for entry in added["results"]:
                self._clear_history(entry["id"])
            entries = self._entries(scope, id)
        # mem0 has no upsert. Writers that added at the same moment all keep the lowest id.
        kept = min((entry["id"] for entry in entries if entry["memory"] == text), default=None)
        self._delete([entry for entry in entries if entry["id"] != kept])

    def remove(self, scope: str, id: str) -> None:
        """Forget a case's text, if there is one.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
        """
        self._delete(self._entries(scope, id))

    def search(self, scope: str, text: str, limit: int) -> Sequence[tuple[str, float]]:
        """Find the texts that are closest in meaning.

        Args:
            scope: Stands for one tenant's casebook.
            text: The text to search for.
            limit: The most results to give.

        Returns:
            Case ids, the best first, each with a score from 0 to 1.
        """
        with self._lock:
            found = self._memory.search(text, filters=self._filters(scope), top_k=limit, threshold=0.0)
        return [(_case_id(entry), entry["score"]) for entry in found["results"]]

    def _filters(self, scope: str, id: str | None = None) -> dict[str, str]:
        return {"user_id": self._group(scope)} | ({} if id is None else {"run_id": self._key(scope, id)})

    def _entries(self, scope: str, id: str | None = None) -> list[dict[str, Any]]:
        filters, limit = self._filters(scope, id), 250
        with self._lock:
            # mem0 has no paging.
            while len(found := self._memory.get_all(filters=filters, top_k=limit)["results"]) >= limit:
                limit *= 8
        return list(found)

    def _delete(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            # History first: once the entry is gone, a retry could not find its rows.
            self._clear_history(entry["id"])
            # Not `Memory.delete`, which copies the text into the history.
            with self._lock:
                self._memory.vector_store.delete(vector_id=entry["id"])

    def _clear_history(self, memory_id: str) -> None:
        # mem0 has no call for this, short of resetting everything.
        history = self._memory.db
        with history._lock, history.connection as connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("DELETE FROM history WHERE memory_id = ?", (memory_id,))


def _case_id(entry: Mapping[str, Any]) -> str:
    return str(entry["metadata"]["case_id"])
