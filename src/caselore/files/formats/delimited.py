"""CSV and its relatives. What is written is safe to open in a spreadsheet, and reads back unchanged."""

import codecs
import csv
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import IO, Any

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.literals import read_date
from caselore.files.columns import CASE_FIELDS, OUTCOME_FIELDS, feature_header
from caselore.files.formats import Format
from caselore.files.grid import EXPORT_MARK, Grid, Row
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.tables import read_table
from caselore.files.values import FORMULA_STARTS, classify, json_in

# The first line by which Excel is told the delimiter.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
# Columns that are always text, so that a digit or a word such as "no" in them needs no guard.
_TEXT_COLUMNS = frozenset(
    {"id", "problem", "agent", "outcome.key", "outcome.note", "outcome.exception", "case.reason", "case.superseded_by"}
)
# The order of the columns that are written, by header or by prefix. Features go where "" is.
_COLUMN_ORDER = (
    *("id", "problem", "", "solution", "agent", "success", "result.", "created_at", "meta."),
    *(f"outcome.{name}" for name in OUTCOME_FIELDS),
    "case.",
)
_GUARDED_STARTS = (*FORMULA_STARTS, "'", "\ufeff", "＝", "＋", "－", "＠")


def _recognize(stream: Stream, options: Options) -> bool:
    if stream.first_line.lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise stream.error("this is HTML or XML. Open it in a spreadsheet and save it as CSV or xlsx.")
    return True


def _read(stream: Stream, options: Options, delimiter: str | None = None) -> Source:
    delimiter = options.delimiter or delimiter or _find_delimiter(stream)
    return read_table(stream, Grid(stream, partial(_rows, stream, delimiter)), options)


def _find_delimiter(stream: Stream) -> str:
    """The delimiter that splits the most of the first rows, header included, into equally many cells."""
    lines = [line[:100_000] for line in islice(stream.lines(), 200)]
    if lines and (hint := _SEP_LINE.fullmatch(lines[0])) and hint[1] not in '"\r':
        return hint[1]
    _allow_long_cells()

    def fit(delimiter: str) -> tuple[bool, float, int]:
        """Whether it splits the header and most rows, the share of rows with the usual width, and that width."""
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
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARS))


def _rows(stream: Stream, delimiter: str, progress: Progress | None) -> Iterator[Row]:
    """Each row with the line on which it starts."""
    _allow_long_cells()
    reader = csv.reader(stream.lines(progress), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            if line > 1 or not _SEP_LINE.fullmatch(delimiter.join(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        # The module has one error type for both faults, and an open quote is the usual cause of a cell so long.
        raise stream.error(
            f"a quoted cell is not closed where it should be, or a cell is over {limits.CELL_CHARS:,} characters. "
            'Close the quote, and write a quote inside a cell as "".',
            line,
        ) from None


def _write(delimiter: str, records: Iterable[Mapping[str, Any]], out: IO[bytes], is_piped: bool) -> int:
    count = 0
    seen: dict[str, None] = {}
    # The header needs every row's columns, so the rows wait on disk.
    with tempfile.TemporaryFile() as waiting:
        for record in records:
            if "caselore" not in record:
                row = {
                    header: _format_cell(header, value)
                    for header, value in _flatten(record).items()
                    if value is not None
                }
                if any("\0" in cell for cell in row.values()):
                    raise InputError(f"Case {quote(record.get('id'))} holds a NUL character. Export JSON Lines.")
                seen.update(dict.fromkeys(row))
                waiting.write(validation.encode_json(row) + b"\n")
                count += 1
        headers = sorted({"id": None, "problem": None, **seen, EXPORT_MARK: None}, key=_column_position)
        # Without a byte-order mark Excel garbles UTF-8; with one, programs down a pipe stumble.
        out.write(b"" if is_piped else codecs.BOM_UTF8)
        writer = csv.writer(codecs.getwriter("utf-8")(out), delimiter=delimiter)
        writer.writerow(_format_cell("id", header) for header in headers)
        waiting.seek(0)
        for row in map(validation.decode_json, waiting):
            writer.writerow([row.get(header, "") for header in headers])
    return count


def _column_position(header: str) -> int:
    prefix = "".join(header.partition(".")[:2])
    return _COLUMN_ORDER.index(next(key for key in (header, prefix, "") if key in _COLUMN_ORDER))


def _flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    """A case as one row, with only its latest outcome."""
    outcome = (record.get("outcomes") or [{}])[-1]
    row = {name: record.get(name) for name in ("id", "problem", "solution", "created_at")}
    row |= {feature_header(name): value for name, value in (record.get("features") or {}).items()}
    row |= {name: outcome.get(name) for name in ("agent", "success")}
    row |= {f"outcome.{name}": outcome.get(name) for name in OUTCOME_FIELDS}
    row |= {f"result.{name}": value for name, value in (outcome.get("results") or {}).items()}
    row |= {f"meta.{name}": value for name, value in (record.get("meta") or {}).items()}
    return row | {f"case.{name}": record.get(name) or None for name in CASE_FIELDS}


def _format_cell(header: str, value: Any) -> str:
    """Text gets a leading apostrophe where a spreadsheet would run it, or `read` would take it for something else."""
    if not isinstance(value, str):
        return validation.encode_json(value).decode()
    if value and value == value.strip() and not value.startswith(_GUARDED_STARTS):
        if header in _TEXT_COLUMNS:
            return value
        kind = classify(value)[0]
        if (kind == "text" and json_in(value) is None) or (kind == "date" and read_date(value, "dmy") == value):
            return value
    return "'" + value


FORMATS = (
    Format(name="csv", suffixes=(".csv",), read=_read, recognize=_recognize, write=partial(_write, ",")),
    Format(name="tsv", suffixes=(".tsv", ".tab"), read=partial(_read, delimiter="\t"), write=partial(_write, "\t")),
)
