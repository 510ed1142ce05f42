"""Numbers that are followed by a unit, such as "30 m2"."""

import re
import unicodedata

from caselore.files.numerals import decimal_marks, is_code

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
