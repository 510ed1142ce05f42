"""Opening a file of cases, whatever its format."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import IO, Any

from caselore.cases import validation
from caselore.cases.capture import Capture
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import built_in_kinds
from caselore.cases.literals import DATE_ORDERS, DECIMAL_MARKS
from caselore.cases.schema import Schema
from caselore.files.formats import all_formats, detect_format
from caselore.files.options import ROLES, Options, check_choice, check_delimiter, check_encoding, load_schema
from caselore.files.reimport import fit_to_casebook
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream


def read(
    path: str | os.PathLike[str] | IO[Any] | Any,
    *,
    id: str | None = None,
    problem: str | None = None,
    solution: str | None = None,
    date: str | None = None,
    agent: str | None = None,
    success: str | None = None,
    activity: str | None = None,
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
    redact: bool | Callable[[str], str] = True,
    capture: bool = True,
    progress: Progress | None = None,
) -> Source:
    """Examine a table, a file of cases or a log of agents' runs, and infer its schema.

    In a table, a column that is given no role, and is not named like one, is a feature. In a log, each run is a case
    with its tool calls as steps, and the arguments that name columns name a run's fields or a trace's attributes.

    Args:
        path: The file, which may be gzipped; a folder of logs or of Parquet files; "-" for standard input; an open
            file; a frame of pandas, Polars or Arrow; or a list of records.
        id: The column of case ids. With none, each case gets its id from its content.
        problem: The column of problem text.
        solution: The column of what was done.
        date: The column of when each case arose.
        agent: The column of who did the work.
        success: The column of whether it worked: yes, no or a number from 0 to 1.
        activity: In an event log, the column of what was done. `id` then names the column of cases, `date` that
            of times and `agent` that of who acted. With the usual names, none of these is needed.
        results: Columns of numbers to estimate later, such as a cost.
        meta: Columns to keep and filter by, but not to score.
        ignore: Columns to leave out.
        types: The type of a column, such as `{"zip": "category"}`, in place of the one that would be inferred.
        weights: The weight of a column's feature, in place of 1.
        schema: A schema, or a JSON or YAML file of one. The features that it has are not inferred.
        known: The schema of the casebook that the cases are for. Its features keep their names and settings.
        known_roles: The role that each column had in an earlier import, which applies where nothing else is said.
        spellings: The labels that the casebook stores for each feature, whose spelling the table's then take.
        decimal: The decimal mark, "." or ",". It is needed only where the file does not show it.
        date_order: "dmy", "mdy" or "ymd". It is needed only where the file does not show it.
        encoding: The text's encoding, such as "cp1252". By default it is detected.
        delimiter: The character between cells, or "tab". By default it is detected.
        sheet: A workbook's sheet, by name or by position from 1. By default, the first visible one with a table.
        format: "csv", "tsv", "xlsx", "xls", "ods", "parquet", "jsonl" (any JSON), "yaml", "xes" or "runs". By default
            it is detected from the content.
        redact: For runs. True masks what looks like a credential, a function from text to text is applied as well,
            and False masks nothing.
        capture: For runs: whether steps keep their arguments, output and error.
        progress: Called as `progress(done, total)` while the file is examined.

    Returns:
        The file's schema and cases. Pass it to `Casebook.retain_many`.

    Raises:
        InputError: For a fault in the file, with its line and column. One in a single row may be raised only when
            iteration reaches it.
    """
    single = {"id": id, "problem": problem, "solution": solution, "date": date, "agent": agent, "success": success}
    single["activity"] = activity
    roles = [(role, validation.name(name, f"The {role} column")) for role, name in single.items() if name is not None]
    for role, names in (("result", results), ("meta", meta), ("ignore", ignore)):
        roles += [(role, name) for name in validation.names(names or (), f"The {role} column")]
    if known is not None and not isinstance(known, Schema):
        raise InputError(f"known must be a Schema, not {quote(known)}.")
    options = Options(
        roles=roles,
        types={
            validation.name(name, "A column's name"): check_choice(kind, "types", built_in_kinds())
            for name, kind in validation.mapping(types, "types").items()
        },
        weights={
            validation.name(name, "A column's name"): validation.number(weight, f"The weight of {quote(name)}", 0)
            for name, weight in validation.mapping(weights, "weights").items()
        },
        schema=None if schema is None else load_schema(schema),
        known=known,
        known_roles={
            validation.name(name, "known_roles"): check_choice(role, "known_roles", ROLES)
            for name, role in validation.mapping(known_roles, "known_roles").items()
        },
        spellings={
            name: [label for label in validation.iterable(labels, "spellings") if isinstance(label, str)]
            for name, labels in validation.mapping(spellings, "spellings").items()
        },
        decimal=None if decimal is None else check_choice(decimal, "decimal", DECIMAL_MARKS),
        date_order=None if date_order is None else check_choice(date_order, "date_order", DATE_ORDERS),
        delimiter=None if delimiter is None else check_delimiter(delimiter),
        sheet=sheet,
        capture=Capture(redact, capture),
        progress=progress,
    )
    stream = Stream(path, None if encoding is None else check_encoding(encoding), takes_objects=True)
    formats = all_formats()
    # A log may be written to at any moment. That is a fault only for the formats that read a file several times.
    stream.may_grow = True
    file_format = detect_format(stream, options) if format is None else formats[check_choice(format, "format", formats)]
    stream.may_grow = file_format.reads_once
    if stream.is_folder and file_format.takes != "folder":
        raise stream.error(f"this is a folder, which cannot be read as {file_format.name}. Name a file in it.")
    if (stream.data is not None) != (file_format.takes == "object"):
        raise stream.error(Message("it cannot be read with ", Argument("format", file_format.name), "."))
    if sheet is not None and not file_format.has_sheets:
        raise stream.error(Message(Argument("sheet"), " is for workbooks, and this is not one."))
    source = file_format.read(stream, options)
    return replace(source, _fit=partial(fit_to_casebook, source, file_format.read, stream, options))
