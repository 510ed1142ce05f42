"""A table as a header and rows of equal length, whatever stands around it or among them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice

from caselore.cases import limits
from caselore.cases.errors import Argument, Message, quote
from caselore.cases.features import Feature
from caselore.cases.literals import fold, name_key
from caselore.cases.schema import META_PREFIX
from caselore.files import layout
from caselore.files.streams import Progress, Stream
from caselore.files.totals import RowFilter
from caselore.files.values import Row, count_values, to_cell, to_text

# Gives a file's rows from the start, each time that it is called.
Rows = Callable[[Progress | None], Iterator[Row]]
# A column that only caselore's own tables have.
EXPORT_MARK = "case.status"

# How many rows are searched for the header.
_HEADER_SEARCH_ROWS = 50
_INVISIBLE = " \t\r\n\u00a0\u200b\u3000\ufeff"
_JIRA_KEY = re.compile(r"[A-Z][A-Z\d_]+-\d+")
# Jira numbers its issues from 10000, and names a custom field as in "Custom field (Team)".
_JIRA_ID, _JIRA_CUSTOM_FIELD = re.compile(r"\d{5,}"), re.compile(r".+ \(.+\)")
# Exports write ="01234" so that a spreadsheet keeps the zero.
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_NUMBERED_BY_PANDAS = re.compile(r"\.\d+$")


class Grid:
    """Rows of trimmed cells, each as long as `headers`.

    Args:
        stream: The file.
        rows: Its rows.
        framed: Whether a person laid the table out, so that it may have more in it than its header and body.
        delimiter: What parts the cells, if the file is delimited text.
        wanted: The `name_key` of each column that the caller or the casebook names. None of these is left out.

    Attributes:
        headers: The columns' names.
        unnamed: Those that were made up, for columns that had none.
        derived: Those of the columns that `derive` added.
        exported: Whether this is caselore's own CSV.
        jira_key: The header of the issue keys, if this is an export of Jira.
        features: The features of the columns whose type the format itself states, by header.
        aliases: The names of the file's columns that are not among `headers`, as `Schema.aliases` takes them.
    """

    def __init__(
        self,
        stream: Stream,
        rows: Rows,
        *,
        framed: bool = True,
        delimiter: str | None = None,
        wanted: Collection[str] = (),
    ) -> None:
        self._stream, self._rows, self._framed = stream, rows, framed
        self.delimiter = delimiter
        self.features: Mapping[str, Feature] = {}
        self.aliases: dict[str, str] = {}
        self.derived: dict[str, Callable[[list[str]], str]] = {}
        # The positions of the table's columns, if something else stands beside it.
        self._span: slice | None = None
        # For each header, the positions that have it and whether they are a list, if any two share one.
        self._groups: list[tuple[list[int], bool]] | None = None
        self._header_line, self._header = 0, list[str]()
        self.exported = self._is_laid_out = False

        top = self._find_table(wanted)
        names = [cell.removeprefix("'") if self.exported else _tidy(cell) for cell in self._header]
        while names and not names[-1]:
            names.pop()
        self.headers = [name or f"column {number}" for number, name in enumerate(names, 1)]
        self.unnamed = {header for header, name in zip(self.headers, names, strict=True) if not name}
        self._width = len(names)
        below = [row for row in top if row[0] > self._header_line]
        if self._is_laid_out and layout.starts_with_units(below):
            self._header_line = below.pop(0)[0]
            stream.note(f"Skipped line {self._header_line}, which gives units.")
        first_rows = [cells for _, cells in below]
        has_text_formulas = any(_TEXT_FORMULA.fullmatch(cell) for cells in first_rows for cell in cells)
        self._has_text_formulas = has_text_formulas and self._is_laid_out and stream.use_newer_rule()
        self._filter = RowFilter(stream, self._header[: self._width], first_rows)
        self._check_header()
        self.jira_key = _find_jira_key(self.headers, first_rows)
        self._group_repeated_columns()

    def derive(self, header: str, compute: Callable[[list[str]], str]) -> None:
        """Add a column whose cells are computed from the others in their row."""
        self.headers.append(header)
        self.derived[header] = compute

    def body(self, progress: Progress | None) -> Iterator[Row]:
        """The rows of data."""
        rows = self._data_rows(progress)
        if self._groups is None and not self.derived:
            return rows
        joined = ((line, self._join_groups(cells)) for line, cells in rows)
        return ((line, [*cells, *(compute(cells) for compute in self.derived.values())]) for line, cells in joined)

    # The header

    def _find_table(self, wanted: Collection[str]) -> list[Row]:
        """Find the header and the table's own columns, and give the first rows of those."""
        stream, top = self._stream, self._read_top()
        self._header_line, self._header = layout.find_header(top) if self._framed else top[0]
        if self._framed and layout.is_indexed_column(top) and stream.use_newer_rule():
            self._header_line, self._header = top[0]
        joined = (layout.pivot_header(top) or layout.two_level_header(top)) if self._framed else None
        if joined and stream.use_newer_rule():
            self._header_line, self._header = joined
            top = [joined, *(row for row in top if row[0] > self._header_line)]
            stream.note("Read a header of two levels as one.")
        self.exported = self._framed and EXPORT_MARK in self._header
        self._is_laid_out = self._framed and not self.exported
        if self._is_laid_out and (span := layout.main_block(top, self._header_line)):
            own = range(len(self._header))[span]
            beside = [_tidy(cell) for index, cell in enumerate(self._header) if cell and index not in own]
            # A table beside this one may have a column of the same name.
            beside_only = set(map(name_key, beside)) - {name_key(_tidy(cell)) for cell in self._header[span]}
            if beside_only.isdisjoint(wanted) and stream.use_newer_rule():
                stream.note("Left out what stands beside the table, past an empty column.")
                self.aliases = {name: META_PREFIX + name for name in beside if name_key(name) in beside_only}
                self._span = span
                top = self._read_top()
                self._header_line, self._header = layout.find_header(top)
        if self._header_line != top[0][0]:
            stream.note(f"Took line {self._header_line} as the header, and skipped the text above it.")
        return top

    def _read_top(self) -> list[Row]:
        trimmed = ((line, [cell.strip().strip(_INVISIBLE) for cell in row]) for line, row in self._own_rows(None))
        top = list(islice((row for row in trimmed if any(row[1])), _HEADER_SEARCH_ROWS))
        if not top:
            raise self._stream.error("the file is empty.")
        # Before the header is looked for, which reads every cell.
        for line, cells in top:
            self._check_width(sum(map(bool, cells)), line)
        return top

    def _own_rows(self, progress: Progress | None) -> Iterator[Row]:
        rows, span = self._rows(progress), self._span
        return rows if span is None else ((line, cells[span]) for line, cells in rows)

    def _check_width(self, width: int, line: int) -> None:
        if width > limits.TABLE_COLUMNS:
            raise self._stream.error(f"{width:,} columns; the limit is {limits.TABLE_COLUMNS:,}.", line)

    def _check_header(self) -> None:
        self._check_width(len(self.headers), self._header_line)
        is_mostly_values = self._is_laid_out and 2 * count_values(self._header) > sum(map(bool, self._header))
        # Years can name columns.
        if is_mostly_values and not all(len(cell) == 4 or not count_values([cell]) for cell in self._header):
            raise self._stream.error("this row holds values, not column names. Add a header row.", self._header_line)

    # Columns that share a name

    def _group_repeated_columns(self) -> None:
        by_name: dict[str, list[int]] = {}
        for index, header in enumerate(self.headers):
            # pandas has numbered the columns of a Jira export that shared a name: "Labels", "Labels.1".
            base = fold(_NUMBERED_BY_PANDAS.sub("", header))
            is_numbered = not self._framed and self.jira_key is not None and base in by_name
            by_name.setdefault(header if self.exported else base if is_numbered else fold(header), []).append(index)
        repeated = [group for group in by_name.values() if len(group) > 1]
        if not repeated:
            return
        single = set() if self.exported else self._single_valued(repeated)
        lists = [group for group in repeated if group[0] not in single]
        # Jira writes a list as columns of one name. In another table, two such columns of numbers are a slip.
        for group in lists if self.jira_key is None else ():
            names = {self.headers[index] for index in group}
            if self.exported or len(names) > 1 or not set(group).isdisjoint(self._filter.value_columns):
                message = f"two columns are named {quote(self.headers[group[1]])}. Rename one."
                raise self._stream.error(message, self._header_line)
        for firsts, what in (([group[0] for group in lists], "one list"), (sorted(single), "one, since they agree")):
            if listed := ", ".join(quote(self.headers[index]) for index in firsts[:8]):
                self._stream.note(f"Read columns that share a name as {what}: {listed}{', …' if firsts[8:] else ''}.")
        self._groups = [(group, len(group) > 1 and group[0] not in single) for group in by_name.values()]
        self.headers = [self.headers[group[0]] for group in by_name.values()]

    def _single_valued(self, groups: list[list[int]]) -> set[int]:
        """The first position of each group that is no list: copies of a column, or Jira's fields of one name."""
        is_custom_field = {
            group[0] for group in groups if self.jira_key and _JIRA_CUSTOM_FIELD.fullmatch(self.headers[group[0]])
        }
        filled: set[int] = set()

        def agrees(group: list[int], cells: list[str]) -> bool:
            values = {cells[index] for index in group}
            if any(values):
                filled.add(group[0])
            return len(values - {""} if group[0] in is_custom_field else values) <= 1

        for _, cells in self._data_rows(None):
            if not (groups := [group for group in groups if agrees(group, cells)]):
                break
        return {group[0] for group in groups} & filled

    def _join_groups(self, cells: list[str]) -> list[str]:
        if self._groups is None:
            return cells

        def join(group: list[int], is_list: bool) -> str:
            filled = [cells[index] for index in group if cells[index]]
            return "" if not filled else to_cell(list(map(to_text, filled))) if is_list else filled[0]

        return [join(group, is_list) for group, is_list in self._groups]

    # The body

    def _data_rows(self, progress: Progress | None) -> Iterator[Row]:
        rows = self._rows_below_header(progress)
        if not self.exported:
            rows = self._filter.data_rows(rows) if self._framed else self._filter.without_last_total(rows)
        for line, cells in rows:
            if any(cells):
                yield (line, cells) if len(cells) == self._width else self._fit_to_header(line, cells)

    def _rows_below_header(self, progress: Progress | None) -> Iterator[Row]:
        """The trimmed rows, but for copies of the header, which files that were joined have."""
        width, header = self._width, self._header[: self._width]
        for line, row in self._own_rows(progress):
            if line > self._header_line:
                cells = [_trim_exported(cell) for cell in row] if self.exported else list(map(str.strip, row))
                if self._has_text_formulas:
                    cells = [match[1] if (match := _TEXT_FORMULA.fullmatch(cell)) else cell for cell in cells]
                if not (self._framed and cells[:width] == header and width > 1):
                    yield line, cells

    def _fit_to_header(self, line: int, cells: list[str]) -> Row:
        width = self._width
        if extra := [cell for cell in cells[width:] if cell]:
            # A spreadsheet pads the header out to its widest row. A stray delimiter makes one row longer than that.
            if not self._is_laid_out or any(cells[len(self._header) :]):
                reason = f"{quote(extra[0])} is past the header's {width} columns."
                advice = " Quote a cell that holds the delimiter, name the column, or pass "
                raise self._stream.error(Message(reason, advice, Argument("delimiter"), "."), line)
            self._stream.note("Left out the cells to the right of the table, which have no header.")
        if len(cells) < width:
            self._stream.note("Some rows are shorter than the header. Their last columns count as missing.")
        return line, cells[:width] + [""] * (width - len(cells))


def _trim_exported(cell: str) -> str:
    return cell if cell.startswith("'") else cell.strip()


def _tidy(cell: str) -> str:
    return " ".join(to_text(cell).split())


def _find_jira_key(headers: list[str], rows: list[list[str]]) -> str | None:
    """The header of Jira's issue keys: by its name or, in any language, by the column of ids that follows it."""
    if named := [header for name in ("issue key", "issue id") for header in headers if fold(header) == name]:
        return named[0]
    rows = [cells for cells in rows if len(cells) >= len(headers) and sum(map(bool, cells)) > 2]
    for index, header in enumerate(headers[:-1] if rows else ()):
        is_pair = (_JIRA_KEY.fullmatch(cells[index]) and _JIRA_ID.fullmatch(cells[index + 1]) for cells in rows)
        if "id" in name_key(headers[index + 1]) and all(is_pair):
            return header
    return None
