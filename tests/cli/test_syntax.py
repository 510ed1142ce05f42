from pathlib import Path

import pytest

import caselore


def test_number_may_carry_its_unit_but_no_other(flats):
    assert flats.json("retrieve 'area=28 m2'")["matches"][0]["case"]["features"]["area"] == 28
    assert len(flats.ids("-w 'area<8m2'")) == 2
    assert "stored in m2" in flats("retrieve 'area=28 ft2'", code=1)
    Path("flats.csv").write_text(Path("flats.csv").read_text().replace("m2", "ft2"))
    assert "stored in m2" in flats("import flats.csv", code=1)


def test_misspelled_result_is_refused(jobs):
    assert 'Did you mean "cost"?' in jobs("record-outcome j01 --result cots=90", code=1)
    entry = jobs.json("record-outcome j01 --result COST=90 --result result.cots=2 --result visits=1")
    assert entry["outcomes"][-1]["results"] == {"cost": 90, "cots": 2, "visits": 1}


@pytest.mark.parametrize("line", ["retrieve cost=90", "scan -w 'Cost>90'", "retain Leak cost=9"])
def test_result_is_not_a_feature(jobs, line):
    assert '"cost" is a result' in jobs(line, code=1)


def test_names_and_categories_find_their_stored_spelling(jobs):
    query = jobs.json("retrieve TRADE=Plumbing 'Area M2=14' tags=Leak,URGENT")["query"]
    assert query["features"] == {"trade": "plumbing", "area_m2": 14, "tags": ["leak", "urgent"]}


@pytest.mark.parametrize("words", ["trad=plumbing", "--where trad=plumbing"])
def test_misspelt_feature_suggests_the_nearest(jobs, words):
    assert 'Did you mean "trade"?' in jobs(f"retrieve leak {words}", code=1)


@pytest.mark.parametrize("text", ["don't", "C++", "a/b", '"unbalanced', "NOT", "*", "fails when x=1", "漏水"])
def test_any_text_is_a_problem(jobs, text):
    assert jobs.json("retrieve", text)["query"]["problem"] == text


def test_problem_that_looks_like_a_feature_can_be_passed(jobs):
    assert jobs.json("retrieve problem=rooms=2")["query"]["problem"] == "rooms=2"


@pytest.mark.parametrize(
    ("typed", "where"),
    [
        (["rooms>=2", "rooms < 4"], {"rooms": {"gte": 2, "lt": 4}}),
        (["Trade=Plumbing|carpentry"], {"trade": {"in": ["plumbing", "carpentry"]}}),
        (["trade!=plumbing"], {"trade": {"ne": "plumbing"}}),
        (["tags=leak", "tags=urgent"], {"tags": {"all": ["leak", "urgent"]}}),
        (["tags=leak|floor"], {"tags": {"any": ["leak", "floor"]}}),
        (["created_at<2025-01-15T01:00+02:00"], {"id": "j01"}),
        (["confidence<0.5"], {"confidence": {"lt": 0.5}}),
        (['{"rooms": 1}'], {"rooms": 1}),
    ],
)
def test_typed_filters_equal_the_librarys(jobs, typed, where):
    with caselore.open("lore.db") as lore:
        expected = [entry.case.id for entry in lore.casebook("jobs").scan(where=where)]
    assert expected
    assert jobs.ids("", *(f"--where={each}" for each in typed)) == expected


@pytest.mark.parametrize(
    ("test", "code"), [("rooms", 2), ("rooms=>2", 2), ("{oops", 2), ('{"rooms": {"gtee": 1}}', 1), ("rooms>x", 1)]
)
def test_bad_filter_is_an_error(jobs, test, code):
    jobs("retrieve leak --where", test, code=code)


def test_filter_applies_before_the_cut(jobs):
    jobs("retain 'Nothing alike' --id far --meta region=north --meta floor=3")
    found = jobs.json("retrieve leak -w meta.region=North -w meta.floor=3")["matches"]
    assert [match["case"]["id"] for match in found] == ["far"]
    assert "No case matches" in jobs("calibrate leak -w meta.region=south")


@pytest.mark.parametrize(
    "line",
    ["record-outcome j01 1.5", "record-outcome nope yes", "retrieve rooms=inf", "import jobs.csv --weight rooms=-1"],
)
def test_bad_value_is_refused(jobs, line):
    jobs(line, code=1)


@pytest.fixture
def zones(cli):
    """The number 2 and the label "North" first occur after 2,000 cases."""
    with caselore.open("lore.db") as lore:
        book = lore.casebook("jobs", caselore.Schema({"zone": caselore.Category()}))
        book.retain_many({"id": str(n), "features": {"zone": 1}} for n in range(2000))
        book.retain_many({"id": str(zone).upper() + "!", "features": {"zone": zone}} for zone in (2, "North"))
    return cli


def test_value_first_seen_late_is_found_even_once_its_cases_are_retired(zones):
    assert zones.json("retrieve zone=north")["query"]["features"] == {"zone": "North"}
    assert zones.ids("-w zone=2") == ["2!"]
    zones("retire 2!")
    assert zones.ids("-w zone=2") == ["2!"]
