import json
from datetime import UTC, datetime, timedelta

import pytest

import caselore
from caselore import InputError
from caselore.reviews import Reviews

POOL, PAGE = ["db/pool.py"], ["ui/page.ts"]


def day(number):
    return datetime(2015, 1, 1, tzinfo=UTC) + timedelta(days=number)


def change(id, files, reviewer, on=0, **rest):
    reviewers = [reviewer] if reviewer else []
    return {"id": id, "files": files, "reviewers": reviewers, "closed_at": day(on), "outcome": "merged"} | rest


def names(advice):
    return [reviewer.name for reviewer in advice.reviewers]


@pytest.fixture
def reviews(lore):
    return Reviews(lore, "changes")


def test_advice_has_reviewers_with_reasons_precedents_and_history(reviews):
    reviews.retain_many(
        [
            change("1", POOL, "dba", 1, author="Dev", title="Grow the pool", url="https://example.com/1"),
            change("2", POOL, "dba", 2, outcome="rejected"),
            change("3", PAGE, "designer", 3),
            change("4", PAGE, "dba", 3),
        ]
    )
    advice = reviews.advise(POOL, author="dev", title="Shrink the pool")
    assert names(advice) == ["dba", "designer"]
    first, second = advice.reviewers
    assert first.reasons == ("reviewed 2 similar changes", "worked on pool.py", "last on 2015-01-04")
    assert (first.similar, first.support, first.overall, first.count) == (0.5, 2, pytest.approx(2 / 3), 3)
    assert first.precedents == ("1", "2")
    assert second.reasons == ("worked on other changes, last on 2015-01-04",)

    best = advice.precedents[0]
    assert [each.id for each in advice.precedents] == ["1", "2"]
    assert (best.url, best.outcome, best.shared_files) == ("https://example.com/1", "merged", tuple(POOL))
    assert set(best.breakdown) == {"title", "paths", "author"}
    assert sum(part.similarity * part.weight for part in best.breakdown.values()) == pytest.approx(best.similarity)
    assert json.loads(json.dumps(advice.to_dict()))["history"] == {
        "changes": 4,
        "failed": 1,
        "contributor": {"name": "dev", "changes": 1, "failed": 0},
        "areas": [{"name": "db", "changes": 2, "failed": 1}],
    }
    assert advice.base_rate == 0.25
    assert advice.signals == ("A similar change, 2, was rejected.",)


def test_the_author_is_never_suggested_and_spellings_are_one_person(reviews):
    reviews.retain_many([change("1", POOL, "DEV", author="lead"), change("2", POOL, "Lead", author="Dev")])
    assert [name.lower() for name in names(reviews.advise(POOL, author=" dev "))] == ["lead"]


def test_an_authors_own_changes_do_not_crowd_out_other_peoples(reviews):
    own = [change(f"own {n}", POOL, None, 9, author="dev") for n in range(300)]
    reviews.retain_many([*(change(f"old {n}", POOL, None, author="founder") for n in range(3)), *own])
    advice = reviews.advise(POOL, author="dev")
    assert names(advice) == ["founder"]
    assert advice.notes == ("No reviewers are recorded, so these are authors of similar changes.",)


@pytest.mark.parametrize("stray", [[], [change("stray", PAGE, "other", 300_000)]], ids=["idle", "wrong clock"])
def test_those_active_last_are_favoured_however_long_ago_that_was(reviews, stray):
    gone = [change(f"old {n}", POOL, "gone", n) for n in range(10)]
    reviews.retain_many([*gone, change("new", POOL, "active", 400), *stray])
    assert names(reviews.advise(POOL))[0] == "active"
    assert names(reviews.advise(POOL, inactive_days=None))[:2] == ["active", "gone"]


def test_an_old_expert_outvotes_many_recent_changes_that_are_barely_alike(reviews):
    recent = [change(f"new {n}", [f"src/ui/{n}.ts"], f"dev {n}", 1000) for n in range(300)]
    reviews.retain_many([change("old", ["src/db/pool.py"], "expert"), change("doc", ["a.md"], "writer"), *recent])
    advice = reviews.advise(["src/db/pool.py"], inactive_days=None)
    assert names(advice)[0] == "expert"
    assert len(advice.reviewers) == 10


@pytest.mark.parametrize(
    "narrowed",
    [{"repo": "b"}, {"since": day(5)}, {"candidates": ["FAR", "stranger"]}],
    ids=lambda each: next(iter(each)),
)
def test_narrowing_applies_before_any_cut(reviews, narrowed):
    close = [change(f"a{n}", POOL, "near", 4, repo="a") for n in range(300)]
    later = [change(f"c{n}", PAGE, "near", 9, repo="a") for n in range(30 * ("candidates" in narrowed))]
    reviews.retain_many([*close, *later, change("b", ["db/other.py"], "far", 5, repo="b")])
    advice = reviews.advise(POOL, **narrowed)
    assert names(advice) == ["far"]
    assert ("stranger" in "".join(advice.notes)) == ("candidates" in narrowed)


def test_as_of_sees_neither_a_review_under_way_nor_a_later_revert(reviews):
    slow = change("slow", POOL, "late", 8, created_at=day(0))
    records = [change("1", POOL, "dba", 1, outcome="reverted", reverted_at=day(6)), slow]
    for _ in range(2):
        reviews.retain_many(records)
        before, after = (reviews.advise(POOL, as_of=day(n)) for n in (5, 7))
        assert names(before) == names(after) == ["dba"]
        assert (before.precedents[0].outcome, before.has_risk_signals, before.base_rate) == ("merged", False, 0)
        assert (after.precedents[0].reverted_at, after.has_risk_signals, after.base_rate) == (day(6), True, 1)


@pytest.mark.parametrize("repeated", [change("1", POOL, "dba", 1), {"id": 1}], ids=["whole", "id alone"])
def test_retaining_a_revert_corrects_the_change(reviews, repeated):
    reviews.retain_many([change("1", POOL, "dba", 1)])
    reviews.retain_many([repeated | {"outcome": "reverted", "reverted_at": day(3)}])
    advice = reviews.advise(POOL)
    assert (advice.history.changes, advice.history.failed) == (1, 1)
    assert (advice.reviewers[0].count, advice.reviewers[0].overall) == (1, 0)
    assert "was reverted on 2015-01-04" in advice.signals[0]


def test_a_reviewer_taken_off_a_change_loses_it_and_can_regain_it(reviews):
    for reviewer in ("dba", "lead", "dba"):
        reviews.retain_many([change("1", POOL, reviewer)])
        assert [(each.name, each.count) for each in reviews.advise(POOL).reviewers] == [(reviewer, 1)]
        assert {each.agent for each in reviews.book.get("1").outcomes} == {"(change)", reviewer}


def test_risk_leans_from_the_base_rate_toward_how_similar_changes_went(reviews):
    reviews.retain_many([change("1", POOL, "dba", outcome="rejected"), change("2", PAGE, "designer")])
    assert 0.4 < reviews.advise(PAGE).risk < reviews.advise(["a.md"]).risk == 0.5 < reviews.advise(POOL).risk < 0.6


def test_sharing_only_an_author_with_a_failed_change_is_no_signal(reviews):
    reviews.retain_many([change("1", PAGE, "designer", author="dev", outcome="reverted")])
    advice = reviews.advise(POOL, author="dev")
    assert not advice.has_risk_signals
    assert advice.history.contributor.failed == 1


def test_a_giant_change_is_retained_and_advised_on(reviews):
    giant = [f"vendor/{'long/' * 40}{n % 50}/file{n}.go" for n in range(20_000)]
    reviews.retain_many([change("giant", giant, "importer"), change("small", POOL, "dba")])
    assert names(reviews.advise(giant))[0] == "importer"
    assert names(reviews.advise(POOL))[0] == "dba"


def test_almost_every_field_may_be_missing_or_odd(reviews):
    odd = ["caf\udce9/a\nb\0.py"]
    reviews.retain_many([{"files": odd, "reviewers": ["dba"]}, {"title": "Tidy", "author": "dev", "labels": ["x"]}])
    assert names(reviews.advise(odd))[0] == "dba"
    assert names(reviews.advise([], title="tidy", candidates=["dba", "dev"]))[0] == "dev"
    assert reviews.advise([]).notes == ("No past change is similar, so these are the people most active lately.",)
    assert reviews.advise(odd).to_dict()["reviewers"][0]["success"] is None


def test_an_empty_history_or_window_says_so(reviews):
    assert reviews.advise(POOL, author="dev").notes == ("No past changes are recorded yet.",)
    reviews.retain_many([change("1", POOL, "dba", repo="a")])
    assert reviews.advise(POOL, repo="b").notes == ("No past change is in this repository and time window.",)


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ({"files": "a.py"}, "Change 2: files must be a list"),
        ({"outcome": "mergd"}, "Choose from: merged"),
        ({"closed_at": "soon"}, "closed_at must be a time"),
        ({"additions": -1}, "additions"),
        ({"files": []}, "needs files, a title or an author"),
    ],
)
def test_a_bad_change_is_named_and_nothing_is_written(reviews, bad, said):
    with pytest.raises(InputError, match=said):
        reviews.retain_many([change("1", POOL, "dba"), change("2", POOL, "dba") | bad])
    assert len(reviews.book) == 0


def test_bad_arguments_raise(reviews):
    for bad in (
        {"files": "a.py"},
        {"since": "lately"},
        {"candidates": "dba"},
        {"author": 7},
        {"limit": 0},
        {"balance": 9},
    ):
        with pytest.raises(InputError, match=next(iter(bad))):
            reviews.advise(**{"files": POOL} | bad)


def test_a_casebook_of_other_cases_is_left_alone(lore):
    lore.casebook("jobs").retain({"problem": "Leak"})
    with pytest.raises(InputError, match="not changes"):
        Reviews(lore, "jobs").advise(POOL)
    assert not lore.casebook("jobs").schema.features


def test_advice_fails_open_when_the_store_is_gone(location, caplog):
    with caselore.open(location) as lore:
        used = Reviews(lore, "changes")
        used.retain_many([change("1", POOL, "dba")])
    for reviews in (used, Reviews(lore, "changes")):
        advice = reviews.advise(POOL)
        assert advice.degraded
        assert not advice.reviewers
    assert "closed" in caplog.text


def test_one_id_in_two_repositories_is_refused(reviews):
    first, second = change("1", POOL, "dba", repo="api"), change("1", PAGE, "designer", repo="web")
    with pytest.raises(InputError, match="web#1"):
        reviews.retain_many([first, second])
    reviews.retain_many([first])
    with pytest.raises(InputError, match="web#1"):
        reviews.retain_many([second])
    assert names(reviews.advise(POOL, repo="api")) == ["dba"]


def test_open_change_is_refused_so_that_it_dates_from_its_close(reviews):
    with pytest.raises(InputError, match="once it closes"):
        reviews.retain_many([{"id": "1", "files": POOL, "created_at": day(0), "outcome": "open"}])
    reviews.retain_many([change("1", POOL, "dba", 60, created_at=day(0))])
    assert reviews.advise(POOL, since=day(45)).precedents[0].at == day(60)


def test_empty_list_clears_the_reviewers_and_no_list_keeps_them(reviews):
    reviews.retain_many([change("1", POOL, "dba")])
    reviews.retain_many([{"id": "1", "title": "Pool"}])
    assert names(reviews.advise(POOL)) == ["dba"]
    reviews.retain_many([{"id": "1", "reviewers": []}])
    assert names(reviews.advise(POOL)) == []


def test_whoever_only_sent_patches_or_commented_is_no_reviewer_and_nor_is_a_bot(reviews):
    patches = [change(n, POOL, "ReleaseBot", author="visitor", commenters=["chatty"]) for n in range(5)]
    reviews.retain_many([*patches, change("other", PAGE, "lead")])
    assert names(reviews.advise(POOL)) == ["lead"]


def test_a_comment_counts_less_than_an_approval(reviews):
    comments = [change(n, POOL, None, commenters=["chatty"]) for n in range(2)]
    reviews.retain_many([*comments, change("a", POOL, "dba"), change("b", PAGE, "chatty")])
    first, second = reviews.advise(POOL).reviewers
    assert (first.name, second.reasons[0], second.count) == ("dba", "commented on 2 similar changes", 1)


def test_without_reviews_only_regular_authors_are_suggested_and_the_advice_says_so(reviews):
    regular = [change(n, PAGE, None, author="regular") for n in range(20)]
    reviews.retain_many([*regular, *(change(f"v{n}", POOL, None, author="visitor") for n in range(2))])
    assert names(reviews.advise(POOL)) == ["regular"]
    assert names(reviews.advise(POOL, author="regular")) == []
    reviews.retain_many([change("rare", POOL, "dba")])
    advice = reviews.advise(POOL)
    assert names(advice) == ["dba", "regular"]
    assert advice.notes == ("No review by regular is recorded, so that advice rests on authorship alone.",)


def test_last_activity_is_of_any_kind_and_those_who_have_gone_are_left_out(reviews):
    recent = [change(n, PAGE, "designer", 800) for n in range(30)]
    old = [change("a", POOL, "stayed", 1), change("b", POOL, "left", 2)]
    reviews.retain_many([*old, change("later", ["x.md"], None, 700, author="stayed"), *recent])
    for options in ({}, {"since": day(600)}):
        advice = reviews.advise(POOL, **options)
        assert (names(advice), advice.reviewers[0].last_active) == (["stayed", "designer"], day(700))
        assert "Left out as no longer active: left (last on 2015-01-03)." in advice.notes
    assert sorted(names(reviews.advise(POOL, as_of=day(5)))) == ["left", "stayed"]


def test_balancing_passes_work_to_the_less_busy_and_says_what_that_costs(reviews):
    elsewhere = [change(n, PAGE, "busy") for n in range(10)]
    reviews.retain_many([*elsewhere, change("a", POOL, "busy"), change("b", POOL, "busy"), change("c", POOL, "free")])
    assert [(each.name, each.load) for each in reviews.advise(POOL).reviewers] == [("busy", 12), ("free", 1)]
    advice = reviews.advise(POOL, balance=0.5, limit=1)
    assert names(advice) == ["free"]
    assert "instead of busy (load 12). By votes alone they are number 2." in advice.notes[0]
