"""A real `caselore serve` for tests, and the part of the contract suite that runs through the client."""

import inspect
import os
import subprocess
import sys
import threading
import uuid

import caselore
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


class CaseloreServer:
    """`caselore serve` in another process. After `stop`, `start` brings it back on the same port."""

    def __init__(self, location, *arguments):
        self.location, self._arguments, self._port = str(location), arguments, "0"

    def start(self):
        command = [sys.executable, "-m", "caselore", "serve", "--db", self.location, "--port", self._port, "--quiet"]
        self._process = subprocess.Popen([*command, *map(str, self._arguments)], stderr=subprocess.PIPE, text=True)
        self.url = self._process.stderr.readline().split()[-1]
        self._port = self.url.rpartition(":")[2]
        # Read, so that a full pipe never stops the server.
        self._reader = threading.Thread(target=self._process.stderr.read, daemon=True)
        self._reader.start()
        return self

    def stop(self):
        self._process.kill()
        self._reader.join()
        self._process.stderr.close()
        self._process.wait()

    def token(self, tenant=None, may_write=True):
        """A new token, by default of a new tenant."""
        with caselore.open(self.location, tenant=tenant or uuid.uuid4().hex) as lore:
            return admin.create_token(lore, may_write=may_write)[1]

    def open(self, **options):
        return caselore.open(self.url, token=self.token(), **options)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
