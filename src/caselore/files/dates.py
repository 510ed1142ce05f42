"""Dates and times as people write them."""

import re
from datetime import date, datetime

from caselore.cases.times import iso

ORDERS = ("dmy", "mdy", "ymd")
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_SHAPE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.? )(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:[-/.]|[.,]? )(?P<c>\d{4}|\d{1,2})"
    r"(?:(?:t|,? |,? at )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII).fullmatch


def read_date(text: str, order: str) -> str | None:
    """`text` in ISO 8601, if it is a date. `order` matters only where the text leaves it open.

    >>> read_date("03/04/2026", "dmy"), read_date("Apr 3, 2026 2:30 PM", "dmy")
    ('2026-04-03', '2026-04-03T14:30:00Z')
    """
    try:
        if _ISO_DAY(text):
            return date.fromisoformat(text).isoformat()
        match = _SHAPE.fullmatch(" ".join(text.lower().split())) if len(text) < 64 else None
        if not match or not (day := _day(match, order)):
            return None
        if match["hour"] is None:
            return day.isoformat()
        hour = int(match["hour"])
        if match["half"] and hour <= 12:
            hour = hour % 12 + 12 * (match["half"] == "pm")
        clock = f"{hour:02}:{match['minute']}{match['second'] or ''}{match['zone'] or ''}"
        return iso(datetime.fromisoformat(f"{day}T{clock}"))
    except (ValueError, KeyError):
        return None


def _day(match: re.Match[str], order: str) -> date | None:
    a, b, c = match["a"], match["b"], match["c"]
    if a.isalpha():
        order = "mdy"
    elif len(a) == 4:
        order = "ymd"
    elif b.isalpha():
        order = "dmy"
    elif len(c) == 2 and match["mark"] == "." and len(a + b) < 4:
        return None  # 1.2.10 is a version.
    if " " in match["mark"] and (a + b).isdigit() and "." not in match["mark"]:
        return None
    part = dict(zip(order, (a, b, c), strict=True))
    if len(part["y"]) not in (2, 4):
        return None
    year = int(part["y"])
    if len(part["y"]) == 2:
        year += 2000 if year < 69 else 1900
    return date(year, _MONTHS[part["m"]] if part["m"].isalpha() else int(part["m"]), int(part["d"]))


def date_orders(text: str) -> str | None:
    """What a date shows of its order: "dmy", "mdy", "" if it does not matter, "?" if it is ambiguous."""
    if _ISO_DAY(text):
        return "" if read_date(text, "ymd") else None
    if not _SHAPE.fullmatch(" ".join(text.lower().split())):
        return None
    day_first, month_first = read_date(text, "dmy"), read_date(text, "mdy")
    if day_first is None or month_first is None:
        return "dmy" if day_first else "mdy" if month_first else None
    return "" if day_first == month_first else "?"
