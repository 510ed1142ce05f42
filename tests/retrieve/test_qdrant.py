"""Each test runs in the client's local mode, and with `-m qdrant_server` against a server or Qdrant's engine."""

import os
import random
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest

import caselore
from caselore import Category, Date, Feature, InputError, Number, Paths, Schema, Sequence, Set, Text, Vector, snapshots

pytest.importorskip("qdrant_client")

from caselore.retain import erasure, feed
from caselore.retrieve.qdrant import search, sync
from caselore.retrieve.qdrant.client import Collection
from caselore.retrieve.qdrant.ledger import Ledger

SCHEMA = Schema(
    {
        "trade": Category(weight=2, table={"gas": {"heating": 0.6}}),
        "rooms": Number(scale=2),
        "area": Number(curve="ratio"),
        "due": Date(scale=60, curve="exponential"),
        "tags": Set(),
        "parts": Set(rarity=True),
        "files": Paths(),
        "order": Sequence(),
        "look": Vector(),
        "remark": Text(),
    }
)
WORDS = [f"{a}{b}" for a in ("pip", "tap", "wir", "rof", "gut", "val") for b in ("ak", "ol", "um", "ix", "ot", "az")]
TRADES = ["gas", "heating", "roofing", "wiring"]


def job(number):
    chance = random.Random(number)
    trade, rooms, agent = chance.choice(TRADES), chance.randint(1, 9), chance.choice(["acme", "bolt"])
    features = {
        "trade": trade,
        "rooms": rooms,
        "area": chance.uniform(-20, 200),
        "due": f"2025-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "tags": chance.sample(WORDS[:6], chance.randint(0, 3)),
        "parts": chance.sample(WORDS, 3),
        "files": [f"{chance.choice('ab')}/{chance.choice(WORDS[:4])}/{chance.choice(WORDS)}"],
        "order": chance.choices("abcd", k=4),
        "look": [chance.gauss(0, 1) for _ in range(3)],
        "remark": chance.choice(WORDS),
    }
    return {
        "id": f"j{number}",
        "problem": " ".join(chance.choices(WORDS, range(1, 37), k=chance.randint(3, 9))),
        "features": {name: value for name, value in features.items() if name == "trade" or chance.random() < 0.9},
        "plan": [{"action": "quote"}, {"action": f"fix {trade}", "agent": agent}],
        "meta": {"region": chance.choice(["north", 1, True, ["north", "east"]]), "floor": chance.randint(0, 5)},
        "created_at": f"2025-01-01T{number // 60 % 24:02}:{number % 60:02}:00Z",
        "outcomes": [
            {"agent": agent, "success": (agent == "acme") == (trade == "gas"), "results": {"cost": rooms * 50}}
        ],
    }


def asked(number):
    return {"problem": job(number)["problem"], "features": job(number)["features"]}


def scored(book, **query):
    return [(match.case.id, round(match.score, 9)) for match in book.retrieve(**query, track=False).matches]


def collections(lore):
    with lore._qdrant.client() as client:
        return {each.name for each in client.get_collections().collections}


@pytest.fixture(params=["local", pytest.param("server", marks=pytest.mark.qdrant_server)])
def url(request, monkeypatch):
    # Fewer candidates than cases, or nothing would depend on which ones Qdrant chooses.
    monkeypatch.setattr(search, "CANDIDATES", 25)
    monkeypatch.setattr(sync, "_CASES", 40)
    if request.param == "local":
        return "qdrant-local::memory:"
    return os.environ.get("CASELORE_TEST_QDRANT") or request.getfixturevalue("cloud").url


@pytest.fixture
def cloud(tmp_path):
    pytest.importorskip("qdrant_edge")
    from qdrant_server import Server

    with Server(tmp_path / "qdrant") as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lore.db"


@pytest.fixture
def indexed(path, url):
    with caselore.open(path, index=url) as lore:
        yield lore
        with lore._qdrant.client() as client:
            for name in lore.casebooks():
                client.delete_collection(f"caselore-{lore.casebook(name)._book.uid}")


@pytest.fixture
def book(indexed):
    jobs = indexed.casebook("jobs", SCHEMA)
    jobs.retain_many(map(job, range(100)))
    return jobs


@pytest.fixture
def exact(path, book):
    with caselore.open(path) as lore:
        yield lore.casebook("jobs")


def assert_same(book, exact, **options):
    for number in range(1000, 1003):
        assert scored(book, **asked(number), **options) == scored(exact, **asked(number), **options)


@contextmanager
def failing(owner, method, after=0):
    real, calls = getattr(owner, method), iter(range(after))

    def fail(*arguments, **options):
        if next(calls, None) is None:
            raise caselore.StoreError("Qdrant has gone")
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, fail)
        yield


def test_similarities_equal_the_exact_ones_for_each_feature_type(book, exact):
    assert_same(book, exact)
    for number in (1000, 1001, 1002):
        alone = [{"features": {name: value}} for name, value in job(number)["features"].items()]
        for query in [*alone, {"problem": job(number)["problem"]}]:
            ours, theirs = ([score for _, score in scored(each, **query, k=3)] for each in (book, exact))
            assert ours == theirs, query


def test_the_nearest_numbers_are_found_among_many_close_ones(indexed):
    book = indexed.casebook("close", Schema({"size": Number(scale=100)}))
    book.retain_many({"id": str(size), "features": {"size": size / 10}} for size in range(250))
    assert {key for key, _ in scored(book, features={"size": 12.31}, k=3)} == {"122", "123", "124"}


def test_filters_apply_before_candidates_are_chosen(book, exact):
    book.record_outcome("j7", True)
    book.record_outcome("j7", True)
    for where in (
        {"trade": "gas", "rooms": {"gte": 7}},
        {"trade": {"ne": "gas"}, "rooms": {"in": [1, None]}},
        {"area": {"lt": 0}},
        {"rooms": None},
        {"due": {"gt": "2025-11-01"}},
        {"tags": []},
        {"tags": {"all": WORDS[:2]}},
        {"tags": {"all": []}, "meta.floor": 2},
        {"parts": {"any": WORDS[:2]}},
        {"remark": {"in": WORDS[:3]}},
        {"meta.region": True},
        {"meta.region": {"any": ["north"]}, "meta.floor": {"gt": 4}},
        {"meta.unseen": 1},
        {"id": {"in": ["j3", "j4"]}},
        {"id": {"in": []}},
        {"created_at": {"lt": "2025-01-01T00:05:00Z"}},
        {"outcome_count": 3, "confidence": {"gt": 0.5}},
        {"status": "retired"},
    ):
        assert scored(book, **asked(1000), where=where, k=12) == scored(exact, **asked(1000), where=where, k=12), where


def test_a_filter_that_cannot_be_pushed_down_is_refused(book):
    with pytest.raises(InputError, match=r"meta\.region.*cannot compare texts"):
        book.retrieve("pipak", where={"meta.region": {"gt": "m"}})
    with pytest.raises(InputError, match="past standing"):
        book.retrieve("pipak", where={"confidence": {"gt": 0.5}}, as_of="2025-06-01")


def test_revisions_statuses_and_the_past_are_followed(book, exact):
    before = book.retrieve(**asked(1000))
    first, second = (match.case.id for match in before.matches[:2])
    book.retire(first)
    book.retain(job(5000) | {"id": second, "outcomes": []})
    book.retain(job(1001))
    assert_same(book, exact)
    assert_same(book, exact, as_of=before.at)
    assert_same(book, exact, as_of="2025-01-01T00:30:00Z")
    assert scored(book, like="j9") == scored(exact, like="j9")
    book.reinstate(first)
    assert scored(book, **asked(1000))[0][0] == first


def test_a_query_like_no_case_gives_the_newest_and_k_may_exceed_the_candidates(book, exact):
    assert scored(book, problem="zebra") == scored(exact, problem="zebra")
    assert scored(book) == scored(exact)
    assert len(scored(book, problem="pipak", k=90)) == 90


def test_feedback_lifts_a_case_from_beyond_the_candidates(book, exact):
    problem = job(1000)["problem"]
    far = scored(exact, problem=problem, k=100)[60][0]
    book.record_feedback(far, True, context=problem)
    ranked = scored(book, problem=problem, rank="usefulness")
    assert ranked == scored(exact, problem=problem, rank="usefulness")
    assert ranked[0][0] == far


def test_decisions_equal_the_exact_ones_while_the_sample_holds_every_case(book, exact):
    query = asked(1000)
    assert book.route(**query).options == exact.route(**query).options
    assert book.calibrate(**query).stats == exact.calibrate(**query).stats
    assert book.adapt(**query).steps == exact.adapt(**query).steps
    assert book.suggest(**query, feature="trade").options == exact.suggest(**query, feature="trade").options
    assert book.brief(**query).startswith(exact.brief(**query))


def test_decisions_hold_on_a_sample(book, monkeypatch):
    monkeypatch.setattr(search, "SAMPLE", 30)
    book.record_outcome("j50", True, agent="rare", results={"cost": 7, "days": 3})
    routing = book.route(features={"trade": "gas"})
    assert routing.agent == "acme"
    assert sum(option.count for option in routing.options) <= 55
    options = book.route(features={"trade": "gas"}, candidates=["acme", "rare"]).options
    assert {option.agent: option.count for option in options}["rare"] == 1
    assert book.route(features={"trade": "roofing"}, candidates=["acme", "bolt"]).agent == "bolt"
    stats = book.calibrate(features={"rooms": 8}).stats
    assert (stats["cost"].estimate, stats["days"].estimate) == (pytest.approx(400, rel=0.1), 3)
    assert book.calibrate(features={"rooms": 8}, agent="rare").stats["cost"].estimate == pytest.approx(7)
    assert [step.action for step in book.adapt(features={"trade": "wiring"}).steps] == ["quote", "fix wiring"]


def test_results_say_that_they_are_approximate(book, exact):
    found = book.retrieve("pipak")
    assert found.approximate
    assert book.explain(found.id).approximate
    assert not exact.retrieve("pipak").approximate
    for call in (book.retrieve, book.route, book.calibrate, book.adapt):
        assert any(note.startswith("Approximate") for note in call("pipak").notes)
    assert "approximate" in book.brief("pipak")
    assert all(len(book.brief("pipak", max_chars=most)) <= most for most in (1, 60, 500))


def test_notes_go_by_the_whole_casebook(book, exact):
    for query in (
        {"features": {"trade": "wiring", "rooms": 9}, "where": {"trade": "gas", "rooms": {"lt": 3}}},
        {"features": {"trade": "moats", "rooms": 99}},
    ):
        assert book.retrieve(**query).notes[:-1] == exact.retrieve(**query).notes


def test_a_type_of_ones_own_is_scored_and_flagged(indexed):
    @dataclass(frozen=True, kw_only=True)
    class Initial(Feature, kind="qdrant initial"):
        def similarity(self, query, case):
            return 1.0 if query == case else 0.5 * (query[0] == case[0])

    book = indexed.casebook("own", Schema({"name": Initial()}))
    book.retain_many({"id": name, "features": {"name": name}} for name in ("ash", "elm", "alder"))
    assert scored(book, features={"name": "ash"}) == [("ash", 1), ("alder", 0.5), ("elm", 0)]
    assert "only an equal value" in book.retrieve(features={"name": "ash"}).notes[-1]


def embedder(salt):
    def embed(texts):
        meanings = [random.Random(zlib.crc32(text.split()[0][:3].encode()) + salt) for text in texts]
        return [[chance.gauss(0, 1) for _ in range(16)] for chance in meanings]

    return embed


def test_embeddings_find_cases_that_share_no_word_and_follow_a_new_model(indexed, path):
    with caselore.open(path) as plain:
        for salt in (0, 1):
            schema = Schema(problem=Text(embedder=embedder(salt)))
            book, exact = indexed.casebook("texts", schema), plain.casebook("texts", schema)
            book.retain_many(({"id": f"j{n}", "problem": job(n)["problem"]} for n in range(80)), embed=False)
            book.retrieve()
            book.embed()
            for problem in ("pipeline", "tapestry valix"):
                ours, theirs = ([score for _, score in scored(each, problem=problem)] for each in (book, exact))
                assert ours == pytest.approx(theirs, abs=1e-6)
                assert ours[0] > 0.5


def test_garden_search_works(indexed, tmp_path):
    from caselore.garden import Garden

    (folder := tmp_path / "garden").mkdir()
    for number in range(40):
        (folder / f"n{number}.md").write_text(f"# Note {number}\n\n{job(number)['problem']}\n")
    (folder / "leak.md").write_text("# Leak\n\nThe EntityManager leaks connections.\n")
    garden = Garden(folder, indexed)
    garden.sync()
    found = garden.search("entity manager")
    assert (found.matches[0].case.id, found.approximate) == ("leak", True)


def test_a_change_of_schema_is_followed(indexed, book, exact):
    assert_same(book, exact)
    indexed.casebook("jobs", Schema({**SCHEMA.features, "colour": Category()}))
    book.retain({"id": "red", "features": {"colour": "red"}, "created_at": "2020-01-01"})
    assert scored(book, features={"colour": "red"}, k=1) == [("red", 1)]
    indexed.casebook("jobs", Schema({**SCHEMA.features, "area": replace(SCHEMA.features["rooms"], scale=30)}))
    assert scored(book, features={"area": 70}) == scored(exact, features={"area": 70})


def test_more_changes_than_are_listed_at_once_are_all_followed(book, exact, monkeypatch):
    monkeypatch.setattr(feed, "_SLOTS", 30)
    assert len(scored(book, k=100)) == 100
    assert_same(book, exact)


def test_a_passage_of_a_long_text_is_found(book, exact):
    filler = " ".join(job(number)["problem"] for number in range(300))
    book.retain({"id": "long", "problem": f"{filler} zebra crossing {filler}", "created_at": "2020-01-01"})
    assert scored(book, problem="zebra crossing valaz") == scored(exact, problem="zebra crossing valaz")
    assert scored(book, problem="zebra crossing valaz")[0][0] == "long"


def test_a_deleted_collection_is_rebuilt(indexed, book, exact):
    book.retrieve()
    indexed._qdrant.drop_collection(book._book.uid)
    assert_same(book, exact)


def test_a_database_put_back_from_a_copy_is_not_answered_from_its_lost_future(indexed, url, tmp_path):
    live, copy = tmp_path / "live.db", tmp_path / "copy.db"
    with caselore.open(live) as lore:
        lore.casebook("jobs", SCHEMA).retain_many(map(job, range(40)))
    shutil.copy(live, copy)
    for location, numbers in ((live, range(40, 70)), (copy, range(70, 100))):
        with caselore.open(location, index=url) as lore, caselore.open(location) as plain:
            lore.casebook("jobs").retain_many(map(job, numbers))
            assert_same(lore.casebook("jobs"), plain.casebook("jobs"))
            uid = lore.casebook("jobs")._book.uid
    indexed._qdrant.drop_collection(uid)


def test_a_restore_removes_the_old_collection(indexed, book):
    taken, before = snapshots.create(indexed), scored(book, **asked(1000))
    book.retain(job(1000))
    old = f"caselore-{book._book.uid}"
    assert old in collections(indexed)
    snapshots.restore(indexed, taken.name, force=True)
    assert old not in collections(indexed)
    assert scored(indexed.casebook("jobs"), **asked(1000)) == before


@pytest.mark.parametrize("writes", range(1, 7))
def test_catching_up_may_stop_at_any_write(book, exact, writes):
    with failing(Collection, "put", writes), pytest.raises(caselore.StoreError):
        book.retrieve()
    book.retain(job(2000) | {"id": "j1", "outcomes": []})
    assert_same(book, exact)


def test_an_overtaken_replica_counts_nothing_twice_and_revives_nothing(indexed, book, exact, path, url, monkeypatch):
    real = Collection.put

    def overtaken(collection, points, *arguments):
        if "slot" in points[0].payload:
            monkeypatch.setattr(Collection, "put", real)
            with caselore.open(path, index=url) as other, other.casebook("jobs")._book.writing() as session:
                erasure.erase(session, ["j0"])
            with caselore.open(path, index=url) as other:
                other.casebook("jobs").retrieve()
        real(collection, points, *arguments)

    monkeypatch.setattr(Collection, "put", overtaken)
    book.retrieve()
    assert "j0" not in book
    assert 0 not in {point.payload.get("slot") for point in points_of(indexed, book)}
    assert_same(book, exact)


def test_replicas_write_and_query_at_once(book, exact, path, url):
    def work(start):
        with caselore.open(path, index=url) as lore:
            for number in range(start, start + 4):
                lore.casebook("jobs").retain(job(number))
                assert scored(lore.casebook("jobs"), **asked(number), k=1)[0][0] == f"j{number}"

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, (200, 300, 400)))
    assert_same(book, exact)


def points_of(lore, book):
    with lore._qdrant.client() as client:
        return client.scroll(f"caselore-{book._book.uid}", limit=10_000)[0]


def test_erasing_reaches_qdrant_at_once_and_no_text_is_ever_there(indexed, book, exact):
    book.retain({"id": "secret", "problem": "zanzibar", "meta": {"owner": "zanzibar"}})
    book.retain({"id": "secret", "problem": "zanzibar again"})
    assert scored(book, problem="zanzibar")[0][0] == "secret"
    held = points_of(indexed, book)
    assert [point.payload.get("slot") for point in held].count(100) == 2
    assert not any(word in repr(held) for word in ("zanzibar", "secret", "roofing"))
    with failing(Ledger, "cursor"), pytest.raises(caselore.StoreError, match="Erase again"):
        book.erase("secret")
    book.erase("secret")
    assert 100 not in {point.payload.get("slot") for point in points_of(indexed, book)}
    assert scored(book, problem="zanzibar pipak") == scored(exact, problem="zanzibar pipak")


def test_each_store_can_be_followed(location, indexed, url):
    with caselore.open(location, tenant="stored", index=url) as lore, caselore.open(location, tenant="stored") as plain:
        book = lore.casebook("jobs", SCHEMA)
        book.retain_many(map(job, range(50)))
        before = book.retrieve().at
        book.retain(job(60) | {"id": "j1", "outcomes": []})
        book.erase("j2")
        assert_same(book, plain.casebook("jobs"), rank="usefulness")
        assert_same(book, plain.casebook("jobs"), as_of=before)
        lore._qdrant.drop_collection(book._book.uid)


def test_tenants_share_neither_cases_nor_word_counts(book, exact, path, url):
    with caselore.open(path, tenant="other", index=url) as lore:
        theirs = lore.casebook("jobs")
        theirs.retain({"id": "theirs", "problem": job(1000)["problem"]})
        assert [key for key, _ in scored(theirs, problem="pipak valaz")] == ["theirs"]
        assert_same(book, exact)
        lore._qdrant.drop_collection(theirs._book.uid)


def test_dropping_a_casebook_removes_its_collection_or_else_nothing(indexed, book):
    book.retrieve()
    name = f"caselore-{book._book.uid}"
    with failing(Collection, "drop"), pytest.raises(caselore.StoreError):
        indexed.drop("jobs")
    assert (len(book), name in collections(indexed)) == (100, True)
    indexed.drop("jobs")
    assert (indexed.casebooks(), name in collections(indexed)) == ([], False)


def test_a_replica_that_is_overtaken_by_a_drop_leaves_no_collection(indexed, book, path, monkeypatch):
    create = Collection.create

    def overtaken(collection, dense):
        with caselore.open(path) as other:
            other.casebook("jobs")._book.drop()
        return create(collection, dense)

    monkeypatch.setattr(Collection, "create", overtaken)
    with pytest.raises(caselore.StoreError, match="dropped"):
        book.retrieve()
    assert f"caselore-{book._book.uid}" not in collections(indexed)


@pytest.mark.qdrant_server
def test_a_batch_with_large_payloads_is_split_into_requests_that_qdrant_takes(path, cloud, monkeypatch):
    monkeypatch.setattr("qdrant_server.REQUEST_BYTES", 400_000)
    monkeypatch.setattr("caselore.retrieve.qdrant.client._REQUEST_BYTES", 100_000)
    with caselore.open(path, index=cloud.url) as lore:
        book = lore.casebook("jobs")
        book.retain_many({"id": n, "problem": "leak", "meta": {"seen": list(range(n, n + 500))}} for n in range(80))
        assert [match.case.id for match in book.retrieve("leak", where={"meta.seen": {"any": [0]}}).matches] == ["0"]


@pytest.mark.qdrant_server
def test_any_number_of_features_stays_within_the_cap_on_payload_indexes(path, cloud):
    kinds = [(Number(), lambda n: n), (Category(), str), (Set(), lambda n: [n, "x"])] * 40
    with caselore.open(path, index=cloud.url) as lore:
        book = lore.casebook("wide", Schema({f"f{place}": kind for place, (kind, _) in enumerate(kinds)}))
        book.retain_many({"id": n, "features": {f"f{at}": of(n) for at, (_, of) in enumerate(kinds)}} for n in range(5))
        for first in (0, 117):
            filters = {f"f{first}": {"gt": 2, "lte": 3}, f"f{first + 1}": "3", f"f{first + 2}": {"any": [3]}}
            for name, test in filters.items():
                assert [match.case.id for match in book.retrieve(where={name: test}).matches] == ["3"]


@pytest.mark.qdrant_server
def test_the_cap_on_collections_is_named(path, cloud):
    cloud.most_collections = 0
    with caselore.open(path, index=cloud.url) as lore, pytest.raises(caselore.StoreError, match="needs a collection"):
        lore.casebook("jobs").retrieve("leak")


@pytest.mark.qdrant_server
def test_queries_ask_for_nothing_that_a_lost_replica_would_refuse(path, cloud):
    with caselore.open(path, index=cloud.url) as lore:
        (book := lore.casebook("jobs", SCHEMA)).retain_many(map(job, range(2)))
        book.retrieve()
        cloud.replica_lost = True
        book.retain(job(2))
        book.erase("j0")
        assert {match.case.id for match in book.retrieve(**asked(2)).matches} == {"j1", "j2"}
