"""Results, scans and other records as data frames."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote, requires_extra

_LIBRARIES = ("pandas", "polars", "pyarrow")
# The field of a result that has its rows. A result with none of these is one row.
_ROW_FIELDS = ("matches", "options", "stats", "predictions", "steps")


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
        That library's frame. A column whose values are not of one type holds them as JSON text.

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
    with requires_extra(f"A {library} frame", "frames"):
        import narwhals

        backend = __import__(library)
    return narwhals.from_dict(to_columns(rows), backend=backend).to_native()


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
        if isinstance(value, Mapping) and name in ("results", "features", "meta"):
            prefix = {"results": "result.", "features": "", "meta": "meta."}[name]
            row |= {prefix + key: inner for key, inner in value.items()}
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
    last |= {name: getattr(entry, name) for name in ("status", "confidence", "outcome_count", "usefulness")}
    last |= {f"similarity.{name}": part.similarity for name, part in getattr(entry, "breakdown", {}).items()}
    features = {
        f"feature.{name}" if name in first or name in last else name: value for name, value in case.features.items()
    }
    return first | features | last
