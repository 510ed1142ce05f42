"""A writer that is killed, runs out of disk or may not write loses nothing that it acknowledged.

CASELORE_TEST_KILLS is how many writers are killed on each store, shared between the five jobs.
"""

import json
import multiprocessing
import os
import random
import resource
import shutil
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import caselore
from caselore import StoreError, files, snapshots
from caselore.cli import main
from caselore.garden import Garden

KILLS = {"sqlite": 40, "postgres": 10}
NOBODY = 65534


def record(id, n):
    problem = " ".join(f"word{(n * 7 + place) % 500}" for place in range(30))
    return {"id": id, "problem": problem, "features": {"rooms": n}, "outcomes": [{"success": True}] * 2}


class Job:
    """`prepared` gives round `n` as a call. `holds` says whether that round is stored, and fails if half of it is."""

    def __init__(self, location, folder):
        self.location, self.folder = location, folder
        with caselore.open(location) as lore:
            lore.casebook("jobs").retain_many(record(f"old{n}", n) for n in range(200))
            self.prepared(lore, 0)()
        self.acknowledged, self.next = {0}, 1

    def verify(self, capsys, since=0):
        assert main(["check", "--db", self.location, "--json"]) == 0, capsys.readouterr()
        assert "rebuilt" not in [each["index"] for each in json.loads(capsys.readouterr().out)["casebooks"]]
        with caselore.open(self.location) as lore:
            assert [n for n in range(since, self.next) if not self.holds(lore, n) and n in self.acknowledged] == []
            assert lore.casebook("jobs").retrieve(None, {"rooms": 7}, where={"id": "old7"}, track=False).matches


class Retain(Job):
    def prepared(self, lore, n):
        return partial(lore.casebook("jobs").retain, record(f"new{n}", n))

    def holds(self, lore, n):
        counts = [entry.outcome_count for entry in lore.casebook("jobs").scan({"id": f"new{n}"})]
        assert counts in ([], [2])
        return bool(counts)


class Import(Job):
    def prepared(self, lore, n):
        path = self.folder / "inputs" / f"{n}.jsonl"
        path.write_text("\n".join(json.dumps(record(id, n)) for id in self.ids(n)))
        return lambda: lore.casebook("jobs").retain_many(files.read(path))

    def ids(self, n):
        return [f"new{n}-{row}" for row in range(15)]

    def holds(self, lore, n):
        counts = [entry.outcome_count for entry in lore.casebook("jobs").scan({"id": {"in": self.ids(n)}})]
        assert counts in ([], [2] * 15)
        return bool(counts)


class Sync(Job):
    """Each round adds notes and removes one. A sync is several writes, and the next one finishes it."""

    def prepared(self, lore, n):
        notes = self.folder / "inputs"
        for name in self.names(n):
            (self.folder / "draft").write_text(f"---\ntitle: {name}\n---\n{record(name, n)['problem']} {name}\n")
            (self.folder / "draft").replace(notes / f"{name}.md")
        (notes / f"{self.names(n - 1)[0]}.md").unlink(missing_ok=True)
        return Garden(notes, lore, name="notes").sync

    def names(self, n):
        return [f"note{n}-{each}" for each in range(4)]

    def holds(self, lore, n):
        return all(name in lore.casebook("notes") for name in self.names(n)[1:])

    def verify(self, capsys, since=0):
        super().verify(capsys, since)
        with caselore.open(self.location) as lore:
            (garden := Garden(self.folder / "inputs", lore, name="notes")).sync()
            active = {entry.case.id for entry in garden.book.scan({"status": "active"})}
        assert active == {path.stem for path in (self.folder / "inputs").iterdir()}


class Snapshot(Job):
    def prepared(self, lore, n):
        return partial(snapshots.create, lore, folder=self.shelf(n))

    def shelf(self, n):
        return self.folder / "snapshots" / str(n)

    def holds(self, lore, n):
        found = snapshots.list(self.shelf(n)).snapshots
        return bool(found) and snapshots.verify(self.shelf(n), found[0].name).counts["cases"] == 200


class SaveIndex(Import):
    """Closing is what saves it."""

    def prepared(self, lore, n):
        super().prepared(lore, n)()
        lore.casebook("jobs").retrieve("word1", track=False)
        return lore.close


JOBS = [Retain, Import, Sync, Snapshot, SaveIndex]


@contextmanager
def child(work):
    """Runs `work(tell)` in a fork, and gives the process and the other end of `tell`."""
    ours, theirs = multiprocessing.Pipe(duplex=False)

    def run():
        # So that a broken pipe ends it, should the test run itself be killed.
        ours.close()
        work(theirs.send)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()
        ours.close()


def rounds(job, tell, most=None):
    for n in count(job.next) if most is None else range(job.next, job.next + most):
        tell(("preparing", n))
        with caselore.open(job.location) as lore:
            call = job.prepared(lore, n)
            tell(("begun", n))
            call()
            tell(("done", n))


def heard(job, pipe, until=None):
    """The last thing that the child said, on saying `until` or ending."""
    said = None
    while said is None or said[0] != until:
        try:
            said = pipe.recv()
        except EOFError:
            assert until is None, "The writer ended by itself."
            break
        if isinstance(said[1], int):
            job.next = said[1] + 1
        if said[0] == "done":
            job.acknowledged.add(said[1])
    return said


@pytest.mark.parametrize("kind", JOBS)
def test_a_killed_writer_loses_nothing(kind, engine, location, tmp_path, capsys):
    (tmp_path / "inputs").mkdir()
    job, chance = kind(location, tmp_path), random.Random(1)
    for _ in range(int(os.environ.get("CASELORE_TEST_KILLS", KILLS[engine])) // len(JOBS)):
        since = job.next
        with child(partial(rounds, job)) as (process, pipe):
            # One round is watched, so that the kill lands inside the next however fast the machine is.
            _, start = heard(job, pipe, "begun"), time.perf_counter()
            _, length = heard(job, pipe, "done"), time.perf_counter() - start
            heard(job, pipe, "begun")
            time.sleep(chance.uniform(0, length))
            process.kill()
            heard(job, pipe)
        job.verify(capsys, since)
    job.verify(capsys)


def refusal(job, hinder):
    """The error that stops a writer once `hinder` has been called in its process."""

    def work(tell):
        hinder()
        try:
            rounds(job, tell, most=200)
        except Exception as error:
            tell((type(error), str(error)))

    with child(work) as (_, pipe):
        kind, message = heard(job, pipe)
    assert kind is StoreError, (kind, message)
    return message


def fill_disk(room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


@pytest.mark.parametrize("kind", JOBS)
def test_a_full_disk_is_named_and_loses_nothing(kind, tmp_path, capsys):
    (tmp_path / "inputs").mkdir()
    job = kind(str(tmp_path / "lore.db"), tmp_path)
    # Too little for SQLite's shared memory; enough for part of a write; enough for a few.
    for room in (20_000, 50_000, 200_000):
        assert "full" in refusal(job, partial(fill_disk, room))
        job.verify(capsys)
    assert list(tmp_path.rglob("*.partial")) == []
    with caselore.open(job.location) as lore:
        job.prepared(lore, job.next)()


def test_a_full_disk_is_named_when_a_large_import_spills(tmp_path, capsys):
    job = Retain(str(tmp_path / "lore.db"), tmp_path)
    large = [record(f"large{n}", n) | {"solution": "x" * 4000} for n in range(5000)]
    job.prepared = lambda lore, _: partial(lore.casebook("jobs").retain_many, large)
    assert "do not fit in the temporary folder" in refusal(job, partial(fill_disk, 200_000))
    job.verify(capsys)


def test_an_index_that_does_not_fit_still_answers_and_leaves_no_draft(tmp_path, capsys):
    job = Retain(str(tmp_path / "lore.db"), tmp_path)

    def ask(tell):
        fill_disk(40_000)
        with caselore.open(job.location) as lore:
            found = lore.casebook("jobs").retrieve(None, {"rooms": 7}).matches[0].case.id
        tell(found)

    with child(ask) as (_, pipe):
        assert pipe.recv() == "old7"
    assert list(tmp_path.glob("lore.db-index/*")) == []
    job.verify(capsys)


@pytest.fixture
def reachable():
    # Another user cannot enter pytest's own temporary folders.
    folder = Path(tempfile.mkdtemp())
    yield folder
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    shutil.rmtree(folder)


def drop_privileges():
    if os.geteuid() == 0:
        os.setuid(NOBODY)


@pytest.mark.parametrize("kind", JOBS)
def test_a_read_only_folder_is_named_and_loses_nothing(kind, reachable, capsys):
    (reachable / "inputs").mkdir()
    (reachable / "snapshots").mkdir()
    job = kind(str(reachable / "data" / "lore.db"), reachable)
    for path in (reachable, *reachable.rglob("*")):
        path.chmod(0o555 if path.name in ("data", "snapshots") else 0o777)
    message = refusal(job, drop_privileges)
    assert "read-only" in message or "permissions" in message
    (reachable / "data").chmod(0o700)
    job.verify(capsys)
