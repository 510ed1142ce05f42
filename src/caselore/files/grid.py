"""A table's header and body, told apart from the titles, totals, remarks and other tables around them."""

import math
import re
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby, islice

from caselore.cases import limits
from caselore.cases.errors import Argument, Message, quote
from caselore.cases.features import Feature
from caselore.cases.literals import MISSING, decimal_mark_of, fold, read_number
from caselore.files.streams import Progress, Stream
from caselore.files.values import TYPED, classify, to_cell, to_text

# A row's cells, and the line on which it starts.
Row = tuple[int, list[str]]
# Gives a file's rows from the start, each time that it is called.
Rows = Callable[[Progress | None], Iterator[Row]]
# A column that only caselore's own tables have.
EXPORT_MARK = "case.status"

# How many rows are searched for the header, and how many below the table may be totals or remarks.
_HEADER_SEARCH_ROWS, _MAX_FOOTER_ROWS = 50, 20
# How much of the latest rows is kept, to see whether a row adds them up.
_SUMMED_BYTES = 1_000_000
_INVISIBLE = " \t\r\n\u00a0\u200b\u3000\ufeff"
_is_total = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE).fullmatch
# In a narrow table, one filled cell may well be a row of data, so a remark has to look like one.
_is_remark = re.compile(r"[*†]|[^\W\d][\w ]{2,30}: ").match
_SUMMARY = r"(?:(?:grand|overall|sub)[ -]?)?(?:totals?|sum|summe|average|avg|mean|count)"
_SUMMARY += r"|gesamt\w*|ergebnis|zwischensumme|sous-total"
_SUMMARY_LABEL = re.compile(
    rf"(?P<first>{_SUMMARY})(?:(?: for| of|:| -)? (?P<after>.+?))?:?|(?P<before>.+?)(?: -|:)? (?P<last>{_SUMMARY}):?"
)
# The labels of the figures that stand at the foot of a table, and how each is worked out from its column.
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(["average", "avg", "mean"], statistics.fmean),
    **dict.fromkeys(["max", "maximum"], max),
    **dict.fromkeys(["min", "minimum"], min),
    **dict.fromkeys(["std", "stdev", "std dev", "sd", "standard deviation"], statistics.stdev),
    "median": statistics.median,
    "count": len,
}
_NUMBER_STARTS = frozenset(f"{TYPED}0123456789+-−(.£$€¥₹")


class Grid:
    """Rows of trimmed cells, each as long as `headers`.

    Attributes:
        headers: The columns' names.
        unnamed: Those that were made up, for columns that had none.
        derived: Those of the columns that `derive` added.
        exported: Whether this is caselore's own CSV.
        delimiter: What parts the cells, if the file is delimited text.
        features: The features of the columns whose type the format itself states, by header.
    """

    def __init__(self, stream: Stream, rows: Rows, *, framed: bool = True, delimiter: str | None = None) -> None:
        """A `framed` table was laid out by a person, and may have more in it than its header and body."""
        self._stream, self._rows, self._framed = stream, rows, framed
        self.delimiter = delimiter
        self.features: Mapping[str, Feature] = {}
        self.derived: dict[str, Callable[[list[str]], str]] = {}
        # The positions of the table's columns, if something else stands beside it.
        self._span: slice | None = None
        # For each header, the positions that have it, if any two share one.
        self._groups: list[list[int]] | None = None
        self._first_left_out: dict[str, int] = {}
        top = self._read_top()
        self._header_line, self._header = _find_header(top) if framed else top[0]
        if framed and _is_indexed_column(top) and stream.use_newer_rule():
            self._header_line, self._header = top[0]
        self.exported = framed and EXPORT_MARK in self._header
        self._is_laid_out = framed and not self.exported
        if self._is_laid_out and (span := _main_block(top, self._header_line)) and stream.use_newer_rule():
            stream.note("Left out what stands beside the table, past an empty column.")
            self._span = span
            top = self._read_top()
            self._header_line, self._header = _find_header(top)
        if self._header_line != top[0][0]:
            stream.note(f"Took line {self._header_line} as the header, and skipped the text above it.")
        names = [cell.removeprefix("'") if self.exported else " ".join(to_text(cell).split()) for cell in self._header]
        while names and not names[-1]:
            names.pop()
        self.headers = [name or f"column {number}" for number, name in enumerate(names, 1)]
        self.unnamed = {header for header, name in zip(self.headers, names, strict=True) if not name}
        self._width = len(names)
        below = [row for row in top if row[0] > self._header_line]
        if self._is_laid_out and _starts_with_units(below):
            self._header_line = below.pop(0)[0]
            stream.note(f"Skipped line {self._header_line}, which gives units.")
        self._learn_shape([cells for _, cells in below])
        self._check_header()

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

    def _learn_shape(self, rows: list[list[str]]) -> None:
        """Note how many cells a row of data usually fills, and which columns hold numbers or dates."""
        filled = sorted(sum(map(bool, cells)) for cells in rows)
        self._usual_filled = filled[len(filled) * 3 // 4] if filled else 0
        row_chars = max((sum(map(len, cells)) + 50 * len(cells) for cells in rows), default=1)
        self._summed_rows = max(_SUMMED_BYTES // row_chars, 2)
        first = [cells for cells in rows if sum(map(bool, cells)) > 1][:3] if self._is_laid_out else []
        columns = ([cells[index] for cells in first if cells[index : index + 1]] for index in range(self._width))
        self._value_columns = [
            index for index, cells in enumerate(columns) if 0 < _count_values(cells) == sum(map(bool, cells))
        ]

    def _check_width(self, width: int, line: int) -> None:
        if width > limits.COLUMNS:
            raise self._stream.error(f"{width:,} columns; the limit is {limits.COLUMNS:,}.", line)

    def _check_header(self) -> None:
        self._check_width(len(self.headers), self._header_line)
        is_mostly_values = self._is_laid_out and 2 * _count_values(self._header) > sum(map(bool, self._header))
        # Years can name columns.
        if is_mostly_values and not all(len(cell) == 4 or not _count_values([cell]) for cell in self._header):
            raise self._stream.error("this row holds values, not column names. Add a header row.", self._header_line)
        groups: dict[str, list[int]] = {}
        for index, header in enumerate(self.headers):
            # pandas has numbered the columns of a Jira export that shared a name: "Labels", "Labels.1".
            base = fold(re.sub(r"\.\d+$", "", header))
            is_numbered = not self._framed and "Issue key" in self.headers and base in groups
            groups.setdefault(header if self.exported else base if is_numbered else fold(header), []).append(index)
        repeated = [group for group in groups.values() if len(group) > 1]
        if not repeated:
            return
        # Jira writes a list as columns of one name. In another table, two such columns of numbers are a slip.
        is_jira = "issue key" in groups or "issue id" in groups
        for group in repeated:
            names = {self.headers[index] for index in group}
            if not is_jira and (self.exported or len(names) > 1 or not set(group).isdisjoint(self._value_columns)):
                message = f"two columns are named {quote(self.headers[group[1]])}. Rename one."
                raise self._stream.error(message, self._header_line)
        listed = ", ".join(quote(self.headers[group[0]]) for group in repeated[:8])
        self._stream.note(f"Read columns that share a name as one list: {listed}{', …' if repeated[8:] else ''}.")
        self._groups = list(groups.values())
        self.headers = [self.headers[group[0]] for group in self._groups]

    def _join_groups(self, cells: list[str]) -> list[str]:
        if self._groups is None:
            return cells

        def join(group: list[int]) -> str:
            items = [to_text(cells[index]) for index in group if cells[index]]
            return to_cell(items) if items else ""

        return [join(group) if len(group) > 1 else cells[group[0]] for group in self._groups]

    # The body

    def _data_rows(self, progress: Progress | None) -> Iterator[Row]:
        """A row that looks like a footer is held back until more data shows that it is not."""
        stream, width, header = self._stream, self._width, self._header[: self._width]
        held: list[Row] = []
        recent: deque[list[str]] = deque(maxlen=self._summed_rows)
        after_gap = False
        for line, row in self._own_rows(progress):
            if line <= self._header_line:
                continue
            cells = [_trim_exported(cell) for cell in row] if self.exported else list(map(str.strip, row))
            # A row of dashes is a rule, or gives no units.
            if not any(cells) or (self._is_laid_out and all(cell.lower() in MISSING for cell in cells)):
                after_gap = True
                continue
            if self._framed and cells[:width] == header and width > 1:
                continue
            if self._is_laid_out:
                set_apart = after_gap or bool(held)
                if set_apart and recent and self._starts_another_table(cells) and stream.use_newer_rule():
                    stream.note(f"Left out another table below this one, from line {held[0][0] if held else line}.")
                    return
                if len(held) < _MAX_FOOTER_ROWS and (
                    self._is_footer(cells, set_apart) or self._is_statistic(cells, recent, held)
                ):
                    held.append((line, cells))
                    continue
                if self._is_summary(cells, recent):
                    self._note_left_out("totals", line)
                    continue
                yield from self._release(held)
                recent.append(cells)
            after_gap = False
            yield (line, cells) if len(cells) == width else self._fit_to_header(line, cells)
        if held:
            stream.note(f"Skipped the total or remark below the table, from line {held[0][0]}.")

    def _release(self, held: list[Row]) -> Iterator[Row]:
        """The rows that were held back, but for subtotals and the headings of groups."""
        for line, cells in held:
            filled = list(filter(None, cells))
            is_heading = len(filled) == 1 and self._usual_filled >= 3 and not _count_values(filled)
            if (is_heading or _is_total(filled[0])) and self._stream.use_newer_rule():
                self._note_left_out("headings and remarks" if is_heading else "totals", line)
            else:
                yield self._fit_to_header(line, cells)
        held.clear()

    def _note_left_out(self, what: str, line: int) -> None:
        first = self._first_left_out.setdefault(what, line)
        self._stream.note(f"Left out the {what} among the rows, the first on line {first}.")

    def _is_footer(self, cells: list[str], set_apart: bool) -> bool:
        """Whether a row is a total, or a remark or a figure that is `set_apart` or marked as a comment."""
        if self._width == 2 and set_apart and not any(cells[1:]) and _is_remark(cells[0]):
            return self._stream.use_newer_rule()
        if self._width <= 2 or (not set_apart and all(cells[:2]) and cells[1:] and not _is_total(cells[0])):
            return False
        first, *rest = filter(None, cells)
        if not rest:
            return set_apart or first[0] in "#`"
        if _is_total(first) and _count_values(rest) == len(rest):
            return True
        is_pair = set_apart and len(rest) == 1 and (first.endswith(":") or self._usual_filled >= 4)
        return is_pair and not _count_values([first]) and self._stream.use_newer_rule()

    def _is_statistic(self, cells: list[str], recent: deque[list[str]], held: list[Row]) -> bool:
        """Whether a row is a figure such as "Average": it follows another, or is that of the rows above."""
        if (statistic := _STATISTICS.get(_label(cells))) is None:
            return False
        amounts = {index: amount for index, cell in enumerate(cells) if (amount := _amount(cell)) is not None}
        if not amounts or len(amounts) != sum(map(bool, cells)) - 1:
            return False
        if held and ((above := _label(held[-1][1])) in _STATISTICS or _is_total(above)):
            return self._stream.use_newer_rule()
        # Max may be a person who ties for the best score, and Average a grade that others have too.
        if (statistic in (min, max) and len(amounts) == 1) or _label(cells) in map(_label, recent):
            return False
        for index, amount in amounts.items():
            column = [value for row in recent if index < len(row) and (value := _amount(row[index])) is not None]
            rounding = 0.5 * 10 ** -len(f"{amount:f}".rstrip("0").partition(".")[2])
            if len(column) < 3 or not math.isclose(statistic(column), amount, rel_tol=1e-6, abs_tol=rounding):
                return False
        return self._stream.use_newer_rule()

    def _starts_another_table(self, cells: list[str]) -> bool:
        """Whether a row is a header: it has only words, and has one where the table has numbers or dates."""
        filled = list(filter(None, cells))
        if len(filled) < 2 or any(classify(cell)[0] != "text" or len(cell) > 40 for cell in filled):
            return False
        is_narrow = 2 * len(filled) <= self._usual_filled and not any(map(str.isdigit, "".join(filled)))
        repeats_a_name = not {fold(cell) for cell in filled}.isdisjoint(map(fold, self._header))
        return any(any(cells[index : index + 1]) for index in self._value_columns) or (is_narrow and repeats_a_name)

    def _is_summary(self, cells: list[str], recent: deque[list[str]]) -> bool:
        """Whether a row sums up those above it, as "plumbing Total" does."""
        if not recent or ("" not in cells and self._width > 3 and len(cells) >= self._width):
            return False
        labels = [cell for cell in cells if (cell and cell[0] not in _NUMBER_STARTS) or cell.endswith("otal")]
        if len(labels) > 2 or len(labels) == sum(map(bool, cells)):
            return False
        above = recent[-1]
        has_gaps = sum(map(bool, cells)) < sum(map(bool, above))
        match = next(filter(None, (_SUMMARY_LABEL.fullmatch(fold(label)) for label in labels if len(label) < 80)), None)
        if match is None:
            # Bare numbers, where the other rows have words too.
            lacks_words = not labels and has_gaps and not cells[0] and _count_values(above) < sum(map(bool, above))
            is_summary = lacks_words and _adds_up(cells, recent)
        else:
            group, word = match["after"] or match["before"], match["first"] or match["last"]
            if group:
                is_summary = group in map(fold, above) or word.startswith("sub") or _adds_up(cells, recent)
            else:
                is_summary = (
                    word.startswith(("sub", "grand")) or (has_gaps and len(labels) == 1) or _adds_up(cells, recent)
                )
        return is_summary and self._stream.use_newer_rule()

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


def _label(cells: list[str]) -> str:
    return next(filter(None, cells)).lower().rstrip(":.")


def _amount(cell: str) -> float | None:
    text = cell.removeprefix(TYPED)
    mark = decimal_mark_of(text) if text else None
    return None if mark is None else read_number(text, "," if mark == "," else ".")


def _adds_up(cells: list[str], recent: deque[list[str]]) -> bool:
    """Whether each number in a row is the sum of its column over the same last two or more rows."""
    wanted = {index: amount for index, cell in enumerate(cells) if (amount := _amount(cell)) is not None}
    totals = dict.fromkeys(wanted, 0.0)
    for count, row in enumerate(reversed(recent) if any(wanted.values()) else (), 1):
        for index in totals:
            totals[index] += (_amount(row[index]) or 0) if index < len(row) else 0
        if count > 1 and all(math.isclose(totals[index], wanted[index], abs_tol=0.011) for index in totals):
            return True
        if any(totals[index] > 2 * abs(wanted[index]) + 1 for index in totals):
            break
    return False


def _count_values(cells: list[str]) -> int:
    """How many cells are numbers, dates or codes, which names seldom are."""
    return sum(classify(cell)[0] in ("number", "date", "code") for cell in cells)


def _main_block(top: list[Row], header_line: int) -> slice | None:
    """The columns of the table, if empty columns part it from blocks that are plainly not more of its columns."""
    rows = [cells for line, cells in top if line >= header_line]
    heights = Counter(index for cells in rows for index, cell in enumerate(cells) if cell)
    runs = (list(run) for is_used, run in groupby(range(max(heights) + 1), heights.__contains__) if is_used)
    blocks = [slice(run[0], run[-1] + 1) for run in runs]
    if len(blocks) < 2:
        return None
    used_rows = [{index for index, cells in enumerate(rows) if any(cells[block])} for block in blocks]
    sizes = [sum(heights[index] for index in range(block.start, block.stop)) for block in blocks]
    main = sizes.index(max(sizes))

    def belongs(block: int) -> bool:
        """A block of columns has its names in the header row, and goes on about as far down as the table."""
        has_names = all(rows[0][blocks[block]]) and 0 in used_rows[block]
        is_stub = used_rows[block] == {0}
        ends_early = max(used_rows[block]) < 0.8 * max(used_rows[main])
        is_solid = len(used_rows[block]) == max(used_rows[block]) + 1
        overruns = len(used_rows[block] - used_rows[main]) > 0
        return has_names and (is_stub or not ((ends_early and is_solid) or overruns))

    first = last = main
    while first > 0 and belongs(first - 1):
        first -= 1
    while last + 1 < len(blocks) and belongs(last + 1):
        last += 1
    if (first, last) == (0, len(blocks) - 1):
        return None
    return slice(blocks[first].start if first else 0, blocks[last].stop if last + 1 < len(blocks) else None)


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


def _is_indexed_column(top: list[Row]) -> bool:
    """Whether the rows are one named column beside an index with no name, whose header would pass for a title."""
    (_, header), *rows = top
    is_indexed = bool(rows) and all(len(cells) == 2 and cells[0].isdecimal() for _, cells in rows)
    return is_indexed and len(header) == 2 and not header[0]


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
