import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import caselore
from caselore import Category, InputError, NotFoundError, Number, Schema, StoreError
from caselore.cli import main

SCHEMA = Schema({"trade": Category(), "quote": Number(scale=100)})
FAILING = {"failures": {"gte": 2}}
RETIRE = {"name": "keeps failing", "action": "retire", "when": FAILING}
SUPERSEDE = {"name": "better twin", "action": "supersede", "when": FAILING}
SET = {"name": "real cost", "action": "set", "feature": "quote", "result": "cost"}


def case(id, verdicts="", problem="Leak under the sink", costs=(), **features):
    outcomes = [{"success": each == "+"} for each in verdicts] + [{"results": {"cost": each}} for each in costs]
    return {"id": id, "problem": problem, "features": features, "outcomes": outcomes}


def told(changes):
    return [(each.action, each.case_id) for each in changes]


def unlogged(changes):
    return [replace(each, id=None, at=None) for each in changes]


@pytest.fixture
def book(lore):
    return lore.casebook("jobs", SCHEMA)


def test_repeated_failures_retire_a_case_with_the_evidence_logged(book):
    book.retain_many([case("bad", "--"), case("once", "-"), case("mixed", "--+++"), case("untried")])
    changes = book.revise([RETIRE | {"when": FAILING | {"success_rate": {"lt": 0.5}}}])
    assert told(changes) == [("retire", "bad")]
    assert changes[0].evidence == {"failures": 2, "success_rate": 0}
    assert book.get("bad").reason == changes[0].reason == "keeps failing: failures 2, success_rate 0.0"
    assert "bad" not in [each.case.id for each in book.retrieve("leak").matches]
    assert book.changes() == changes


def test_feedback_and_outcomes_are_counted_apart(book):
    book.retain_many([case("warning", "--"), case("misleading", "++")])
    for _ in range(2):
        book.record_feedback("warning", True)
        book.record_feedback("misleading", False)
    rule = {"action": "retire", "when": {"unhelpful": {"gte": 2}, "helpful_rate": {"lt": 0.3}}}
    assert told(book.revise([rule])) == [("retire", "misleading")]


def test_a_streak_counts_only_the_latest_failures_and_where_narrows(book):
    book.retain_many([case("a", "+--", trade="gas"), case("b", "--+", trade="gas"), case("c", "--", trade="roof")])
    rule = {"action": "retire", "when": {"failure_streak": {"gte": 2}}, "where": {"trade": "gas"}}
    assert told(book.revise([rule])) == [("retire", "a")]


def test_the_nearest_twin_that_works_supersedes_however_many_nearer_ones_fail(book):
    book.retain_many([case(f"bad{n}", "--", quote=100) for n in range(30)])
    book.retain_many([case("good", "+", quote=110), case("farther", "++", quote=130), case("untried", quote=100)])
    book.retain(case("alone", "--", "Broken roof tile", quote=900))
    (match,) = book.retrieve(like="bad0", where={"id": "good"}).matches
    assert book.revise([SUPERSEDE | {"min_similarity": match.similarity + 1e-6}]) == []
    changes = book.revise([SUPERSEDE, RETIRE])
    assert told(changes) == [*(("supersede", f"bad{n}") for n in range(30)), ("retire", "alone")]
    assert book.get("bad29").superseded_by == "good"
    assert changes[0].evidence == {"failures": 2, "similarity": match.similarity, "successor": {"success_rate": 1}}


def test_twins_do_not_supersede_each_other_or_hand_over_to_a_case_being_retired(book):
    book.retain_many([case("a", "--+++"), case("b", "--+++"), case("c", "+", trade="gas")])
    assert told(book.revise([SUPERSEDE, {"action": "retire", "where": {"trade": "gas"}}])) == [("retire", "c")]


def test_by_chooses_the_successors(book):
    book.retain_many([case("a", "--"), case("b", "++", trade="gas"), case("c", "+", trade="gas"), case("d", "++")])
    book.revise([SUPERSEDE | {"by": {"when": {"successes": {"gte": 2}}, "where": {"trade": "gas"}}}])
    assert book.get("a").superseded_by == "b"


@pytest.mark.parametrize(("using", "value"), [("latest", 30), ("mean", 50), ("median", 40)])
def test_an_estimate_is_replaced_by_what_was_observed_and_comes_back(book, using, value):
    book.retain_many([case("a", costs=[80, 40, 30], quote=10), case("b", costs=[7]), case("c", "+", quote=5)])
    before = [each.case for each in book.scan()]
    changes = book.revise([SET | {"using": using}])
    assert [each.case.features["quote"] for each in book.scan()] == [value, 7, 5]
    assert book.retrieve(features={"quote": value}).matches[0].similarity == 1
    book.unrevise([each.id for each in changes])
    assert [each.case for each in book.scan()] == before


def test_an_estimate_that_an_import_brings_back_is_replaced_again(book):
    for _ in range(2):
        book.retain(case("a", costs=[80], quote=10))
        assert told(book.revise([SET])) == [("set", "a")]


RULES = [
    RETIRE,
    SUPERSEDE | {"min_similarity": 0.7},
    SET | {"where": {"quote": {"gt": 100}}},
    SET | {"name": "mean cost", "using": "mean"},
    {"action": "retire", "where": {"quote": {"gt": 250}}},
    {"action": "supersede", "where": {"quote": {"lt": 100}}, "min_similarity": 0.6, "by": {"when": {}}},
]
AMOUNTS = st.sampled_from([50, 120, 300])
PROBLEMS = st.lists(st.sampled_from(["leak", "sink", "tap", "roof"]), min_size=1, max_size=3).map(" ".join)
ROWS = st.tuples(st.text("+-", max_size=4), PROBLEMS, st.lists(AMOUNTS, min_size=1, max_size=2), AMOUNTS)


@given(st.lists(ROWS, min_size=4, max_size=12), st.permutations(RULES), st.integers(2, 6))
def test_a_run_equals_its_dry_run_settles_at_once_and_can_be_undone(rows, rules, count):
    rules = rules[:count]
    with caselore.open(":memory:") as lore:
        book = lore.casebook("jobs", SCHEMA)
        book.retain_many(case(f"c{n}", *row[:3], quote=row[3]) for n, row in enumerate(rows))
        exported, before = list(book.export()), [(each.case, each.status) for each in book.scan()]
        planned = book.revise(rules, dry_run=True)
        assert (list(book.export()), book.changes()) == (exported, [])
        changes = book.revise(rules)
        assert unlogged(changes) == unlogged(planned)
        assert book.revise(rules) == []
        assert all(book.get(each.superseded_by).status == "active" for each in book.scan() if each.superseded_by)
        book.unrevise([each.id for each in changes])
        assert [(each.case, each.status) for each in book.scan()] == before
        assert not set(told(book.revise(rules))) & set(told(changes))


@pytest.mark.parametrize("rule", [RETIRE, SUPERSEDE, SET])
def test_an_undone_change_waits_for_evidence_newer_than_the_undoing(book, rule):
    book.retain_many([case("a", "--", costs=[11], quote=10), case("b", "+", quote=10)])
    (change,) = book.revise([rule])
    book.record_outcome("a", False, key="meanwhile")
    assert book.unrevise(change.id) == book.unrevise(change.id) == book.changes() == [replace(change, undone=True)]
    book.record_outcome("a", False, key="meanwhile", note="Reworded")
    assert book.revise([rule | {"name": "renamed"}]) == []
    book.record_outcome("a", False)
    assert told(book.revise([rule])) == told([change])


def test_a_reinstated_case_is_left_alone_too(book):
    book.retain(case("a", "--"))
    book.revise([RETIRE])
    book.reinstate("a")
    assert book.revise([RETIRE]) == []


@pytest.mark.parametrize(
    ("rule", "meddle", "message"),
    [
        (RETIRE, lambda book: book.reinstate("a"), "active again"),
        (RETIRE, lambda book: book.retire("a", "Obsolete"), "retired for another reason"),
        (SET, lambda book: book.retain(case("a", quote=55)), '"quote" is now 55, not 80'),
        (SET, lambda book: (book.record_outcome("a", results={"cost": 9}), book.revise([SET])), "later change"),
    ],
)
def test_undoing_refuses_whole_when_a_case_has_changed_since(book, rule, meddle, message):
    book.retain_many([case(each, "--", costs=[80], quote=10) for each in "ba"])
    ids = [each.id for each in book.revise([rule])]
    meddle(book)
    before = list(book.export())
    with pytest.raises(InputError, match=f'case "a" has changed since.*{message}'):
        book.unrevise(ids)
    with pytest.raises(NotFoundError, match='no change "nope"'):
        book.unrevise([ids[0], "nope"])
    assert list(book.export()) == before
    assert not any(each.undone for each in book.changes())


def test_a_run_that_fails_halfway_changes_nothing(tmp_path):
    with caselore.open(tmp_path / "lore.db") as lore:
        book = lore.casebook("jobs", SCHEMA)
        book.retain_many([case("a", "--"), case("b", "--")])
        other = sqlite3.connect(tmp_path / "lore.db")
        other.execute("CREATE TRIGGER t BEFORE INSERT ON changes WHEN NEW.place = 2 BEGIN SELECT RAISE(FAIL, 'x'); END")
        other.close()
        with pytest.raises(StoreError):
            book.revise([RETIRE])
        assert ([each.status for each in book.scan()], book.changes()) == (["active", "active"], [])


def test_a_correction_that_lands_during_a_run_is_respected(book):
    class Interrupting(dict):
        def items(self):
            book.record_outcome("a", True, key="0")
            type(self).items = dict.items
            return super().items()

    book.retain_many([case("a", "--"), case("b", "--")])
    assert told(book.revise([RETIRE | {"when": Interrupting(FAILING)}])) == [("retire", "b")]


def test_erasing_a_case_removes_its_changes_from_the_files(tmp_path):
    def holds(text):
        return any(text in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    with caselore.open(tmp_path / "lore.db") as lore:
        book = lore.casebook("jobs", SCHEMA)
        book.retain_many([case("a", costs=[918273645], quote=564738291), case("b", costs=[5])])
        book.revise([SET])
        assert holds(b'"before":{"quote":564738291}')
        book.erase("a")
        assert not holds(b"564738291")
        assert not holds(b"918273645")
        assert told(book.changes()) == [("set", "b")]


def test_stored_rules_and_changes_belong_to_one_casebook(book, lore):
    other = lore.casebook("other", SCHEMA)
    for each in (book, other):
        each.retain(case("a", "--"))
    book.state["rules"] = [RETIRE]
    assert book.revise([]) == []
    (change,) = book.revise()
    assert other.changes() == []
    with pytest.raises(InputError, match="no stored rules"):
        other.revise()
    with pytest.raises(NotFoundError):
        other.unrevise(change.id)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("retire", "must be a mapping"),
        ({"when": FAILING}, 'action is missing. Choose from: "retire"'),
        ({"action": "retier"}, 'Did you mean "retire"'),
        ({"action": "retire"}, "would hide every case"),
        (RETIRE | {"wher": {}}, 'Did you mean "where"'),
        (RETIRE | {"where": None}, '"where" is empty'),
        (RETIRE | {"where": {"trad": "gas"}}, 'Did you mean "trade"'),
        (RETIRE | {"when": {"failure": 2}}, 'Did you mean "failures"'),
        (RETIRE | {"when": {"trade": "gas"}}, 'goes under "where"'),
        (RETIRE | {"when": {"failures": {"gtee": 2}}}, 'Did you mean "gte"'),
        (RETIRE | {"when": {"success_rate": {"lt": 25}}}, "from 0 to 1"),
        (RETIRE | {"min_similarity": 0.9}, "does not belong"),
        (RETIRE | {"name": "first"}, "earlier rule has this name"),
        (SUPERSEDE | {"min_similarity": 90}, "from 0 to 1"),
        (SUPERSEDE | {"by": {"wen": {}}}, 'Did you mean "when"'),
        (SET | {"feature": "qoute"}, 'Did you mean "quote"'),
        (SET | {"feature": "trade"}, "not a Number"),
        (SET | {"result": "costs"}, 'Did you mean "cost"'),
        (SET | {"using": ["mean"]}, 'Choose from: "latest"'),
    ],
)
def test_a_faulty_rule_is_named_and_nothing_runs(book, rule, message):
    book.retain(case("a", "--", costs=[5]))
    with pytest.raises(InputError, match=f"Rule 2.*{message}"):
        book.revise([RETIRE | {"name": "first"}, rule])
    assert book.get("a").status == "active"


@pytest.fixture
def cli(book, location, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    book.retain_many([case("a", "--", costs=[11], quote=10), case("b", "+", quote=10), case("c", "--", "Roof")])

    def run(*words, code=0):
        assert main([*words, "--db", location]) == code
        return "".join(capsys.readouterr())

    return run


def test_the_command_line_previews_stores_lists_and_reverses(cli, book):
    Path("rules.json").write_text(json.dumps([SET, SUPERSEDE, RETIRE]))
    preview = cli("revise", "rules.json", "--dry-run")
    for line in ("set quote of a from 10 to 11", "supersede a by b", "retire c", "Would make 3 changes"):
        assert line in preview
    assert "cannot go with" in cli("revise", "rules.json", "--dry-run", "--store", code=2)
    assert (dict(book.state), book.changes()) == ({}, [])
    changes = json.loads(cli("revise", "rules.json", "--store", "--json"))
    assert changes == json.loads(cli("changes", "--json"))
    assert "retire c (undone)" in cli("unrevise", changes[-1]["id"])
    assert "Nothing to change" in cli("revise")
    book.record_outcome("c", False)
    assert "Made 1 change" in cli("revise")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_yaml_file_is_read_as_windows_saves_it(cli, encoding):
    text = "rules:\r\n- name: échec\r\n  action: retire\r\n  when: {failures: 2}\r\n  where: {id: c}\r\n"
    Path("rules.yaml").write_bytes(text.encode(encoding))
    assert "échec: failures 2" in cli("revise", "rules.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a list of rules"),
        ("- action: retire\n  action: set\n", "rules.yaml, line 2"),
        ("&all [*all]", "aliases"),
        ("- action: retier", 'Did you mean "retire"'),
    ],
)
def test_a_faulty_file_is_refused_and_not_stored(cli, book, text, message):
    Path("rules.yaml").write_text(text)
    assert message in cli("revise", "rules.yaml", "--store", code=1)
    assert "rules" not in book.state


def test_unrevise_takes_a_change_itself_but_not_one_from_a_dry_run(memory):
    book, rules = memory.casebook("undone"), [{"action": "retire", "when": {"failures": 1}}]
    book.retain({"id": "a", "problem": "Leak"}, [{"success": False}])
    with pytest.raises(InputError, match="dry run"):
        book.unrevise(book.revise(rules, dry_run=True))
    (change,) = book.revise(rules)
    assert book.unrevise(change) == [replace(change, undone=True)]
