"""Compressing JSON values for the retrieval log. These encodings are stored, so they never change."""

import struct
import zlib
from typing import Any

import msgspec

from caselore.cases import validation

# The first byte of a compressed body, by what is inside. Any other body is plain JSON, which starts with neither.
_JSON, _MESSAGE_PACK = b"\x01", b"\x02"
# Below this size, compressing saves less than it costs.
_MIN_BYTES = 200
# Text that most queries and answers share, which DEFLATE can refer to without storing it.
_DICTIONARY = (
    b'{"features":{"where":{"like":"{"problem":"'
    b'{"id":"","stats":{"cost":{"count":10,"min":0.,"p25":0.,"median":0.,"p75":0.,"max":0.,"estimate":0.,"low":0.,'
    b'"high":0.,"precedents":["","]}},"success_rate":0.,"count":10,"mean_similarity":0.,"precedents":[],"notes":["'
    b"\xa7routing\xa5agent\xa5order\xa7explore\xc2\xabprobability\xa7options\xa7success\xa3low\xa4high\xa7overall"
    b"\xa5count\xa7similar\xa7support\xa7results\xa4cost\xaaprecedents\xa5costs\xaacandidates\xa5tries\x01\xa5tried\x90"
    b"\xa5cases\xa7weights\x81\xa7problem\xcb\x3f\xf0\x00\x00\x00\x00\x00\x00\xa3seq\xa5lines\xa7content"
)
# The key of a list of records that is stored by column. No name is empty, so no record has this key.
_COLUMNS = ""
_MIN_RECORDS = 4
# Numbers below this size, with at most this many decimal places, are stored as whole numbers of the last place.
_MAX_PACKED, _MAX_PLACES = 1e6, 12
# What such a column starts with: its decimal places, and the whole number that its entries count from.
_HEADER = struct.Struct(">Bq")
_INTEGER_BYTES = 8


def compress(value: Any) -> bytes:
    """A JSON value as bytes."""
    body = validation.encode_json(value)
    return body if len(body) < _MIN_BYTES else _JSON + _deflate(body)


def compress_numbers(value: Any) -> bytes:
    """As `compress`, for a value that is mostly numbers, or has what `to_columns` gives."""
    return _MESSAGE_PACK + _deflate(msgspec.msgpack.encode(value))


def decompress(body: bytes) -> Any:
    """The value that was compressed. Damaged bytes raise an exception."""
    if body.startswith(_MESSAGE_PACK):
        return msgspec.msgpack.decode(_inflate(body[1:]))
    return validation.decode_json(_inflate(body[1:]) if body.startswith(_JSON) else body)


def _deflate(body: bytes) -> bytes:
    deflater = zlib.compressobj(zdict=_DICTIONARY)
    return deflater.compress(body) + deflater.flush()


def _inflate(body: bytes) -> bytes:
    inflater = zlib.decompressobj(zdict=_DICTIONARY)
    inflated = inflater.decompress(body)
    if not inflater.eof:
        raise ValueError("The compressed data is cut short.")
    return inflated


def to_columns(value: Any) -> Any:
    """Turn each list of records that have the same keys into a column for each key, which compresses far better.

    Every key in `value` must be a name, and so not empty. A column of rounded numbers becomes bytes.
    """
    if isinstance(value, dict):
        return {key: to_columns(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and len(value) >= _MIN_RECORDS and isinstance(value[0], dict):
        keys = list(value[0])
        if keys and all(isinstance(record, dict) and list(record) == keys for record in value):
            columns = {key: [record[key] for record in value] for key in keys}
            return {_COLUMNS: {key: _pack_floats(column) or to_columns(column) for key, column in columns.items()}}
    return value


def from_columns(value: Any) -> Any:
    """The value that `to_columns` was given."""
    if isinstance(value, bytes):
        return _unpack_floats(value)
    if not isinstance(value, dict):
        return value
    if _COLUMNS not in value:
        return {key: from_columns(item) for key, item in value.items()}
    columns = from_columns(value[_COLUMNS])
    return [dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True)]


def _pack_floats(column: list[Any]) -> bytes | None:
    """Floats and Nones as whole numbers, with 0 for None, if that gives back every one exactly.

    All their first bytes come first, then all their second, and so on, since those of similar numbers repeat.
    """
    numbers = [number for number in column if number is not None]
    if not numbers or not all(isinstance(number, float) and abs(number) < _MAX_PACKED for number in numbers):
        return None
    places = 0
    for number in numbers:
        while round(number * 10**places) / 10**places != number:
            if (places := places + 1) > _MAX_PLACES:
                return None
    origin = round(min(numbers) * 10**places) - 1
    integers = [0 if number is None else round(number * 10**places) - origin for number in column]
    by_number = struct.pack(f">{len(column)}Q", *integers)
    packed = _HEADER.pack(places, origin) + b"".join(by_number[byte::_INTEGER_BYTES] for byte in range(_INTEGER_BYTES))
    return packed if _unpack_floats(packed) == column else None


def _unpack_floats(packed: bytes) -> list[float | None]:
    (places, origin), by_byte = _HEADER.unpack_from(packed), packed[_HEADER.size :]
    count, by_number = len(by_byte) // _INTEGER_BYTES, bytearray(len(by_byte))
    for byte in range(_INTEGER_BYTES):
        by_number[byte::_INTEGER_BYTES] = by_byte[byte * count : (byte + 1) * count]
    return [(origin + integer) / 10**places if integer else None for integer in struct.unpack(f">{count}Q", by_number)]
