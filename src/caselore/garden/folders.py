"""Listing, reading and locking a folder of notes."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from caselore import InputError, NotFoundError
from caselore.cases.errors import quote
from caselore.garden import limits

SUFFIXES = (".md", ".markdown")
_NOT_OURS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
_DERIVED = {"_summaries", "_index", "labels"}


class Listing(NamedTuple):
    """Each note's stamp by its path, what is wrong by path, and the paths that could not be looked into.

    `passed_over` has the notes that are left out only because there are `GE-*` files.
    """

    stamps: dict[str, str]
    problems: dict[str, str]
    unreadable: list[str]
    passed_over: set[str]


def resolve_folder(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike) or not (path := os.fsdecode(folder)) or "\0" in path:
        raise InputError(f"The garden must be the path of a folder, not {quote(folder)}.")
    path = os.path.realpath(os.path.expanduser(path))
    if os.path.isfile(path):
        raise InputError(f"{printable(path)} is a file. Give the folder that holds the notes.")
    if not os.path.isdir(path):
        raise NotFoundError(f"There is no folder {printable(path)}. Check the path, and that its drive is mounted.")
    return path


def printable(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def list_notes(folder: str, all_notes: bool | None) -> Listing:
    """Every markdown file, or without `all_notes` only the `GE-*` files if there are any."""
    entries: dict[str, os.DirEntry[str]] = {}
    others: dict[str, os.DirEntry[str]] = {}
    problems, dark, pending = {}, [], [("", False)]
    while pending:
        prefix, is_derived = pending.pop()
        try:
            with os.scandir(os.path.join(folder, prefix)) as scan:
                children = list(scan)
        except OSError as error:
            if not prefix:
                raise unreadable(folder, error) from None
            problems[prefix] = cannot_read(error)
            dark.append(prefix)
            continue
        for child in children:
            if (name := child.name)[0] == ".":
                continue
            if child.is_file(follow_symlinks=False):
                if not name.lower().endswith(SUFFIXES):
                    continue
                if not name.startswith("GE-"):
                    others[prefix + name] = child
                elif not is_derived:
                    entries[prefix + name] = child
            elif name in _NOT_OURS:
                continue
            elif child.is_dir(follow_symlinks=False):
                pending.append((f"{prefix}{name}/", is_derived or name in _DERIVED))
            elif _leads_outside(child, folder):
                problems[prefix + name] = "This link leads out of the folder, and is not followed."
    stamps, now = {}, time.time_ns()
    for path, child in (entries | others if all_notes else entries or others).items():
        if not path.isascii() and printable(path) != path:
            problems[printable(path)] = "The name is not UTF-8, so the file is left out. Rename it."
            continue
        try:
            stamps[path] = _stamp(child.stat(follow_symlinks=False), now)
        except OSError:
            stamps[path] = ""
    left_out = others if entries and not all_notes else ()
    return Listing(stamps, problems, dark, {path for path in left_out if _DERIVED.isdisjoint(path.split("/"))})


def unreadable(folder: str, error: OSError) -> InputError:
    return InputError(f"The folder {printable(folder)} cannot be read: {error.strerror}.")


def cannot_read(error: OSError) -> str:
    return f"It cannot be read ({error.strerror}). What was synced before is kept."


def _leads_outside(link: os.DirEntry[str], folder: str) -> bool:
    is_wanted = link.name.lower().endswith(SUFFIXES) or os.path.isdir(link)
    return is_wanted and not (os.path.realpath(link) + os.sep).startswith(os.path.join(folder, ""))


def _stamp(stat: os.stat_result, now: int) -> str:
    """Text that changes when the file does. Empty while another write could fall in the same tick of the clock."""
    tick = 50_000_000 if stat.st_mtime_ns % 10_000_000 else 2_000_000_000
    if abs(now - stat.st_mtime_ns) < tick or abs(now - stat.st_ctime_ns) < tick:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def read_file(folder: str, path: str) -> bytes:
    with open(f"{folder}/{path}", "rb") as file:
        start = file.read(16_384)
        return start if len(start) < 16_384 else start + file.read(limits.FILE_BYTES + 1 - len(start))


_threads = threading.RLock()


@contextmanager
def lock_folder(folder: str) -> Iterator[None]:
    """Wait for other syncs of this folder. The lock is advisory, changes nothing on disk and dies with its process."""
    if sys.platform == "win32":
        with _threads:
            yield
        return
    import fcntl

    try:
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise unreadable(folder, error) from None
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
