"""Numbers, units and dates as people write them."""

import re
import unicodedata
from datetime import date, datetime
from decimal import Decimal

from caselore.cases import limits
from caselore.cases.times import to_iso

_CURRENCY = r"(?:[A-Z]{0,2}\$|[£€¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr\.?|zł)"
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+]?)(?P<digits>[\d.,](?:[\d.,' ]*[\d.])?)"
    rf"(?P<power>[eE][-+]?\d{{1,3}})?(?P<trailing>-?) ?(?P<after>%|{_CURRENCY})?",
    re.ASCII,
)
_DIGITS = {
    mark: re.compile(
        rf"(?:\d+|[1-9]\d{{0,2}}([{group}' ])\d{{3}}(?:\1\d{{3}})*{lakh})(?:[{mark}]\d*)?|[{mark}]\d+", re.ASCII
    )
    for mark, group, lakh in ((".", ",", r"|[1-9]\d?(?:,\d\d)+,\d{3}"), (",", ".", ""))
}
_PLAIN_SIGNS = str.maketrans("−–’\u00a0\u202f\u2009％－．，０１２３４５６７８９", "--'   %-.,0123456789")
_CODE = re.compile(r"0\d+|\d{16,}|\+\d[\d ]{9,}", re.ASCII)
# What nearly every cell of a numeric column is, and what needs none of the work below.
WHOLE = re.compile(r"-?[1-9]\d{0,14}|0", re.ASCII).fullmatch
POINTED = re.compile(r"-?(?:0\.\d{1,40}|[1-9]\d{0,14}\.(?:\d\d?|\d{4,40}))", re.ASCII).fullmatch
AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}", re.ASCII).fullmatch


def is_code(text: str) -> bool:
    """Whether these digits name something, as a postcode or a long id does, and would be damaged as a number."""
    return _CODE.fullmatch(text) is not None


def read_number(text: str, decimal: str) -> int | float | None:
    """The number that `text` is with this decimal mark, if it is one. A percentage is a fraction.

    >>> read_number("£1,250.00", "."), read_number("12,5 %", ","), read_number("(40)", ".")
    (1250.0, 0.125, -40)
    """
    value = _of_any_size(text, decimal)
    return value if value is not None and abs(value) <= limits.MAGNITUDE else None


def is_too_large(text: str) -> bool:
    """Whether `text` would be a number but for its size."""
    return any(abs(_of_any_size(text, mark) or 0) > limits.MAGNITUDE for mark in ".,")


def _of_any_size(text: str, decimal: str) -> int | float | None:
    if WHOLE(text):
        return int(text)
    if decimal == "." and (POINTED(text) or AMBIGUOUS(text)):
        return float(text)
    text = text if text.isascii() else text.translate(_PLAIN_SIGNS)
    bracketed = text[:1] == "(" and text[-1:] == ")"
    match = _DRESSED.fullmatch(text[1:-1] if bracketed else text) if len(text) < 130 else None
    if not match or not _DIGITS[decimal].fullmatch(match["digits"]):
        return None
    sign = "-" * bracketed + match["sign"] + match["inner"] + match["trailing"]
    if len(sign) > 1:
        return None
    bare = sign + re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".") + (match["power"] or "")
    if match["after"] == "%":
        value: float = float(Decimal(bare) / 100)
    else:
        value = int(bare) if bare.lstrip("+-").isdigit() else float(bare)
    return value


def decimal_marks(text: str) -> str | None:
    """What a number shows of its decimal mark: ".", ",", "" if it does not matter, "?" if it is ambiguous."""
    if text.isascii() and text[:1].islower() and not text.startswith("kr"):
        return None
    point, comma = read_number(text, "."), read_number(text, ",")
    if point is None or comma is None:
        return "." if point is not None else "," if comma is not None else None
    if point == comma:
        return ""
    return "." if "£" in text or text.startswith("$") else "?"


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
        return to_iso(datetime.fromisoformat(f"{day}T{clock}"))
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


_QUANTITY = re.compile(r"([-+]?\d(?:[\d.,' ]*\d)?)( ?)([^\d\s.,'+-]\S{0,11}(?: [a-z]{1,2})?)").fullmatch
_SYMBOLS = re.compile(
    r"[kcm]?m[23]?|(?:sq ?)?(?:ft|yd|mi|m)[23]?|in|ha|[km]g|lb|oz|ml|gal|ms|sec|min|hr|day|week|month|year|yr"
    r"|[kmgt]i?b|[km]wh?|[kmg]?hz|hp|cc|rpm|mph|km/h|m/s|psi|px|kcal|°[cf]?"
).fullmatch
# Straight after digits a letter is more often part of a code, as in seat 14h or 5g.
_LETTERS = frozenset("ghlstvw")
_MULTIPLIERS = frozenset({"hundred", "thousand", "million", "billion", "mio", "mil", "lakh", "crore", "dozen"})


def split_unit(text: str) -> tuple[str, str]:
    """The number and its unit in one spelling, or else `text` and "".

    >>> split_unit("30 m²"), split_unit("2 days"), split_unit("12B")
    (('30', 'm2'), ('2', 'day'), ('12B', ''))
    """
    if len(text) > 60 or not (found := _QUANTITY(text.replace("²", "2").replace("³", "3").replace("\u00a0", " "))):
        return text, ""
    number, gap, written = found.groups()
    unit = unicodedata.normalize("NFKC", written).lower().removesuffix(".")
    unit = unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit
    is_symbol = _SYMBOLS(unit) and (gap or written != "M")
    is_word = written.isalpha() and written.islower() and len(written) > 2 and unit not in _MULTIPLIERS
    is_unit = is_symbol or (gap and (is_word or unit in _LETTERS))
    return (number, unit) if is_unit and not is_code(number) and decimal_marks(number) is not None else (text, "")


def without_unit(text: str, unit: str) -> str:
    number, found = split_unit(text)
    return number if found == unit else text
