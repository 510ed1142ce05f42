"""Workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO, Any, NamedTuple

from caselore.cases import limits
from caselore.cases.errors import Argument, CaseloreError, Message, did_you_mean, quote
from caselore.cases.format import pluralize
from caselore.cases.literals import fold
from caselore.files.events import read_grid
from caselore.files.formats import Format
from caselore.files.grid import Grid, Row
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream, xml_parser
from caselore.files.values import classify, format_duration, to_cell, to_text

# The first bytes of a zip archive (xlsx, ods) and of a compound file (xls).
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK_BYTES = 1 << 20
_CELL_ADDRESS = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,12})["']""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_SAVED_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^<>]*)?(?<!/)>([^<]+)")
_SHEET = Argument("sheet")
# How many rows of a sheet are looked at to tell whether it holds a table.
_SAMPLED_ROWS = 200


def _recognize(stream: Stream, options: Options) -> bool:
    return stream.head().startswith(_SIGNATURES)


def _read(stream: Stream, options: Options) -> Source:
    return read_grid(stream, Grid(stream, _Sheet(stream, options.sheet).rows), options)


def _has_table(sheet: Any) -> bool:
    """Whether two rows have two cells each, which a cover with a title and a line or two of text does not."""
    if sheet.width < 2 or sheet.height < 2:
        return False
    rows = (row for row in sheet.iter_rows() if any(cell != "" for cell in row))
    return sum(sum(cell != "" for cell in row) > 1 for row in islice(rows, _SAMPLED_ROWS)) > 1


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
        best = None
        for sheet in map(book.get_sheet_by_name, names):
            has_table = _has_table(sheet)
            if best is None or sheet.height > best.height or has_table:
                best = sheet
            if has_table:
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
                if _spans_more(archive, limits.SHEET_CELLS, self._stream):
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
                rows = _unmerge(rows, self._merges, self._stream)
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
        """Find the merged cells, and the formulas that the program which wrote the file did not compute."""
        self._left = self._sheet.start[1] if self._sheet.start else 0
        ranges, self._uncomputed = self._sheet.merged_cell_ranges or [], dict[int, list[int]]()
        if zipfile.is_zipfile(content):
            with zipfile.ZipFile(content) as archive:
                if "content.xml" in archive.namelist():
                    with archive.open("content.xml") as part:
                        ranges = _OdsExtent(self._stream).merges(part, position)
                formulas = _uncomputed_formulas(archive, position)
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


def _uncomputed_formulas(archive: zipfile.ZipFile, position: int) -> list[tuple[int, int, str]]:
    """The row, column and address of each formula in an xlsx sheet that was saved without its value."""
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return []
    workbook = archive.read("xl/workbook.xml")
    ids = re.findall(rb"""<(?:\w+:)?sheet [^<>]*?:id=["']([^"']*)""", workbook)
    links = re.findall(rb"<(?:\w+:)?Relationship [^<>]*>", archive.read("xl/_rels/workbook.xml.rels"))
    link = next((link for link in links if position < len(ids) and b'Id="%s"' % ids[position] in link), b"")
    target = re.search(rb'Target="(?:/?xl/)?([^"]*)', link)
    if not target or (name := f"xl/{target[1].decode()}") not in archive.namelist():
        return []
    cells = []
    with archive.open(name) as part:
        for cell in _xlsx_cells(part):
            start = cell.rfind(b" r=")
            if start >= 0 and _FORMULA.search(cell, start) and (address := _CELL_ADDRESS.match(cell, start)):
                value = _SAVED_VALUE.search(cell, start)
                # A formula that gives an empty text has been computed.
                saved = value[1] if value else b"text" if b't="str"' in cell[start:] else None
                cells.append(
                    (int(address[2]) - 1, _column_number(address[1]) - 1, (address[1] + address[2]).decode(), saved)
                )
    # XlsxWriter saves 0 for every formula, and asks for all to be computed on opening.
    are_zeros = b"fullCalcOnLoad" in workbook and all(cell[3] in (None, b"0") for cell in cells)
    return [cell[:3] for cell in cells if cell[3] is None or are_zeros]


def _spans_more(archive: zipfile.ZipFile, limit: int, stream: Stream) -> bool:
    """Whether a sheet spans more cells than this. It is asked first, since the parser allocates the whole rectangle.

    Only a cell with content counts: formatting alone often reaches a sheet's last row.
    """
    for name in archive.namelist():
        if "sheets/" in name or name == "content.xml":
            with archive.open(name) as part:
                if (_xlsx_area(part) if "sheets/" in name else _OdsExtent(stream).area(part)) > limit:
                    return True
    return False


def _xlsx_cells(part: IO[bytes]) -> Iterator[bytes]:
    """The XML of a sheet, cut after each cell that has content."""
    rest = b""
    while block := part.read(_BLOCK_BYTES):
        *cells, rest = (rest[-4096:] + block).split(b"c>")
        yield from cells


def _xlsx_area(part: IO[bytes]) -> int:
    height, columns = 0, {b"A"}
    for cell in _xlsx_cells(part):
        if match := _CELL_ADDRESS.match(cell, max(cell.rfind(b" r="), 0)):
            height = max(height, int(match[2]))
            columns.add(match[1])
    return height * max(map(_column_number, columns))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))


class _OdsExtent:
    """An ods file writes equal rows and cells once, with a count. Its sheets are all loaded, so they add up."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._earlier = self._row = self._column = self._height = self._width = 0
        self._merges: list[list[tuple[tuple[int, int], tuple[int, int]]]] = []

    def area(self, part: IO[bytes]) -> int:
        parser = xml_parser(self._stream)
        parser.StartElementHandler = self._start
        parser.ParseFile(part)
        return self._earlier + self._height * self._width

    def merges(self, part: IO[bytes], position: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """The first and last cell of each merged range in one sheet, as a row and a column from 0."""
        self.area(part)
        return self._merges[position] if position < len(self._merges) else []

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table:table-cell", "table:covered-table-cell"):
            rows, columns = (int(attributes.get(f"table:number-{way}-spanned", 1)) for way in ("rows", "columns"))
            if rows * columns > 1 and self._merges:
                self._merges[-1].append(
                    ((self._row - 1, self._column), (self._row + rows - 2, self._column + columns - 1))
                )
            self._column += abs(int(attributes.get("table:number-columns-repeated", 1)))
            if any(name.startswith(("office:", "table:formula")) for name in attributes):
                self._height, self._width = self._row, max(self._width, self._column)
        elif tag == "table:table-row":
            self._row += abs(int(attributes.get("table:number-rows-repeated", 1)))
            self._column = 0
        elif tag == "table:table":
            self._merges.append([])
            self._earlier += self._height * self._width
            self._row = self._height = self._width = 0


FORMATS = tuple(
    Format(name=name, suffixes=(f".{name}",), read=_read, recognize=_recognize, binary=True, has_sheets=True)
    for name in ("xlsx", "xls", "ods")
)
