"""Seeded, made-up cases for timing."""

import numpy as np

from caselore import Category, Number, Schema, Set

MIXED = Schema(
    {f"n{i}": Number(curve="ratio") for i in range(3)}
    | {f"c{i}": Category() for i in range(3)}
    | {f"s{i}": Set() for i in range(2)}
)


def mixed(count, seed):
    """The features of cases with 3 numbers, 3 categories and 2 sets."""
    rng = np.random.default_rng(seed)
    numbers = rng.uniform(0, 100, (count, 3)).tolist()
    labels = rng.integers((5, 30, 500), size=(count, 3)).tolist()
    members = ((rng.integers(2000, size=(count, 2, 1)) + rng.integers(1, 300, (count, 2, 4)).cumsum(2)) % 2000).tolist()
    return [
        {f"n{i}": number for i, number in enumerate(numbers[row])}
        | {f"c{i}": f"v{label}" for i, label in enumerate(labels[row])}
        | {f"s{i}": [f"t{member}" for member in each] for i, each in enumerate(members[row])}
        for row in range(count)
    ]
