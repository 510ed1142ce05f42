import pytest

import caselore
from caselore.files import read
from caselore.operations import OPERATIONS, Group, Operation


def nearest(
    self,
    problem: str | None = None,
    features: dict[str, str] | None = None,
    *,
    where: dict[str, str] | None = None,
    track: bool = True,
    k: int = 2,
    candidates: list[str] | None = None,
) -> caselore.Retrieval:
    """Find the nearest cases of some agents.

    Args:
        problem: The problem.
        features: Its features.
        where: A filter.
        track: Whether to log it.
        k: How many to give, whatever the `candidates`.
        candidates: The agents.
    """
    self.state["candidates"] = candidates
    return self.retrieve(problem, features, where=where, track=track, k=k)


@pytest.fixture
def new_query(jobs, monkeypatch):
    monkeypatch.setattr(caselore.Casebook, "nearest", nearest, raising=False)
    monkeypatch.setitem(OPERATIONS, "nearest", Operation(nearest, Group.ASK))
    return jobs


def test_new_operation_is_a_verb_with_no_code_in_the_cli(new_query):
    answer = new_query.json("nearest leak Trade=PLUMBING -w 'rooms<3' --candidate ACME --candidates nobody")
    assert answer["query"]["features"] == {"trade": "plumbing"}
    assert answer["query"]["where"] == {"rooms": {"lt": 3}}
    assert len(answer["matches"]) == 2
    assert new_query.json("state candidates") == ["acme", "nobody"]
    assert "solution: Replaced the trap" in new_query("nearest 'Leak under the kitchen sink' --from jobs.csv")
    new_query("nearest leak -k 0", code=2)


def test_help_of_a_new_operation_comes_from_its_docstring(new_query):
    assert "Find the nearest cases of some agents." in new_query("--help")
    page = " ".join(new_query("nearest --help").split())
    assert "-k N How many to give, whatever the --candidate. [default: 2;" in page
    assert "--candidate, --candidates AGENT The agents. Repeatable." in page


def test_untracked_query_offers_no_id_to_explain(jobs):
    assert "Retrieval " in jobs("retrieve leak")
    assert "Retrieval " not in jobs("retrieve leak --no-track")
    jobs("explain", jobs.json("retrieve leak --no-track")["id"], code=1)


def test_agent_finds_its_stored_spelling_in_every_verb(jobs):
    exact, loose = (jobs.json("calibrate leak --by", name)["stats"] for name in ("acme", "Acme"))
    assert exact == loose != {}
    jobs("record-outcome j01 yes --agent ACME")
    jobs("retain Drip --success no --agent Acme")
    agents = [each["value"] for each in jobs.json("values agent")]
    assert [agent for agent in agents if agent.lower() == "acme"] == ["acme"]


def test_error_names_a_flag_here_and_an_argument_in_python(cli, tmp_path):
    (tmp_path / "one.csv").write_text("problem,day\nLeak,03/04/2026\n")
    assert "--date-order dmy" in cli("retrieve leak --from one.csv --date day", code=1)
    with pytest.raises(caselore.InputError, match='date_order="dmy"'):
        list(read("one.csv", date="day"))


def test_import_notes_name_flags(cli, tmp_path):
    (tmp_path / "plain.csv").write_text("rooms,trade\n1,roofing\n2,plumbing\n")
    notes = " ".join(cli.json("import plain.csv")["notes"])
    assert "--id" in notes
    assert "id=" not in notes


def test_problem_text_that_comes_late_is_not_reported_missing(cli):
    with caselore.open("lore.db") as lore:
        book = lore.casebook("jobs")
        book.retain_many({"id": str(n), "features": {"rooms": n}} for n in range(2001))
        book.retain({"id": "late", "problem": "Leak"})
    assert cli.json("retrieve leak")["matches"][0]["case"]["id"] == "late"
