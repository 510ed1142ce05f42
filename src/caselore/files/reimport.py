"""Importing a table again without doubling its cases, even if it is now read in another way.

A row with no id gets one from its content, and that depends on how the table was read. So when a table goes into a
casebook that has cases, it is also read in the ways that an earlier import may have read it: by the rules of the first
release, and without the options that are given now. A row that is stored under one of those ids keeps it.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from caselore.cases import interchange
from caselore.cases.errors import InputError
from caselore.cases.features import Category, Text
from caselore.cases.literals import name_key, read_hours
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Stream

Reader = Callable[[Stream, Options], Source]


def fit_to_casebook(
    source: Source, read: Reader, stream: Stream, options: Options, book: interchange.Destination
) -> Source:
    """`source` with the types that the casebook already has, and with the ids under which it has the same rows."""
    if not len(book):
        return source
    stored = book.schema.features
    is_retyped = any(
        name in stored and stored[name].kind != feature.kind for name, feature in source.schema.features.items()
    )
    if options.known is None and (is_retyped or stream.as_table in stored):
        options, stream = replace(options, known=book.schema), stream.afresh()
        source = read(stream, options)
    if source._numbered is None:
        # A format that is no table may have its own way to tell what the casebook holds.
        return _stored_as_rows(source, read, stream, options, book) or source.for_casebook(book)
    former: dict[int, str] = {}
    kept: dict[int, dict[str, Any]] = {}
    columns = {name_key(header): read_as for header, read_as in source.columns.items()}
    for earlier_stream, earlier_options in _earlier_readings(stream, options, source):
        # A reading that fails is one by which the table was never imported.
        with suppress(InputError):
            for line, case_id, case in _identified(read(earlier_stream, earlier_options)):
                if line not in former and case_id in book:
                    former[line] = case_id
                    if values := _values_to_keep(case["features"], stored, columns):
                        kept[line] = values
    # Decided now, since the casebook may be closed by the time that the records are read.
    if former:
        former = {
            line: former[line] for line, case_id, _ in _identified(source) if line in former and case_id not in book
        }
    if not former:
        return source

    def records() -> Iterator[dict[str, Any]]:
        for line, case_id, case in _identified(source):
            if line in former and line in kept:
                case = case | {"features": case["features"] | kept[line]}
            yield case | {"id": former.get(line, case_id)}

    return replace(source, _records=records, _numbered=None)


def _values_to_keep(earlier: Mapping[str, Any], stored: Container[str], columns: Mapping[str, str]) -> dict[str, Any]:
    """The values of an earlier reading that programs may query, and that today's reading would drop or respell."""
    kept = {}
    for name, value in earlier.items():
        read_as = columns.get(name_key(name))
        is_duration_label = read_as in (Category.kind, Text.kind) and read_hours(str(value)) is not None
        if name in stored and (read_as is None or is_duration_label):
            kept[name] = value
    return kept


def _stored_as_rows(
    source: Source, read: Reader, stream: Stream, options: Options, book: interchange.Destination
) -> Source | None:
    """The first release's reading, if the casebook has a case for each of the rows that are now attempts at one."""
    if not stream.used_newer_rule or "id" not in stream.derived_columns:
        return None
    with suppress(InputError):
        earlier = read(stream.afresh(first_release=True), replace(options, progress=None))
        if any(case_id in book for _, case_id, _ in _identified(earlier)):
            return None if any(case.get("id") in book for case in source) else earlier
    return None


def _earlier_readings(stream: Stream, options: Options, source: Source) -> Iterator[tuple[Stream, Options]]:
    # A column named "id" is the id however the table is read.
    if source.columns.get("id") == "id" and "id" not in stream.derived_columns:
        return
    options = replace(options, progress=None)
    remembered = replace(options, roles=[], types={})
    ways = [options, *([remembered] if options.roles or options.types else [])]
    ways += [replace(remembered, known_roles={})] if options.known_roles else []
    for way in ways:
        current = stream
        if way is not options:
            yield (current := stream.afresh()), way
        if current.used_newer_rule:
            yield stream.afresh(first_release=True), way


def _identified(source: Source) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each case with its line and the id that a casebook gives it. Identical rows are numbered."""
    repeats = Counter[str]()
    for line, case in source._numbered() if source._numbered else ():
        case_id = case.get("id")
        if case_id is None:
            case_id = interchange.content_id(interchange.parse(case))
            repeats[case_id] += 1
            case_id = interchange.numbered_id(case_id, repeats[case_id])
        yield line, case_id, case
