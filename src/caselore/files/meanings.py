"""Columns whose cells are not what they look like: versions, lengths of time, dates as numbers, lists in braces."""

import re

from caselore.cases import literals
from caselore.cases.errors import Argument, Message, quote
from caselore.cases.features import Date, Feature, Number, Sequence, Set
from caselore.cases.features.base import name_words
from caselore.cases.features.numeric import HOURS, WORKING_HOURS
from caselore.cases.literals import WORKING_DAYS_PER_WEEK, WORKING_HOURS_PER_DAY, name_key
from caselore.files.columns import Column
from caselore.files.streams import Stream
from caselore.files.values import PLACEHOLDERS, TYPED, classify

_VERSION_NAME = re.compile(r"(?i:(?<![a-z])(?:versions?|ver|firmware|semver|sdk)(?![a-z]))|[a-z]Version")
# These name amounts too, such as a drug's release, so they count only where the values are few.
_RELEASE_NAME = re.compile(r"(?<![a-z])(?:release|milestone|python)(?:[\W_](?:name|title|number|no))?$", re.IGNORECASE)
_MAX_RELEASES = 10
_VERSION = re.compile(r"v?\d{1,4}(?:\.\d{1,4}){0,3}")
# No higher minor version is taken as a sign of versions, since 2.50 beside 2.5 is more likely a price.
_MAX_MINOR_VERSION = 29

_METRES_OR_MILLIONS = re.compile(r"[\d.]+ ?[mM]")
_WORK_NAME = re.compile(r"estimate|spent|logged|effort|work|remaining", re.IGNORECASE)
_DURATION_NAME = re.compile(
    r"duration|elapsed|spent|taken|took|hours|effort|length|downtime|runtime|estimate|logged|remaining", re.IGNORECASE
)
# Days or weeks in words, or several units together, are nothing but a length of time.
_PLAIN_DURATION = re.compile(r"day|week|[a-z],? ?\d", re.IGNORECASE)
_BARE_DAYS_OR_WEEKS = re.compile(r"\d ?[dw]\b")

_DATE_WORDS = {
    *("date", "datetime", "day", "time", "timestamp", "when", "deadline", "due", "dob", "born", "birthday"),
    *("expiry", "expires", "start", "started", "end", "ended", "finish", "finished", "created", "opened", "raised"),
    *("reported", "updated", "modified", "closed", "resolved", "completed", "submitted", "received", "ordered"),
    *("shipped", "delivered", "signed", "hired", "joined", "scheduled", "eta", "datum", "fecha", "enddate"),
    *("startdate", "duedate"),
}
_AMOUNT_WORDS = {
    *("amount", "cost", "price", "total", "sum", "balance", "value", "fee", "pay", "payment", "salary", "count"),
    *("units", "qty", "quantity", "number", "id", "per", "to", "ms", "seconds", "secs", "spent", "km", "miles"),
    *("mileage", "odometer", "position", "pos", "offset", "zip"),
}
# These name an amount as often as a date, unless another word says which.
_WEAK_DATE_WORDS = {"day", "time", "received", "ordered", "shipped", "delivered", "raised"}
# The day counts of 1990 and 2050. Amounts seldom all lie between them.
_FIRST_LIKELY_DAY, _LAST_LIKELY_DAY = 32_874, 54_789
_FIRST_LIKELY_YEAR, _LAST_LIKELY_YEAR = "1990", "2050"
_BIRTH_WORDS = {"dob", "born", "birthday", "birth"}
_UNIX_TIME_WORDS = {"ts", "epoch", "unix", "time"}
# Beside a date's name, these give a Unix time's unit.
_UNIT_WORDS = {"ms", "seconds", "secs"}

# The place of an issue in Jira's backlog, such as "0|i0001z:".
_JIRA_RANK = re.compile(r"[0-2]\|[0-9a-z]{6}:[0-9a-z]*")


def settle_meaning(column: Column, declared: Feature | None, kind: str | None, is_jira: bool, stream: Stream) -> None:
    """Set the column's `meaning`, or keep it as meta if nothing can compare it, and note why.

    Args:
        column: A column that has been profiled.
        declared: The feature that the casebook or the caller's schema has for it.
        kind: The type that the caller named, or else that feature's.
        is_jira: Whether the table is an export of Jira.
        stream: The file.
    """
    header = quote(column.header)
    is_amount = column.role == "result" or kind == Number.kind
    is_open = not kind and column.role != "result"
    if (is_amount or not kind) and _has_durations(column, is_amount) and stream.use_newer_rule():
        duration = declared.duration if isinstance(declared, Number) else None
        column.meaning = duration or (WORKING_HOURS if _counts_working_days(column, is_jira) else HOURS)
        day = f", with {WORKING_HOURS_PER_DAY} to a day and {WORKING_DAYS_PER_WEEK} days to a week"
        stream.note(f"Read {header} as lengths of time, in hours{day if column.meaning == WORKING_HOURS else ''}.")
    elif column.role != "result" and _has_versions(column):
        if declared and is_amount:
            stream.note(f"{header} looks like versions, but is stored as numbers, so 3.10 is 3.1.")
        column.meaning = "version" if not kind and stream.use_newer_rule() else None
        if column.meaning:
            as_numbers = Argument("types", {column.header: Number.kind})
            stream.note(Message(f"Read {header} as versions, not amounts. To change that, pass ", as_numbers, "."))
    elif is_open and column.has_foreign_dates() and stream.use_newer_rule():
        column.meaning = "date"
    elif is_open and not column.has_serial_dates() and (days := _day_counts(column)):
        _settle_day_counts(column, days, stream)
    elif is_open and (times := column.unix_times()):
        _settle_unix_times(column, times, stream)
    elif is_open and _has_jira_fields(column) and stream.use_newer_rule():
        column.role, column.meaning = "meta", "label"
        stream.note(f"Kept {header} whole as meta, since its separators do not make it a list.")
    elif _has_braced_lists(column, kind) and stream.use_newer_rule():
        column.meaning = "list"
    elif column.is_lenient and not kind and (odd := column.profile.first_odd_cell()):
        stream.note(f"Read {header} as labels, since line {odd[0]} has {quote(odd[1])} in it.")
    elif column.role == "feature" and not kind and column.holds_records() and stream.use_newer_rule():
        column.role = "meta"
        stream.note(f"Kept {header} as meta, since no feature type compares what it holds.")


def _values(column: Column) -> list[str]:
    return [cell for cell in column.profile.sample if cell.lower() not in PLACEHOLDERS]


def _has_versions(column: Column) -> bool:
    """Whether it is named like a version and has dotted numbers, or has both 3.1 and 3.10 and little else."""
    cells = set(_values(column))
    dotted = {cell for cell in cells if "." in cell and _VERSION.fullmatch(cell)}
    if _VERSION_NAME.search(column.name):
        return bool(dotted)
    if _RELEASE_NAME.search(column.name) and len(cells) <= max(_MAX_RELEASES, len(_values(column)) // 3):
        return bool(dotted)
    minors = (cell.partition(".")[2] for cell in dotted)
    are_counts = all(
        minor.isdecimal() and int(minor) <= _MAX_MINOR_VERSION and minor == str(int(minor)) for minor in minors
    )
    return dotted == cells and are_counts and any(f"{cell}0" in dotted for cell in dotted)


def _has_braced_lists(column: Column, kind: str | None) -> bool:
    """Whether it is a column of lists that has them as PostgreSQL writes an array, or Python a set or a tuple."""
    cells = _values(column)
    if not cells or any(literals.read_braced_list(cell) is None for cell in cells):
        return False
    return kind in (Set.kind, Sequence.kind) if kind else column.looks_like_set()


def _has_jira_fields(column: Column) -> bool:
    """Whether it has Jira's ranks, or attachments, comments or logged work, as in "date;author;name;address"."""

    def is_entry(cell: str) -> bool:
        is_date = [classify(literals.with_english_month(field))[0] == "date" for field in cell.split(";", 3)]
        return len(is_date) > 2 and sum(is_date[:2]) == 1 and not any(is_date[2:])

    cells = _values(column)
    are_fields = all(map(_JIRA_RANK.fullmatch, cells)) or all(map(is_entry, cells))
    return bool(cells) and are_fields and column.looks_like_set()


def _has_durations(column: Column, is_amount: bool) -> bool:
    """Whether its cells are lengths of time. 9:30 is a time of day, unless the name or the role says otherwise."""
    cells = [cell for cell in _values(column) if cell[0] != TYPED and cell != "0"]
    if not cells or any(literals.read_duration(cell) is None for cell in cells):
        return False
    if any(map(literals.is_time_since_1970, cells)):
        are_under_a_month = 2 * sum(cell.startswith("1970-01") for cell in cells) > len(cells)
        is_likely = are_under_a_month or bool(_DURATION_NAME.search(column.name))
        return is_amount or (is_likely and not name_words(column.name) & (_DATE_WORDS - _WEAK_DATE_WORDS))
    units = {literals.split_unit(cell)[1] for cell in cells}
    # Numbers that all have one unit stay in it.
    if (len(units) == 1 and all(units)) or all(map(_METRES_OR_MILLIONS.fullmatch, cells)):
        return False
    is_over_a_day = any(duration.hours > 24 for duration in filter(None, map(literals.read_duration, cells)))
    is_plain = is_over_a_day or any(map(_PLAIN_DURATION.search, cells))
    return is_amount or is_plain or bool(_DURATION_NAME.search(column.name))


def _counts_working_days(column: Column, is_jira: bool) -> bool:
    """Whether its days and weeks are those of a tracker, in which "1w 2d" is 56 hours of work."""
    cells = [cell for cell in _values(column) if ":" not in cell]
    durations = [duration for duration in map(literals.read_duration, cells) if duration]
    # A tracker would have carried these over into the next day or week.
    overflows = any(
        (duration.days and duration.hours >= WORKING_HOURS_PER_DAY)
        or (duration.weeks and duration.days >= WORKING_DAYS_PER_WEEK)
        for duration in durations
    )
    if overflows or not any(duration.days or duration.weeks for duration in durations):
        return False
    is_about_work = column.is_lenient or bool(_WORK_NAME.search(column.name))
    return is_jira or (is_about_work and any(map(_BARE_DAYS_OR_WEEKS.search, cells)))


def _day_counts(column: Column) -> list[float]:
    """Its numbers, if it is named like a date and each could be a date that has lost its format in a spreadsheet."""
    words = name_words(column.name)
    is_named = words & _DATE_WORDS or name_key(column.name).endswith((" at", " on"))
    cells = [cell.removeprefix(TYPED) for cell in _values(column)] if is_named and not words & _AMOUNT_WORDS else []
    return [float(cell.replace(",", ".")) for cell in cells] if all(map(literals.is_serial_date, cells)) else []


def _settle_day_counts(column: Column, days: list[float], stream: Stream) -> None:
    words, first = name_words(column.name), f"{days[0]:.0f}"
    is_weakly_named = not words & (_DATE_WORDS - _WEAK_DATE_WORDS) and not words & {"at", "on"}
    is_recent = min(days) >= _FIRST_LIKELY_DAY and max(days) <= _LAST_LIKELY_DAY
    is_date = not is_weakly_named and (is_recent or bool(words & _BIRTH_WORDS)) and stream.use_newer_rule()
    column.meaning = "date" if is_date else None
    if is_date:
        reading = f"Read {quote(column.header)} as a spreadsheet's dates, so {first} is {literals.parse_date(first)}."
    else:
        reading = (
            f"Read {quote(column.header)} as numbers, but in a spreadsheet {first} is {literals.parse_date(first)}."
        )
    _note_reading(column, reading, stream)


def _settle_unix_times(column: Column, times: list[str], stream: Stream) -> None:
    """Numbers of this size may be amounts or ids, so it takes a date's name, or all being midnights, to be dates."""
    words, header = name_words(column.name), quote(column.header)
    first = _values(column)[0].removeprefix(TYPED)
    is_named = bool(words & (_DATE_WORDS - _WEAK_DATE_WORDS | _UNIX_TIME_WORDS | {"at", "on"}))
    is_named = is_named and not words & (_AMOUNT_WORDS - _UNIT_WORDS | {"by"})
    is_recent = min(times) >= _FIRST_LIKELY_YEAR and max(times) < _LAST_LIKELY_YEAR
    is_in_milliseconds = abs(float(first)) >= 1e10
    are_midnights = is_in_milliseconds and len(set(times)) > 1 and not any("T" in time for time in times)
    is_date = are_midnights or (is_named and (is_recent or bool(words & _BIRTH_WORDS)))
    if is_date and stream.use_newer_rule():
        column.meaning = "date"
        _note_reading(column, f"Read {header} as Unix times, so {first} is {times[0]}.", stream)
    elif is_named or (is_recent and is_in_milliseconds):
        _note_reading(column, f"Did not read {header} as dates, but as a Unix time {first} is {times[0]}.", stream)


def _note_reading(column: Column, reading: str, stream: Stream) -> None:
    other_reading = Argument("types", {column.header: Number.kind if column.meaning else Date.kind})
    stream.note(Message(reading, " To change that, pass ", other_reading, "."))
