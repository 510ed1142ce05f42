"""Where fits cost most: a first attempt on long texts, and a table with gaps."""

import subprocess
import sys
import tempfile
import time
from itertools import combinations, product

import numpy as np

import caselore
from timings import ms

LONG_CASES, LONG_CHARS = 300, 22_000
TABLE_CASES, BATCH, PATTERNS, COLUMNS = 2000, 400, 37, "abcdefgh"
ATTEMPT = """
import sys, time, caselore
book, problem = caselore.open(sys.argv[1]).casebook("long"), sys.stdin.read()
start = time.process_time()
with book.attempt(problem, candidates=["a", "b"], timeout=120) as attempt:
    print(time.process_time() - start)
    assert attempt.brief and attempt.routing and not attempt.degraded
"""


def rows(options):
    with tempfile.TemporaryDirectory() as folder:
        yield first_attempt(f"{folder}/long.db")
        for job, way in product(("calibrate", "route"), ("loop", "batch")):
            whole, gaps = (batch_seconds(f"{folder}/{job}{way}{count}.db", job, way, count) for count in (0, PATTERNS))
            what = f"A {way} of `{job}` on {BATCH} rows with {PATTERNS} patterns of missing cells, fits included"
            yield what, ms(gaps), f"with none {ms(whole)}", f"{gaps / whole:.1f} times the cost"


def first_attempt(path):
    rng = np.random.default_rng(0)

    def text():
        return " ".join(f"w{word}" for word in rng.zipf(1.1, LONG_CHARS // 5) % 30_000)[:LONG_CHARS]

    def outcome():
        return {"agent": str(rng.choice(["a", "b"])), "success": rng.random() < 0.6, "results": {"cost": rng.random()}}

    with caselore.open(path) as lore:
        lore.casebook("long").retain_many({"problem": text(), "outcomes": [outcome()]} for _ in range(LONG_CASES))
    done = subprocess.run(
        [sys.executable, "-c", ATTEMPT, path], input=text(), capture_output=True, text=True, check=True
    )
    what = f"A process's first `attempt` on {LONG_CASES} cases of {LONG_CHARS // 1000} kB, with no index and no fit"
    return what, ms(float(done.stdout)), "its default timeout 5,000 ms", ""


def batch_seconds(path, job, way, n_patterns):
    """CPU time, which includes that of the fits' threads."""
    rng = np.random.default_rng(0)
    patterns = [gaps for size in range(3) for gaps in combinations(COLUMNS, size)][: max(n_patterns, 1)]

    def features():
        return dict(
            zip(COLUMNS, [*rng.lognormal(0, 1, 6).tolist(), *rng.choice(list("pqrs"), 2).tolist()], strict=True)
        )

    def outcome(row):
        cost = row["a"] * rng.lognormal(0, 0.3)
        return {"agent": str(rng.choice(["a", "b"])), "success": rng.random() < 0.6, "results": {"cost": cost}}

    with caselore.open(path) as lore:
        book = lore.casebook("table")
        book.retain_many({"features": (row := features()), "outcomes": [outcome(row)]} for _ in range(TABLE_CASES))
        batch = [features() | dict.fromkeys(patterns[row % len(patterns)]) for row in range(BATCH)]
        book.retrieve(None, batch[0])
        start = time.process_time()
        if way == "batch":
            book.batch(job, [{"features": row} for row in batch])
        else:
            for row in batch:
                getattr(book, job)(None, row, track=False)
        return time.process_time() - start
