"""A textbook similarity that owes nothing to caselore.

Parts weigh the same: numbers compare by percentile, text by TF-IDF cosine, and anything else by equality.
"""

import re
from collections import Counter, defaultdict
from math import hypot, log

import numpy as np


class Gower:
    def __init__(self, cases):
        self.size, columns = len(cases), defaultdict(dict)
        for row, case in enumerate(cases):
            for name, value in case.get("features", {}).items():
                if value is not None:
                    columns[name][row] = value
        self.parts = {name: (np.fromiter(held, int), measure(list(held.values()))) for name, held in columns.items()}
        self.text = cosine([case.get("problem") for case in cases])

    def __call__(self, case):
        """Each stored case's summed similarity to `case`."""
        total = self.text(case["problem"])
        for name, (rows, compare) in self.parts.items():
            if (value := case["features"].get(name)) is not None:
                total[rows] += compare(value)
        return total


def measure(values):
    if all(type(value) in (int, float) for value in values):
        ordered = np.sort(values)

        def percentile(value):
            return (ordered.searchsorted(value, "left") + ordered.searchsorted(value, "right")) / (2 * len(ordered))

        places = percentile(values)
        return lambda value: 1 - abs(places - percentile(value))
    labels = np.array([repr(value) for value in values])
    return lambda value: labels == repr(value)


def words(text):
    return Counter(re.findall(r"\w+", (text or "").lower()))


def cosine(texts):
    counted = list(map(words, texts))
    holding = Counter(word for each in counted for word in each)

    def vector(counts):
        weights = {w: (1 + log(n)) * log((1 + len(texts)) / holding[w]) for w, n in counts.items() if w in holding}
        length = hypot(*weights.values())
        return [(word, weight / length) for word, weight in weights.items()]

    found = defaultdict(dict)
    for row, counts in enumerate(counted):
        for word, weight in vector(counts):
            found[word][row] = weight
    postings = {word: (np.fromiter(held, int), np.fromiter(held.values(), float)) for word, held in found.items()}

    def compare(text):
        total = np.zeros(len(texts))
        for word, weight in vector(words(text)):
            rows, weights = postings[word]
            total[rows] += weight * weights
        return total

    return compare
