import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pandas
import pytest
from caselore_server import CaseloreServer

import caselore
import caselore.files
from caselore import Casebook, Category, InputError, NotFoundError, Number, Schema, StoreError, Text, snapshots
from caselore.attempts.protocol import CasebookLike
from caselore.cli import main
from caselore.client.remote import RemoteCasebook
from caselore.client.transport import Transport
from caselore.operations import OPERATIONS

CASES = [
    {
        "id": f"j{n}",
        "problem": ("Leak under the sink", "Flickering light \u2028 again", "Dripping tap")[n % 3],
        "features": {"trade": ("plumbing", "wiring")[n % 3 == 1], "rooms": n % 5},
        "solution": ("New trap", "New bulb", "New washer")[n % 3],
        "plan": ["quote", {"action": "fix", "agent": "acme"}],
        "created_at": f"2026-01-01T00:{n:02}:00Z",
        "outcomes": [{"agent": ("acme", "zenith")[n % 2], "success": n % 4 > 0, "results": {"cost": 100 + n}}],
    }
    for n in range(30)
]


@pytest.fixture
def remote(server):
    with server.open() as lore:
        yield lore


@pytest.fixture
def books(server, remote):
    """One casebook, through the client and through the database."""
    remote.casebook("jobs").retain_many(CASES)
    with caselore.open(server.location, tenant=remote.tenant) as local:
        yield remote.casebook("jobs"), local.casebook("jobs")


def without_identity(answer):
    """Two answers to one query differ in their ids and times alone."""
    for name in ("id", "at"):
        if hasattr(answer, name):
            object.__setattr__(answer, name, None)
    return answer


@pytest.mark.parametrize("name", [name for name, operation in OPERATIONS.items() if operation.is_query])
def test_every_query_gives_the_librarys_answer_in_the_librarys_types(books, name):
    query = {"features": {"rooms": 2}, "where": {"trade": {"in": {"plumbing"}}}, "as_of": datetime.now(UTC)}
    remote, local = (without_identity(getattr(book, name)("Dripping sink", **query)) for book in books)
    assert remote == local
    assert repr(remote) == repr(local)


def test_listings_and_reports_equal_the_librarys(books):
    remote, local = books
    answers = [remote.route("Leak"), remote.calibrate("Leak"), remote.adapt("Leak"), remote.retrieve("Leak")]
    remote.record_feedback("j1", 0.5, context="Light")
    remote.cite("j1", "ENG-12")
    # This makes the server write its log.
    remote.usage()
    assert [remote.explain(each.id) for each in answers] == [local.explain(each.id) for each in answers]
    for call in (
        lambda book: list(book.scan({"rooms": 2}, "-id")),
        lambda book: list(book.export()),
        lambda book: (book.values("rooms"), book.schema, book.results, len(book), "j1" in book, "x" in book),
        lambda book: (book.feedback("j1"), book.citations(), book.usage(), book.evaluate("route")),
    ):
        assert repr(call(remote)) == repr(call(local))


def test_every_member_that_callers_and_attempts_use_is_remote():
    used = {name for kind in (Casebook, CasebookLike) for name in vars(kind) if not name.startswith("_")}
    used |= {name for name in vars(CasebookLike) if hasattr(Casebook, name) and not name.startswith("__")}
    assert used - vars(RemoteCasebook).keys() == {"attempt"}


def test_a_listing_longer_than_a_page_is_whole(remote):
    book = remote.casebook("many")
    book.retain_many({"id": str(n), "features": {"n": n}} for n in range(1_050))
    assert [entry.case.id for entry in book.scan()] == [str(n) for n in range(1_050)]
    assert len(book.values("n")) == 1_050


@pytest.mark.parametrize("name", ["a/b", "..", ".", "50%", "{id}", "café 日本", "a?b#c+d"])
def test_any_name_reaches_its_casebook_case_and_key(remote, name):
    book = remote.casebook(name)
    book.retain({"id": name, "problem": "Leak"})
    book.state[name] = [1]
    assert (remote.casebooks(), book.get(name).case.id, dict(book.state)) == ([name], name, {name: [1]})
    del book.state[name]
    with pytest.raises(KeyError):
        del book.state[name]
    remote.drop(name)
    with pytest.raises(NotFoundError):
        remote.drop(name)


def test_what_cannot_work_remotely_says_so(server, remote, tmp_path):
    book = remote.casebook("jobs")
    for attempt, reason in (
        (lambda: book.retrieve("Leak", discount=lambda meta: 1), "function in this process"),
        (lambda: remote.casebook("b", Schema(problem=Text(embedder=lambda texts: []))), "lives in this process"),
        (lambda: snapshots.create(remote, folder=tmp_path), "needs the database itself"),
        (lambda: book.retain_many({"problem": "x"} for _ in range(10_001)), "smaller batches"),
        (lambda: server.open(tenant="acme"), "token chooses the tenant"),
        (lambda: server.open(index="qdrant-local:x"), "its own index"),
        (lambda: caselore.open(":memory:", token="x"), "for a server"),
    ):
        with pytest.raises(InputError, match=reason):
            attempt()
    assert (remote.casebooks(), len(book)) == (["jobs"], 0)


def test_a_read_only_token_reads_and_is_refused_as_a_read_only_database_is(server, remote):
    schema = Schema({"trade": Category(), "rooms": Number(scale=2)})
    remote.casebook("jobs", schema).retain_many(CASES)
    with caselore.open(server.url, token=server.token(remote.tenant, may_write=False)) as reader:
        book = reader.casebook("jobs", schema)
        assert book.retrieve("Leak").matches
        with pytest.raises(StoreError, match="read-only"):
            book.retire("j1")
        with book.attempt("Leak") as attempt:
            assert "Leak under the sink" in attempt.brief
        assert attempt.degraded


def test_the_command_line_works_through_a_url(server, tmp_path, monkeypatch, capsys):
    def run(*words, code=0):
        assert main([*words, "--db", server.url]) == code
        captured = capsys.readouterr()
        return captured.out + captured.err

    monkeypatch.setenv("CASELORE_TOKEN", server.token())
    rows = [f"j{n},Leak number {n} under the sink,{('plumbing', 'wiring')[n % 2]}" for n in range(12)]
    (file := tmp_path / "jobs.csv").write_text("\n".join(["id,problem,trade", *rows]))
    for _ in range(2):
        run("import", str(file))
    found = json.loads(run("retrieve", "leak", "-w", "trade=Wiring", "-k", "20", "--json"))
    assert len(found["matches"]) == 6
    assert "server's snapshots" in run("erase", "j1", "--yes")
    assert "Do it on the server" in run("check", code=1)
    monkeypatch.delenv("CASELORE_TOKEN")
    assert "CASELORE_TOKEN" in run("casebooks", code=1)


WORKER = """
import sys, caselore
book = caselore.open(sys.argv[1]).casebook("shared")
for line in sys.stdin:
    with book.attempt(line.strip(), timeout=60) as attempt:
        print("started", flush=True)
        sys.stdin.readline()
        attempt.finish(True, solution=f"Fix by {sys.argv[2]}")
    book.record_feedback(attempt.id, True)
    print(attempt.degraded, "Fix by first" in attempt.brief, flush=True)
"""


def test_two_processes_with_a_url_and_a_token_share_and_lose_nothing_across_a_restart(postgres_location):
    def say(process, line="go"):
        process.stdin.write(line + "\n")
        process.stdin.flush()

    with CaseloreServer(postgres_location) as server:
        token = server.token()
        options = {"env": os.environ | {"CASELORE_TOKEN": token}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first, second = (
            subprocess.Popen([sys.executable, "-c", WORKER, server.url, name], text=True, **options)
            for name in ("first", "second")
        )
        with first, second:
            say(first, "npm build fails with ENOSPC")
            assert first.stdout.readline() == "started\n"
            say(second, "pip install hangs")
            assert second.stdout.readline() == "started\n"
            server.stop()
            # Both finish their work while the server is down.
            for process in (first, second):
                say(process)
            server.start()
            assert [process.stdout.readline() for process in (first, second)] == ["False False\n"] * 2
            say(second, "npm build fails\ngo")
            assert [second.stdout.readline() for _ in range(2)] == ["started\n", "False True\n"]
        with caselore.open(server.url, token=token) as lore:
            entries = lore.casebook("shared").scan()
            counts = {entry.case.problem: (entry.outcome_count, entry.feedback_count) for entry in entries}
        # The first run was the last one's precedent, and was rated for that too.
        assert counts == {"npm build fails with ENOSPC": (1, 2), "pip install hangs": (1, 1), "npm build fails": (1, 1)}


def test_a_batch_reads_a_frame_or_a_file_on_the_clients_side(books, tmp_path):
    remote, local = books
    frame = pandas.DataFrame({"trade": ["Wiring", None, "plumbing"], "rooms": [1, None, 3]})
    frame.to_csv(tmp_path / "new.csv", index=False)
    for rows in (frame, tmp_path / "new.csv"):
        assert remote.batch("calibrate", rows, coverage=0.9) == local.batch("calibrate", rows, coverage=0.9)


def test_a_table_is_imported_again_with_a_few_requests_and_scanned_into_a_frame(remote, monkeypatch):
    frame = pandas.DataFrame({"what": [f"Leak {n}" for n in range(200)], "took": "1:30"})
    book = remote.casebook("jobs")
    book.retain_many(caselore.files.read(frame))
    requests, send = [], Transport.json
    monkeypatch.setattr(Transport, "json", lambda self, request: requests.append(request) or send(self, request))
    book.retain_many(caselore.files.read(frame, problem="what"))
    assert len(requests) < 10
    assert list(book.scan({"took": "1:30"}).to_frame()["problem"]) == list(frame["what"])
