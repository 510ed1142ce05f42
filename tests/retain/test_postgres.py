"""What only a PostgreSQL database promises."""

import logging
import random
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import Server, new_schema

import caselore
from caselore import CaseloreError, InputError, StoreError, snapshots
from caselore.cli import main
from caselore.retain import migrations, tokens

SECRET = "zqxsecret"


@pytest.fixture
def schema_name():
    return new_schema()


@pytest.fixture
def url(postgres, schema_name):
    return fill(postgres.url(schema=schema_name))


@pytest.fixture(scope="module")
def own_server():
    with Server() as server:
        yield server


def fill(url):
    with caselore.open(url) as lore:
        lore.casebook("jobs").retain_many({"id": n, "problem": f"leak {n}"} for n in range(20))
    return url


def answer(url):
    with caselore.open(url) as lore:
        return lore.casebook("jobs").retrieve("leak 3", track=False).matches


def soon(check):
    """The first true answer of `check`, for what the server does in its own time."""
    for _ in range(3000):
        if found := check():
            return found
        time.sleep(0.01)
    return None


def tables(server, schema):
    return {name for (name,) in server.sql(f"SELECT tablename FROM pg_tables WHERE schemaname = '{schema}'")}


def test_a_newer_format_is_refused_untouched_even_by_a_process_already_running(postgres, schema_name, url):
    with caselore.open(url) as running:
        book = running.casebook("jobs")
        postgres.sql(f"UPDATE {schema_name}.caselore_format SET format = 99")
        for call in (lambda: caselore.open(url), lambda: book.retire("3"), lambda: book.get("3")):
            with pytest.raises(StoreError, match="newer caselore"):
                call()
    assert postgres.sql(f"SELECT format, seq FROM {schema_name}.caselore_format, {schema_name}.books") == [(99, 1)]


def test_another_programs_tables_are_left_alone(postgres):
    postgres.sql("CREATE DATABASE theirs")
    postgres.sql("CREATE TABLE cases AS SELECT 'theirs' AS id", "theirs")
    with pytest.raises(StoreError, match="another program"):
        caselore.open(postgres.url(database="theirs", schema="public"))
    assert answer(fill(postgres.url(database="theirs")))
    assert postgres.sql("SELECT * FROM cases", "theirs") == [("theirs",)]
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", "theirs") == [("cases",)]


@pytest.mark.parametrize("is_new", [True, False])
def test_replicas_that_start_together_migrate_once(postgres, schema_name, monkeypatch, is_new):
    url, together = postgres.url(schema=schema_name), threading.Barrier(12)
    if not is_new:
        fill(url)
    step = ("CREATE TABLE added (x BIGINT)", "INSERT INTO added VALUES (1)")
    monkeypatch.setattr(migrations, "STEPS", (*migrations.STEPS, step))

    def start(replica):
        together.wait()
        with caselore.open(f"{url}&application_name=replica{replica}") as lore:
            return len(lore.casebook("jobs"))

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(start, range(12))) == {0 if is_new else 20}
    assert postgres.sql(f"SELECT x FROM {schema_name}.added") == [(1,)]


def test_a_failing_migration_is_rolled_back(url, monkeypatch):
    before = answer(url)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "STEPS", (*migrations.STEPS, ("DROP TABLE cases", "DROP TABLE missing")))
        with pytest.raises(StoreError, match="missing"):
            caselore.open(url)
    assert answer(url) == before


def test_a_write_holds_up_only_its_casebook_and_a_whole_database_write_holds_up_all(postgres, url):
    elsewhere = fill(postgres.url(schema=new_schema()))
    with caselore.open(url) as holder, caselore.open(url, timeout=0) as lore, caselore.open(elsewhere) as apart:
        jobs, notes = lore.casebook("jobs"), lore.casebook("notes")
        with holder._store.write(jobs._book.key):
            notes.retain({"problem": "Goes on"})
            with pytest.raises(StoreError, match="try again"):
                jobs.retire("3")
        with holder._store.write(None):
            with pytest.raises(StoreError, match="try again"):
                notes.retain({"problem": "Waits"})
            assert (len(notes), apart.casebook("jobs").retire("3").status) == (1, "retired")


def test_waiting_writers_leave_readers_a_connection(postgres, url):
    with caselore.open(url) as holder, caselore.open(f"{url}&pool_size=1") as lore, ThreadPoolExecutor(4) as pool:
        book = lore.casebook("jobs")
        with holder._store.write(None):
            writes = [pool.submit(book.record_outcome, "3", True) for _ in range(4)]
            assert soon(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert book.get("3").outcome_count == 0
        assert sorted(write.result().outcome_count for write in writes) == [1, 2, 3, 4]


def test_many_tenants_share_a_few_connections_and_closing_ends_them(postgres, url):
    connections = "SELECT pid FROM pg_stat_activity WHERE application_name = 'tenants'"
    *others, last = [caselore.open(f"{url}&application_name=tenants", tenant=f"t{n}") for n in range(30)]
    for lore in (*others, last):
        lore.casebook("jobs")
    assert len(postgres.sql(connections)) == 2
    for lore in others:
        lore.close()
    with pytest.raises(StoreError, match="closed"):
        others[0].casebooks()
    with last:
        assert last.casebooks() == ["jobs"]
    assert soon(lambda: not postgres.sql(connections))


def test_order_ignores_the_databases_locale(postgres):
    try:
        postgres.sql("CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    except Exception as error:
        pytest.skip(f"needs PostgreSQL 15 or later, with ICU: {error}")
    sources = ["B", "Z", "_", "a", "é"]
    with caselore.open(postgres.url(database="english")) as lore:
        book = lore.casebook("jobs")
        book.retain_many([{"problem": "Leak", "citations": [{"source": s, "at": "2026-01-01"} for s in sources[::-1]]}])
        assert [each["source"] for each in list(book.export())[1]["citations"]] == sources


def test_an_encoding_that_cannot_hold_every_name_is_refused(postgres):
    postgres.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(StoreError, match="UTF8"):
        caselore.open(postgres.url(database="latin"))


def test_portable_sql_gives_what_sqlite_gives(lore):
    lore.casebook("jobs").retain_many({"id": n, "problem": "Leak"} for n in range(4))
    with lore._store.read() as tx:
        (row,) = tx.execute("SELECT SUM(slot), AVG(slot), '100% sure?' FROM cases WHERE slot >= ?", (0,))
    assert repr(row) == "(6, 1.5, '100% sure?')"


def test_a_name_too_long_to_index_is_refused_as_input(url):
    letters = random.Random(1).choices(range(0x20000, 0x2A000), k=1000)
    with caselore.open(url) as lore:
        book = lore.casebook("jobs")
        with pytest.raises(InputError, match="2,600 bytes"):
            book.retain({"id": "".join(map(chr, letters)), "problem": "Leak"})
        longest = "".join(map(chr, letters[:650]))
        book.retain({"id": longest, "problem": "Leak"}, [{"key": longest}])
        assert len(book) == 21


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_no_error_reaches_the_caller_after_a_restart(own_server, mode):
    with caselore.open(fill(own_server.url(schema=new_schema()))) as lore, ThreadPoolExecutor(4) as pool:
        book = lore.casebook("jobs")
        list(pool.map(lambda n: book.record_outcome(book.get(n).case.id, True), range(20)))
        own_server.stop(mode)
        own_server.start()
        assert list(pool.map(lambda n: book.get(n).outcome_count, range(20))) == [1] * 20
        assert book.record_outcome("3", True).outcome_count == 2


def test_an_outage_is_an_error_until_the_server_is_back(own_server):
    with caselore.open(fill(own_server.url(schema=new_schema())), timeout=0.1) as lore:
        book = lore.casebook("jobs")
        own_server.stop()
        try:
            with pytest.raises(StoreError, match="cannot be reached"):
                book.retrieve("leak")
        finally:
            own_server.start()
        assert book.retrieve("leak").matches


def test_a_write_cut_off_before_its_commit_leaves_nothing(postgres, url):
    def write(book):
        with book._book.writing() as session:
            session.change("DELETE FROM cases")
            session.tx.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    with caselore.open(url) as lore:
        with pytest.raises(StoreError, match="Nothing was written"):
            write(lore.casebook("jobs"))
        assert len(list(lore.casebook("jobs").scan())) == 20


def test_a_commit_whose_answer_is_lost_is_safe_to_retry(url, monkeypatch):
    from caselore.retain.postgres import Statements

    def cut_off_after_committing(tx, flush=Statements.flush):
        commits = any(statement.sql == "COMMIT" for statement in tx._queued)
        rows = flush(tx)
        if commits:
            tx.connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return rows

    with caselore.open(url) as lore:
        book = lore.casebook("jobs")
        with monkeypatch.context() as patch:
            patch.setattr(Statements, "flush", cut_off_after_committing)
            with pytest.raises(StoreError, match=r"may or may not be stored.*same id or key"):
                book.record_outcome("3", True, key="k")
            found = book.retrieve("leak")
            lore._flush()
        assert book.record_outcome("3", True, key="k").outcome_count == 1
        later = book.retrieve("leak 3")
    with caselore.open(url) as lore:
        assert [lore.casebook("jobs").explain(each.id).id for each in (found, later)] == [found.id, later.id]


def test_a_standby_answers_and_refuses_writes(postgres, schema_name, url):
    with Server(standby_of=postgres) as standby, caselore.open(standby.url(schema=schema_name)) as lore:
        assert lore.casebook("jobs").retrieve("leak 3").matches == answer(url)
        with pytest.raises(StoreError, match="read-only"):
            lore.casebook("jobs").retire("3")


def test_a_role_needs_only_its_schema_and_one_that_may_only_read_answers(postgres):
    postgres.sql(
        f"CREATE ROLE owner LOGIN PASSWORD 'p@ss/word'; CREATE ROLE reader LOGIN PASSWORD '{SECRET}';"
        "CREATE SCHEMA provided AUTHORIZATION owner; GRANT pg_read_all_data TO reader"
    )
    expected = answer(fill(postgres.url("owner:p%40ss%2Fword", schema="provided")))
    with caselore.open(postgres.url(f"reader:{SECRET}", schema="provided")) as lore:
        assert lore.casebook("jobs").retrieve("leak 3").matches == expected
        with pytest.raises(StoreError, match="Grant the role"):
            lore.casebook("jobs").retire("3")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda server: server.url(f"nobody:{SECRET}"),
        lambda server: server.url("nobody", password=SECRET),
        lambda server: server.url(f"admin:{SECRET}", "missing"),
        lambda server: server.url(f"admin:x@{SECRET}"),
        lambda server: server.url(f"admin:1/{SECRET}"),
        lambda server: server.url(f"admin:x?{SECRET}"),
        lambda server: server.url(f"admin:%zz{SECRET}"),
        lambda server: server.url(f"admin:%ff{SECRET}"),
        lambda server: server.url(f"admin:{SECRET}", unknown="1"),
        lambda server: server.url(f"admin:{SECRET}", sslmode="unknown"),
        lambda server: server.url(f"admin:{SECRET}", connect_timeout="soon"),
        lambda server: server.url(f"admin:{SECRET}", schema='a"b'),
        lambda server: server.url(f"admin:{SECRET}", pool_size="0"),
        lambda server: server.url(f"admin:{SECRET}").replace("postgresql", "postgresql+psycopg"),
        lambda server: server.url(f"admin:{SECRET}").replace("//", "/"),
        lambda server: server.url(f"admin:{SECRET}").encode(),
    ],
)
def test_a_mistaken_url_is_refused_without_its_password(postgres, mistake, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(CaseloreError) as refused:
        caselore.open(mistake(postgres))
    assert SECRET not in "".join(traceback.format_exception(refused.value)) + caplog.text


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "caselore.retain.postgres", raising=False)
    with pytest.raises(StoreError, match=r'pip install "\.\[postgres\]"'):
        caselore.open(f"postgresql:///lore?host={tmp_path}")


def test_erasing_leaves_no_row_or_sample_and_says_what_may_remain(postgres, schema_name, url, capsys):
    with caselore.open(url) as lore:
        lore.casebook("jobs").retain({"id": "s", "problem": "zqx"}, [{"key": "zqx", "note": "zqx"}, {"note": "zqx"}])
    postgres.sql("ANALYZE")
    assert main(["erase", "s", "--yes", "--db", url]) == 0
    assert "write-ahead log" in capsys.readouterr().out
    rows = [postgres.sql(f"SELECT t::text FROM {schema_name}.{table} t") for table in tables(postgres, schema_name)]
    samples = postgres.sql(f"SELECT s::text FROM pg_stats s WHERE schemaname = '{schema_name}'")
    assert [trace for trace in ("zqx", b"zqx".hex()) if trace in repr((rows, samples))] == []


def test_snapshots_need_a_folder_and_record_no_password(postgres, schema_name, url, tmp_path, capsys):
    url, before = postgres.url(f"admin:{SECRET}", schema=schema_name), answer(url)
    assert main(["snapshot", "create", "--db", url]) == 1
    assert "--folder" in capsys.readouterr().err
    assert main(["snapshot", "create", "--db", url, "--folder", str(tmp_path)]) == 0
    assert main(["retire", "3", "--db", url]) == 0
    assert main(["snapshot", "restore", "latest", "--force", "--db", url, "--folder", str(tmp_path)]) == 0
    assert answer(url) == before
    listed = snapshots.list(tmp_path).snapshots
    assert schema_name in listed[0].source
    assert SECRET not in repr((listed, capsys.readouterr()))


def test_an_import_into_tables_known_to_be_empty_reads_few_rows_for_each(postgres, schema_name, url):
    postgres.sql("VACUUM ANALYZE")
    with caselore.open(url) as lore:
        lore.casebook("jobs").retain_many({"problem": f"Leak {n}", "feedback": [{"helped": True}]} for n in range(1500))
    counted = f"FROM pg_stat_user_tables WHERE schemaname = '{schema_name}' AND relname = 'feedback'"
    # A server process reports its counts as it ends.
    rows = soon(lambda: postgres.sql(f"SELECT idx_tup_fetch + seq_tup_read {counted} AND n_tup_ins = 1500"))
    assert rows[0][0] < 1500 * 200


def test_tokens_and_new_casebooks_wait_for_no_casebooks_writer(url):
    with caselore.open(url) as busy, caselore.open(url, tenant="b", timeout=2) as other:
        with busy.casebook("jobs")._book.writing():
            token, text = tokens.create(other._store, "b", may_write=True)
            tokens.revoke(other._store, token.id)
            other.casebook("new").retain({"problem": "Leak"})
            assert tokens.authenticate(other._store, text) is None
        with ThreadPoolExecutor(4) as pool:
            assert len({each._book.key for each in pool.map(other.casebook, "abcdefgh")}) == 8


def test_a_verb_that_only_reads_creates_no_schema(postgres, schema_name, capsys):
    typo = postgres.url(schema=schema_name)
    for words in (["casebooks", "--db", typo], ["copy", typo, postgres.url(schema=new_schema())]):
        assert main(words) == 1
        said = capsys.readouterr().err
        assert (f'schema "{schema_name}"' in said, "://" in said) == (True, False)
    # This fails if it exists.
    postgres.sql(f"CREATE SCHEMA {schema_name}")
