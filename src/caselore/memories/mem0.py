"""mem0 as a text memory."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from caselore.cases.errors import InputError, quote
from caselore.memories.adapter import Adapter

# Elasticsearch and OpenSearch give at most this many rows for one request.
_WINDOW = 10_000
# mem0 has Elasticsearch consider eight times as many candidates as a search is to give.
_SAFE_SEARCH = _WINDOW // 8
_FIRST_LISTING = 250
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
                added = self._memory.add(
                    text,
                    **self._filters(scope, id),
                    agent_id=self._key(scope, id)[:2],
                    metadata={"case_id": id},
                    infer=False,
                )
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
        try:
            return self._search(scope, text, limit)
        except Exception:
            if limit <= _SAFE_SEARCH:
                raise
        return self._search(scope, text, _SAFE_SEARCH)

    def _search(self, scope: str, text: str, limit: int) -> list[tuple[str, float]]:
        with self._lock:
            found = self._memory.search(text, filters=self._filters(scope), top_k=limit, threshold=0.0)
        return [(_case_id(entry), entry["score"]) for entry in found["results"]]

    def _filters(self, scope: str, id: str | None = None) -> dict[str, str]:
        return {"user_id": self._group(scope)} | ({} if id is None else {"run_id": self._key(scope, id)})

    def _entries(self, scope: str, id: str | None = None) -> list[dict[str, Any]]:
        """All of a casebook's entries, or one case's. mem0 has no paging, so a full listing is asked for again."""
        filters = self._filters(scope, id)
        if len(found := self._list(filters, _FIRST_LISTING)) < _FIRST_LISTING:
            return found
        if len(found := self._list(filters, _WINDOW)) < _WINDOW:
            return found
        with suppress(Exception):
            if len(found := self._list_all(filters, 8 * _WINDOW)) > _WINDOW:
                return found
        # The store refuses a longer listing, or cuts it short. `put` spreads the entries over these values of agent_id.
        parts = (self._list_all(filters | {"agent_id": f"{part:02x}"}, _WINDOW) for part in range(256))
        return list({entry["id"]: entry for part in (found, *parts) for entry in part}.values())

    def _list_all(self, filters: dict[str, str], limit: int) -> list[dict[str, Any]]:
        while len(found := self._list(filters, limit)) >= limit:
            limit *= 8
        return found

    def _list(self, filters: dict[str, str], limit: int) -> list[dict[str, Any]]:
        with self._lock:
            # Without show_expired, mem0 asks its store for four times as many.
            return list(self._memory.get_all(filters=filters, top_k=limit, show_expired=True)["results"])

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
