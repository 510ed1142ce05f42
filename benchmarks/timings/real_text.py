"""Decisions on real text, in new processes and in a live loop, beside mem0's search. It needs --text."""

import gzip
import json
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from importlib.util import find_spec

import numpy as np

import caselore
from timings import ms
from timings.mem0_peer import embedded, local_mem0

SIZES, LIVE, PEER_QUERIES = (5000, 50_000), 600, 15


def rows(options):
    if not options.text:
        return
    texts = [json.loads(line).get("problem") for path in options.text for line in gzip.open(path, "rt")]  # noqa: SIM115
    texts = [texts[place] for place in np.random.default_rng(0).permutation(len(texts)) if texts[place].strip()]
    for size in (size for size in SIZES if size + LIVE <= len(texts)):
        with tempfile.TemporaryDirectory() as folder:
            for what, figure in figures(folder, texts[:size], texts[-LIVE:]):
                yield f"{what} at {size:,}", figure, "", ""


def elapsed(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def spread(seconds):
    return f"{ms(np.median(seconds))}, p99 {ms(np.quantile(seconds, 0.99))}"


def figures(folder, stored, asked):
    rng, path = np.random.default_rng(0), f"{folder}/lore.db"

    def case(number, text):
        """The texts are real, and the outcomes made up: two agents, of whom the dearer does better on long texts."""
        agent = str(rng.choice(["small", "large"]))
        success = rng.random() < (0.4 if agent == "small" and len(text) > 100 else 0.8)
        outcome = {"agent": agent, "success": success, "results": {"cost": len(text) * (1 + 9 * (agent == "large"))}}
        return {"id": str(number), "problem": text, "outcomes": [outcome]}

    def command(verb):
        line = [sys.executable, "-m", "caselore", verb, f"problem={asked[0]}", "--db", path]
        return elapsed(subprocess.run, line, check=True, capture_output=True)

    with caselore.open(path) as lore:
        lore.casebook("texts").retain_many(case(*numbered) for numbered in enumerate(stored))
    yield "The first command-line `retrieve`, which builds the index", ms(command("retrieve"))
    yield "The first command-line `route`, which makes the fit", ms(command("route"))
    command("calibrate")
    for verb in ("retrieve", "route", "brief"):
        yield f"A later command-line `{verb}`", ms(np.median([command(verb) for _ in range(3)]))
    with caselore.open(path) as lore:
        book = lore.casebook("texts")
        for verb in (book.retrieve, book.brief):
            verb(asked[0])
            yield f"`{verb.__name__}`", spread([elapsed(verb, text) for text in asked])
        yield "`brief(like=…)`", spread([elapsed(book.brief, like=str(number)) for number in range(LIVE)])
        book.route(asked[0])
        seconds = []
        for number, text in enumerate(asked, len(stored)):
            seconds.append(elapsed(book.route, text))
            book.retain(case(number, text))
        yield "`route`, with a write before each", spread(seconds)
    if find_spec("mem0"):
        yield "mem0's `search`", ms(np.median(mem0_searches(folder, stored, asked[:PEER_QUERIES])))


def mem0_searches(folder, stored, asked):
    memory = local_mem0(folder)
    with closing(memory.vector_store.client):
        payloads = [{"data": text, "user_id": "texts"} for text in stored]
        memory.vector_store.insert(list(map(embedded, stored)), payloads, [str(uuid.uuid4()) for _ in stored])
        return [elapsed(memory.search, text, filters={"user_id": "texts"}, top_k=10) for text in asked]
