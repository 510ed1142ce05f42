"""The real mem0 and Graphiti, on local files, with a small embedder and no LLM."""

import asyncio
import os
import re
import uuid
import warnings
from types import SimpleNamespace

import pytest

from caselore.memories import Graphiti, Mem0

WIDTH = 128


class Words:
    """Gives each word a dimension, and knows one synonym that keywords do not."""

    def __init__(self):
        self.down, self.seen, self.before = False, [], lambda text: None
        self.places = {}

    def __call__(self, text):
        if self.down:
            raise ConnectionError("the embedder is down")
        self.before(text)
        self.seen.append(text)
        vector = [0.0] * WIDTH
        for word in re.findall(r"\w+", text.lower().replace("dripping", "leaking")):
            vector[self.places.setdefault(word, len(self.places))] += 1
        return vector


@pytest.fixture
def mem0(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_TELEMETRY", "False")
    monkeypatch.setenv("MEM0_DIR", str(tmp_path / "mem0"))
    library, words = pytest.importorskip("mem0"), Words()
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    vectors = {"path": str(tmp_path / "vectors"), "embedding_model_dims": WIDTH}
    client = library.Memory.from_config(
        {
            "vector_store": {"provider": "qdrant", "config": vectors},
            "history_db_path": str(tmp_path / "history.db"),
            "embedder": unused,
            "llm": unused,
        }
    )
    client.llm, client.embedding_model = None, SimpleNamespace(embed=lambda text, *_, **__: words(text))
    yield SimpleNamespace(
        client=client,
        words=words,
        adapter=lambda namespace="live": Mem0(client, namespace=namespace),
        held=lambda: sorted(point.payload["data"] for point in client.vector_store.list(top_k=10_000)[0]),
    )
    client.vector_store.client.close()


@pytest.fixture
def graphiti_embedder(monkeypatch):
    monkeypatch.setenv("GRAPHITI_TELEMETRY_ENABLED", "false")
    pytest.importorskip("graphiti_core")
    from graphiti_core.embedder import EmbedderClient

    words = Words()

    class Embedder(EmbedderClient):
        async def create(self, input_data):
            return await asyncio.to_thread(words, input_data[0])

    return words, Embedder


@pytest.fixture
def falkordb(graphiti_embedder):
    if not (url := os.environ.get("CASELORE_TEST_FALKORDB")):
        pytest.skip("CASELORE_TEST_FALKORDB does not name a FalkorDB server")
    library = pytest.importorskip("falkordb")
    from falkordb.asyncio import FalkorDB
    from graphiti_core.driver.falkordb_driver import FalkorDriver

    (words, Embedder), name, client = graphiti_embedder, f"test_{uuid.uuid4().hex}", library.FalkorDB.from_url(url)
    graph = client.select_graph(name)

    def driver():
        return FalkorDriver(falkor_db=FalkorDB.from_url(url), database=name)

    yield SimpleNamespace(
        words=words,
        client=client,
        graph=graph,
        driver=driver,
        adapter=lambda namespace="live", made=None: Graphiti(made or driver(), Embedder(), namespace=namespace),
        held=lambda: sorted(name for (name,) in graph.query("MATCH (n:Entity) RETURN n.name").result_set),
    )
    client.connection.delete(name)


@pytest.fixture
def graphiti(tmp_path, graphiti_embedder):
    pytest.importorskip("kuzu")
    from graphiti_core.driver.kuzu_driver import KuzuDriver

    words, Embedder = graphiti_embedder
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        driver = KuzuDriver(str(tmp_path / "graph"))
    names = "MATCH (n:Entity) RETURN n.name AS name"
    yield SimpleNamespace(
        words=words,
        adapter=lambda namespace="live", **options: Graphiti(driver, Embedder(), namespace=namespace, **options),
        held=lambda: sorted(row["name"] for row in asyncio.run(driver.execute_query(names))[0]),
    )
    driver.client.close()
    driver.db.close()


@pytest.fixture(params=["mem0", "graphiti", pytest.param("falkordb", marks=pytest.mark.falkordb)])
def backend(request):
    return request.getfixturevalue(request.param)
