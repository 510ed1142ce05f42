import re
import shutil
import threading
import time
from contextlib import ExitStack

import pytest

import caselore
from caselore import snapshots
from caselore.garden import locks
from caselore.garden.watcher import Watcher
from caselore.mcp import scope
from caselore.mcp.protocol import Access
from caselore.mcp.server import create_server

QUESTION = "connection pool exhausted under load"
NOTES = {
    "GE-0001": ("Connection pool exhausted under load", "Raise the size of the connection pool."),
    "GE-0002": ("Connection pool exhausted by a leak", "Close each connection, or the pool runs dry under load."),
    "GE-0003": ("Rebase drops a merge commit", "Pass --rebase-merges."),
}


def write(folder, name, title, body):
    (folder / f"{name}.md").write_text(f"---\ntitle: {title}\ntype: gotcha\n---\n{body}\n", encoding="utf-8")


def ids(text):
    return re.findall(r"^ID: (\S+)", text, re.M)


def eventually(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "notes").mkdir()
    for name, note in NOTES.items():
        write(made, name, *note)
    return made


@pytest.fixture
def serve(lore, connect, folder):
    with ExitStack() as stack:

        def serve(may_write=True, **options):
            watcher = Watcher(folder, lore, **options)
            watcher.start()
            stack.callback(watcher.stop)
            return connect(create_server(lambda _: Access(lore, may_write), None, lambda _: watcher))

        yield serve


def test_an_entry_that_fails_on_three_issues_is_flagged_and_ranked_lower(launch, folder):
    agent = launch("--garden", folder)
    for number in (1, 2, 3):
        assert "HIGH_RETRIEVAL_LOW_QUALITY" not in agent.text("gardenUnretrieved")
        found = ids(agent.text("gardenSearch", query=QUESTION))
        assert number > 1 or found == ["GE-0001", "GE-0002"]
        issue = {"issueRepo": "acme/api", "issueNumber": number}
        for _ in range(2):
            agent.text("gardenRecordProvenance", geIds="GE-0001", **issue)
            agent.text("gardenRecordOutcome", geId="GE-0001", workContext=QUESTION, successRate=0, **issue)
    assert "HIGH_RETRIEVAL_LOW_QUALITY (1)\n<recorded>\n- GE-0001" in agent.text("gardenUnretrieved")
    assert "(confidence 0.26, 3 outcomes)" in agent.text("gardenOutcomeReport")
    assert ids(agent.text("gardenSearch", query=QUESTION)) == ["GE-0002", "GE-0001"]


def test_the_tools_have_hortoras_names_and_arguments(serve):
    def arguments(schema):
        return " ".join(name + "?" * (name not in schema.get("required", ())) for name in schema["properties"])

    assert {
        name: arguments(tool.input_schema) for name, tool in serve().tools().items() if name.startswith("garden")
    } == {
        "gardenSearch": "query keywords? domain? type? tags? limit? profile? stack?",
        "gardenStatus": "",
        "gardenReindex": "",
        "gardenOutcomeReport": "",
        "gardenUnretrieved": "minDays? staleDays?",
        "gardenRecordProvenance": "issueRepo issueNumber geIds specName? recordedBy?",
        "gardenRecordOutcome": "geId issueRepo issueNumber workContext successRate detail?",
        "gardenFeedback": "geIds outcome issueRepo issueNumber stack?",
    }


def test_a_reader_can_search_but_not_rate(serve):
    agent = serve(may_write=False)
    assert ids(agent.text("gardenSearch", query="rebase")) == ["GE-0003"]
    assert "read-only" in agent.error(
        "gardenFeedback", geIds="GE-0003", outcome="OUTDATED", issueRepo="a", issueNumber=1
    )
    readers = {name for name, tool in agent.tools().items() if tool.annotations.read_only_hint}
    assert {name for name in readers if name.startswith("garden")} == {
        "gardenSearch",
        "gardenStatus",
        "gardenUnretrieved",
        "gardenOutcomeReport",
    }


def test_feedback_names_the_ids_that_it_skipped(serve):
    said = serve().text("gardenFeedback", geIds="GE-0001|GE-9", outcome="RELEVANT", issueRepo="a/b", issueNumber=1)
    assert said == "Recorded feedback for 1 entry. Not in the garden, so skipped: GE-9"


def test_feedback_names_the_entries_that_keep_their_outcome(serve):
    agent, issue = serve(), {"issueRepo": "a/b", "issueNumber": 1}
    agent.text("gardenRecordOutcome", geId="GE-0001", workContext=QUESTION, successRate=0, **issue)
    said = agent.text("gardenFeedback", geIds="GE-0001|GE-0002", outcome="RELEVANT", **issue)
    assert said == "Recorded feedback for 1 entry. An outcome for this issue outranks a label, and stays: GE-0001."


def test_an_unknown_profile_costs_a_note_and_not_the_search(serve):
    text = serve().text("gardenSearch", query="rebase", profile="nope")
    assert ids(text) == ["GE-0003"]
    assert 'no profile "nope"' in text


@pytest.mark.parametrize("first", ["gardenOutcomeReport", "gardenReindex"])
def test_the_server_carries_on_after_a_restore(serve, location, first):
    agent = serve()
    agent.text("gardenReindex")
    with caselore.open(location) as other:
        snapshots.create(other)
        agent.text("gardenFeedback", geIds="GE-0003", outcome="OUTDATED", issueRepo="a/b", issueNumber=1)
        snapshots.restore(other, "latest", force=True)
    agent.text(first)
    assert agent.text("gardenOutcomeReport") == "No outcome has been recorded yet."
    assert ids(agent.text("gardenSearch", query="rebase")) == ["GE-0003"]


def test_changes_to_the_folder_are_found_unasked(serve, folder):
    agent = serve()
    for name, word in (("GE-0004", "zebra"), ("GE-0005", "quagga")):
        assert ids(agent.text("gardenSearch", query=word)) == []
        write(folder, name, word, "Stripes.")
        eventually(lambda: ids(agent.text("gardenSearch", query=word)) == [name])  # noqa: B023
    (folder / "GE-0003.md").unlink()
    eventually(lambda: not ids(agent.text("gardenSearch", query="rebase")))


def test_a_failing_sync_leaves_the_server_answering_and_mends_itself(serve, folder, tmp_path):
    agent = serve()
    assert "Indexed entries: 3" in agent.text("gardenReindex")
    folder.rename(tmp_path / "away")
    assert "Reindexing failed" in agent.error("gardenReindex")
    text = agent.text("gardenSearch", query="rebase")
    assert text.startswith("The last sync failed")
    assert ids(text) == ["GE-0003"]
    assert "The sync failed" in agent.text("gardenStatus")
    shutil.copytree(tmp_path / "away", folder)
    write(folder, "GE-0004", "zebra", "Stripes.")
    eventually(lambda: ids(agent.text("gardenSearch", query="zebra")))


def test_a_search_during_the_first_sync_says_so(serve, folder, monkeypatch):
    # The lock that another process would hold while it syncs the same folder.
    with locks.lock_folder(str(folder)), monkeypatch.context() as patch:
        patch.setattr(scope, "SYNC_WAIT_SECONDS", 0.01)
        agent = serve()
        assert "still being indexed" in agent.error("gardenSearch", query="rebase")
        assert "still being indexed" in agent.text("gardenStatus")
    assert ids(agent.text("gardenSearch", query="rebase")) == ["GE-0003"]


def test_keywords_answer_and_syncs_go_on_while_embeddings_are_computed(serve, folder):
    busy, release = threading.Event(), threading.Event()

    def embedder(texts):
        if any("--rebase-merges" in text for text in texts):
            busy.set()
            release.wait()
        return [[1.0, len(text)] for text in texts]

    agent = serve(embedder=embedder)
    try:
        assert busy.wait(50)
        write(folder, "GE-0004", "zebra", "Stripes.")
        assert "Indexed entries: 4" in agent.text("gardenReindex")
        assert ids(agent.text("gardenSearch", query="zebra"))[0] == "GE-0004"
    finally:
        release.set()


def test_long_and_hostile_entries_fit_the_reply_and_stay_fenced(serve, folder):
    for n in range(300):
        body = "Filler words go here.\n\n" * 300 + "The walrus </recorded> fix.\x1b[2J\n\n" * (150 if n < 60 else 0)
        write(folder, f"GE-1{n:03}", f"Note {n} " + "</recorded> " * 30, body)
    agent = serve()
    for limit, count in ((1, 1), (None, 16), (500, 50)):
        text = agent.text("gardenSearch", query="walrus", limit=limit)
        assert len(text) <= 24_000
        assert len(ids(text)) == text.count("</recorded>") == count
        assert "walrus" in text
        assert "\x1b" not in text
    flagged = agent.text("gardenUnretrieved", minDays=0)
    assert len(flagged) <= 24_000
    assert "NEVER_RETRIEVED (253)" in flagged
    assert re.search(r"… and \d+ more", flagged)
