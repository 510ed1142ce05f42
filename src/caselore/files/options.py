"""What the caller says about a file, checked before the file is opened."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Feature
from caselore.cases.literals import fold, name_key
from caselore.cases.schema import Schema
from caselore.files import bounds, config
from caselore.files.streams import Progress, Stream

SINGLE_ROLES = ("id", "problem", "solution", "date", "agent", "success")
ROLES = (*SINGLE_ROLES, "result", "meta", "ignore")
TYPES = ("category", "number", "date", "set", "paths", "sequence", "text", "vector")


@dataclass(frozen=True, kw_only=True)
class Options:
    """`roles` pairs a role with the column that was named for it."""

    roles: list[tuple[str, str]]
    types: dict[str, str]
    weights: dict[str, float]
    schema: Schema | None
    known: Schema | None
    known_roles: dict[str, str]
    spellings: dict[str, list[str]]
    decimal: str | None
    date_order: str | None
    progress: Progress | None

    def declared(self, *others: Schema | None) -> dict[str, Feature]:
        """The features that need no inference. A schema that the caller gives wins over the stored one."""
        schemas = (*others, self.known, self.schema)
        return {name: feature for schema in schemas if schema for name, feature in schema.features.items()}

    def completed(self, features: Mapping[str, Feature], inferred: Schema) -> Schema:
        """The schema of these features together with those that the casebook or the caller already has."""
        base = self.schema or self.known or inferred
        return replace(base, features={**self.declared(), **features})


def choice(value: Any, flag: str, allowed: Iterable[str]) -> str:
    if not isinstance(value, str) or value.strip().lower() not in allowed:
        raise InputError(f"{flag} cannot be {quote(value)}. {did_you_mean(value, allowed)}")
    return value.strip().lower()


def named(name: str, among: Iterable[str], flag: str, stream: Stream) -> str:
    """The column that the caller means by `name`."""
    names = list(among)
    if name in names:
        return name
    for key in (fold, name_key):
        for column in names:
            if key(column) == key(name):
                return column
    raise stream.error(f"{flag} names {quote(name)}, but there is no such column. {did_you_mean(name, names)}")


def checked_encoding(encoding: Any) -> str:
    try:
        "a".encode(validation.name(encoding, "--encoding"))
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding cannot be {quote(encoding)}. Try utf-8, utf-16 or cp1252.") from None
    return str(encoding)


def checked_delimiter(delimiter: Any) -> str:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise InputError(f'--delimiter must be one character or "tab", not {quote(delimiter)}.')
    return delimiter


def load_schema(given: Schema | str | os.PathLike[str]) -> Schema:
    if isinstance(given, Schema):
        return given
    content, stream = config.load(given, "schema", bounds.SCHEMA_BYTES)
    try:
        return Schema.from_dict(content)
    except InputError as error:
        raise stream.error(error) from None
