"""The bytes, encoding and lines of a file, whether it is plain, gzipped or piped in."""

import codecs
import copy
import gzip
import io
import os
import re
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast
from xml.parsers import expat

from caselore.cases import limits
from caselore.cases.errors import Argument, InputError, Message, quote

Progress = Callable[[int, int], object]

_BLOCK_BYTES = 1 << 20
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NON_ASCII = re.compile(rb"[\x80-\xff]+")


class FileError(InputError):
    """A fault in a file. The message starts with the file's name, and with the line and column if they are known."""


class Stream:
    """A file that can be read any number of times, and that names itself in errors.

    Attributes:
        name: What messages call it.
        path: Where it is, or where the copy of a pipe is.
        size: Its bytes on disk.
        encoding: Its text's encoding, or None until that has been detected.
        is_folder: Whether it is a folder, which has no bytes of its own.
        data: The table, if it is one in memory and no file.
        unit: What errors count in it: a "line", a "row" or a "record".
        derived_columns: The columns that were added to its table.
        used_newer_rule: Whether `use_newer_rule` has said yes.
        may_grow: Whether it may change while it is read. Otherwise that is an error.
        notes: What its readers had to assume, for the user.
    """

    def __init__(self, path: Any, encoding: str | None = None, *, takes_objects: bool = False) -> None:
        """With `takes_objects`, `path` may also be an open file, or a table in memory such as a data frame."""
        is_path = isinstance(path, str | os.PathLike)
        is_wrong = "\0" in str(path) if is_path else not takes_objects or path is None or isinstance(path, bytes | int)
        if is_wrong:
            raise InputError(f"The file must be given as a path, not {quote(path)}.")
        self.encoding, self.data, self.unit = encoding, None, "line"
        self.is_folder = self.may_grow = self._is_decodable = False
        self._start_reading(first_release=False)
        if not is_path and not _is_open_file(path):
            self.name = "the records" if isinstance(path, list | tuple) else "the frame"
            self.data, self.unit = path, "row"
            return
        own_name = path if is_path else getattr(path, "name", None)
        self.name = str(own_name) if isinstance(own_name, str | os.PathLike) else "the file"
        if self.name == "-":
            self.name = "standard input"
        with self._translate_errors():
            if not is_path or path == "-":
                self._spool(sys.stdin.buffer if is_path else path)
            else:
                self.path, self.is_folder = Path(path), os.path.isdir(path)
                if not self.is_folder and not self.path.is_file():
                    with self.path.open("rb") as pipe:
                        self._spool(pipe)
            self._stamp = self._stat()
        self.size = self._stamp[0]

    def _start_reading(self, *, first_release: bool) -> None:
        self.notes: list[str] = []
        self.derived_columns: Collection[str] = ()
        self.used_newer_rule, self._first_release = False, first_release

    def afresh(self, *, first_release: bool = False) -> "Stream":
        """The same file, to be read once more. With `first_release`, by the rules that release had."""
        again = copy.copy(self)
        again._original = self  # type: ignore[attr-defined]  # It owns the copy of a pipe.
        again._start_reading(first_release=first_release)
        return again

    def use_newer_rule(self) -> bool:
        """Ask before applying a rule by which a file's cases differ from those that the first release read in it.

        The ids of rows come from their content, so `reimport` must be able to read the file in that way too.
        """
        self.used_newer_rule = not self._first_release
        return self.used_newer_rule

    def error(self, message: object, line: int | None = None, column: str | None = None) -> FileError:
        """The error for a fault at this place. `message` may be a text, a `Message` or another error."""
        place = self.name + (f", {self.unit} {line}" if line else "") + (f", column {quote(column)}" if column else "")
        return FileError(Message(f"{place}: ", message))

    def note(self, note: str) -> None:
        """Add a note, once however often the file is read."""
        if note not in self.notes:
            self.notes.append(note)

    def _spool(self, pipe: IO[Any]) -> None:
        handle, name = tempfile.mkstemp(prefix="caselore-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with open(handle, "wb") as spool:
            try:
                while block := pipe.read(_BLOCK_BYTES):
                    if isinstance(block, str):
                        self.encoding, block = "utf-8", block.encode(errors="replace")
                    spool.write(block)
            except ValueError as error:  # It is closed, or was opened as text in the wrong encoding.
                raise self.error(f"cannot be read: {error}.") from None

    def _stat(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise self.error("the gzip data is damaged or cut short. Copy or compress the file again.") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}.") from None

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        with self._translate_errors(), self.path.open("rb") as raw:
            if not self.may_grow and self._stat() != self._stamp:
                raise self.error("the file changed while it was being read. Read it again.")
            is_gzipped = raw.peek(2)[:2] == b"\x1f\x8b"
            yield raw, cast("IO[bytes]", gzip.GzipFile(fileobj=raw)) if is_gzipped else raw

    @cached_property
    def first_line(self) -> str:
        """The start of the first line that is not blank, trimmed."""
        lines = map(str.strip, self.lines(max_chars=limits.DOCUMENT_CHARS))
        return next(filter(None, lines), "")[:_BLOCK_BYTES]

    def text(self, max_chars: int) -> str:
        """All the text, for a format that cannot be read a line at a time."""
        lines, size = [], 0
        for line in self.lines(max_chars=max_chars):
            lines.append(line)
            size += len(line)
            if size > max_chars:
                raise self.error(f"it is over the limit of {max_chars:,} characters. Split it, or use JSON Lines.")
        return "".join(lines)

    def head(self) -> bytes:
        """The first few thousand bytes, unpacked."""
        with self._open() as (_, data):
            return data.read(4096)

    def blocks(self) -> Iterator[bytes]:
        """All the bytes, unpacked."""
        limit = max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * self.size)
        with self._open() as (_, data):
            while block := data.read(_BLOCK_BYTES):
                if data.tell() > limit:
                    raise self.error(f"unpacks to more than {limit:,} bytes. If that is expected, unpack it first.")
                yield block

    def _settle_encoding(self) -> str:
        """Decode the whole file once, so that a bad byte or a gzip bomb is met before any row is."""
        if self.encoding is None:
            self.encoding = detect_encoding(self.blocks)
            if not self.encoding.startswith("utf"):
                advice = Message("If letters look wrong, pass ", Argument("encoding"), ".")
                self.note(Message(f"Read the text as {self.encoding}. ", advice))
        decoder, line = codecs.getincrementaldecoder(self.encoding)(), 1
        try:
            for block in self.blocks():
                line += decoder.decode(block).count("\n")
            # JSON that is cut off in the middle of a character is reported as such, by its reader.
            if not _is_json(self.head()):
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            advice = Message("Pass its encoding, such as ", Argument("encoding", "cp1252"), ", or save it as UTF-8.")
            raise self.error(Message(f"the text is not valid {self.encoding}. ", advice), line) from None
        self._is_decodable = True
        return self.encoding

    def lines(self, progress: Progress | None = None, max_chars: int | None = None) -> Iterator[str]:
        """Each line with its ending. One of more than `max_chars` characters is an error."""
        max_chars = max_chars or limits.LINE_CHARS
        encoding = self.encoding if self._is_decodable else self._settle_encoding()
        with self._open() as (raw, data), io.TextIOWrapper(data, encoding, "replace", newline="") as text:
            number = 0
            while line := text.readline(max_chars + 1):
                number += 1
                if len(line) > max_chars:
                    raise self.error(f"the line is longer than the limit of {max_chars:,} characters.", number)
                if "\0" in line:
                    reason = "holds a NUL character, so it is not a text file."
                    raise self.error(Message(reason, " Check ", Argument("encoding"), "."), number)
                if progress and not number % 2048:
                    progress(raw.tell(), self.size)
                # Files that were joined have a byte-order mark on later lines too; DOS ends a file with Ctrl-Z.
                yield "" if line == "\x1a" else line.lstrip("\ufeff")
        if progress:
            progress(self.size, self.size)


def _is_open_file(value: Any) -> bool:
    # The type is asked, since a frame has each of its columns as an attribute.
    return callable(getattr(type(value), "read", None)) or hasattr(type(value), "__enter__")


def xml_parser(stream: Stream) -> "expat.XMLParserType":
    """A streaming parser that refuses a document type, whose entities could fill any memory or read other files."""

    def refuse(*declaration: object) -> None:
        raise stream.error("the XML declares a document type or entities, which are not read. Remove its DOCTYPE.")

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = parser.EntityDeclHandler = refuse
    return parser


def detect_encoding(blocks: Callable[[], Iterator[bytes]]) -> str:
    """A text's encoding, from its bytes. `blocks` gives those from the start each time that it is called."""
    start = next(blocks(), b"")[:4096]
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # In UTF-16, every other byte of Latin text is zero.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 20, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    decoder, has_utf8 = codecs.getincrementaldecoder("utf-8")(), False
    for block in blocks():
        try:
            has_utf8 |= not decoder.decode(block).isascii()
        except UnicodeDecodeError:
            # UTF-8 with a stray byte is reported, since any other reading would garble its good letters.
            return "utf-8" if has_utf8 or _is_mostly_utf8(block) else _legacy_encoding(block)
    is_cut_short = bool(decoder.getstate()[0])
    return "cp1252" if is_cut_short and not has_utf8 and not _is_json(start) else "utf-8"


def _is_json(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b'{"', b"{\n", b"{\r", b"[{", b"[\n", b"[\r"))


def _is_mostly_utf8(block: bytes) -> bool:
    runs = _NON_ASCII.findall(block)
    return 2 * sum("\ufffd" not in run.decode(errors="replace") for run in runs) >= max(len(runs), 1)


def _legacy_encoding(block: bytes) -> str:
    # Western text has its accents and signs one at a time, and detectors often mistake so few for another page.
    runs = _NON_ASCII.findall(block)
    if 4 * sum(len(run) > 2 for run in runs) <= len(runs) and "\ufffd" not in block.decode("cp1252", "replace"):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(b"\n".join([line for line in block.splitlines() if not line.isascii()][:500])).best()
    return best.encoding if best else "utf-8"
