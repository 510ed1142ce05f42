"""`batch` beside a loop of single calls: on made-up cases, and on the cases of each --table."""

import gzip
import json
import random
import tempfile
import time
from pathlib import Path

import caselore
from timings import ms

MADE_UP_CASES, ROWS = 5000, 400


def rows(options):
    tables = {"made-up jobs": list(made_up_jobs())}
    for path in map(Path, options.table):
        with gzip.open(path, "rt") as lines:
            tables[path.parent.name] = list(map(json.loads, lines))
    for name, cases in tables.items():
        random.Random(0).shuffle(cases)
        n_rows = min(ROWS, len(cases) // 4)
        with tempfile.TemporaryDirectory() as folder, caselore.open(f"{folder}/lore.db") as lore:
            book = lore.casebook("table")
            book.retain_many(cases[2 * n_rows :])
            known = book.schema.features
            asked = [
                {
                    "problem": case.get("problem"),
                    "features": {name: value for name, value in case.get("features", {}).items() if name in known},
                }
                for case in cases[: 2 * n_rows]
            ]
            for job in jobs_of(cases[0]):
                yield (f"`{job}`, {name} ({len(book):,} cases)", *compare(book, job, asked[:n_rows], asked[n_rows:]))


def jobs_of(case):
    outcome = case.get("outcomes", [{}])[0]
    has_answers = {"calibrate": "results" in outcome, "route": "agent" in outcome, "suggest": "solution" in case}
    return [job for job, is_possible in has_answers.items() if is_possible]


def compare(book, job, warm_up, asked):
    """The two take turns on a few rows each. Other rows come first, so that neither pays for the index or a fit."""
    book.batch(job, warm_up[:100])
    getattr(book, job)(**warm_up[0])
    seconds = {"batch": 0.0, "loop": 0.0}
    ways = {
        "batch": lambda part: book.batch(job, part),
        "loop": lambda part: [getattr(book, job)(**row) for row in part],
    }
    for turn, part in enumerate((asked[: len(asked) // 2], asked[len(asked) // 2 :])):
        for way in sorted(ways, reverse=bool(turn)):
            start = time.perf_counter()
            ways[way](part)
            seconds[way] += (time.perf_counter() - start) / len(asked)
    batch, loop = seconds.values()
    return f"{ms(batch)} a row", f"a loop {ms(loop)}", f"{loop / batch:.1f} times as fast"


def made_up_jobs():
    chance = random.Random(0)
    for _ in range(MADE_UP_CASES):
        size, kind, agent = chance.uniform(1, 100), chance.choice("abcdef"), chance.choice("wxyz")
        features = {"size": size, "kind": kind, "region": chance.choice("nsew"), "age": chance.randint(1, 50)}
        success = chance.random() < (0.8 if (ord(agent) + ord(kind)) % 2 else 0.5)
        outcome = {"agent": agent, "success": success, "results": {"cost": 10 * size * chance.lognormvariate(0, 0.2)}}
        yield {"features": features, "solution": f"{kind} {size > 50}", "outcomes": [outcome]}
