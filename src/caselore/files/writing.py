"""Writing a casebook's export to a file."""

import gzip
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.files.flattening import write_table
from caselore.files.options import choice

_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}


def write(records: Iterable[Mapping[str, Any]], path: str | os.PathLike[str], *, format: str | None = None) -> int:
    """Write the mappings of `Casebook.export()` and return the number of cases.

    The format is "jsonl", "csv" or "tsv", by default the one that the name shows or else "jsonl". A name that ends
    in .gz is gzipped, and "-" is standard output. A file is replaced only once the new one is complete.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"The file must be given as a path, not {quote(path)}.")
    name = str(path).lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    if format is None and suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: workbooks cannot be written. Export to .csv, which a spreadsheet opens.")
    format = _SUFFIXES.get(suffix, "jsonl") if format is None else choice(format, "--format", ("jsonl", "csv", "tsv"))
    checked = (validation.mapping(record, "A record") for record in validation.iterable(records, "records"))
    try:
        with _destination(path) as raw, _packed(raw, name.endswith(".gz")) as out:
            if format == "jsonl":
                return _write_lines(checked, out)
            # Without a byte-order mark Excel garbles UTF-8; with one, programs down a pipe stumble.
            return write_table(checked, out, "," if format == "csv" else "\t", marked=path != "-")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


def _write_lines(records: Iterable[Mapping[str, Any]], out: IO[bytes]) -> int:
    count = 0
    for record in records:
        out.write(validation.encode_json(record) + b"\n")
        count += "caselore" not in record
    return count


@contextmanager
def _packed(out: IO[bytes], wanted: bool) -> Iterator[IO[bytes]]:
    if not wanted:
        yield out
        return
    # With no name or time in the header, equal exports are equal files.
    with gzip.GzipFile(filename="", mode="wb", fileobj=out, compresslevel=6, mtime=0) as packed:
        yield cast("IO[bytes]", packed)


@contextmanager
def _destination(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    if path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            yield device
    else:
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".caselore-{secrets.token_hex(6)}.part")
        try:
            with draft.open("xb") as out:
                if target.exists():
                    shutil.copymode(target, draft)
                yield out
                out.flush()
                os.fsync(out.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
