"""A PostgreSQL server of the tests' own, from installed binaries, reached by a socket in a private folder."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

import caselore
from caselore.retain.books import TABLES

_schemas = itertools.count()


def _binaries():
    folders = [os.path.dirname(os.path.realpath(found))] if (found := shutil.which("initdb")) else []
    if pg_config := shutil.which("pg_config"):
        folders.append(subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip())
    folders += sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    for folder in folders:
        if all(Path(folder, program).exists() for program in ("initdb", "postgres")):
            return Path(folder)
    pytest.skip("needs PostgreSQL's server programs (initdb, postgres)")


class Server:
    """Only the role `admin` needs no password. With `standby_of`, it is a hot standby of that server."""

    def __init__(self, *, durable=False, standby_of=None):
        self._psycopg = pytest.importorskip("psycopg", reason="needs the postgres extra")
        self._programs = _binaries()
        # Not pytest's folder: another user cannot enter that, and a socket's path must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="caselore-pg-"))
        self.data = self.folder / "data"
        self._user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        if standby_of:
            self._run("pg_basebackup", "-d", standby_of.admin, "-D", self.data, "-R", "-N", "-c", "fast")
        else:
            self._run("initdb", "-D", self.data, "-U", "admin", "-E", "UTF8", "--locale=C", "--no-sync")
        rules = "local all admin trust\nlocal replication admin trust\nlocal all all scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{self.folder}'\nport = 5432\n")
            settings.write(f"fsync = {'on' if durable else 'off'}\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        # Not through pg_ctl, whose server would outlive a test run that is interrupted.
        with (self.folder / "log").open("w") as log:
            command = [self._programs / "postgres", "-D", self.data]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)
        while self._psycopg.pq.PGconn.ping(self.admin.encode()) != self._psycopg.pq.Ping.OK:
            assert self._process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start recovers from the write-ahead log."""
        self._process.send_signal({"fast": signal.SIGINT, "immediate": signal.SIGQUIT}[mode])
        self._process.wait()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    def url(self, user="admin", database="postgres", **options):
        query = f"?{urlencode(options, quote_via=quote)}" if options else ""
        return f"postgresql://{user}@{quote(str(self.folder), safe='')}:5432/{database}{query}"

    @property
    def admin(self):
        return self.url()

    def sql(self, statement, database="postgres"):
        with self._psycopg.connect(self.url(database=database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


class Pooler:
    """PgBouncer in transaction mode before a server, with so few sessions that its clients have to share them."""

    def __init__(self, server, sessions=2):
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("needs pgbouncer")
        self._server = server
        (server.folder / "users").write_text('"admin" ""\n')
        (settings := server.folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={server.folder} port=5432 user=admin\n"
            f"[pgbouncer]\nunix_socket_dir = {server.folder}\nlisten_port = 6432\n"
            f"auth_type = trust\nauth_file = {server.folder / 'users'}\n"
            f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
        )
        self._process = subprocess.Popen([program, "-q", settings], cwd=server.folder, **server._user)

    def __enter__(self):
        while not (self._server.folder / ".s.PGSQL.6432").exists():
            assert self._process.poll() is None
            time.sleep(0.02)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        (self._server.folder / ".s.PGSQL.6432").unlink()

    def url(self, **options):
        return self._server.url(**options).replace(":5432/", ":6432/")


class SpareSchema:
    """Passes one test's emptied tables on to the next, since making and dropping them takes longer than most tests."""

    _NAME = "spare"

    def __init__(self, server):
        self._connection = server._psycopg.connect(server.admin, autocommit=True, prepare_threshold=None)
        self._url = server.url(schema=self._NAME)
        self.is_ready = False

    @contextmanager
    def lent_as(self, schema):
        """Meanwhile `schema` is a new caselore database. Afterwards it is taken back, unless its layout changed."""
        if not self.is_ready:
            caselore.open(self._url).close()
        self._connection.execute(f"ALTER SCHEMA {self._NAME} RENAME TO {schema}")
        self.is_ready, before = False, self._layout(schema)
        yield
        if self._layout(schema) == before:
            deletes = "".join(f"DELETE FROM {schema}.{table}; " for table in (*TABLES, "books", "tokens"))
            self._connection.execute(f"{deletes} ALTER SCHEMA {schema} RENAME TO {self._NAME}")
            self.is_ready = True

    def _layout(self, schema):
        """This changes when a table or index is made, altered, dropped or analysed."""
        sql = "SELECT oid, xmin::text, reltuples FROM pg_class WHERE relnamespace = to_regnamespace(%s) ORDER BY oid"
        return self._connection.execute(sql, (schema,)).fetchall()

    def close(self):
        self._connection.close()


def new_schema():
    return f"test_{next(_schemas)}"
