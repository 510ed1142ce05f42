import random
from datetime import UTC, datetime

import pytest

import caselore
from caselore import Case, CaseloreError, Category, Date, Feature, Number, Schema, Set, Text, Vector


class Anything(Feature, kind="anything"):
    pass


class Labelled(Set, kind="labelled"):
    pass


SCALARS = ["a", "b", "", "1", 1, 1.0, 2.5, 0, True, False, "\0null", 2**63 + 1]
LISTS = [[], ["a"], ["b", "a"], ["a", "b", "a"], [1], [1.0], [True], ["a", 1]]
TIMES = ["2026-03-01T01:00+02:00", "2026-02-28T23:00Z", "2026-02-28T23:30Z", "2026-02-28T23:30:00.000001", "1960-01-01"]
JSON = [*SCALARS, *LISTS, {"x": 1}, {"x": 1.0}, [[1]], [None]]
FEATURES = {
    "category": (Category(), SCALARS),
    "number": (Number(), [0, -0.0, 1, 1.0, -2.5, 1e100, 2**63 + 1]),
    "date": (Date(), TIMES),
    "set": (Set(), LISTS),
    "own set": (Labelled(), LISTS),
    "text": (Text(), ["a", "A", "a b", "", " "]),
    "own": (Anything(), JSON),
}
OPERANDS = {name: held for name, (_, held) in FEATURES.items()} | {
    "meta.x": JSON,
    "meta.unseen": ["a"],
    "id": ["1", 2, "30", "nobody"],
    "created_at": TIMES,
    "status": ["active", "retired"],
    "confidence": [0.5, 0.6, 0.4],
    "usefulness": [0.5, 0.6],
    "outcome_count": [0, 1],
    "feedback_count": [0, 1],
}


@pytest.fixture(scope="module")
def mixed():
    chance = random.Random(0)
    with caselore.open(":memory:") as lore:
        book = lore.casebook("mixed", Schema({name: feature for name, (feature, _) in FEATURES.items()}))
        for place in [*range(40), *range(5)]:
            features = {name: chance.choice([*held, None]) for name, (_, held) in FEATURES.items()}
            meta = {"x": [*JSON, None][place % 25], "xx": "a"}
            book.retain(Case(id=str(place), problem="p", features=features, meta=meta, created_at=chance.choice(TIMES)))
            book.retrieve("p")
        for place in range(10):
            book.record_outcome(str(place), place % 2 == 0)
            book.record_feedback(str(place + 5), True)
        book.retire("39", "stale")
        book.erase("38")
        yield book


def found(book, where, **options):
    return {match.case.id for match in book.retrieve(where=where, k=100, track=False, **options).matches}


def scanned(book, where):
    return {entry.case.id for entry in book.scan(where) if entry.status == "active"}


def answer(ask, *arguments, **options):
    try:
        return ask(*arguments, **options)
    except CaseloreError as error:
        return str(error)


@pytest.mark.parametrize("name", OPERANDS)
def test_retrieve_and_scan_agree_on_every_operator(mixed, name):
    operands = [*OPERANDS[name], None]
    lists = [[], operands[:2], operands[-2:], ["a", "b"], *([each] for each in operands)]
    tests = [{operator: each} for operator in ("eq", "ne", "lt", "lte", "gt", "gte") for each in operands]
    tests += [{operator: each} for operator in ("in", "any", "all") for each in lists]
    for place, test in enumerate(tests):
        as_of = None if place % 5 else datetime.now(UTC).replace(year=9000)
        assert answer(found, mixed, {name: test}, as_of=as_of) == answer(scanned, mixed, {name: test}), test


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"label": True}, "a"),
        ({"label": 1}, "b"),
        ({"label": 1.0}, "b"),
        ({"label": "1"}, "c"),
        ({"label": None}, "d"),
        ({"label": {"ne": 1}}, "acd"),
        ({"label": {"in": [True, "1"]}}, "ac"),
        ({"label": {"gte": 0}}, "b"),
        ({"size": {"gt": 1, "lte": 3}}, "bc"),
        ({"size": {"lt": 3}, "label": 1}, "b"),
        ({"tags": {"any": ["x", "y"]}}, "ab"),
        ({"tags": {"all": ["x", "y"]}}, "a"),
        ({"tags": ["y", "x"]}, "a"),
        ({"tags": []}, "c"),
        ({"meta.pair": [1.0, {"n": 2}]}, "a"),
        ({"meta.unseen": "x"}, ""),
        ({"day": {"lt": "2026-02-28T23:30Z"}}, "a"),
        ({"day": "2026-02-28T23:00Z"}, "a"),
        ({"created_at": {"lt": "2026-02-28T23:30Z"}}, "a"),
    ],
    ids=str,
)
def test_a_filter_means_what_it_says(memory, where, expected):
    book = memory.casebook("b", Schema({"label": Category(), "size": Number(), "tags": Set(), "day": Date()}))
    early, late = "2026-03-01T01:00+02:00", "2026-02-28T23:30Z"
    rows = {"a": (True, 1, ["x", "y"], early), "b": (1, 2, ["x"], late), "c": ("1", 3, [], late), "d": [None] * 4}
    for case_id, row in rows.items():
        features, meta = dict(zip(book.schema.features, row, strict=True)), {"pair": [row[1], {"n": 2.0}]}
        book.retain(Case(id=case_id, problem="p", features=features, meta=meta, created_at=row[3] or late))
    assert found(book, where) == scanned(book, where) == set(expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"trad": "roof"}, 'Did you mean "trade"'),
        ({"confidense": 1}, 'Did you mean "confidence"'),
        ({"rooms": {"gte_": 1}}, 'Did you mean "gte"'),
        ({"rooms": {}}, "rooms"),
        ({"rooms": "two"}, "number"),
        ({"rooms": True}, "number"),
        ({"rooms": float("nan")}, "finite"),
        ({"trade": {"in": "roof"}}, "list"),
        ({"tags": "urgent"}, "any"),
        ({"shape": [1, 0]}, "vector"),
        ({"status": "retird"}, 'Did you mean "retired"'),
    ],
    ids=str,
)
def test_a_wrong_filter_is_an_error_and_never_an_unfiltered_result(memory, where, message):
    book = memory.casebook("b", Schema({"trade": Category(), "rooms": Number(), "tags": Set(), "shape": Vector()}))
    for ask in (found, scanned):
        with pytest.raises(CaseloreError, match=message):
            ask(book, where)


def test_filters_apply_before_the_cut(memory):
    book = memory.casebook("b", Schema())
    book.retain_many(Case(id=f"a{place}", problem="leaking pipe", meta={"repo": "A"}) for place in range(1000))
    book.retain_many(Case(id=f"b{place}", problem="broken tile", meta={"repo": "B"}) for place in range(3))
    matches = book.retrieve("leaking pipe", where={"meta.repo": "B"}, k=5).matches
    assert {match.case.id for match in matches} == {"b0", "b1", "b2"}


def test_a_filter_on_confidence_as_of_a_time_uses_the_confidence_then(memory):
    book = memory.casebook("b", Schema())
    book.retain(Case(id="a", problem="p", created_at="2020-01-01"))
    book.record_outcome("a", True, at="2020-03-01")
    assert found(book, {"confidence": {"gt": 0.5}}) == {"a"}
    assert found(book, {"confidence": {"gt": 0.5}}, as_of="2020-02-01") == set()
