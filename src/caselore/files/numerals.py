"""Numbers as people write them."""

import re
from decimal import Decimal

from caselore.cases import limits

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
