"""Python arguments as the JSON that the server reads, and its JSON as the library's result types."""

from collections import abc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from caselore.cases import interchange, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.records import Case, Record, Value, field_names, json_features
from caselore.operations import Parameter

Decoder = Callable[[Any], Any]
# Parameters that take prose. Any other text is a name, for which the library also takes a whole number.
_PROSE = {"problem", "note", "context", "reason", "error"}
_RECORD_LISTS = ("plan", "outcomes", "feedback", "citations")


def encode_argument(parameter: Parameter, value: Any) -> Any:
    """An argument as JSON types. Whether it is a valid one is for the server to say."""
    if parameter.refers_to == "features" and value is not None:
        # None is kept: it takes a feature out of a `like` query.
        return dict.fromkeys(validation.mapping(value, "features")) | json_features(value)
    if get_origin(parameter.type) is list and value is not None:
        # One name may stand for a list of it, and a result that has an id for that id.
        items = [value] if isinstance(value, str | int | Value) else validation.iterable(value, parameter.name)
        if parameter.type == list[str]:
            return [validation.name(getattr(item, "id", item), parameter.name) for item in items]
        return [_as_json(item, parameter.name) for item in items]
    is_name = parameter.type is str and parameter.name not in _PROSE and parameter.refers_to != "time"
    if is_name and value is not None and not parameter.choices:
        return validation.name(value, parameter.name)
    return validation.json_value(value, parameter.name)


def encode_record(record: Any, more_outcomes: Iterable[Any] | None = ()) -> Any:
    """A case, an interchange mapping or an export's header as JSON types."""
    if interchange.is_header(record):
        return {name: _as_json(value, name) for name, value in record.items()}
    if not isinstance(record, Case | Mapping):
        raise InputError(f"A record must be a Case or a mapping, not {quote(record)}.")
    encoded: dict[str, Any] = {}
    for name, value in _as_mapping(record).items():
        if name in _RECORD_LISTS and value is not None:
            encoded[name] = [_as_json(item, name) for item in validation.iterable(value, name)]
        else:
            name = validation.text(name, "A field's name")
            encoded[name] = json_features(value) if name == "features" else validation.json_value(value, name)
    if outcomes := [_as_json(item, "outcomes") for item in validation.iterable(more_outcomes or (), "outcomes")]:
        encoded["outcomes"] = [*(encoded.get("outcomes") or ()), *outcomes]
    return encoded


def _as_mapping(record: Any) -> Any:
    return {name: getattr(record, name) for name in field_names(type(record))} if isinstance(record, Record) else record


def _as_json(item: Any, what: str) -> Any:
    """A record, or the mapping of its fields. Each field has the whole of the limit on nesting."""
    if isinstance(item := _as_mapping(item), Mapping):
        return {validation.text(name, "A field's name"): validation.json_value(item[name], name) for name in item}
    return validation.json_value(item, what)


@cache
def decoder(kind: Any) -> Decoder:
    """The function that turns the server's JSON into a value of this type.

    msgspec would check stored records again, turn whole numbers into floats, and refuse a union of results.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is datetime:
        return datetime.fromisoformat
    if is_dataclass(kind):
        return _dataclass_decoder(kind)
    if origin in (Union, UnionType):
        return _union_decoder(arguments)
    if origin is tuple and arguments[-1] is not ...:
        return lambda items: tuple(decoder(each)(item) for each, item in zip(arguments, items, strict=True))
    if origin in (tuple, list, abc.Sequence):
        container = list if origin is list else tuple
        return lambda items: container(map(decoder(arguments[0]), items))
    if origin in (dict, abc.Mapping):
        return lambda mapping: {key: decoder(arguments[1])(value) for key, value in mapping.items()}
    return _unchanged


def _unchanged(value: Any) -> Any:
    return value


def _dataclass_decoder(kind: Any) -> Decoder:
    """A field that the server has and this version lacks is ignored, and one that the server lacks has its default."""
    hints, declared = get_type_hints(kind), fields(kind)

    def decode(json: Mapping[str, Any]) -> Any:
        value = object.__new__(kind)
        for field in declared:
            if field.name in json:
                content = None if json[field.name] is None else decoder(hints[field.name])(json[field.name])
            elif field.default_factory is not MISSING:
                content = field.default_factory()
            else:
                content = None if field.default is MISSING else field.default
            object.__setattr__(value, field.name, content)
        return value

    return decode


def _union_decoder(kinds: tuple[Any, ...]) -> Decoder:
    """JSON needs no conversion for most members of a union. Among dataclasses, the one whose fields fit best wins."""
    converted = [kind for kind in kinds if decoder(kind) is not _unchanged]
    if not converted:
        return _unchanged

    def decode(json: Any) -> Any:
        if json is None or (str in kinds and isinstance(json, str)):
            return json
        if len(converted) == 1:
            return decoder(converted[0])(json)
        return decoder(min(converted, key=lambda kind: len(json.keys() ^ set(field_names(kind)))))(json)

    return decode
