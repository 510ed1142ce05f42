import gc
import inspect
import os
import shutil
import tempfile
from contextlib import closing, nullcontext

# Set before NumPy loads. The tests run in parallel, and BLAS threads that spin would take each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start a new process, and without cached bytecode each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
from caselore_server import CaseloreServer, runs_remotely
from hypothesis import HealthCheck, settings
from postgres_server import Server, SpareSchema, new_schema

import caselore

settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


STORES = ["sqlite", "postgres"]
# The interfaces add no SQL, so they run on every store only if CASELORE_TEST_ALL_STORES is set.
CONTRACT = {"attempts", "cases", "garden", "retain", "retrieve", "reuse", "reviews", "revise"}
# These open the database's file themselves.
SQLITE_ONLY = {
    "test_async_attempt_stops_waiting_for_a_write",
    "test_erase_removes_the_queries_of_every_run",
    "test_evaluating_leaves_no_trace_and_repeats",
    "test_locked_store_still_advises_and_the_write_lands_later",
}


MEMORY_FOLDER, MIN_FREE_BYTES = "/dev/shm", 4 << 30


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Keep the tests' files in memory where there is room, since each commit waits for a disk. `--basetemp` wins."""
    if config.option.basetemp or not os.access(MEMORY_FOLDER, os.W_OK):
        return
    # Some tests write programs and run them.
    can_execute = not os.statvfs(MEMORY_FOLDER).f_flag & os.ST_NOEXEC
    if can_execute and shutil.disk_usage(MEMORY_FOLDER).free >= MIN_FREE_BYTES:
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="caselore-tests-", dir=MEMORY_FOLDER)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish():
    """The frameworks that the tests import leave millions of objects, which each full collection would visit."""
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        is_contract = metafunc.definition.path.parent.name in CONTRACT or os.environ.get("CASELORE_TEST_ALL_STORES")
        # What a person does in a browser is held on every store.
        is_contract = is_contract or metafunc.definition.path.name == "test_console_browser.py"
        everywhere = is_contract and metafunc.definition.originalname not in SQLITE_ONLY
        engines = STORES if everywhere else STORES[:1]
        metafunc.parametrize("engine", [*engines, "server"] if runs_remotely(metafunc.definition) else engines)


@pytest.fixture(scope="session")
def postgres():
    """One server for the whole run. A test that stops a server starts its own."""
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `caselore serve` for the whole run, on which each test has a tenant of its own."""
    with CaseloreServer(tmp_path_factory.mktemp("server") / "lore.db") as started:
        yield started


@pytest.fixture(scope="session")
def spare_schema(postgres):
    with closing(SpareSchema(postgres)) as spare:
        yield spare


@pytest.fixture
def postgres_location(postgres, spare_schema, tmp_path, request):
    """A schema that does not exist yet, or for a test that reaches it only through `lore`, one that is empty."""
    schema, asked_for = new_schema(), inspect.signature(request.function).parameters.keys()
    only_through_lore = "lore" in request.fixturenames and not asked_for & {"location", "postgres", "postgres_location"}
    with spare_schema.lent_as(schema) if only_through_lore else nullcontext():
        yield postgres.url(
            schema=schema, index_folder=tmp_path / "lore.db-index", snapshot_folder=tmp_path / "lore.db-snapshots"
        )
    if not (only_through_lore and spare_schema.is_ready):
        postgres.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def location(engine, request, tmp_path):
    """An empty database that several processes can open. A new store joins the contract here and in `STORES`."""
    return request.getfixturevalue("postgres_location") if engine == "postgres" else str(tmp_path / "lore.db")


@pytest.fixture
def lore(engine, location, request):
    with request.getfixturevalue("server").open() if engine == "server" else caselore.open(location) as opened:
        yield opened


@pytest.fixture
def memory():
    with caselore.open(":memory:") as opened:
        yield opened


def pytest_sessionfinish(session):
    """With CASELORE_NO_SKIPS set, as in CI, a skipped test fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CASELORE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def answered():
    """Fills a casebook with questions that were each answered rightly many times, and gives the one with `answer`."""

    def fill(book, answer, plan=()):
        topics = ("opening hours", "delivery charge", "return policy", "gift voucher", "loyalty card")
        book.retain_many(
            {
                "problem": f"Tell me about the {topic}",
                "solution": answer if topic == topics[0] else f"See the page on the {topic}",
                "plan": plan,
                "outcomes": [{"success": True, "agent": "first", "results": {"tokens": 50}}],
                "id": f"{topic} {number}",
            }
            for number in range(30)
            for topic in topics
        )
        return f"Tell me about the {topics[0]}"

    return fill
