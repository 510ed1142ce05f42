"""Rebuild the table in docs/speed.md: python benchmarks/speed.py [SECTION ...]

A section is a module in timings/ whose `rows(options)` yields (what, caselore's figure, the peer's figure, ratio) as
text. `options` has `cases` and `large`, the two sizes, and `cache`, a folder for databases that are slow to build.
"""

import argparse
import importlib
import pkgutil
import tempfile
from pathlib import Path

import timings

SECTIONS = [module.name for module in pkgutil.iter_modules(timings.__path__)]


def main():
    parser = argparse.ArgumentParser(description="Time caselore beside its peers.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default, all")
    parser.add_argument("--cases", type=int, default=100_000, help="the smaller size")
    parser.add_argument("--large", type=int, default=1_000_000, help="the larger size")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the databases here for the next run")
    parser.add_argument("--text", nargs="+", default=[], metavar="FILE", help="gzipped cases with real problems")
    parser.add_argument("--table", nargs="+", default=[], metavar="FILE", help="gzipped cases to time batches on")
    parser.add_argument("--cbrkit-python", metavar="PYTHON", help="an interpreter that has CBRkit")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    print("| What | caselore | Peer | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        options.cache = options.cache or Path(scratch)
        options.cache.mkdir(parents=True, exist_ok=True)
        for section in options.sections or SECTIONS:
            for row in importlib.import_module(f"timings.{section}").rows(options):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
