"""One sync of a folder at a time."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from caselore.garden import folders

_threads = threading.RLock()


@contextmanager
def turn(folder: str) -> Iterator[None]:
    """Wait for other syncs of this folder. The lock is advisory, changes nothing on disk and dies with its process."""
    if sys.platform == "win32":
        with _threads:
            yield
        return
    import fcntl

    try:
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise folders.unreadable(folder, error) from None
    try:
        is_locked = False
        # Some network file systems lock only what is open for writing.
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
            is_locked = True
        with nullcontext() if is_locked else _threads:
            yield
    finally:
        os.close(handle)
