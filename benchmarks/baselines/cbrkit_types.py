"""CBRkit's nearest equivalent of each structured feature type.

It needs a Python of its own, so it runs as a program: a kind, its cases and queries in, and each query's seconds out.
"""

import json
import math
import sys
import time

import cbrkit


def haversine(x, y):
    """CBRkit has no measure for places, so this is what its user would write."""
    lat, lon, other_lat, other_lon = map(math.radians, (*x, *y))
    half = math.sin((lat - other_lat) / 2) ** 2
    half += math.cos(lat) * math.cos(other_lat) * math.sin((lon - other_lon) / 2) ** 2
    return math.exp(-2 * 6371 * math.asin(math.sqrt(half)) / 100)


def as_node(name, below):
    return {"name": name, "children": [as_node(*child) for child in below.items()]}


def as_graph(graph):
    edges = {str(n): {"source": a, "target": b, "value": None} for n, (a, b) in enumerate(graph["edges"])}
    return cbrkit.model.graph.from_dict({"nodes": graph["nodes"], "edges": edges, "value": None})


def measure_for(kind, settings):
    if kind == "ordinal":
        ranks = list(enumerate(settings["levels"]))
        table = [(a, b, 1 - abs(i - j) / (len(ranks) - 1)) for i, a in ranks for j, b in ranks]
        return cbrkit.sim.generic.static_table(table, symmetric=False, default=0.0)
    if kind == "taxonomy":
        root = cbrkit.sim.taxonomy.SerializedTaxonomyNode.model_validate(as_node("all", settings["tree"]))
        return cbrkit.sim.taxonomy.build(root, cbrkit.sim.taxonomy.wu_palmer())
    if kind == "graph":
        return cbrkit.sim.graphs.greedy(cbrkit.sim.generic.equality())
    return cbrkit.sim.collections.dtw() if kind == "series" else haversine


if __name__ == "__main__":
    kind, settings, cases, queries = json.load(sys.stdin)
    convert = as_graph if kind == "graph" else lambda value: value
    casebase = {str(row): convert(case) for row, case in enumerate(cases)}
    retriever = cbrkit.retrieval.dropout(cbrkit.retrieval.build(measure_for(kind, settings)), limit=10)
    for query in map(convert, queries):
        start = time.process_time()
        cbrkit.retrieval.apply_query(casebase, query, retriever)
        print(time.process_time() - start)
