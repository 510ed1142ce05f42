import pytest

from caselore.cases.errors import InputError
from caselore.cases.features import Category, Date, Number, Set, Text, Vector
from caselore.cases.parser import parse_value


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
