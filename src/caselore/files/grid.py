"""A table's header and body, told apart from the titles, gaps and totals around them."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from caselore.cases import limits
from caselore.cases.errors import Argument, Message, quote
from caselore.cases.literals import fold
from caselore.files.streams import Progress, Stream
from caselore.files.values import classify, to_text

# A row's cells, and the line on which it starts.
Row = tuple[int, list[str]]
# Gives a file's rows from the start, each time that it is called.
Rows = Callable[[Progress | None], Iterator[Row]]
# A column that only caselore's own CSV has.
EXPORT_MARK = "case.status"
_is_total = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE).fullmatch
# How many rows are searched for the header, and how many below the table may be totals or remarks.
_HEADER_SEARCH_ROWS, _MAX_FOOTER_ROWS = 50, 20
_INVISIBLE = " \t\r\n\u00a0\u200b\u3000\ufeff"


class Grid:
    """Rows of trimmed cells, each as long as `headers`.

    Attributes:
        headers: The columns' names.
        unnamed: Those that were made up, for columns that had none.
        exported: Whether this is caselore's own CSV.
    """

    def __init__(self, stream: Stream, rows: Rows, *, framed: bool = True) -> None:
        """A `framed` table was laid out by a person, and may have more in it than its header and body."""
        self._stream, self._rows, self._framed = stream, rows, framed
        trimmed = ((line, [cell.strip().strip(_INVISIBLE) for cell in row]) for line, row in rows(None))
        top = list(islice((row for row in trimmed if any(row[1])), _HEADER_SEARCH_ROWS))
        if not top:
            raise stream.error("the file is empty.")
        # Before the header is looked for, which reads every cell.
        for line, cells in top:
            self._check_width(sum(map(bool, cells)), line)
        self._header_line, self._header = _find_header(top) if framed else top[0]
        self.exported = framed and EXPORT_MARK in self._header
        if self._header_line != top[0][0]:
            self._stream.note(f"Took line {self._header_line} as the header, and skipped the text above it.")
        names = [cell.removeprefix("'") if self.exported else " ".join(to_text(cell).split()) for cell in self._header]
        while names and not names[-1]:
            names.pop()
        self.headers = [name or f"column {number}" for number, name in enumerate(names, 1)]
        self.unnamed = {header for header, name in zip(self.headers, names, strict=True) if not name}
        self._check_header()
        below = [row for row in top if row[0] > self._header_line]
        if framed and not self.exported and _starts_with_units(below):
            self._header_line = below[0][0]
            self._stream.note(f"Skipped line {self._header_line}, which gives units.")

    def _check_width(self, width: int, line: int) -> None:
        if width > limits.COLUMNS:
            raise self._stream.error(f"{width:,} columns; the limit is {limits.COLUMNS:,}.", line)

    def _check_header(self) -> None:
        self._check_width(len(self.headers), self._header_line)
        if self._framed and 2 * _count_values(self._header) > sum(map(bool, self._header)) and not self.exported:
            # Years can name columns.
            years = all(len(cell) == 4 or not _count_values([cell]) for cell in self._header)
            if not years:
                raise self._stream.error(
                    "this row holds values, not column names. Add a header row.", self._header_line
                )
        seen = set()
        for header in self.headers:
            if (key := header if self.exported else fold(header)) in seen:
                raise self._stream.error(f"two columns are named {quote(header)}. Rename one.", self._header_line)
            seen.add(key)

    def body(self, progress: Progress | None) -> Iterator[Row]:
        """The rows of data. One that looks like a footer is held back until more data shows that it is not."""
        width, held, gap = len(self.headers), list[Row](), False
        header = self._header[:width]
        may_have_footer = self._framed and not self.exported and width > 2
        for line, row in self._rows(progress):
            if line <= self._header_line:
                continue
            cells = [_trim_exported(cell) for cell in row] if self.exported else list(map(str.strip, row))
            if not any(cells):
                gap = True
                continue
            if self._framed and cells[:width] == header and width > 1:
                continue
            if may_have_footer and len(held) < _MAX_FOOTER_ROWS and _is_footer(cells, gap or bool(held)):
                held.append((line, cells))
                continue
            if held:
                yield from (self._fit_to_header(*row) for row in held)
                held.clear()
            gap = False
            yield (line, cells) if len(cells) == width else self._fit_to_header(line, cells)
        if held:
            self._stream.note(f"Skipped the total or remark below the table, from line {held[0][0]}.")

    def _fit_to_header(self, line: int, cells: list[str]) -> Row:
        width = len(self.headers)
        if extra := [cell for cell in cells[width:] if cell]:
            reason = f"{quote(extra[0])} is past the header's {width} columns."
            advice = " Quote a cell that holds the delimiter, name the column, or pass "
            raise self._stream.error(Message(reason, advice, Argument("delimiter"), "."), line)
        if len(cells) < width:
            self._stream.note("Some rows are shorter than the header. Their last columns count as missing.")
        return line, cells[:width] + [""] * (width - len(cells))


def _trim_exported(cell: str) -> str:
    return cell if cell.startswith("'") else cell.strip()


def _is_footer(cells: list[str], set_apart: bool) -> bool:
    """Whether a row is a total, or a lone remark that is `set_apart` from the table or marked as a comment."""
    if all(cells[:2]) and cells[1:] and not _is_total(cells[0]):
        return False
    first, *rest = filter(None, cells)
    if rest:
        return bool(_is_total(first)) and _count_values(rest) == len(rest)
    return set_apart or first[0] in "#`"


def _count_values(cells: list[str]) -> int:
    """How many cells are numbers, dates or codes, which names seldom are."""
    return sum(classify(cell)[0] in ("number", "date", "code") for cell in cells)


def _starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row has only short labels, such as "$" or "(days)", and only above numbers and dates."""
    if len(rows) < 3:
        return False
    labels = [pair for pair in zip(rows[0][1], rows[1][1], strict=False) if classify(pair[0])[0] != "missing"]
    return (
        bool(labels)
        and all(
            len(label) <= 12 and not label[0].isdigit() and classify(label)[0] == "text" and _count_values([cell])
            for label, cell in labels
        )
        and sum(map(bool, rows[1][1])) > len(labels)
    )


def _find_header(top: list[Row]) -> Row:
    """The first row that is about as wide as the table, and is not a title or a remark."""
    filled = sorted(sum(map(bool, cells)) for _, cells in top)
    usual_width = filled[len(filled) * 3 // 4]
    for line, cells in top:
        names = [cell for cell in cells if cell]
        is_remark = names[0].endswith(":") or names[0].startswith("# ") or _count_values(names) > 0
        if len(names) >= usual_width or (2 * len(names) > usual_width and not is_remark):
            return line, cells
        # A header that leaves columns unnamed is still the header if the next row is data.
        following = next((row for number, row in top if number > line), [])
        if len(names) > 1 and not is_remark and _count_values(following) and sum(map(bool, following)) >= usual_width:
            return line, cells
    return top[0]
