"""JSON: an object on each line, an array of objects, or one object that lists or tabulates them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import PurePath
from typing import IO, Any

from caselore.cases import validation
from caselore.files.documents import read_values
from caselore.files.formats import Format
from caselore.files.options import Options
from caselore.files.records import read_records, unwrap_records
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream

_SUFFIXES = (".jsonl", ".ndjson")


def _recognize(stream: Stream, options: Options) -> bool:
    first = stream.first_line
    # The name settles only what the content leaves open.
    is_named = not {*_SUFFIXES, ".json"}.isdisjoint(PurePath(stream.name.lower()).suffixes)
    is_array = first in ("[", "[]") or first.replace(" ", "").startswith("[{") or (is_named and first.startswith("["))
    return first.startswith("{") or is_array or (is_named and not set(first) & set(",;\t<"))


def _read(stream: Stream, options: Options) -> Source:
    return read_records(stream, partial(_objects, stream), options)


def _objects(stream: Stream, progress: Progress | None) -> Iterator[tuple[int, Any]]:
    def refuse(line: int, reason: str) -> None:
        raise stream.error(f"{reason}. Give an array of objects, or one whole object on each line.", line)

    values = read_values(stream, refuse, progress)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict) and not stream.first_line.startswith("["):
        records = unwrap_records(first[0][1])
        if records != [first[0][1]] and stream.use_newer_rule():
            stream.unit = "record"
            yield from enumerate(records, 1)
            return
    if len(first) == 2 and first[0][0] == first[1][0]:
        # All on one line, so the place in the array says more.
        stream.unit = "record"
        yield from enumerate((value for _, value in chain(first, values)), 1)
    else:
        yield from chain(first, values)


def _write(records: Iterable[Mapping[str, Any]], out: IO[bytes], is_piped: bool) -> int:
    count = 0
    for record in records:
        out.write(validation.encode_json(record) + b"\n")
        count += "caselore" not in record
    return count


FORMATS = (Format(name="jsonl", suffixes=_SUFFIXES, read=_read, recognize=_recognize, write=_write),)
