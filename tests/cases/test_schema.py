import random

import pytest

from caselore import Case, CaseloreError, Category, Date, Number, Schema, Set, Text, Vector


def inferred(column, name="x"):
    return Schema.infer({"features": {name: value}} for value in column).features[name]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ([1, 2.5, None], Number),
        ([True, False], Category),
        (["roof", "tile"], Category),
        (["01234", 5], Category),
        (["2026-03-01", "2026-03-02T09:00:00Z"], Date),
        ([["a"], []], Set),
        ([[1, 2], [3, 4]], Set),
        ([[0.1, 2], [3, 4]], Vector),
        (["Leak under the sink", "The roof is cracked"], Text),
        (["厨房水槽下面漏水了", "屋顶瓦片破裂需要更换"], Text),
    ],
)
def test_the_type_follows_the_values(column, kind):
    assert type(inferred(column)) is kind


def test_skewed_numbers_are_compared_in_log_space():
    chance = random.Random(0)
    assert inferred([chance.lognormvariate(5, 2) for _ in range(300)]).log
    assert not inferred([chance.uniform(0, 100) for _ in range(300)]).log


def test_a_useless_feature_is_kept_with_no_weight():
    assert inferred(["same"] * 20).weight == 0
    assert inferred([f"ref{place}" for place in range(20)]).weight == 0
    assert inferred(range(20), "job_id").weight == 0
    assert inferred(range(20), "rooms").weight == 1


@pytest.mark.parametrize("count", range(1, 10))
def test_one_repeated_date_gets_the_default_scale(count):
    assert inferred([f"2026-03-01T09:17:3{count}Z"] * count).scale == Date().scale


def test_an_inferred_schema_takes_the_records_it_came_from(memory):
    cases = [Case(id=str(place), features={"n": place % 7, "tags": [place % 3]}) for place in range(2500)]
    cases.append(Case(id="last", features={"late": "x"}))
    book = memory.casebook("jobs", Schema.infer(cases))
    assert book.retain_many(cases) == len(cases)
    assert Schema.infer(book.export()) == book.schema


@pytest.mark.parametrize("column", [[{"a": 1}], [["a"], "b"], [1, float("nan")]])
def test_values_that_fit_no_type_are_an_error_that_names_the_feature(column):
    with pytest.raises(CaseloreError, match='"odd"'):
        inferred(column, "odd")
