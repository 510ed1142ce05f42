"""Results, scans and other records as data frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from types import SimpleNamespace
from typing import Any, TypeVar, get_args, get_type_hints

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote, requires_extra
from caselore.cases.records import Case, unchecked_record
from caselore.cases.results import Entry
from caselore.cases.schema import Schema

_LIBRARIES = ("pandas", "polars", "pyarrow")
# The field of a result that has its rows. A result with none of these is one row.
_ROW_FIELDS = ("matches", "options", "stats", "predictions", "steps")
# The fields whose keys become columns, each with the prefix of those.
_SPREAD_FIELDS = {"results": "result.", "features": "", "meta": "meta."}
_TRACK_RECORD = ("status", "confidence", "outcome_count", "usefulness")

Item = TypeVar("Item")


class Scan(Iterator[Item]):
    """The iterator that `Casebook.scan` gives, which can also become a data frame."""

    def __init__(self, items: Iterable[Item], read_schema: Callable[[], Schema]) -> None:
        self._items, self._read_schema = iter(items), read_schema

    def __next__(self) -> Item:
        return next(self._items)

    def to_frame(self, library: str = "pandas") -> Any:
        """The cases that remain as a data frame, as `caselore.to_frame` describes.

        Args:
            library: "pandas", "polars" or "pyarrow".
        """
        return to_frame(self, library)


def to_frame(results: Any, library: str = "pandas") -> Any:
    """Make a data frame of a result, or of many, such as a scan or the answers to a batch of queries.

    A retrieval has a row for each match, a calibration for each result, a routing or a suggestion for each option, a
    plan for each step, and an evaluation for each held-out case. A case's features are columns, and so are the fields
    of its latest outcome, its "result.NAME", its "meta.NAME" and a match's "similarity.PART".

    Args:
        results: A result, or an iterable of results or of mappings. If several results each have several rows, the
            column "query" counts which result a row is from, from 0.
        library: "pandas", "polars" or "pyarrow".

    Returns:
        That library's frame. A column whose values are not of one type holds them as JSON text. A result or a scan
        with no rows still has its columns.

    Raises:
        MissingExtraError: If the `frames` extra or the library is not installed.
    """
    if library not in _LIBRARIES:
        raise InputError(f"There is no library {quote(library)}. {did_you_mean(library, _LIBRARIES)}")
    if hasattr(results, "to_dict") and hasattr(results, "__dataclass_fields__"):
        rows = _rows_of(results)
    else:
        rows = [
            ({"query": number} if _row_field(result) else {}) | row
            for number, result in enumerate(validation.iterable(results, "results"))
            for row in _rows_of(result)
        ]
    columns = to_columns(rows) if rows else {name: [] for name in _column_names(results)}
    with requires_extra(f"A {library} frame", "frames"):
        import narwhals

        backend = __import__(library)
    return narwhals.from_dict(columns, backend=backend).to_native()


def to_columns(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Rows as columns that each have one type, as Arrow needs, with None where a row has no value."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _of_one_type([row.get(name) for row in rows]) for name in names}


def _of_one_type(values: list[Any]) -> list[Any]:
    def kind(value: Any) -> Any:
        return object if type(value) is int and abs(value) >= 2**63 else type(value)

    types = {kind(value) for value in values if value is not None}
    item_types = {kind(item) for value in values if type(value) is list for item in value}
    if types <= {int, float, bool} and float in types:
        return [None if value is None else float(value) for value in values]
    if types == {list} and item_types == {int, float}:
        return [None if value is None else list(map(float, value)) for value in values]
    if (
        len(types) <= 1
        and len(item_types) <= 1
        and types | item_types <= {str, int, float, bool, datetime} | (types & {list})
        and list not in item_types
    ):
        return values
    return [
        value if value is None or type(value) is str else validation.encode_json(value).decode() for value in values
    ]


def _row_field(result: Any) -> str | None:
    return next((name for name in _ROW_FIELDS if name in getattr(result, "__dataclass_fields__", ())), None)


def _column_names(results: Any) -> list[str]:
    """The columns of a result or a scan that has no rows, as far as they can be known."""
    if isinstance(results, Scan):
        return _entry_columns(Entry, results._read_schema().features)
    if (name := _row_field(results)) is None:
        return []
    # The field is a tuple of rows, or a mapping from each result's name to its row.
    first, *rest = get_args(get_type_hints(type(results))[name])
    key, row_type = (["result"], rest[0]) if first is str else ([], first)
    fields = getattr(row_type, "__dataclass_fields__", ())
    if "case" in fields:
        return _entry_columns(row_type, results.query.get("features", ()))
    return [*key, *(name for name in fields if name not in _SPREAD_FIELDS and not name.startswith("_"))]


def _entry_columns(entry_type: Any, features: Iterable[str]) -> list[str]:
    blank: dict[str, Any] = dict.fromkeys(entry_type.__dataclass_fields__) | {"outcomes": (), "breakdown": {}}
    case = unchecked_record(Case, None, None, dict.fromkeys(features), None, (), {}, None)
    return list(_entry_row(SimpleNamespace(**blank | {"case": case})))


def _rows_of(result: Any) -> list[dict[str, Any]]:
    if (name := _row_field(result)) is None:
        return [_row(result)]
    items = getattr(result, name)
    if isinstance(items, Mapping):
        return [{"result": key} | _row(item) for key, item in items.items()]
    return list(map(_row, items))


def _row(item: Any) -> dict[str, Any]:
    if hasattr(item, "case") and hasattr(item, "outcomes"):
        return _entry_row(item)
    if not isinstance(item, Mapping) and not hasattr(item, "__dataclass_fields__"):
        raise InputError(f"A frame is made of results or mappings, not {quote(item)}.")
    fields = item if isinstance(item, Mapping) else {name: getattr(item, name) for name in item.__dataclass_fields__}
    row: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, Mapping) and name in _SPREAD_FIELDS:
            row |= {_SPREAD_FIELDS[name] + key: inner for key, inner in value.items()}
        elif not name.startswith("_"):
            row[name] = _cell(value)
    return row


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [item.case.id if hasattr(item, "case") else _cell(item) for item in value]
    return value.to_dict() if hasattr(value, "to_dict") else value


def _entry_row(entry: Any) -> dict[str, Any]:
    case, latest = entry.case, entry.outcomes[-1] if entry.outcomes else None
    first = {"id": case.id} | {name: getattr(entry, name) for name in ("similarity", "score") if hasattr(entry, name)}
    first["problem"] = case.problem
    last = {"solution": case.solution, "plan": [step.action for step in case.plan], "created_at": case.created_at}
    last |= {"agent": latest and latest.agent, "success": latest and latest.success}
    last |= {f"result.{name}": amount for name, amount in (latest.results if latest else {}).items()}
    last |= {f"meta.{name}": value for name, value in case.meta.items()}
    last |= {name: getattr(entry, name) for name in _TRACK_RECORD}
    last |= {f"similarity.{name}": part.similarity for name, part in getattr(entry, "breakdown", {}).items()}
    features = {
        f"feature.{name}" if name in first or name in last else name: value for name, value in case.features.items()
    }
    return first | features | last
