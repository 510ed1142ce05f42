"""Score text search beside bm25s, as a markdown table: python benchmarks/text.py DATA_FOLDER... [--embeddings]

A folder holds cases.jsonl.gz (id, problem) and queries.jsonl.gz (text, and relevant: case ids with their grades).
docs/benchmarks.md describes the figures.
"""

import argparse
from pathlib import Path

from decisions import row
from kinds import text


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--embeddings", action="store_true", help="also score the default model, which is slow")
    options = parser.parse_args()
    for folder in options.folders:
        for name in ("cases.jsonl.gz", "queries.jsonl.gz"):
            if not (folder / name).is_file():
                parser.error(f"{folder} has no {name}")
    return options


def main(options):
    columns = [text.measure(folder, options) for folder in options.folders]
    row("Figure", *(folder.resolve().name for folder in options.folders))
    row(*["---"] * (1 + len(columns)))
    for figure in columns[0]:
        row(figure, *(f"{column[figure]:.3f}" for column in columns))


if __name__ == "__main__":
    main(arguments())
