"""A casebook that delegates its problem texts to mem0 or Graphiti."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

import caselore
from caselore import Category, InputError, Schema, StoreError, Text
from caselore.memories import Graphiti, Mem0
from caselore.retrieve import text_memory

LEAK, ROOF = "leaking pipe", "broken roof tile"
CASES = [{"id": "leak", "problem": LEAK}, {"id": "roof", "problem": ROOF}]


@pytest.fixture
def opened(tmp_path):
    """Each call opens the database anew, sharing nothing with the others, as another process would."""
    with ExitStack() as stack:

        def opened(memory=None, name="jobs", tenant="default", file="lore.db"):
            lore = stack.enter_context(caselore.open(tmp_path / file, tenant=tenant))
            return lore.casebook(name, memory and Schema({"trade": Category()}, problem=Text(memory=memory)))

        yield opened


def scores(book, problem, **options):
    return {match.case.id: round(match.similarity, 3) for match in book.retrieve(problem, **options).matches}


def test_scores_come_from_the_memory_and_unrelated_queries_score_low(backend, opened):
    book = opened(backend.adapter())
    book.retain_many([*CASES, {"id": "bare", "features": {"trade": "roofing"}}, {"id": "signs", "problem": "?!"}])
    assert scores(book, "dripping pipe") == {"leak": 1, "roof": 0, "bare": 0, "signs": 0}
    assert scores(book, "dripping")["leak"] == 0.707
    assert max(scores(book, "quarterly tax").values()) < 0.1
    assert max(scores(book, "***").values()) == 0
    best = book.retrieve("dripping pipe", {"trade": "roofing"}, where={"id": "leak"}).matches[0]
    assert (best.similarity, best.breakdown["problem"].similarity) == pytest.approx((0.5, 1), abs=1e-5)


def test_retaining_twice_sends_once_and_an_edit_replaces(backend, opened):
    book, other = opened(backend.adapter()), opened(backend.adapter())
    for each in (book, book, other):
        each.retain_many(CASES)
        each.record_outcome("leak", True)
    assert sorted(backend.words.seen) == backend.held() == [ROOF, LEAK]
    other.retain({"id": "leak", "problem": "blocked drain"})
    book.retain({"id": "roof", "features": {"trade": "roofing"}})
    assert backend.held() == ["blocked drain"]


@pytest.mark.parametrize("theirs", [LEAK, "blocked drain", None])
def test_a_writer_that_is_overtaken_leaves_only_the_latest_text(backend, opened, theirs):
    slow, quick = opened(backend.adapter()), opened(backend.adapter())

    def overtake(_):
        backend.words.before = lambda _: None
        quick.retain({"id": "leak", "problem": theirs}) if theirs else quick.erase("leak")

    backend.words.before = overtake
    slow.retain(CASES[0])
    assert backend.held() == ([theirs] if theirs else [])


def test_threads_share_one_memory(backend, opened):
    memory = backend.adapter()

    def work(book):
        for number in range(6):
            book.retain({"id": f"c{number}", "problem": f"word{number}"})
            assert scores(book, f"word{number}")[f"c{number}"] == 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [opened(memory) for _ in range(3)]))
    assert backend.held() == [f"word{number}" for number in range(6)]


def test_an_attempt_goes_on_through_an_outage(backend, opened):
    book = opened(backend.adapter())
    book.retain(CASES[1])
    backend.words.down = True
    with book.attempt(LEAK, id="leak") as attempt:
        attempt.finish(True)
    backend.words.down = False
    assert (attempt.degraded, book.get("leak").outcome_count) == (True, 1)
    assert scores(book, "dripping pipe")["leak"] == 1


def test_an_outage_is_a_store_error_and_is_caught_up(backend, opened):
    book = opened(backend.adapter())
    book.retain(CASES[1])
    backend.words.down = True
    with pytest.raises(StoreError, match=r'take case "leak".*embedder is down'):
        book.retain(CASES[0])
    with pytest.raises(StoreError, match="text memory"):
        book.retrieve("pipe")
    assert len(book.retrieve(features={"trade": "roofing"}).matches) == 2
    with pytest.raises(StoreError, match="Erased, but"):
        book.erase("roof")
    assert backend.held() == []
    backend.words.down = False
    assert scores(book, "dripping pipe") == {"leak": 1}


def test_a_refused_text_is_matched_by_keywords_holds_up_no_other_and_is_sent_again(backend, opened, monkeypatch):
    def refuse(text):
        if "odd" in text:
            raise ValueError("refused")

    monkeypatch.setattr(text_memory, "_RETRY_SECONDS", 0)
    book, backend.words.before = opened(backend.adapter()), refuse
    book.retain({"id": "odd", "problem": "first wording"})
    book.retain_many([{"id": "odd", "problem": "odd gutter"}, {"id": "gone", "problem": "odd gate"}, CASES[0]])
    book.erase("gone")
    assert backend.held() == [LEAK]
    assert scores(book, "dripping pipe")["leak"] == 1
    found = book.retrieve("gutter")
    assert (found.matches[0].case.id, "lacks the text of 1 case" in found.notes[-1]) == ("odd", True)
    backend.words.before = lambda _: None
    assert "lacks" not in str(book.retrieve("gutter").notes)
    assert backend.held() == [LEAK, "odd gutter"]


def test_an_answer_says_whether_the_memory_or_keywords_gave_it(mem0, opened):
    (book := opened(mem0.adapter())).retain_many(CASES)
    for asked, said in ((book, "text memory scored"), (opened(), "keywords alone")):
        found = asked.retrieve("pipe")
        assert (found.approximate, said in found.notes[-1]) == (True, True)
        assert not asked.retrieve(features={"trade": "roofing"}).approximate


@pytest.mark.parametrize("make", [lambda: Mem0(None), lambda: Graphiti(None, None)])
def test_no_two_databases_share_a_namespace_by_default(make):
    with pytest.raises(TypeError, match="namespace"):
        make()


@pytest.mark.parametrize("restart", [False, True])
def test_writes_and_erases_of_a_process_without_the_memory_arrive(backend, opened, tmp_path, restart):
    book = opened(backend.adapter())
    book.retain(CASES[1])
    script = (
        f"import caselore, sys; book = caselore.open(sys.argv[1]).casebook('jobs'); book.retain({CASES[0]});"
        "book.erase('roof'); print(book.retrieve('pipe').matches[0].case.id)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "lore.db"], capture_output=True, text=True)
    assert (done.stdout, "keywords alone" in done.stderr, backend.held()) == ("leak\n", True, [ROOF])
    assert scores(opened(backend.adapter()) if restart else book, "dripping pipe") == {"leak": 1}
    assert backend.held() == [LEAK]


def test_erase_leaves_nothing_in_mem0s_history_and_spares_other_memories(mem0, opened, tmp_path):
    own = mem0.client.add("likes tea", user_id="someone", infer=False)["results"][0]["id"]
    book = opened(mem0.adapter())
    book.retain({"id": "a", "problem": "zanzibar first"})
    book.retain({"id": "a", "problem": "zanzibar second"})
    book.erase("a")
    assert mem0.held() == ["likes tea"]
    assert len(mem0.client.history(own)) == 1
    assert not any(b"zanzibar" in path.read_bytes() for path in tmp_path.glob("history.db*"))


def test_a_duplicate_left_in_mem0_by_a_crash_is_removed(mem0, opened):
    opened(mem0.adapter()).retain(CASES[0])
    entry = mem0.client.vector_store.list()[0][0].payload
    names = {name: entry[name] for name in ("user_id", "run_id")}
    mem0.client.add(LEAK, **names, metadata={"case_id": "leak"}, infer=False)
    opened(mem0.adapter()).embed()
    assert mem0.held() == [LEAK]


def test_tenants_casebooks_and_namespaces_are_kept_apart(backend, opened):
    names = ("acme", "acme%", "ACME")
    books = [opened(backend.adapter(), **{part: name}) for part in ("tenant", "name") for name in names]
    books.append(opened(backend.adapter(namespace="staging"), tenant="acme", file="other.db"))
    for place, book in enumerate(books):
        book.retain({"id": "*", "problem": f"word{place}"})
    books[0].erase("*")
    assert backend.held() == [f"word{place}" for place in range(1, 7)]
    assert [scores(book, "word1")["*"] for book in books[1:]] == [1, 0, 0, 0, 0, 0]


def test_filters_and_retired_cases_do_not_starve_the_top_k(backend, opened, monkeypatch):
    monkeypatch.setattr(text_memory, "_CANDIDATES", 2)
    book = opened(backend.adapter())
    close = [{"id": f"a{n}", "problem": LEAK, "meta": {"repo": "a"}} for n in range(12)]
    book.retain_many([*close, *({"id": id, "problem": "leaking old roof tile", "meta": {"repo": "b"}} for id in "xy")])
    assert scores(book, "dripping", k=2, where={"meta.repo": "b"}) == {"x": 0.5, "y": 0.5}
    assert min(scores(book, "dripping", k=14).values()) == 0.5
    for case in close:
        book.retire(case["id"])
    assert scores(book, "dripping", k=2) == {"x": 0.5, "y": 0.5}


def test_as_of_never_scores_a_case_by_its_later_text(backend, opened):
    book = opened(backend.adapter())
    book.retain_many(CASES)
    then = datetime.now(UTC)
    book.retire("leak")
    book.retain({"id": "roof", "problem": LEAK})
    assert scores(book, "dripping pipe", as_of=then) == {"leak": 1, "roof": 0}
    assert scores(book, ROOF, as_of=then)["roof"] == 1


def test_a_new_memory_is_filled_with_the_start_of_each_text(backend, opened):
    opened().retain_many([CASES[0], {"id": "long", "problem": "a" * 9000}])
    book = opened(backend.adapter())
    assert (book.embed(), book.embed(), backend.held()) == (2, 0, ["a" * 4000, LEAK])


def test_graphiti_works_inside_a_running_loop(graphiti, opened):
    async def work():
        book = opened(graphiti.adapter())
        book.retain(CASES[0])
        return scores(book, "dripping pipe")

    assert asyncio.run(work()) == {"leak": 1}


def test_graphiti_that_hangs_is_a_store_error(graphiti, opened):
    release = threading.Event()
    graphiti.words.before = lambda _: release.wait()
    try:
        with pytest.raises(StoreError, match="no answer in"):
            opened(graphiti.adapter(timeout=0.2)).retain(CASES[0])
    finally:
        release.set()


@pytest.mark.parametrize(
    ("module", "make", "extra"),
    [
        ("mem0", lambda: Mem0(None, namespace="a"), "mem0"),
        ("graphiti_core", lambda: Graphiti(None, None, namespace="a"), "graphiti"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, make, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(StoreError, match=rf'pip install "\.\[{extra}\]"'):
        make()


def test_misuse_is_refused_with_the_way_out(mem0):
    with pytest.raises(InputError, match=r"memories\.Mem0"):
        Text(memory=mem0.client)
    with pytest.raises(InputError, match="not both"):
        Text(memory=mem0.adapter(), embedder="default")
    with pytest.raises(InputError, match=r"mem0\.Memory"):
        Mem0("mem0", namespace="a")
    with caselore.open(":memory:") as lore, pytest.raises(InputError, match="schema's problem"):
        lore.casebook("jobs", Schema({"title": Text(memory=mem0.adapter())}))


def test_dropping_a_casebook_removes_its_texts_and_no_others(backend, opened, tmp_path, caplog):
    opened(backend.adapter(), "kept").retain(CASES[0])
    opened(backend.adapter()).retain_many(CASES)
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.drop("jobs")
        assert "without its text memory" in caplog.text
        lore.casebook("jobs", Schema({}, problem=Text(memory=backend.adapter())))
        lore.drop("jobs")
    assert backend.held() == [LEAK]


@pytest.mark.falkordb
def test_erased_text_goes_even_past_the_servers_cap_on_a_result(falkordb, opened):
    opened(falkordb.adapter()).retain_many({"id": n, "problem": f"leak {n}"} for n in range(12))
    opened().erase([str(n) for n in range(1, 12)])
    usual = falkordb.client.config_get("RESULTSET_SIZE")
    falkordb.client.config_set("RESULTSET_SIZE", 3)
    try:
        (book := opened(falkordb.adapter())).embed()
        book.retain_many({"id": n, "problem": f"roof {n}"} for n in range(20, 28))
        book.erase([str(n) for n in range(20, 28)])
    finally:
        falkordb.client.config_set("RESULTSET_SIZE", usual)
    assert falkordb.held() == ["leak 0"]


@pytest.mark.falkordb
@pytest.mark.parametrize("used_first", [False, True])
def test_a_driver_made_inside_async_code_works_there_and_for_the_casebook(falkordb, opened, used_first):
    async def main():
        driver = falkordb.driver()
        if used_first:
            await driver.health_check()
        book = opened(falkordb.adapter(made=driver))
        book.retain_many(CASES)
        await driver.health_check()
        found = scores(book, "dripping pipe")
        await driver.close()
        return found

    assert asyncio.run(main()) == {"leak": 1, "roof": 0}


@pytest.mark.falkordb
def test_the_graphs_indexes_are_built(falkordb, opened):
    opened(falkordb.adapter()).retain_many(CASES)
    assert "Index Scan" in str(falkordb.graph.explain("MATCH (n:Entity {uuid: 'x'}) RETURN n"))


@pytest.mark.parametrize("refuses", [True, False], ids=["refuses", "cuts"])
def test_mem0_lists_and_searches_past_its_stores_window(mem0, opened, monkeypatch, refuses):
    """Elasticsearch's window of 10,000 rows, scaled down."""
    window, store = 8, mem0.client.vector_store
    for name, value in {"_FIRST_LISTING": 4, "_WINDOW": window, "_SAFE_SEARCH": 50}.items():
        monkeypatch.setattr(f"caselore.memories.mem0.{name}", value)

    def limited(method, most):
        def call(*arguments, top_k, **options):
            if refuses and top_k > most:
                raise ValueError("Result window is too large")
            return method(*arguments, top_k=min(top_k, most), **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(store, "list", limited(store.list, window))
        patch.setattr(store, "search", limited(store.search, 200))
        opened(mem0.adapter()).retain_many({"id": n, "problem": f"leak {n}"} for n in range(20))
        opened().erase([str(n) for n in range(1, 20)])
        assert scores(opened(mem0.adapter()), "leak 0") == {"0": 1}
    assert mem0.held() == ["leak 0"]
