"""Data frames of pandas, Polars and Arrow, lists of records, and Parquet files."""

import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from caselore.cases import limits, validation
from caselore.cases.errors import CaseloreError, InputError, quote, requires_extra
from caselore.cases.features import Category, Feature, ordered_feature
from caselore.cases.frames import to_columns
from caselore.cases.times import to_iso
from caselore.files.formats import Format
from caselore.files.formats.delimited import column_position, flatten_case
from caselore.files.options import Options
from caselore.files.records import read_records
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.values import format_duration

_BATCH_ROWS = 4096
_PARQUET_SUFFIXES = (".parquet", ".pq")
# What a partitioned table has in a folder's name for a missing value.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def frame_rows(frame: Any) -> tuple[list[str], Iterator[list[Any]]]:
    """A frame's column names, and its rows as Python values, with None for a missing one."""
    table = _to_narwhals(frame)
    return list(map(str, table.columns)), _rows(table)


def frame_features(frame: Any) -> dict[str, Feature]:
    """The features of the columns that a frame says are categories."""
    return _stated_features(_to_narwhals(frame))


def _to_narwhals(frame: Any) -> Any:
    with requires_extra("Reading a data frame", "frames"):
        import narwhals

    if narwhals.dependencies.is_pandas_series(frame) or narwhals.dependencies.is_polars_series(frame):
        frame = frame.to_frame()
    if narwhals.dependencies.is_pandas_dataframe(frame):
        frame = _with_index_as_columns(frame)
        names = [
            " ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns
        ]
        frame = frame.set_axis(names, axis="columns")
    elif narwhals.dependencies.is_pyarrow_table(frame):
        frame = _with_plain_types(_with_saved_index_named(frame))
    try:
        table = narwhals.from_native(frame)
        return table.collect() if isinstance(table, narwhals.LazyFrame) else table
    except TypeError:
        raise InputError(
            f"Expected a path, an open file, a data frame or a list of records, not {quote(frame)}."
        ) from None
    except narwhals.exceptions.NarwhalsError as error:
        raise InputError(f"The frame cannot be read: {error}") from None


def _with_index_as_columns(frame: Any) -> Any:
    """A pandas frame with a column for each level of its index, but for unnamed numbers, which only count the rows."""
    names = list(frame.index.names)
    for level, name in enumerate(names):
        if name is None and frame.index.get_level_values(level).inferred_type not in ("integer", "floating", "empty"):
            names[level] = _index_name([*frame.columns, *names])
    levels = [name for name in names if name is not None and name not in frame.columns]
    return frame.rename_axis(index=names).reset_index(levels) if levels else frame


def _with_saved_index_named(table: Any) -> Any:
    """The same for an Arrow table, in which pandas saves an unnamed index under a name of its own making."""
    import pyarrow

    for field in table.schema:
        if field.name.startswith("__index_level_"):
            if not pyarrow.types.is_integer(field.type) and not pyarrow.types.is_floating(field.type):
                table = table.add_column(0, field.with_name(_index_name(table.column_names)), table[field.name])
            table = table.drop_columns([field.name])
    return table


def _index_name(taken: list[Any]) -> str:
    """The first of "index", "index 2" and so on that is free."""
    names = ["index", *(f"index {number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)


def _with_plain_types(table: Any) -> Any:
    """An Arrow table with its maps as records, and as text its periods and the strings that were saved as bytes."""
    import pyarrow

    for index, field in enumerate(table.schema):
        column, metadata = table.column(index), field.metadata or {}
        # A type is an extension only once pandas has registered it. Until then its name is in the metadata.
        extension = getattr(field.type, "extension_name", None) or metadata.get(b"ARROW:extension:name", b"").decode()
        if extension == "pandas.period":
            with requires_extra("A column of periods", "frames"):
                import pandas

            frequency = getattr(field.type, "freq", None) or json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
            ordinals = column.cast(pyarrow.int64()).to_pylist()
            periods = [None if n is None else str(pandas.Period(ordinal=n, freq=frequency)) for n in ordinals]
            column = pyarrow.array(periods, pyarrow.string())
        elif pyarrow.types.is_map(field.type):
            records = [pairs and {str(key): value for key, value in pairs} for pairs in column.to_pylist()]
            column = pyarrow.array([record or None for record in records])
        elif field.type in (pyarrow.binary(), pyarrow.large_binary()):
            # Bytes that are not text are refused later, with their place.
            with suppress(pyarrow.ArrowInvalid):
                column = column.cast(pyarrow.large_string())
        table = table.set_column(index, field.name, column)
    return table


def _rows(table: Any) -> Iterator[list[Any]]:
    for start in range(0, len(table), _BATCH_ROWS):
        batch = table[start : start + _BATCH_ROWS]
        yield from map(list, zip(*(_values(batch.get_column(name)) for name in batch.columns), strict=True))


def _values(column: Any) -> list[Any]:
    import narwhals

    values = [
        None if missing else value for value, missing in zip(column.to_list(), column.is_null().to_list(), strict=True)
    ]
    if column.dtype == narwhals.Float32:
        # Widened as it is, 0.1 would become 0.10000000149.
        values = [None if value is None else float(str(np.float32(value))) for value in values]
    return values


def to_json(value: Any, is_item: bool = False) -> Any:
    """A value from a frame, NumPy or a database driver as a JSON value. `is_item` says that it is in a list."""
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.datetime64):
        value = value.tolist()
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        return int(value) if not is_item and abs(float(value)) < 1e15 and value == int(value) else float(value)
    if isinstance(value, str | int) or value is None:
        return value
    if isinstance(value, list | tuple):
        return [to_json(item, True) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_json(item, is_item) for key, item in value.items()}
    if validation.is_pandas_missing(value):
        return None
    if isinstance(value, datetime):
        moment = datetime.combine(value.date(), value.time(), value.tzinfo).replace(fold=value.fold)
        return to_iso(moment).removesuffix("T00:00:00Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return format_duration(value)
    # Sets are read later, and bytes refused with their place. Periods, intervals and UUIDs are labels.
    return value if isinstance(value, set | frozenset | bytes | np.datetime64) else str(value)


def _stated_features(table: Any) -> dict[str, Feature]:
    """The features of the columns that the frame says are categories."""
    import narwhals

    features: dict[str, Feature] = {}
    for name, dtype in table.schema.items():
        if dtype in (narwhals.Categorical, narwhals.Enum):
            levels = dtype.categories if dtype == narwhals.Enum else _ordered_levels(table.get_column(name))
            features[name] = ordered_feature(list(map(to_json, levels))) or Category()
    return features


def _ordered_levels(column: Any) -> list[Any]:
    """The categories of a column in their order, those that no row has too. None if they have no order."""
    import narwhals

    # Polars says that all its categories are ordered, if only by their arrival.
    if column.implementation.is_polars() or not narwhals.is_ordered_categorical(column):
        return []
    is_arrow = column.implementation.is_pyarrow()
    return list(column.to_native().combine_chunks().dictionary.to_pylist() if is_arrow else column.cat.get_categories())


def _read_object(stream: Stream, options: Options) -> Source:
    if isinstance(stream.data, list | tuple):
        records = stream.data

        def listed(progress: Progress | None) -> Iterator[tuple[int, Any]]:
            return enumerate(map(to_json, records), 1)

        return read_records(stream, listed, options)
    return _read_frame(stream, _to_narwhals(stream.data), options)


def _read_frame(stream: Stream, table: Any, options: Options) -> Source:
    names = list(map(str, table.columns))

    def objects(progress: Progress | None) -> Iterator[tuple[int, Any]]:
        for number, row in enumerate(_rows(table), 1):
            yield number, dict(zip(names, map(to_json, row), strict=True))
            if progress and not number % _BATCH_ROWS:
                progress(number, len(table))

    return read_records(stream, objects, options, _stated_features(table))


def _recognize_parquet(stream: Stream, options: Options) -> bool:
    if stream.is_folder:
        return {path.suffix.lower() in _PARQUET_SUFFIXES for path in _data_files(stream.path)} == {True}
    return stream.head().startswith(b"PAR1\x15") or stream.name.lower().endswith(".parquet")


def _data_files(folder: Path) -> Iterator[Path]:
    """The files at any depth, but for those that writers keep beside the data, such as _SUCCESS and .crc files."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if "=" in name or not name.startswith(("_", ".")))
        yield from (Path(root, name) for name in sorted(names) if not name.startswith(("_", ".")))


def _parquet_parts(stream: Stream) -> list[tuple[Stream, dict[str, str | None]]]:
    """Each file of a table, with the values that its folders, such as "year=2026", give to all its rows."""
    if not stream.is_folder:
        return [(stream, {})]
    if (stream.path / "_delta_log").exists():
        raise stream.error("a Delta table's files include rows that were deleted. Load it, and pass the frame.")
    parts = []
    for path in _data_files(stream.path):
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            pairs = (folder.split("=", 1) for folder in path.relative_to(stream.path).parent.parts if "=" in folder)
            partition = {unquote(name): None if value == _NO_PARTITION else unquote(value) for name, value in pairs}
            parts.append((Stream(path), partition))
    if not parts:
        raise stream.error("the folder has no Parquet files.")
    return parts


def _read_parquet(stream: Stream, options: Options) -> Source:
    with requires_extra("Parquet", "frames"):
        import pyarrow.parquet

    stream.unit = "row"
    too_large = stream.error("the table is too large to hold in memory. Read it in parts, and pass each as a frame.")
    parts = _parquet_parts(stream)
    if sum(part.size for part, _ in parts) > limits.WORKBOOK_BYTES:
        raise too_large
    tables, n_bytes, n_cells = [], 0, 0
    for part, partition in parts:
        with _translate_errors(part):
            file = pyarrow.parquet.ParquetFile(io.BytesIO(b"".join(part.blocks())))
            for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
                n_bytes += group.total_byte_size
                # Each column's count is of its values, so it includes the items of lists.
                n_cells += sum(group.column(index).num_values for index in range(group.num_columns))
            if n_bytes > limits.WORKBOOK_BYTES or n_cells > limits.SHEET_CELLS:
                raise too_large
            table = file.read()
            table.validate(full=True)
            for name, value in partition.items():
                if name not in table.column_names:
                    table = table.append_column(name, pyarrow.array([value] * len(table), pyarrow.string()))
            tables.append(table)
    with _translate_errors(stream):
        table = pyarrow.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
        return _read_frame(stream, _to_narwhals(table.unify_dictionaries()), options)


@contextmanager
def _translate_errors(stream: Stream) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except CaseloreError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise stream.error(f"cannot be read as Parquet ({quote(str(error))}). Write it again.") from None


def _write_parquet(records: Iterable[Mapping[str, Any]], out: IO[bytes], is_piped: bool) -> int:
    with requires_extra("Parquet", "frames"):
        import pyarrow.parquet

    rows = [flatten_case({"status": "active", **record}) for record in records if "caselore" not in record]
    columns = {name: values for name, values in to_columns(rows).items() if any(value is not None for value in values)}
    pyarrow.parquet.write_table(
        pyarrow.table(dict(sorted(columns.items(), key=lambda pair: column_position(pair[0])))), out
    )
    return len(rows)


FORMATS = (
    Format(name="frame", suffixes=(), read=_read_object, takes="object"),
    Format(
        name="parquet",
        suffixes=_PARQUET_SUFFIXES,
        read=_read_parquet,
        recognize=_recognize_parquet,
        write=_write_parquet,
        binary=True,
        takes="folder",
    ),
)
