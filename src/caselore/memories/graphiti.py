"""Graphiti as a text memory."""

import asyncio
import copy
import os
import threading
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.memories.adapter import Adapter

T = TypeVar("T")
_PAGE = 2000
_starting = threading.Lock()


class Graphiti(Adapter):
    """A text memory that keeps each problem text as a Graphiti entity node, without an LLM.

    Args:
        driver: A Graphiti `GraphDriver`.
        embedder: A Graphiti `EmbedderClient`.
        namespace: A name for the caselore database. Two databases that share one remove each other's texts.
        timeout: The most seconds that one call may take.
    """

    def __init__(self, driver: Any, embedder: Any, *, namespace: str, timeout: float = 60) -> None:
        super().__init__("graphiti_core", "graphiti", namespace)
        from graphiti_core.driver.driver import GraphDriver
        from graphiti_core.embedder import EmbedderClient
        from graphiti_core.nodes import EntityNode

        for argument, kind in ((driver, GraphDriver), (embedder, EmbedderClient)):
            if not isinstance(argument, kind):
                raise InputError(f"Graphiti takes a GraphDriver and then an EmbedderClient, not {quote(argument)}.")
        self._driver, self._embedder, self._nodes = _for_our_loop(driver), embedder, EntityNode
        self._has_indexes = False
        self._timeout = validation.number(timeout, "timeout", 0.001, 86_400)

    def texts(self, scope: str, ids: Sequence[str] | None) -> Mapping[str, str]:
        """Look up the texts that are held.

        Args:
            scope: Stands for one tenant's casebook.
            ids: The case ids to look up, or None for all.

        Returns:
            The texts, by case id.
        """
        nodes = self._all_nodes(scope) if ids is None else self._nodes_of(scope, ids)
        return {node.attributes["case_id"]: node.name for node in nodes}

    def put(self, scope: str, id: str, text: str) -> None:
        """Make this the only text held for a case.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
            text: Its problem text.
        """
        # Saving merges on the uuid, so one made from the case id replaces and never duplicates.
        node = self._nodes(
            uuid=self._key(scope, id), name=text, group_id=self._group(scope), attributes={"case_id": id}
        )
        self._build_indexes()
        _run(node.generate_name_embedding(self._embedder), self._timeout)
        _run(node.save(self._driver), self._timeout)

    def remove(self, scope: str, id: str) -> None:
        """Forget a case's text, if there is one.

        Args:
            scope: Stands for one tenant's casebook.
            id: The case's id.
        """
        _run(self._nodes.delete_by_uuids(self._driver, [self._key(scope, id)]), self._timeout)

    def search(self, scope: str, text: str, limit: int) -> Sequence[tuple[str, float]]:
        """Find the texts that are closest in meaning.

        Args:
            scope: Stands for one tenant's casebook.
            text: The text to search for.
            limit: The most results to give.

        Returns:
            Case ids, the best first, each with a score from 0 to 1.
        """
        return _run(self._search(self._group(scope), text, limit), self._timeout)

    def _all_nodes(self, scope: str) -> Iterator[Any]:
        # FalkorDB silently cuts a result at its own cap, which may be below a page, so only an empty page is the end.
        groups, cursor = [self._group(scope)], None
        while page := _run(self._nodes.get_by_group_ids(self._driver, groups, _PAGE, cursor), self._timeout):
            yield from page
            cursor = page[-1].uuid

    def _nodes_of(self, scope: str, ids: Sequence[str]) -> Iterator[Any]:
        wanted = {self._key(scope, id) for id in ids}
        while wanted and (found := _run(self._nodes.get_by_uuids(self._driver, list(wanted)), self._timeout)):
            yield from found
            wanted -= {node.uuid for node in found}

    def _build_indexes(self) -> None:
        """Without them, saving a node reads all the others. Graphiti builds them only for a driver made in a loop."""
        if not self._has_indexes:
            _run(self._driver.build_indices_and_constraints(), self._timeout)
            self._has_indexes = True

    async def _search(self, group: str, text: str, limit: int) -> list[tuple[str, float]]:
        from graphiti_core.search.search_filters import SearchFilters
        from graphiti_core.search.search_utils import get_embeddings_for_nodes, node_similarity_search

        asked = await self._embedder.create(input_data=[text.replace("\n", " ")])
        if not any(asked):
            return []
        nodes = await node_similarity_search(self._driver, asked, SearchFilters(), [group], limit, 0.0)
        # The search gives no scores, and Graphiti's rerankers give ranks, by which the best hit is always high.
        vectors = await get_embeddings_for_nodes(self._driver, nodes) if nodes else {}
        return [(node.attributes["case_id"], _cosine(asked, vectors.get(node.uuid))) for node in nodes]


def _for_our_loop(driver: Any) -> Any:
    """A driver that is safe to use on this module's event loop, though it may have been made inside another."""
    from graphiti_core.driver.driver import GraphProvider

    pool = (
        getattr(driver.client.connection, "connection_pool", None)
        if driver.provider == GraphProvider.FALKORDB
        else None
    )
    if pool is not None:
        # A connection belongs to the loop that first used it, so this gets its own, and leaves the caller's alone.
        from falkordb.asyncio import FalkorDB

        own = copy.copy(driver)
        own.client = FalkorDB(
            connection_pool=type(pool)(connection_class=pool.connection_class, **pool.connection_kwargs)
        )
        return own
    # Other drivers cannot be copied. One made inside a loop is about to build its indexes there, and must not.
    if (task := getattr(driver, "_init_task", None)) is not None and not task.done():
        with suppress(RuntimeError):
            if task.get_loop() is asyncio.get_running_loop():
                task.cancel()
    return driver


def _cosine(ours: list[float], theirs: list[float] | None) -> float:
    if not theirs or not any(theirs):
        return 0.0
    return float(np.dot(ours, theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs)))


def _run(work: Coroutine[Any, Any, T], timeout: float) -> T:
    """Run a coroutine from synchronous code, whether or not the caller is inside an event loop."""
    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result(timeout)
    except TimeoutError as error:
        raise TimeoutError(str(error) or f"no answer in {timeout:g} seconds") from error
    finally:
        future.cancel()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One that lasts, since drivers tie their connections to a loop. A forked child needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="caselore-memories", daemon=True).start()
    return loop
