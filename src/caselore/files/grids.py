"""A table's header and body, told apart from the titles, gaps and totals around them."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from caselore.cases.errors import quote
from caselore.cases.literals import fold
from caselore.files import bounds
from caselore.files.delimited import Row
from caselore.files.streams import Progress, Stream
from caselore.files.values import classify, to_text

Rows = Callable[[Progress | None], Iterator[Row]]
# A column that only caselore's own CSV has.
EXPORT_MARK = "case.status"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE).fullmatch
_INVISIBLE = " \t\r\n\u00a0\u200b\u3000\ufeff"


class Grid:
    """Rows of trimmed cells, each as long as `headers`."""

    def __init__(self, stream: Stream, rows: Rows, *, framed: bool = True) -> None:
        """A `framed` table was laid out by a person, and may have more in it than its header and body."""
        self._stream, self._rows, self._framed = stream, rows, framed
        trimmed = ((line, [cell.strip().strip(_INVISIBLE) for cell in row]) for line, row in rows(None))
        top = list(islice((row for row in trimmed if any(row[1])), 50))
        if not top:
            raise stream.error("the file is empty.")
        # Before the header is looked for, which reads every cell.
        for line, cells in top:
            self._check_width(sum(map(bool, cells)), line)
        self._line, self._header = _header_row(top) if framed else top[0]
        self.exported = framed and EXPORT_MARK in self._header
        if self._line != top[0][0]:
            self._note(f"Took line {self._line} as the header, and skipped the text above it.")
        names = [cell.removeprefix("'") if self.exported else " ".join(to_text(cell).split()) for cell in self._header]
        while names and not names[-1]:
            names.pop()
        self.headers = [name or f"column {number}" for number, name in enumerate(names, 1)]
        self.unnamed = {header for header, name in zip(self.headers, names, strict=True) if not name}
        self._check_header()
        below = [row for row in top if row[0] > self._line]
        if framed and not self.exported and _is_units(below):
            self._line = below[0][0]
            self._note(f"Skipped line {self._line}, which gives units.")

    def _note(self, note: str) -> None:
        if note not in self._stream.notes:
            self._stream.notes.append(note)

    def _check_width(self, width: int, line: int) -> None:
        if width > bounds.COLUMNS:
            raise self._stream.error(f"{width:,} columns; the limit is {bounds.COLUMNS:,}.", line)

    def _check_header(self) -> None:
        self._check_width(len(self.headers), self._line)
        if self._framed and 2 * _values(self._header) > sum(map(bool, self._header)) and not self.exported:
            years = all(len(cell) == 4 or not _values([cell]) for cell in self._header)
            if not years:
                raise self._stream.error("this row holds values, not column names. Add a header row.", self._line)
        seen = set()
        for header in self.headers:
            if (key := header if self.exported else fold(header)) in seen:
                raise self._stream.error(f"two columns are named {quote(header)}. Rename one.", self._line)
            seen.add(key)

    def body(self, progress: Progress | None) -> Iterator[Row]:
        width, held, gap = len(self.headers), list[Row](), False
        header = self._header[:width]
        for line, row in self._rows(progress):
            if line <= self._line:
                continue
            cells = [_unpadded(cell) for cell in row] if self.exported else list(map(str.strip, row))
            if not any(cells):
                gap = True
                continue
            if self._framed and cells[:width] == header and width > 1:
                continue
            if self._framed and not self.exported and width > 2 and len(held) < 20 and _is_footer(cells, gap or held):
                held.append((line, cells))
                continue
            if held:
                yield from (self._fitted(*row) for row in held)
                held.clear()
            gap = False
            yield (line, cells) if len(cells) == width else self._fitted(line, cells)
        if held:
            self._note(f"Skipped the total or remark below the table, from line {held[0][0]}.")

    def _fitted(self, line: int, cells: list[str]) -> Row:
        width = len(self.headers)
        if extra := [cell for cell in cells[width:] if cell]:
            raise self._stream.error(
                f"{quote(extra[0])} is past the header's {width} columns. Quote a cell that holds the delimiter, "
                "name the column, or pass --delimiter.",
                line,
            )
        if len(cells) < width:
            self._note("Some rows are shorter than the header. Their last columns count as missing.")
        return line, cells[:width] + [""] * (width - len(cells))


def _unpadded(cell: str) -> str:
    return cell if cell.startswith("'") else cell.strip()


def _is_footer(cells: list[str], set_apart: object) -> bool:
    if all(cells[:2]) and cells[1:] and not _TOTAL(cells[0]):
        return False
    first, *rest = filter(None, cells)
    return bool(_TOTAL(first)) and _values(rest) == len(rest) if rest else bool(set_apart) or first[0] in "#`"


def _values(cells: list[str]) -> int:
    return sum(classify(cell)[0] in ("number", "date", "code") for cell in cells)


def _is_units(rows: list[Row]) -> bool:
    """Whether the first row has only short labels, such as "$" or "(days)", and only above numbers and dates."""
    if len(rows) < 3:
        return False
    labels = [pair for pair in zip(rows[0][1], rows[1][1], strict=False) if classify(pair[0])[0] != "missing"]
    return (
        bool(labels)
        and all(
            len(label) <= 12 and not label[0].isdigit() and classify(label)[0] == "text" and _values([cell])
            for label, cell in labels
        )
        and sum(map(bool, rows[1][1])) > len(labels)
    )


def _header_row(top: list[Row]) -> Row:
    filled = sorted(sum(map(bool, cells)) for _, cells in top)
    widest = filled[len(filled) * 3 // 4]
    for line, cells in top:
        names = [cell for cell in cells if cell]
        is_remark = names[0].endswith(":") or names[0].startswith("# ") or _values(names) > 0
        if len(names) >= widest or (2 * len(names) > widest and not is_remark):
            return line, cells
        # A header that leaves columns unnamed is still the header if the next row is data.
        following = next((row for number, row in top if number > line), [])
        if len(names) > 1 and not is_remark and _values(following) and sum(map(bool, following)) >= widest:
            return line, cells
    return top[0]
