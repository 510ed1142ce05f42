import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = [sys.executable, "-m", "caselore"]


@pytest.mark.parametrize("line", ["retrieve leak", "scan --json", "casebooks", "schema", "export", "erase a"])
def test_missing_database_is_not_created(cli, line):
    assert "caselore import" in cli(line, code=1)
    assert os.listdir() == ["jobs.csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="the data folder is set through XDG")
def test_database_is_the_flag_then_the_variable_then_the_default(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    cli("--db=flag.db retain Leak")
    assert not Path("lore.db").exists()
    monkeypatch.delenv("CASELORE_DB")
    subprocess.run([*PROGRAM, "import", "-"], input=b"problem\nLeak\n", check=True, capture_output=True)
    assert Path("data/caselore/lore.db").exists()


@pytest.mark.parametrize("line", ["import empty.csv", "route --from empty.csv"])
def test_header_without_rows_says_so(cli, line):
    Path("empty.csv").write_text("id,problem,agent,success\n")
    assert "a header but no rows" in cli(line, code=1)


def test_main_job_shows_estimates_and_reasons_and_stores_nothing(cli):
    out = cli("calibrate --from jobs.csv --date date --result cost --result days 'Leak under the sink' trade=plumbing")
    for expected in ("80% interval", "cost", "days", "j01", "Replaced the trap", "██████████ 1.00"):
        assert expected in out
    assert max(map(len, out.splitlines())) <= 80
    assert os.listdir() == ["jobs.csv"]


def test_file_flag_needs_a_file(jobs):
    assert "--from" in jobs("retrieve leak --problem title", code=2)


@pytest.mark.parametrize("ids", ["--id task", "--ignore task"])
def test_route_answers_from_a_row_for_each_attempt(cli, tries, ids):
    ask = f"route --from {tries} {ids} --cost Cents=0.01"
    assert [cli.json(ask, f"kind={kind}")["agent"] for kind in ("prose", "code")] == ["small", "large"]
    assert not os.path.exists("lore.db")


def test_tenants_see_only_their_own(cli):
    tenants = ["acme", "acme-2", "acme%", "ACME"]
    for tenant in tenants:
        cli("retain Leak --id", tenant, "--tenant", tenant)
    assert [cli.ids("--tenant", tenant) for tenant in tenants] == [[tenant] for tenant in tenants]
