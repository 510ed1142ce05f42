"""Rows of a spreadsheet."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import Any

from caselore.cases.errors import CaseloreError, did_you_mean, quote
from caselore.cases.literals import fold
from caselore.files import bounds, extents
from caselore.files.delimited import Row
from caselore.files.streams import Progress, Stream
from caselore.files.values import as_cell

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Sheet:
    """The chosen sheet of a workbook, or else the first visible one that holds a table."""

    def __init__(self, stream: Stream, wanted: str | int | None) -> None:
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        self._stream = stream
        with self._reporting():
            content = self._content()
            book = CalamineWorkbook.from_filelike(content)
            sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            if wanted is not None:
                self._sheet = book.get_sheet_by_name(self._named(wanted, [each.name for each in sheets]))
                return
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            best = None
            for sheet in map(book.get_sheet_by_name, names):
                if best is None or sheet.height > best.height or sheet.width > 1 < sheet.height:
                    best = sheet
                if sheet.width > 1 < sheet.height:
                    break
            if best is None:
                raise stream.error("the workbook has no visible sheet. Name one with --sheet.")
            self._sheet = best
            if others := [quote(name) for name in names if name != best.name]:
                stream.notes.append(f"Read sheet {quote(best.name)}. Pass --sheet to read {', '.join(others[:12])}.")

    def _named(self, wanted: str | int, names: list[str]) -> str:
        for name in names:
            if fold(name) == fold(str(wanted)):
                return name
        if name := {str(number): name for number, name in enumerate(names, 1)}.get(str(wanted), ""):
            return name
        raise self._stream.error(f"--sheet: there is no sheet {quote(wanted)}. {did_you_mean(wanted, names)}")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (CaseloreError, KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # A panic in the Rust parser is not an Exception.
            raise self._stream.error(
                f"cannot be read as a workbook ({quote(str(error))}). Save it again, without a password, or as CSV."
            ) from None

    def _content(self) -> io.BytesIO:
        too_big = self._stream.error("the workbook is too large to hold in memory. Save the sheet as CSV.")
        if self._stream.size > bounds.WORKBOOK_BYTES:
            raise too_big
        content = io.BytesIO()
        for block in self._stream.blocks():
            if content.write(block) and content.tell() > bounds.WORKBOOK_BYTES:
                raise too_big
        if zipfile.is_zipfile(content):
            with zipfile.ZipFile(content) as archive:
                most = min(bounds.WORKBOOK_BYTES, max(bounds.UNPACKED_BYTES, bounds.UNPACKED_RATIO * self._stream.size))
                if sum(part.file_size for part in archive.infolist()) > most:
                    raise too_big
                if extents.spans_more(archive, bounds.SHEET_CELLS):
                    raise self._stream.error(
                        f"a sheet spans more than {bounds.SHEET_CELLS:,} cells. Delete far-off cells, or save as CSV."
                    )
        content.seek(0)
        return content

    def rows(self, progress: Progress | None) -> Iterator[Row]:
        if self._sheet.end is None:
            return
        total = self._sheet.end[0] + 1
        with self._reporting():
            for line, row in enumerate(self._sheet.iter_rows(), 1):
                yield line, [_cell(value) for value in row]
                if progress and (line == total or not line % 2048):
                    progress(line, total)


def _cell(value: Any) -> str:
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
    return as_cell(value)
