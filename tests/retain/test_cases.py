"""The store contract: cases, their status, the schema, scans and tenants."""

from datetime import UTC, datetime

import pytest

import caselore
from caselore import Case, Category, InputError, NotFoundError, Number, Schema, Step, StoreError


def found(book, **query):
    return [match.case.id for match in book.retrieve(features={"rooms": 1}, **query).matches]


def test_a_change_adds_a_revision_and_keeps_logs_status_and_creation_time(book):
    book.record_outcome("a", True)
    book.record_feedback("a", True)
    before = book.retire("a", "old")
    book.retain({"id": "a", "problem": "Burst pipe", "created_at": "2024-01-01"})
    after = book.get("a")
    assert (after.revision, after.case.problem, after.case.features, len(book)) == (2, "Burst pipe", {}, 2)
    assert (after.outcomes, after.feedback_count, after.status) == (before.outcomes, 1, "retired")
    assert after.case.created_at == before.case.created_at


def test_an_identical_case_adds_no_revision_whatever_the_order_of_its_keys(book):
    book.retain(Case(id="c", features={"rooms": 1, "trade": "x"}))
    book.retain(Case(id="c", features={"trade": "x", "rooms": 1}))
    assert book.get("c").revision == 1


def test_a_case_without_an_id_gets_one_from_its_content(book):
    assert book.retain(Case(problem="x")) == book.retain({"problem": "x"}) != book.retain(Case(problem="y"))


def test_identical_rows_stay_separate_cases_and_are_not_doubled(book):
    for _ in range(2):
        assert book.retain_many([{"problem": "Same"}] * 3) == 3
        assert len(book) == 5


@pytest.mark.parametrize("between", [0, 600])
def test_records_that_share_an_id_merge_and_importing_them_again_changes_nothing(book, between):
    records = [
        {"id": "c", "problem": "First", "outcomes": [{"success": False}, {"key": "k"}], "feedback": [{"helped": 1}]},
        *({"id": number, "problem": "Filler"} for number in range(between)),
        {"id": "c", "problem": "Last", "outcomes": [{"success": True}], "feedback": [{"helped": 0}]},
    ]
    book.retain_many(records)
    first = book.get("c")
    book.retain_many(records)
    assert book.get("c") == first
    assert (first.case.problem, first.feedback_count) == ("Last", 1)
    assert [(outcome.key, outcome.success) for outcome in first.outcomes] == [("0", True), ("k", None)]


@pytest.mark.parametrize(
    "bad",
    [
        {"features": {"trad": "x"}},
        {"features": {"rooms": float("nan")}},
        {"problem": "x", "outcomes": [{"success": 1.5}]},
        {"problem": "x", "outcomes": [{"results": {"rooms": 1}}]},
    ],
)
def test_one_bad_record_stores_none_of_them(book, bad):
    before = list(book.export())
    good = [{"id": number, "problem": "Fine", "outcomes": [{"results": {"cost": 1}}]} for number in range(600)]
    with pytest.raises(InputError):
        book.retain_many([{"id": "a", "problem": "Changed"}, *good, bad])
    assert (list(book.export()), book.results) == (before, ())


def test_a_source_that_fails_stores_nothing(book):
    def source():
        yield from ({"problem": f"Job {number}"} for number in range(600))
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        book.retain_many(source())
    assert len(book) == 2


@pytest.mark.parametrize(
    "value", [True, 1, 1.0, "1", 0.1 + 0.2, 2**63 + 1, -(10**30), "", "a\0b", "é😀", [], {"k": [None, False]}]
)
def test_values_come_back_equal_and_of_the_same_type(book, value):
    step = Step(action="do", params={"v": value})
    book.retain(Case(id="a", problem="x\0y", solution=value, meta={"v": value}, plan=[step]))
    book.state["v"] = value
    case = book.get("a").case
    assert case.problem == "x\0y"
    assert {repr(each) for each in (case.solution, case.meta["v"], case.plan[0].params["v"], book.state["v"])} == {
        repr(value)
    }


@pytest.mark.parametrize("tags", [[], ["a,b", 'say "hi"', "two\nlines"], [True, 1, "1"]])
def test_set_members_and_long_ids_come_back_equal(book, tags):
    book.retain(Case(id="9223372036854775809", features={"tags": tags}))
    assert repr(book.get("9223372036854775809").case.features["tags"]) == repr(tags)


def test_true_replacing_one_is_a_change(book):
    book.retain(Case(id="c", problem="x", solution=1))
    book.retain(Case(id="c", problem="x", solution=True))
    assert book.get("c").case.solution is True


def test_times_are_compared_as_instants(book):
    book.retain({"id": "late", "problem": "x", "created_at": "2026-02-28T23:30Z"})
    book.retain({"id": "early", "problem": "x", "created_at": "2026-03-01T01:00+02:00"})
    assert [entry.case.id for entry in book.scan(order_by="created_at")] == ["a", "b", "early", "late"]
    assert book.get("early").case.created_at == datetime(2026, 2, 28, 23, tzinfo=UTC)


def test_hiding_a_case_is_reversible_and_leaves_it_in_scans(book):
    assert book.retire("a", "stale").reason == "stale"
    assert (found(book), len(book), len(list(book.scan()))) == (["b"], 2, 2)
    book.reinstate("a")
    assert book.supersede("b", "a").superseded_by == "a"
    assert found(book) == ["a"]
    entry = book.reinstate("b")
    assert (entry.status, entry.superseded_by, entry.revision, found(book)) == ("active", None, 1, ["a", "b"])


def test_a_successor_must_exist_and_not_lead_back(book):
    book.supersede("a", "b")
    for new, error in [("a", InputError), ("b", InputError), ("nobody", NotFoundError)]:
        with pytest.raises(error):
            book.supersede("b", new)
    assert book.get("b").status == "active"


def test_as_of_gives_the_revision_and_status_of_that_time(book):
    first = datetime.now(UTC)
    book.retain({"id": "a", "problem": "Changed", "features": {"rooms": 1}})
    revised = datetime.now(UTC)
    book.retire("a")
    retired = datetime.now(UTC)
    book.reinstate("a")
    assert [found(book, as_of=time) for time in ("2019-01-01", "2020-01-01", retired)] == [[], ["a"], ["b"]]
    past = [book.retrieve(features={"rooms": 1}, as_of=time).matches[0] for time in (first, revised)]
    assert [(match.revision, match.case.problem) for match in past] == [(1, "Leak under the sink"), (2, "Changed")]


def test_an_erased_case_is_gone_from_the_past_too_and_its_id_starts_afresh(book):
    book.record_outcome("a", True)
    book.cite("a", "work")
    assert found(book) == ["a", "b"]
    book.erase("a")
    book.erase("a")
    assert ("a" in book, len(book), found(book), found(book, as_of="2021-01-01")) == (False, 1, ["b"], ["b"])
    book.retain({"id": "a", "problem": "New"})
    assert (book.get("a").revision, book.get("a").outcomes, book.cite("a", "work")) == (1, (), 1)


def test_erasing_an_unknown_case_erases_nothing(book):
    with pytest.raises(NotFoundError):
        book.erase(["a", "nobody"])
    assert len(book) == 2


def test_state_is_a_stored_mapping_of_one_casebook(book, lore, location):
    book.state.update(cursor=1, gone=None)
    book.state["cursor"] = {"page": 2}
    del book.state["gone"]
    with pytest.raises(KeyError):
        del book.state["gone"]
    with caselore.open(location) as other:
        assert dict(other.casebook("jobs").state) == {"cursor": {"page": 2}}
    assert lore.casebook("other").state.get("cursor") is None


def test_features_can_be_added_and_reweighted_but_not_retyped(book, lore, location):
    found(book)
    with caselore.open(location) as other:
        other.casebook("jobs", Schema({"rooms": Number(scale=2, weight=3), "town": Category()}))
    book.retain({"id": "c", "features": {"rooms": 1, "town": "Ely", "trade": "x"}})
    matches = book.retrieve(features={"rooms": 1, "town": "Ely"}).matches
    assert [match.similarity for match in matches[:2]] == pytest.approx([1, 0.75])
    with pytest.raises(InputError, match="rooms"):
        lore.casebook("jobs", Schema({"extra": Category(), "rooms": Category()}))
    assert "extra" not in book.schema.features


def test_a_feature_declared_during_an_import_wins_over_the_inferred_one(lore):
    def source():
        yield from ({"features": {"size": number}} for number in range(500))
        lore.casebook("new", Schema({"size": Number(scale=7, weight=3)}))

    lore.casebook("new").retain_many(source())
    assert lore.casebook("new").schema.features["size"] == Number(scale=7, weight=3)


def test_a_result_and_a_feature_cannot_share_a_name(book, lore):
    with pytest.raises(InputError, match="rooms"):
        book.record_outcome("a", results={"rooms": 2})
    book.record_outcome("a", results={"cost": 2})
    with pytest.raises(InputError, match="cost"):
        lore.casebook("jobs", Schema({"cost": Number()}))
    with pytest.raises(InputError, match="cost"):
        lore.casebook("new").retain({"features": {"cost": 1}}, [{"results": {"cost": 1}}])
    assert (len(book.get("a").outcomes), book.results) == (1, ("cost",))


def test_a_scan_gives_each_existing_case_once_while_others_are_written(lore):
    book = lore.casebook("many")
    book.retain_many({"id": number, "problem": "Old"} for number in range(2500))
    seen = []
    for place, entry in enumerate(book.scan()):
        seen.append(entry.case.id)
        if place % 100 == 0:
            book.retain_many([{"id": f"new{place}", "problem": "New"}, {"id": place, "problem": "Revised"}])
    assert seen == [str(number) for number in range(2500)]


def test_a_scan_filters_and_orders_with_missing_values_last(book):
    book.retain_many([{"id": "c", "problem": "x"}, {"id": "d", "features": {"rooms": 10}}])

    def ids(**options):
        return "".join(entry.case.id for entry in book.scan(**options))

    assert (ids(order_by="rooms"), ids(order_by="-rooms")) == ("abdc", "dbac")
    assert ids(where={"rooms": {"gt": 1}}, order_by="-id") == "db"
    for options in ({"order_by": "roms"}, {"where": {"roms": 1}}, {"where": {"rooms": {"gtt": 1}}}):
        with pytest.raises(InputError):
            book.scan(**options)


def test_tenants_see_only_their_own_cases_logs_and_text_statistics(location):
    tenants, answers = ["acme", "acme-2", "acme%", "ACME"], []
    for number, tenant in enumerate(tenants):
        with caselore.open(location, tenant=tenant) as lore:
            assert lore.casebooks() == []
            book = lore.casebook("jobs")
            book.retain({"id": "a", "problem": "Leak under the sink"}, [{"note": tenant}])
            book.retain_many([{"problem": "Leak"}] * (number * 5))
            book.record_feedback("a", True)
            book.state[tenant] = book.cite("a", "work")
            answers.append(book.retrieve("leak sink"))
    for number, tenant in enumerate(tenants):
        with caselore.open(location, tenant=tenant) as lore:
            book = lore.casebook("jobs")
            assert (len(book), dict(book.state), book.get("a").feedback_count) == (1 + number * 5, {tenant: 1}, 1)
            assert [outcome.note for outcome in book.get("a").outcomes] == [tenant]
            assert book.retrieve("leak sink").matches == answers[number].matches
            with pytest.raises(NotFoundError):
                book.explain(answers[number - 1].id)
            book.erase("a")


def test_a_closed_database_says_so(book, lore):
    lore.close()
    lore.close()
    for use in (lambda: len(book), lambda: found(book), lambda: book.retire("a"), lambda: lore.casebook("jobs")):
        with pytest.raises(StoreError, match="closed"):
            use()
