"""Instants: aware UTC datetimes in records, ISO 8601 in JSON, and microseconds since 1970 in stores and indexes."""

import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

from caselore.cases.errors import InputError, quote

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FOREVER = 2**62
DAY = 86_400_000_000
_MICROSECOND = timedelta(microseconds=1)


def to_utc(value: Any, what: str = "A time") -> datetime:
    """The UTC time of a datetime, a date or ISO 8601 text. A naive time means UTC."""
    try:
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment.astimezone(UTC)
        if isinstance(moment, date):
            return datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be a time such as 2026-03-01 or 2026-03-01T09:00:00Z, not {quote(value)}.")


def to_iso(moment: datetime) -> str:
    return to_utc(moment).isoformat().replace("+00:00", "Z")


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def from_micros(count: int) -> datetime:
    return EPOCH + timedelta(microseconds=count)


def now() -> int:
    """The current time, in microseconds since 1970."""
    return time.time_ns() // 1000
