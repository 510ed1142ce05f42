"""A real `caselore serve` for tests, and the part of the contract suite that runs through the client."""

import inspect
import multiprocessing
import os
import sys
import threading
import uuid

import caselore.cli
from caselore import admin

# The files whose tests also run against a server. With CASELORE_TEST_ALL_STORES set, the slower ones do too.
QUICK = {"retain/test_cases.py", "retain/test_logs.py", "attempts/test_attempt.py", "attempts/test_runs.py"}
SLOWER_FOLDERS = {"attempts", "cases", "retain", "retrieve", "reuse", "revise"}
# A test with one of these fixtures opens the database itself, or changes code that would run in the server.
LOCAL_FIXTURES = {"location", "engine", "monkeypatch", "spawn", "cli"}


def runs_remotely(test):
    folder = test.path.parent.name
    is_chosen = f"{folder}/{test.path.name}" in QUICK or (
        folder in SLOWER_FOLDERS and os.environ.get("CASELORE_TEST_ALL_STORES")
    )
    is_local = LOCAL_FIXTURES & set(inspect.signature(test.function).parameters)
    return is_chosen and "lore" in test.fixturenames and not is_local


# Importing the server's libraries takes seconds, so each server is forked from one process that has done so.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["pytest", "uvicorn", "caselore.cli.verbs.servers", "caselore.http.app"])


def _run_command(words, environment, errors):
    os.environ.clear()
    os.environ.update(environment)
    sys.stderr = os.fdopen(errors.fileno(), "w", buffering=1, closefd=False)
    sys.exit(caselore.cli.main(words))


class CaseloreServer:
    """`caselore serve` in another process. `stop` kills it, and `start` brings it back on the same port."""

    def __init__(self, location, *arguments):
        self.location, self._arguments, self._port = str(location), arguments, "0"

    def start(self):
        words = ["serve", "--db", self.location, "--port", self._port, "--quiet", *map(str, self._arguments)]
        reading, writing = _processes.Pipe(duplex=False)
        with reading, writing:
            self._process = _processes.Process(
                target=_run_command, args=(words, dict(os.environ), writing), daemon=True
            )
            self._process.start()
            self._errors = os.fdopen(os.dup(reading.fileno()))
        announcement = self._errors.readline()
        assert announcement.startswith("Serving"), announcement + self._errors.read()
        self.url = announcement.split()[-1]
        self._port = self.url.rpartition(":")[2]
        # Read, so that a full pipe never stops the server.
        self._reader = threading.Thread(target=self._errors.read, daemon=True)
        self._reader.start()
        return self

    def stop(self):
        self._process.kill()
        self._process.join()
        self._reader.join()
        self._errors.close()

    def token(self, tenant=None, may_write=True):
        """A new token, by default of a new tenant."""
        with caselore.open(self.location, tenant=tenant or uuid.uuid4().hex) as lore:
            return admin.create_token(lore, may_write=may_write)[1]

    def open(self, **options):
        return caselore.open(self.url, token=self.token(), **options)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
