"""The lock by which the syncs and edits of one folder take turns, across threads and processes."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_process_lock = threading.RLock()


@contextmanager
def lock_folder(folder: str) -> Iterator[None]:
    """Hold a folder's lock. It is advisory, changes nothing in the folder and ends with its process.

    The folder itself is locked where it can be, which also keeps apart the users and containers that share it. On
    Windows and some network drives it cannot, so a file in the user's cache stands for it. If that fails too, only the
    threads of this process are kept apart.
    """
    with ExitStack() as held:
        if not _lock_directory(folder, held) and not _lock_cache_file(folder, held):
            held.enter_context(_process_lock)
        yield


def _lock_directory(folder: str, held: ExitStack) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        handle = os.open(folder, os.O_RDONLY)
        held.callback(os.close, handle)
        fcntl.flock(handle, fcntl.LOCK_EX)
    except OSError:
        return False
    return True


def _lock_cache_file(folder: str, held: ExitStack) -> bool:
    from filelock import FileLock
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(os.path.normcase(folder))).hexdigest()[:32]
    try:
        locks = user_cache_path("caselore", appauthor=False) / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(locks / f"{name}.lock"))
    except (OSError, NotImplementedError):
        return False
    return True
