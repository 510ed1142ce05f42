import os

import pytest
from hypothesis import HealthCheck, settings

import caselore

settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(params=["sqlite"])
def location(request, tmp_path):
    """An empty database that several processes can open. A new store joins the contract by adding itself here."""
    return str(tmp_path / "lore.db")


@pytest.fixture
def lore(location):
    with caselore.open(location) as opened:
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
