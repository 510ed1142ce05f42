"""Score caselore beside two baselines, as a markdown table: python benchmarks/decisions.py DATA_FOLDER...

A folder's name starts with its kind. docs/benchmarks.md describes the layout and the figures.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

from kinds import estimates, plans, routing

# A kind's `measure(folder, options)` gives each figure's name and its value for each column: a number, a tuple with
# a number for each random draw, or None.
KINDS = {"routing": routing, "effort": estimates, "cases": estimates, "plans": plans}
COLUMNS = ("Naive baseline", "Five neighbours", "caselore, defaults", "caselore, tuned")


def kind(folder):
    return folder.resolve().name.partition("-")[0]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--draws", type=int, default=10, metavar="N", help="random choices of one agent a case (10)")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    for folder in options.folders:
        if kind(folder) not in KINDS:
            parser.error(f"{folder}: a folder's name must start with one of {', '.join(f'{k}-' for k in KINDS)}")
        if not any(folder.glob("*.jsonl.gz")):
            parser.error(f"{folder} is not a folder with a .jsonl.gz file")
    return options


def cell(value):
    """A figure, or the mean of several draws with their standard deviation."""
    if value is None:
        return ""
    draws = value if isinstance(value, tuple) else (value,)
    return f"{fmean(draws):.3f}" + (f" ± {stdev(draws):.3f}" if len(draws) > 1 else "")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(options):
    row("Set", "Figure", *COLUMNS)
    row(*["---"] * (2 + len(COLUMNS)))
    for folder in options.folders:
        for figure, values in KINDS[kind(folder)].measure(folder, options).items():
            row(folder.resolve().name, figure, *map(cell, values))


if __name__ == "__main__":
    main(arguments())
