"""CBRkit, given measures equal to caselore's on the mixed workload.

It needs a Python of its own, so it runs as a program: cases and queries in, each query's ten ids and seconds out.
"""

import json
import sys
import time

import cbrkit


def ratio(x, y):
    return min(x, y) / max(x, y)


def equal(x, y):
    return float(x == y)


def jaccard(x, y):
    return len(set(x) & set(y)) / len(set(x) | set(y))


def prepare(cases):
    """A function from a query to the ids of its ten nearest cases."""
    measures = {name: {"n": ratio, "c": equal, "s": jaccard}[name[0]] for name in cases[0]}
    measure = cbrkit.sim.attribute_value(attributes=measures, aggregator=cbrkit.sim.aggregator(pooling="mean"))
    retriever = cbrkit.retrieval.dropout(cbrkit.retrieval.build(measure), limit=10)
    casebase = {str(row): case for row, case in enumerate(cases)}
    return lambda query: list(cbrkit.retrieval.apply_query(casebase, query, retriever).ranking)


if __name__ == "__main__":
    cases, queries = json.load(sys.stdin)
    search = prepare(cases)
    for query in queries:
        start = time.perf_counter()
        print(json.dumps([search(query), time.perf_counter() - start]))
