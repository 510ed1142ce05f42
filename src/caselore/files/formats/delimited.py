"""CSV and its relatives. What is written is safe to open in a spreadsheet, and reads back unchanged."""

import codecs
import csv
import re
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import IO, Any

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.literals import read_date
from caselore.files.event_tables import read_grid
from caselore.files.formats import Format
from caselore.files.grid import EXPORT_MARK, Grid
from caselore.files.options import Options
from caselore.files.roles import CASE_FIELDS, OUTCOME_FIELDS, feature_header
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.values import FORMULA_STARTS, Row, classify, json_in

# The first line by which Excel is told the delimiter.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_OPEN_QUOTE = re.compile(r' *"(?:[^"]|"")*+')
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
    may_be_literal = delimiter == "\t" and EXPORT_MARK not in stream.first_line
    rows = partial(_tab_rows, stream) if may_be_literal else partial(_rows, stream, delimiter)
    return read_grid(stream, Grid(stream, rows, delimiter=delimiter, wanted=options.named_columns()), options)


def _find_delimiter(stream: Stream) -> str:
    """The delimiter that splits the most of the first rows, header included, into equally many cells."""
    lines = [line[:100_000] for line in islice(stream.lines(), 200)]
    if lines and (hint := _SEP_LINE.fullmatch(lines[0])) and hint[1] not in '"\r':
        return hint[1]
    tabs = {line.count("\t") for line in lines if line.strip()}
    if len(tabs) == 1 and 0 not in tabs and len(lines) > 1 and any('"' in line for line in lines):
        return "\t"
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


def _tab_rows(stream: Stream, progress: Progress | None) -> Iterator[Row]:
    """Tab-separated rows. Most writers mean a quote literally, but spreadsheets quote a cell as they do in CSV."""
    _allow_long_cells()
    widths = Counter(line.count("\t") + 1 for line in islice(stream.lines(), 200) if "\t" in line)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    lines, ahead = enumerate(stream.lines(progress), 1), deque[tuple[int, str]]()
    while numbered := (ahead.popleft() if ahead else next(lines, None)):
        line, text = numbered
        literal = text.rstrip("\r\n").split("\t")
        if line == 1 and _SEP_LINE.fullmatch(text):
            continue
        if '"' not in text:
            yield line, literal
            continue
        cells, is_whole = _read_quoted([text]), len(literal) == width
        if cells is None and any(map(_OPEN_QUOTE.fullmatch, literal)):
            cells = _read_on(text, lines, ahead, width, stream)
        if cells is None or (is_whole and len(cells) != width and stream.use_newer_rule()):
            cells = [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in literal]
        yield line, cells


def _read_on(
    text: str, lines: Iterator[tuple[int, str]], ahead: deque[tuple[int, str]], width: int, stream: Stream
) -> list[str] | None:
    """The row that starts in `text` and goes on in a quoted cell. None if the lines that follow are rows themselves."""
    texts, size = [text], 0
    while size < limits.CELL_CHARS:
        if len(texts) > len(ahead):
            if (numbered := next(lines, None)) is None:
                return None
            ahead.append(numbered)
        texts.append(following := ahead[len(texts) - 1][1])
        size += len(following)
        is_row = following.count("\t") + 1 == width > 1
        if is_row and (text.count("\t") or len(texts) > 200) and stream.use_newer_rule():
            return None
        if '"' in following.replace('""', ""):
            if (cells := _read_quoted(texts)) is not None:
                for _ in texts[1:]:
                    ahead.popleft()
                return cells
            if not _OPEN_QUOTE.fullmatch(following.rpartition("\t")[2]) or len(texts) > 10_000:
                return None
    return None


def _read_quoted(lines: list[str]) -> list[str] | None:
    try:
        (cells,) = csv.reader(lines, delimiter="\t", skipinitialspace=True, strict=True)
    except (csv.Error, ValueError):
        return None
    return cells


def _write(delimiter: str, records: Iterable[Mapping[str, Any]], out: IO[bytes], is_piped: bool) -> int:
    count = 0
    seen: dict[str, None] = {}
    # The header needs every row's columns, so the rows wait on disk.
    with tempfile.TemporaryFile() as waiting:
        for record in records:
            if "caselore" not in record:
                row = {
                    header: format_cell(header, value)
                    for header, value in flatten_case(record).items()
                    if value is not None
                }
                if any("\0" in cell for cell in row.values()):
                    raise InputError(f"Case {quote(record.get('id'))} holds a NUL character. Export JSON Lines.")
                seen.update(dict.fromkeys(row))
                waiting.write(validation.encode_json(row) + b"\n")
                count += 1
        headers = sorted({"id": None, "problem": None, **seen, EXPORT_MARK: None}, key=column_position)
        # Without a byte-order mark Excel garbles UTF-8; with one, programs down a pipe stumble.
        out.write(b"" if is_piped else codecs.BOM_UTF8)
        writer = csv.writer(codecs.getwriter("utf-8")(out), delimiter=delimiter)
        writer.writerow(format_cell("id", header) for header in headers)
        waiting.seek(0)
        for row in map(validation.decode_json, waiting):
            writer.writerow([row.get(header, "") for header in headers])
    return count


def column_position(header: str) -> int:
    prefix = "".join(header.partition(".")[:2])
    return _COLUMN_ORDER.index(next(key for key in (header, prefix, "") if key in _COLUMN_ORDER))


def flatten_case(record: Mapping[str, Any]) -> dict[str, Any]:
    """A case as one row, with only its latest outcome."""
    outcome = (record.get("outcomes") or [{}])[-1]
    row = {name: record.get(name) for name in ("id", "problem", "solution", "created_at")}
    row |= {feature_header(name): value for name, value in (record.get("features") or {}).items()}
    row |= {name: outcome.get(name) for name in ("agent", "success")}
    row |= {f"outcome.{name}": outcome.get(name) for name in OUTCOME_FIELDS}
    row |= {f"result.{name}": value for name, value in (outcome.get("results") or {}).items()}
    row |= {f"meta.{name}": value for name, value in (record.get("meta") or {}).items()}
    return row | {f"case.{name}": record.get(name) or None for name in CASE_FIELDS}


def format_cell(header: str, value: Any) -> str:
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
