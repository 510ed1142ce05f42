"""Many tenants in one process: they share the database's connections, and a memory budget for their indexes."""

import gc
import logging
import sys
import threading
import time
from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from caselore.casebook import Casebook
from caselore.cases import validation
from caselore.lore import Lore

# With the server itself, its caches and a fit under way, this keeps a process within 500 MB.
DEFAULT_BUDGET_MB = 176
# What an open casebook takes without its index: its settings, log buffer and locks.
_CASEBOOK_BYTES = 16_000
# A casebook that was used more recently is never unloaded, or a few large, busy ones would keep displacing each other.
_IDLE_SECONDS = 2.0
_SWEEP_SECONDS = 0.5
# Returning memory to the system holds up every thread for a moment. So it waits until this much has been unloaded, and
# takes at most this share of the time.
_RELEASE_BYTES, _RELEASE_TIME_SHARE = 24_000_000, 0.03
# From glibc's malloc.h.
_M_ARENA_MAX = -8
_log = logging.getLogger("caselore")


@dataclass(slots=True)
class _Loaded:
    """An open casebook. It keeps its tenant's `Lore` alive."""

    lore: Lore
    casebook: Casebook
    used_at: float = 0
    size: int = _CASEBOOK_BYTES


class Tenants:
    """The tenants of one database, each opened when it is first asked for and let go when its casebooks are idle.

    Past the budget, a background thread saves and unloads the indexes that have gone unused for longest. The next
    query loads one again. The casebook that was used last always stays, however large it is.

    Args:
        home: The open database, which stays open as one of the tenants. Closing this closes it.
        budget_mb: About how many megabytes the idle casebooks and their indexes may take.
    """

    def __init__(self, home: Lore, budget_mb: float = DEFAULT_BUDGET_MB) -> None:
        self.home = home
        self._budget = validation.number(budget_mb, "The memory budget", 0) * 1e6
        self._lores = WeakValueDictionary({home.tenant: home})
        # The least recently used first.
        self._loaded: OrderedDict[Casebook, _Loaded] = OrderedDict()
        self._unmeasured: dict[Casebook, _Loaded] = {}
        self._total = self._unreleased = 0
        self._next_release = 0.0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sweeper: threading.Thread | None = None
        home._on_use = self._touch

    def lore(self, tenant: str) -> Lore:
        """This tenant's casebooks. Do not close it, since its connections are everyone's."""
        with self._lock:
            if (lore := self._lores.get(tenant)) is None:
                lore = self._lores[tenant] = Lore(self.home._store, tenant, self.home._qdrant)
                lore._on_use = self._touch
        return lore

    def close(self) -> None:
        """Flush every tenant's log, save the indexes that are loaded, and close the database."""
        with self._lock:
            self._closed.set()
            sweeper, lores = self._sweeper, list(self._lores.values())
        if sweeper is not None:
            sweeper.join()
        with ExitStack() as stack:
            stack.callback(self.home.close)
            for lore in lores:
                stack.callback(lore._close_casebooks)

    def _touch(self, lore: Lore, casebook: Casebook) -> None:
        with self._lock:
            if (loaded := self._loaded.get(casebook)) is None:
                loaded = self._loaded[casebook] = _Loaded(lore, casebook)
                self._total += loaded.size
            self._loaded.move_to_end(casebook)
            loaded.used_at = time.monotonic()
            self._unmeasured[casebook] = loaded
            if self._sweeper is None and not self._closed.is_set():
                self._sweeper = threading.Thread(target=self._run, name="caselore-tenants", daemon=True)
                self._sweeper.start()

    def _run(self) -> None:
        """Sweep until every casebook has been idle long enough to have its final size."""
        while not self._closed.wait(_SWEEP_SECONDS):
            try:
                self._measure()
                while not self._closed.is_set() and self._unload_oldest():
                    pass
                self._release_memory()
            except Exception:
                _log.warning("An idle casebook could not be unloaded.", exc_info=True)
            with self._lock:
                if not self._unmeasured:
                    self._sweeper = None
                    return

    def _measure(self) -> None:
        with self._lock:
            recent = list(self._unmeasured.values())
        for loaded in recent:
            if (index_bytes := loaded.casebook._index.memory()) is None:
                # A query is still running on it.
                self._touch(loaded.lore, loaded.casebook)
                continue
            with self._lock:
                self._total += _CASEBOOK_BYTES + index_bytes - loaded.size
                loaded.size = _CASEBOOK_BYTES + index_bytes
                if time.monotonic() - loaded.used_at >= _IDLE_SECONDS:
                    del self._unmeasured[loaded.casebook]

    def _unload_oldest(self) -> bool:
        """Unload the least recently used casebook if the budget calls for it, and say whether it did."""
        with self._lock:
            if self._total <= self._budget or len(self._loaded) < 2:
                return False
            oldest = next(iter(self._loaded.values()))
            if oldest.casebook in self._unmeasured:
                return False
            del self._loaded[oldest.casebook]
            self._total -= oldest.size
        self._unreleased += oldest.size
        oldest.casebook._index.unload()
        # The home tenant's casebooks stay open, since they may hold an embedding function or a text memory.
        if oldest.lore is not self.home:
            # Not closed, since a request may still hold it. It is released when it is collected.
            oldest.lore._forget(oldest.casebook)
        return True

    def _release_memory(self) -> None:
        """Give the system the memory of what has been unloaded."""
        if self._unreleased < _RELEASE_BYTES or time.monotonic() < self._next_release:
            return
        start = time.thread_time()
        # Python collects cycles by their number, so a few that hold large arrays could stay for long.
        gc.collect()
        if glibc := _glibc():
            # It keeps whatever lies between blocks that are still in use.
            glibc.malloc_trim(0)
        self._unreleased = 0
        self._next_release = time.monotonic() + (time.thread_time() - start) / _RELEASE_TIME_SHARE


def tune_allocator() -> None:
    """Suit glibc's allocator, if that is in use, to a server. Call this before starting any thread."""
    if glibc := _glibc():
        # Otherwise each thread has a heap of its own, which keeps the memory of the largest fit that it ever ran.
        glibc.mallopt(_M_ARENA_MAX, 1)
        # Once it has freed a block this large, it stops returning each query's arrays only to fault them back in.
        bytes(30 << 20)


@cache
def _glibc() -> Any:
    if sys.platform != "linux":
        return None
    import ctypes

    library = ctypes.CDLL(None)
    return library if hasattr(library, "gnu_get_libc_version") else None
