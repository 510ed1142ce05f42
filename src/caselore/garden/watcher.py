"""Keeping a server's garden in step with its folder, on background threads, so that no request waits for a sync."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import watchfiles

from caselore import CaseloreError, Lore, StoreError
from caselore.garden.exclusions import IGNORE_FILES
from caselore.garden.folders import SUFFIXES
from caselore.garden.garden import Garden
from caselore.garden.sync import Synced

_log = logging.getLogger("caselore.garden")
# Syncs also run on a timer, because file events get lost on network drives and when the folder is replaced.
_RESYNC_SECONDS = 60
_RETRY_SECONDS = 5
# SQLite's side files come and go with every write, if the database is inside the folder.
_DATABASE_SUFFIXES = ("-wal", "-shm", "-journal")


class _StoppedError(Exception):
    """Raised from a progress callback, to end a job when the watcher stops."""


class Watcher:
    """Syncs a garden at the start and after each change to its folder, and then embeds what is new.

    It runs three jobs, each on its own thread: "watch", "sync" and "embedding".

    Args:
        folder: The folder of notes.
        lore: The database that keeps the mirror.
        **options: The keyword arguments of `Garden`.

    Attributes:
        folder: The folder's absolute path.
        garden: None until it is open, which waits for any other process's sync.
        last_sync: The result of the latest sync.
        errors: The message of each job that is failing.
        progress: `(done, total)` for each job that is under way.
    """

    def __init__(self, folder: str | os.PathLike[str], lore: Lore, **options: Any) -> None:
        self.folder = Path(folder).resolve()
        self.garden: Garden | None = None
        self.last_sync: Synced | None = None
        self.errors: dict[str, str] = {}
        self.progress: dict[str, tuple[int, int]] = {}
        self._open_garden = partial(Garden, folder, lore, **options)
        # Requests for a sync are numbered. One sync serves all those made before it starts.
        self._last_requested, self._last_served = 1, 0
        self._requests = threading.Condition()
        self._stopping = threading.Event()
        self._needs_embedding = threading.Event()
        loops = {"watch": self._watch_loop, "sync": self._sync_loop, "embed": self._embed_loop}
        self._threads = [
            threading.Thread(target=loop, name=f"caselore_{name}", daemon=True) for name, loop in loops.items()
        ]

    def start(self) -> None:
        """Start the threads, and with them the first sync."""
        for thread in self._threads:
            thread.start()

    def stop(self, seconds: float | None = None) -> bool:
        """Stop the threads, and say whether they ended within `seconds`. None waits as long as it takes."""
        self._stopping.set()
        self._needs_embedding.set()
        self._request_sync()
        deadline = None if seconds is None else time.monotonic() + seconds
        for thread in self._threads:
            thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def ready(self, seconds: float = 0) -> bool:
        """Wait up to `seconds` for the first sync to end, and say whether it has."""
        return self._wait_until_served(1, seconds)

    def resync(self, seconds: float) -> bool:
        """Ask for a new sync, wait up to `seconds` for it to end, and say whether it has."""
        return self._wait_until_served(self._request_sync(), seconds)

    def current(self, seconds: float) -> Garden:
        """The garden, waiting up to `seconds` for a sync if it needs one.

        Raises:
            StoreError: It has no entries yet. An empty garden would pass for one with nothing on the subject.
        """
        self.ready(seconds)
        if (garden := self.garden) is None or _was_replaced(garden):
            self.resync(seconds if self.ready() else 0)
        if (garden := self.garden) is not None and (self.last_sync is not None or len(garden.book)):
            return garden
        if error := self.errors.get("sync"):
            raise StoreError(f"The garden could not be indexed. {error}")
        raise StoreError("The garden is still being indexed. Try again in a few seconds.")

    def _request_sync(self) -> int:
        with self._requests:
            self._last_requested += 1
            self._requests.notify_all()
            return self._last_requested

    def _wait_until_served(self, request: int, seconds: float) -> bool:
        with self._requests:
            return self._requests.wait_for(lambda: self._last_served >= request, seconds)

    def _watch_loop(self) -> None:
        while not self._stopping.is_set():
            self._run_job("watch", self._watch)
            self._stopping.wait(1)

    def _watch(self) -> None:
        """Request a sync after each batch of file events, until the folder is replaced or the watcher stops."""
        batches = watchfiles.watch(
            self.folder,
            watch_filter=self._may_affect_notes,
            stop_event=self._stopping,
            rust_timeout=500,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        inode = self.folder.stat().st_ino
        for number, changes in enumerate(batches):
            self.errors.pop("watch", None)
            # The first batch stands for whatever changed before the watch was in place.
            if changes or number == 0:
                self._request_sync()
            if self.folder.stat().st_ino != inode:
                return

    def _may_affect_notes(self, _: watchfiles.Change, path: str) -> bool:
        """A moved or removed folder has no event for each of its notes, so only other files are ruled out."""
        if ".git" in Path(os.path.relpath(path, self.folder)).parts:
            return False
        return path.lower().endswith(SUFFIXES + IGNORE_FILES) or not (
            os.path.isfile(path) or path.endswith(_DATABASE_SUFFIXES)
        )

    def _sync_loop(self) -> None:
        while True:
            with self._requests:
                timeout = _RETRY_SECONDS if "sync" in self.errors else _RESYNC_SECONDS
                self._requests.wait_for(lambda: self._last_requested > self._last_served, timeout)
                request = self._last_requested
            if self._stopping.is_set():
                return
            self._run_job("sync", self._sync)
            with self._requests:
                self._last_served = request
                self._requests.notify_all()

    def _sync(self) -> None:
        if self.garden is None or _was_replaced(self.garden):
            self.garden = self.last_sync = None
            self.garden = self._open_garden()
        self.last_sync = self.garden.sync(embed=False, progress=partial(self._report_progress, "sync"))
        self._needs_embedding.set()

    def _embed_loop(self) -> None:
        while self._needs_embedding.wait():
            self._needs_embedding.clear()
            if self._stopping.is_set():
                return
            if (garden := self.garden) is not None:
                self._run_job("embedding", partial(garden.book.embed, partial(self._report_progress, "embedding")))

    def _report_progress(self, job: str, done: int, total: int) -> None:
        self.progress[job] = (done, total)
        if self._stopping.is_set():
            raise _StoppedError

    def _run_job(self, job: str, work: Callable[[], object]) -> None:
        """Run `work`, keeping any failure in `errors`. A failure that repeats is logged once."""
        try:
            work()
        except _StoppedError:
            return
        except Exception as error:
            message = str(error) or type(error).__name__
            if self.errors.get(job) != message and not self._stopping.is_set():
                expected = isinstance(error, CaseloreError | OSError)
                _log.warning("The garden's %s failed, and will be tried again: %s", job, message, exc_info=not expected)
            self.errors[job] = message
        else:
            self.errors.pop(job, None)
        finally:
            self.progress.pop(job, None)


def _was_replaced(garden: Garden) -> bool:
    """Whether the garden's casebook is gone, as after a restore from a snapshot."""
    try:
        len(garden.book)
    except StoreError:
        return True
    return False
