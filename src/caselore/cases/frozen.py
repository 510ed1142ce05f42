"""The base of every record and result."""

from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import Any

from caselore.cases.times import iso

field_names: Callable[[Any], tuple[str, ...]] = cache(lambda kind: tuple(each.name for each in fields(kind)))


class Value:
    """A frozen dataclass that can be given as JSON."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """This value as JSON types, as `--json` prints it."""
        return {name: _as_json(getattr(self, name)) for name in field_names(self.__class__)}


def _as_json(value: Any) -> Any:
    if isinstance(value, Value):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return iso(value) if isinstance(value, datetime) else value
