"""What comes back equal, and what is refused on the way in."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caselore
from caselore import Case, CaseloreError, Category, Date, Feature, Number, Outcome, Schema, Set, Step, Text, Vector
from caselore.cases import limits

NAN, INFINITY = float("nan"), float("inf")
SCHEMA = Schema(
    {"trade": Category(), "rooms": Number(), "day": Date(), "tags": Set(), "note": Text(), "shape": Vector()}
)


@pytest.fixture
def book(memory):
    book = memory.casebook("jobs", SCHEMA)
    book.retain(Case(id="first", problem="Leak", features={"shape": [1, 0]}))
    return book


@pytest.mark.parametrize(
    "features",
    [
        {"tags": ["a,b", 'say "hi"', "two\nlines", "\0", True, 1, "1"]},
        {"tags": []},
        {"trade": True},
        {"trade": 1},
        {"trade": 9223372036854775809, "rooms": 10**30},
    ],
)
def test_values_come_back_equal(book, features):
    book.retain(Case(id=1234567890123456789, features=features))
    (match,) = book.retrieve(features=features, min_similarity=1).matches
    assert (match.case.id, repr(match.case.features)) == ("1234567890123456789", repr(features))


def test_true_one_and_the_text_one_are_different_labels():
    assert [Category().similarity(1, other) for other in (1.0, True, "1")] == [1, 0, 0]
    assert Set().similarity([1, True], [1.0, "1"]) == pytest.approx(1 / 3)


def test_times_are_instants_in_utc():
    given = ["2026-03-01T02:00+02:00", "2026-03-01", datetime(2026, 3, 1), date(2026, 3, 1)]  # noqa: DTZ001
    assert {Case(problem="p", created_at=each).created_at for each in given} == {datetime(2026, 3, 1, tzinfo=UTC)}
    assert Date(scale=timedelta(hours=1), curve="linear").similarity(
        "2026-03-01T01:00+02:00", "2026-02-28T23:30Z"
    ) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "features",
    [
        *({"rooms": each} for each in (NAN, INFINITY, -INFINITY, np.float32("nan"), Decimal("sNaN"), "2", True, 1e101)),
        *({"shape": each} for each in ([0, 0], [], [1, 0, 0], [NAN, 1], [True, False], "ab")),
        *({"tags": each} for each in ("urgent", [None], [["a"]], ["\ud800"], ["a"] * (limits.SET_MEMBERS + 1))),
        {"trade": ["a"]},
        {"trade": "\ud800"},
        {"day": "03/04/2026"},
        {"note": 5},
        {"note": "a" * (limits.TEXT_CHARS + 1)},
    ],
    ids=lambda features: ascii(features)[:40],
)
def test_a_bad_value_is_refused_by_name_in_a_case_and_in_a_query(book, features):
    (name,) = features
    with pytest.raises(CaseloreError, match=name):
        book.retain({"features": features})
    with pytest.raises(CaseloreError, match=name):
        book.retrieve(features=features)
    assert len(book) == 1


@pytest.mark.parametrize("value", ["roof", None, ""])
def test_a_misspelt_feature_in_a_query_suggests_the_nearest(book, value):
    with pytest.raises(CaseloreError, match=r'no feature "trad"\. Did you mean "trade"'):
        book.retrieve(features={"trad": value})


def nested(depth):
    return [nested(depth - 1)] if depth else 1


REFUSED = {
    "no content": lambda book: Case(problem=" ", features={"rooms": None}),
    "success of 1.5": lambda book: Outcome(success=1.5),
    "success as text": lambda book: Outcome(success="yes"),
    "NaN result": lambda book: Outcome(results={"cost": NAN}),
    "negative weight": lambda book: Category(weight=-1),
    "zero scale": lambda book: Number(scale=0),
    "unknown curve": lambda book: Date(curve="ratio"),
    "log as text": lambda book: Number(scale=1, log="no"),
    "rarity as text": lambda book: Set(rarity="no"),
    "likeness of 2": lambda book: Category(table={"a": {"b": 2}}),
    "class for a type": lambda book: Schema({"a": Category}),
    "base for a type": lambda book: Schema({"a": Feature()}),
    "reserved name": lambda book: Schema({"problem": Text()}),
    "long id": lambda book: Case(id="a" * (limits.NAME_CHARS + 1), problem="p"),
    "long problem": lambda book: Case(problem="a" * (limits.TEXT_CHARS + 1)),
    "deep solution": lambda book: Case(problem="p", solution=nested(limits.NESTING + 1)),
    "large case": lambda book: book.retain(Case(problem="p", solution="a" * limits.CASE_BYTES)),
    "many features": lambda book: Case(features={str(place): 1 for place in range(limits.FEATURES + 1)}),
    "long vector": lambda book: Vector(dimensions=limits.VECTOR_LENGTH + 1),
    "large k": lambda book: book.retrieve("p", k=limits.K + 1),
    "k of 0": lambda book: book.retrieve("p", k=0),
    "long filter": lambda book: book.retrieve(where={"trade": {"in": ["a"] * (limits.FILTER_VALUES + 1)}}),
}


@pytest.mark.parametrize("what", REFUSED)
def test_what_is_wrong_or_past_a_limit_is_refused(book, what):
    with pytest.raises(CaseloreError):
        REFUSED[what](book)


@pytest.mark.parametrize("make", [np.float64, np.float32, Decimal])
def test_settings_may_be_any_kind_of_number(lore, make):
    def schema(half):
        features = {"a": Number(weight=half, scale=half, log=True, unit=half), "b": Date(scale=half)}
        return Schema(features, prior=half, learning_rate=half)

    book = lore.casebook("jobs", schema(make(0.5)))
    book.retain(Case(features={"a": make(2)}), [Outcome(success=make(1))])
    assert book.schema == schema(0.5)
    assert book.retrieve(features={"a": 2}).matches[0].confidence == 0.75


def test_a_schema_survives_as_json():
    assert Schema.from_dict(SCHEMA.to_dict()) == SCHEMA


NAMES = st.sampled_from(
    [*SCHEMA.features, "id", "created_at", "status", "confidence", "meta.x", "in", "any", "lt", "ne", "type", "action"]
)
ODD = [
    *(10**5000, 2**64, "\ud800", "\0", "", "2026-03-01", "0001-01-01T00:00+23:00", b"x", 1j, object(), Category),
    *(datetime.max, timedelta(1), Decimal("sNaN"), Decimal("1e999"), frozenset([1, "a"]), range(2), Category()),  # noqa: DTZ901
    *(np.array(1), np.zeros((2, 2)), np.array(["a", "b"]), np.datetime64("NaT", "s"), np.timedelta64(1, "D"), np.True_),
]
# By place, because Hypothesis cannot print some of them.
ODDITIES = st.integers(0, len(ODD) - 1).map(lambda place: ODD[place])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | NAMES | ODDITIES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES | st.integers() | st.none(), inner, max_size=2),
    max_leaves=5,
)


def calls(book):
    """Each puts one value in one place of a call that is otherwise right."""

    def each(call, names, **right):
        return [lambda junk, name=name: call(**right | {name: junk}) for name in names.split()]

    def open_with(feature):
        return Schema.from_dict(Schema({"a": feature}).to_dict())

    fields = "id problem features solution plan meta created_at"
    logs = "outcomes feedback citations status revision caselore"
    names = [*SCHEMA.features, "id", "created_at", "status", "confidence", "meta.x"]
    return [
        *each(Case, fields, problem="p"),
        *each(lambda **record: book.retain_many([record]), f"{fields} {logs}", problem="p"),
        *each(lambda **features: book.retain({"features": features}), " ".join(SCHEMA.features)),
        *each(lambda **features: book.retrieve(features=features), " ".join(SCHEMA.features)),
        *each(Outcome, "success agent results note key at"),
        *each(Step, "action agent success params", action="a"),
        *each(Schema, "features problem prior learning_rate"),
        *each(lambda **chosen: open_with(Number(**chosen)), "weight scale curve log unit quantiles"),
        *each(lambda **chosen: open_with(Date(**chosen)), "scale curve"),
        *each(lambda **chosen: open_with(Category(**chosen)), "table"),
        *each(lambda **chosen: open_with(Set(**chosen)), "rarity"),
        *each(lambda **chosen: open_with(Vector(**chosen)), "dimensions"),
        *each(book.retrieve, "problem features where as_of like k min_similarity"),
        *each(lambda **where: book.retrieve(where=where), " ".join(names)),
        *each(
            lambda **where: book.retrieve(where={name: {"lt": junk} for name, junk in where.items()}), " ".join(names)
        ),
        *each(lambda **where: list(book.scan(where)), " ".join(names)),
        Schema.from_dict,
        Schema.infer,
        lambda junk: Schema.infer([{"features": {"a": junk}}] * 12),
    ]


def only_caselore_errors(*junk):
    with caselore.open(":memory:") as lore:
        book = lore.casebook("jobs", SCHEMA)
        for call in calls(book):
            for each in junk:
                try:
                    call(each)
                except CaseloreError as error:
                    str(error).encode()
        assert len(book.retrieve("p", k=limits.K).matches) == sum(entry.status == "active" for entry in book.scan())


@pytest.mark.parametrize("place", range(len(ODD)))
def test_odd_values_raise_only_caselore_errors(place):
    odd = ODD[place]
    only_caselore_errors(
        odd, [odd], {"a": odd}, *([] if isinstance(odd, np.ndarray | Decimal | Feature) else [{odd: 1}])
    )


@settings(max_examples=40)
@given(st.data())
def test_junk_raises_only_caselore_errors(data):
    only_caselore_errors(*data.draw(st.lists(JUNK, min_size=2, max_size=2).map(iter)))
