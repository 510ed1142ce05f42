"""The bytes, encoding and lines of a file, whether it is plain, gzipped or piped in."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from caselore.cases.errors import InputError, quote
from caselore.files import bounds

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_HIGH = re.compile(rb"[\x80-\xff]+")


def detect_encoding(blocks: Callable[[], Iterator[bytes]]) -> str:
    start = next(blocks(), b"")[:4096]
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 20, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    decoder, has_utf8 = codecs.getincrementaldecoder("utf-8")(), False
    for block in blocks():
        try:
            has_utf8 |= not decoder.decode(block).isascii()
        except UnicodeDecodeError:
            # UTF-8 with a stray byte is reported, since any other reading would garble its good letters.
            return "utf-8" if has_utf8 or _mostly_utf8(block) else _legacy(block)
    return "cp1252" if decoder.getstate()[0] and not has_utf8 else "utf-8"


def _mostly_utf8(block: bytes) -> bool:
    runs = _HIGH.findall(block)
    return 2 * sum("\ufffd" not in run.decode(errors="replace") for run in runs) >= max(len(runs), 1)


def _legacy(block: bytes) -> str:
    # Western text has its accents and signs one at a time, and detectors often mistake so few for another page.
    runs = _HIGH.findall(block)
    if 4 * sum(len(run) > 2 for run in runs) <= len(runs) and "\ufffd" not in block.decode("cp1252", "replace"):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(b"\n".join([line for line in block.splitlines() if not line.isascii()][:500])).best()
    return best.encoding if best else "utf-8"


Progress = Callable[[int, int], object]
_BLOCK = 1 << 20


class Stream:
    """A file that can be read any number of times, and that names itself in errors."""

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"The file must be given as a path, not {quote(path)}.")
        self.name = "standard input" if path == "-" else str(path)
        self.path = Path(path)
        self.encoding = encoding
        self.notes: list[str] = []
        self._decodes = False
        with self._reporting():
            if path == "-":
                self._spool(sys.stdin.buffer)
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._spool(pipe)
            self._stamp = self._stat()
        self.size = self._stamp[0]

    def error(self, message: object, line: int | None = None, column: str | None = None) -> InputError:
        place = self.name + (f", line {line}" if line else "") + (f", column {quote(column)}" if column else "")
        return InputError(f"{place}: {message}")

    def _spool(self, pipe: IO[bytes]) -> None:
        handle, name = tempfile.mkstemp(prefix="caselore-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with open(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)

    def _stat(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise self.error("the gzip data is damaged or cut short. Copy or compress the file again.") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}.") from None

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        with self._reporting(), self.path.open("rb") as raw:
            if self._stat() != self._stamp:
                raise self.error("the file changed while it was being read. Read it again.")
            packed = raw.peek(2)[:2] == b"\x1f\x8b"
            yield raw, cast("IO[bytes]", gzip.GzipFile(fileobj=raw)) if packed else raw

    def head(self) -> bytes:
        with self._open() as (_, data):
            return data.read(4096)

    def blocks(self) -> Iterator[bytes]:
        most = max(bounds.UNPACKED_BYTES, bounds.UNPACKED_RATIO * self.size)
        with self._open() as (_, data):
            while block := data.read(_BLOCK):
                if data.tell() > most:
                    raise self.error(f"unpacks to more than {most:,} bytes. If that is expected, unpack it first.")
                yield block

    def _settle_encoding(self) -> str:
        """Decode the whole file once, so that a bad byte or a gzip bomb is met before any row is."""
        if self.encoding is None:
            self.encoding = detect_encoding(self.blocks)
            if not self.encoding.startswith("utf"):
                self.notes.append(f"Read the text as {self.encoding}. If letters look wrong, pass --encoding.")
        decoder, line = codecs.getincrementaldecoder(self.encoding)(), 1
        try:
            for block in self.blocks():
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise self.error(
                f"the text is not valid {self.encoding}. Pass --encoding, such as --encoding cp1252, "
                "or save the file as UTF-8.",
                line,
            ) from None
        self._decodes = True
        return self.encoding

    def lines(self, progress: Progress | None = None, newline: str = "") -> Iterator[str]:
        """Each line with its ending."""
        encoding = self.encoding if self._decodes else self._settle_encoding()
        with self._open() as (raw, data), io.TextIOWrapper(data, encoding, newline=newline) as text:
            number = 0
            while line := text.readline(bounds.LINE_CHARS + 1):
                number += 1
                if len(line) > bounds.LINE_CHARS:
                    raise self.error(f"the line is longer than the limit of {bounds.LINE_CHARS:,} characters.", number)
                if "\0" in line:
                    raise self.error("holds a NUL character, so it is not a text file. Check --encoding.", number)
                if progress and not number % 2048:
                    progress(raw.tell(), self.size)
                # Files that were joined have a byte-order mark on later lines too; DOS ends a file with Ctrl-Z.
                yield "" if line == "\x1a" else line.lstrip("\ufeff")
        if progress:
            progress(self.size, self.size)
