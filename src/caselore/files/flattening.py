"""Cases as the rows of a CSV file that is safe in a spreadsheet and reads back unchanged."""

import codecs
import csv
import tempfile
from collections.abc import Iterable, Mapping
from typing import IO, Any

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.literals import read_date
from caselore.files.grids import EXPORT_MARK
from caselore.files.roles import feature_header
from caselore.files.values import FORMULA, classify, json_in

# Columns that are always text, so that a digit or a word such as "no" in them needs no guard.
_TEXTUAL = frozenset(
    {"id", "problem", "agent", "outcome.key", "outcome.note", "outcome.exception", "case.reason", "case.superseded_by"}
)
_LEADING = ("id", "problem")
_TRAILING = (
    "solution",
    "agent",
    "success",
    "created_at",
    "outcome.note",
    "outcome.key",
    "outcome.at",
    "outcome.exception",
)


def write_table(records: Iterable[Mapping[str, Any]], out: IO[bytes], delimiter: str, *, marked: bool) -> int:
    count = 0
    seen: dict[str, None] = {}
    # The header needs every row's columns, so the rows wait on disk.
    with tempfile.TemporaryFile() as waiting:
        for record in records:
            if "caselore" not in record:
                row = {header: _cell(header, value) for header, value in _flat(record).items() if value is not None}
                if any("\0" in cell for cell in row.values()):
                    raise InputError(f"Case {quote(record.get('id'))} holds a NUL character. Export JSON Lines.")
                seen.update(dict.fromkeys(row))
                waiting.write(validation.encode_json(row) + b"\n")
                count += 1
        headers = sorted({**dict.fromkeys(_LEADING), **seen, EXPORT_MARK: None}, key=_place)
        out.write(codecs.BOM_UTF8 if marked else b"")
        writer = csv.writer(codecs.getwriter("utf-8")(out), delimiter=delimiter)
        writer.writerow(_cell("id", header) for header in headers)
        waiting.seek(0)
        for row in map(validation.decode_json, waiting):
            writer.writerow([row.get(header, "") for header in headers])
    return count


def _place(header: str) -> float:
    if header in _LEADING:
        return -1
    if header.startswith(("result.", "meta.")):
        return 2.5 if header.startswith("result.") else 3.5
    return _TRAILING.index(header) if header in _TRAILING else len(_TRAILING) if header.startswith("case.") else -0.5


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    outcome = (record.get("outcomes") or [{}])[-1]
    row = {name: record.get(name) for name in ("id", "problem", "solution", "created_at")}
    row |= {feature_header(name): value for name, value in (record.get("features") or {}).items()}
    row |= {name: outcome.get(name) for name in ("agent", "success")}
    row |= {f"outcome.{name}": outcome.get(name) for name in ("note", "key", "at", "exception")}
    row |= {f"result.{name}": value for name, value in (outcome.get("results") or {}).items()}
    row |= {f"meta.{name}": value for name, value in (record.get("meta") or {}).items()}
    return row | {
        f"case.{name}": record.get(name) or None for name in ("plan", "status", "reason", "superseded_by", "status_at")
    }


def _cell(header: str, value: Any) -> str:
    """Text gets a leading apostrophe where a spreadsheet would run it, or `read` would take it for something else."""
    if not isinstance(value, str):
        return validation.encode_json(value).decode()
    if value and value == value.strip() and not value.startswith((*FORMULA, "'", "\ufeff", "＝", "＋", "－", "＠")):
        if header in _TEXTUAL:
            return value
        kind = classify(value)[0]
        if (kind == "text" and json_in(value) is None) or (kind == "date" and read_date(value, "dmy") == value):
            return value
    return "'" + value
