"""Fits follow the history, and live routing starts from nothing."""

import gc
import queue
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import caselore
from caselore import Category, InputError, Number, Schema
from caselore.attempts import advice
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import query_builder
from caselore.reuse import fit_cache

SCHEMA, ASKED = Schema({"kind": Category()}), {"kind": "p"}


def history(agents_known=True):
    chance = random.Random(0)
    for n in range(200):
        kind, agent, other = chance.choice("pq"), chance.choice("AB"), chance.choice("AB")
        success = chance.random() < (0.95 if (kind == "p") == (agent == "A") else 0.2)
        outcome = {"key": "o", "agent": agent if agents_known else other, "success": success, "results": {"cost": n}}
        yield {"id": str(n), "features": {"kind": kind}, "outcomes": [outcome]}


def test_correcting_who_did_the_work_gives_the_answer_of_a_fresh_start(lore, location):
    book = lore.casebook("work", SCHEMA)
    book.retain_many(history(agents_known=False))
    book.route(None, ASKED)
    book.retain_many(history())
    with caselore.open(location) as fresh:
        assert book.route(None, ASKED).options == fresh.casebook("work").route(None, ASKED).options


@pytest.fixture
def fits(monkeypatch):
    """The size of the pool of each fit that is made."""
    sizes, search = [], LeaveOneOut.search
    monkeypatch.setattr(LeaveOneOut, "search", lambda *given: sizes.append(len(given[2])) or search(*given))
    return sizes


WIDE = Schema({"kind": Category(), **{name: Number() for name in "abcde"}})


def jobs(count, start=0):
    for n in range(start, start + count):
        chance = random.Random(n)
        features = {"kind": chance.choice("pq"), **{name: chance.uniform(1, 9) for name in "abcde"}}
        cost, agent = features["a"] * chance.lognormvariate(0, 0.2), chance.choice("AB")
        success = chance.random() < (0.9 if (features["kind"] == "p") == (agent == "A") else 0.3)
        outcome = {"key": "o", "agent": agent, "success": success, "results": {"cost": cost}}
        yield {"id": str(n), "problem": f"job {n % 17} {n % 5}", "features": features, "outcomes": [outcome]}


def query(n):
    (case,) = jobs(1, n)
    return case["problem"], case["features"]


def test_one_fit_serves_filters_like_gaps_and_a_few_writes(memory, fits):
    book = memory.casebook("work", WIDE)
    book.retain_many(jobs(300))
    problem, features = query(1000)
    book.route(problem, features)
    book.route(like="3")
    book.route(problem, features, where={"kind": "p"})
    book.route(problem, features | {"b": None, "c": None})
    book.retire("5")
    book.retain_many(jobs(10, 300))
    book.route(problem, features)
    # One fit is of the outcomes, and one of who takes such work.
    assert fits == [300, 300]


@pytest.mark.parametrize(("job", "n_fits"), [("route", 2), ("calibrate", 1)])
def test_a_new_process_loads_the_fit_and_answers_alike(location, fits, job, n_fits):
    def ask(count, start):
        with caselore.open(location) as lore:
            book = lore.casebook("work", WIDE)
            book.retain_many(jobs(count, start))
            return flattened(getattr(book, job)(*query(1000)).to_dict())

    assert ask(200, 0) == ask(0, 0)
    assert ask(25, 200) == ask(0, 0)
    assert fits == [200] * n_fits + [225] * n_fits


def test_erasing_a_case_discards_the_fit(lore, fits):
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    book.calibrate(*query(1000))
    book.erase("3")
    book.calibrate(*query(1000))
    assert fits == [150, 149]


@pytest.mark.parametrize("count", [40, 200])
@pytest.mark.parametrize("how", ["like", "retire"])
def test_a_wild_case_that_is_left_out_does_not_inform_the_answer(memory, count, how):
    def answers(name, wild):
        book, cases = memory.casebook(name, WIDE), list(jobs(count))
        cases[3]["outcomes"][0]["results"]["cost"] *= wild
        book.retain_many(cases)
        book.calibrate(*query(3)), book.route(*query(3))
        if how == "retire":
            book.retire("3")
        asked = {"like": "3"} if how == "like" else dict(zip(("problem", "features"), query(3), strict=True))
        stat, options = book.calibrate(**asked).stats["cost"], book.route(**asked).options
        assert "3" not in stat.precedents
        return [stat.estimate, stat.low, stat.high, *sorted(option.results["cost"] for option in options)]

    assert answers("wild", 1e6) == pytest.approx(answers("tame", 1), rel=1e-9 if count <= 100 else 0.05)


def test_a_fit_for_the_past_has_not_seen_the_future(memory):
    def estimate(name, later_factor):
        book, cases = memory.casebook(name, WIDE), list(jobs(300))
        for n, case in enumerate(cases):
            case["created_at"] = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n)
            case["outcomes"][0]["results"]["cost"] *= later_factor ** (n % 3) if n > 200 else 1
        book.retain_many(cases)
        book.calibrate(*query(1000))
        return book.calibrate(*query(1000), as_of=cases[200]["created_at"]).stats["cost"]

    assert estimate("calm", 1) == estimate("wild", 50)


@pytest.fixture
def held(monkeypatch):
    """An event that fits wait for."""
    release, search = threading.Event(), LeaveOneOut.search
    monkeypatch.setattr(LeaveOneOut, "search", lambda *given: release.wait(60) and search(*given))
    yield release
    release.set()


def test_queries_and_writes_go_on_while_a_refit_is_stuck(lore, held):
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    held.set()
    book.route(*query(1000))
    held.clear()
    for case in jobs(40, 150):
        book.retain(case)
        assert not book.route(*query(1000)).notes
    assert any(thread.name == "caselore fit" for thread in threading.enumerate())
    held.set()


def test_with_no_fit_ready_defaults_answer_with_a_note(lore, held, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 0.01)
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    routing, calibration = book.route(*query(1000)), book.calibrate(*query(1000))
    assert all("still being fitted" in answer.notes[0] for answer in (routing, calibration))
    assert calibration.stats["cost"].min <= calibration.stats["cost"].estimate <= calibration.stats["cost"].max
    held.set()
    for thread in threading.enumerate():
        if thread.name == "caselore fit":
            thread.join()
    assert book.calibrate(*query(1000)).stats["cost"].low is not None


@pytest.mark.parametrize("as_of", [None, "2025-05-15"])
def test_other_queries_go_on_while_one_waits_for_the_first_fit(lore, held, monkeypatch, as_of):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 60)
    book, start = lore.casebook("work", WIDE), datetime(2025, 1, 1, tzinfo=UTC)
    book.retain_many(case | {"created_at": start + timedelta(days=n)} for n, case in enumerate(jobs(150)))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(book.calibrate, *query(1000), as_of=as_of)
        while not any(thread.name == "caselore fit" for thread in threading.enumerate()):
            time.sleep(0.001)
        assert threads.submit(book.retrieve, *query(1000)).result(30).matches
        assert not waiting.done()
        held.set()
        assert not any("still being fitted" in note for note in waiting.result().notes)
        assert waiting.result().stats["cost"].low is not None


def test_a_tenants_fits_wait_for_its_own_and_for_no_other_tenants(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 0.001)
    release, search, started = threading.Event(), LeaveOneOut.search, queue.Queue()

    def held_search(view, *given):
        started.put(view.fitter.book.tenant)
        return release.wait(60) and search(view, *given)

    monkeypatch.setattr(LeaveOneOut, "search", held_search)
    with caselore.open(tmp_path / "db", tenant="busy") as busy, caselore.open(tmp_path / "db", tenant="calm") as calm:
        for book in (busy.casebook("a", WIDE), busy.casebook("b", WIDE), calm.casebook("a", WIDE)):
            book.retain_many(jobs(110))
            book.calibrate(*query(1000))
        running = [started.get(timeout=30), started.get(timeout=30)]
        release.set()
    assert sorted(running) == ["busy", "calm"]


def test_a_batch_waits_for_its_fit_however_late(lore, held, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 0.001)
    book, (problem, features) = lore.casebook("work", WIDE), query(1000)
    book.retain_many(jobs(150))
    assert book.calibrate(problem, features).stats["cost"].low is None
    threading.Timer(0.05, held.set).start()
    assert book.batch("calibrate", [{"problem": problem, "features": features}])[0]["cost.low"] is not None


@pytest.mark.parametrize("job", ["calibrate", "route"])
def test_replacing_every_case_gives_the_answer_of_a_fresh_start(tmp_path, job):
    def answer(name, old_cases):
        with caselore.open(tmp_path / name) as lore:
            book = lore.casebook("work", WIDE)
            book.retain_many(old_cases)
            if old_cases:
                getattr(book, job)(*query(1000))
                book.retain_many(case | {"status": "retired"} for case in old_cases)
            book.retain_many(jobs(120, 200))
            found = getattr(book, job)(*query(1000))
            return found.stats["cost"].high if job == "calibrate" else found.options[0].success

    assert answer("replaced", list(jobs(120))) == pytest.approx(answer("fresh", []))


@pytest.mark.parametrize("n_slips", [1, 12, 25])
def test_retiring_slips_gives_the_routing_of_a_casebook_that_never_had_them(memory, n_slips):
    def cost(name, slips):
        book = memory.casebook(name, WIDE)
        book.retain_many([*jobs(275), *slips])
        book.route(*query(1000))
        for case in slips:
            book.retire(case["id"])
        return book.route(query(1000)[0], query(1000)[1] | {"a": 1.5}).options[0].results["cost"]

    slips = [case | {"outcomes": [case["outcomes"][0] | {"results": {"cost": 1e5}}]} for case in jobs(n_slips, 275)]
    assert cost("repaired", slips) == pytest.approx(cost("clean", []), rel=0.05)


def test_an_erase_during_a_fit_costs_the_waiting_query_nothing(lore, held, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 60)
    book = lore.casebook("work", Schema({"curve": caselore.Series()}))
    book.retain_many(case | {"features": {"curve": [case["features"]["a"], 1, 2]}} for case in jobs(110))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(book.calibrate, None, {"curve": [3, 1, 2]})
        while not any(thread.name == "caselore fit" for thread in threading.enumerate()):
            time.sleep(0.001)
        book.erase("3")
        held.set()
        assert waiting.result().stats["cost"].low is not None


def test_a_fit_that_an_erase_has_outdated_is_not_made(lore, held, fits, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 0.001)
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    for case_id in "0123":
        book.erase(case_id)
        book.calibrate(*query(1000))
    held.set()
    book.batch("calibrate", [dict(zip(("problem", "features"), query(1000), strict=True))])
    assert fits == [149, 146]


def test_a_fits_snapshot_is_freed_without_the_garbage_collector(lore, monkeypatch):
    snapshots, search = [], LeaveOneOut.search

    def noting_search(view, *given):
        snapshots.append(weakref.ref(view.index.columns["problem"]))
        return search(view, *given)

    monkeypatch.setattr(LeaveOneOut, "search", noting_search)
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    gc.disable()
    try:
        book.calibrate(*query(1000)), book.route(*query(1000))
        book._index._fitter.close()
        book.retain_many(jobs(1, 150))
        book.retrieve(*query(1000))
        assert snapshots
        assert [snapshot() for snapshot in snapshots] == [None] * len(snapshots)
    finally:
        gc.enable()


def test_an_attempt_is_routed_by_defaults_rather_than_miss_its_timeout(lore, held, monkeypatch):
    monkeypatch.setattr(fit_cache, "_WAIT_SECONDS", 60)
    monkeypatch.setattr(advice, "_FIT_SHARE_OF_TIMEOUT", 0.001)
    book = lore.casebook("work", WIDE)
    book.retain_many(jobs(150))
    with book.attempt(*query(1000), candidates=["A", "B"], timeout=30) as attempt:
        assert "still being fitted" in attempt.routing.notes[0]
        assert "<precedents>" in attempt.brief
        assert not attempt.degraded
    held.set()


def test_a_negative_amount_that_a_filter_hides_does_not_change_the_scale(memory):
    def stat(name, refund):
        book, cases = memory.casebook(name, WIDE), list(jobs(200))
        book.retain_many([*cases, *refund])
        return book.calibrate(*query(1000), where={"id": {"ne": "refund"}}).stats["cost"]

    refund = {"id": "refund", "features": {"kind": "p"}, "outcomes": [{"results": {"cost": -500}}]}
    with_refund, without = stat("with", [refund]), stat("without", [])
    assert (with_refund.low, with_refund.high) == pytest.approx((without.low, without.high), rel=0.01)


def test_background_fits_give_the_answers_of_fits_made_at_once(tmp_path, monkeypatch):
    # However busy the machine, no fit counts as late.
    monkeypatch.setattr(fit_cache, "_GRACE_SECONDS", 30)

    def live(location):
        with caselore.open(location) as lore:
            book, answers = lore.casebook("work", WIDE), []
            book.retain_many(jobs(110))
            for case in jobs(50, 110):
                answers.append(book.route(case["problem"], case["features"], track=False).options)
                book.retain(case | {"created_at": "2026-01-01"})
            return [[option.success for option in options] for options in answers]

    assert live(tmp_path / "lore.db") == live(":memory:")


@pytest.mark.parametrize("embedder", [None, lambda texts: [[len(text) % 7, text.count("1"), 1] for text in texts]])
def test_leave_one_out_similarities_are_those_of_a_search(memory, embedder):
    chance, words = random.Random(0), ["the", "of", *(f"word{n}" for n in range(300))]
    texts = [" ".join(chance.choices(words, k=chance.choice([1, 3, 30, 900]))) for _ in range(40)] + ["the of"] * 2
    book = memory.casebook("texts", Schema(problem=caselore.Text(embedder=embedder)))
    book.retain_many({"id": str(n), "problem": text} for n, text in enumerate([*texts, "retired word1"]))
    book.retire(str(len(texts)))
    with book._index.view(query_builder()) as view:
        sample = LeaveOneOut.search(view, ["problem"], view.visible.nonzero()[0], 3, None)
    for n, similarities in enumerate(sample.similarities.tolist()):
        found = [match.similarity for match in book.retrieve(like=str(n), k=3).matches]
        assert similarities == pytest.approx(found + [0] * (3 - len(found)), abs=1e-5)


def flattened(answer):
    if isinstance(answer, dict):
        return [each for name, part in answer.items() if name not in ("id", "at") for each in flattened(part)]
    return [each for part in answer for each in flattened(part)] if isinstance(answer, list) else [answer]


@pytest.mark.parametrize(("cases", "tries"), [(60, 1), (52, 100)])
def test_a_process_that_followed_the_writes_answers_as_a_new_one_does(lore, location, cases, tries):
    chance, words = random.Random(1), [f"word{n}" for n in range(40)]

    def text():
        return " ".join(chance.sample(words, 4))

    def outcome():
        return {"agent": chance.choice("ABC"), "success": chance.random() < 0.6, "results": {"cost": chance.random()}}

    def case(n, tries):
        features = {"kind": chance.choice("pq"), "size": chance.random()}
        return {"id": str(n), "problem": text(), "features": features, "outcomes": [outcome() for _ in range(tries)]}

    def answers(book):
        asked = ("word1 word2 word3", ASKED)
        found = [book.route(*asked), book.route(*asked, where=ASKED), book.retrieve(*asked, rank="usefulness")]
        return flattened(
            [each.to_dict() for each in (*found, book.calibrate(*asked), book.calibrate(*asked, agent="A"))]
        )

    book = lore.casebook("work", Schema({"kind": Category(), "size": Number()}))
    book.retain_many(case(n, tries) for n in range(cases))
    for n in range(cases, cases + 4):
        old, recent = str(chance.randrange(cases)), str(n)
        writes = [
            partial(book.retain_many, [case(n, 1)]),
            partial(book.record_outcome, old, **outcome(), key="k"),
            partial(book.record_feedback, old, n % 3 == 0, context=text() if n % 2 else None, key="f"),
            partial(book.record_outcome, recent, **outcome(), key="0"),
            [
                partial(book.retire, recent),
                partial(book.retract, old, "k"),
                partial(book.retain_many, [case(old, 0)]),
                partial(book.record_feedback, old, True, context="word1 word2", key="f"),
            ][n % 4],
        ]
        for write in writes:
            write()
            followed = answers(book)
        with caselore.open(location) as fresh:
            expected = answers(fresh.casebook("work"))
        assert followed == [pytest.approx(each, rel=1e-6) if isinstance(each, float) else each for each in expected]


def test_one_seed_explores_and_repeats(memory):
    def run(name):
        book, chosen = memory.casebook(name), []
        for n in range(30):
            chosen.append(book.route(None, ASKED, candidates=["A", "B"], explore=True, seed=1).agent)
            book.retain({"id": str(n), "features": ASKED})
        return chosen

    assert 5 < run("first").count("A") < 25
    assert run("second") == run("third")


def test_the_first_query_may_name_features_and_is_logged_as_asked(memory):
    book = memory.casebook("work")
    assert not book.retrieve(None, ASKED).matches
    routing = book.route(None, ASKED, candidates=["A", "B"], explore=True)
    book.retain({"features": ASKED})
    logged = book.explain(routing.id)
    assert (logged.query, logged.explore) == ({"features": ASKED}, True)
    with pytest.raises(InputError, match="explore"):
        book.route(candidates=["A"], explore="false")


def proportional(lore, name, noise, count=400):
    chance, book = random.Random(1), lore.casebook(name)
    book.retain_many(
        {
            "id": str(size),
            "features": {"size": size},
            "outcomes": [{"key": "o", "agent": "AB"[size % 2], "results": {"cost": 10 * size * factor}}],
        }
        for size, factor in ((size, chance.uniform(1 - noise, 1 + noise)) for size in range(1, count + 1))
    )
    return book


@pytest.mark.parametrize(("noise", "count"), [(0.1, 400), (0.3, 400), (0.3, 100)])
def test_route_and_calibrate_follow_one_trend_through_noise(memory, noise, count):
    book = proportional(memory, "work", noise, count)
    assert book.calibrate(None, {"size": 2}).stats["cost"].estimate == pytest.approx(20, rel=0.2)
    assert book.route(None, {"size": 2}).options[0].results["cost"] == pytest.approx(20, rel=0.2)


def test_a_zero_that_is_left_out_does_not_change_the_scale(memory):
    plain, with_zero = proportional(memory, "plain", 0.3), proportional(memory, "zero", 0.3)
    with_zero.record_outcome("30", agent="A", key="o", results={"cost": 0})
    with_zero.calibrate(None, {"size": 30})
    expected, found = (book.calibrate(like="30").stats["cost"] for book in (plain, with_zero))
    assert (found.estimate, found.low, found.high) == pytest.approx(
        (expected.estimate, expected.low, expected.high), rel=0.01
    )


@pytest.mark.parametrize("share", [0.3, 0.5, 0.9])
def test_a_result_that_is_0_or_1_is_estimated_between_them(memory, share):
    chance, book = random.Random(0), memory.casebook("work")
    book.retain_many(
        {"features": {"size": size}, "outcomes": [{"results": {"late": int(chance.random() < share)}}]}
        for size in range(1, 400)
    )
    for size in (50, 200, 900):
        stat = book.calibrate(None, {"size": size}).stats["late"]
        assert 0 <= stat.low <= stat.estimate <= stat.high <= 1
