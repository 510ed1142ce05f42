"""What the workbook parser does not tell, read from the XML: a sheet's extent, formulas, zeros, and merges in ods."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

from caselore.files.streams import Stream, xml_parser

_BLOCK_BYTES = 1 << 20
_CELL_ADDRESS = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,12})["']""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_SAVED_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^<>]*)?(?<!/)>([^<]+)")
_CELL_STYLE = re.compile(rb"""\ss=["'](\d{1,9})["']""")
# A format such as 00000 or 000-00-0000. Two zeros are more often a month or an hour than a code.
_CODE_FORMAT = re.compile(r'0(?:[-\\" ]*0){2,29}(?:;@)?')


def _sheet_part(archive: zipfile.ZipFile, position: int) -> str | None:
    """The name in the archive of an xlsx sheet."""
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return None
    workbook = archive.read("xl/workbook.xml")
    ids = re.findall(rb"""<(?:\w+:)?sheet [^<>]*?:id=["']([^"']*)""", workbook)
    links = re.findall(rb"<(?:\w+:)?Relationship [^<>]*>", archive.read("xl/_rels/workbook.xml.rels"))
    link = next((link for link in links if position < len(ids) and b'Id="%s"' % ids[position] in link), b"")
    target = re.search(rb'Target="(?:/?xl/)?([^"]*)', link)
    return name if target and (name := f"xl/{target[1].decode()}") in archive.namelist() else None


def padded_cells(archive: zipfile.ZipFile, position: int, stream: Stream) -> Iterator[tuple[int, int, int]]:
    """The row, column and number of digits of each cell in an xlsx sheet whose format pads it with zeros."""
    name = _sheet_part(archive, position)
    widths = _padded_widths(archive, stream) if name and "xl/styles.xml" in archive.namelist() else []
    if name is None or not any(widths):
        return
    with archive.open(name) as part:
        for cell in _xlsx_cells(part):
            if address := _CELL_ADDRESS.match(cell, max(cell.rfind(b" r="), 0)):
                tag = cell[cell.rfind(b"<", 0, address.start()) : cell.find(b">", address.end())]
                style = int(found[1]) if (found := _CELL_STYLE.search(tag)) else 0
                if style < len(widths) and widths[style]:
                    yield int(address[2]) - 1, _column_number(address[1]) - 1, widths[style]


def _padded_widths(archive: zipfile.ZipFile, stream: Stream) -> list[int]:
    """For each style of cell, the number of digits that it pads to, or 0."""
    by_format: dict[str | None, int] = {}
    widths: list[int] = []
    section = ""

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal section
        tag = tag.rpartition(":")[2]
        if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
            section = tag
        elif (section, tag) == ("numFmts", "numFmt") and _CODE_FORMAT.fullmatch(attributes.get("formatCode", "")):
            by_format[attributes.get("numFmtId")] = attributes["formatCode"].count("0")
        elif (section, tag) == ("cellXfs", "xf"):
            widths.append(by_format.get(attributes.get("numFmtId"), 0))

    parser = xml_parser(stream)
    parser.StartElementHandler = start
    with archive.open("xl/styles.xml") as part:
        parser.ParseFile(part)
    return widths


def uncomputed_formulas(archive: zipfile.ZipFile, position: int) -> list[tuple[int, int, str]]:
    """The row, column and address of each formula in an xlsx sheet that was saved without its value."""
    if (name := _sheet_part(archive, position)) is None:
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
    are_zeros = b"fullCalcOnLoad" in archive.read("xl/workbook.xml") and all(cell[3] in (None, b"0") for cell in cells)
    return [cell[:3] for cell in cells if cell[3] is None or are_zeros]


def spans_more(archive: zipfile.ZipFile, limit: int, stream: Stream) -> bool:
    """Whether a sheet spans more cells than this. It is asked first, since the parser allocates the whole rectangle.

    Only a cell with content counts: formatting alone often reaches a sheet's last row.
    """
    for name in archive.namelist():
        if "sheets/" in name or name == "content.xml":
            with archive.open(name) as part:
                if (_xlsx_area(part) if "sheets/" in name else OdsExtent(stream).area(part)) > limit:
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


class OdsExtent:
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
