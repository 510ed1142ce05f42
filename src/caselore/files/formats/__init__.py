"""The registry of file formats. To add one, write a module here that has `FORMATS`, and name it in `_MODULES`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import IO, Any, Literal

from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Stream

# In the order in which they are offered a file, so the most general is last. They load when a file is first used.
_MODULES = ("spreadsheet", "frames", "xes", "runs", "jsonl", "yaml", "delimited")
# The first bytes of PDF, SQLite, bzip2, xz and Zstandard files.
_UNREADABLE = (b"%PDF", b"SQLite format", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")

Writer = Callable[[Iterable[Mapping[str, Any]], IO[bytes], bool], int]


@dataclass(frozen=True, kw_only=True)
class Format:
    """One kind of file.

    Attributes:
        name: What callers pass as `format`.
        suffixes: The endings of the file names that `write` takes to mean this format.
        read: Examines a file and gives its cases.
        recognize: Tells from its content whether a file is of this format, or raises if it is a near miss.
            None if the format must be named, or if another's reader covers it.
        write: Writes records to a stream and gives the number of cases. Its third argument is true for standard
            output. None if the format cannot be written.
        binary: Whether `recognize` looks at bytes. Such formats go first, before the file is decoded as text.
        has_sheets: Whether the `sheet` option applies.
        reads_once: Whether `read` takes in the whole file at once, so that it does no harm if the file grows.
        takes: What `read` takes: a "file", a file or "folder", or an "object" in memory.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Stream, Options], Source]
    recognize: Callable[[Stream, Options], bool] | None = None
    write: Writer | None = None
    binary: bool = False
    has_sheets: bool = False
    reads_once: bool = False
    takes: Literal["file", "folder", "object"] = "file"


@cache
def all_formats() -> dict[str, Format]:
    """Every format, by name."""
    return {entry.name: entry for module in _MODULES for entry in import_module(f"{__name__}.{module}").FORMATS}


def detect_format(stream: Stream, options: Options) -> Format:
    """A file's format by its content, since files get renamed."""
    if stream.data is not None:
        return all_formats()["frame"]
    if stream.is_folder:
        parquet = all_formats()["parquet"]
        return parquet if parquet.recognize and parquet.recognize(stream, options) else all_formats()["runs"]
    if found := _recognize(stream, options, binary=True):
        return found
    if not stream.head().startswith(_UNREADABLE):
        if not stream.first_line:
            raise stream.error("the file is empty.")
        if found := _recognize(stream, options, binary=False):
            return found
    raise stream.error("this kind of file cannot be read. Give CSV, a workbook, JSON or Parquet, plain or gzipped.")


def _recognize(stream: Stream, options: Options, *, binary: bool) -> Format | None:
    for entry in all_formats().values():
        if entry.binary == binary and entry.recognize and entry.recognize(stream, options):
            return entry
    return None
