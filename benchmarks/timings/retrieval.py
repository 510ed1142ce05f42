"""Whole `retrieve(k=10)` calls beside a plain NumPy scan, which must give the same similarities."""

import numpy as np
import workloads
from baselines.numpy_scan import Scan

import caselore
from timings import in_turn, ms

QUERIES = 60
# For each workload: what is asked, the first letters of the parts given, and the part filtered on.
ASKED = {
    "mixed": [("3 numbers, 3 categories, 2 sets", "ncs", ()), ("the same, filtered to 1 case in 500", "ncs", ("c2",))],
    "varied": [
        ("6 numbers", "n", ()),
        ("4 skewed categories", "c", ()),
        ("6 numbers, 4 skewed categories", "nc", ()),
        ("text, 6 numbers, 4 skewed categories", "pnc", ()),
    ],
}


def compared(book, scan, table, filtered):
    cases = list(workloads.records(table))
    plain = [{name: column[row].tolist() for name, column in table.items()} for row in range(QUERIES)]

    def ours(row):
        return book.retrieve(**cases[row], where={name: cases[row]["features"][name] for name in filtered}, k=10)

    def theirs(row):
        return scan.search(plain[row], {name: plain[row][name] for name in filtered})

    for row in range(3):
        assert np.allclose([match.similarity for match in ours(row).matches], theirs(row), atol=1e-4), "scores differ"
    return in_turn([ours, theirs], range(3, QUERIES))


def rows(options):
    for size in (options.cases, options.large):
        for workload, (schema, table) in workloads.WORKLOADS.items():
            path, scan = workloads.database(options.cache, workload, size), Scan(schema, table(size, 0))
            with caselore.open(path) as lore:
                for what, letters, filtered in ASKED[workload]:
                    queries = {name: column for name, column in table(QUERIES, 1).items() if name[0] in letters}
                    ours, theirs = compared(lore.casebook("speed"), scan, queries, filtered)
                    yield (
                        f"`retrieve` at {size:,}: {what}",
                        ms(ours),
                        f"NumPy scan {ms(theirs)}",
                        f"{theirs / ours:.1f} times as fast",
                    )
