import random
from datetime import UTC, datetime, timedelta

import pytest

from caselore import InputError, NotFoundError
from caselore.revise import signals

LOW = "HIGH_RETRIEVAL_LOW_QUALITY"


def ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def kinds(book, **options):
    return {signal.case_id: signal.kind for signal in book.signals(**options)}


def rate(book, case_id, *ratings, **details):
    for rating in ratings:
        book.record_feedback(case_id, rating, **details)


def notes(count, length, vocabulary):
    chance = random.Random(1)
    return [[f"w{chance.randrange(vocabulary)}" for _ in range(length)] for _ in range(count)]


@pytest.fixture
def book(lore):
    book = lore.casebook("notes")
    book.retain({"id": "sink", "problem": "Leak under the sink", "created_at": ago(400)})
    book.retain({"id": "roof", "problem": "Broken roof tile", "created_at": ago(40)})
    return book


def test_a_case_is_never_retrieved_only_once_it_is_old_enough(book):
    assert [(each.case_id, each.kind, each.evidence) for each in book.signals()] == [
        ("roof", "NEVER_RETRIEVED", {"age_days": 40}),
        ("sink", "NEVER_RETRIEVED", {"age_days": 400}),
    ]
    assert list(kinds(book, min_days=41)) == ["sink"]


def test_only_a_tracked_query_counts_as_a_retrieval(book):
    book.retrieve("sink", k=1)
    book.retrieve("roof", k=1, track=False)
    assert kinds(book) == {"roof": "NEVER_RETRIEVED"}
    assert kinds(book, stale_days=0)["sink"] == "STALE"


def test_feedback_or_a_citation_proves_that_a_case_was_found(book):
    book.record_feedback("sink", True, key="k")
    book.cite("roof", "acme/api#1")
    assert kinds(book) == {}
    book.retract("sink", "k")
    assert kinds(book) == {"sink": "NEVER_RETRIEVED"}


def test_hidden_cases_have_no_signal_and_no_usage(book):
    book.retire("sink")
    assert list(kinds(book)) == [each.case_id for each in book.usage()] == ["roof"]


@pytest.mark.parametrize(
    ("ratings", "flagged"),
    [([0, 0], False), ([0, 0.4, 0], True), ([0, 0, 0.5], False), ([0] * 7 + [1] * 3, True), ([0] * 6 + [1] * 3, False)],
)
def test_low_quality_takes_three_ratings_and_seven_in_ten_low(book, ratings, flagged):
    rate(book, "sink", *ratings)
    assert kinds(book, min_days=1000) == ({"sink": LOW} if flagged else {})


def test_a_retried_rating_counts_once(book):
    rate(book, "sink", 0, 0, 0, key="acme/api#1")
    assert "sink" not in kinds(book)


def test_low_quality_comes_before_stale_until_the_case_is_rewritten(book):
    rate(book, "sink", 0, 0, 0, at=ago(100))
    book.retain({"id": "sink", "problem": "Leak under the sink", "meta": {"path": "moved.md"}})
    assert kinds(book)["sink"] == LOW
    book.retain({"id": "sink", "problem": "Leak under the sink", "solution": "Replace the trap"})
    assert book.signals()[-1].evidence["idle_days"] == 100
    assert kinds(book, stale_days=101) == {"roof": "NEVER_RETRIEVED"}
    rate(book, "sink", 0, 0, 0)
    assert book.signals()[-1].evidence["low_ratings"] == 3


def test_never_cited_is_quiet_until_someone_cites(book):
    for _ in range(10):
        book.retrieve("sink roof")
    assert kinds(book) == {}
    book.cite("roof", "acme/api#1")
    assert kinds(book) == {"sink": "NEVER_CITED"}


def test_edited_copies_are_found_among_notes_that_share_a_vocabulary(lore):
    book, texts = lore.casebook("notes"), notes(300, 200, 150)
    book.retain_many({"id": f"n{n}", "problem": " ".join(text)} for n, text in enumerate(texts))
    book.retain_many({"id": f"copy{n}", "problem": " ".join(["Note:", *texts[n][:-10]])} for n in range(20))
    assert {each.case_id: each.evidence["of"] for each in book.signals()} == {f"copy{n}": f"n{n}" for n in range(20)}


def test_another_solution_or_a_piece_of_work_is_no_duplicate(book):
    book.retain({"id": "again", "problem": "Leak under the sink"}, [{"success": True}])
    book.retain({"id": "other", "problem": "Leak under the sink", "solution": {"fix": "Tighten the loose nut"}})
    book.retain({"id": "copy", "problem": "leaks under the SINK."})
    assert [(each.case_id, each.evidence) for each in book.signals(min_days=1000)] == [
        ("copy", {"of": "sink", "overlap": 1})
    ]


def test_a_crowd_of_duplicates_is_not_compared_pair_by_pair(lore, monkeypatch):
    book, compared, overlap = lore.casebook("notes"), [], signals._jaccard
    monkeypatch.setattr(signals, "_jaccard", lambda *pair: compared.append(1) or overlap(*pair))
    book.retain_many({"problem": " ".join([*notes(1, 40, 1000)[0], f"build{n}"])} for n in range(500))
    assert len(book.signals()) == 499
    assert len(compared) <= 3 * 500


def test_usage_lists_the_most_useful_first(book):
    found = book.retrieve("sink", k=1)
    book.record_feedback("sink", True)
    book.record_outcome("roof", True)
    book.cite("sink", "a#1")
    book.cite("sink", "a#2")
    assert [tuple(each.to_dict().values()) for each in book.usage()] == [
        ("sink", 0.6, 1, 0, 0.5, 0, 1, found.to_dict()["at"], 2),
        ("roof", 0.5, 0, 0, 0.6, 1, 0, None, 0),
    ]


def test_citations_are_listed_by_case_and_by_source(book):
    book.cite(["sink", "roof"], "a#1", by="planner")
    book.cite("sink", "a#2")
    assert [(each.source, each.by) for each in book.citations("sink")] == [("a#1", "planner"), ("a#2", None)]
    assert [each.case_id for each in book.citations(source="a#1")] == ["sink", "roof"]
    assert (len(book.citations()), book.citations("roof", "a#2")) == (3, [])


def test_compact_changes_no_signal_or_ranking(book):
    def answers():
        ranked = book.retrieve("leak sink roof", rank="usefulness", track=False).matches
        return book.signals(), book.signals(stale_days=0)[-1].evidence, book.usage(), book.feedback("sink"), ranked

    for _ in range(10):
        found = book.retrieve("leak sink roof")
    rate(book, "sink", 0, 0, 0, retrieval=found.id)
    book.cite("sink", "a#1")
    before = answers()
    assert [each.kind for each in before[0]] == [LOW, "NEVER_CITED"]
    assert before[3][0].context == "leak sink roof"
    assert (book.compact(), book.compact(1e30), book.compact(0), book.compact(0)) == (0, 0, 10, 0)
    assert answers() == before


def test_explain_says_why_a_compacted_retrieval_is_gone(book):
    found, routing = book.retrieve("sink"), book.route("sink", candidates=["acme"])
    book.compact(0)
    with pytest.raises(NotFoundError, match="compact dropped"):
        book.explain(found.id)
    with pytest.raises(NotFoundError, match="Untracked"):
        book.explain("f" * 21)
    assert book.explain(routing.id).agent == "acme"
    assert book.record_feedback("sink", True, retrieval=found.id).feedback_count == 1


def test_erase_still_reaches_a_cases_own_query_after_compacting(book):
    book.record_feedback("roof", True, retrieval=book.retrieve("private wording", like="sink").id)
    book.compact(0)
    book.erase("sink")
    assert book.feedback("roof")[0].context is None


def test_bad_arguments_are_refused(book):
    for call in (lambda: book.signals(min_days=-1), lambda: book.signals(stale_days="x"), lambda: book.compact(-1)):
        with pytest.raises(InputError, match="_days"):
            call()
    for call in (book.feedback, book.citations):
        with pytest.raises(NotFoundError, match="nothing"):
            call("nothing")
