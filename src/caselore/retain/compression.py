"""Compressed JSON, for the retrieval log. This encoding is part of the stored format, so it never changes."""

import zlib
from typing import Any

from caselore.cases import validation

# Starts a compressed body. Any other is plain JSON, which cannot start with this byte.
_DEFLATED = b"\x01"
# Below this size, compressing saves less than it costs.
_MIN_BYTES = 200
# Text that most bodies share, which DEFLATE can refer to without storing it.
_DICTIONARY = (
    b'"agent":["success":["low":["high":["overall":["count":["similar":["support":["results":{"":{"cost":['
    b'"utility":["probability":["precedents":[["],["costs":{"routing":{"agent":"explore":false,"options":{"":{'
    b'null,"approximate":true,"where":{"features":{"like":"{"problem":"{"cases":[[,1,1,0.5,0.5,0.0,1.0],['
    b']],"weights":{"problem":1.0},"seq":,"lines":'
)
# The key of a list of records that is stored by column. No name is empty, so no record has this key.
_COLUMNS = ""
_MIN_RECORDS = 4


def compress(value: Any) -> bytes:
    """A JSON value as bytes."""
    body = validation.encode_json(value)
    if len(body) < _MIN_BYTES:
        return body
    deflater = zlib.compressobj(zdict=_DICTIONARY)
    return _DEFLATED + deflater.compress(body) + deflater.flush()


def decompress(body: bytes) -> Any:
    """The value that `compress` was given. Damaged bytes raise an exception."""
    if body.startswith(_DEFLATED):
        inflater = zlib.decompressobj(zdict=_DICTIONARY)
        body = inflater.decompress(body[1:])
        if not inflater.eof:
            raise ValueError("The compressed data is cut short.")
    return validation.decode_json(body)


def to_columns(value: Any) -> Any:
    """Turn each list of records that have the same keys into a list for each key, which compresses far better.

    Every key in `value` must be a name, and so not empty.
    """
    if isinstance(value, dict):
        return {key: to_columns(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and len(value) >= _MIN_RECORDS and isinstance(value[0], dict):
        keys = list(value[0])
        if keys and all(isinstance(record, dict) and list(record) == keys for record in value):
            return {_COLUMNS: {key: to_columns([record[key] for record in value]) for key in keys}}
    return value


def from_columns(value: Any) -> Any:
    """The value that `to_columns` was given."""
    if not isinstance(value, dict):
        return value
    if _COLUMNS not in value:
        return {key: from_columns(item) for key, item in value.items()}
    columns = from_columns(value[_COLUMNS])
    return [dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True)]
