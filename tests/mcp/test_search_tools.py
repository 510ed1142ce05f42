import re
import sys
from contextlib import ExitStack

import pytest
from caselore_server import CaseloreServer
from mcp import StdioServerParameters

from caselore.garden import Garden
from caselore.garden.watcher import Watcher
from caselore.mcp.protocol import Access
from caselore.mcp.server import CORE_TOOLS, create_server

QUESTION = "connection pool exhausted under load"
FILLER = "The service is deployed twice a day, and the dashboards show what it is doing. " * 60


def ids(text):
    return re.findall(r"^\[(.+?)\]", text, re.M)


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "notes").mkdir()
    notes = {f"pool-{n}": (f"Connection pool exhausted under load, cause {n}", f"Raise limit {n}.") for n in range(8)}
    for name, (title, fix) in (notes | {"rebase": ("Rebase drops a merge commit", "Pass --rebase-merges.")}).items():
        (made / f"{name}.md").write_text(f"---\ntitle: {title}\n---\n{FILLER}\n\n{title}. {fix}\n\n{FILLER}\n")
    return made


@pytest.fixture
def serve(lore, connect, folder):
    with ExitStack() as stack:
        (watcher := Watcher(folder, lore)).start()
        stack.callback(watcher.stop)

        def serve(may_write=True, **options):
            return connect(create_server(lambda _: Access(lore, may_write), None, lambda _: watcher, **options))

        yield serve


def test_search_gives_a_short_index_of_notes_and_cases(serve):
    agent = serve()
    agent.text(
        "remember", id="c1", problem="Pool exhausted under load", solution="Restart", success=False, note="Came back"
    )
    for limit in (5, 10):
        text = agent.text("search", query=QUESTION, limit=limit)
        assert len(text) < 4_000
    assert (len(ids(text)), "c1" in ids(text)) == (9, True)
    assert "Warning: This failed: Came back" in text
    assert "Raise limit" in agent.text("search", query=QUESTION)
    assert "Restart" in agent.text("read", id="c1")


def test_an_off_topic_question_gets_nothing(serve):
    agent = serve()
    agent.text("remember", problem="Pool exhausted under load", solution="Restart it")
    assert (
        agent.text("search", query="What is a good recipe for the sourdough starter?")
        == "Nothing stored is about this."
    )


def test_a_note_is_read_with_its_recent_failures_and_their_reasons(serve):
    agent = serve()
    for _ in range(2):
        rated = agent.json("record_feedback", case_id="rebase", helped=False, source="ENG-12", note="Not in git 2.17")
    assert rated["feedback_count"] == 1
    assert re.search(r"Failed \S+ on ENG-12 because Not in git 2\.17", agent.text("read", id="rebase"))
    assert "Warning" in agent.text("search", query="rebase drops a merge commit")
    assert "No note or case" in agent.error("read", id="nope")


def test_a_long_note_is_read_in_parts(serve):
    agent, body = serve(), "".join(f"Line {n} of a long runbook.\n" for n in range(1_000))
    note = agent.json("write_note", title="Runbook", body=body)["id"]
    first = agent.text("read", id=note)
    rest = agent.text("read", id=note, start=int(re.search(r"start=(\d+)", first)[1]))
    assert ("Line 999" in first, "Line 999" in rest, "start=" in rest) == (False, True, False)


def test_a_note_is_written_found_and_amended_but_never_over_a_newer_edit(serve, folder):
    agent = serve()
    note = {"title": "Docker build hangs on apt prompts", "body": "Set DEBIAN_FRONTEND.", "tags": ["docker"]}
    written = agent.json("write_note", **note)
    assert "there already" in agent.text("write_note", **note)
    assert ids(agent.text("search", query="docker build hangs")) == [written["id"]]
    amended = agent.json("amend_note", id=written["id"], body="Set it to noninteractive.", version=written["version"])
    (file := folder / written["file"]).write_text(file.read_text() + "\nA person's edit.\n")
    agent.error("amend_note", id=written["id"], body="Overwritten.", version=amended["version"])
    assert file.read_text().startswith("---\n")
    assert ("noninteractive" in file.read_text(), "A person's edit" in file.read_text()) == (True, True)


def test_writing_warns_of_a_near_duplicate(serve):
    agent = serve()
    first = agent.json(
        "write_note", title="Docker build hangs on apt prompts", body="Set DEBIAN_FRONTEND=noninteractive."
    )
    second = agent.json(
        "write_note", title="apt prompts hang a Docker build", body="Use DEBIAN_FRONTEND=noninteractive."
    )
    assert [each["id"] for each in second["similar"]] == [first["id"]]


def test_a_read_only_connection_writes_no_note(serve, folder):
    reader, before = serve(may_write=False), {file: file.read_text() for file in folder.rglob("*.md")}
    assert "read-only" in reader.error("write_note", title="A", body="B")
    assert "read-only" in reader.error("amend_note", id="rebase", append="B")
    assert "read-only" in reader.error("promote_lesson", error="B")
    assert {file: file.read_text() for file in folder.rglob("*.md")} == before


def test_a_recurring_lesson_is_found_and_promoted_once(serve, folder):
    agent, error = serve(), "ModuleNotFoundError: No module named 'yaml'"
    failed = {"action": "bash", "params": {"command": "python build.py"}, "success": False, "error": error}
    fixed = {"action": "bash", "params": {"command": "uv run python build.py"}, "success": True}
    for n in range(3):
        agent.text("remember", problem=f"Build release {n}", plan=[failed, fixed], success=True)
    assert "(lesson, met 3 times)" in agent.text("search", query=error)
    written = agent.json("promote_lesson", error=error)
    assert "uv run" in (folder / written["file"]).read_text()
    assert "has a note already" in agent.text("promote_lesson", error=error)
    assert "write_note" in agent.error("promote_lesson", error="Segmentation fault in libfoo")


@pytest.mark.parametrize("has_garden_tools", [True, False])
def test_remember_never_writes_into_a_gardens_mirror(serve, connect, lore, folder, has_garden_tools):
    (garden := Garden(folder, lore)).sync()
    agent = serve() if has_garden_tools else connect(create_server(lambda _: Access(lore)))
    assert 'started the casebook "cases"' in agent.text("remember", problem="Flaky test", solution="Seed it")
    assert "Seed it" in agent.text("recall", problem="Flaky test")
    assert 'started the casebook "lessons"' in agent.text("remember", problem="Slow test", casebook="lessons")
    assert "mirrors a folder" in agent.error("remember", problem="Slow test", casebook=garden.book.name)
    assert [len(book) for book in (garden.book, lore.casebook("cases"), lore.casebook("lessons"))] == [9, 1, 1]


def test_the_core_is_a_few_tools(serve):
    assert serve(core_only=True).tools().keys() == CORE_TOOLS < serve().tools().keys()


def test_a_local_server_with_only_a_url_and_a_token_reaches_the_teams_notes(connect, folder, tmp_path):
    with CaseloreServer(tmp_path / "team.db", "--garden", folder) as server:
        words = ["-m", "caselore", "mcp", "--db", server.url, "--tools", "core", "--casebook", "api"]
        environment = {"CASELORE_TOKEN": server.token("default"), "PYTHONPATH": ":".join(sys.path)}
        agent = connect(StdioServerParameters(command=sys.executable, args=words, env=environment), mode="legacy")
        assert agent.tools().keys() == CORE_TOOLS
        assert ids(agent.text("search", query="rebase drops a merge commit")) == ["rebase"]
        assert 'started the casebook "api"' in agent.text("remember", problem="Flaky test")
        assert "Pass --rebase-merges" in agent.text("read", id="rebase")
        assert (folder / agent.json("write_note", title="Flaky tests", body="Seed them.")["file"]).exists()
        assert "only the casebook" in agent.error("remember", problem="Flaky test", casebook="other")
