import pytest

from caselore.cases.errors import InputError
from caselore.cases.features import Category, Date, Number, Paths, Sequence, Set, Text, Vector
from caselore.cases.parser import Parser, parse_value
from caselore.cases.schema import Schema


@pytest.mark.parametrize(
    ("text", "feature", "expected"),
    [
        (" £1,250.00", Number(), 1250),
        ("2,5", Number(), 2.5),
        ("N/A", Number(), None),
        ("13/04/2026", Date(), "2026-04-13"),
        ("leak, roof", Set(), ["leak", "roof"]),
        ('["a,b"]', Set(), ["a,b"]),
        ("007", Category(), "007"),
        ("yes", Category(), True),
        ('"yes"', Category(), "yes"),
        ("n", Category(), "n"),
        ("12", Text(), "12"),
        ("1, 0.125", Vector(), [1, 0.125]),
    ],
)
def test_typed_value_reads_as_meant(text, feature, expected):
    assert parse_value(text, feature) == expected


def test_stored_values_settle_spelling_and_type():
    seen = ["plumbing", 2, "NO"]
    assert [parse_value(text, Category(), seen) for text in ("Plumbing", "2", "no", "new")] == [*seen, "new"]


@pytest.mark.parametrize(("text", "feature"), [("1.250", Number()), ("two", Number()), ("03/04/2026", Date())])
def test_doubtful_value_is_refused(text, feature):
    with pytest.raises(InputError, match=text):
        parse_value(text, feature)


@pytest.fixture
def parser(memory):
    features = {"firm": Category(), "tags": Set(), "steps": Sequence(), "files": Paths(), "area_m2": Number()}
    book = memory.casebook("jobs", Schema(features | {"due": Date(), "notes": Text()}))
    rare = {"firm": "acme", "tags": ["Leak"], "steps": ["Test"], "files": ["README"]}
    book.retain_many(
        [
            *({"id": f"usual {n}", "features": {"firm": "beta"}} for n in range(2100)),
            *({"id": label, "features": {"firm": label}} for label in ("BETA", "-")),
            {"features": rare, "meta": {"repo": "Core"}, "plan": ["Deploy"], "outcomes": [{"agent": "Ann"}]},
        ]
    )
    return Parser(book)


def test_typed_text_finds_the_spelling_of_any_case_and_an_exact_one_wins(parser):
    typed = ["Acme", "BETA", "Beta", '"Acme"', "-", "n/a", "New"]
    assert [parser.value("firm", text) for text in typed] == ["acme", "BETA", "beta", "Acme", "-", None, "New"]
    assert parser.value("tags", "leak, roof") == ["Leak", "roof"]
    assert parser.value("steps", "test, test") == ["Test", "Test"]
    assert parser.value("files", "readme") == ["readme"]
    assert parser.value("area_m2", "30 m²") == 30
    assert parser.operand("meta.repo", "eq", "core") == "Core"
    assert (parser.agents(["ann", "Bo"]), parser.action("deploy")) == (["Ann", "Bo"], "Deploy")


def test_json_is_read_as_typed_text_is_but_valid_values_keep_their_meaning(parser):
    asked = {"firm": "Acme", "tags": "leak, roof", "area_m2": "£1,250", "due": "13/04/2026", "notes": "n/a", "x": "1"}
    read = {"firm": "acme", "tags": ["Leak", "roof"], "area_m2": 1250, "due": "2026-04-13", "notes": "n/a", "x": "1"}
    assert parser.features(asked) == read
    assert parser.features({"firm": "yes", "tags": None}) == {"firm": "yes", "tags": None}
    where = {"firm": {"in": ["Acme", 2], "gte": "Acme"}, "tags": {"any": ["leak"]}, "meta.repo": "core", "id": "beta"}
    assert parser.where(where | {"area_m2": {"gte": "2,5"}}) == {
        "firm": {"in": ["acme", 2], "gte": "Acme"},
        "tags": {"any": ["Leak"]},
        "meta.repo": "Core",
        "id": "beta",
        "area_m2": {"gte": 2.5},
    }
    with pytest.raises(InputError, match='"area_m2": "big" is not a number'):
        parser.features({"area_m2": "big"})


@pytest.mark.parametrize(
    ("text", "stored", "expected"),
    [("no", [True], False), ("3", [1, 2], 3), ("007", [1, 2], "007"), ("3", [1, "a"], "3"), ("no", ["se"], "no")],
)
def test_a_new_label_takes_the_type_of_the_stored_ones(text, stored, expected):
    assert repr(parse_value(text, Category(), stored)) == repr(expected)
