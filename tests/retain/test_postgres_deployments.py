"""PostgreSQL as it is deployed: behind a pooler, and through a failover."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import pytest
from postgres_server import Pooler, Server, new_schema

import caselore
from caselore import NotFoundError, StoreError, admin
from caselore.retain import feed, fits, log_buffer


def test_schemas_that_share_a_poolers_sessions_keep_their_cases_apart(postgres):
    schemas = [new_schema(), new_schema()]

    def work(url, name):
        with caselore.open(url) as lore:
            book = lore.casebook("jobs")
            book.retain_many({"id": f"{name}-{n}", "problem": f"leak {n}"} for n in range(40))
            for n in range(40, 55):
                book.retain({"id": f"{name}-{n}", "problem": f"leak {n}"}, [{"success": True}])
                assert book.retrieve(f"leak {n}").matches[0].case.id == f"{name}-{n}"
            book.erase(f"{name}-0")

    with Pooler(postgres) as pooler, ThreadPoolExecutor() as threads:
        list(threads.map(work, [pooler.url(schema=name) for name in schemas], schemas))
        with postgres._psycopg.connect(pooler.url(), autocommit=True, prepare_threshold=None) as neighbour:
            leaked = "SELECT name FROM pg_settings WHERE source = 'session' AND name !~ 'name|encoding|Style|Zone'"
            for sql in (leaked, leaked, "SELECT name FROM pg_prepared_statements"):
                assert neighbour.execute(sql).fetchall() == []
    for name in schemas:
        with caselore.open(postgres.url(schema=name)) as lore:
            assert {entry.case.id for entry in lore.casebook("jobs").scan()} == {f"{name}-{n}" for n in range(1, 55)}
            assert admin.check(lore).ok


def either(*servers, **options):
    hosts = ",".join(f"{quote(str(server.folder), safe='')}:5432" for server in servers)
    options = "".join(f"&{name}={value}" for name, value in options.items())
    return f"postgresql://admin@{hosts}/postgres?target_session_attrs=read-write{options}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_promoting_a_synchronous_standby_under_load_loses_no_acknowledged_write():
    acknowledged, stopping = [], threading.Event()

    def write(lore, name):
        number = 0
        while not stopping.is_set():
            with suppress(StoreError):
                acknowledged.append(lore.casebook("jobs").retain({"id": f"{name}{number}", "problem": "leak"}))
                number += 1
                lore.casebook("jobs").retrieve("leak")
            time.sleep(0.01)

    with Server() as primary, Server(standby_of=primary) as standby:
        # A server that does not wait by default must not make caselore's writes any less safe.
        for setting in ("synchronous_standby_names = '*'", "synchronous_commit = off"):
            primary.sql(f"ALTER SYSTEM SET {setting}")
        primary.sql("SELECT pg_reload_conf()")
        wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
        replicas = [caselore.open(either(primary, standby, pool_size=size)) for size in (2, 3)]
        with replicas[0], replicas[1], ThreadPoolExecutor() as threads:
            running = [threads.submit(write, lore, name) for lore, name in zip(replicas, "ab", strict=True)]
            try:
                wait_until(lambda: len(acknowledged) > 20)
                primary.stop("immediate")
                standby.sql("SELECT pg_promote()")
                before = len(acknowledged)
                wait_until(lambda: {case_id[0] for case_id in acknowledged[before + 10 :]} == {"a", "b"})
            finally:
                stopping.set()
            for future in running:
                future.result()
            for lore in replicas:
                found = lore.casebook("jobs").retrieve("leak", k=1000).matches
                assert {match.case.id for match in found} >= set(acknowledged)
            assert admin.check(replicas[0]).ok


def test_after_a_lagging_standby_is_promoted_nothing_answers_from_the_lost_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(log_buffer, "_DELAY", 600)
    with Server() as primary:
        with caselore.open(primary.url()) as lore:
            lore.casebook("jobs").retain({"id": "kept", "problem": "leak"}, [{"agent": "acme", "success": False}])
        with Server(standby_of=primary) as standby:
            standby.stop()
            url = either(primary, standby, index_folder=tmp_path)
            with caselore.open(url) as lore:
                book = lore.casebook("jobs")
                book.retain({"id": "lost", "problem": "leak"}, [{"agent": "ghost", "success": True}])
                assert book.route("leak").agent == "ghost"
                unlogged = book.retrieve("leak")
                with book._book.reading() as session:
                    fitted_at = feed.Checkpoint.of(session)
                with caselore.open(url) as saver:
                    saver.casebook("jobs").retrieve("leak", track=False)
                primary.stop("immediate")
                standby.start()
                standby.sql("SELECT pg_promote()")
                # The same number of writes again, so that only their stamps tell the two histories apart.
                book.retain({"id": "new", "problem": "leak"}, [{"agent": "bolt", "success": True}])
                with caselore.open(url) as restarted:
                    for reader in (restarted.casebook("jobs"), book):
                        assert {match.case.id for match in reader.retrieve("leak").matches} == {"kept", "new"}
                        assert [option.agent for option in reader.route("leak").options] == ["bolt", "acme"]
                assert not fits.save(book._book, "key", b"fit", fitted_at)
                with pytest.raises(NotFoundError):
                    book.explain(unlogged.id)
