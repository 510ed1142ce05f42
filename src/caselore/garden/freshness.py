"""How far an entry's score is lowered for its age, and for being verified on other versions than the caller's."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from caselore import InputError
from caselore.cases.errors import quote

Stack = dict[str, tuple[int, ...]]

_OLDEST = 0.6
_OTHER_MAJOR, _FARTHER_MAJOR, _EACH_MINOR, _FARTHEST_MINOR = 0.6, 0.5, 0.02, 0.8
_DAY = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_NUMBER = re.compile(r"\s*(-?\d{1,15}(\.\d{1,15})?)\s*(?:d|days?|/\s*\d+)?\s*")
_VERSIONED = re.compile(r"\s*([^:=]*?[^:=\s])(?:\s*[:=@]+\s*|[\s-]+)[v^~]?(\d{1,9}(?:\.\d{1,9})*)")


def discount(stack: Any) -> Callable[[Mapping[str, Any]], float]:
    ours, now = _callers(stack), datetime.now(UTC)
    if not ours:
        return lambda meta: _for_age(meta, now)
    return lambda meta: _for_age(meta, now) * _for_versions(ours, meta.get("verified_on"))


def unusable(front: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each value that the ranking would go by, but cannot read."""
    forms: dict[str, tuple[Callable[[Any], object], str]] = {
        "submitted": (day, "a date such as 2026-03-04"),
        "last_reviewed": (day, "a date such as 2026-03-04"),
        "staleness_threshold": (lambda value: (days := number(value)) is not None and days >= 0, "a number of days"),
        "verified_on": (lambda value: any(map(_versioned, _pieces(value))), 'a name and a version such as "jdk: 26"'),
    }
    for key, (read, form) in forms.items():
        if front.get(key) not in (None, "", []) and not read(front[key]):
            yield f"{key} is {quote(front[key])}, so the ranking ignores it. Write {form}."


def day(value: Any) -> datetime | None:
    return _day(value[:10]) if isinstance(value, str) else None


@lru_cache(4096)
def _day(text: str) -> datetime | None:
    if found := _DAY.match(text):
        with suppress(ValueError):
            return datetime(int(found[1]), int(found[2]), int(found[3]), tzinfo=UTC)
    return None


def number(value: Any) -> float | None:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(found[1]) if found[2] else int(found[1])
    return value if type(value) in (int, float) else None


def _for_age(meta: Mapping[str, Any], now: datetime) -> float:
    """1 until the threshold. Each further span of that length halves what is left above the floor."""
    threshold = number(meta.get("staleness_threshold"))
    since = day(meta.get("last_reviewed")) or day(meta.get("submitted"))
    if not since or not threshold or threshold < 0:
        return 1.0
    spans = (now - since).days / threshold - 1
    return 1.0 if spans <= 0 else float(_OLDEST + (1 - _OLDEST) * 0.5**spans)


def _for_versions(ours: Stack, verified_on: Any) -> float:
    theirs = dict(filter(None, map(_versioned, _pieces(verified_on))))
    return min((_nearness(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()), default=1.0)


def _nearness(ours: tuple[int, ...], theirs: tuple[int, ...]) -> float:
    # "3" says nothing about the minor version, so it is as near to 3.36 as to 3.0.
    major, minor, *_ = *(0 if None in (a, b) else abs(a - b) for a, b in zip_longest(ours, theirs)), 0
    if major:
        return _OTHER_MAJOR if major == 1 else _FARTHER_MAJOR
    return max(_FARTHEST_MINOR, 1 - _EACH_MINOR * minor)


def _callers(stack: Any) -> Stack:
    if stack is not None and not isinstance(stack, str | Mapping):
        raise InputError(f'stack must be a mapping or text such as "quarkus:3.36.1|jdk:26", not {quote(stack)}.')
    found = {}
    for piece in _pieces(stack):
        if not (pair := _versioned(piece)):
            raise InputError(f'The stack has {quote(piece)}, which is not a name and a version such as "jdk:26".')
        found[pair[0]] = pair[1]
    return found


def _pieces(stack: Any) -> list[str]:
    if isinstance(stack, Mapping):
        return [f"{name}:{version}" for name, version in stack.items()]
    if isinstance(stack, list):
        return [piece for each in stack for piece in _pieces(each)]
    return [piece for piece in re.split("[|,;]", stack) if piece.strip()] if isinstance(stack, str) else []


def _versioned(piece: str) -> tuple[str, tuple[int, ...]] | None:
    found = _VERSIONED.match(piece[:200])
    return (found[1].casefold(), tuple(map(int, found[2].split(".")))) if found else None
