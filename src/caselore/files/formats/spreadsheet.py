"""Workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import IO, Any
from xml.parsers import expat

from caselore.cases import limits
from caselore.cases.errors import Argument, CaseloreError, Message, did_you_mean, quote
from caselore.cases.literals import fold
from caselore.files.formats import Format
from caselore.files.grid import Grid, Row
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.tables import read_table
from caselore.files.values import to_cell

# The first bytes of a zip archive (xlsx, ods) and of a compound file (xls).
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK_BYTES = 1 << 20
_CELL_ADDRESS = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,12})["']""")
_SHEET = Argument("sheet")


def _recognize(stream: Stream, options: Options) -> bool:
    return stream.head().startswith(_SIGNATURES)


def _read(stream: Stream, options: Options) -> Source:
    return read_table(stream, Grid(stream, _Sheet(stream, options.sheet).rows), options)


class _Sheet:
    """The chosen sheet of a workbook, or else the first visible one that holds a table."""

    def __init__(self, stream: Stream, wanted: str | int | None) -> None:
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        self._stream = stream
        with self._translate_errors():
            content = self._load()
            book = CalamineWorkbook.from_filelike(content)
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if wanted is not None:
                self._sheet = book.get_sheet_by_name(self._find_name(wanted, [sheet.name for sheet in sheets]))
                return
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            best = None
            for sheet in map(book.get_sheet_by_name, names):
                has_table = sheet.width > 1 and sheet.height > 1
                if best is None or sheet.height > best.height or has_table:
                    best = sheet
                if has_table:
                    break
            if best is None:
                raise stream.error(Message("the workbook has no visible sheet. Name one with ", _SHEET, "."))
            self._sheet = best
            if others := [quote(name) for name in names if name != best.name]:
                advice = Message("Pass ", _SHEET, f" to read {', '.join(others[:12])}.")
                stream.note(Message(f"Read sheet {quote(best.name)}. ", advice))

    def _find_name(self, wanted: str | int, names: list[str]) -> str:
        for name in names:
            if fold(name) == fold(str(wanted)):
                return name
        if name := {str(number): name for number, name in enumerate(names, 1)}.get(str(wanted), ""):
            return name
        raise self._stream.error(f"there is no sheet {quote(wanted)}. {did_you_mean(wanted, names)}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (CaseloreError, KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # A panic in the Rust parser is not an Exception.
            raise self._stream.error(
                f"cannot be read as a workbook ({quote(str(error))}). Save it again, without a password, or as CSV."
            ) from None

    def _load(self) -> io.BytesIO:
        too_big = self._stream.error("the workbook is too large to hold in memory. Save the sheet as CSV.")
        if self._stream.size > limits.WORKBOOK_BYTES:
            raise too_big
        content = io.BytesIO()
        for block in self._stream.blocks():
            if content.write(block) and content.tell() > limits.WORKBOOK_BYTES:
                raise too_big
        if zipfile.is_zipfile(content):
            with zipfile.ZipFile(content) as archive:
                limit = min(
                    limits.WORKBOOK_BYTES, max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * self._stream.size)
                )
                if sum(part.file_size for part in archive.infolist()) > limit:
                    raise too_big
                if _spans_more(archive, limits.SHEET_CELLS):
                    raise self._stream.error(
                        f"a sheet spans more than {limits.SHEET_CELLS:,} cells. Delete far-off cells, or save as CSV."
                    )
        content.seek(0)
        return content

    def rows(self, progress: Progress | None) -> Iterator[Row]:
        if self._sheet.end is None:
            return
        total = self._sheet.end[0] + 1
        with self._translate_errors():
            for line, row in enumerate(self._sheet.iter_rows(), 1):
                yield line, [_value_to_cell(value) for value in row]
                if progress and (line == total or not line % 2048):
                    progress(line, total)


def _value_to_cell(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(value)
    if isinstance(value, float):
        # A spreadsheet shows 15 digits; the rest is the noise of its arithmetic.
        value = float(f"{value:.15g}")
        value = int(value) if value.is_integer() and abs(value) < 1e15 else value
    return to_cell(value)


def _spans_more(archive: zipfile.ZipFile, limit: int) -> bool:
    """Whether a sheet spans more cells than this. It is asked first, since the parser allocates the whole rectangle.

    Only a cell with content counts: formatting alone often reaches a sheet's last row.
    """
    for name in archive.namelist():
        if "sheets/" in name or name == "content.xml":
            with archive.open(name) as part:
                if (_xlsx_area(part) if "sheets/" in name else _OdsExtent().area(part)) > limit:
                    return True
    return False


def _xlsx_area(part: IO[bytes]) -> int:
    height, width, rest = 0, 0, b""
    while block := part.read(_BLOCK_BYTES):
        *cells, rest = (rest[-4096:] + block).split(b"c>")
        found = [match for cell in cells if (match := _CELL_ADDRESS.match(cell, max(cell.rfind(b" r="), 0)))]
        height = max([height, *(int(match[2]) for match in found)])
        for letters in {match[1].upper() for match in found}:
            width = max(width, sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))))
    return height * width


class _OdsExtent:
    """An ods file writes equal rows and cells once, with a count. Its sheets are all loaded, so they add up."""

    def __init__(self) -> None:
        self._earlier = self._row = self._column = self._height = self._width = 0

    def area(self, part: IO[bytes]) -> int:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.ParseFile(part)
        return self._earlier + self._height * self._width

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table:table-cell", "table:covered-table-cell"):
            self._column += abs(int(attributes.get("table:number-columns-repeated", 1)))
            if any(name.startswith(("office:", "table:formula")) for name in attributes):
                self._height, self._width = self._row, max(self._width, self._column)
        elif tag == "table:table-row":
            self._row += abs(int(attributes.get("table:number-rows-repeated", 1)))
            self._column = 0
        elif tag == "table:table":
            self._earlier += self._height * self._width
            self._row = self._height = self._width = 0


FORMATS = tuple(
    Format(name=name, suffixes=(f".{name}",), read=_read, recognize=_recognize, binary=True, has_sheets=True)
    for name in ("xlsx", "xls", "ods")
)
