"""Listing and reading a folder of notes. Nothing here writes to it."""

import os
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from caselore import InputError, NotFoundError
from caselore.cases.errors import quote
from caselore.cases.format import pluralize
from caselore.garden.exclusions import IGNORE_FILES, Exclusions, Tool, find_project

SUFFIXES = (".md", ".markdown", ".mdx", ".mdown", ".mkd", ".mkdn", ".mkdown", ".qmd", ".rmd")
# Pages in other markup languages, which a sync says that it has left out.
_OTHER_MARKUP = (".rst", ".adoc", ".asciidoc", ".org", ".textile")
# Hortora's entries have file names that start with this.
HORTORA_PREFIX = "GE-"
# The most that is read of a file, with its embedded images.
MAX_FILE_BYTES = 20_000_000
# Most notes are shorter than this, and asking for the maximum at once would allocate it for each.
_FIRST_READ_BYTES = 16_384
_VENDORED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
# Hortora generates these from the entries, and repeats the entries' file names in them.
_GENERATED_FOLDERS = {"_summaries", "_index", "labels"}
# How coarse a file's times may be. Those that are whole hundredths of a second may come from FAT or HFS+.
_FINE_TICK_NS, _COARSE_TICK_NS, _HUNDREDTH_NS = 50_000_000, 2_000_000_000, 10_000_000


@dataclass(slots=True)
class Listing:
    """The notes in a folder. All paths are relative to it.

    Attributes:
        stamps: Each note's change stamp, by its path. An empty stamp means that the file must be read.
        problems: What is wrong, by path.
        unreadable: The subfolders that could not be listed.
        excluded: The notes that are left out only because the folder has `GE-*` files.
        tool: The tool whose vault or site the folder is, if any.
    """

    stamps: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)
    tool: Tool | None = None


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
    """List the markdown files that are not excluded. Without `all_notes`, only the `GE-*` files if there are any."""
    project = find_project(folder)
    listing = Listing(tool=project.tool if project else None)
    other_markup: dict[str, list[str]] = defaultdict(list)
    hortora_files: dict[str, os.DirEntry[str]] = {}
    other_files: dict[str, os.DirEntry[str]] = {}
    for path, file, is_generated in _walk(folder, Exclusions(folder, project), listing):
        if file.name.lower().endswith(_OTHER_MARKUP):
            other_markup[posixpath.splitext(path)[1].lower()].append(path)
        elif not file.name.startswith(HORTORA_PREFIX):
            other_files[path] = file
        elif not is_generated:
            hortora_files[path] = file

    if hortora_files and not all_notes:
        files = hortora_files
        listing.excluded = {path for path in other_files if _GENERATED_FOLDERS.isdisjoint(path.split("/"))}
    else:
        files = hortora_files | other_files
        for suffix, paths in other_markup.items():
            count = pluralize(len(paths), f"{suffix} file")
            listing.problems[min(paths)] = (
                f"Only markdown is read, which leaves out {count}. Add *{suffix} to {IGNORE_FILES[1]} to accept that."
            )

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


def _walk(folder: str, exclusions: Exclusions, listing: Listing) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each page with its path, and whether it is in a generated folder. Problems are added to `listing`."""
    pending = [("", False, exclusions.rules)]
    while pending:
        prefix, is_generated, rules = pending.pop()
        try:
            with os.scandir(os.path.join(folder, prefix)) as scan:
                children = list(scan)
        except OSError as error:
            if not prefix:
                raise InputError(f"The folder {printable(folder)} cannot be read: {error.strerror}.") from None
            listing.problems[prefix] = unreadable_message(error)
            listing.unreadable.append(prefix)
            continue
        rules = exclusions.enter(prefix, {child.name for child in children}, rules)
        for child in children:
            if (name := child.name)[0] == ".":
                continue
            path = prefix + name
            if child.is_file(follow_symlinks=False):
                if name.lower().endswith(SUFFIXES + _OTHER_MARKUP) and not exclusions.excludes(path, rules):
                    yield path, child, is_generated
            elif name in _VENDORED_FOLDERS:
                continue
            elif child.is_dir(follow_symlinks=False):
                if not exclusions.excludes(f"{path}/", rules):
                    pending.append((f"{path}/", is_generated or name in _GENERATED_FOLDERS, rules))
            elif _leads_outside(child, folder) and not exclusions.excludes(path, rules):
                listing.problems[path] = "This link leads out of the folder, and is not followed."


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
        size = min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES)
        return start + file.read(max(size + 1 - len(start), 0))


def unreadable_message(error: OSError) -> str:
    """The problem to report for a file or subfolder that could not be read."""
    return f"It cannot be read ({error.strerror}). What was synced before is kept."
