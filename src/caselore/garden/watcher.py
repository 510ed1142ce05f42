"""Keeping a garden in step with its folder, on threads of its own, so that no request waits for the whole job."""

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
from caselore.garden.entries import Synced
from caselore.garden.folders import SUFFIXES
from caselore.garden.garden import Garden

_log = logging.getLogger("caselore.garden")
# File events get lost on network drives, and when the folder itself is replaced.
_RESYNC_SECONDS = 60
_RETRY_SECONDS = 5
_DATABASE = ("-wal", "-shm", "-journal")


class _StoppedError(Exception):
    pass


def _is_lost(garden: Garden) -> bool:
    """A restore replaces the casebook under whoever has it open."""
    try:
        len(garden.book)
    except StoreError:
        return True
    return False


class Watcher:
    """Takes the arguments of `Garden`. Syncs at the start and after each change, then embeds.

    `garden` is None until it is open, which waits for any other process's sync. `errors` and `progress` are by job.
    """

    def __init__(self, folder: str | os.PathLike[str], lore: Lore, **options: Any) -> None:
        self.folder = Path(folder).resolve()
        self._open = partial(Garden, folder, lore, **options)
        self.garden: Garden | None = None
        self.errors: dict[str, str] = {}
        self.last_sync: Synced | None = None
        self.progress: dict[str, tuple[int, int]] = {}
        self._asked, self._answered = 1, 0
        self._turn = threading.Condition()
        self._stopping, self._unembedded = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=job, name=f"caselore{job.__name__}", daemon=True)
            for job in (self._watch, self._sync, self._embed)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, seconds: float | None = None) -> bool:
        """Say whether the work ended within `seconds`."""
        self._stopping.set()
        self._unembedded.set()
        self._ask()
        deadline = None if seconds is None else time.monotonic() + seconds
        for thread in self._threads:
            thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def ready(self, seconds: float = 0) -> bool:
        """Wait for the first sync to end, and say whether it has."""
        return self._reached(1, seconds)

    def resync(self, seconds: float) -> bool:
        """Wait for a sync that starts after now, and say whether it has ended."""
        return self._reached(self._ask(), seconds)

    def current(self, seconds: float) -> Garden:
        """The garden, once it has entries: an empty one would pass for one that has nothing on the subject."""
        self.ready(seconds)
        if (garden := self.garden) is None or _is_lost(garden):
            self.resync(seconds if self.ready() else 0)
        if (garden := self.garden) is not None and (self.last_sync is not None or len(garden.book)):
            return garden
        if error := self.errors.get("sync"):
            raise StoreError(f"The garden could not be indexed. {error}")
        raise StoreError("The garden is still being indexed. Try again in a few seconds.")

    def _ask(self) -> int:
        with self._turn:
            self._asked += 1
            self._turn.notify_all()
            return self._asked

    def _reached(self, ticket: int, seconds: float) -> bool:
        with self._turn:
            return self._turn.wait_for(lambda: self._answered >= ticket, seconds)

    def _sync(self) -> None:
        def sync() -> None:
            if self.garden is None or _is_lost(self.garden):
                self.garden = self.last_sync = None
                self.garden = self._open()
            self.last_sync = self.garden.sync(embed=False, progress=partial(self._advance, "sync"))
            self._unembedded.set()

        while True:
            with self._turn:
                pause = _RETRY_SECONDS if "sync" in self.errors else _RESYNC_SECONDS
                self._turn.wait_for(lambda: self._asked > self._answered, pause)
                ticket = self._asked
            if self._stopping.is_set():
                return
            self._try("sync", sync)
            with self._turn:
                self._answered = ticket
                self._turn.notify_all()

    def _embed(self) -> None:
        while self._unembedded.wait():
            self._unembedded.clear()
            if self._stopping.is_set():
                return
            if (garden := self.garden) is not None:
                self._try("embedding", partial(garden.book.embed, partial(self._advance, "embedding")))

    def _advance(self, job: str, done: int, total: int) -> None:
        self.progress[job] = (done, total)
        if self._stopping.is_set():
            raise _StoppedError

    def _watch(self) -> None:
        def watch() -> None:
            batches = watchfiles.watch(
                self.folder,
                watch_filter=self._matters,
                stop_event=self._stopping,
                rust_timeout=500,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            watched = self.folder.stat().st_ino
            for turn, changes in enumerate(batches):
                self.errors.pop("watch", None)
                # The first turn covers whatever changed before the watch was in place.
                if changes or not turn:
                    self._ask()
                if self.folder.stat().st_ino != watched:
                    return

        while not self._stopping.is_set():
            self._try("watch", watch)
            self._stopping.wait(1)

    def _matters(self, _: watchfiles.Change, path: str) -> bool:
        """A moved or removed folder has no event for each of its notes, so only other files are ruled out."""
        if ".git" in Path(os.path.relpath(path, self.folder)).parts:
            return False
        return path.lower().endswith(SUFFIXES) or not (os.path.isfile(path) or path.endswith(_DATABASE))

    def _try(self, job: str, work: Callable[[], object]) -> None:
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
