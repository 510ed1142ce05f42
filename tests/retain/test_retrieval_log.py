"""The retrieval log stays small, and keeps nothing of an erased case."""

import random
import sqlite3
import threading
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import caselore
from caselore import admin
from caselore.retain import compression, log_buffer

SECRET = "Leak at Quillfeather Lane"


@pytest.fixture
def unhurried(monkeypatch):
    monkeypatch.setattr(log_buffer, "_DELAY", 600)


def stored(book, table, column):
    with book._book.reading() as session:
        return [value for (value,) in session.rows(f"SELECT {column} FROM {table} WHERE book = ?")]


def test_an_attempt_logs_its_text_once_and_is_still_explained(book, lore, location):
    chance = random.Random(1)
    problem = " ".join(f"w{chance.randrange(3000)}" for _ in range(2000))
    with book.attempt(problem, candidates=["acme", "bolt"]) as attempt:
        attempt.finish(True)
    lore.close()
    with caselore.open(location) as again:
        book = again.casebook("jobs")
        assert sum(map(len, stored(book, "queries", "body") + stored(book, "retrievals", "answer"))) < 0.6 * len(
            problem
        )
        for answer in (attempt.routing, attempt.calibration):
            assert book.explain(answer.id).query["problem"] == problem


def test_a_routing_among_many_agents_is_small_and_is_explained_exactly(memory):
    chance, book = random.Random(1), memory.casebook("jobs")
    agents = [f"vendor-{number % 7}/model-{number}" for number in range(60)]
    for number in range(30):
        outcomes = [
            {"agent": name, "success": chance.random() < 0.5, "results": {"cost": chance.random()}} for name in agents
        ]
        book.retain({"id": f"issue-{number}", "problem": f"w{number % 5} w{number % 3}"}, outcomes)
    routing = book.route("w1 w2", costs={"cost": 0.1})
    assert book.explain(routing.id).to_dict() == routing.to_dict()
    assert len(stored(book, "retrievals", "answer")[0]) < 3000


def among_sixty(book, tried_each):
    """Fill a casebook with cases that so many of 60 agents have tried."""
    chance = random.Random(1)
    agents = [f"vendor-{number % 7}/model-{chance.getrandbits(24):x}" for number in range(60)]
    book.retain_many(
        {
            "problem": " ".join(f"w{chance.randrange(40)}" for _ in range(8)),
            "outcomes": [
                {"agent": agent, "success": chance.random() < 0.5, "results": {"cost": chance.random()}}
                for agent in chance.sample(agents, tried_each)
            ],
        }
        for _ in range(min(400, 2400 // tried_each))
    )


@pytest.mark.parametrize("tried_each", [1, 8, 60])
def test_a_routing_among_sixty_agents_takes_at_most_three_kilobytes_of_the_file(memory, tried_each):
    book, count = memory.casebook("jobs"), 40
    among_sixty(book, tried_each)

    def file_bytes():
        with book._book.reading() as session:
            ((pages,),), ((size,),) = map(session.tx.execute, ("PRAGMA page_count", "PRAGMA page_size"))
        return pages * size

    book.route("w0", track=False)
    before = file_bytes()
    routings = [book.route(f"w{number} w{number // 2}", costs={"cost": 0.1}) for number in range(count)]
    assert file_bytes() - before <= 3000 * count
    assert [book.explain(routing.id) for routing in routings] == routings


def test_a_large_routing_names_the_same_precedents_after_erasing_and_compacting(book, lore):
    among_sixty(book, 8)
    routing = book.route("w1 w2", costs={"cost": 0.1})
    assert stored(book, "answer_tails", "id") == [routing.id]
    book.erase({option.precedents[0] for option in routing.options})
    book.compact(0)
    assert book.explain(routing.id).options == routing.options
    assert admin.check(lore).ok


def test_compacting_removes_all_of_a_large_answer(book):
    among_sixty(book, 8)
    retrieval = book.retrieve("w1 w2 w3 w4 w5", k=170)
    book._log_buffer.flush()
    assert stored(book, "answer_tails", "id") == [retrieval.id]
    assert book.explain(retrieval.id).matches == retrieval.matches
    assert book.compact(0) == 1
    assert stored(book, "answer_tails", "id") == []


_NAMES = st.sampled_from(["a", "b", "cost"])
_JSON = st.recursive(
    st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=300),
    lambda inner: (
        st.dictionaries(_NAMES, inner) | st.lists(inner) | st.lists(st.fixed_dictionaries({"a": inner}), min_size=4)
    ),
    max_leaves=30,
)


@given(_JSON)
def test_any_answer_survives_compression(value):
    assert compression.decompress(compression.compress(value)) == value
    packed = compression.compress_numbers(compression.to_columns(value))
    assert compression.from_columns(compression.decompress(packed)) == value


@given(st.lists(st.none() | st.builds(round, st.floats(-2e6, 2e6), st.integers(0, 14)), min_size=4, max_size=8))
def test_any_column_of_rounded_numbers_survives_packing(column):
    records = [{"a": number} for number in column]
    assert compression.from_columns(compression.to_columns(records)) == records


def test_compacting_keeps_a_shared_query_until_its_last_retrieval_goes(book):
    book.record_outcome("a", True, agent="acme")
    book.retrieve(SECRET * 9), book.retrieve("other")
    routing = book.route(SECRET * 9)
    assert book.compact(0) == 2
    assert (book.explain(routing.id).query["problem"], len(stored(book, "queries", "id"))) == (SECRET * 9, 1)


@pytest.mark.parametrize("retained_again", [False, True])
def test_a_buffered_query_does_not_bring_erased_text_back(book, location, unhurried, retained_again):
    book.retain({"id": "s", "problem": SECRET})
    with caselore.open(location) as reader:
        theirs = reader.casebook("jobs")
        # The filter leaves the case out of the answer, so that only the text can tell.
        asked = [theirs.retrieve(SECRET, where={"id": "a"}), theirs.retrieve(like="s"), theirs.retrieve("roof")]
        book.record_feedback("a", True, retrieval=asked[0].id, key="early")
        book.erase("s")
        if retained_again:
            book.retain({"id": "s", "problem": "Something else"})
        theirs.record_feedback("a", True, retrieval=asked[0].id, key="late")
        assert theirs.explain(asked[0].id).query == {"erased": True}
    assert [book.explain(each.id).query.get("problem") for each in asked] == [None, None, "roof"]
    assert [feedback.context for feedback in book.feedback("a")] == [None, None]
    assert len(stored(book, "queries", "id")) == 1


def test_a_text_that_is_asked_anew_after_an_erase_is_logged(book):
    book.retain({"id": "s", "problem": SECRET * 9})
    before = book.retrieve(SECRET * 9)
    book.erase("s")
    after = book.retrieve(SECRET * 9)
    book.usage()
    assert [book.explain(each.id).query.get("problem") for each in (before, after)] == [None, SECRET * 9]


def test_writers_go_on_while_an_erase_waits_for_a_slow_reader(tmp_path):
    path = tmp_path / "lore.db"
    with caselore.open(path) as lore, caselore.open(path, tenant="other", timeout=30) as other:
        (book := lore.casebook("jobs")).retain({"id": "s", "problem": SECRET})
        theirs, erasing = other.casebook("jobs"), threading.Thread(target=book.erase, args=["s"])
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT COUNT(*) FROM cases")
            erasing.start()
            while "s" in book:
                pass
            for number in range(20):
                theirs.retain({"problem": f"Roof {number}"})
            assert erasing.is_alive()
        erasing.join()
        assert not [file for file in tmp_path.glob("*.db*") if file.is_file() and b"Quillfeather" in file.read_bytes()]
