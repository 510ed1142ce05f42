"""Time whole retrieve calls beside CBRkit: python benchmarks/speed.py [CASES]"""

import sys
import tempfile
import time
from statistics import median

import workloads
from baselines import cbrkit_peer

import caselore


def timed(call, argument):
    start = time.perf_counter()
    return call(argument), time.perf_counter() - start


def main(size):
    cases, queries = workloads.mixed(size, 0), workloads.mixed(200, 1)
    with tempfile.TemporaryDirectory() as folder, caselore.open(f"{folder}/lore.db") as lore:
        book = lore.casebook("speed", workloads.MIXED)
        book.retain_many({"id": str(row), "features": case} for row, case in enumerate(cases))

        def ours(query):
            return [match.case.id for match in book.retrieve(features=query, k=10).matches]

        peer, theirs = cbrkit_peer.prepare(cases), []
        for query in queries[:3]:
            expected, seconds = timed(peer, query)
            assert ours(query) == expected, "the top ten differ"
            theirs.append(seconds)
        alone = median(timed(ours, query)[1] for query in queries)
        after = []
        for query, case in zip(queries, workloads.mixed(len(queries), 2), strict=True):
            book.retain({"features": case})
            after.append(timed(ours, query)[1])
    print(f"| At {size:,} cases | Time | Ratio |\n|---|---|---|")
    print(f"| CBRkit | {median(theirs) * 1e3:,.0f} ms | |")
    print(f"| `retrieve(k=10)` | {alone * 1e3:.2f} ms | {median(theirs) / alone:,.0f} times as fast as CBRkit |")
    print(
        f"| The same, straight after a write | {median(after) * 1e3:.2f} ms | {median(after) / alone:.2f} times the cost |"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
