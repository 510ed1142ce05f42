"""Opening a file of cases, whatever its format."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import PurePath

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.literals import DATE_ORDERS
from caselore.cases.schema import Schema
from caselore.files import delimited, sheets
from caselore.files.grids import Grid
from caselore.files.jsonlines import read_json_lines
from caselore.files.options import ROLES, TYPES, Options, checked_delimiter, checked_encoding, choice, load_schema
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.tables import read_table

_WORKBOOKS = ("xlsx", "xls", "ods")
_FORMATS = ("csv", "tsv", "jsonl", *_WORKBOOKS)


def read(
    path: str | os.PathLike[str],
    *,
    id: str | None = None,
    problem: str | None = None,
    solution: str | None = None,
    date: str | None = None,
    agent: str | None = None,
    success: str | None = None,
    results: Iterable[str] | None = (),
    meta: Iterable[str] | None = (),
    ignore: Iterable[str] | None = (),
    types: Mapping[str, str] | None = None,
    weights: Mapping[str, float] | None = None,
    schema: Schema | str | os.PathLike[str] | None = None,
    known: Schema | None = None,
    known_roles: Mapping[str, str] | None = None,
    spellings: Mapping[str, Iterable[object]] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | int | None = None,
    format: str | None = None,
    progress: Progress | None = None,
) -> Source:
    """Examine a CSV, TSV, spreadsheet or JSON Lines file ("-" is standard input) and infer its schema.

    `id` to `ignore` name the columns that are not features. `types` and `weights` override what is inferred for a
    column, and `schema` replaces inference for the features that it has. `known` is the schema of the casebook
    that the cases are for, whose features keep their spelling and settings. `spellings` gives the values that it
    stores for each feature, which a table's categories and set members then follow. `known_roles` gives columns the
    roles that they had before, where nothing else is said. `progress(done, total)` is called while the file is
    examined.

    A fault in the file is an `InputError` that names its place, raised here or when iteration reaches it.
    """
    single = {"id": id, "problem": problem, "solution": solution, "date": date, "agent": agent, "success": success}
    roles = [(role, validation.name(name, f"--{role}")) for role, name in single.items() if name is not None]
    for role, names in (("result", results), ("meta", meta), ("ignore", ignore)):
        roles += [(role, name) for name in validation.names(names or (), f"--{role}")]
    if known is not None and not isinstance(known, Schema):
        raise InputError(f"known must be a Schema, not {quote(known)}.")
    options = Options(
        roles=roles,
        types={
            validation.name(name, "--type"): choice(kind, "--type", TYPES)
            for name, kind in validation.mapping(types, "types").items()
        },
        weights={
            validation.name(name, "--weight"): validation.number(weight, f"The weight of {quote(name)}", 0)
            for name, weight in validation.mapping(weights, "weights").items()
        },
        schema=None if schema is None else load_schema(schema),
        known=known,
        known_roles={
            validation.name(name, "known_roles"): choice(role, "known_roles", ROLES)
            for name, role in validation.mapping(known_roles, "known_roles").items()
        },
        spellings={
            name: [each for each in validation.iterable(stored, "spellings") if isinstance(each, str)]
            for name, stored in validation.mapping(spellings, "spellings").items()
        },
        decimal=None if decimal is None else choice(decimal, "--decimal", (".", ",")),
        date_order=None if date_order is None else choice(date_order, "--date-order", DATE_ORDERS),
        progress=progress,
    )
    delimiter = None if delimiter is None else checked_delimiter(delimiter)
    stream = Stream(path, None if encoding is None else checked_encoding(encoding))
    format = _detected(stream) if format is None else choice(format, "--format", _FORMATS)
    if format in _WORKBOOKS:
        return read_table(stream, Grid(stream, sheets.Sheet(stream, sheet).rows), options)
    if sheet is not None:
        raise stream.error("--sheet is for workbooks, and this is a text file.")
    if format == "jsonl":
        return read_json_lines(stream, options)
    delimiter = delimiter or ("\t" if format == "tsv" else delimited.find_delimiter(stream))
    return read_table(stream, Grid(stream, partial(delimited.rows, stream, delimiter)), options)


def _detected(stream: Stream) -> str:
    """The format by content, since files get renamed. The name only settles what the content leaves open."""
    head = stream.head()
    if head.startswith(sheets.SIGNATURES):
        return "xlsx"
    if head.startswith((b"%PDF", b"PAR1", b"SQLite format", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        raise stream.error("this kind of file cannot be read. Give CSV, TSV, a workbook or JSON Lines, or gzip one.")
    first = next((line.strip() for line in stream.lines() if line.strip()), "")
    if not first:
        raise stream.error("the file is empty.")
    if first == "[" or first.replace(" ", "").startswith("[{"):
        raise stream.error("this is one JSON array. Put each object on its own line, as jq -c '.[]' does.")
    if first.lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise stream.error("this is HTML or XML. Open it in a spreadsheet and save it as CSV or xlsx.")
    is_named_json = {".jsonl", ".ndjson"} & set(PurePath(stream.name.lower()).suffixes)
    return "jsonl" if first.startswith("{") or (is_named_json and not set(first) & set(",;\t")) else "csv"
