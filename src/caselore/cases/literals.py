"""Numbers, units, dates, yes and no, and lists, as people write them.

A `read_` function gives None for text that it cannot read, and a `parse_` function raises an error that says why.
"""

import re
import unicodedata
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.times import to_iso

MISSING = frozenset(
    {"", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "?", "-", "--", "–", "—"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# What `decimal_mark_of` and `date_order_of` give for text that has two readings.
AMBIGUOUS = "?"


class Notation(NamedTuple):
    """What is known about how some text was written, from the rest of its file or from a casebook.

    Attributes:
        decimal: The decimal mark, or None if the text itself must show it.
        date_order: One of `DATE_ORDERS`, or None if the text itself must show it.
        separators: The characters that may part a list's items. The first that occurs in the text is used.
        stored: The labels that are already stored, commonest first, whose spelling and type the text takes.
    """

    decimal: str | None = None
    date_order: str | None = None
    separators: str = ";|,"
    stored: Collection[Any] = ()


class AmbiguousValueError(InputError):
    """Text has two readings. The field `setting` of a `Notation`, given one of `choices`, would settle it."""

    readings: str
    setting: str
    choices: tuple[str, ...]


def _ambiguous(readings: str, advice: str, setting: str, choices: tuple[str, ...]) -> AmbiguousValueError:
    error = AmbiguousValueError(f"{readings} {advice}")
    error.readings, error.setting, error.choices = readings, setting, choices
    return error


# Numbers

_CURRENCY = r"(?:[A-Z]{0,2}\$|[£€¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr\.?|zł)"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+]?)(?P<digits>[\d.,](?:[\d.,' ]*[\d.])?)"
    rf"(?P<power>[eE][-+]?\d{{1,3}})?(?P<trailing>-?) ?(?P<after>%|{_CURRENCY})?",
    re.ASCII,
)
# By decimal mark: digits in groups of three, or in the Indian way, as in 12,34,567.
_GROUPED_DIGITS = {
    mark: re.compile(
        rf"(?:\d+|[1-9]\d{{0,2}}([{group}' ])\d{{3}}(?:\1\d{{3}})*{lakh})(?:[{mark}]\d*)?|[{mark}]\d+", re.ASCII
    )
    for mark, group, lakh in ((".", ",", r"|[1-9]\d?(?:,\d\d)+,\d{3}"), (",", ".", ""))
}
_TO_ASCII = str.maketrans("−–’\u00a0\u202f\u2009％－．，０１２３４５６７８９", "--'   %-.,0123456789")
_CODE = re.compile(r"0\d+|\d{16,}|\+\d[\d ]{9,}", re.ASCII)
# Room for the hundred digits of the largest number, with a sign and a currency.
MAX_NUMBER_CHARS = 130
# Shortcuts for what nearly every cell of a numeric column is. The last, such as 1.250, may also be 1250.
is_plain_integer = re.compile(r"-?[1-9]\d{0,14}|0", re.ASCII).fullmatch
is_plain_decimal = re.compile(r"-?(?:0\.\d{1,40}|[1-9]\d{0,14}\.(?:\d\d?|\d{4,40}))", re.ASCII).fullmatch
is_ambiguous_decimal = re.compile(r"-?[1-9]\d{0,2}\.\d{3}", re.ASCII).fullmatch


def parse_number(text: str, decimal: str | None = None) -> int | float:
    """The number that `text` is. With no `decimal` mark, the text itself must show which is meant."""
    decimal = decimal or decimal_mark_of(text) or "."
    if decimal == AMBIGUOUS:
        low, high = sorted(read_number(text, mark) or 0 for mark in DECIMAL_MARKS)
        advice = "Write it with no thousands separator, or with another number of decimals."
        raise _ambiguous(f"{quote(text)} could be {low} or {high}.", advice, "decimal", DECIMAL_MARKS)
    if (number := read_number(text, decimal)) is not None:
        return number
    if other := decimal_mark_of(text):
        raise InputError(f'{quote(text)} has the decimal mark "{other}", but "{decimal}" is in use.')
    if is_too_large(text):
        raise InputError(f"{quote(text)} is too large: a number must be within ±1e100.")
    raise InputError(f"{quote(text)} is not a number.")


def read_number(text: str, decimal: str) -> int | float | None:
    """The number that `text` is with this decimal mark, if it is one. A percentage is a fraction.

    >>> read_number("£1,250.00", "."), read_number("12,5 %", ","), read_number("(40)", ".")
    (1250.0, 0.125, -40)
    """
    value = _read_unbounded(text, decimal)
    return value if value is not None and abs(value) <= limits.MAGNITUDE else None


def _read_unbounded(text: str, decimal: str) -> int | float | None:
    if is_plain_integer(text):
        return int(text)
    if decimal == "." and (is_plain_decimal(text) or is_ambiguous_decimal(text)):
        return float(text)
    text = text if text.isascii() else text.translate(_TO_ASCII)
    # Accountants put a negative amount in brackets.
    bracketed = text[:1] == "(" and text[-1:] == ")"
    match = _FORMATTED_NUMBER.fullmatch(text[1:-1] if bracketed else text) if len(text) < MAX_NUMBER_CHARS else None
    if not match or not _GROUPED_DIGITS[decimal].fullmatch(match["digits"]):
        return None
    sign = "-" * bracketed + match["sign"] + match["inner"] + match["trailing"]
    if len(sign) > 1:
        return None
    bare = sign + re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".") + (match["power"] or "")
    if match["after"] == "%":
        return float(Decimal(bare) / 100)
    return int(bare) if bare.lstrip("+-").isdigit() else float(bare)


def decimal_mark_of(text: str) -> str | None:
    """The decimal mark that a number shows: "." or ",", "" if either would do, `AMBIGUOUS`, or None for no number."""
    if text.isascii() and text[:1].islower() and not text.startswith("kr"):
        return None
    point, comma = read_number(text, "."), read_number(text, ",")
    if point is None or comma is None:
        return "." if point is not None else "," if comma is not None else None
    if point == comma:
        return ""
    return "." if "£" in text or text.startswith("$") else AMBIGUOUS


def is_code(text: str) -> bool:
    """Whether these digits name something, as a postcode or a long id does, and would be damaged as a number."""
    return _CODE.fullmatch(text) is not None


def is_too_large(text: str) -> bool:
    """Whether `text` would be a number but for its size."""
    return any(abs(_read_unbounded(text, mark) or 0) > limits.MAGNITUDE for mark in DECIMAL_MARKS)


# Units

_QUANTITY = re.compile(r"([-+]?\d(?:[\d.,' ]*\d)?)( ?)([^\d\s.,'+-]\S{0,11}(?: [a-z]{1,2})?)")
_UNIT_SYMBOL = re.compile(
    r"[kcm]?m[23]?|(?:sq ?)?(?:ft|yd|mi|m)[23]?|in|ha|[km]g|lb|oz|ml|gal|ms|sec|min|hr|day|week|month|year|yr"
    r"|[kmgt]i?b|[km]wh?|[kmg]?hz|hp|cc|rpm|mph|km/h|m/s|psi|px|kcal|°[cf]?"
)
# These are units only after a space. Straight after digits a letter is more often part of a code, as in seat 14h.
_ONE_LETTER_UNITS = frozenset("ghlstvw")
_MULTIPLIERS = frozenset({"hundred", "thousand", "million", "billion", "mio", "mil", "lakh", "crore", "dozen"})


def split_unit(text: str) -> tuple[str, str]:
    """The number and its unit in a standard spelling, or else `text` and "".

    >>> split_unit("30 m²"), split_unit("2 days"), split_unit("12B")
    (('30', 'm2'), ('2', 'day'), ('12B', ''))
    """
    if len(text) > 60:
        return text, ""
    if not (match := _QUANTITY.fullmatch(text.replace("²", "2").replace("³", "3").replace("\u00a0", " "))):
        return text, ""
    number, gap, written = match.groups()
    unit = unicodedata.normalize("NFKC", written).lower().removesuffix(".")
    unit = unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit
    is_symbol = _UNIT_SYMBOL.fullmatch(unit) and (gap or written != "M")
    is_word = written.isalpha() and written.islower() and len(written) > 2 and unit not in _MULTIPLIERS
    is_unit = is_symbol or (gap and (is_word or unit in _ONE_LETTER_UNITS))
    return (number, unit) if is_unit and not is_code(number) and decimal_mark_of(number) is not None else (text, "")


# Dates

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
# The months as French, German, Spanish, Portuguese, Italian, Dutch, Polish and Russian abbreviate or write them.
_FOREIGN_MONTH_NAMES = (
    "janv janvier januar ene enero janeiro gen gennaio januari sty янв",
    "févr fév février februar febrero fev fevereiro febbraio februari lut фев февр",
    "mars mär märz mrz marzo março mrt maart мар",
    "avr avril abr abril aprile kwi апр",
    "mai mayo maio mag maggio mei maj май мая",
    "juin juni junio junho giu giugno cze июн",
    "juil juillet juli julio julho lug luglio lip июл",
    "août ago agosto augustus sie авг",
    "septembre septiembre set setembro settembre wrz сен сент",
    "octobre okt oktober octubre out outubro ott ottobre paź окт",
    "novembre noviembre novembro lis ноя нояб",
    "déc décembre dez dezember dic diciembre dezembro dicembre gru дек",
)
_FOREIGN_MONTHS = {
    name: english
    for english, names in zip(_MONTH_NAMES.split(), _FOREIGN_MONTH_NAMES, strict=True)
    for name in names.split()
}
_MONTH_AFTER_DAY = re.compile(r"(\d{1,2}(?:[-/.]|\.? ))([^\W\d_]{3,10})\.?(?=[-/ ]\d)")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.? )(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:[-/.]|[.,]? )(?P<c>\d{4}|\d{1,2})"
    r"(?:(?:t|,? |,? at )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_is_iso_day = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII).fullmatch
# A date that has lost its format in a spreadsheet is a count of days. These span 1954 to 2064.
is_serial_date = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?", re.ASCII).fullmatch
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The size of a Unix time shows its unit: seconds, milliseconds, microseconds or nanoseconds.
_UNIX_TIME = re.compile(r"-?([1-9]\d{8,18})(?:\.\d{1,9})?", re.ASCII)
_UNITS_PER_SECOND = {9: 1, 10: 1, 11: 10**3, 12: 10**3, 13: 10**3, 15: 10**6, 16: 10**6, 18: 10**9, 19: 10**9}
_is_compact_time = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d", re.ASCII).fullmatch
DAY_MILLISECONDS = 86_400_000
# As in POSIX, a two-digit year from this one on is in the 1900s.
_CENTURY_PIVOT = 69


def parse_date(text: str, order: str | None = None) -> str:
    """The date or time that `text` is, in ISO 8601. With no `order`, the text itself must show which is meant."""
    if is_serial_date(text):
        moment = _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
        return to_iso(moment).removesuffix("T00:00:00Z")
    if unix_time := read_unix_time(text):
        return unix_time
    text = text if date_order_of(text) is not None else with_english_month(text)
    order = order or date_order_of(text) or "dmy"
    if order == AMBIGUOUS:
        readings = f"{quote(text)} could be {read_date(text, 'dmy')} or {read_date(text, 'mdy')}."
        raise _ambiguous(readings, "Write it as year-month-day.", "date_order", ("dmy", "mdy"))
    dashed = f"{text[:4]}-{text[4:6]}-{text[6:]}" if len(text) == 8 and text.isdigit() else text
    if (day := read_date(dashed, order)) is None:
        expected = f"in the order {order}" if date_order_of(text) else "such as 2026-03-01"
        raise InputError(f"{quote(text)} is not a date {expected}.")
    return day


def read_unix_time(text: str) -> str | None:
    """`text` in ISO 8601, if it could be a count of seconds, or of thousandths or less of one, since 1970.

    >>> read_unix_time("1775174400000"), read_unix_time("1775226600"), read_unix_time("202604031430")
    ('2026-04-03', '2026-04-03T14:30:00Z', None)
    """
    match = _UNIX_TIME.fullmatch(text)
    if not match or len(match[1]) not in _UNITS_PER_SECOND or (_is_compact_time(text) and int(text) % DAY_MILLISECONDS):
        return None
    microseconds = int(Decimal(text) * 10**6 / _UNITS_PER_SECOND[len(match[1])])
    return to_iso(_UNIX_EPOCH + timedelta(microseconds=microseconds)).removesuffix("T00:00:00Z")


def with_english_month(text: str) -> str:
    """A date such as "19/févr./26" as `read_date` takes it. Other text is unchanged.

    >>> with_english_month("19/févr./26 7:31 PM")
    '19/february/26 7:31 PM'
    """
    match = _MONTH_AFTER_DAY.match(text)
    month = match[2].lower() if match else ""
    if not match or not (month in _MONTHS or month in _FOREIGN_MONTHS):
        return text
    return match[1] + _FOREIGN_MONTHS.get(month, month) + text[match.end() :]


def read_date(text: str, order: str) -> str | None:
    """`text` in ISO 8601, if it is a date. `order` matters only where the text leaves it open.

    >>> read_date("03/04/2026", "dmy"), read_date("Apr 3, 2026 2:30 PM", "dmy")
    ('2026-04-03', '2026-04-03T14:30:00Z')
    """
    try:
        if _is_iso_day(text):
            return date.fromisoformat(text).isoformat()
        match = _DATE.fullmatch(" ".join(text.lower().split())) if len(text) < 64 else None
        if not match or not (day := _read_day(match, order)):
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


def _read_day(match: re.Match[str], order: str) -> date | None:
    first, second, third = match["a"], match["b"], match["c"]
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha():
        order = "dmy"
    elif len(third) == 2 and match["mark"] == "." and len(first + second) < 4:
        return None  # 1.2.10 is a version.
    if " " in match["mark"] and (first + second).isdigit() and "." not in match["mark"]:
        return None
    part = dict(zip(order, (first, second, third), strict=True))
    if len(part["y"]) not in (2, 4):
        return None
    year = int(part["y"])
    if len(part["y"]) == 2:
        year += 2000 if year < _CENTURY_PIVOT else 1900
    return date(year, _MONTHS[part["m"]] if part["m"].isalpha() else int(part["m"]), int(part["d"]))


def date_order_of(text: str) -> str | None:
    """The order that a date shows: "dmy" or "mdy", "" if either would do, `AMBIGUOUS`, or None for no date."""
    if _is_iso_day(text):
        return "" if read_date(text, "ymd") else None
    if not _DATE.fullmatch(" ".join(text.lower().split())):
        return None
    day_first, month_first = read_date(text, "dmy"), read_date(text, "mdy")
    if day_first is None or month_first is None:
        return "dmy" if day_first else "mdy" if month_first else None
    return "" if day_first == month_first else AMBIGUOUS


# Durations

_DURATION = re.compile(r"(?:(\d{1,9}) days?,? )?(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?", re.ASCII)
# ServiceNow stores a length of time as the moment that long after the start of 1970.
is_time_since_1970 = re.compile(r"197[0-4]-\d\d-\d\d[ T]\d\d:\d\d:\d\dZ?", re.ASCII).fullmatch
# A capital D or W is more likely part of a code, as in 3D.
_DURATION_UNITS = ("weeks?|wks?|(?-i:w)", "days?|(?-i:d)", "hours?|hrs?|h", "minutes?|mins?|m", "seconds?|secs?|s")
_SPELT_DURATION = re.compile(
    "".join(rf"(?:(\d{{1,9}}(?:\.\d{{1,2}})?) ?(?:{unit}),? ?)?" for unit in _DURATION_UNITS), re.ASCII | re.IGNORECASE
)
# What Jira and GitLab mean by a week and a day, unless they are set up otherwise.
WORKING_DAYS_PER_WEEK, WORKING_HOURS_PER_DAY = 5, 8


class Duration(NamedTuple):
    """A length of time as it was written."""

    weeks: float
    days: float
    hours: float
    minutes: float
    seconds: float

    def in_hours(self, *, working: bool = False) -> float:
        """The hours in all, with `working` weeks and days or those of the calendar."""
        days_per_week, hours_per_day = (WORKING_DAYS_PER_WEEK, WORKING_HOURS_PER_DAY) if working else (7, 24)
        days = days_per_week * self.weeks + self.days
        return float(f"{hours_per_day * days + self.hours + self.minutes / 60 + self.seconds / 3600:.12g}")


def read_duration(text: str) -> Duration | None:
    """The length of time that `text` is, as spreadsheets, trackers, Python and pandas write one."""
    if clock := _DURATION.fullmatch(text):
        return Duration(0, *map(float, clock.groups("0")))
    if is_time_since_1970(text) and (moment := read_date(text, "ymd")):
        return Duration(0, 0, 0, 0, (datetime.fromisoformat(moment) - _UNIX_EPOCH).total_seconds())
    spelt = _SPELT_DURATION.fullmatch(text) if text else None
    return Duration(*map(float, spelt.groups("0"))) if spelt else None


def read_hours(text: str, *, working: bool = False) -> float | None:
    """The hours in a length of time, if `text` is one. With `working`, a day has 8 hours and a week 5 days.

    >>> read_hours("1:30"), read_hours("1 day, 6:00:00"), read_hours("2 Hours 15 Minutes")
    (1.5, 30.0, 2.25)
    >>> read_hours("1w 2d", working=True)
    56.0
    """
    return None if (duration := read_duration(text)) is None else duration.in_hours(working=working)


# Yes and no

BOOLEANS = {"yes": True, "true": True, "y": True, "no": False, "false": False, "n": False}
_VERDICTS = (
    BOOLEANS
    | dict.fromkeys(["t", "ok", "pass", "passed", "success", "succeeded", "successful", "✓", "✔"], True)
    | dict.fromkeys(["f", "fail", "failed", "failure", "unsuccessful", "✗", "✘"], False)
)


def parse_verdict(text: str) -> bool | float:
    """Whether something worked: a word such as "yes" or "failed", or a degree from 0 to 1."""
    if (verdict := _VERDICTS.get(text.lower())) is not None:
        return verdict
    # No value from 0 to 1 has a thousands separator, so either mark is a decimal one.
    number = read_number(text.replace(",", "."), ".")
    if number is None or not 0 <= number <= 1:
        raise InputError(f"{quote(text)} is not yes, no or a number from 0 to 1.")
    return bool(number) if type(number) is int else number


# Lists

_BRACED_ITEM = re.compile(r"""'[^']*+'|"[^"]*+"|[^\s,'"{}]++""")
_BRACED_ITEMS = re.compile(rf"(?:(?:{_BRACED_ITEM.pattern})(?:, ?|$))*+")


def read_json(text: str) -> Any:
    """The JSON list or object that `text` is, or None."""
    if text[:1] in ("[", "{"):
        try:
            return validation.decode_json(text)
        except (ValueError, RecursionError):
            pass
    return None


def read_list(text: str) -> list[Any] | None:
    """The list that `text` is, in brackets as JSON or pandas writes one, or None."""
    if isinstance(value := read_json(text), list):
        return value
    if text.startswith("['") and text.endswith("']") and '"' not in text:
        return text[2:-2].split("', '")
    return None


def read_braced_list(text: str) -> list[str] | None:
    """The labels in `text`, if it is an array as PostgreSQL writes one, or a set or a tuple as Python does.

    >>> read_braced_list('{a,"b, c"}'), read_braced_list("('a',)"), read_braced_list("(none)")
    (['a', 'b, c'], ['a'], None)
    """
    is_braced = (text[:1], text[-1:]) == ("{", "}") or (text[:2], text[-1:]) == ("('", ")") or text == "()"
    if not is_braced or not _BRACED_ITEMS.fullmatch(text[1:-1]):
        return None
    return [item[1:-1] if item[0] in "'\"" else item for item in _BRACED_ITEM.findall(text[1:-1])]


def split_items(text: str, separators: str) -> list[str]:
    """What lies between the first of `separators` that `text` has, in order and with repeats."""
    separator = next((mark for mark in separators if mark in text), None)
    return list(filter(None, map(str.strip, text.split(separator) if separator else [text])))


# Labels and names


def fold(text: str) -> str:
    """A key that is equal for spellings that differ only in case, padding or Unicode form."""
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold().split())


def name_key(name: str) -> str:
    """A key that is equal for "Area m2" and "area_m2"."""
    return fold(name.replace("_", " ").replace("-", " "))


def is_quoted(text: str) -> bool:
    """Whether `text` is in double quotes, which say that it is meant exactly as written."""
    return len(text) > 1 and text[0] == text[-1] == '"'


def match_spellings(texts: Collection[Any], stored: Collection[Any]) -> list[Any]:
    """Each text as the first stored label that it spells. An exact match wins, and values other than text pass.

    A new label stays text, but for yes or no beside a stored bool, and a number among nothing but numbers.

    >>> match_spellings(["Acme", "2", "yes", "no", "new"], ["acme", 2, True])
    ['acme', 2, True, False, 'new']
    """
    exact = {label for label in stored if isinstance(label, str)}
    if not stored or all(not isinstance(text, str) or text in exact for text in texts):
        return list(texts)
    labels = list(stored)
    first_places: dict[tuple[str, Any], int] = {}
    for place, label in enumerate(labels):
        if isinstance(label, str):
            first_places.setdefault(("text", fold(label)), place)
        elif isinstance(label, int | float):
            first_places.setdefault(("boolean" if isinstance(label, bool) else "number", label), place)
    types = {label_type for label_type, _ in first_places}

    def match(text: str) -> Any:
        readings = (("text", fold(text)), ("boolean", BOOLEANS.get(fold(text))), ("number", read_number(text, ".")))
        places = [first_places[reading] for reading in readings if reading in first_places]
        if places:
            return labels[min(places)]
        if "boolean" in types and len(text) > 1 and fold(text) in BOOLEANS:
            return BOOLEANS[fold(text)]
        is_number = types == {"number"} and (is_plain_integer(text) or is_plain_decimal(text))
        return read_number(text, ".") if is_number else text

    return [match(text) if isinstance(text, str) and text not in exact else text for text in texts]
