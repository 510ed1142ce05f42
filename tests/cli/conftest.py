import json
import random
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from caselore.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "jobs.csv"


@dataclass
class Command:
    """Runs the real entry point in this process."""

    capture: pytest.CaptureFixture

    def __call__(self, line, *words, code=0):
        """Standard output, or standard error if a failure is expected."""
        ended = main([*shlex.split(line), *words])
        out, err = self.capture.readouterr()
        assert ended == code, out + err
        assert not (out if code else err)
        return err if code else out

    def warning(self, line, *words):
        """Standard error of a command that succeeds."""
        assert main([*shlex.split(line), *words]) == 0
        return self.capture.readouterr().err

    def json(self, line, *words):
        return json.loads(self(line, *words, "--json"))

    def ids(self, line, *words):
        return [json.loads(each)["case"]["id"] for each in self(f"scan --json {line}", *words).splitlines()]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASELORE_DB", str(tmp_path / "lore.db"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return Command(capsys)


@pytest.fixture
def jobs(cli):
    cli("import jobs.csv --date date --result cost --result days")
    return cli


@pytest.fixture
def releases(cli):
    cli("import", str(EXAMPLE.with_name("plans.jsonl")))
    return cli


@pytest.fixture
def flats(cli):
    rows = "".join(f"{n},{n * n + 3} m2,{'ab'[n % 2] * 3},{n * 70}\n" for n in range(1, 31))
    Path("flats.csv").write_text("row,area,kind,cost\n" + rows)
    cli("import flats.csv --result cost")
    return cli


@pytest.fixture
def tries(cli):
    """The small model is cheap and manages only prose. The large one manages everything."""
    rng, rows = random.Random(0), []
    for n in range(80):
        kind, noise = ("prose", "code")[n % 2], ",".join(f"{rng.random():.2f}" for _ in range(3))
        rows += [f"t{n},{kind},{noise},small,{kind == 'prose'},1", f"t{n},{kind},{noise},large,True,20"]
    rng.shuffle(rows)
    Path("tries.csv").write_text("\n".join(["task,kind,a,b,c,model,passed,cents", *rows]))
    return "tries.csv --agent model --success passed --result cents"
