"""Text-only `retrieve(k=10)` beside bm25s. Both start from the query's text."""

import sys
from importlib.util import find_spec

import workloads

import caselore
from timings import in_turn, ms


def texts(count, seed):
    return [row["problem"] for row in workloads.spelled({"problem": workloads.varied_table(count, seed)["problem"]})]


def rows(options):
    if not find_spec("bm25s"):
        print("Skipped bm25s: pip install bm25s.", file=sys.stderr)
        return
    from baselines.bm25s_peer import Bm25s

    peer = Bm25s([{"id": row, "problem": text} for row, text in enumerate(texts(options.cases, 0))])
    with caselore.open(workloads.database(options.cache, "varied", options.cases)) as lore:
        book = lore.casebook("speed")
        ours, theirs = in_turn(
            [lambda text: book.retrieve(text, k=10), lambda text: peer.search(text, 10)], texts(500, 1)
        )
    yield (
        f"`retrieve` at {options.cases:,}: text only",
        ms(ours),
        f"bm25s {ms(theirs)}",
        f"{theirs / ours:.1f} times as fast",
    )
