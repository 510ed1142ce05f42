import random

import pytest

import caselore
from caselore import InputError

NOTES = {
    "pool": "Connection pool timeout in tests: raise the pool size. Also covers slow migrations on startup",
    "dns": "Connection timeout in tests, caused by slow DNS lookups inside the container network on some hosts",
    "flyway": "Startup fails when the checksum of one of the applied migrations has changed since the last release",
    "css": "Sticky headers flicker in Safari",
}
TIMEOUT, MIGRATIONS = "connection pool timeout in tests", "slow migrations on startup"


def filled(lore):
    book = lore.casebook("notes")
    book.retain_many({"id": id, "problem": text} for id, text in NOTES.items())
    return book


@pytest.fixture
def book(lore):
    return filled(lore)


def scores(book, text, **options):
    return {match.case.id: match.score for match in book.retrieve(text, rank="usefulness", **options).matches}


def best(book, text, **options):
    return next(iter(scores(book, text, **options)))


def fail(book, id, times=3, **given):
    for _ in range(times):
        book.record_feedback(id, False, **given)


def test_a_failure_sinks_a_case_for_like_questions_and_not_for_others(book):
    plain = book.retrieve(TIMEOUT).matches[0]
    fail(book, "pool", context=TIMEOUT)
    assert (plain.case.id, best(book, TIMEOUT), best(book, MIGRATIONS)) == ("pool", "dns", "pool")
    assert book.retrieve(TIMEOUT).matches[0].score == plain.similarity


def test_help_raises_a_case_even_for_other_words(book):
    book.record_feedback("flyway", True, context="the service will not boot after my merge")
    assert best(book, "service will not boot after merge") == "flyway"


def test_a_retrievals_query_is_the_context(book):
    book.record_feedback("dns", True, retrieval=book.retrieve(TIMEOUT).id)
    assert (best(book, TIMEOUT), best(book, MIGRATIONS)) == ("dns", "pool")


def test_feedback_without_a_context_counts_for_every_question(book):
    before = [scores(book, text)["pool"] for text in (TIMEOUT, MIGRATIONS)]
    fail(book, "pool")
    assert all(scores(book, text)["pool"] < 0.7 * was for text, was in zip((TIMEOUT, MIGRATIONS), before, strict=True))


def test_a_new_case_is_not_starved_by_a_popular_one(book):
    for _ in range(50):
        book.record_feedback("pool", True, context=MIGRATIONS)
    book.retain({"id": "new", "problem": "Connection pool timeout in tests"})
    assert best(book, TIMEOUT) == "new"


def test_retracting_and_rewriting_lift_a_failure(book):
    fresh = scores(book, TIMEOUT)["pool"]
    book.record_feedback("pool", False, context=TIMEOUT, key="k")
    sunk = scores(book, TIMEOUT)["pool"]
    book.retain({"id": "pool", "problem": NOTES["pool"], "solution": "A better fix"})
    assert sunk < scores(book, TIMEOUT)["pool"] < fresh
    book.retract("pool", "k")
    assert scores(book, TIMEOUT)["pool"] == fresh


def test_meta_and_features_of_no_weight_are_no_rewrite(lore):
    book = lore.casebook("notes", caselore.Schema({"shelf": caselore.Category(weight=0), "os": caselore.Category()}))
    case = {"id": "pool", "problem": NOTES["pool"]}
    book.retain(case)
    book.record_feedback("pool", False, context=TIMEOUT)
    sunk = scores(book, TIMEOUT)
    book.retain(case | {"features": {"shelf": "b"}, "meta": {"author": "sam"}})
    assert scores(book, TIMEOUT) == sunk
    book.retain(case | {"features": {"os": "linux"}})
    assert scores(book, TIMEOUT)["pool"] > sunk["pool"]


def test_of_two_equal_cases_the_older_scores_less(book):
    book.retain({"id": "old", "problem": NOTES["css"], "created_at": "2019-01-01"})
    found = scores(book, NOTES["css"])
    assert 0.9 <= found["old"] < found["css"] == 1


def test_an_erased_cases_text_stops_steering_the_ranking(book):
    book.retain({"id": "secret", "problem": "zebra quartz"})
    book.record_feedback("css", True, context="zebra quartz")
    assert scores(book, "zebra quartz")["css"] > 0.8
    book.erase("secret")
    assert scores(book, "zebra quartz")["css"] == scores(book, "anything else")["css"]


def test_a_reopened_casebook_ranks_the_same(location):
    with caselore.open(location) as lore:
        fail(book := filled(lore), "pool", context=TIMEOUT)
        before = scores(book, TIMEOUT)
    with caselore.open(location) as lore:
        assert scores(lore.casebook("notes"), TIMEOUT) == before


@pytest.mark.parametrize("seed", range(5))
def test_a_discount_applies_before_the_cut(memory, seed):
    chance, book = random.Random(seed), memory.casebook("notes")
    book.retain_many(
        {"id": str(n), "problem": " ".join(chance.sample("abcdefghijklmnop", 4)), "meta": {"f": chance.random() ** 4}}
        for n in range(200)
    )
    exact = sorted((m.similarity * m.case.meta["f"] for m in book.retrieve("b c d", k=200).matches), reverse=True)
    found = book.retrieve("b c d", k=7, discount=lambda meta: meta["f"]).matches
    assert [match.score for match in found] == pytest.approx(exact[:7])


def test_a_wrong_rank_or_discount_is_named(book):
    with pytest.raises(InputError, match='Did you mean "usefulness"'):
        book.retrieve(TIMEOUT, rank="usefullness")
    with pytest.raises(InputError, match="discount"):
        book.retrieve(TIMEOUT, discount=lambda meta: 2)


@pytest.fixture(params=["file", "memory"])
def shelf(request, tmp_path):
    with caselore.open(tmp_path / "lore.db" if request.param == "file" else ":memory:") as lore:
        (book := lore.casebook("notes")).retain_many({"id": id, "problem": "leak", "meta": {"id": id}} for id in "abcd")
        yield book


def test_a_discount_may_read_and_query_its_casebook(shelf):
    shelf.record_outcome("c", True)

    def discount(meta):
        assert len(shelf.retrieve("leak").matches) == 4
        return shelf.get(meta["id"]).confidence

    (best,) = shelf.retrieve("leak", k=1, discount=discount).matches
    assert (best.case.id, best.score) == ("c", pytest.approx(shelf.get("c").confidence))


def test_a_discount_may_change_its_casebook_and_is_asked_once_about_a_case(shelf):
    asked = []

    def discount(meta):
        asked.append(meta["id"])
        shelf.retain({"problem": "leak", "meta": {"id": f"after {meta['id']}"}})
        shelf.erase("d")
        return {"a": 0.1, "b": 0.9, "c": 0.5}[meta["id"]]

    found = shelf.retrieve("leak", k=2, discount=discount).matches
    assert ([(match.case.id, match.score) for match in found], asked) == ([("b", 0.9), ("c", 0.5)], list("abc"))


@pytest.mark.parametrize("path", ["lore.db", None])
def test_an_embedder_that_queries_its_casebook_fails_at_once(tmp_path, path):
    def embedder(texts):
        if texts == ["drip"]:
            book.retrieve()
        return [[1.0, 0.0]] * len(texts)

    with caselore.open(tmp_path / path if path else ":memory:") as lore:
        book = lore.casebook("notes", caselore.Schema({}, problem=caselore.Text(embedder=embedder)))
        book.retain({"problem": "leak"})
        with pytest.raises(InputError, match="waited for itself"):
            book.retrieve("drip")
        assert book.retrieve("leak").matches
