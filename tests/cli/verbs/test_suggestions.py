import io
from pathlib import Path

import pytest

from caselore.cli import main


@pytest.fixture
def cars(cli):
    rows = ["no,no,red,flat battery", "yes,no,red,starter", "yes,yes,red,no fuel", "yes,yes,blue,no fuel"] * 10
    lines = ["id,lights,cranks,colour,fault", *(f"c{number},{row}" for number, row in enumerate(rows))]
    Path("cars.csv").write_text("\n".join(lines))
    cli("import cars.csv --solution fault")
    return cli


@pytest.fixture
def diagnose(cars, monkeypatch):
    def run(typed, *words):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert main(["diagnose", *words]) == 0
        out, err = cars.capture.readouterr()
        return out.splitlines()[0], [line.partition("?")[0] for line in err.splitlines()]

    return run


def test_diagnose_asks_until_it_is_sure(diagnose):
    answer, asked = diagnose("No\nyes\nunread\n")
    assert (answer.endswith(": starter"), asked) == (True, ["cranks", "lights"])
    answer, asked = diagnose("", "cranks=yes")
    assert (answer.endswith(": no fuel"), asked) == (True, [])


def test_diagnose_asks_again_after_a_slip_and_skips_what_is_unknown(diagnose):
    answer, asked = diagnose("perhaps\n\nno\n")
    assert answer.endswith(": flat battery")
    assert [asked[0], *asked[2:]] == ["cranks", "cranks", "lights"]
    assert "Try again" in asked[1]


def test_diagnose_gives_its_best_guess_when_the_input_ends(diagnose):
    assert diagnose("")[0].endswith(": no fuel")


def test_a_suggestion_is_shown_held_back_and_explained(cars):
    assert cars("suggest cranks=no --precision 0.95").startswith("There is no suggestion.")
    assert cars.json("suggest cranks=yes --feature Lights")["value"] is True
    assert "lights" in cars("questions cranks=no")
    given = cars.json("suggest lights=no")
    assert cars("explain", given["id"]).splitlines()[0].endswith(": flat battery")
    assert cars.json("explain", given["id"])["suggestion"] == given
    assert cars.json("evaluate suggest --result cranks")["result"] == "cranks"


def test_explain_shows_an_estimates_figures(jobs):
    shown, given = jobs("calibrate leak").splitlines(), jobs.json("calibrate leak")
    (cost,) = (line.split() for line in shown if line.startswith("cost "))
    assert cost in [line.split() for line in jobs("explain", given["id"]).splitlines()]
