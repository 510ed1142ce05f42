import subprocess
import sys
import textwrap

import pytest

from caselore import Category, Number, Schema, Set


@pytest.fixture
def schema():
    return Schema({"trade": Category(), "rooms": Number(scale=2), "tags": Set()})


@pytest.fixture
def book(lore, schema):
    """A casebook with the cases "a" and "b"."""
    jobs = lore.casebook("jobs", schema)
    jobs.retain({"id": "a", "problem": "Leak under the sink", "features": {"rooms": 1}, "created_at": "2020-01-01"})
    jobs.retain({"id": "b", "problem": "Broken roof tile", "features": {"rooms": 4}, "created_at": "2020-02-01"})
    return jobs


@pytest.fixture
def spawn():
    """Starts a Python process in which `book` is the casebook "jobs" of a database."""
    started = []

    def start(location, code):
        opening = "import sys, caselore\nlore = caselore.open(sys.argv[1])\nbook = lore.casebook('jobs')\n"
        command = [sys.executable, "-u", "-c", opening + textwrap.dedent(code), str(location)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
