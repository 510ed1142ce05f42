"""Ranking discounts for an entry's age, and for being verified on other versions than the caller's."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from caselore import InputError
from caselore.cases.errors import quote

Version = tuple[int, ...]
Stack = dict[str, Version]

# Each of these multiplies an entry's score. None is below a half, so an old entry that fits well is still found.
_AGE_FLOOR = 0.6
_ONE_MAJOR_APART = 0.6
_SEVERAL_MAJORS_APART = 0.5
_MINOR_FLOOR = 0.8
# What each minor version of distance takes off, down to the floor above.
_PENALTY_PER_MINOR = 0.02

_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
# A number, alone or as in "90 days" and "12/15".
_NUMBER = re.compile(r"\s*(-?\d{1,15}(\.\d{1,15})?)\s*(?:d|days?|/\s*\d+)?\s*")
# A name and a version, as in "jdk:26", "react@^18.2" and "Quarkus 3.36".
_COMPONENT = re.compile(r"\s*([^:=]*?[^:=\s])(?:\s*[:=@]+\s*|[\s-]+)[v^~]?(\d{1,9}(?:\.\d{1,9})*)")


def discount(stack: Any) -> Callable[[Mapping[str, Any]], float]:
    """The `discount` function for a search by a caller with this stack. It takes an entry's front matter."""
    versions, now = parse_stack(stack), datetime.now(UTC)
    if not versions:
        return lambda meta: _age_factor(meta, now)
    return lambda meta: _age_factor(meta, now) * _version_factor(versions, meta.get("verified_on"))


def warnings(meta: Mapping[str, Any], stack: Stack) -> Iterator[str]:
    """Why the ranking discounts an entry with this front matter, in short sentences."""
    if _age_factor(meta, datetime.now(UTC)) < 1:
        yield f"It is overdue for review, and was last checked on {_last_checked(meta):%Y-%m-%d}."
    if _version_factor(stack, meta.get("verified_on")) < 1:
        verified = ", ".join(text.strip() for text in _split_stack(meta["verified_on"]))
        yield f"It was verified on other versions than yours: {verified:.100}."


def _last_checked(meta: Mapping[str, Any]) -> datetime | None:
    return parse_date(meta.get("last_reviewed")) or parse_date(meta.get("submitted"))


def _age_factor(meta: Mapping[str, Any], now: datetime) -> float:
    """1 until the entry's staleness threshold, then exponential decay to a floor, with the threshold as half-life."""
    threshold_days = parse_number(meta.get("staleness_threshold"))
    last_checked = _last_checked(meta)
    if not last_checked or not threshold_days or threshold_days < 0:
        return 1.0
    half_lives = (now - last_checked).days / threshold_days - 1
    return 1.0 if half_lives <= 0 else float(_AGE_FLOOR + (1 - _AGE_FLOOR) * 0.5**half_lives)


def _version_factor(stack: Stack, verified_on: Any) -> float:
    """The factor for the most distant component that the caller and the entry both name."""
    verified = dict(filter(None, map(_parse_component, _split_stack(verified_on))))
    shared = stack.keys() & verified.keys()
    return min((_version_similarity(stack[name], verified[name]) for name in shared), default=1.0)


def _version_similarity(first: Version, second: Version) -> float:
    if major_distance := abs(first[0] - second[0]):
        return _ONE_MAJOR_APART if major_distance == 1 else _SEVERAL_MAJORS_APART
    # "3" says nothing about the minor version, so it is as near to 3.36 as to 3.0.
    minor_distance = abs(first[1] - second[1]) if len(first) > 1 and len(second) > 1 else 0
    return max(_MINOR_FLOOR, 1 - _PENALTY_PER_MINOR * minor_distance)


def unreadable_values(front_matter: Mapping[str, Any]) -> Iterator[str]:
    """A problem for each front matter value that the ranking would use, but cannot read."""
    checks: dict[str, tuple[Callable[[Any], object], str]] = {
        "submitted": (parse_date, "a date such as 2026-03-04"),
        "last_reviewed": (parse_date, "a date such as 2026-03-04"),
        "staleness_threshold": (_is_day_count, "a number of days"),
        "verified_on": (_names_a_version, 'a name and a version such as "jdk: 26"'),
    }
    for key, (is_readable, expected) in checks.items():
        value = front_matter.get(key)
        if value not in (None, "", []) and not is_readable(value):
            yield f"{key} is {quote(value)}, so the ranking ignores it. Write {expected}."


def _is_day_count(value: Any) -> bool:
    return (days := parse_number(value)) is not None and days >= 0


def _names_a_version(value: Any) -> bool:
    return any(map(_parse_component, _split_stack(value)))


def parse_date(value: Any) -> datetime | None:
    """The year-first date that a front matter value starts with, or None."""
    return _parse_date_text(value[:10]) if isinstance(value, str) else None


@lru_cache(4096)
def _parse_date_text(text: str) -> datetime | None:
    if match := _DATE.match(text):
        with suppress(ValueError):
            return datetime(int(match[1]), int(match[2]), int(match[3]), tzinfo=UTC)
    return None


def parse_number(value: Any) -> float | None:
    """The number in a front matter value, or None."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        return float(match[1]) if match[2] else int(match[1])
    return value if type(value) in (int, float) else None


def parse_stack(stack: Any) -> Stack:
    """A caller's versions by component, from a mapping or text. Raises `InputError` if any cannot be read."""
    if stack is not None and not isinstance(stack, str | Mapping):
        raise InputError(f'stack must be a mapping or text such as "quarkus:3.36.1|jdk:26", not {quote(stack)}.')
    versions = {}
    for text in _split_stack(stack):
        if not (component := _parse_component(text)):
            raise InputError(f'The stack has {quote(text)}, which is not a name and a version such as "jdk:26".')
        name, version = component
        versions[name] = version
    return versions


def _split_stack(stack: Any) -> list[str]:
    """The text of each component in a stack, however it was written."""
    if isinstance(stack, Mapping):
        return [f"{name}:{version}" for name, version in stack.items()]
    if isinstance(stack, list):
        return [text for member in stack for text in _split_stack(member)]
    return [text for text in re.split("[|,;]", stack) if text.strip()] if isinstance(stack, str) else []


def _parse_component(text: str) -> tuple[str, Version] | None:
    match = _COMPONENT.match(text[:200])
    return (match[1].casefold(), tuple(map(int, match[2].split(".")))) if match else None
