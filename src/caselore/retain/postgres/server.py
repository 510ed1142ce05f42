"""Connecting to a PostgreSQL server, and wording its failures."""

import os
import time
from typing import Any

import psycopg
from psycopg import pq
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.numeric import Int8Dumper, NumericBinaryLoader

from caselore.cases.errors import CaseloreError, InputError, StoreError
from caselore.retain.postgres.address import MALFORMED, Address
from caselore.retain.store import Row

Connection = psycopg.Connection[Row]

_RESTART_SECONDS = 5
# Without these, a peer that vanishes is waited for, and keeps its locks, for hours.
_CLIENT = {"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4}
_SESSION = """SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET search_path = "{schema}"; SET lock_timeout = {timeout};
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';"""
# Each statement is written for an index. Statistics know nothing of a new casebook, so plans must not rest on its key.
_PLANNING = """SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_mergejoin = off; SET enable_hashjoin = off; SET jit = off"""
READ_ONLY = "25006"
_ADVICE = {
    READ_ONLY: "It is read-only; write to the primary, as a role that may.",
    "55P03": "Another process has held it for too long; try again when that has finished.",
    "42501": "Grant the role that right, or connect as the owner of the schema.",
    "53100": "The disk is full; free some space. Nothing was half written.",
}


class _NumberLoader(NumericBinaryLoader):
    """Sums and averages as SQLite gives them, and not as `Decimal`."""

    def load(self, data: Buffer) -> Any:
        number = super().load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


class Server:
    """`place` identifies the database and schema, without credentials."""

    def __init__(self, address: Address, timeout: float) -> None:
        given = _options(address.url)
        if given is None:
            raise InputError(MALFORMED)
        known = {
            key: given.get(key) or os.environ.get(variable, "")
            for key, variable in (("host", "PGHOST"), ("port", "PGPORT"), ("dbname", "PGDATABASE"))
        }
        port = f":{known['port']}" if known["port"] else ""
        self.place = f"postgresql://{known['host']}{port}/{known['dbname']}?schema={address.schema}"
        self.name = f"The database {self.place}"
        defaults: dict[str, Any] = _CLIENT | {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10)}
        self._target = make_conninfo(**defaults | given, client_encoding="UTF8", fallback_application_name="caselore")
        self._setup = _SESSION.format(schema=address.schema, timeout=milliseconds(timeout)) + _PLANNING
        self._patience = min(timeout, _RESTART_SECONDS)
        self._was_up = False

    def connect(self) -> Connection:
        """Wait out a restart. A server already known to be down fails at once, so that callers can fail open."""
        deadline = time.monotonic() + (self._patience if self._was_up else 0)
        accepting = False
        while True:
            try:
                connection = self._connect()
            except psycopg.OperationalError as error:
                if accepting or time.monotonic() >= deadline:
                    self._was_up = False
                    raise StoreError(
                        f"{self.name} cannot be reached: {_cause(error)}. Check the URL and the server, and try again."
                    ) from None
                # One that is up and still refuses, as for a wrong password, is not worth waiting for.
                accepting = pq.PGconn.ping(self._target.encode()) == pq.Ping.OK
                time.sleep(0.05)
            else:
                self._was_up = True
                return connection

    def _connect(self) -> Connection:
        connection = psycopg.connect(self._target, autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"{self.name} is encoded in {encoding}. Create one with ENCODING 'UTF8'.")
            # One type for every integer, so that a statement is prepared once.
            connection.adapters.register_dumper(int, Int8Dumper)
            connection.adapters.register_loader("numeric", _NumberLoader)
            connection.execute(self._setup, prepare=False)
        except BaseException:
            connection.close()
            raise
        return connection

    def failure(self, error: psycopg.Error, *, lost: bool) -> CaseloreError:
        if isinstance(error, psycopg.errors.ProgramLimitExceeded) and "index row" in str(error):
            return InputError(
                "An id, key or name is too long for PostgreSQL, which indexes at most 2,600 bytes of UTF-8. "
                "Use a shorter one. Nothing was written."
            )
        advice = "Nothing was written; try again." if lost else _ADVICE.get(error.sqlstate or "", "")
        return StoreError(f"{self.name} cannot be used: {_cause(error)}. {advice}".strip())


def milliseconds(seconds: float) -> int:
    """At least 1, because to PostgreSQL a timeout of 0 is none."""
    return max(1, int(1000 * seconds))


def _options(url: str) -> dict[str, Any] | None:
    # libpq's error quotes the URL, so it must not even be the context of ours.
    try:
        given: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None
    # With the host left out, libpq reads USER:PASSWORD as HOST:PORT.
    if not all(port.isdigit() for port in given.get("port", "").split(",") if port):
        return None
    return {key: value for key, value in given.items() if key not in ("client_encoding", "fallback_application_name")}


def _cause(error: psycopg.Error) -> str:
    """Without the details, which can quote a row."""
    return (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
