"""Listing, reading and locking a folder of notes. Nothing here writes to it."""

import os
import posixpath
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from caselore import InputError, NotFoundError
from caselore.cases.errors import quote

SUFFIXES = (".md", ".markdown")
# Hortora's entries have file names that start with this.
HORTORA_PREFIX = "GE-"
# A longer file is cut, so that its case stays within the size limit of a case.
MAX_FILE_BYTES = 950_000
# Most notes are shorter than this, and asking for the maximum at once would allocate it for each.
_FIRST_READ_BYTES = 16_384
_VENDORED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
# Hortora generates these from the entries, and repeats the entries' file names in them.
_GENERATED_FOLDERS = {"_summaries", "_index", "labels"}
# How coarse a file's times may be. Those that are whole hundredths of a second may come from FAT or HFS+.
_FINE_TICK_NS, _COARSE_TICK_NS, _HUNDREDTH_NS = 50_000_000, 2_000_000_000, 10_000_000

_fallback_lock = threading.RLock()


@dataclass(slots=True)
class Listing:
    """The notes in a folder. All paths are relative to it.

    Attributes:
        stamps: Each note's change stamp, by its path. An empty stamp means that the file must be read.
        problems: What is wrong, by path.
        unreadable: The subfolders that could not be listed.
        excluded: The notes that are left out only because the folder has `GE-*` files.
    """

    stamps: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)


def resolve_folder(folder: object) -> str:
    """The absolute path of an existing folder, with links and `~` resolved."""
    if not isinstance(folder, str | os.PathLike) or not (path := os.fsdecode(folder)) or "\0" in path:
        raise InputError(f"The garden must be the path of a folder, not {quote(folder)}.")
    path = os.path.realpath(os.path.expanduser(path))
    if os.path.isfile(path):
        raise InputError(f"{printable(path)} is a file. Give the folder that holds the notes.")
    if not os.path.isdir(path):
        raise NotFoundError(f"There is no folder {printable(path)}. Check the path, and that its drive is mounted.")
    return path


def printable(path: str) -> str:
    """A path with any bytes that are not UTF-8 written as escapes."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def file_stem(path: str) -> str:
    """A file's name without its extension."""
    return posixpath.splitext(posixpath.basename(path))[0]


def list_notes(folder: str, all_notes: bool | None) -> Listing:
    """List every markdown file. Without `all_notes`, list only the `GE-*` files if there are any."""
    listing = Listing()
    hortora_files: dict[str, os.DirEntry[str]] = {}
    other_files: dict[str, os.DirEntry[str]] = {}
    for path, file, is_generated in _walk(folder, listing):
        if not file.name.startswith(HORTORA_PREFIX):
            other_files[path] = file
        elif not is_generated:
            hortora_files[path] = file

    if hortora_files and not all_notes:
        files = hortora_files
        listing.excluded = {path for path in other_files if _GENERATED_FOLDERS.isdisjoint(path.split("/"))}
    else:
        files = hortora_files | other_files

    now = time.time_ns()
    for path, file in files.items():
        if not path.isascii() and printable(path) != path:
            listing.problems[printable(path)] = "The name is not UTF-8, so the file is left out. Rename it."
            continue
        try:
            listing.stamps[path] = _change_stamp(file.stat(follow_symlinks=False), now)
        except OSError:
            listing.stamps[path] = ""
    return listing


def _walk(folder: str, listing: Listing) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each markdown file with its path, and whether it is in a generated folder. Problems are added to `listing`."""
    pending = [("", False)]
    while pending:
        prefix, is_generated = pending.pop()
        try:
            with os.scandir(os.path.join(folder, prefix)) as scan:
                children = list(scan)
        except OSError as error:
            if not prefix:
                raise _unreadable_folder_error(folder, error) from None
            listing.problems[prefix] = unreadable_message(error)
            listing.unreadable.append(prefix)
            continue
        for child in children:
            if (name := child.name)[0] == ".":
                continue
            if child.is_file(follow_symlinks=False):
                if name.lower().endswith(SUFFIXES):
                    yield prefix + name, child, is_generated
            elif name in _VENDORED_FOLDERS:
                continue
            elif child.is_dir(follow_symlinks=False):
                pending.append((f"{prefix}{name}/", is_generated or name in _GENERATED_FOLDERS))
            elif _leads_outside(child, folder):
                listing.problems[prefix + name] = "This link leads out of the folder, and is not followed."


def _leads_outside(link: os.DirEntry[str], folder: str) -> bool:
    may_hold_notes = link.name.lower().endswith(SUFFIXES) or os.path.isdir(link)
    return may_hold_notes and not (os.path.realpath(link) + os.sep).startswith(os.path.join(folder, ""))


def _change_stamp(stat: os.stat_result, now: int) -> str:
    """Text that changes when the file does. It is empty while another write could fall in the same clock tick."""
    tick = _FINE_TICK_NS if stat.st_mtime_ns % _HUNDREDTH_NS else _COARSE_TICK_NS
    if abs(now - stat.st_mtime_ns) < tick or abs(now - stat.st_ctime_ns) < tick:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def read_file(folder: str, path: str) -> bytes:
    """A file's bytes. Of a file past the limit, one byte more than the limit is read, which shows that it was cut."""
    with open(f"{folder}/{path}", "rb") as file:
        start = file.read(_FIRST_READ_BYTES)
        if len(start) < _FIRST_READ_BYTES:
            return start
        return start + file.read(MAX_FILE_BYTES + 1 - len(start))


def unreadable_message(error: OSError) -> str:
    """The problem to report for a file or subfolder that could not be read."""
    return f"It cannot be read ({error.strerror}). What was synced before is kept."


def _unreadable_folder_error(folder: str, error: OSError) -> InputError:
    return InputError(f"The folder {printable(folder)} cannot be read: {error.strerror}.")


@contextmanager
def lock_folder(folder: str) -> Iterator[None]:
    """Hold the folder's lock, so that one sync runs at a time.

    The lock is advisory, changes nothing on disk and ends with its process. Where a folder cannot be locked, only the
    threads of this process are kept apart.
    """
    if sys.platform == "win32":
        with _fallback_lock:
            yield
        return
    import fcntl

    try:
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise _unreadable_folder_error(folder, error) from None
    try:
        is_locked = False
        # Some network file systems lock only what is open for writing.
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
            is_locked = True
        with nullcontext() if is_locked else _fallback_lock:
            yield
    finally:
        os.close(handle)
