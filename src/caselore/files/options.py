"""What the caller says about a file, checked before the file is opened."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from caselore.cases import limits, validation
from caselore.cases.capture import Capture
from caselore.cases.errors import Argument, InputError, Message, did_you_mean, quote
from caselore.cases.features import Feature
from caselore.cases.literals import fold, name_key
from caselore.cases.schema import Schema
from caselore.files import config
from caselore.files.streams import Progress, Stream

# The uses that a caller can give to a column. Only one column can have each of the first.
SINGLE_ROLES = ("id", "problem", "solution", "date", "agent", "success", "activity")
ROLES = (*SINGLE_ROLES, "result", "meta", "ignore")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The checked arguments of `read`, which explains them. `roles` pairs a role with the column named for it."""

    roles: list[tuple[str, str]]
    types: dict[str, str]
    weights: dict[str, float]
    schema: Schema | None
    known: Schema | None
    known_roles: dict[str, str]
    spellings: dict[str, list[str]]
    decimal: str | None
    date_order: str | None
    delimiter: str | None
    sheet: str | int | None
    capture: Capture
    progress: Progress | None

    def declared_features(self, exported: Schema | None = None) -> dict[str, Feature]:
        """The features that need no inference. The caller's schema wins over the casebook's, and that over a file's."""
        schemas = (exported, self.known, self.schema)
        return {name: feature for schema in schemas if schema for name, feature in schema.features.items()}

    def feature_keys(self) -> set[str]:
        """The `name_key` of each name that the caller or the casebook treats as a feature."""
        return {name_key(name) for name in (*self.types, *self.weights, *self.declared_features())}

    def role_by_key(self) -> dict[str, str]:
        """The role of each column that has one, by `name_key`. The caller's wins over that of an earlier import."""
        known = {name_key(name): role for name, role in self.known_roles.items()}
        return known | {name_key(name): role for role, name in self.roles}

    def named_columns(self) -> set[str]:
        """The `name_key` of each column that the caller or the casebook has a use for."""
        return self.feature_keys() | self.role_by_key().keys()

    def complete_schema(
        self, features: Mapping[str, Feature], default: Schema, aliases: Mapping[str, str] | None = None
    ) -> Schema:
        """The schema of these features and aliases together with those that the casebook or the caller already has."""
        schema = self.schema or self.known or default
        features = {**self.declared_features(), **features}
        return replace(schema, features=features, aliases={**(aliases or {}), **schema.aliases})


def role_argument(role: str, column: str | None = None) -> Argument:
    """The argument of `read` that gives a column this role."""
    value = column if column is None or role in SINGLE_ROLES else [column]
    return Argument("results" if role == "result" else role, value)


def find_column(name: str, headers: Iterable[str], argument: Argument, stream: Stream) -> str:
    """The header that the caller means by `name`, which was given as `argument`."""
    known = list(headers)
    if name in known:
        return name
    for key in (fold, name_key):
        for header in known:
            if key(header) == key(name):
                return header
    hint = did_you_mean(name, known)
    raise stream.error(Message(argument, f" names {quote(name)}, but there is no such column. {hint}"))


def check_choice(value: Any, parameter: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value.strip().lower() not in allowed:
        raise InputError(Message(Argument(parameter), f" cannot be {quote(value)}. {did_you_mean(value, allowed)}"))
    return value.strip().lower()


def check_encoding(encoding: Any) -> str:
    try:
        "a".encode(validation.name(encoding, "The encoding"))
    except (LookupError, UnicodeError):
        advice = f" cannot be {quote(encoding)}. Try utf-8, utf-16 or cp1252."
        raise InputError(Message(Argument("encoding"), advice)) from None
    return str(encoding)


def check_delimiter(delimiter: Any) -> str:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise InputError(Message(Argument("delimiter"), f' must be one character or "tab", not {quote(delimiter)}.'))
    return delimiter


def load_schema(schema: Schema | str | os.PathLike[str]) -> Schema:
    """The schema itself, or the one that a JSON or YAML file describes."""
    if isinstance(schema, Schema):
        return schema
    content, stream = config.load(schema, "schema", limits.SCHEMA_BYTES)
    try:
        return Schema.from_dict(content)
    except InputError as error:
        raise stream.error(error) from None
