"""Writing a casebook's export to a file."""

import gzip
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.format import escape_controls
from caselore.files.formats import Writer, all_formats
from caselore.files.options import check_choice


def write(records: Iterable[Mapping[str, Any]], path: str | os.PathLike[str], *, format: str | None = None) -> int:
    """Write a casebook's export to a file. A file that exists is replaced only once the new one is complete.

    Args:
        records: The mappings that `Casebook.export()` gives.
        path: The file, or "-" for standard output. A name that ends in .gz is gzipped.
        format: "jsonl", "csv", "tsv" or "parquet". By default, the one that the name shows, or else "jsonl". Only JSON
            Lines keeps everything: a table has each case's latest outcome, and no feedback or citations.

    Returns:
        The number of cases written.

    Raises:
        InputError: If the file or its format cannot be written.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"The file must be given as a path, not {quote(path)}.")
    writer = _choose_writer(str(path), format)
    mappings = (validation.mapping(record, "A record") for record in validation.iterable(records, "records"))
    try:
        with (
            _destination(path) as file,
            _safe_for_terminals(file) as raw,
            _compressed(raw, str(path).lower().endswith(".gz")) as out,
        ):
            return writer(mappings, out, path == "-")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


def _choose_writer(path: str, format: str | None) -> Writer:
    writers = {name: entry.write for name, entry in all_formats().items() if entry.write}
    if format is not None:
        return writers[check_choice(format, "format", writers)]
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    name = next((name for name, entry in all_formats().items() if suffix in entry.suffixes), "jsonl")
    if name not in writers:
        what = "workbooks" if all_formats()[name].has_sheets else f"{name} files"
        raise InputError(f"{path}: {what} cannot be written. Export to .csv, which a spreadsheet opens.")
    return writers[name]


@contextmanager
def _compressed(out: IO[bytes], wanted: bool) -> Iterator[IO[bytes]]:
    if not wanted:
        yield out
        return
    # With no name or time in the header, equal exports are equal files.
    with gzip.GzipFile(filename="", mode="wb", fileobj=out, compresslevel=6, mtime=0) as packed:
        yield cast("IO[bytes]", packed)


@contextmanager
def _safe_for_terminals(out: IO[bytes]) -> Iterator[IO[bytes]]:
    """An export keeps control characters, which a terminal would obey, so for one they are spelled out."""
    if not out.isatty():
        yield out
        return
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        for line in draft:
            out.write(escape_controls(line.decode(errors="replace")).encode())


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
