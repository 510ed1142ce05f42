"""Seeded, made-up cases for timing. A table has an array for each part, with a row for each case."""

import numpy as np

import caselore
from caselore import Category, Number, Schema, Set

MIXED = Schema(
    {f"n{i}": Number(curve="ratio") for i in range(3)}
    | {f"c{i}": Category() for i in range(3)}
    | {f"s{i}": Set() for i in range(2)}
)
VARIED = Schema({f"n{i}": Number(scale=15) for i in range(6)} | {f"c{i}": Category() for i in range(4)})
MEMBERS, WORDS = 2000, 30_000


def mixed_table(count, seed):
    """3 numbers, 3 evenly spread categories and 2 sets of 4."""
    rng = np.random.default_rng(seed)
    numbers = rng.uniform(0, 100, (count, 3))
    labels = rng.integers((5, 30, 500), size=(count, 3))
    members = (rng.integers(MEMBERS, size=(count, 2, 1)) + rng.integers(1, 300, (count, 2, 4)).cumsum(2)) % MEMBERS
    return (
        {f"n{i}": numbers[:, i] for i in range(3)}
        | {f"c{i}": labels[:, i] for i in range(3)}
        | {f"s{i}": members[:, i] for i in range(2)}
    )


def varied_table(count, seed):
    """6 numbers, 4 categories whose commonest label has 60% to 90% of the cases, and 6 to 18 words by Zipf's law."""
    rng = np.random.default_rng(seed)
    often = 1 / (np.arange(WORDS) + 10)
    words = rng.choice(WORDS, (count, 18), p=often / often.sum())
    words[np.arange(18) >= rng.integers(6, 19, (count, 1))] = -1
    return (
        {f"n{i}": rng.normal(50, 15, count) for i in range(6)}
        | {f"c{i}": rng.geometric(share, count) for i, share in enumerate((0.6, 0.7, 0.8, 0.9))}
        | {"problem": words}
    )


WORKLOADS = {"mixed": (MIXED, mixed_table), "varied": (VARIED, varied_table)}
_SPELLED = {
    "n": float,
    "c": "v{}".format,
    "s": lambda members: [f"t{member}" for member in members],
    "p": lambda words: " ".join([f"w{word}" for word in words if word >= 0]),
}


def spelled(table):
    """Each row as the values that a user would pass."""
    for start in range(0, len(next(iter(table.values()))), 10_000):
        columns = [map(_SPELLED[name[0]], column[start : start + 10_000].tolist()) for name, column in table.items()]
        for row in zip(*columns, strict=True):
            yield dict(zip(table, row, strict=True))


def records(table):
    """Each row as a problem and features, which make a case or a query."""
    return ({"problem": row.pop("problem", None), "features": row} for row in spelled(table))


def mixed(count, seed):
    return list(spelled(mixed_table(count, seed)))


def database(folder, workload, count):
    """The path of a database whose casebook "speed" has the workload's cases of seed 0, with its index saved."""
    path, (schema, table) = folder / f"{workload}-{count}.db", WORKLOADS[workload]
    with caselore.open(path) as lore:
        book = lore.casebook("speed", schema)
        if not len(book):
            book.retain_many({"id": str(row), **case} for row, case in enumerate(records(table(count, 0))))
        book.retrieve(features={"n0": 1}, track=False)
    with path.open("rb") as file:
        # Into the system's cache, since the peers hold their cases in memory.
        while file.read(1 << 24):
            pass
    return path
