"""`calibrate` and `route` beside `retrieve(k=10)`, on cases with an outcome each; and how long `tune` takes."""

import shutil
from functools import partial
from statistics import median

import numpy as np
import workloads

import caselore
from timings import ms, timed

QUERIES = 60


def outcome(rng, features):
    """One of five agents, each good at one kind of case. The cost follows one of the numbers."""
    agent = int(rng.integers(5))
    success = bool(rng.random() < (0.7 if features["c0"] == f"v{agent}" else 0.3))
    return {"agent": f"a{agent}", "success": success, "results": {"cost": (1 + features["n0"]) * rng.lognormal(0, 0.3)}}


def database(folder, count):
    """The path of a database whose casebook "speed" has the mixed cases, each with an outcome. It is kept unchanged."""
    path, rng = folder / f"outcomes-{count}.db", np.random.default_rng(0)
    with caselore.open(path) as lore:
        book = lore.casebook("speed", workloads.MIXED)
        if not len(book):
            cases = enumerate(workloads.mixed(count, 0))
            book.retain_many(
                {"id": str(row), "features": each, "outcomes": [outcome(rng, each)]} for row, each in cases
            )
    return path


def medians(calls, queries, before):
    """Each call's median seconds. They take turns, and `before` runs ahead of each, untimed."""

    def seconds(call, query):
        before(query)
        return timed(partial(call, features=query))[1]

    table = [[seconds(call, query) for call in calls] for query in queries]
    return [median(column) for column in zip(*table, strict=True)]


def decided(book, size):
    queries, rng = workloads.mixed(QUERIES, 1), np.random.default_rng(1)
    jobs = {"`calibrate`": book.calibrate, "`route` less its durable write": partial(book.route, track=False)}
    book.retrieve(features=queries[0])
    for name, job in jobs.items():
        yield f"{name} at {size:,}, the first time", ms(timed(partial(job, features=queries[0]))[1]), "", ""
    added = iter(workloads.mixed(3 * QUERIES, 2))

    def write(_):
        features = next(added)
        book.retain({"features": features}, [outcome(rng, features)])

    for when, before in (("", lambda _: None), (", straight after a write", write)):
        base, *times = medians([partial(book.retrieve, k=10), *jobs.values()], queries, before)
        for name, each in zip(jobs, times, strict=True):
            yield f"{name} at {size:,}{when}", ms(each), f"`retrieve` {ms(base)}", f"{each / base:.1f} times the cost"


def rows(options):
    for size in (1000, options.cases):
        path = shutil.copy(database(options.cache, size), options.cache / "decisions.db")
        with caselore.open(path) as lore:
            book = lore.casebook("speed")
            if size == options.cases:
                yield from decided(book, size)
            for job, result in (("route", None), ("calibrate", "cost")):
                yield f'`tune("{job}")` at {size:,}', f"{timed(book.tune, job, result)[1]:.1f} s", "", ""
