"""Retaining and searching one text at a time beside mem0, which runs on local files with no LLM."""

import os
import tempfile
import zlib
from contextlib import closing
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

import caselore
from timings import in_turn, ms

CASES = 5_000
QUERIES = 30
WIDTH = 384


def rows(options):
    size = min(options.cases, CASES)
    if not find_spec("mem0"):
        yield "Retain and search beside mem0", "", "mem0 is not installed", ""
        return
    with tempfile.TemporaryDirectory() as folder, caselore.open(f"{folder}/lore.db") as lore:
        problem = caselore.Text(embedder=lambda texts: [embedded(text) for text in texts])
        book, memory = lore.casebook("texts", caselore.Schema(problem=problem)), local_mem0(folder)
        with closing(memory.vector_store.client):
            retain = [
                lambda text: book.retain({"problem": text}),
                lambda text: memory.add(text, user_id="texts", infer=False),
            ]
            yield row(f"`retain` of one text, up to {size:,}", *in_turn(retain, sentences(size, 0)))
            search = [
                lambda text: book.retrieve(text, k=10),
                lambda text: memory.search(text, filters={"user_id": "texts"}, top_k=10),
            ]
            yield row(f"`retrieve(k=10)` among {size:,} embedded texts", *in_turn(search, sentences(QUERIES, 1)))


def row(what, ours, theirs):
    return what, ms(ours), f"mem0: {ms(theirs)}", f"{theirs / ours:.1f} times as fast"


def sentences(count, seed):
    return [" ".join(f"w{word}" for word in each) for each in np.random.default_rng(seed).zipf(1.2, (count, 12)) % 5000]


def embedded(text):
    """Hashed words: so cheap that the timings are of the two stores, not of a model."""
    vector = [0.0] * WIDTH
    for word in text.split():
        vector[zlib.crc32(word.encode()) % WIDTH] += 1
    return vector


def local_mem0(folder):
    # Both are read when mem0 is imported.
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=f"{folder}/mem0")
    from mem0 import Memory

    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    vectors = {"provider": "qdrant", "config": {"path": f"{folder}/vectors", "embedding_model_dims": WIDTH}}
    memory = Memory.from_config(
        {"vector_store": vectors, "history_db_path": f"{folder}/history.db", "embedder": unused, "llm": unused}
    )
    memory.llm, memory.embedding_model = None, SimpleNamespace(embed=lambda text, *_, **__: embedded(text))
    return memory
