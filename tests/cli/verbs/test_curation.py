import io
from pathlib import Path


def test_example_rules_retire_a_misleading_case_reversibly(jobs):
    for _ in range(3):
        jobs("record-feedback j01 no")
    jobs("revise", str(Path(__file__).parents[3] / "examples" / "rules.yaml"))
    assert jobs.ids("-w status=retired") == ["j01"]
    (change,) = jobs.json("changes")
    jobs("unrevise", change["id"])
    assert jobs.ids("-w status=retired") == []


def test_hidden_cases_come_back(jobs):
    jobs("retire j01 --reason old")
    jobs("supersede j02 j03")
    assert jobs.ids("-w status!=active") == ["j01", "j02"]
    assert "superseded by j03" in jobs("get j02")
    assert jobs.json("reinstate j01")["status"] == "active"


def test_erase_asks_on_a_terminal_and_leaves_no_trace(jobs, monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    jobs("retain 'Zanzibar secret' --id s")
    jobs("retrieve leak")
    monkeypatch.setattr("sys.stdin", Keyboard("n\n"))
    assert "for good?" in jobs("erase s", code=1)
    jobs("get s")
    jobs("erase s --yes")
    assert not any(b"anzibar" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_curation_verbs_show_the_logs_as_text(cli):
    odd = "a\x1b[2J"
    for case_id in (odd, "b"):
        cli("retain 'Leak under the sink' --id", case_id)
    cli("retrieve leak")
    cli("cite b --source acme/api#1")
    for key in "xyz":
        cli(f"record-feedback b no --context drip --key {key}")
    shown = cli("signals --min-days 0 --stale-days 0")
    assert "3 of 3 ratings below 0.5" in shown
    assert "STALE" in shown
    assert "overlaps a\\x1b[2J by 100%" in shown
    assert "0.26 (3)" in cli("usage")
    assert cli("feedback b").count("drip") == 3
    assert "acme/api#1" in cli("citations b")
    assert cli.json("compact --keep-days 0") == {"count": 1}


def test_erase_lists_the_snapshots_that_remain(jobs):
    first, second, *_ = jobs.ids("")
    path = jobs.json("snapshot create")["path"]
    assert path in jobs("erase --yes", first)
    assert jobs.json("erase --yes", second) == {"erased": [second], "snapshots": [path]}
