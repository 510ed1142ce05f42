"""The store contract: outcomes, feedback, citations and retrievals, and the export that carries them."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import reduce

import pytest

import caselore
from caselore import InputError, NotFoundError, Schema


def drifted(observed, prior=0.5, rate=0.2):
    return pytest.approx(reduce(lambda old, new: old + rate * (new - old), observed, prior))


def exported(book, case_id="a"):
    return next(record for record in book.export() if record.get("id") == case_id)


def at_time(book, time):
    return book.retrieve("leak", as_of=time, where={"id": "a"}).matches[0]


def test_a_retried_outcome_counts_once_and_an_unkeyed_one_each_time(book):
    assert book.record_outcome("a", True, key="k") == book.record_outcome("a", True, key="k")
    book.record_outcome("a", True)
    assert book.record_outcome("a", True).outcome_count == 3


def test_an_outcome_can_be_judged_later_and_then_corrected(book):
    entry = book.record_outcome("a", key="k")
    assert (len(entry.outcomes), entry.outcome_count, entry.confidence) == (1, 0, 0.5)
    assert book.record_outcome("a", True, key="k").confidence == drifted([1])
    entry = book.record_outcome("a", False, key="k")
    assert (len(entry.outcomes), entry.outcome_count, entry.confidence) == (1, 1, drifted([0]))


def test_correcting_a_cost_does_not_move_the_confidence(book):
    book.record_outcome("a", False, key="first", results={"cost": 1})
    before = book.record_outcome("a", True)
    after = book.record_outcome("a", False, key="first", results={"cost": 2})
    assert (after.confidence, after.outcomes[0].at) == (before.confidence, before.outcomes[0].at)


def test_a_corrected_file_gives_what_a_first_import_of_it_would(book):
    for cost in (1, 2):
        book.retain({"id": "c", "problem": "x"}, [{"success": False, "results": {"cost": cost}}, {"success": True}])
    entry = book.get("c")
    assert [(outcome.key, outcome.results) for outcome in entry.outcomes] == [("0", {"cost": 2}), ("1", {})]
    assert {outcome.at for outcome in entry.outcomes} == {entry.case.created_at}
    assert entry.confidence == drifted([0, 1])


def test_a_retracted_key_stops_counting_until_it_is_recorded_again(book):
    book.record_outcome("a", True, key="o")
    book.record_feedback("a", True, key="f")
    for key in "oof":
        entry = book.retract("a", key)
    assert (entry.outcomes, entry.outcome_count, entry.feedback_count) == ((), 0, 0)
    assert (entry.confidence, entry.usefulness) == (0.5, 0.5)
    assert book.record_outcome("a", True, key="o").outcome_count == 1
    with pytest.raises(NotFoundError):
        book.retract("a", "never")


@pytest.mark.parametrize(
    ("method", "argument"), [("record_outcome", True), ("record_feedback", True), ("retract", "k"), ("cite", "work")]
)
def test_an_unknown_case_is_an_error(book, method, argument):
    with pytest.raises(NotFoundError, match="nobody"):
        getattr(book, method)("nobody", argument)


@pytest.mark.parametrize("count", [5, 300])
def test_confidence_follows_the_order_of_events_under_any_prior(book, lore, count):
    start, observed = datetime(2021, 1, 1, tzinfo=UTC), [day * 7 % 10 / 10 for day in range(count)]
    late = [{"success": value, "at": start + timedelta(day)} for day, value in enumerate(observed)][::-1]
    book.retain({"id": "c", "problem": "Gutter"}, late[:-1])
    assert book.record_outcome("c", **late[-1]).confidence == drifted(observed)
    assert book.retract("c", "0").confidence == drifted(observed[:-1])
    book.retrieve("gutter")
    lore.casebook("jobs", Schema(prior=0.9, learning_rate=0.01))
    (match,) = book.retrieve("gutter", k=1).matches
    assert (match.confidence, match.outcome_count) == (drifted(observed[:-1], 0.9, 0.01), count - 1)
    assert len(book.retrieve("gutter", where={"usefulness": 0.9}).matches) == 3


def test_feedback_moves_usefulness_and_never_confidence_or_estimates(book):
    before = book.record_outcome("a", False, results={"cost": 10})
    estimate = book.calibrate("leak")
    for _ in range(5):
        after = book.record_feedback("a", True)
    assert (after.confidence, after.usefulness, after.feedback_count) == (before.confidence, drifted([1] * 5), 5)
    again = book.calibrate("leak")
    assert (again.stats, again.success_rate) == (estimate.stats, estimate.success_rate)


def test_feedback_takes_its_context_and_revision_from_a_retrieval_not_yet_flushed(book):
    retrieval = book.retrieve("dripping sink")
    book.retain({"id": "a", "problem": "Changed"})
    book.record_feedback("a", True, retrieval=retrieval.id)
    (feedback,) = exported(book)["feedback"]
    assert (feedback["context"], feedback["revision"]) == ("dripping sink", 1)


def test_feedback_may_name_a_retrieval_that_another_process_has_not_flushed(book, location, spawn):
    code = """
        caselore.retain.log_buffer._DELAY = 600
        print(book.retrieve("dripping sink").id)
        input()
    """
    reader = spawn(location, code)
    retrieval = reader.stdout.readline().strip()
    book.retain({"id": "a", "problem": "Changed"})
    for helped in (False, True):
        book.record_feedback("a", helped, retrieval=retrieval, key="k")
    meanwhile = book.retrieve("changed")
    reader.communicate("\n")
    (feedback,) = exported(book)["feedback"]
    assert (feedback["context"], feedback["revision"]) == ("dripping sink", 1)
    assert book.explain(meanwhile.id) == meanwhile


def test_a_citation_is_recorded_once_and_all_or_none(book):
    assert (book.cite("a", "api#12", by="ann"), book.cite(["a", "b", "b"], "api#12")) == (1, 1)
    with pytest.raises(NotFoundError):
        book.cite(["a", "nobody"], "api#13")
    assert [(each["source"], each["by"]) for each in exported(book)["citations"]] == [("api#12", "ann")]


def test_as_of_gives_the_logs_as_they_were(book):
    book.record_outcome("a", True, key="k", at="2021-01-01")
    book.record_feedback("a", True, at="2022-01-01")
    book.record_outcome("a", False, key="k", at="2021-01-01")
    corrected = datetime.now(UTC)
    book.retract("a", "k")
    retracted = datetime.now(UTC)
    book.record_outcome("a", True, key="k", at="2021-01-01")
    past = [at_time(book, time) for time in ("2020-06-01", "2021-06-01", corrected, retracted)]
    assert [[outcome.success for outcome in match.outcomes] for match in past] == [[], [True], [False], []]
    assert [match.confidence for match in past] == pytest.approx([0.5, 0.6, 0.4, 0.5])
    assert [match.feedback_count for match in past] == [0, 0, 1, 1]


@pytest.mark.parametrize("as_of", [None, "2022-01-01"])
def test_explain_shows_a_retrieval_as_it_was_decided(book, lore, location, as_of):
    book.record_outcome("a", True, key="k", at="2021-01-01")
    retrieval = book.retrieve("leak", {"rooms": 2, "trade": "x"}, as_of=as_of)
    book.retain({"id": "a", "problem": "Changed"})
    book.record_outcome("a", False, key="k")
    book.record_feedback("a", True, at="2021-01-01")
    book.retire("b")
    assert book.explain(retrieval.id) == retrieval
    lore.close()
    with caselore.open(location) as reopened:
        assert reopened.casebook("jobs").explain(retrieval.id) == retrieval


def test_explain_shows_an_erased_case_without_its_content(book):
    retrieval = book.retrieve(like="a"), book.retrieve(features={"rooms": 1})
    book.erase("a")
    book.retain({"id": "a", "problem": "Another"})
    about, showing = (book.explain(each.id) for each in retrieval)
    assert [match.status for match in showing.matches] == ["erased", "active"]
    assert "sink" not in json.dumps([about.to_dict(), showing.to_dict()])


def test_a_note_that_quotes_a_case_does_not_outlive_its_erasure(book):
    book.retain({"id": "c", "features": {"trade": "thatching"}})
    retrieval = book.retrieve(features={"trade": "thatchng"})
    assert "thatching" in retrieval.notes[0]
    book.erase("c")
    assert "thatching" not in json.dumps(book.explain(retrieval.id).to_dict())


def test_an_untracked_query_is_not_kept(book):
    with pytest.raises(NotFoundError):
        book.explain(book.retrieve("leak", track=False).id)


def test_neither_a_changed_result_nor_an_unstorable_query_spoils_the_log(book, lore, location):
    retrieval = book.retrieve(features={"rooms": 1})
    retrieval.query["features"]["rooms"] = object()
    with suppress(InputError):
        book.retrieve("leak", where={"meta.x": "\ud800"})
    lore.close()
    with caselore.open(location) as reopened:
        assert reopened.casebook("jobs").explain(retrieval.id).query == {"features": {"rooms": 1}}


@pytest.mark.parametrize("target", ["restored", "jobs"])
def test_an_export_restores_everything_and_a_second_import_changes_nothing(book, lore, target):
    lore.casebook("jobs", Schema(prior=0.3))
    book.retain({"id": "a", "problem": "Leak", "plan": ["quote"], "meta": {"m": 1}}, [{"success": 0}, {"success": 1}])
    book.record_outcome("a", 0.5, key="0", agent="acme", results={"cost": 3}, note="Late")
    retrieval = book.retrieve("dripping sink")
    for context in (None, "dripping sink", "Another"):
        book.record_feedback("a", True, retrieval=retrieval.id, context=context, source="api#1")
    book.cite(["a", "b"], "api#1", by="ann")
    book.supersede("b", "a", "Same job")
    book.state["cursor"] = 7
    records, restored = json.loads(json.dumps(list(book.export()))), lore.casebook(target)
    for _ in range(2):
        assert restored.retain_many(records) == 2
        assert list(restored.export()) == records
        assert list(restored.scan()) == list(book.scan())
        assert restored.retrieve("leak").matches == book.retrieve("leak").matches
