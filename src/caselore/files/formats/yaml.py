"""YAML that lists records."""

import re
from collections.abc import Iterator
from typing import Any

from caselore.cases import limits
from caselore.cases.literals import is_code, read_number
from caselore.files import config
from caselore.files.formats import Format
from caselore.files.options import Options
from caselore.files.records import is_interchange, read_records, unwrap_records
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream

_SUFFIXES = (".yaml", ".yml")
_FIRST_LINE = re.compile(r"---|%YAML .*|-( +(\{.*|[^,;\t:]+:( .*)?))?")


def _recognize(stream: Stream, options: Options) -> bool:
    if stream.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
        return True
    lines = (line.rstrip() for line in stream.lines() if line.strip() and not line.startswith("#"))
    return _FIRST_LINE.fullmatch(next(lines, "")[:1000]) is not None


def _read(stream: Stream, options: Options) -> Source:
    # A table's values are read as they are written, as its cells are: 3.10 is a version, and 01234 a postcode.
    records = _records(stream, as_text=True)
    if is_interchange(enumerate(records), options):
        records = _records(stream, as_text=False)
    else:
        records = list(map(_with_nulls, records))

    # Faults of syntax, which are placed by line, have been met by now.
    stream.unit = "record"

    def objects(progress: Progress | None) -> Iterator[tuple[int, Any]]:
        return enumerate(records, 1)

    return read_records(stream, objects, options)


def _records(stream: Stream, *, as_text: bool) -> list[Any]:
    content = config.parse(stream, "YAML", limits.YAML_BYTES, as_text=as_text)
    records = unwrap_records(content) if isinstance(content, dict) else content
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise stream.error('expected a list of records, each starting like "- name: value".')
    return records


def _with_nulls(value: Any, in_list: bool = False) -> Any:
    """With YAML's words for nothing as None, and the numbers in lists as numbers, since those are not cells."""
    if isinstance(value, dict):
        return {key: _with_nulls(item, in_list) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nulls(item, True) for item in value]
    if value in ("", "~", "null", "Null", "NULL", ".nan"):
        return None
    number = read_number(value, ".") if in_list and isinstance(value, str) and not is_code(value) else None
    return number if number is not None and value.lstrip("-").replace(".", "").isdecimal() else value


FORMATS = (Format(name="yaml", suffixes=_SUFFIXES, read=_read, recognize=_recognize),)
