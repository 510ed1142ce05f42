import math
import random

import pytest

from caselore import (
    Case,
    Category,
    Graph,
    InputError,
    Location,
    Ordinal,
    Schema,
    Sequence,
    Series,
    Set,
    Taxonomy,
    Vector,
    files,
)
from caselore.cases.parser import Parser


def textbook_warping(one, other):
    table = {(-1, -1): 0}
    for i, a in enumerate(one):
        for j, b in enumerate(other):
            table[i, j] = abs(a - b) + min(
                table.get(cell, math.inf) for cell in [(i - 1, j), (i, j - 1), (i - 1, j - 1)]
            )
    return table[len(one) - 1, len(other) - 1] / max(len(one), len(other))


def test_warping_equals_the_textbook_recurrence():
    chance = random.Random(0)
    for _ in range(200):
        one, other = ([chance.uniform(-5, 5) for _ in range(chance.randint(1, 9))] for _ in range(2))
        assert Series().distance(one, other) == pytest.approx(textbook_warping(one, other))


@pytest.mark.parametrize(
    ("one", "other", "kilometres"),
    [
        ([0, 0], [0, 90], 10_008),
        ([0, 179.5], [0, -179.5], 111),
        ([90, 0], [90, 120], 0),
        ([52.52, 13.4], [6.52, 3.38], 5_196),
    ],
)
def test_distance_is_along_a_great_circle(one, other, kilometres):
    assert Location().distance(one, other) == pytest.approx(kilometres, rel=0.002, abs=0.5)
    assert Location(lon_first=True).distance(one[::-1], other[::-1]) == Location().distance(one, other)


def test_graphs_are_compared_by_labels_and_structure_but_not_by_ids():
    graph = {"nodes": {"1": "C", "2": "O", "3": "H"}, "edges": [[1, 2, "double"], [1, 3]]}
    links = [{"source": "z", "target": "x"}, {"source": "z", "target": "y", "label": "double"}]
    renamed = {"nodes": [{"id": id, "label": label} for id, label in zip("xyz", "HOC", strict=True)], "links": links}
    single, turned = graph | {"edges": [[1, 2, "single"], [1, 3]]}, graph | {"edges": [[2, 1, "double"], [3, 1]]}
    assert Graph().similarity(graph, renamed) == Graph(directed=False).similarity(graph, turned) == 1
    # Of nine patterns, the three labels are shared, and the H with its neighbour.
    assert Graph().similarity(graph, single) == pytest.approx(4 / 9)
    assert Graph().similarity(graph, turned) == pytest.approx(3 / 9)


TABLE = """id,priority,kind,site,load,flow
a,Low,Hardware > Printer > Toner,"52.52, 13.40",1 1 5 1,fetch > build > test
b,high,Hardware > Printer > Paper,52.39°N 13.06°E,1 5 5 1,fetch > build > ship
c,Medium,Software > Mail,POINT(3.38 6.52),9 8 7,"{""edges"": [[""x"", ""y""]]}"
"""
TYPES = {"priority": "ordinal", "kind": "taxonomy", "site": "location", "load": "series", "flow": "graph"}


@pytest.mark.parametrize(
    ("name", "typed", "ranking"),
    [
        ("priority", "HIGH", "bca"),
        ("kind", "hardware > printer > paper", "bac"),
        ("kind", "software", "cab"),
        ("site", "6.5, 3.4", "cba"),
        ("load", "9, 9, 8, 7", "cba"),
        ("flow", "fetch -> build -> ship", "bac"),
    ],
)
def test_each_type_is_read_from_a_table_and_typed_text_and_survives_an_export(memory, tmp_path, name, typed, ranking):
    (path := tmp_path / "tickets.csv").write_text(TABLE)
    source = files.read(path, types=TYPES)
    book = memory.casebook("tickets", source.schema)
    book.retain_many(source)
    value = Parser(book).value(name, typed)
    matches = book.retrieve(features={name: value}).matches
    assert "".join(match.case.id for match in matches) == ranking
    for match in matches:
        expected = book.schema.features[name].similarity(value, match.case.features[name])
        assert match.breakdown[name].similarity == pytest.approx(expected)
    files.write(book.export(), tmp_path / "out.csv")
    again = files.read(tmp_path / "out.csv", known=Schema.from_dict(book.schema.to_dict()))
    assert [case["features"] for case in again] == [case["features"] for case in source]


def test_an_ordinal_is_filtered_and_sorted_in_its_order_and_keeps_its_levels(memory):
    book = memory.casebook("jobs", Schema({"size": Ordinal(levels=["S", "M", "L"])}))
    book.retain_many(Case(id=size, features={"size": size}) for size in "LSM")
    assert [entry.case.id for entry in book.scan({"size": {"gte": "M"}}, "size")] == ["M", "L"]
    assert [match.case.id for match in book.retrieve(features={"size": "L"}, where={"size": {"lt": "L"}}).matches] == [
        "M",
        "S",
    ]
    with pytest.raises(InputError, match='"XL" is not one of its levels'):
        book.retain(Case(features={"size": "XL"}))
    with pytest.raises(InputError, match='level "L"'):
        memory.casebook("jobs", Schema({"size": Ordinal(levels=["S", "M"])}))


@pytest.mark.parametrize(
    ("feature", "value", "cause"),
    [
        (Ordinal(), "low", "needs its levels"),
        (Taxonomy(tree={"car": ["estate"]}), "estat", 'Did you mean "estate"'),
        (Taxonomy(), "/", "from 1 to 32 labels"),
        (Location(), [120, 30], "latitude within"),
        (Series(), [], "one or more numbers"),
        (Series(), [1] * 2001, "limit is 2,000"),
        (Graph(), {"nodes": ["a"], "edges": [["a", "b"]]}, '"b", which is not among the nodes'),
        (Graph(), {}, "at least one node"),
    ],
)
def test_a_value_that_is_not_of_the_type_is_refused_with_the_cause(feature, value, cause):
    with pytest.raises(InputError, match=cause):
        feature.check(value)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("site", [[52.52, 13.405], [6.52, 3.38]], Location),
        ("coordinates", [[139.7, 35.7], [13.4, 52.5]], Location),
        ("embedding", [[2.25, 0.75], [0.5, 0.25]], Vector),
        ("point", [[0.25, 0.75], [0.5, 0.25]], Vector),
        ("rgb", [[255, 0, 0], [1, 2, 3]], Vector),
        ("visits", [[1, 2, 3], [4, 4, 0]], Series),
        ("readings", [[1, 2, 3], [4, 5, 6]], Series),
        ("weights", [[1.5, 2.5], [1.5]], Series),
        ("floors", [[1, 2, 3], [4]], Set),
        ("part_ids", [[1, 1, 3], [4]], Set),
        ("visit_order", [[3, 1, 2], [1, 2, 3]], Sequence),
        ("flow", [{"nodes": ["a"], "edges": []}], Graph),
        ("priority", ["low", "high"], Category),
    ],
)
def test_flat_records_are_inferred_by_what_their_lists_mean(name, values, expected):
    schema = Schema.infer({"id": "a", name: value, "request": {"ms": 1.5}} for value in values)
    assert list(schema.features) == [name, "request.ms"]
    assert type(schema.features[name]) is expected


@pytest.mark.parametrize("name", ["lonlat", "lng_lat", "LongLat", "geometry.coordinates"])
def test_a_name_that_puts_the_longitude_first_is_believed(name):
    places = [[13.405, 52.52], [13.065, 52.391]]
    feature = Schema.infer({"features": {name: place}} for place in places).features[name]
    assert round(feature.distance(*places)) == 27


def test_an_undirected_networkx_graph_matches_itself_whichever_way_its_edges_are_written():
    def graph(source, target):
        return {"directed": False, "nodes": [{"id": "a"}, {"id": "b"}], "edges": [{"source": source, "target": target}]}

    assert Graph().similarity(graph("a", "b"), graph("b", "a")) == 1
