import pytest

import caselore
from caselore import CaseloreError
from caselore.files import read

TABLE = """id,problem,agent,success,cost,when
t2,Sort a list,small,yes,1,2026-01-05
t1,Parse a date,large,yes,20,2026-01-09
,Count words,small,yes,2,2026-01-06
t1,Parse a date,small,no,1,2026-01-02
t1,Parse a date,small,no,1,2026-01-02
"""


def test_rows_that_share_an_id_are_one_case_with_each_outcome(file):
    source = read(file(TABLE), results=["cost"], date="when")
    assert [case.get("id") for case in source] == ["t2", "t1", None]
    assert source.count == 3
    assert any("attempts" in note for note in source.notes)
    with caselore.open(":memory:") as lore:
        book = lore.casebook("tasks", source.schema)
        book.retain_many(source)
        book.retain_many(source)
        entry = book.get("t1")
    assert entry.case.created_at.day == 2
    told = sorted((each.agent, each.success, each.results["cost"], each.at.day) for each in entry.outcomes)
    assert told == [("large", True, 20, 9), ("small", False, 1, 2), ("small", False, 1, 2)]


def test_attempts_that_differ_in_a_feature_name_the_flags(file):
    with pytest.raises(CaseloreError, match=r'"t1" is on line 3.*results='):
        read(file(TABLE), id="id", date="when")
    assert any("results=" in note for note in read(file(TABLE)).notes)


def test_repeated_id_without_an_agent_is_still_a_slip(file):
    with pytest.raises(CaseloreError, match="its own id"):
        read(file("id,problem,cost\na,Leak,1\na,Leak,2\n"), id="id", results=["cost"])


def test_column_only_named_like_an_outcome_is_not_merged_away(file):
    with pytest.raises(CaseloreError, match="line 3"):
        list(read(file("id,problem,agent,success\na,Leak,x,big win\na,Leak,y,small win\n")))


def test_flat_json_lines_hold_attempts_too(file):
    lines = "".join(f'{{"id": "a", "size": 1, "agent": "{name}", "success": true}}\n' for name in ("ann", "bob"))
    (case,) = read(file(lines, "tries.jsonl"))
    assert [each["agent"] for each in case["outcomes"]] == ["ann", "bob"]
