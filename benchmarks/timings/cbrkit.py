"""`retrieve(k=10)` beside CBRkit, which must give the same top ten, and straight after a write."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import workloads

import caselore
from timings import in_turn, ms, timed

PEER = Path(__file__).parents[1] / "baselines" / "cbrkit_peer.py"


def rows(options):
    queries, what = workloads.mixed(200, 1), f"`retrieve` at {options.cases:,}"
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(workloads.database(options.cache, "mixed", options.cases), folder)
        with caselore.open(copy) as lore:
            book = lore.casebook("speed")

            def ours(query):
                return [match.case.id for match in book.retrieve(features=query, k=10).matches]

            (alone,) = in_turn([ours], queries)
            if options.cbrkit_python:
                given = json.dumps([workloads.mixed(options.cases, 0), queries[:3]]).encode()
                printed = subprocess.check_output([options.cbrkit_python, PEER], input=given)
                found, seconds = zip(*map(json.loads, printed.splitlines()), strict=True)
                assert list(found) == list(map(ours, queries[:3])), "the top ten differ"
                yield what, ms(alone), f"CBRkit {ms(median(seconds))}", f"{median(seconds) / alone:,.0f} times as fast"
            else:
                print("Skipped CBRkit: pass --cbrkit-python.", file=sys.stderr)
            after = []
            for query, case in zip(queries, workloads.mixed(len(queries), 2), strict=True):
                book.retain({"features": case})
                after.append(timed(ours, query)[1])
    written = median(after)
    yield (
        f"{what}, straight after a write",
        ms(written),
        f"with none {ms(alone)}",
        f"{written / alone:.1f} times the cost",
    )
