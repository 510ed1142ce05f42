"""Workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, NamedTuple

from caselore.cases import limits
from caselore.cases.errors import Argument, CaseloreError, Message, did_you_mean, quote
from caselore.cases.format import pluralize
from caselore.cases.literals import fold
from caselore.files.event_tables import read_grid
from caselore.files.formats import Format
from caselore.files.formats.workbook_xml import OdsExtent, padded_cells, spans_more, uncomputed_formulas
from caselore.files.grid import Grid
from caselore.files.layout import pivot_header
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.values import Row, classify, format_duration, to_cell, to_text

# The first bytes of a zip archive (xlsx, ods) and of a compound file (xls).
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SHEET = Argument("sheet")
# How many rows of a sheet are looked at to tell whether it holds a table.
_SAMPLED_ROWS = 200
_MAX_COVER_ROWS = 40
_COVER_NAME = re.compile(
    r"(cover|title|front)( ?(sheet|page))?|read ?me|about|info|instructions|(table of )?contents|metadata|deckblatt"
)
_COVER_LABEL = re.compile(
    r"\b(by|for|on|title|report|project|client|customer|company|department|author|owner|contact|date|period|version"
    r"|revision|status|source|subject|purpose|reference|classification|currency|updated|generated|exported)$"
)


def _recognize(stream: Stream, options: Options) -> bool:
    return stream.head().startswith(_SIGNATURES)


def _read(stream: Stream, options: Options) -> Source:
    rows = _Sheet(stream, options.sheet).rows
    return read_grid(stream, Grid(stream, rows, wanted=options.named_columns()), options)


def _wide_rows(sheet: Any) -> list[list[Any]]:
    """The filled cells of each of the first rows that has several."""
    if sheet.width < 2 or sheet.height < 2:
        return []
    rows = filter(None, ([cell for cell in row if cell != ""] for row in sheet.iter_rows()))
    return [cells for cells in islice(rows, _SAMPLED_ROWS) if len(cells) > 1]


def _is_cover(name: str, rows: list[list[Any]]) -> bool:
    """Whether a sheet with these wide rows says what the workbook is, as labels with their values."""
    if len(rows) > _MAX_COVER_ROWS:
        return False
    if _COVER_NAME.fullmatch(fold(name)):
        return True
    labels = [fold(cells[0]) for cells in rows if isinstance(cells[0], str)]
    if sum(label.endswith(":") for label in labels) * 2 > len(rows):
        return True
    if len(labels) < len(rows) or any(len(cells) > 2 for cells in rows):
        return False
    # Below its header, a table's column has one kind of value.
    kinds = Counter(isinstance(value, str) and classify(value)[0] == "text" for _, value in rows[1:])
    is_mixed = len(kinds) > 1 and 4 * min(kinds.values()) >= kinds.total()
    has_no_header = isinstance(rows[0][1], date)
    return is_mixed or has_no_header or sum(bool(_COVER_LABEL.search(label)) for label in labels) * 2 >= len(rows) + 1


class _Sheet:
    """The chosen sheet of a workbook, or else the first visible one that holds a table."""

    def __init__(self, stream: Stream, wanted: str | int | None) -> None:
        from python_calamine import CalamineWorkbook

        self._stream = stream
        with self._translate_errors():
            content = self._load()
            book = CalamineWorkbook.from_filelike(content)
            self._sheet = self._choose(book, wanted)
            self._read_layout(content, book.sheet_names.index(self._sheet.name))

    def _choose(self, book: Any, wanted: str | int | None) -> Any:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is not None:
            return book.get_sheet_by_name(self._find_name(wanted, [sheet.name for sheet in sheets]))
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        best, best_rank = None, (False, False, 0)
        for sheet in map(book.get_sheet_by_name, names):
            rows = _wide_rows(sheet)
            is_table = len(rows) > 1 and not _is_cover(sheet.name, rows)
            # With no table anywhere, the first sheet that resembles one is better than the tallest.
            rank = (is_table, len(rows) > 1, 0 if len(rows) > 1 else sheet.height)
            if best is None or rank > best_rank:
                best, best_rank = sheet, rank
            if is_table:
                break
        if best is None:
            raise self._stream.error(Message("the workbook has no visible sheet. Name one with ", _SHEET, "."))
        if others := [quote(name) for name in names if name != best.name]:
            advice = Message("Pass ", _SHEET, f" to read {', '.join(others[:12])}.")
            self._stream.note(Message(f"Read sheet {quote(best.name)}. ", advice))
        return best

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
                if spans_more(archive, limits.SHEET_CELLS, self._stream):
                    raise self._stream.error(
                        f"a sheet spans more than {limits.SHEET_CELLS:,} cells. Delete far-off cells, or save as CSV."
                    )
        content.seek(0)
        return content

    def rows(self, progress: Progress | None) -> Iterator[Row]:
        """The rows, with each merged cell's value in every row that it spans."""
        if self._sheet.end is None:
            return
        total = self._sheet.end[0] + 1
        with self._translate_errors():
            rows = self._plain_rows()
            if self._merges and self._stream.use_newer_rule():
                # A pivot table's header is joined later, as it is in CSV.
                top = list(islice((row for row in self._plain_rows() if any(row[1])), _SAMPLED_ROWS))
                header_line, _ = pivot_header(top) or (0, [])
                rows = _unmerge(rows, [merge for merge in self._merges if merge.top > header_line], self._stream)
            for line, cells in rows:
                yield line, cells
                if progress and (line == total or not line % 2048):
                    progress(line, total)

    def _plain_rows(self) -> Iterator[Row]:
        for line, row in enumerate(self._sheet.iter_rows(), 1):
            cells = [self._to_cell(value) for value in row]
            for column in self._uncomputed.get(line - 1, ()):
                if 0 <= column - self._left < len(cells):
                    cells[column - self._left] = ""
            for index, width in self._padded.get(line - 1, ()):
                is_short = 0 <= index < len(cells) and type(row[index]) is not str and len(cells[index]) < width
                if is_short and cells[index].isdecimal() and self._stream.use_newer_rule():
                    cells[index] = cells[index].zfill(width)
            yield line, cells

    def _to_cell(self, value: Any) -> str:
        if isinstance(value, datetime) and value.time() == time():
            value = value.date()
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, timedelta):
            return format_duration(value) if self._stream.use_newer_rule() else str(value)
        if isinstance(value, float):
            # A spreadsheet shows 15 digits; the rest is the noise of its arithmetic.
            value = float(f"{value:.15g}")
            value = int(value) if value.is_integer() and abs(value) < 1e15 else value
        return to_cell(value)

    def _read_layout(self, content: io.BytesIO, position: int) -> None:
        """Find the merged cells, those shown with leading zeros, and the formulas that were not computed."""
        self._left = self._sheet.start[1] if self._sheet.start else 0
        ranges, self._uncomputed = self._sheet.merged_cell_ranges or [], dict[int, list[int]]()
        self._padded: dict[int, list[tuple[int, int]]] = {}
        if zipfile.is_zipfile(content):
            with zipfile.ZipFile(content) as archive:
                for row, column, width in padded_cells(archive, position, self._stream):
                    self._padded.setdefault(row, []).append((column - self._left, width))
                if "content.xml" in archive.namelist():
                    with archive.open("content.xml") as part:
                        ranges = OdsExtent(self._stream).merges(part, position)
                formulas = uncomputed_formulas(archive, position)
            if formulas and self._stream.use_newer_rule():
                for row, column, _ in formulas:
                    self._uncomputed.setdefault(row, []).append(column)
                self._stream.note(
                    f"Read {pluralize(len(formulas), 'formula')} with no saved value as empty, the first in cell "
                    f"{formulas[0][2]}. To have the values, open the workbook in a spreadsheet program and save it."
                )
        self._merges = [
            _Merge(top + 1, bottom + 1, left - self._left, right - self._left)
            for (top, left), (bottom, right) in ranges
            if left >= self._left
        ]


class _Merge(NamedTuple):
    """The first and last lines and positions of a merged cell."""

    top: int
    bottom: int
    left: int
    right: int


def _unmerge(rows: Iterator[Row], merges: list[_Merge], stream: Stream) -> Iterator[Row]:
    """Rows with merged cells filled downward, a header of two levels as one, and no banners among the data."""
    starting: dict[int, list[_Merge]] = {}
    for merge in merges:
        starting.setdefault(merge.top, []).append(merge)
    active: dict[int, tuple[int, str]] = {}
    groups: Row | None = None
    has_header = False
    for line, cells in rows:
        if groups is not None:
            joined = _join_header(groups[1], cells, starting[groups[0]])
            yield groups if joined is None else (groups[0], [""] * len(cells))
            cells, groups = joined or cells, None
        active = {left: (bottom, value) for left, (bottom, value) in active.items() if line <= bottom}
        own = [merge for merge in starting.get(line, ()) if merge.left < len(cells)]
        filled, wide = sum(map(bool, cells)), [merge for merge in own if merge.right > merge.left and cells[merge.left]]
        if has_header and filled == 1 and wide and 2 * (wide[0].right - wide[0].left + 1) > len(cells) > 2:
            stream.note("Left out the headings and remarks among the rows.")
            yield line, [""] * len(cells)
            continue
        for left, (_, value) in active.items():
            cells[left] = cells[left] or value
        active |= {merge.left: (merge.bottom, cells[merge.left]) for merge in own if merge.bottom > line}
        if not has_header and filled > 1 and wide:
            groups = (line, cells)
        else:
            yield line, cells
        has_header |= filled > 1
    if groups is not None:
        yield groups


def _join_header(upper: list[str], lower: list[str], merges: list[_Merge]) -> list[str] | None:
    """One header, if the upper row names groups of columns and the lower one the columns in them."""
    grouped = {
        index: upper[merge.left]
        for merge in merges
        if merge.right > merge.left
        for index in range(merge.left, min(merge.right + 1, len(lower)))
    }
    are_names = all(classify(lower[index])[0] == "text" for index in grouped)
    if not are_names or any(upper[index] and lower[index] for index in range(len(lower)) if index not in grouped):
        return None
    repeats = Counter(lower)
    return [
        f"{to_text(grouped[index])} {name}" if index in grouped and repeats[name] > 1 else name or upper[index]
        for index, name in enumerate(lower)
    ]


FORMATS = tuple(
    Format(name=name, suffixes=(f".{name}",), read=_read, recognize=_recognize, binary=True, has_sheets=True)
    for name in ("xlsx", "xls", "ods")
)
