"""How many cells a workbook's sheets span. The parser allocates each whole rectangle, so this is asked first."""

import re
from typing import IO
from xml.parsers import expat
from zipfile import ZipFile

_BLOCK = 1 << 20
_ADDRESS = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,12})["']""")


def spans_more(archive: ZipFile, most: int) -> bool:
    """Only a cell with content counts: formatting alone often reaches a sheet's last row."""
    for name in archive.namelist():
        if "sheets/" in name or name == "content.xml":
            with archive.open(name) as part:
                if (_xlsx_area(part) if "sheets/" in name else _OpenDocument().area(part)) > most:
                    return True
    return False


def _xlsx_area(part: IO[bytes]) -> int:
    height, width, rest = 0, 0, b""
    while block := part.read(_BLOCK):
        *cells, rest = (rest[-4096:] + block).split(b"c>")
        found = [match for cell in cells if (match := _ADDRESS.match(cell, max(cell.rfind(b" r="), 0)))]
        height = max([height, *(int(match[2]) for match in found)])
        for letters in {match[1].upper() for match in found}:
            width = max(width, sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))))
    return height * width


class _OpenDocument:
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
