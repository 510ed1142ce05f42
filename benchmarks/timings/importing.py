"""Bulk import beside parsing the same JSON and inserting it into SQLite, and the memory that an import takes."""

import csv
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import workloads

import caselore
from timings import in_turn, ms

MOST_CASES = 50_000
ROUNDS = 3
# A child's peak starts at its parent's size, so a small process stands between the two.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def rows(options):
    size = min(options.cases, MOST_CASES)
    with tempfile.TemporaryDirectory() as scratch:
        for judged in (False, True):
            file = json_lines(Path(scratch, "cases.jsonl"), size, judged)
            calls = [partial(in_new_database, call, file) for call in (plain, library, command)]
            theirs, *ours = in_turn(calls, [scratch] * ROUNDS)
            for way, seconds in zip(("`retain_many`", "`caselore import`"), ours, strict=True):
                what = f"{way} of {size:,} cases{', each with an outcome' if judged else ''}"
                yield what, ms(seconds), f"`json` and `sqlite3`: {ms(theirs)}", f"{seconds / theirs:.1f} times the cost"
        for name, write in (("JSON Lines", json_lines), ("CSV", table)):
            small, large = (
                in_new_database(peak, write(Path(scratch, "cases"), count), scratch) for count in (size, 4 * size)
            )
            what = f"Peak memory importing {4 * size:,} cases of {name}"
            yield what, f"{large / 1e6:.0f} MB", f"{size:,} cases: {small / 1e6:.0f} MB", f"{large / small:.2f} times"


def json_lines(path, count, judged=False):
    with path.open("w") as file:
        for row, features in enumerate(workloads.mixed(count, 0)):
            outcome = {"agent": f"a{row % 5}", "success": row % 3 > 0, "results": {"cost": row % 997}}
            record = {"id": f"j{row}", "features": features} | ({"outcomes": [outcome]} if judged else {})
            print(json.dumps(record), file=file)
    return path


def table(path, count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", *workloads.MIXED.features])
        for row, features in enumerate(workloads.mixed(count, 0)):
            writer.writerow([f"j{row}", *(";".join(v) if isinstance(v, list) else v for v in features.values())])
    return path


def in_new_database(call, file, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return call(file, f"{folder}/lore.db")


def plain(file, database):
    """A row for each case, found by its id, and one for each outcome, in one durable transaction."""
    with closing(sqlite3.connect(database)) as db, file.open() as lines:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE cases (id TEXT PRIMARY KEY, body TEXT);"
            "CREATE TABLE outcomes (id TEXT, agent TEXT, success REAL, cost REAL)"
        )
        outcomes = []

        def cases():
            for line in lines:
                record = json.loads(line)
                for each in record.get("outcomes", ()):
                    outcomes.append((record["id"], each["agent"], each["success"], each["results"]["cost"]))
                yield record["id"], line

        db.executemany("INSERT INTO cases VALUES (?, ?)", cases())
        db.executemany("INSERT INTO outcomes VALUES (?, ?, ?, ?)", outcomes)
        db.commit()


def library(file, database):
    with caselore.open(database) as lore, file.open() as lines:
        lore.casebook("cases", workloads.MIXED).retain_many(map(json.loads, lines))


def command(file, database):
    """The whole process, which also infers the schema."""
    subprocess.run(import_command(file, database), check=True, stdout=subprocess.DEVNULL)


def peak(file, database):
    return int(subprocess.check_output([sys.executable, "-c", PEAK, *import_command(file, database)]))


def import_command(file, database):
    return [sys.executable, "-m", "caselore", "import", str(file), "--db", database]
