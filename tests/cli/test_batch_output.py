"""A batch prints a CSV that a spreadsheet shows plainly, and whole answers as JSON."""

import csv
import io
import json

import pytest

import caselore
from caselore.cli.app import main


@pytest.mark.parametrize("job", ["calibrate", "suggest", "route"])
def test_no_cell_holds_json(job, tmp_path, capsys):
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain_many(
            {
                "id": f"c{n}",
                "features": {"size": n},
                "solution": f"fix {n % 2}",
                "outcomes": [{"agent": "xy"[n % 2], "success": True, "results": {"cost": n / 7}}],
            }
            for n in range(12)
        )
    (tmp_path / "new.csv").write_text("id,size\nn1,3\n")
    command = ["batch", job, str(tmp_path / "new.csv"), "--db", str(tmp_path / "lore.db")]
    assert not main(command)
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert not main([*command, "--json"])
    (answer,) = json.loads(capsys.readouterr().out)
    assert row.keys() == answer.keys()
    assert not set("[]{}") & set("".join(row.values()))
    assert row["precedents"].split("; ") == answer["precedents"]
    assert row["notes"] == " ".join(answer["notes"])
