"""Measure recall@10 through Qdrant against exact search: python benchmarks/recall.py [TEXT_FOLDER...]

A folder holds cases.jsonl.gz (id, problem) and queries.jsonl.gz (text). docs/guides/qdrant.md describes the figures.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from statistics import fmean, median

import workloads
from decisions import row
from kinds.data import load

import caselore

TOP = 10


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, metavar="TEXT_FOLDER")
    parser.add_argument(
        "--index", default="qdrant-local::memory:", metavar="URL", help="a server keeps the collections"
    )
    parser.add_argument("--cases", type=int, default=20_000, help="with mixed features; 0 leaves them out")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--embeddings", action="store_true", help="embed the texts with the default model")
    return parser.parse_args()


def measure(name, schema, cases, queries, index):
    with (
        tempfile.TemporaryDirectory() as folder,
        caselore.open(f"{folder}/lore.db") as plain,
        caselore.open(f"{folder}/lore.db", index=index) as indexed,
    ):
        exact, through = plain.casebook("recall", schema), indexed.casebook("recall")
        exact.retain_many(cases)
        start = time.perf_counter()
        through.retrieve(track=False)
        built, recalls, gaps, seconds = time.perf_counter() - start, [], [0.0], []
        for query in queries:
            start = time.perf_counter()
            found = {match.case.id: match.similarity for match in through.retrieve(**query, k=TOP).matches}
            seconds.append(time.perf_counter() - start)
            wanted = {match.case.id: match.similarity for match in exact.retrieve(**query, k=TOP).matches}
            recalls.append(len(found.keys() & wanted.keys()) / len(wanted))
            gaps += [abs(found[key] - wanted[key]) for key in found.keys() & wanted.keys()]
    figures = f"{fmean(recalls):.3f}", f"{max(gaps):.0e}", f"{built:.0f} s", f"{median(seconds) * 1e3:,.0f} ms"
    row(name, f"{len(cases):,}", str(len(queries)), *figures)


def main(options):
    warnings.filterwarnings("ignore", "Local mode is not recommended")
    row("Casebook", "Cases", "Queries", "Recall@10", "Largest error in similarity", "Build", "Median query")
    row(*["---"] * 7)
    if options.cases:
        cases = [{"id": str(place), "features": each} for place, each in enumerate(workloads.mixed(options.cases, 0))]
        queries = [{"features": each} for each in workloads.mixed(options.queries, 1)]
        measure("mixed features", workloads.MIXED, cases, queries, options.index)
    schema = caselore.Schema(problem=caselore.Text(embedder="default" if options.embeddings else None))
    for folder in options.folders:
        queries = [{"problem": each["text"]} for each in load(folder / "queries.jsonl.gz")[: options.queries]]
        measure(folder.resolve().name, schema, load(folder / "cases.jsonl.gz"), queries, options.index)


if __name__ == "__main__":
    main(arguments())
