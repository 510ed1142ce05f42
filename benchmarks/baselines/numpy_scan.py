"""A plain NumPy scan of a workload's table, in single precision. It gives the ten best similarities, and no cases."""

import numpy as np
from workloads import MEMBERS, WORDS


def ratio(column):
    column = column.astype(np.float32)
    return lambda asked: np.minimum(column, asked) / np.maximum(column, asked)


def gaussian(column, scale):
    column = column.astype(np.float32)
    return lambda asked: np.exp((column - asked) ** 2 * (-0.5 / scale**2))


def equal(column):
    column = column.astype(np.int32)
    return lambda asked: column == asked


def jaccard(column):
    column, width = column.astype(np.int32), column.shape[1]

    def measure(asked):
        wanted = np.zeros(MEMBERS, np.float32)
        wanted[asked] = 1
        shared = wanted[column] @ np.ones(width, np.float32)
        return shared / (2 * width - shared)

    return measure


def keywords(column):
    """BM25 over inverted lists whose credits are worked out beforehand, as a share of the query's own score."""
    size, lengths = len(column), (column >= 0).sum(1)
    pairs, counts = np.unique(column[column >= 0] * size + np.arange(size).repeat(lengths), return_counts=True)
    rows, starts, mean = pairs % size, np.searchsorted(pairs // size, np.arange(WORDS + 1)), lengths.mean()
    worth = np.log((size + 1) / (np.diff(starts).clip(1) + 0.5))

    def saturation(count, length):
        return count / (count + 1.5 * (0.25 + 0.75 * length / mean))

    credits = saturation(counts, lengths[rows]).astype(np.float32)

    def measure(asked):
        words, times = np.unique([word for word in asked if word >= 0], return_counts=True)
        weights = worth[words] * (1 + np.log(times))
        weights /= weights @ saturation(times, times.sum())
        score = np.zeros(size, np.float32)
        for word, weight in zip(words, weights.tolist(), strict=True):
            span = slice(starts[word], starts[word + 1])
            np.add.at(score, rows[span], credits[span] * weight)
        return score

    return measure


def measure_of(feature, column):
    if feature.kind == "number":
        return ratio(column) if feature.curve == "ratio" else gaussian(column, feature.scale)
    return {"category": equal, "set": jaccard, "text": keywords}[feature.kind](column)


class Scan:
    def __init__(self, schema, table):
        self.size = len(next(iter(table.values())))
        self.measures = {name: measure_of(schema.parts[name], column) for name, column in table.items()}

    def search(self, query, where):
        score = np.zeros(self.size, np.float32)
        for name, asked in query.items():
            score += self.measures[name](asked)
        for name, asked in where.items():
            score = score[self.measures[name](asked)]
        return -np.sort(-score[np.argpartition(-score, 10)[:10]]) / len(query)
