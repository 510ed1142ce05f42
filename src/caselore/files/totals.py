"""The rows of a table that are not data: totals, statistics, headings, remarks and further tables below it."""

import math
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from caselore.cases.literals import MISSING, decimal_mark_of, fold, read_number
from caselore.files.streams import Stream
from caselore.files.values import TYPED, Row, classify, count_values

# How many rows below the table may be totals or remarks.
_MAX_FOOTER_ROWS = 20
# How much of the latest rows is kept, to see whether a row adds them up.
_SUMMED_BYTES = 1_000_000
_is_rule = re.compile(r"(?=.*[-=]{3})[-+=:| ]+").fullmatch
_is_row_count = re.compile(r"\(\d+ rows?(?: affected)?\)|\d+ rows? (?:in set \(.*\)|selected\.)").fullmatch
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
# These are a grade or a kind of school as often as a summary, so only arithmetic shows which.
_is_ambiguous = re.compile(r"average|avg|mean|count|gesamt(?!ergebnis|summe|betrag)\w+").fullmatch
# How many rows above such a label may be its group.
_MAX_GROUP_ROWS = 200
_NUMBER_STARTS = frozenset(f"{TYPED}0123456789+-−(.£$€¥₹")


class RowFilter:
    """Tells the rows of data in a table from the other rows, and notes what it leaves out.

    Attributes:
        value_columns: The positions of the columns whose first rows hold numbers or dates.
    """

    def __init__(self, stream: Stream, header: list[str], top: list[list[str]]) -> None:
        """`top` is the first rows below the header, which show what a row of data looks like."""
        self._stream, self._header, self._width = stream, header, len(header)
        self._first_left_out: dict[str, int] = {}
        top = [cells for cells in top if not _is_console_output(cells)]
        filled = sorted(sum(map(bool, cells)) for cells in top)
        self._usual_filled = filled[len(filled) * 3 // 4] if filled else 0
        # A string takes about 50 bytes besides its text.
        row_bytes = max((sum(map(len, cells)) + 50 * len(cells) for cells in top), default=1)
        self._summed_rows = max(_SUMMED_BYTES // row_bytes, 2)
        first = [cells for cells in top if sum(map(bool, cells)) > 1][:3]
        columns = ([cells[index] for cells in first if cells[index : index + 1]] for index in range(self._width))
        self.value_columns = [
            index for index, cells in enumerate(columns) if 0 < count_values(cells) == sum(map(bool, cells))
        ]

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that are data. One that looks like a footer is held back until more data shows that it is not."""
        held: list[Row] = []
        recent: deque[list[str]] = deque(maxlen=self._summed_rows)
        after_gap = False
        rows = iter(rows)
        for line, cells in rows:
            # A row of dashes is a rule, or gives no units.
            if all(cell.lower() in MISSING for cell in cells):
                after_gap = True
                continue
            if _is_console_output(cells) and self._stream.use_newer_rule():
                self._note_left_out("rules and row counts", line)
                continue
            set_apart = after_gap or bool(held)
            if set_apart and recent and self._starts_another_table(cells, recent) and self._stream.use_newer_rule():
                first, last = held[0][0] if held else line, max((n for n, row in rows if any(row)), default=line)
                self._stream.note(f"Left out another table below this one, from line {first} to line {last}.")
                return
            has_room = len(held) < _MAX_FOOTER_ROWS
            is_margin = cells[0] == "All" and _is_margin(cells, recent) and self._stream.use_newer_rule()
            if has_room and (is_margin or self._is_footer(cells, set_apart) or self._is_statistic(cells, recent, held)):
                held.append((line, cells))
            elif self._is_subtotal(cells, recent):
                self._note_left_out("totals", line)
            else:
                yield from self._release(held)
                recent.append(cells)
                after_gap = False
                yield line, cells
        if held:
            self._stream.note(f"Skipped the total or remark below the table, from line {held[0][0]}.")

    def without_last_total(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows of a frame or of records. A program wrote them, so only the last may be a total, as pandas adds."""
        recent: deque[list[str]] = deque(maxlen=self._summed_rows)
        last = None
        for row in rows:
            if last is not None:
                recent.append(last[1])
                yield last
            last = row
        if last is not None and _is_last_total(last[1], recent) and self._stream.use_newer_rule():
            self._stream.note(f"Skipped the total below the table, in {self._stream.unit} {last[0]}.")
        elif last is not None:
            yield last

    def _release(self, held: list[Row]) -> Iterator[Row]:
        """The rows that were held back, but for subtotals and the headings of groups."""
        for line, cells in held:
            filled = list(filter(None, cells))
            is_heading = len(filled) == 1 and self._usual_filled >= 3 and not count_values(filled)
            if (is_heading or _is_total(filled[0])) and self._stream.use_newer_rule():
                self._note_left_out("headings and remarks" if is_heading else "totals", line)
            else:
                yield line, cells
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
        if _is_total(first) and count_values(rest) == len(rest):
            return True
        is_pair = set_apart and len(rest) == 1 and (first.endswith(":") or self._usual_filled >= 4)
        return is_pair and not count_values([first]) and self._stream.use_newer_rule()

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
        return _is_figure_of(statistic, cells, recent, [len(recent)], fewest=3) and self._stream.use_newer_rule()

    def _starts_another_table(self, cells: list[str], recent: deque[list[str]]) -> bool:
        """Whether a row is a header: it has only words, and has one where the table has numbers or dates."""
        filled = list(filter(None, cells))
        if len(filled) < 2 or any(classify(cell)[0] != "text" or len(cell) > 40 for cell in filled):
            return False
        # A row of data with a word for a number, such as "pending", shares its other labels with the rows above.
        if any(cell and cell == above for row in recent for cell, above in zip(cells, row, strict=False)):
            return False
        is_narrow = 2 * len(filled) <= self._usual_filled and not any(map(str.isdigit, "".join(filled)))
        repeats_a_name = not {fold(cell) for cell in filled}.isdisjoint(map(fold, self._header))
        return any(any(cells[index : index + 1]) for index in self.value_columns) or (is_narrow and repeats_a_name)

    def _is_subtotal(self, cells: list[str], recent: deque[list[str]]) -> bool:
        """Whether a row sums up those above it, as "plumbing Total" does."""
        if not recent or ("" not in cells and self._width > 3 and len(cells) >= self._width):
            return False
        labels = [cell for cell in cells if (cell and cell[0] not in _NUMBER_STARTS) or cell.endswith("otal")]
        if len(labels) > 2 or len(labels) == sum(map(bool, cells)):
            return False
        return _sums_up(cells, labels, recent) and self._stream.use_newer_rule()


def _is_console_output(cells: list[str]) -> bool:
    """Whether a row is a rule or a count of rows, as psql, mysql, sqlcmd and Markdown have."""
    first = cells[0] or "".join(cells[1:2])
    if first[:1] in ("-", "+", "=", ":") and _is_rule("".join(cells)):
        return True
    return not any(cells[1:]) and bool(_is_row_count(first))


def _is_last_total(cells: list[str], recent: deque[list[str]]) -> bool:
    labels = [cell for cell in cells if cell and not count_values([cell])]
    if not recent or len(labels) != 1 or not count_values(cells):
        return False
    if labels[0] == "All":
        return _is_margin(cells, recent)
    has_gaps = sum(map(bool, cells)) < sum(map(bool, recent[-1]))
    return bool(_is_total(labels[0])) and (has_gaps or _adds_up(cells, recent))


def _is_margin(cells: list[str], recent: deque[list[str]]) -> bool:
    """Whether a row is the "All" of a pandas pivot table. Some of its columns may be means, so one sum is enough."""
    if len(recent) < 2 or count_values(cells) != sum(map(bool, cells)) - 1 or _label(cells) in map(_label, recent):
        return False
    amounts = ((index, _amount(cell)) for index, cell in enumerate(cells))
    return any(amount and math.isclose(amount, sum(_column(recent, index))) for index, amount in amounts)


def _column(rows: Iterable[list[str]], index: int) -> list[float]:
    return [value for row in rows if index < len(row) and (value := _amount(row[index])) is not None]


def _is_figure_of(
    statistic: Callable[[list[float]], float],
    cells: list[str],
    recent: deque[list[str]],
    group_sizes: Iterable[int],
    fewest: int,
) -> bool:
    """Whether each number in a row is the statistic of its column's last values, for one of `group_sizes`."""
    amounts = [(amount, index) for index, cell in enumerate(cells) if (amount := _amount(cell)) is not None]
    columns = [(amount, _column(recent, index)) for amount, index in amounts]

    def matches(amount: float, values: list[float]) -> bool:
        rounding = 0.5 * 10 ** -len(f"{amount:f}".rstrip("0").partition(".")[2])
        return len(values) >= fewest and math.isclose(statistic(values), amount, rel_tol=1e-6, abs_tol=rounding)

    return bool(columns) and any(
        all(matches(amount, column[-size:]) for amount, column in columns) for size in group_sizes
    )


def _sums_up(cells: list[str], labels: list[str], recent: deque[list[str]]) -> bool:
    """Whether a row of numbers and at most two `labels` is a total, by its words, its gaps and its arithmetic."""
    above = recent[-1]
    has_gaps = sum(map(bool, cells)) < sum(map(bool, above))
    match = next(filter(None, (_SUMMARY_LABEL.fullmatch(fold(label)) for label in labels if len(label) < 80)), None)
    if match is None:
        # Bare numbers, where the other rows have words too.
        lacks_words = not labels and has_gaps and not cells[0] and count_values(above) < sum(map(bool, above))
        return lacks_words and _adds_up(cells, recent)
    group, word = match["after"] or match["before"], match["first"] or match["last"]
    if not group and _is_ambiguous(word):
        if any(label in row for row in recent for label in labels if fold(label).rstrip(":") == word):
            return False
        sizes = range(2, min(len(recent), _MAX_GROUP_ROWS) + 1)
        return has_gaps and _is_figure_of(_STATISTICS.get(word, sum), cells, recent, sizes, fewest=2)
    if not group:
        return word.startswith(("sub", "grand")) or (has_gaps and len(labels) == 1) or _adds_up(cells, recent)
    names_group_above = group in map(fold, above)
    if word.startswith("sub"):
        # "Subtotal gastrectomy" is an operation. A real subtotal may be of a single row.
        return names_group_above or _adds_up(cells, recent) or _is_figure_of(sum, cells, recent, [1], fewest=1)
    if len(labels) == 2 and not has_gaps:
        # A row as full as the others, such as "Total rewire", is a job unless everything points to a total.
        return names_group_above and _adds_up(cells, recent)
    return names_group_above or _adds_up(cells, recent)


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
