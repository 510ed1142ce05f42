"""Rows of CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from caselore.files import bounds
from caselore.files.streams import Progress, Stream

Row = tuple[int, list[str]]
_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


def find_delimiter(stream: Stream) -> str:
    """The delimiter that splits the most of the first rows, header included, into equally many cells."""
    lines = [line[:100_000] for line in islice(stream.lines(), 200)]
    if lines and (hint := _HINT.fullmatch(lines[0])) and hint[1] not in '"\r':
        return hint[1]
    _allow_long_cells()

    def fit(delimiter: str) -> tuple[bool, float, int]:
        try:
            widths = [len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
        except csv.Error:
            return False, 0, 0
        width, count = max(Counter(width for width in widths if width > 1).items(), key=lambda x: x[1], default=(0, 0))
        if not width:
            return False, 0, 0
        # A delimiter that leaves the first line whole is in the cells, unless that line is a title.
        return 2 * count > len(widths) and widths[0] > 1, count / len(widths), width

    best = max("\t;,|", key=fit)
    return best if fit(best)[2] and (best == "," or fit(best)[1] > 0.2) else ","


def _allow_long_cells() -> None:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), bounds.CELL_CHARS))


def rows(stream: Stream, delimiter: str, progress: Progress | None) -> Iterator[Row]:
    """Each row with the line on which it starts."""
    _allow_long_cells()
    reader = csv.reader(stream.lines(progress), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            if line > 1 or not _HINT.fullmatch(delimiter.join(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise stream.error(
                f"a cell is over {bounds.CELL_CHARS:,} characters. Is a quote left open?", line
            ) from None
        raise stream.error(
            'a quoted cell is not closed where it should be. Close it, and write a quote inside it as "".', line
        ) from None
